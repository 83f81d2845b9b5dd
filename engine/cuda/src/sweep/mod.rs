//! Times the variants of a program's kernels at the model's own shapes, and checks the ones that it chooses.

mod subjects;

use std::collections::BTreeMap;

use inboard_backend::{Batch, Family, PAGE_TOKENS, Result, Row, Span};
use xxhash_rust::xxh3::xxh3_64;

use self::subjects::{Attentions, Matmuls, Subject, Trial};
use crate::backend::Cuda;
use crate::batch::{Limits, encode};
use crate::driver::Address;
use crate::plan::attention::Attention;
use crate::plan::{Extent, Plan, Planner};
use crate::scratch::Area;
use crate::tuning::Variant;

/// Between one row and the largest verification.
const TIMED_STEP_ROWS: u32 = 8;
const ROUNDS: usize = 3;
/// A variant must beat the usual one by more than the noise.
const MARGIN: f64 = 0.99;
/// How far two variants may differ in one value, as a share of the values' root mean square.
const TOLERANCE: f64 = 0.02;
/// Deep enough for attention to take a good part of a step.
const ATTENTION_PAGES: usize = 16384 / PAGE_TOKENS;
const MOST_CACHE_BYTES: u64 = 256 << 20;
/// A prime, so that no two rows are alike.
const NOISE_WORDS: u32 = 262_139;

impl Cuda {
    pub(crate) fn sweep(&mut self, program: Plan, largest: Extent) -> Result<()> {
        let mut by_shape = BTreeMap::<String, Vec<_>>::new();
        for matmul in program.matmuls.into_iter().filter(|matmul| !matmul.is_small()) {
            by_shape.entry(matmul.shape()).or_default().push(matmul);
        }
        // A model this small is bound by its launches, whatever the variants.
        if by_shape.is_empty() {
            return Ok(());
        }
        by_shape.retain(|shape, _| self.tuning.lacks(shape));
        let mut choices = BTreeMap::new();
        for (shape, mut layers) in by_shape {
            // A step must find its weights in memory, not in L2, so it goes through several layers.
            let needed = (4 * self.device.card.l2_bytes).div_ceil(layers[0].bytes());
            layers.truncate(if largest.family == Family::Step { needed as usize } else { 1 });
            let variant = self.choose(&shape, &Matmuls(layers), largest)?;
            choices.insert(shape, variant);
        }
        for attention in program.attentions {
            let shape = attention.shape();
            if self.tuning.lacks(&shape) && !choices.contains_key(&shape) {
                choices.extend(self.choose_splits(attention, largest)?.map(|variant| (shape, variant)));
            }
        }
        if !choices.is_empty() {
            self.tuning.record(choices);
        }
        Ok(())
    }

    /// The keys are in memory of their own, so that the choice does not depend on the context of this run.
    /// On a card with no room for them, it is left to a later run.
    fn choose_splits(&mut self, attention: Attention, largest: Extent) -> Result<Option<Variant>> {
        let wanted = (16 * self.device.card.l2_bytes).min(MOST_CACHE_BYTES);
        let room = wanted.min(self.device.free_bytes()? / 4 * 3);
        let page_bytes = attention.cache.page_bytes();
        let all_pages = room as usize / page_bytes;
        if room < wanted / 4 || all_pages == 0 {
            return Ok(None);
        }
        let pages = all_pages.min(ATTENTION_PAGES);
        let (layers, layer_bytes) = (all_pages / pages, pages * page_bytes);
        let memory = self.device.allocate(layers * layer_bytes)?;
        let placed = |layer| Attention { cache: attention.cache.placed_at(memory + layer * layer_bytes) };
        let subject = Attentions { layers: (0..layers).map(placed).collect(), pages };
        let chosen = self
            .fill_with_noise(memory, layers * layer_bytes)
            .and_then(|()| self.choose(&attention.shape(), &subject, largest));
        self.device.free(memory, layers * layer_bytes)?;
        chosen.map(Some)
    }

    /// The self-test holds the kernels to the reference at small shapes. Here the fastest variant is held to
    /// another one at the real shape, where many blocks race.
    fn choose(&mut self, shape: &str, subject: &dyn Subject, largest: Extent) -> Result<Variant> {
        let variants = subject.variants(&self.device.card);
        let rows = if largest.family == Family::Step { TIMED_STEP_ROWS } else { largest.rows };
        let (timed, full) = (Extent { rows, spans: 1, ..largest }, Extent { spans: 1, ..largest });
        let chosen = variants[self.fastest(subject, &variants, timed)?];
        tracing::debug!(shape, ?chosen, "chose a kernel's variant");

        // If it can be, one of the two splits its work over blocks and the other does not.
        let others = variants.into_iter().filter(|variant| *variant != chosen);
        let other = others.min_by_key(|other| (other.size == 1) == (chosen.size == 1)).unwrap_or(chosen);
        for extent in [Some(timed), (timed.rows != full.rows).then_some(full)].into_iter().flatten() {
            let [actual, expected] = [chosen, other].map(|variant| self.results(subject, variant, extent));
            if !agree(&actual?, &expected?) {
                return Err(self.device.context.failure(format!(
                    "the self-test failed: for {} rows, kernel `{shape}` gives other results as {chosen:?} than \
                     as {other:?}. Run with --device cpu, and report this with the output of `inboard doctor`",
                    extent.rows
                )));
            }
        }
        Ok(chosen)
    }

