//! Telling who changed a file, from when it changed and what the turn's calls were known to write.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use inboard_permissions::Analysis;

use super::{real_path, scan};

/// What a tool call may write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Writes {
    /// An edit tool's one file.
    File(PathBuf),
    /// The paths that a command's text shows it writing, and nothing else. A folder stands for all in it.
    Only(Vec<PathBuf>),
    /// These files, and any others.
    Unknown(Vec<PathBuf>),
}

impl Writes {
    pub fn of_command(analysis: &Analysis, workspace: &Path) -> Self {
        let workspace = real_path(workspace);
        // "The whole workspace", as for `git checkout`, says nothing about any one file.
        let (wide, named): (Vec<_>, Vec<_>) =
            analysis.writes().into_iter().map(PathBuf::from).partition(|path| workspace.starts_with(path));
        if wide.is_empty() && !analysis.has_unknown_writes() {
            Self::Only(named)
        } else {
            Self::Unknown(named)
        }
    }

    pub(super) fn paths(&self) -> &[PathBuf] {
        match self {
            Self::File(path) => std::slice::from_ref(path),
            Self::Only(paths) | Self::Unknown(paths) => paths,
        }
    }

    pub(super) fn resolved(self) -> Self {
        if let Self::File(path) = self { Self::File(real_path(&path)) } else { self }
    }

    fn author_of(&self, path: &Path) -> Author {
        match self {
            Self::Only(paths) if paths.iter().any(|named| path.starts_with(named)) => Author::Agent,
            _ if self.paths().iter().any(|named| named == path) => Author::Agent,
            Self::Unknown(_) => Author::Unknown,
            _ => Author::Other,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Author {
    Agent,
    /// A command that may write anything was running, so it was that or the user.
    Unknown,
    Other,
}

struct Call {
    writes: Writes,
    started: SystemTime,
    ended: Option<SystemTime>,
}

/// The calls of one turn that may write.
pub(super) struct Calls {
    pub started: SystemTime,
    calls: Vec<Call>,
}

impl Calls {
    pub fn new() -> Self {
        Self { started: scan::file_system_now(), calls: Vec::new() }
    }

    pub fn begin(&mut self, writes: Writes) {
        self.calls.push(Call { writes, started: scan::file_system_now(), ended: None });
    }

    pub fn end(&mut self, writes: &Writes) {
        if let Some(call) = self.calls.iter_mut().find(|call| call.ended.is_none() && call.writes == *writes)
        {
            call.ended = Some(SystemTime::now());
        }
    }

    /// Who made the last change to a path.
    pub fn author_of(&self, path: &Path) -> Author {
        // A file that is gone, or was moved with its folder, has no time to go by.
        let time = scan::last_change(path).filter(|time| *time >= self.started);
        let was_running = |call: &&Call| {
            time.is_none_or(|time| call.started <= time && call.ended.is_none_or(|ended| time <= ended))
        };
        let authors = self.calls.iter().filter(was_running).map(|call| call.writes.author_of(path));
        authors.min().unwrap_or(Author::Other)
    }
}
