//! Why a model cannot be opened.

use std::io;
use std::path::{Path, PathBuf};

use crate::Gigabytes;

#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct ModelError {
    /// The file or folder at fault.
    pub path: PathBuf,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Io(io::Error),
    #[error("{0}. A model is a .gguf file, or a folder with config.json and .safetensors files")]
    Foreign(String),
    #[error("the file is cut short. Delete it and download it again")]
    Truncated,
    #[error("the model is damaged: {0}. Delete it and download it again")]
    Damaged(String),
    #[error(
        "{0} is not supported. Inboard runs dense Qwen3.5, 3.6 and 3.8, Qwen3 and Llama models, as GGUF \
         (Q4_K_M, Q8_0 and the like) or as BF16, F16 or FP8 safetensors. \
         One that works: --model unsloth/Qwen3.8-27B-GGUF:UD-Q4_K_M"
    )]
    Unsupported(String),
    #[error(
        "the weights need {} even at 4 bits, and the device has {}. `inboard models` shows what fits",
        Gigabytes(*needed),
        Gigabytes(*memory)
    )]
    TooLarge { needed: u64, memory: u64 },
    #[error(
        "the disk is full: the quantized copy of the model needs {} here. \
         Free some space, or set XDG_CACHE_HOME to a folder on another disk",
        Gigabytes(*needed)
    )]
    DiskFull { needed: u64 },
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub(crate) trait At<T> {
    /// Names the file that a fault was found in.
    fn at(self, path: &Path) -> Result<T, ModelError>;
}

impl<T, E: Into<Fault>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, ModelError> {
        self.map_err(|fault| ModelError { path: path.to_owned(), fault: fault.into() })
    }
}

/// Text from a file or a server, made short and safe for a terminal.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(120).collect::<String>())
}
