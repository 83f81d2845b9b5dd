//! `Backend` for one GPU.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use inboard_backend::{
    Backend, BackendError, Batch, Buffer, Capacity, DeviceInfo, Execution, Family, KernelCost, KvCache,
    KvFormat, MAX_SPANS, Matrix, Op, Program, REGISTERS, Recurrent, Region, Result, STEP_ROWS, Vector,
};
use inboard_models::{AttentionShape, DeltaShape, Tensor};

use crate::batch::{self, Limits};
use crate::device::{Device, footprint};
use crate::discovery::{identity, other_users};
use crate::driver::{self, Graph};
use crate::fault;
use crate::kernels::Launch;
use crate::layout;
use crate::plan::attention::Attention;
use crate::plan::matmul::Matmul;
use crate::plan::{Environment, Extent, Plan, plan};
use crate::resources::{self, Resources};
use crate::scratch::{Area, Scratch, Sizes};
use crate::tuning::Tuning;

/// A 27B model's scratch for each row of prefill, with some to spare.
const SCRATCH_ROW_BYTES: u64 = 128 << 10;
/// For graphs, a step's scratch, and what the driver rounds the engine's allocations up by.
const MARGIN_BYTES: u64 = 256 << 20;

struct Compiled {
    ops: Vec<Op>,
    family: Family,
    limits: Limits,
}

pub struct Cuda {
    pub(crate) device: Device,
    pub(crate) scratch: Scratch,
    pub(crate) tuning: Tuning,
    resources: Resources,
    programs: Vec<Compiled>,
    /// Of all programs' matmuls and attention.
    shapes: BTreeSet<String>,
    /// By program, rows and spans.
    graphs: HashMap<(Program, u32, u32), Graph>,
    execution: Execution,
    costs: Vec<KernelCost>,
}

/// Appends `item`, and gives its index.
fn add<T>(items: &mut Vec<T>, item: T) -> usize {
    items.push(item);
    items.len() - 1
}

impl Cuda {
    /// With a `cache_dir`, the first program of each shape times the variants of its kernels, and the
    /// choice is kept there.
    pub fn new(ordinal: usize, cache_dir: Option<&Path>) -> Result<Self> {
        let cards = driver::cards().map_err(|absent| BackendError::Unsupported(absent.to_string()))?;
        let card = cards.into_iter().find(|card| card.ordinal == ordinal).ok_or_else(|| {
            BackendError::Unsupported(format!(
                "there is no usable cuda:{ordinal}; `inboard doctor` lists the GPUs"
            ))
        })?;
        let tuning = cache_dir.map(|folder| Tuning::open(folder, &identity(&card))).unwrap_or_default();
        let mut device = Device::open(card)?;
        Ok(Self {
            resources: Resources::new(&mut device)?,
            device,
            scratch: Scratch::default(),
            tuning,
            programs: Vec::new(),
            shapes: BTreeSet::new(),
            graphs: HashMap::new(),
            execution: Execution::Fastest,
            costs: Vec::new(),
        })
    }

    /// The programs that hold much of the card, as in [`Gpu::other_users`](crate::Gpu::other_users). Ask before
    /// loading anything.
    pub fn other_users(&self) -> Result<Vec<String>> {
        Ok(other_users(&self.device.card, self.device.free_bytes()?))
    }

