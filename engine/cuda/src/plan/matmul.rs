//! Matrix products, for steps and for prefill.

use inboard_backend::{self as handle, Buffer, Family, Norm, STEP_ROWS};

use super::Planner;
use super::tiles::{self, LARGEST_TILE, Tile};
use crate::driver::{Address, Card};
use crate::kernels::{Launch, argument};
use crate::layout::{GROUP_COLUMNS, Matrix, PANEL_ROWS};
use crate::scratch::Area;
use crate::tuning::Variant;

/// The size of a `StagedGroup`.
const STAGED_GROUP_BYTES: usize = STEP_ROWS * (2 * GROUP_COLUMNS as usize + 8);
/// One split's `Total`s for a panel.
const TOTALS_BYTES: usize = STEP_ROWS * PANEL_ROWS as usize * 12;
/// A row's part of one group, in a `TiledInput`.
const LINE_BYTES: usize = 64;
/// The shared memory that a block's weight streams may take together.
const STREAMS_BYTES: u32 = 96 << 10;
/// The warps of a step's matmul that a processor holds at once.
const RESIDENT_WARPS: u32 = 16;

argument! {
    pub struct Staging {
        groups: Address,
        norm_weight: Address,
    }
}

argument! {
    struct Product {
        matrix: Matrix,
        out: Address,
        first_block: u32,
        padding: u32,
    }
}

argument! {
    struct Products {
        products: [Product; 4],
    }
}

argument! {
    struct StepOptions {
        epilogue: u32,
        epsilon: f32,
        stream_bytes: u32,
    }
}

