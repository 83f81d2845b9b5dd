//! The file changes of a session's turns.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::calls::Author;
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
    /// Somebody else changed it: no call that could have done so was running.
    #[serde(default)]
    in_pause: bool,
    /// It changed while a command ran that may or may not have written it.
    #[serde(default)]
    doubtful: bool,
}

impl Change {
    pub fn new(path: PathBuf, before: Option<Content>, after: Option<Content>, author: Author) -> Self {
        let (in_pause, doubtful) = (author == Author::Other, author == Author::Unknown);
        Self { path: path.into(), before, after, in_pause, doubtful }
    }
}

/// One file's changes over several turns.
pub(super) struct Undo {
    pub before: Option<Content>,
    pub after: Option<Content>,
    pub started: SystemTime,
    /// The agent only if nobody else changed it, during the turns or between them.
    pub author: Author,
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
            for Change { path, before, after, in_pause, doubtful } in &turn.changes {
                let undo = files.entry(path.into()).or_insert_with(|| Undo {
                    before: before.clone(),
                    after: before.clone(),
                    started: turn.started,
                    author: Author::Agent,
                });
                if *in_pause || undo.after != *before {
                    undo.author = Author::Other;
                } else if *doubtful {
                    undo.author = undo.author.max(Author::Unknown);
                }
                undo.after = after.clone();
            }
        }
        files
    }
}
