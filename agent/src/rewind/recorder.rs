//! [`Checkpoints`] for asynchronous callers: opened on first use, and shared with sub-agents.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use uuid::Uuid;

use super::{Checkpoints, Reach, RewindError};

#[derive(Clone)]
pub struct Recorder {
    store: PathBuf,
    workspace: PathBuf,
    reach: Reach,
    position: Arc<Mutex<Position>>,
    opened: Arc<Mutex<Option<(Uuid, Checkpoints)>>>,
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
    pub fn new(store: PathBuf, workspace: PathBuf, reach: Reach) -> Self {
        Self { store, workspace, reach, position: Arc::default(), opened: Arc::default() }
    }

    /// Says whose changes the next ones are.
    pub fn move_to(&self, session: Uuid, prompt: usize) {
        let mut position = lock(&self.position);
        (position.session, position.prompt) = (session, prompt);
    }

    pub async fn before_write(&self, file: Option<PathBuf>) -> Result<(), RewindError> {
        lock(&self.position).written = true;
        let prompt = lock(&self.position).prompt;
        self.with(move |checkpoints| checkpoints.before_write(prompt, file.as_deref())).await
    }

    pub async fn after_write(&self) {
        let ended = self.with(|checkpoints| {
            checkpoints.after_write();
            Ok(())
        });
        // If the store cannot be opened, `before_write` has said so.
        let _ = ended.await;
    }

    pub async fn finish_turn(&self) -> Result<(), RewindError> {
        let written = std::mem::take(&mut lock(&self.position).written);
        if written { self.with(Checkpoints::finish_turn).await } else { Ok(()) }
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Checkpoints) -> Result<T, RewindError> + Send + 'static,
    ) -> Result<T, RewindError> {
        let (this, session) = (self.clone(), lock(&self.position).session);
        let task = tokio::task::spawn_blocking(move || {
            let mut opened = lock(&this.opened);
            let checkpoints = match &mut *opened {
                Some((open_for, checkpoints)) if *open_for == session => checkpoints,
                slot => {
                    let fresh =
                        Checkpoints::open(&this.store, &this.workspace, &session.to_string(), this.reach)?;
                    &mut slot.insert((session, fresh)).1
                }
            };
            work(checkpoints)
        });
        task.await.map_err(|error| RewindError::Io { path: self.store.clone(), source: error.into() })?
    }
}
