//! Runs one model in two ways that must agree. It needs no trained weights and no expected values.

use std::ops::ControlFlow;
use std::sync::mpsc;

use inboard_backend::{Execution, STEP_ROWS};
use inboard_models::Weights;
use inboard_protocol::{ChatError, Priority, Sampling};

use crate::{Device, Engine, EngineError, EngineOptions, Job, Logprobs, Outcome, Steer, Workbench};

/// More than a tile of rows and a page, and a multiple of neither.
const PROMPT_TOKENS: usize = 150;
const STEP_SIZES: [usize; 5] = [1, 1, 8, STEP_ROWS, 3];
const REPLY_TOKENS: usize = 32;
const CONTEXT: usize = 512;

/// What the chosen device is compared with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Baseline {
    Reference,
    Cpu,
    /// Itself, with one kernel strictly after another.
    Eager,
    /// Itself, without speculation.
    Plain,
    /// Itself, once a kernel has faulted.
    Fault,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Verdict {
    pub passed: bool,
    pub detail: String,
}

pub fn crosscheck(
    weights: &Weights,
    options: &EngineOptions,
    baseline: Baseline,
) -> Result<Verdict, EngineError> {
    let options =
        EngineOptions { context: Some(CONTEXT), kv_tokens: Some(CONTEXT), disk_bytes: 0, ..options.clone() };
    // The error allowed is a share of the logits' size. The CPU rounds activations to 8 bits.
    let (device, allowed) = match baseline {
        Baseline::Reference => (Device::Reference, 0.1),
        Baseline::Cpu => (Device::Cpu, 0.1),
        Baseline::Eager => (options.device.clone(), 0.0),
        Baseline::Plain => return speculation(weights, &options),
        Baseline::Fault => return recovery(weights, options),
    };
    let actual = logits(weights, &options, Execution::Fastest)?;
    let expected = logits(weights, &EngineOptions { device, ..options }, Execution::Eager)?;
    Ok(compare(&actual, &expected, allowed))
}

/// After a prefill, of steps of several sizes.
fn logits(
    weights: &Weights,
    options: &EngineOptions,
    execution: Execution,
) -> Result<Vec<Vec<f32>>, EngineError> {
    let mut workbench = Workbench::load(weights, options)?;
    workbench.backends().for_each(|backend| backend.set_execution(execution));
    workbench.prefill(&workbench.noise(PROMPT_TOKENS))?;
    let mut logits = Vec::new();
    for rows in STEP_SIZES {
        logits.extend(workbench.logits(&workbench.noise(rows), rows)?);
    }
    Ok(logits)
}

fn compare(actual: &[Vec<f32>], expected: &[Vec<f32>], allowed: f64) -> Verdict {
    let error = |(actual, expected): (&Vec<f32>, &Vec<f32>)| {
        let errors: f64 = actual.iter().zip(expected).map(|(a, b)| f64::from(a - b).powi(2)).sum();
        let size: f64 = expected.iter().map(|&logit| f64::from(logit).powi(2)).sum();
        // A NaN without its sign sorts last.
        (errors / size).sqrt().abs()
    };
    let worst = actual.iter().zip(expected).map(error).max_by(f64::total_cmp).unwrap_or(f64::NAN);
    let detail =
        format!("the worst of {} rows of logits is off by {worst:.1e}; {allowed} is allowed", actual.len());
    Verdict { passed: worst <= allowed, detail }
}

/// Each token with the bits of its log probability.
type Reply = Vec<(u32, Option<u32>)>;

struct Collector {
    reply: Reply,
    /// Whether to make the GPU fault at the first token.
    faults: bool,
    done: mpsc::Sender<(Reply, Result<Outcome, ChatError>)>,
}

impl Steer for Collector {
    fn cancelled(&self) -> bool {
        false
    }

    fn accept(&mut self, token: u32, logprobs: Option<Logprobs>) -> ControlFlow<()> {
        if self.faults && self.reply.is_empty() {
            // This is the engine's thread.
            inboard_cuda::provoke_fault();
        }
        self.reply.push((token, logprobs.map(|logprobs| logprobs.chosen.to_bits())));
        ControlFlow::Continue(())
    }

    fn finish(self: Box<Self>, outcome: Result<Outcome, ChatError>) {
        // The receiver waits for this.
        let _ = self.done.send((self.reply, outcome));
    }
}

