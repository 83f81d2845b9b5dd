//! [`Checkpoints`] for asynchronous callers: opened on first use, and shared with sub-agents.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use super::{Checkpoints, Reach, RewindError, Writes};

/// A turn's end waits this long for its changes to be recorded. The rest is done while the user reads.
const MOMENT: Duration = Duration::from_millis(50);

type Opened = Option<(Uuid, Checkpoints)>;

#[derive(Clone)]
pub struct Recorder {
    store: PathBuf,
    workspace: PathBuf,
    reach: Reach,
    spared: Vec<PathBuf>,
    position: Arc<Mutex<Position>>,
    opened: Arc<tokio::sync::Mutex<Opened>>,
    finishing: TaskTracker,
}

#[derive(Clone, Copy, Default)]
struct Position {
    session: Uuid,
    prompt: usize,
    /// Something may have been written since the last turn was finished.
    written: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Recorder {
    pub fn new(store: PathBuf, workspace: PathBuf, reach: Reach, spared: Vec<PathBuf>) -> Self {
        Self {
            store,
            workspace,
            reach,
            spared,
            position: Arc::default(),
            opened: Arc::default(),
            finishing: TaskTracker::new(),
        }
    }

    /// Says whose changes the next ones are.
    pub fn move_to(&self, session: Uuid, prompt: usize) {
        let mut position = lock(&self.position);
        (position.session, position.prompt) = (session, prompt);
    }

    /// Scans while the model thinks, on a thread that the exit does not wait for.
    pub fn look_ahead(&self) {
        let this = self.clone();
        let scan = move || {
            let mut opened = this.opened.blocking_lock();
            let session = lock(&this.position).session;
            this.open(&mut opened, session).map(Checkpoints::look_ahead)
        };
        let _ = std::thread::Builder::new().spawn(scan);
    }

    pub async fn before_write(&self, writes: Writes) -> Result<(), RewindError> {
        lock(&self.position).written = true;
        let prompt = lock(&self.position).prompt;
        self.with(move |checkpoints| checkpoints.before_write(prompt, writes)).await
    }

    pub async fn after_write(&self, writes: Writes) {
        let ended = self.with(|checkpoints| {
            checkpoints.after_write(writes);
            Ok(())
        });
        // If the store cannot be opened, `before_write` has said so.
        let _ = ended.await;
    }

    /// May return before it is done, but whatever is asked next comes after it.
    pub async fn finish_turn(&self, warn: impl FnOnce(RewindError) + Send + 'static) {
        if std::mem::take(&mut lock(&self.position).written) {
            let finish = self.start(self.opened.clone().lock_owned().await, Checkpoints::finish_turn);
            let finishing = self.finishing.spawn(async { finish.await.unwrap_or_else(warn) });
            tokio::time::timeout(MOMENT, finishing).await.ok();
        }
    }

    /// Waits until all turns are recorded.
    pub async fn close(&self) {
        self.finishing.close();
        self.finishing.wait().await;
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Checkpoints) -> Result<T, RewindError> + Send + 'static,
    ) -> Result<T, RewindError> {
        self.start(self.opened.clone().lock_owned().await, work).await
    }

    fn start<T, Work>(
        &self,
        mut opened: OwnedMutexGuard<Opened>,
        work: Work,
    ) -> impl Future<Output = Result<T, RewindError>> + use<T, Work>
    where
        T: Send + 'static,
        Work: FnOnce(&mut Checkpoints) -> Result<T, RewindError> + Send + 'static,
    {
        let (this, session, path) = (self.clone(), lock(&self.position).session, self.store.clone());
        let task = tokio::task::spawn_blocking(move || work(this.open(&mut opened, session)?));
        async { task.await.map_err(|error| RewindError::Io { path, source: error.into() })? }
    }

    fn open<'a>(&self, opened: &'a mut Opened, session: Uuid) -> Result<&'a mut Checkpoints, RewindError> {
        let open = match opened.take().filter(|(open_for, _)| *open_for == session) {
            Some(open) => open,
            None => {
                let opened =
                    Checkpoints::open(&self.store, &self.workspace, &session.to_string(), self.reach)?;
                (session, opened.sparing(&self.spared))
            }
        };
        Ok(&mut opened.insert(open).1)
    }
}
