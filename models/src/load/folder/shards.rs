//! The tensors of a folder's safetensors files, as they are stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Component, Path};
use std::sync::LazyLock;

use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde::Deserialize;
use xxhash_rust::xxh3::Xxh3;

use super::json;
use crate::assemble::check_dimensions;
use crate::error::{At, quoted};
use crate::load::map;
use crate::{DType, Fault, MappedFile, ModelError, Tensor};

pub(crate) const INDEX: &str = "model.safetensors.index.json";
pub(crate) const SINGLE: &str = "model.safetensors";

/// The names of the files that hold a folder's weights.
pub(crate) fn shard_names(folder: &Path) -> Result<BTreeSet<String>, ModelError> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let path = folder.join(INDEX);
    let Some(Index { weight_map }) = json::read(&path)? else { return Ok([SINGLE.to_owned()].into()) };
    let names: BTreeSet<_> = weight_map.into_values().collect();
    match names.iter().find(|name| !stays_inside(name)) {
        Some(name) => Err(Fault::Damaged(format!("it names {}, outside its folder", quoted(name)))).at(&path),
        None => Ok(names),
    }
}

/// Whether a name from an index or a server can be joined to a folder, and shown.
pub(crate) fn stays_inside(name: &str) -> bool {
    !name.is_empty()
        && !name.contains(char::is_control)
        && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

pub(super) struct Shards {
    /// Each tensor's offsets count from the start of its file.
    tensors: HashMap<String, (MappedFile, TensorInfo)>,
    fp8_tile: [usize; 2],
}

pub(super) enum Stored {
    Plain(Tensor),
    Fp8 { file: MappedFile, offset: usize, scales: Tensor, tile: [usize; 2] },
}

impl Shards {
    pub fn open(folder: &Path, fp8_tile: [usize; 2], fingerprint: &mut Xxh3) -> Result<Self, ModelError> {
        let mut tensors = HashMap::new();
        for name in shard_names(folder)? {
            let path = folder.join(name);
            let file = map(&path, fingerprint).at(&path)?;
            let (header_len, metadata) = SafeTensors::read_metadata(&file).map_err(unreadable).at(&path)?;
            let data = size_of::<u64>() + header_len;
            for (name, info) in metadata.tensors() {
                let data_offsets = (data + info.data_offsets.0, data + info.data_offsets.1);
                tensors.insert(name, (file.clone(), TensorInfo { data_offsets, ..info.clone() }));
            }
        }
        Ok(Self { tensors, fp8_tile })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    fn find(&self, name: &str, dimensions: &[usize]) -> Result<&(MappedFile, TensorInfo), Fault> {
        let found = self.tensors.get(name).ok_or_else(|| Fault::Damaged(format!("{name} is missing")))?;
        check_dimensions(name, &found.1.shape, dimensions)?;
        Ok(found)
    }

    /// A floating-point tensor, as a matrix whose rows are its innermost axis.
    pub fn plain(&self, name: &str, dimensions: &[usize]) -> Result<Tensor, Fault> {
        let (file, info) = self.find(name, dimensions)?;
        let dtype = match info.dtype {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::Bf16,
            other => return Err(Fault::Unsupported(format!("the tensor type {other}, used by {name},"))),
        };
        let (&columns, outer) = dimensions.split_last().unwrap_or((&1, &[]));
        Tensor::mapped(dtype, outer.iter().product(), columns, file, info.data_offsets.0)
            .ok_or(Fault::Truncated)
    }

    pub fn matrix(&self, name: &str, rows: usize, columns: usize) -> Result<Stored, Fault> {
        let (file, info) = self.find(name, &[rows, columns])?;
        if info.dtype != Dtype::F8_E4M3 {
            return self.plain(name, &[rows, columns]).map(Stored::Plain);
        }
        let tile = self.fp8_tile;
        let scales =
            self.plain(&format!("{name}_scale_inv"), &[rows.div_ceil(tile[0]), columns.div_ceil(tile[1])])?;
        Ok(Stored::Fp8 { file: file.clone(), offset: info.data_offsets.0, scales, tile })
    }
}

fn unreadable(error: SafeTensorError) -> Fault {
    use SafeTensorError::*;
    match error {
        HeaderTooSmall | InvalidHeaderLength | MetadataIncompleteBuffer => Fault::Truncated,
        HeaderTooLarge | InvalidHeader(_) => Fault::Foreign("this is not a safetensors file".into()),
        other => Fault::Damaged(quoted(&other.to_string())),
    }
}

/// E4M3: an exponent bias of 7, no infinities, and all ones for "not a number".
static FP8_VALUES: LazyLock<[f32; 256]> = LazyLock::new(|| {
    std::array::from_fn(|code| {
        let (exponent, fraction) = ((code >> 3 & 15) as i32, (code & 7) as f32 / 8.0);
        let magnitude = match exponent {
            _ if code & 127 == 127 => f32::NAN,
            0 => fraction * 2f32.powi(-6),
            _ => (1.0 + fraction) * 2f32.powi(exponent - 7),
        };
        if code < 128 { magnitude } else { -magnitude }
    })
});

impl Stored {
    /// The values of some rows, end to end.
    pub fn read(&self, rows: std::ops::Range<usize>, columns: usize) -> Vec<f32> {
        let mut values = vec![0.0; rows.len() * columns];
        for (row, out) in rows.zip(values.chunks_mut(columns)) {
            match self {
                Self::Plain(tensor) => tensor.dequantize_row(row, out),
                Self::Fp8 { file, offset, scales, tile } => {
                    let mut row_scales = vec![0.0; scales.columns];
                    scales.dequantize_row(row / tile[0], &mut row_scales);
                    let (codes, table) = (&file[offset + row * columns..][..columns], &*FP8_VALUES);
                    for ((out, codes), scale) in
                        out.chunks_mut(tile[1]).zip(codes.chunks(tile[1])).zip(row_scales)
                    {
                        out.iter_mut()
                            .zip(codes)
                            .for_each(|(out, code)| *out = table[usize::from(*code)] * scale);
                    }
                }
            }
        }
        values
    }
}
