//! Folders as transformers saves them: `config.json`, the tokenizer's files and safetensors.

mod chat;
pub(crate) mod config;
mod json;
mod quantize;
pub(crate) mod shards;

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Model, OpenOptions, Precision, memory_needed};
use crate::assemble::{Source, assemble};
use crate::error::At;
use crate::layout::{Family, Layout, Part, Size, Slot};
use crate::storage::progress_bar;
use crate::{DType, Fault, ModelError, Tensor};
use quantize::{Cached, Job};
use shards::{Shards, Stored};

pub(super) fn has_weights(folder: &Path) -> bool {
    [shards::INDEX, shards::SINGLE].iter().any(|name| folder.join(name).exists())
}

pub(super) fn open(folder: &Path, options: &OpenOptions) -> Result<Model, ModelError> {
    let described = config::read(&folder.join("config.json"))?;
    if !has_weights(folder) {
        return Err(Fault::Foreign(format!("the folder has no {}", shards::SINGLE))).at(folder);
    }
    let mut fingerprint = Xxh3::new();
    let shards = Shards::open(folder, described.fp8_tile, &mut fingerprint)?;
    let (chat, vocabulary) = chat::read(folder, &described.end_tokens)?;
    let mut layout = described.layout;
    layout.config.vocabulary = vocabulary;
    let checkpoint = Checkpoint::new(layout, shards).at(folder)?;

    let precision = checkpoint.choose_precision(options).at(folder)?;
    fingerprint
        .update(format!("{:?} {precision:?} {}", checkpoint.layout, quantize::FORMAT_VERSION).as_bytes());
    let fingerprint = fingerprint.digest128();
    let absolute = folder.canonicalize().at(folder)?;
    let name = model_name(&absolute);

    // Everything small is checked first, so that a fault does not show only after minutes of quantizing.
    let vectors = checkpoint.vectors().at(folder)?;
    let jobs = checkpoint.jobs(precision).at(folder)?;
    let bits = if precision == Precision::Bits4 { 4 } else { 8 };
    let progress = || {
        progress_bar(
            &options.progress,
            format!("Quantizing {name} to {bits} bits"),
            quantize::total_bytes(&jobs),
        )
    };
    let matrices = match &options.cache_dir {
        _ if precision == Precision::Exact => jobs.iter().map(exact).collect(),
        None => quantize::in_memory(&jobs, &progress()).at(folder)?,
        Some(cache_dir) => {
            let place = format!("{name}-{bits}bit-{:016x}", xxh3_64(absolute.as_os_str().as_bytes()));
            let cached = Cached { folder: &cache_dir.join("quantized").join(place), version: fingerprint };
            cached.read(&jobs).map_or_else(|| cached.write(&jobs, folder, &progress()), Ok)?
        }
    };
    let layout = &checkpoint.layout;
    let mut ready =
        Ready { matrices: layout.matrices().map(|(slot, ..)| slot).zip(matrices).collect(), vectors };
    let weights = assemble(layout, &mut ready, fingerprint).at(folder)?;
    Ok(Model::new(name, layout.family, weights, chat))
}

/// A folder's name or, for `models--OWNER--REPO/snapshots/COMMIT` in the hub's cache, the repository's.
fn model_name(folder: &Path) -> String {
    let name = |up| Some(folder.ancestors().nth(up)?.file_name()?.to_string_lossy());
    let repository =
        name(2).and_then(|name| Some(name.strip_prefix("models--")?.split_once("--")?.1.to_owned()));
    repository.or_else(|| name(0).map(Into::into)).unwrap_or_else(|| "model".into())
}

fn exact(job: &Job) -> Tensor {
    match &job.stored {
        Stored::Plain(tensor) => tensor.clone(),
        fp8 => {
            let values = fp8.read(0..job.rows, job.columns);
            Tensor::new(DType::F32, job.rows, job.columns, bytemuck::cast_slice::<_, u8>(&values).to_vec())
        }
    }
}

struct Checkpoint {
    layout: Layout,
    shards: Shards,
    trunk: &'static str,
}

impl Checkpoint {
    fn new(mut layout: Layout, shards: Shards) -> Result<Self, Fault> {
        let has = |trunk, layer, part| shards.contains(&layout.safetensors_name(trunk, Slot { layer, part }));
        if has("language_model.model.", None, Part::Embedding) {
            return Err(Fault::Unsupported("an MLX export".into()));
        }
        let trunk = if has("model.", None, Part::Embedding) || layout.family != Family::Qwen35 {
            "model."
        } else {
            "model.language_model."
        };
        // Fine-tunes keep the setting that declares an MTP head but lose its tensors.
        layout.mtp =
            layout.family == Family::Qwen35 && has(trunk, Some(layout.mtp_layer()), Part::MtpCombine);
        layout.validate()?;
        Ok(Self { layout, shards, trunk })
    }

    fn choose_precision(&self, options: &OpenOptions) -> Result<Precision, Fault> {
        if options.precision != Precision::Auto {
            return Ok(options.precision);
        }
        let bytes = |precision| self.jobs(precision).map(|jobs| quantize::total_bytes(&jobs));
        let memory = options.memory_bytes;
        if memory_needed(bytes(Precision::Bits8)?) <= memory {
            return Ok(Precision::Bits8);
        }
        match bytes(Precision::Bits4)? {
            needed if needed > memory => Err(Fault::TooLarge { needed, memory }),
            _ => Ok(Precision::Bits4),
        }
    }

    fn jobs(&self, precision: Precision) -> Result<Vec<Job>, Fault> {
        let job = |(slot, rows, columns): (Slot, usize, usize)| {
            let name = self.layout.safetensors_name(self.trunk, slot);
            // The decay and update gates are tiny, and their errors build up in the recurrent state.
            let narrow = precision == Precision::Bits4 && !matches!(slot.part, Part::A | Part::B);
            let dtype = if narrow { self.layout.q4_k_m(slot, columns) } else { DType::Q8_0 };
            Ok(Job { stored: self.shards.matrix(&name, rows, columns)?, name, rows, columns, dtype })
        };
        self.layout.matrices().map(job).collect()
    }

    fn vectors(&self) -> Result<HashMap<Slot, Vec<f32>>, Fault> {
        let vector = |slot: Slot| {
            let name = self.layout.safetensors_name(self.trunk, slot);
            let mut values = self.shards.plain(&name, &self.layout.dimensions(slot.part))?.to_f32();
            if self.layout.is_stored_less_one(slot.part) {
                values.iter_mut().for_each(|weight| *weight += 1.0);
            } else if slot.part == Part::Decay {
                values.iter_mut().for_each(|logarithm| *logarithm = -logarithm.exp());
            }
            Ok((slot, values))
        };
        let slots = self.layout.slots().into_iter();
        slots.filter(|slot| matches!(self.layout.size(slot.part), Size::Vector(_))).map(vector).collect()
    }
}

/// A tensor for each of a layout's slots.
struct Ready {
    matrices: HashMap<Slot, Tensor>,
    vectors: HashMap<Slot, Vec<f32>>,
}

impl Source for Ready {
    fn matrix(&mut self, slot: Slot, _rows: usize, _columns: usize) -> Result<Tensor, Fault> {
        Ok(self.matrices[&slot].clone())
    }

    fn vector(&mut self, slot: Slot, _len: usize) -> Result<Vec<f32>, Fault> {
        Ok(self.vectors[&slot].clone())
    }
}
