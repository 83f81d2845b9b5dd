//! What a sweep tries. Trials write only to scratch memory.

use inboard_backend::Family;

use crate::driver::{Address, Card};
use crate::kernels::Launch;
use crate::layout::{Matrix, PANEL_ROWS};
use crate::plan::attention::Attention;
use crate::plan::matmul::{Matmul, Staging};
use crate::plan::{Plan, Planner};
use crate::scratch::Area;
use crate::tuning::Variant;

pub trait Subject {
    /// The first is the choice without a sweep.
    fn variants(&self, card: &Card) -> Vec<Variant>;

    /// The pages of context that a trial's batch has.
    fn pages(&self) -> usize;

    fn trial(&self, planner: Planner<'_>, variant: Variant) -> Trial;
}

pub struct Trial {
    pub plan: Plan,
    /// How many launches only prepare the input.
    preparing: usize,
    /// Each is a start and a length in bytes. The results are f32.
    pub input: (Address, usize),
    pub results: (Address, usize),
}

impl Trial {
    pub fn preparation(&self) -> &[Launch] {
        &self.plan.launches[..self.preparing]
    }

    pub fn timed(&self) -> &[Launch] {
        &self.plan.launches[self.preparing..]
    }
}

/// One shape of matmul, in several layers.
pub struct Matmuls(pub Vec<Matmul>);

impl Subject for Matmuls {
    fn variants(&self, card: &Card) -> Vec<Variant> {
        self.0[0].variants(card)
    }

    fn pages(&self) -> usize {
        0
    }

    fn trial(&self, mut planner: Planner<'_>, variant: Variant) -> Trial {
        let first = &self.0[0];
        let rows = planner.rows() as usize;
        let bytes = |width: u32| rows * width as usize * size_of::<f32>();
        // Gate and up have one output between them. Whole panels keep each output aligned.
        let (mut starts, mut end) = (Vec::new(), 0);
        for (matrix, _) in &first.products {
            starts.push(if first.is_paired() { 0 } else { end });
            end = starts[starts.len() - 1] + bytes(matrix.panels() * PANEL_ROWS);
        }
        // Once the input is staged, the outputs take its place. A step keeps its partial sums in the work area.
        let area = if first.family == Family::Step { Area::Queries } else { Area::Work };
        let memory = planner.scratch(area, end.max(bytes(first.columns())));
        let staged = planner.stage(memory, first.columns(), None);
        for layer in &self.0 {
            let placed = |(&(matrix, _), &start): (&(Matrix, _), _)| (matrix, memory + start);
            let products = layer.products.iter().zip(&starts).map(placed).collect();
            planner.launch_matmul(staged, &Matmul { products, ..*layer }, variant, Staging::default());
        }
        let input = (memory, bytes(first.columns()));
        Trial { plan: planner.finish(), preparing: 1, input, results: (memory, end) }
    }
}

/// One shape of attention in a step, over several caches.
pub struct Attentions {
    pub layers: Vec<Attention>,
    pub pages: usize,
}

impl Subject for Attentions {
    fn variants(&self, card: &Card) -> Vec<Variant> {
        self.layers[0].variants(card)
    }

    fn pages(&self) -> usize {
        self.pages
    }

    fn trial(&self, mut planner: Planner<'_>, variant: Variant) -> Trial {
        let cache = self.layers[0].cache;
        let values = (planner.rows() * cache.query_heads * cache.head_size) as usize;
        let mut place = |area, bytes| (planner.scratch(area, bytes), bytes);
        let input = place(Area::Queries, values * size_of::<u16>());
        let results = place(Area::Staged, values * size_of::<f32>());
        for &layer in &self.layers {
            let partials = planner.attend_in_splits(layer, variant, input.0, 0);
            planner.combine_splits(partials, Address::default(), results.0, Staging::default());
        }
        Trial { plan: planner.finish(), preparing: 0, input, results }
    }
}
