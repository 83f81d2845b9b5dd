//! Times the variants of a program's matmuls on its own weights.

use std::collections::BTreeMap;

use inboard_backend::{Batch, Family, Result, Row, Span};

use crate::backend::Cuda;
use crate::batch::{Limits, encode};
use crate::plan::matmul::{Matmul, Staging};
use crate::plan::{Extent, Plan, Planner};
use crate::scratch::Area;
use crate::tuning::Variant;

/// Between one row and the largest verification.
const STEP_ROWS: u32 = 8;
const ROUNDS: usize = 3;
/// A variant must beat the usual one by more than the noise.
const MARGIN: f64 = 0.99;

impl Cuda {
    pub(crate) fn sweep(&mut self, matmuls: Vec<Matmul>, largest: Extent) -> Result<()> {
        let mut by_shape = BTreeMap::<String, Vec<Matmul>>::new();
        for matmul in matmuls.into_iter().filter(|matmul| !matmul.is_small()) {
            by_shape.entry(matmul.shape()).or_default().push(matmul);
        }
        by_shape.retain(|shape, _| self.tuning.lacks(shape));
        if by_shape.is_empty() {
            return Ok(());
        }
        let rows = if largest.family == Family::Step { STEP_ROWS } else { largest.rows };
        let spans = [Span { rows, ..Span::default() }];
        let batch = Batch { rows: &vec![Row::default(); rows as usize], spans: &spans };
        let encoded = encode(&batch, Limits { rows: rows as usize, spans: 1, context: 0 })?;
        self.device.upload(self.scratch.address(Area::Batch), &encoded)?;

        let mut choices = Vec::new();
        for (shape, mut layers) in by_shape {
            // A step must find its weights in memory, not in L2, so it goes through several layers.
            let needed = (4 * self.device.card.l2_bytes).div_ceil(layers[0].bytes());
            layers.truncate(if largest.family == Family::Step { needed as usize } else { 1 });
            let variant = self.fastest(&layers, Extent { rows, spans: 1, ..largest })?;
            tracing::debug!(shape, ?variant, "chose a matmul");
            choices.push((shape, variant));
        }
        self.tuning.record(choices);
        Ok(())
    }

    fn fastest(&mut self, layers: &[Matmul], extent: Extent) -> Result<Variant> {
        let variants = layers[0].variants(&self.device.card);
        for &variant in &variants {
            self.reserve(&self.trial(layers, variant, extent).needs)?;
        }
        let trials: Vec<Plan> = variants.iter().map(|&variant| self.trial(layers, variant, extent)).collect();
        // Rounds take the variants in turn, so that a clock that is still rising favours none. A trial's
        // first launch only stages its input.
        let groups: Vec<_> = trials.iter().map(|trial| &trial.launches[1..]).collect();
        let seconds = self.device.time(&groups.repeat(ROUNDS))?;
        let best = |index: usize| {
            let fastest =
                seconds[index..].iter().step_by(variants.len()).copied().fold(f64::INFINITY, f64::min);
            if index == 0 { fastest * MARGIN } else { fastest }
        };
        Ok(variants[(0..variants.len()).min_by(|&a, &b| best(a).total_cmp(&best(b))).unwrap_or(0)])
    }

    /// It writes only to scratch memory, and reads whatever is there.
    fn trial(&self, layers: &[Matmul], variant: Variant, extent: Extent) -> Plan {
        let mut planner = Planner::new(self.environment(), extent);
        let widest = layers[0].products.iter().map(|(matrix, _)| matrix.rows).max().unwrap_or(0);
        // A step's matmul keeps its partial sums in the work area, so its output goes elsewhere.
        let area = if extent.family == Family::Step { Area::Queries } else { Area::Work };
        let out = planner.scratch(area, extent.rows as usize * widest as usize * size_of::<f32>());
        let input = planner.stage(out, layers[0].columns(), None);
        for layer in layers {
            let products = layer.products.iter().map(|&(matrix, _)| (matrix, out)).collect();
            planner.launch_matmul(input, &Matmul { products, ..*layer }, variant, Staging::default());
        }
        planner.finish()
    }
}
