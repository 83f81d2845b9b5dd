//! Opens a model's files.

pub(crate) mod folder;
pub(crate) mod gguf;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

use crate::error::At;
use crate::layout::Family;
use crate::storage::Progress;
use crate::{ChatAssets, Fault, MappedFile, ModelError, Weights};

#[derive(Debug)]
pub struct Model {
    pub name: String,
    pub weights: Weights,
    pub chat: ChatAssets,
    /// A Llama of SmolLM2's class, which needs a short prompt and few tools.
    pub small: bool,
}

/// These matter only to safetensors. A GGUF is used as it is.
#[derive(Clone)]
pub struct OpenOptions {
    /// Inboard's cache folder. Without one, weights are quantized into memory on every load.
    pub cache_dir: Option<PathBuf>,
    /// All the memory of the device that will run the model.
    pub memory_bytes: u64,
    pub precision: Precision,
    /// For quantizing.
    pub progress: Progress,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Precision {
    /// Eight bits where that fits, else four.
    #[default]
    Auto,
    Exact,
    Bits8,
    Bits4,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self {
            cache_dir: None,
            memory_bytes: u64::MAX,
            precision: Precision::Auto,
            progress: Progress::Hidden,
        }
    }
}

impl OpenOptions {
    pub fn exact() -> Self {
        Self { precision: Precision::Exact, ..Self::default() }
    }
}

/// The memory in which weights of this size run well, with room for a useful context.
pub const fn memory_needed(weight_bytes: u64) -> u64 {
    weight_bytes.saturating_add(weight_bytes / 4).saturating_add(1_500_000_000)
}

/// Tokens that end a turn in the supported families, though their files often list only one.
const TURN_ENDINGS: [&str; 5] =
    ["<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"];

impl Model {
    /// `path` is a GGUF (any part of a split one), a folder holding one, or a safetensors folder.
    pub fn open(path: &Path, options: &OpenOptions) -> Result<Self, ModelError> {
        if fs::metadata(path).at(path)?.is_dir() {
            return match gguf::models_in(path).at(path)?.as_slice() {
                [only] if !folder::has_weights(path) => gguf::open(only),
                [first, ..] if !folder::has_weights(path) => {
                    let advice =
                        format!("the folder holds several models; name one, such as {}", first.display());
                    Err(Fault::Foreign(advice)).at(path)
                }
                _ => folder::open(path, options),
            };
        }
        if has_extension(path, "safetensors") || path.ends_with("config.json") {
            return folder::open(parent(path), options);
        }
        gguf::open(path)
    }

    /// Fails for a path that holds no model. Weights that would first be quantized are taken on trust.
    pub fn check(path: &Path) -> Result<(), ModelError> {
        let weights = if path.is_dir() { path } else { parent(path) };
        let is_quantized_first = !has_extension(path, "gguf") && folder::has_weights(weights);
        if is_quantized_first { Ok(()) } else { Self::open(path, &OpenOptions::default()).map(drop) }
    }

    fn new(name: String, family: Family, weights: Weights, mut chat: ChatAssets) -> Self {
        chat.stop_tokens.retain(|&token| (token as usize) < weights.config.vocabulary);
        chat.stop_tokens.sort_unstable();
        chat.stop_tokens.dedup();
        let parameters: usize = weights.matrices().iter().map(|matrix| matrix.rows * matrix.columns).sum();
        Self { name, small: family == Family::Llama && parameters < 2_000_000_000, weights, chat }
    }
}

pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The names in a folder, sorted.
pub(crate) fn file_names(folder: &Path) -> std::io::Result<Vec<String>> {
    let mut names: Vec<_> =
        fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

/// Maps a file and adds it to a fingerprint: its size, its time and samples of its contents.
fn map(path: &Path, fingerprint: &mut Xxh3) -> Result<MappedFile, Fault> {
    const SAMPLES: usize = 16;
    // Opening a pipe would wait for ever.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(Fault::Foreign("this is not a regular file".into()));
    }
    let file = MappedFile::new(&File::open(path)?)?;
    if file.starts_with(b"version https://git-lfs") {
        return Err(Fault::Foreign("this is a Git LFS pointer; run `git lfs pull` to get the file".into()));
    }
    fingerprint.update(bytemuck::bytes_of(&[file.len() as i64, metadata.mtime(), metadata.mtime_nsec()]));
    for stretch in file.chunks(file.len() / SAMPLES + 1) {
        fingerprint.update(&stretch[..stretch.len().min(1024)]);
    }
    Ok(file)
}

/// The context to use under a rope scaling that Inboard does not apply. Qwen's YaRN is only a setting
/// laid over the same weights, so they run unscaled up to their own length; other models would go wrong.
fn unscaled_context(family: Family, scaling: &str, original: Option<usize>) -> Result<usize, Fault> {
    match original {
        Some(context) if family != Family::Llama && scaling == "yarn" => Ok(context),
        _ => Err(Fault::Unsupported(format!("the rope scaling {}", crate::error::quoted(scaling)))),
    }
}

fn unsupported_architecture(name: &str) -> Fault {
    let kind =
        if name.contains("moe") { "the mixture-of-experts (MoE) architecture" } else { "the architecture" };
    Fault::Unsupported(format!("{kind} {}", crate::error::quoted(name)))
}

/// An entry for `added_tokens` in a `tokenizer.json`.
pub(crate) fn added_token(id: u32, text: &str, special: bool) -> serde_json::Value {
    serde_json::json!({
        "id": id, "content": text, "special": special,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    })
}
