//! Times prefill and steps as the scheduler runs them, sampling included.

use std::time::{Duration, Instant};

use inboard_backend::{Execution, KernelCost, Result, STEP_ROWS, Sampler};
use inboard_models::Weights;
use serde::Serialize;

use crate::{EngineError, EngineOptions, Workbench};

const HEADLINE_PREFILL: usize = 512;
const STEP_SIZES: [usize; 4] = [1, 4, 8, STEP_ROWS];
const ROUND_DRAFTS: usize = 3;
const MOST_REPEATS: usize = 24;

#[derive(Debug, Clone)]
pub struct BenchPlan {
    /// How much context precedes each measurement. The headline figures are from the first.
    pub depths: Vec<usize>,
    /// Prompt lengths besides 512.
    pub prefills: Vec<usize>,
    /// Each figure is the median of the repeats that fit this time.
    pub time_per_figure: Duration,
    /// Whether to run each measurement once more, timing its kernels one by one.
    pub kernels: bool,
}

#[derive(Debug, Serialize)]
pub struct BenchReport {
    pub device: String,
    pub load_s: f64,
    pub weight_bytes_per_token: u64,
    /// Of a plain read of device memory.
    pub bandwidth_gb_s: f64,
    /// The weights that decoding reads in a second, as a share of that.
    pub bandwidth_share: f64,
    pub prefill_tok_s: f64,
    pub decode_tok_s: f64,
    pub verify8_tok_s: f64,
    pub timings: Vec<Timing>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Prefill,
    Step,
    /// Drafts from the MTP head and the step that verifies them. Its rate assumes that all are accepted.
    MtpRound,
}

#[derive(Debug, Clone, Serialize)]
pub struct Timing {
    pub work: Work,
    pub rows: usize,
    pub depth: usize,
    pub ms: f64,
    pub tok_s: f64,
    /// The slowest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<KernelTime>,
}

#[derive(Debug, Clone, Serialize)]
pub struct KernelTime {
    pub name: String,
    pub launches: u64,
    /// Of weights, keys, values and recurrent state.
    pub bytes: u64,
    pub ms: f64,
    pub gb_s: f64,
}

impl From<KernelCost> for KernelTime {
    fn from(KernelCost { name, launches, bytes, seconds }: KernelCost) -> Self {
        Self { name, launches, bytes, ms: seconds * 1e3, gb_s: bytes as f64 / seconds / 1e9 }
    }
}

impl Work {
    fn run(self, workbench: &mut Workbench, tokens: &[u32]) -> Result<()> {
        let sampler = Sampler { temperature: 1.0, top_k: 20, top_p: 0.95, ..Sampler::default() };
        match self {
            Self::Prefill => workbench.prefill(tokens),
            Self::Step => workbench.step(tokens, 0, sampler),
            Self::MtpRound => workbench.step(&tokens[..1], tokens.len() - 1, sampler),
        }
    }

    fn kernels(self, workbench: &mut Workbench, rows: usize, depth: usize) -> Result<Vec<KernelTime>> {
        workbench.skip_to(depth)?;
        workbench.backends().for_each(|backend| backend.set_execution(Execution::Timed));
        self.run(workbench, &workbench.noise(rows))?;
        let mut kernels = Vec::new();
        for backend in workbench.backends() {
            backend.set_execution(Execution::Fastest);
            kernels.extend(backend.take_kernel_costs().into_iter().map(KernelTime::from));
        }
        kernels.sort_by(|a, b| b.ms.total_cmp(&a.ms));
        Ok(kernels)
    }
}

impl BenchPlan {
    pub fn context(&self) -> usize {
        let longest = self.prefills.iter().copied().fold(HEADLINE_PREFILL, usize::max);
        self.depths.iter().max().unwrap_or(&0).saturating_add(longest)
    }

    fn time(&self, workbench: &mut Workbench, work: Work, rows: usize, depth: usize) -> Result<Timing> {
        let (mut times, started) = (Vec::new(), Instant::now());
        // A step's first run may capture a graph, so it takes three for the median to be a usual one.
        let least = if work == Work::Prefill { 1 } else { 3 };
        while times.len() < least || times.len() < MOST_REPEATS && started.elapsed() < self.time_per_figure {
            if times.is_empty() || work == Work::Prefill {
                workbench.skip_to(depth)?;
            }
            let (tokens, started) = (workbench.noise(rows), Instant::now());
            work.run(workbench, &tokens)?;
            times.push(started.elapsed());
        }
        times.sort_unstable();
        let seconds = times[(times.len() - 1) / 2].as_secs_f64();
        let kernels = if self.kernels { work.kernels(workbench, rows, depth)? } else { Vec::new() };
        Ok(Timing { work, rows, depth, ms: seconds * 1e3, tok_s: rows as f64 / seconds, kernels })
    }
}

/// Also returns the loaded model, for further measurements.
pub fn bench(
    weights: &Weights,
    options: &EngineOptions,
    plan: &BenchPlan,
) -> std::result::Result<(BenchReport, Workbench), EngineError> {
    let context = options.context.unwrap_or(plan.context());
    let options = EngineOptions { context: Some(context), kv_tokens: Some(context), ..options.clone() };
    let started = Instant::now();
    let mut workbench = Workbench::load(weights, &options)?;
    let load_s = started.elapsed().as_secs_f64();

    // Devices work in turn, each on its share of the layers.
    let layers: Vec<usize> = workbench.plan().stages.iter().map(|stage| stage.layers.len()).collect();
    let time_a_byte = |workbench: &mut Workbench| -> Result<f64> {
        let shares = layers.iter().map(|&layers| layers as f64 / weights.layers.len() as f64);
        workbench.backends().zip(shares).map(|(backend, share)| Ok(share / backend.bandwidth()?)).sum()
    };
    let mut seconds_per_byte = time_a_byte(&mut workbench)?;

    let steps = STEP_SIZES.map(|rows| (Work::Step, rows));
    let round = workbench.plan().drafts.then_some((Work::MtpRound, 1 + ROUND_DRAFTS));
    let longer = plan.prefills.iter().filter(|&&rows| rows != HEADLINE_PREFILL);
    let prefills = [&HEADLINE_PREFILL].into_iter().chain(longer).map(|&rows| (Work::Prefill, rows));
    let works: Vec<_> = steps.into_iter().chain(round).chain(prefills).collect();
    let mut timings = Vec::new();
    for &depth in &plan.depths {
        for &(work, rows) in &works {
            timings.push(plan.time(&mut workbench, work, rows, depth)?);
            // Shared memory's speed drifts within seconds, so it is read on both sides of decoding.
            // A low reading would flatter our share.
            if timings.len() == 1 {
                seconds_per_byte = seconds_per_byte.min(time_a_byte(&mut workbench)?);
            }
        }
    }

    let rate = |work, rows| {
        timings
            .iter()
            .find(|timing| (timing.work, timing.rows) == (work, rows))
            .map_or(0.0, |timing| timing.tok_s)
    };
    let weight_bytes_per_token = weights.bytes_per_token();
    let report = BenchReport {
        device: workbench.plan().devices(),
        load_s,
        weight_bytes_per_token,
        bandwidth_gb_s: 1e-9 / seconds_per_byte,
        bandwidth_share: rate(Work::Step, 1) * weight_bytes_per_token as f64 * seconds_per_byte,
        prefill_tok_s: rate(Work::Prefill, HEADLINE_PREFILL),
        decode_tok_s: rate(Work::Step, 1),
        verify8_tok_s: rate(Work::Step, 8),
        timings,
    };
    Ok((report, workbench))
}
