//! One sequence driven by hand, with no scheduler or cache, for benchmarks and for checking logits.

use inboard_backend::{Backend, BackendError, PAGE_TOKENS, Result, STEP_ROWS, Sampler};
use inboard_models::Weights;

use crate::network::{Cursor, Lane, Network, Part};
use crate::plan::Plan;
use crate::sampling::logprobs;
use crate::{EngineError, EngineOptions, devices};

pub struct Workbench {
    network: Network,
    cursor: Cursor,
}

impl Workbench {
    pub fn load(weights: &Weights, options: &EngineOptions) -> std::result::Result<Self, EngineError> {
        let network = devices::load(weights, options)?;
        let cursor = Cursor::new(0, (0..network.plan.pages as u32).collect(), 0);
        Ok(Self { network, cursor })
    }

    pub fn plan(&self) -> &Plan {
        &self.network.plan
    }

    pub fn backends(&mut self) -> impl Iterator<Item = &mut Box<dyn Backend>> {
        self.network.backends()
    }

    pub fn reset(&mut self) {
        self.cursor = Cursor::new(0, std::mem::take(&mut self.cursor.pages), 0);
    }

    fn ensure_room(&self, tokens: usize) -> Result<()> {
        let (needed, context) = (self.cursor.position + tokens, self.network.plan.context);
        let refusal =
            || BackendError::Unsupported(format!("this needs {needed} tokens of context, not {context}"));
        (needed <= context).then_some(()).ok_or_else(refusal)
    }

    pub fn prefill(&mut self, tokens: &[u32]) -> Result<()> {
        self.ensure_room(tokens.len())?;
        let chunk = self.network.plan.prefill_rows;
        tokens.chunks(chunk).try_for_each(|chunk| self.network.prefill(&mut self.cursor, chunk))
    }

    /// Starts anew at `depth` without reading that far: one real page is copied to all the others.
    /// The text is nonsense, but a step costs what it would.
    pub fn skip_to(&mut self, depth: usize) -> Result<()> {
        self.reset();
        self.ensure_room(depth)?;
        self.prefill(&self.noise(depth.min(PAGE_TOKENS)))?;
        let mut pages = 1..depth.div_ceil(PAGE_TOKENS) as u32;
        pages.try_for_each(|page| self.network.copy(Part::Page(0), Part::Page(page)))?;
        self.cursor.position = depth;
        Ok(())
    }

    /// Seeded tokens.
    pub fn noise(&self, count: usize) -> Vec<u32> {
        let mut random = fastrand::Rng::with_seed(self.cursor.position as u64);
        (0..count).map(|_| random.u32(..self.network.vocabulary as u32)).collect()
    }

    /// One step as the scheduler runs it, with every row then kept.
    pub fn step(&mut self, tokens: &[u32], head_drafts: usize, sampler: Sampler<'_>) -> Result<()> {
        let rows = tokens.len() + head_drafts;
        self.ensure_room(rows)?;
        self.network
            .step(&[Lane { cursor: &self.cursor, tokens, head_drafts, commit: rows == 1, sampler }], true)?;
        self.cursor.advance(rows, rows == 1);
        Ok(())
    }

    /// Reads `tokens` in steps of up to `rows`, and returns the logits after each, padding included.
    pub fn logits(&mut self, tokens: &[u32], rows: usize) -> Result<Vec<Vec<f32>>> {
        let mut logits = Vec::new();
        for chunk in tokens.chunks(rows.min(STEP_ROWS)) {
            self.step(chunk, 0, Sampler::default())?;
            for row in 0..chunk.len() {
                logits.push(self.network.logits(row)?);
            }
        }
        Ok(logits)
    }

    /// The MTP head's logits after each of `tokens`, fed to it as drafts are. The sequence stays put.
    pub fn draft_logits(&mut self, tokens: &[u32]) -> Result<Vec<Vec<f32>>> {
        self.ensure_room(tokens.len())?;
        self.network.draft_logits(&self.cursor, tokens)
    }

    /// As llama.cpp measures it: each window of `window` tokens is read alone, and its second half scored.
    pub fn perplexity(&mut self, tokens: &[u32], window: usize) -> Result<f64> {
        let (mut surprise, mut count) = (0.0, 0.0);
        for window in tokens.chunks_exact(window) {
            let (context, scored) = window.split_at(window.len() / 2);
            self.reset();
            self.prefill(context)?;
            for (inputs, targets) in
                scored[..scored.len() - 1].chunks(STEP_ROWS).zip(scored[1..].chunks(STEP_ROWS))
            {
                for (logits, &target) in self.logits(inputs, STEP_ROWS)?.iter().zip(targets) {
                    surprise -= f64::from(logprobs(&logits[..self.network.vocabulary], target, 0).chosen);
                    count += 1.0;
                }
            }
        }
        Ok(f64::exp(surprise / count))
    }
}