    pub(crate) fn environment(&self) -> Environment<'_> {
        Environment {
            card: &self.device.card,
            resources: &self.resources,
            scratch: &self.scratch,
            tuning: &self.tuning,
        }
    }

    pub(crate) fn reserve(&mut self, needs: &Sizes) -> Result<()> {
        if !self.scratch.holds(needs) {
            // They point into the scratch.
            self.graphs.clear();
            self.scratch.grow(&mut self.device, needs)?;
        }
        Ok(())
    }

    fn launches(&self, program: Program, extent: Extent) -> Result<Vec<Launch>> {
        let Plan { launches, needs, .. } = plan(self.environment(), &self.programs[program.0].ops, extent);
        let outgrown = || self.device.context.failure("a batch needs more scratch than was set aside".into());
        self.scratch.holds(&needs).then_some(launches).ok_or_else(outgrown)
    }

    fn run_graph(&mut self, program: Program, extent: Extent) -> Result<()> {
        let key = (program, extent.rows, extent.spans);
        if !self.graphs.contains_key(&key) {
            let launches = self.launches(program, extent)?;
            let graph =
                Graph::capture(&self.device.context, || self.device.kernels.enqueue(&launches, true))?;
            self.graphs.insert(key, graph);
        }
        self.graphs[&key].launch()
    }

    fn run_timed(&mut self, launches: &[Launch]) -> Result<()> {
        let seconds = self.device.time(&launches.chunks(1).collect::<Vec<_>>())?;
        for (launch, seconds) in launches.iter().zip(seconds) {
            let name = format!("{} {}", launch.kernel, launch.detail).trim_end().to_owned();
            let known = self.costs.iter().position(|cost| cost.name == name);
            let index =
                known.unwrap_or_else(|| add(&mut self.costs, KernelCost { name, ..KernelCost::default() }));
            let cost = &mut self.costs[index];
            cost.launches += 1;
            cost.bytes += launch.bytes;
            cost.seconds += seconds;
        }
        Ok(())
    }
}

impl Backend for Cuda {
    fn info(&self) -> Result<DeviceInfo> {
        let card = &self.device.card;
        // Enough tiles for several waves of blocks, in a chunk that lasts under half a second.
        let prefill_rows = match (card.processors, card.total_bytes >> 30) {
            (100.., 38..) => 2048,
            (60.., _) => 1024,
            _ => 512,
        };
        let scratch_to_come = (prefill_rows * SCRATCH_ROW_BYTES).saturating_sub(self.scratch.bytes());
        let reserved = (scratch_to_come + MARGIN_BYTES).min(card.total_bytes / 8);
        Ok(DeviceInfo {
            name: self.device.context.name.clone(),
            kernel_version: format!(
                "{}, tuning {:x}",
                identity(card),
                self.tuning.fingerprint(self.shapes.iter())
            ),
            total_bytes: card.total_bytes,
            free_bytes: self.device.free_bytes()?.saturating_sub(reserved),
            prefill_rows: prefill_rows as usize,
        })
    }

    fn matrix_bytes(&self, tensor: &Tensor) -> u64 {
        footprint(layout::Matrix::shaped_like(tensor).bytes())
    }

    fn matrix(&mut self, tensor: &Tensor) -> Result<Matrix> {
        let matrix = self.resources.upload(&mut self.device, tensor)?;
        Ok(Matrix(add(&mut self.resources.matrices, matrix)))
    }

    fn vector(&mut self, values: &[f32]) -> Result<Vector> {
        let address = self.device.allocate_with(bytemuck::cast_slice(values))?;
        Ok(Vector(add(&mut self.resources.vectors, resources::Vector { address, len: values.len() as u32 })))
    }

    fn buffer(&mut self, rows: usize, width: usize) -> Result<Buffer> {
        let address = self.device.allocate_zeroed(rows * width * size_of::<f32>())?;
        Ok(Buffer(add(&mut self.resources.buffers, resources::Buffer { address, width: width as u32 })))
    }

    fn kv_cache(&mut self, shape: &AttentionShape, format: KvFormat, pages: usize) -> Result<KvCache> {
        let cache = resources::Cache::new(&mut self.device, shape, format, pages)?;
        Ok(KvCache(add(&mut self.resources.caches, cache)))
    }

    fn recurrent(&mut self, shape: &DeltaShape, slots: usize) -> Result<Recurrent> {
        let state = resources::Recurrent::new(&mut self.device, shape, slots)?;
        Ok(Recurrent(add(&mut self.resources.recurrents, (state, None))))
    }

