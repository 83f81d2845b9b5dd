//! Why a model cannot be found or fetched.

use std::io;
use std::path::{Path, PathBuf};

use crate::{Gigabytes, ModelError};

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error(
        "there is no model named {name}. Use a path, OWNER/REPO[:QUANT], or one of: {}",
        super::catalog::names()
    )]
    UnknownName { name: String },
    #[error("there is no such file or folder: {}", .0.display())]
    NoSuchPath(PathBuf),
    #[error(
        "the hub refused {repo} with status {status}. Check the name; for a gated or private repository, set HF_TOKEN"
    )]
    Refused { repo: String, status: u16 },
    #[error("the hub answered {repo} with status 401: it does not exist, or needs a valid token in HF_TOKEN")]
    Unauthorized { repo: String },
    #[error("the hub failed on {repo}: {reason}. Try again later, or name a downloaded model with --model")]
    Failed { repo: String, reason: String },
    #[error(
        "{repo} is not downloaded, and the hub cannot be reached: {reason}. `inboard models` shows what is downloaded"
    )]
    Unreachable { repo: String, reason: String },
    #[error("the download of {file} stopped: {reason}. Run the same command again to resume it")]
    Interrupted { file: String, reason: String },
    #[error("{file} does not match the hub's checksum and was discarded. Run the same command again")]
    Corrupt { file: String },
    #[error("{repo} holds no GGUF or safetensors model")]
    NoModel { repo: String },
    #[error("{repo} holds safetensors, which are quantized on load. Leave out :{wanted}")]
    OnlySafetensors { repo: String, wanted: String },
    #[error("{repo} has no {wanted} file. Use {repo}:QUANT with one of: {}", available.join(", "))]
    NoSuchQuantization { repo: String, wanted: String, available: Vec<String> },
    #[error(
        "{name} needs a download of {}, which was not confirmed. Run `inboard pull {name}`, \
         or choose another model with --model",
        Gigabytes(*bytes)
    )]
    Declined { name: String, bytes: u64 },
    #[error("the hub refused every default model. Name one with --model, or set HF_ENDPOINT to another hub")]
    NothingAvailable,
    #[error(
        "the disk is full: the download needs {} more in {}. Free some space, or set HF_HOME to a folder on another disk",
        Gigabytes(*needed),
        folder.display()
    )]
    DiskFull { folder: PathBuf, needed: u64 },
    #[error("{}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
    #[error(transparent)]
    Model(#[from] ModelError),
}

impl HubError {
    /// A failure to write the `needed` bytes that remain.
    pub(super) fn writing(path: &Path, needed: u64, error: io::Error) -> Self {
        if crate::storage::is_disk_full(&error) {
            return Self::DiskFull { folder: path.to_owned(), needed };
        }
        Self::Io { path: path.to_owned(), error }
    }
}