fn speculation(weights: &Weights, options: &EngineOptions) -> Result<Verdict, EngineError> {
    let start = |speculate| Engine::start(weights.clone(), EngineOptions { speculate, ..options.clone() });
    let drafted = reply(&start(true)?, false);
    let plain = reply(&start(false)?, false);
    Ok(match (drafted, plain) {
        (Ok((drafted, Outcome { usage, .. })), Ok((plain, _))) => {
            let same = drafted.iter().zip(&plain).take_while(|(a, b)| a == b).count();
            let (accepted, drafts) = (usage.accepted_drafts, usage.drafted_tokens);
            Verdict {
                passed: same == REPLY_TOKENS && drafts > 0,
                detail: format!(
                    "{same} of {REPLY_TOKENS} tokens have the same bits; {accepted} of {drafts} drafts accepted"
                ),
            }
        }
        (Err(error), _) | (_, Err(error)) => Verdict { passed: false, detail: error.to_string() },
    })
}

/// The request that meets a fault must fail. The next must get a working engine, or else be told to restart:
/// after some faults the driver gives the process no new context.
fn recovery(weights: &Weights, options: EngineOptions) -> Result<Verdict, EngineError> {
    let engine = Engine::start(weights.clone(), options)?;
    if engine.plan().stages.iter().all(|stage| stage.gpu.is_none()) {
        return Err(EngineError::NeedsGpu);
    }
    let replies = [false, true, false].map(|faults| reply(&engine, faults).map(|(reply, _)| reply));
    let (passed, detail) = match replies {
        [Err(error), ..] => (false, format!("it failed before any fault: {error}")),
        [_, Ok(_), _] => (false, "the fault went unnoticed".to_owned()),
        [Ok(before), Err(fault), Ok(after)] => {
            let bits = if before == after { "the same" } else { "other" };
            (before == after, format!("after \"{fault}\", the next request got {bits} bits"))
        }
        [_, Err(fault), Err(next)] => (
            matches!(next, ChatError::Unavailable(_)),
            format!("after \"{fault}\", the next request was refused: {next}"),
        ),
    };
    Ok(Verdict { passed, detail })
}

/// It is drawn so hot that the noise, which drafts share, lets even random weights guess some tokens.
fn reply(engine: &Engine, faults: bool) -> Result<(Reply, Outcome), ChatError> {
    let (done, finished) = mpsc::channel();
    let mut random = fastrand::Rng::with_seed(0);
    let job = Job {
        prompt: (0..PROMPT_TOKENS).map(|_| random.u32(..engine.vocabulary() as u32)).collect(),
        breakpoints: Vec::new(),
        sampling: Sampling { temperature: Some(2.0), seed: Some(0), ..Sampling::default() },
        max_tokens: REPLY_TOKENS,
        logprobs: Some(0),
        priority: Priority::Interactive,
        steer: Box::new(Collector { reply: Vec::new(), faults, done }),
    };
    engine.submit(job)?;
    let (reply, outcome) = finished.recv().map_err(|_| ChatError::Failed("the engine stopped".to_owned()))?;
    Ok((reply, outcome?))
}

#[cfg(test)]
mod tests {
    use inboard_models::{SyntheticOptions, synthetic};

    use super::*;

    #[test]
    fn one_row_that_is_off_or_not_a_number_fails() {
        let expected = vec![vec![1.0, -1.0]; 3];
        let passes = |value, allowed| {
            let actual = [expected[0].clone(), vec![value, -1.0], expected[2].clone()];
            compare(&actual, &expected, allowed).passed
        };
        assert!(passes(1.0, 0.0) && passes(1.1, 0.1));
        assert!(!passes(1.0f32.next_up(), 0.0) && !passes(1.2, 0.1) && !passes(-f32::NAN, 0.1));
    }

    #[test]
    fn the_cpu_agrees_with_the_reference_and_with_itself() {
        let weights = synthetic("tiny", &SyntheticOptions::default()).unwrap();
        let options = EngineOptions { device: Device::Cpu, threads: Some(1), ..EngineOptions::default() };
        for baseline in [Baseline::Reference, Baseline::Plain] {
            let verdict = crosscheck(&weights, &options, baseline).unwrap();
            assert!(verdict.passed, "{verdict:?}");
        }
    }
}