argument! {
    pub struct TiledInput {
        lines: Address,
        scales: Address,
        rows: u32,
        padded_rows: u32,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Epilogue {
    Store,
    Add,
    /// In a step, the matrices are gate and up. In prefill the matrix is up, and the output holds the gate.
    Gate,
}

/// One launch's matrices, each with its output.
#[derive(Debug, Clone)]
pub struct Matmul {
    pub family: Family,
    pub products: Vec<(Matrix, Address)>,
    pub epilogue: Epilogue,
}

impl Matmul {
    /// Matmuls of one shape run best with one variant. In prefill, the weights' types hardly matter.
    pub fn shape(&self) -> String {
        let describe = |(matrix, _): &(Matrix, Address)| match self.family {
            Family::Step => format!("{} {}", matrix.dtype().name(), matrix.rows),
            Family::Prefill => matrix.rows.to_string(),
        };
        let matrices: Vec<_> = self.products.iter().map(describe).collect();
        format!("{} x {}", matrices.join(if self.is_paired() { " * " } else { " + " }), self.columns())
    }

    pub fn columns(&self) -> u32 {
        self.products[0].0.columns()
    }

    /// It lasts about as long as its launch, whatever the variant.
    pub fn is_small(&self) -> bool {
        let rows: u64 = self.products.iter().map(|(matrix, _)| u64::from(matrix.rows)).sum();
        rows * u64::from(self.columns()) < 1 << 21
    }

    pub fn bytes(&self) -> u64 {
        self.products.iter().map(|(matrix, _)| matrix.bytes() as u64).sum()
    }

    /// What a sweep tries. The first is the choice without one.
    pub fn variants(&self, card: &Card) -> Vec<Variant> {
        if self.family == Family::Prefill {
            return tiles::variants(card);
        }
        // A panel's columns are split over blocks only while panels alone leave warps to spare.
        let room = |warps: u32| card.processors * RESIDENT_WARPS / (self.blocks(1) * warps);
        let usual = if self.is_paired() { 8 } else { 4 };
        let mut variants = vec![Variant { warps: usual, size: room(usual).clamp(1, 4) }];
        for warps in [2, 4, 6, 8, 10, 16] {
            for size in [1, 2, 3, 4, 6].into_iter().filter(|&splits| splits <= 1 + 2 * room(warps)) {
                variants.extend(Some(Variant { warps, size }).filter(|variant| *variant != variants[0]));
            }
        }
        variants
    }

    pub fn is_paired(&self) -> bool {
        self.family == Family::Step && self.epilogue == Epilogue::Gate
    }

    pub(super) fn blocks(&self, panels_each: u32) -> u32 {
        let counted = if self.is_paired() { &self.products[..1] } else { &self.products };
        counted.iter().map(|(matrix, _)| matrix.panels().div_ceil(panels_each)).sum()
    }

    fn stream_bytes(&self) -> u32 {
        self.products.iter().map(|(matrix, _)| matrix.stream_bytes()).max().unwrap_or_default()
    }

    fn argument(&self, panels_each: u32) -> Products {
        let mut products = [Product { first_block: u32::MAX, ..Product::default() }; 4];
        let mut first_block = 0;
        for (product, &(matrix, out)) in products.iter_mut().zip(&self.products) {
            *product = Product { matrix, out, first_block, padding: 0 };
            first_block += matrix.panels().div_ceil(panels_each);
        }
        Products { products }
    }
}

/// A matmul's input, ready in scratch memory.
#[derive(Clone, Copy)]
pub enum Input {
    Step { groups: Address, norm: Option<Norm> },
    Tiled(TiledInput),
}

impl Planner<'_> {
    pub(super) fn project(
        &mut self,
        input: Buffer,
        norm: Option<Norm>,
        outputs: &[(handle::Matrix, Buffer)],
    ) {
        let input = self.input_from(input, norm);
        for outputs in outputs.chunks(4) {
            let products: Vec<_> =
                outputs.iter().map(|&(matrix, out)| (matrix, self.buffer(out).address)).collect();
            self.multiply(input, &products, Epilogue::Store, Staging::default());
        }
    }

    pub(super) fn accumulate(&mut self, input: Buffer, matrix: handle::Matrix, residual: Buffer) {
        let input = self.input_from(input, None);
        self.add_to(residual, matrix, input);
    }

    pub(super) fn feed_forward(
        &mut self,
        residual: Buffer,
        norm: Norm,
        [gate, up, down]: [handle::Matrix; 3],
    ) {
        let input = self.input_from(residual, Some(norm));
        let width = self.environment.resources.matrices[gate.0].rows;
        let hidden = match self.extent.family {
            Family::Step => {
                let staging = self.next_staging(width, None);
                self.multiply(
                    input,
                    &[gate, up].map(|matrix| (matrix, Address::default())),
                    Epilogue::Gate,
                    staging,
                );
                Input::Step { groups: staging.groups, norm: None }
            }
            Family::Prefill => {
                let hidden =
                    self.scratch(Area::Work, self.extent.rows as usize * width as usize * size_of::<f32>());
                self.multiply(input, &[(gate, hidden)], Epilogue::Store, Staging::default());
                self.multiply(input, &[(up, hidden)], Epilogue::Gate, Staging::default());
                self.stage(hidden, width, None)
            }
        };
        self.add_to(residual, down, hidden);
    }

    fn add_to(&mut self, residual: Buffer, matrix: handle::Matrix, input: Input) {
        let staging = self.staging_after(residual);
        self.multiply(input, &[(matrix, self.buffer(residual).address)], Epilogue::Add, staging);
    }

    /// The two staging areas take turns, so that a matmul can read one and write the other.
    pub(super) fn next_staging(&mut self, width: u32, norm: Option<Norm>) -> Staging {
        self.staged = if self.staged == Area::Staged { Area::OtherStaged } else { Area::Staged };
        // A matmul loads one group past its last.
        let bytes = (width / GROUP_COLUMNS + 1) as usize * STAGED_GROUP_BYTES;
        Staging { groups: self.scratch(self.staged, bytes), norm_weight: self.norm_weight(norm) }
    }

    fn input_from(&mut self, buffer: Buffer, norm: Option<Norm>) -> Input {
        if std::mem::take(&mut self.staged_in_passing) {
            return Input::Step { groups: self.environment.scratch.address(self.staged), norm };
        }
        let buffer = self.buffer(buffer);
        self.stage(buffer.address, buffer.width, norm)
    }

    pub fn stage(&mut self, source: Address, width: u32, norm: Option<Norm>) -> Input {
        const THREADS: u32 = 256;
        let rows = self.extent.rows;
        if self.extent.family == Family::Step {
            let staging = self.next_staging(width, norm);
            let launch = self.launch("stage_step", [rows, width.div_ceil(THREADS)], THREADS);
            self.push(launch.with(source).with(width).with(staging));
            return Input::Step { groups: staging.groups, norm };
        }
        let padded_rows = rows.next_multiple_of(8);
        let lines = padded_rows as usize * (width / GROUP_COLUMNS) as usize + LARGEST_TILE as usize;
        let lines = self.scratch(Area::Staged, lines * LINE_BYTES);
        let scales = self.scratch(Area::RowScales, rows as usize * size_of::<f32>());
        let threads = width.div_ceil(16).next_multiple_of(32).min(THREADS);
        let launch = Launch::new("stage_prefill", [rows], threads).with(source).with(width);
        let launch = launch.with(self.norm_weight(norm)).with(norm.map_or(0.0, |norm| norm.epsilon));
        let staged = TiledInput { lines, scales, rows, padded_rows };
        self.push(launch.with(staged));
        Input::Tiled(staged)
    }

    fn multiply(
        &mut self,
        input: Input,
        products: &[(handle::Matrix, Address)],
        epilogue: Epilogue,
        staging: Staging,
    ) {
        let environment = self.environment;
        let products = products.iter().map(|&(matrix, out)| (environment.resources.matrices[matrix.0], out));
        let matmul = Matmul { family: self.extent.family, products: products.collect(), epilogue };
        let variant = environment.tuning.variant(&matmul.shape(), &matmul.variants(environment.card));
        self.launch_matmul(input, &matmul, variant, staging);
        self.plan.matmuls.push(matmul);
    }

    pub fn launch_matmul(&mut self, input: Input, matmul: &Matmul, variant: Variant, staging: Staging) {
        let launch = match input {
            Input::Step { groups, norm } => self.step_matmul(groups, norm, matmul, variant).with(staging),
            Input::Tiled(input) => self.tiled_matmul(input, matmul, variant),
        };
        self.push(launch.described(matmul.shape()).moving(matmul.bytes()));
    }

    /// Only the choice of kernel depends on the rows, and the two kernels add in the same order.
    fn step_matmul(
        &mut self,
        input: Address,
        norm: Option<Norm>,
        matmul: &Matmul,
        variant: Variant,
    ) -> Launch {
        let (blocks, stream_bytes) = (matmul.blocks(1), matmul.stream_bytes());
        // A warp takes whole chunks.
        let (halves, stretches) = (if matmul.is_paired() { 2 } else { 1 }, matmul.products[0].0.chunks);
        let warps_each = (variant.warps.min(STREAMS_BYTES / stream_bytes) / halves).min(stretches);
        let (warps, splits) = (warps_each * halves, variant.size.min(stretches / warps_each));
        let shared_blocks = if splits > 1 { blocks as usize } else { 0 };
        let totals = self.scratch(Area::Work, shared_blocks * splits as usize * TOTALS_BYTES);
        let arrivals = self.scratch(Area::Arrivals, shared_blocks * size_of::<u32>());
        let epsilon = norm.map_or(-1.0, |norm| norm.epsilon);
        let options = StepOptions { epilogue: matmul.epilogue as u32, epsilon, stream_bytes };
        let kernel = if self.extent.rows <= 8 { "step_matmul_8" } else { "step_matmul_16" };
        let launch = self.launch(kernel, [blocks, splits], 32 * warps).sharing(warps * stream_bytes);
        launch.with(input).with(matmul.argument(1)).with(options).with(totals).with(arrivals)
    }

    fn tiled_matmul(&self, input: TiledInput, matmul: &Matmul, variant: Variant) -> Launch {
        let Tile { kernel, rows, warps } = Tile::choose(self.environment.card, matmul, input.rows, variant);
        let launch = Launch::new(kernel, [input.rows.div_ceil(rows), matmul.blocks(warps)], 32 * warps);
        let launch = launch.sharing(warps * matmul.stream_bytes()).with(input).with(matmul.argument(warps));
        launch.with(matmul.epilogue as u32).with(matmul.stream_bytes())
    }
}
