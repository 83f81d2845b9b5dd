//! The engine's thread: it feeds the scheduler, saves when idle, and reloads after a device fails.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use inboard_models::Weights;
use inboard_protocol::ChatError;

use crate::cache::{Cache, Disk};
use crate::engine::{Capabilities, Message, Shared};
use crate::network::draft_vocabulary;
use crate::scheduler::{Ending, Scheduler, Sequence};
use crate::speculate::Costs;
use crate::{EngineError, EngineOptions, devices};

/// Longer than most tool calls, so that a conversation is saved when it pauses and not at each turn.
const IDLE_BEFORE_SAVING: Duration = Duration::from_secs(2);
/// Long enough for the request after a quick tool call to come first.
const IDLE_BEFORE_FETCHING: Duration = Duration::from_millis(50);
const MOST_CHECKPOINT_BYTES: u64 = 8 << 30;

pub struct Worker {
    weights: Weights,
    options: EngineOptions,
    shared: Arc<Shared>,
    /// Gone after a failure, until the next job.
    scheduler: Option<Scheduler>,
    waiting: VecDeque<Sequence>,
}

fn schedule(
    weights: &Weights,
    options: &EngineOptions,
    shared: &Arc<Shared>,
) -> Result<Scheduler, EngineError> {
    let network = devices::load(weights, options)?;
    let signature = network.signature()?;
    let disk = options
        .checkpoint_folder()
        .map(|folder| Disk::open(folder, weights.fingerprint, &signature, options.disk_bytes));
    let budget = match options.checkpoint_bytes {
        Some(bytes) => bytes,
        None => (inboard_cpu::ram()?.total / 8).min(MOST_CHECKPOINT_BYTES),
    };
    let cache = Cache::new(&network, budget, disk);
    Ok(Scheduler::new(network, cache, Costs::new(head_share(weights)), shared.clone()))
}

/// What a draft costs beside a step, going by the bytes that each reads. A short pass uses the
/// device less well.
fn head_share(weights: &Weights) -> f64 {
    const INEFFICIENCY: f64 = 1.25;
    let Some(mtp) = &weights.mtp else { return 0.0 };
    let rows =
        draft_vocabulary(weights.config.vocabulary).map_or(weights.output.rows, |narrow| narrow.len as usize);
    let own: usize = mtp.layer.matrices().chain([&mtp.combine]).map(|matrix| matrix.bytes().len()).sum();
    INEFFICIENCY * (own + rows * weights.output.row(0).len()) as f64 / weights.bytes_per_token() as f64
}

impl Worker {
    pub fn load(
        weights: Weights,
        options: EngineOptions,
        shared: Arc<Shared>,
    ) -> Result<(Self, Capabilities), EngineError> {
        let scheduler = schedule(&weights, &options, &shared)?;
        let network = scheduler.network();
        let capabilities = Capabilities {
            plan: network.plan.clone(),
            vocabulary: network.vocabulary,
            speculate: options.speculate,
            checkpoint_folder: options.checkpoint_folder(),
            narrow_drafts: network.narrow_drafts(),
        };
        let options = network.plan.repeated(options);
        Ok((
            Self { weights, options, shared, scheduler: Some(scheduler), waiting: VecDeque::new() },
            capabilities,
        ))
    }

    pub fn run(mut self, messages: &Receiver<Message>) {
        loop {
            let busy = !self.waiting.is_empty()
                || self.scheduler.as_ref().is_some_and(|scheduler| !scheduler.is_idle());
            let parked = self.scheduler.as_ref().is_some_and(Scheduler::has_parked);
            let patience = match &self.scheduler {
                _ if busy => Duration::ZERO,
                _ if parked => IDLE_BEFORE_FETCHING,
                Some(scheduler) if scheduler.has_unsaved() => IDLE_BEFORE_SAVING,
                _ => Duration::MAX,
            };
            match messages.recv_timeout(patience) {
                Ok(Message::Run(sequence)) => {
                    self.waiting.push_back(*sequence);
                    self.shared.update(|status| status.waiting += 1);
                    self.shared.in_transit.fetch_sub(1, Ordering::Relaxed);
                }
                Err(RecvTimeoutError::Timeout) if busy => self.tick(),
                Err(RecvTimeoutError::Timeout) if parked => {
                    self.guard(|scheduler, _| scheduler.fetch_parked())
                }
                Err(RecvTimeoutError::Timeout) => self.save(),
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.save();
        let stopped = ChatError::Unavailable("the engine was stopped".to_owned());
        self.fail_running(&stopped);
        self.fail_waiting(&stopped);
    }

    fn tick(&mut self) {
        if self.scheduler.is_none() {
            match schedule(&self.weights, &self.options, &self.shared) {
                Ok(scheduler) => self.scheduler = Some(scheduler),
                Err(error) => self.fail_waiting(&ChatError::Unavailable(format!(
                    "the model could not be loaded again after a device failure; run `inboard stop` and start again. {error}"
                ))),
            }
        }
        self.guard(Scheduler::tick);
    }

    fn save(&mut self) {
        let shared = self.shared.clone();
        self.guard(|scheduler, _| scheduler.save(&|| shared.in_transit.load(Ordering::Relaxed) > 0));
    }

    /// After an error nothing on the devices can be trusted, so all of it goes.
    fn guard(
        &mut self,
        work: impl FnOnce(&mut Scheduler, &mut VecDeque<Sequence>) -> inboard_backend::Result<()>,
    ) {
        let Some(scheduler) = &mut self.scheduler else { return };
        let cause = match catch_unwind(AssertUnwindSafe(|| work(scheduler, &mut self.waiting))) {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the engine met an internal error".to_owned(),
        };
        tracing::error!("{cause}");
        let error = ChatError::Failed(format!("{cause}. The model is loaded afresh for the next request"));
        // If nothing had started, the same job would fail the same way for ever.
        if scheduler.is_idle() {
            self.fail_waiting(&error);
        }
        self.fail_running(&error);
    }

    fn fail_running(&mut self, error: &ChatError) {
        self.shared.update(|status| {
            (status.running, status.pages_active, status.pages_cached, status.checkpoint_bytes) =
                (0, 0, 0, 0);
        });
        if let Some(scheduler) = self.scheduler.take() {
            scheduler.abandon(error);
        }
    }

    fn fail_waiting(&mut self, error: &ChatError) {
        self.shared.update(|status| status.waiting = 0);
        for sequence in self.waiting.drain(..) {
            sequence.finish(Ending::Failed(error.clone()));
        }
    }
}