    fn fastest(&mut self, subject: &dyn Subject, variants: &[Variant], extent: Extent) -> Result<usize> {
        let trials = self.ready_trials(subject, variants, extent)?;
        self.device.kernels.enqueue(trials[0].preparation(), false)?;
        // Rounds take the variants in turn, so that a clock that is still rising favours none.
        let groups: Vec<_> = trials.iter().map(Trial::timed).collect();
        let seconds = self.device.time(&groups.repeat(ROUNDS))?;
        let best = |index: usize| {
            let fastest =
                seconds[index..].iter().step_by(variants.len()).copied().fold(f64::INFINITY, f64::min);
            if index == 0 { fastest * MARGIN } else { fastest }
        };
        Ok((0..variants.len()).min_by(|&a, &b| best(a).total_cmp(&best(b))).unwrap_or(0))
    }

    fn results(&mut self, subject: &dyn Subject, variant: Variant, extent: Extent) -> Result<Vec<f32>> {
        let trial = &self.ready_trials(subject, &[variant], extent)?[0];
        self.device.kernels.enqueue(&trial.plan.launches, true)?;
        let mut results = vec![0.0f32; trial.results.1 / size_of::<f32>()];
        self.device.download(&[trial.results], bytemuck::cast_slice_mut(&mut results))?;
        Ok(results)
    }

    /// Also puts their batch and their input on the device.
    fn ready_trials(
        &mut self,
        subject: &dyn Subject,
        variants: &[Variant],
        extent: Extent,
    ) -> Result<Vec<Trial>> {
        let (rows, context) = (extent.rows as usize, subject.pages() * PAGE_TOKENS);
        let pages: Vec<u32> = (0..subject.pages() as u32).collect();
        let position = context.saturating_sub(rows) as u32;
        let spans = [Span { rows: extent.rows, position, pages: &pages, ..Span::default() }];
        let batch = Batch { rows: &vec![Row::default(); rows], spans: &spans };
        let encoded = encode(&batch, Limits { rows, spans: 1, context })?;

        let trial = |cuda: &Self, variant| {
            let mut planner = Planner::new(cuda.environment(), extent);
            planner.scratch(Area::Batch, encoded.len());
            subject.trial(planner, variant)
        };
        for &variant in variants {
            self.reserve(&trial(self, variant).plan.needs)?;
        }
        let trials: Vec<Trial> = variants.iter().map(|&variant| trial(self, variant)).collect();
        self.device.upload(self.scratch.address(Area::Batch), &encoded)?;
        // What an earlier trial left must not pass for the next one's results.
        for (address, bytes) in [trials[0].input, trials[0].results] {
            self.fill_with_noise(address, bytes)?;
        }
        Ok(trials)
    }

    /// The same each time, and of moderate size whether it is read as f32 or as f16.
    fn fill_with_noise(&mut self, to: Address, bytes: usize) -> Result<()> {
        let word = |index: u32| xxh3_64(&index.to_le_bytes()) as u32 & 0x807f_bbff | 0x3f00_0000;
        let words: Vec<u32> = (0..NOISE_WORDS).take(bytes.div_ceil(size_of::<u32>())).map(word).collect();
        let noise: &[u8] = bytemuck::cast_slice(&words);
        (0..bytes)
            .step_by(noise.len())
            .try_for_each(|done| self.device.upload(to + done, &noise[..noise.len().min(bytes - done)]))
    }
}

/// Values that are not finite must be the same in both: they come from a damaged model, not from a variant.
fn agree(actual: &[f32], expected: &[f32]) -> bool {
    let squares: f64 = expected.iter().filter(|x| x.is_finite()).map(|&x| f64::from(x).powi(2)).sum();
    let allowed = (TOLERANCE * (squares / expected.len() as f64).sqrt()) as f32;
    actual.iter().zip(expected).all(|(a, b)| a.to_bits() == b.to_bits() || (a - b).abs() <= allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variants_may_differ_only_by_rounding() {
        let expected = [1.0, -1.0, f32::NAN];
        assert!(agree(&[1.001, -1.0, f32::NAN], &expected));
        for wrong in [1.1, f32::NAN, f32::INFINITY] {
            assert!(!agree(&[wrong, -1.0, f32::NAN], &expected), "{wrong}");
        }
    }
}
