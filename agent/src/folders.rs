//! Where Inboard and Qwen Code keep a user's files.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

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

    /// What is kept about the work done in `cwd`.
    pub fn project_data(&self, cwd: &Path) -> PathBuf {
        self.data.join("projects").join(project_key(cwd))
    }

    /// Copies of the files in `cwd`, for rewinding.
    pub fn project_checkpoints(&self, cwd: &Path) -> PathBuf {
        self.state.join("rewind").join(project_key(cwd))
    }

    /// Long command output and background logs, which the model may read.
    pub fn project_output(&self, cwd: &Path) -> PathBuf {
        self.state.join("output").join(project_key(cwd))
    }
}

/// The folder's name for people, and a hash because names alone collide.
fn project_key(cwd: &Path) -> String {
    let name = cwd.file_name().unwrap_or("root".as_ref()).to_string_lossy();
    let name: String =
        name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    format!("{name}-{}", &sha256(cwd.as_os_str().as_bytes())[..16])
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The root of the repository that holds `cwd`, or else `cwd`.
pub fn project_root(cwd: &Path) -> &Path {
    cwd.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(cwd)
}
