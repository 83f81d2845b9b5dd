//! The file changes of a session's turns.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::objects::Content;
use super::{RewindError, at};
use crate::atomic;

#[derive(Serialize, Deserialize)]
pub(super) struct Journal {
    version: u32,
    pub turns: Vec<Turn>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Turn {
    /// The number of the prompt that started it.
    pub prompt: usize,
    pub started: SystemTime,
    pub changes: Vec<Change>,
}

/// `None` stands for no file.
#[derive(Serialize, Deserialize)]
pub(super) struct Change {
    /// Unlike a `PathBuf`, this can be stored when it is not UTF-8.
    pub path: OsString,
    pub before: Option<Content>,
    pub after: Option<Content>,
    /// It was last changed while none of the turn's calls ran, so probably by somebody else.
    #[serde(default)]
    pub in_pause: bool,
}

/// One file's changes over several turns.
pub(super) struct Undo {
    pub before: Option<Content>,
    pub after: Option<Content>,
    pub started: SystemTime,
    /// Somebody else changed it during one of the turns, or between two.
    pub interleaved: bool,
}

impl Undo {
    pub fn is_of_folder(&self) -> bool {
        [&self.before, &self.after].iter().all(|content| matches!(content, None | Some(Content::Folder)))
    }
}

impl Journal {
    pub fn read(path: &Path) -> Self {
        let stored = std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        stored.unwrap_or(Self { version: 1, turns: Vec::new() })
    }

    pub fn write(&self, path: &Path) -> Result<(), RewindError> {
        let write = || -> io::Result<()> {
            path.parent().map_or(Ok(()), atomic::create_private_dir)?;
            atomic::write(path, &serde_json::to_vec(self)?, 0o600)
        };
        write().map_err(at(path))
    }

    pub fn undoing(&self, prompts: &[usize]) -> BTreeMap<PathBuf, Undo> {
        let mut files = BTreeMap::new();
        for turn in self.turns.iter().filter(|turn| prompts.contains(&turn.prompt)) {
            for Change { path, before, after, in_pause } in &turn.changes {
                let undo = files.entry(path.into()).or_insert_with(|| Undo {
                    before: before.clone(),
                    after: before.clone(),
                    started: turn.started,
                    interleaved: false,
                });
                undo.interleaved |= *in_pause || undo.after != *before;
                undo.after = after.clone();
            }
        }
        files
    }
}
