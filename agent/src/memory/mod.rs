//! What is remembered from one conversation to the next.
//!
//! Recall needs no model. Saving is a job on disk, done after the answer by a request that has no
//! tools: the model proposes operations, and this module checks and applies them.

mod catalog;
mod dreamer;
mod evidence;
mod extractor;
mod forgetting;
mod handled;
mod history;
mod jobs;
mod log;
mod note;
mod pending;
mod recall;
mod redundancy;
mod secrets;
mod small_model;
mod store;
#[cfg(test)]
mod tests;
mod words;
mod worker;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use inboard_protocol::ChatError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

pub use self::forgetting::Forgotten;
use self::jobs::Held;
pub use self::jobs::{Turn, Waiting};
pub use self::log::LogEntry;
pub use self::note::Note;
pub use self::pending::Pending;
pub use self::small_model::Reading;
use self::store::Shelf;
use crate::settings::{Settings, SettingsError};
use crate::{Folders, atomic, project_root};

/// Where new notes go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    Project,
    User,
}

/// One project's view of all notes. Making it touches no file of memory.
#[derive(Debug, Clone)]
pub struct Memory {
    /// The project's own notes, the user's, and then Qwen Code's.
    shelves: Vec<Shelf>,
    scope: Scope,
    /// The queue, the log and the catalog.
    work: PathBuf,
    lock: PathBuf,
    /// A file for each server, which a turn locks while it runs.
    turns: PathBuf,
    held: Arc<Mutex<HashMap<PathBuf, Held>>>,
    /// One worker at a time does this process's jobs.
    working: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("no note is called {0}; `inboard memory list` shows them")]
    NoSuchNote(String),
    #[error("several notes fit; name one of: {}", .0.join(", "))]
    Ambiguous(Vec<String>),
    #[error("that looks like a secret, so it was not saved")]
    Secret,
    #[error("no note has been rewritten or removed for you, so there is nothing to undo")]
    NothingToUndo,
    #[error(transparent)]
    Model(#[from] ChatError),
    #[error("the model's answer is not a list of operations: {0}")]
    Answer(serde_json::Error),
}

impl Memory {
    pub fn new(folders: &Folders, cwd: &Path, scope: Scope) -> Self {
        // A home folder under git would otherwise make one project of everything in it.
        let root = Some(project_root(cwd)).filter(|root| !folders.home.starts_with(root)).unwrap_or(cwd);
        let project = folders.project_data(root);
        let qwen = |folder: &Path| {
            let key =
                folder.to_string_lossy().replace(|character: char| !character.is_ascii_alphanumeric(), "-");
            folders.qwen_home.join("projects").join(key).join("memory")
        };
        let mut shelves = vec![
            Shelf { prefix: "", folder: project.join("memory"), ours: true },
            Shelf { prefix: "all:", folder: folders.data.join("memories"), ours: true },
            Shelf { prefix: "qwen:", folder: qwen(root), ours: false },
            Shelf { prefix: "qwen-all:", folder: folders.qwen_home.join("memories"), ours: false },
        ];
        if root != cwd {
            shelves.push(Shelf { prefix: "qwen-here:", folder: qwen(cwd), ours: false });
        }
        Self {
            shelves,
            scope,
            work: project.join("memory-work"),
            lock: folders.data.join("memory.lock"),
            turns: folders.state.join("turns"),
            held: Arc::default(),
            working: Arc::default(),
        }
    }

    pub fn configured(settings: &Settings) -> Result<Self, SettingsError> {
        Ok(Self::new(&settings.folders, &settings.cwd, settings.get("memory.scope")?.unwrap_or_default()))
    }

    /// Where new notes are written.
    pub fn folder(&self) -> &Path {
        &self.own_shelf().folder
    }

    /// Every folder that notes are read from.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.shelves.iter().map(|shelf| shelf.folder.as_path())
    }

    fn own_shelf(&self) -> &Shelf {
        &self.shelves[usize::from(self.scope == Scope::User)]
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> MemoryError + '_ {
    move |source| MemoryError::Io { path: path.to_owned(), source }
}

fn write_private(path: &Path, bytes: &[u8]) -> Result<(), MemoryError> {
    let ready = path.parent().map_or(Ok(()), atomic::create_private_dir);
    ready.and_then(|()| atomic::write(path, bytes, 0o600)).map_err(at(path))
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<(), MemoryError> {
    write_private(path, &serde_json::to_vec(value).map_err(io::Error::from).map_err(at(path))?)
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

fn fingerprint(text: &str) -> String {
    format!("{:016x}", xxh3_64(text.as_bytes()))
}
