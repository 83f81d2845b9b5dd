//! The handle that any thread can submit jobs to.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::JoinHandle;

use inboard_backend::Candidates;
use inboard_models::Weights;
use inboard_protocol::{ChatError, DeviceStatus, EngineStatus};

use crate::plan::Plan;
use crate::scheduler::Sequence;
use crate::worker::Worker;
use crate::{EngineError, EngineOptions, Job};

const MOST_WAITING: usize = 256;

/// Dropping the last clone fails what is in flight, saves checkpoints and frees the devices.
#[derive(Clone)]
pub struct Engine(Arc<Handle>);

struct Handle {
    capabilities: Capabilities,
    device: String,
    shared: Arc<Shared>,
    inbox: mpsc::Sender<Message>,
    thread: Option<JoinHandle<()>>,
}

pub enum Message {
    Run(Box<Sequence>),
    Stop,
}

/// What stays the same for as long as the engine runs.
pub struct Capabilities {
    pub plan: Plan,
    pub vocabulary: usize,
    pub speculate: bool,
    pub checkpoint_folder: Option<PathBuf>,
    pub narrow_drafts: Option<Candidates>,
}

/// What the handle and the engine's thread both see.
#[derive(Default)]
pub struct Shared {
    status: Mutex<EngineStatus>,
    /// Jobs sent and not yet received.
    pub in_transit: AtomicUsize,
}

impl Shared {
    pub fn update<T>(&self, change: impl FnOnce(&mut EngineStatus) -> T) -> T {
        change(&mut self.status.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Engine {
    /// Returns once the model is loaded.
    pub fn start(weights: Weights, options: EngineOptions) -> Result<Self, EngineError> {
        let shared = Arc::new(Shared::default());
        let (inbox, messages) = mpsc::channel();
        let (report, loaded) = mpsc::channel();
        let for_worker = shared.clone();
        let work = move || match Worker::load(weights, options, for_worker) {
            Ok((worker, capabilities)) => {
                let _ = report.send(Ok(capabilities));
                worker.run(&messages);
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = std::thread::Builder::new().name("engine".to_owned()).spawn(work);
        let thread = Some(thread.map_err(|error| EngineError::Thread(error.to_string()))?);
        let capabilities =
            loaded.recv().map_err(|_| EngineError::Thread("it stopped while loading".to_owned()))??;

        let plan = &capabilities.plan;
        let devices = plan.stages.iter().map(|stage| DeviceStatus {
            name: stage.device.clone(),
            planned_bytes: stage.bytes.total(),
            total_bytes: stage.total_bytes,
        });
        shared.update(|status| (status.devices, status.pages_total) = (devices.collect(), plan.pages as u32));
        Ok(Self(Arc::new(Handle { device: plan.devices(), capabilities, shared, inbox, thread })))
    }

    /// A job that is refused here never reaches its steer.
    pub fn submit(&self, job: Job) -> Result<(), ChatError> {
        if self.status().waiting as usize >= MOST_WAITING {
            return Err(ChatError::Overloaded);
        }
        let sequence = Box::new(Sequence::new(job, &self.0.capabilities)?);
        self.0.shared.in_transit.fetch_add(1, Ordering::Relaxed);
        let stopped = |_| ChatError::Unavailable("the engine has stopped; start Inboard again".to_owned());
        self.0.inbox.send(Message::Run(sequence)).map_err(stopped)
    }

    pub fn plan(&self) -> &Plan {
        &self.0.capabilities.plan
    }

    pub fn context_tokens(&self) -> usize {
        self.plan().context
    }

    pub fn vocabulary(&self) -> usize {
        self.0.capabilities.vocabulary
    }

    pub(crate) fn checkpoint_folder(&self) -> Option<PathBuf> {
        self.0.capabilities.checkpoint_folder.clone()
    }

    pub fn device(&self) -> &str {
        &self.0.device
    }

    pub fn status(&self) -> EngineStatus {
        let in_transit = self.0.shared.in_transit.load(Ordering::Relaxed) as u32;
        self.0.shared.update(|status| EngineStatus { waiting: status.waiting + in_transit, ..status.clone() })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let _ = self.inbox.send(Message::Stop);
        // A steer may own the last clone, and then this is the engine's own thread.
        let other = |thread: &JoinHandle<()>| thread.thread().id() != std::thread::current().id();
        if let Some(thread) = self.thread.take().filter(other) {
            let _ = thread.join();
        }
    }
}
