//! Where Inboard and Qwen Code keep a user's files.

use std::path::{Path, PathBuf};

/// None of these need exist yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Folders {
    pub home: PathBuf,
    /// Settings and trust.
    pub config: PathBuf,
    /// What the user would miss: transcripts and memory.
    pub data: PathBuf,
    /// Logs, history, long command output and the resident's socket.
    pub state: PathBuf,
    /// What can be made again.
    pub cache: PathBuf,
    /// Read, and never written.
    pub qwen_home: PathBuf,
}

impl Folders {
    /// The usual places, when no variable moves them.
    pub fn under(home: &Path) -> Self {
        Self {
            home: home.to_owned(),
            config: home.join(".config/inboard"),
            data: home.join(".local/share/inboard"),
            state: home.join(".local/state/inboard"),
            cache: home.join(".cache/inboard"),
            qwen_home: home.join(".qwen"),
        }
    }
}