    fn compile(&mut self, ops: &[Op], family: Family, capacity: Capacity) -> Result<Program> {
        self.resources.end_uploads(&mut self.device)?;
        // A graph that settles may have been captured before its state had a convolution.
        self.graphs.clear();
        for op in ops {
            if let Op::DeltaNet { state, conv, .. } = *op {
                self.resources.recurrents[state.0].1 = Some(conv);
            }
        }
        let (rows, spans) = match family {
            Family::Step => (STEP_ROWS, MAX_SPANS),
            Family::Prefill => (capacity.prefill_rows.max(1), 1),
        };
        let limits = Limits { rows, spans, context: capacity.context };
        let largest =
            Extent { family, rows: rows as u32, spans: spans as u32, capacity: rows as u32, positions: 0 };
        let mut planned = plan(self.environment(), ops, largest);
        planned.needs[Area::Batch as usize] = limits.encoded_bytes();
        self.reserve(&planned.needs)?;
        self.shapes.extend(planned.matmuls.iter().map(Matmul::shape));
        self.shapes.extend(planned.attentions.iter().map(Attention::shape));
        self.sweep(planned, largest)?;
        Ok(Program(add(&mut self.programs, Compiled { ops: ops.to_vec(), family, limits })))
    }

    fn run(&mut self, program: Program, batch: &Batch<'_>) -> Result<()> {
        let Compiled { family, limits, .. } = self.programs[program.0];
        let encoded = batch::encode(batch, limits)?;
        let extent = Extent::of(batch, family, limits.rows as u32);
        if extent.rows == 0 {
            return Ok(());
        }
        fault::inject_if_asked(&self.device)?;
        self.device.upload(self.scratch.address(Area::Batch), &encoded)?;
        match (self.execution, family) {
            (Execution::Fastest, Family::Step) => self.run_graph(program, extent),
            (Execution::Timed, _) => self.run_timed(&self.launches(program, extent)?),
            (execution, _) => {
                self.device.kernels.enqueue(&self.launches(program, extent)?, execution == Execution::Fastest)
            }
        }
    }

    fn registers(&mut self) -> Result<[u32; REGISTERS]> {
        let mut registers = [0; REGISTERS];
        let source = (self.resources.registers, size_of_val(&registers));
        self.device.download(&[source], bytemuck::cast_slice_mut(&mut registers))?;
        Ok(registers)
    }

    fn region_bytes(&self, region: Region) -> usize {
        self.resources.locate(region).1
    }

    fn read(&mut self, regions: &[Region], out: &mut [u8]) -> Result<()> {
        let sources: Vec<_> = regions.iter().map(|&region| self.resources.locate(region)).collect();
        self.device.download(&sources, out)
    }

    fn write(&mut self, regions: &[Region], mut bytes: &[u8]) -> Result<()> {
        for (address, len) in regions.iter().map(|&region| self.resources.locate(region)) {
            self.device.upload(address, bytes.split_off(..len).ok_or_else(too_few_bytes)?)?;
        }
        Ok(())
    }

    fn copy(&mut self, from: Region, to: Region) -> Result<()> {
        let [(from, len), (to, room)] = [from, to].map(|region| self.resources.locate(region));
        if len != room {
            return Err(BackendError::Unsupported("the regions of a copy differ in size".into()));
        }
        self.device.context.copy(to, from, len)
    }

    fn bandwidth(&mut self) -> Result<f64> {
        self.device.bandwidth()
    }

    fn set_execution(&mut self, execution: Execution) {
        self.execution = execution;
    }

    fn take_kernel_costs(&mut self) -> Vec<KernelCost> {
        std::mem::take(&mut self.costs)
    }
}

fn too_few_bytes() -> BackendError {
    BackendError::Unsupported("the regions are longer than the bytes given for them".into())
}
