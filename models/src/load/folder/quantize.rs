//! Quantizes a checkpoint's matrices, and keeps the result for the next load.
//!
//! The cached file is only the matrices, end to end. Its name holds everything that decides their
//! order and contents, so a file of the right name and length is the right file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use candle_core::Device;
use candle_core::quantized::{GgmlDType, QTensor};
use indicatif::ProgressBar;
use rayon::prelude::*;

use super::shards::Stored;
use crate::error::At;
use crate::storage::{is_disk_full, lock, require_space};
use crate::{DType, Fault, MappedFile, ModelError, Tensor};

/// Changes when the same checkpoint and precision would give other bytes.
pub(super) const FORMAT_VERSION: u8 = 1;
const ALIGNMENT: usize = 64;

pub(super) struct Job {
    pub name: String,
    pub stored: Stored,
    pub rows: usize,
    pub columns: usize,
    pub dtype: DType,
}

impl Job {
    fn bytes(&self) -> usize {
        self.rows * self.dtype.row_bytes(self.columns)
    }

    /// The matrix's blocks, in pieces that were quantized in parallel.
    fn run(&self, progress: &ProgressBar) -> Result<Vec<Vec<u8>>, Fault> {
        let step = (1usize << 18).div_ceil(self.columns);
        let piece = |first: usize| {
            let values = self.stored.read(first..self.rows.min(first + step), self.columns);
            if !values.iter().all(|value| value.is_finite()) {
                return Err(Fault::Damaged(format!("{} holds values that are not finite", self.name)));
            }
            let blocks = quantize(values, self.dtype).map_err(io::Error::other)?;
            progress.inc(blocks.len() as u64);
            Ok(blocks)
        };
        let pieces = (0..self.rows).into_par_iter().step_by(step).map(piece).collect();
        if let Stored::Plain(tensor) = &self.stored {
            tensor.release();
        }
        pieces
    }
}

fn quantize(values: Vec<f32>, dtype: DType) -> candle_core::Result<Vec<u8>> {
    let target = match dtype {
        DType::Q8_0 => GgmlDType::Q8_0,
        DType::Q5_0 => GgmlDType::Q5_0,
        DType::Q4K => GgmlDType::Q4K,
        DType::Q6K => GgmlDType::Q6K,
        other => candle_core::bail!("no recipe uses {}", other.name()),
    };
    let len = values.len();
    let quantized = QTensor::quantize(&candle_core::Tensor::from_vec(values, len, &Device::Cpu)?, target)?;
    Ok(quantized.data()?.into_owned())
}

pub(super) fn total_bytes(jobs: &[Job]) -> u64 {
    jobs.iter().map(|job| job.bytes().next_multiple_of(ALIGNMENT) as u64).sum()
}

pub(super) fn in_memory(jobs: &[Job], progress: &ProgressBar) -> Result<Vec<Tensor>, Fault> {
    jobs.iter()
        .map(|job| Ok(Tensor::new(job.dtype, job.rows, job.columns, job.run(progress)?.concat())))
        .collect()
}

/// One checkpoint at one precision has one place in the cache; `version` tells its contents apart.
pub(super) struct Cached<'a> {
    pub folder: &'a Path,
    pub version: u128,
}

impl Cached<'_> {
    fn path(&self) -> std::path::PathBuf {
        self.folder.join(format!("{:032x}.weights", self.version))
    }

    pub fn read(&self, jobs: &[Job]) -> Option<Vec<Tensor>> {
        let file = MappedFile::new(&File::open(self.path()).ok()?).ok()?;
        let mut end = 0;
        let next = |job: &Job| {
            let offset = end;
            end += job.bytes().next_multiple_of(ALIGNMENT);
            Tensor::mapped(job.dtype, job.rows, job.columns, &file, offset)
        };
        jobs.iter().map(next).collect::<Option<_>>().filter(|_| end == file.len())
    }

    /// A fault in the weights is laid at `source`, and one in writing at the cache.
    pub fn write(
        &self,
        jobs: &[Job],
        source: &Path,
        progress: &ProgressBar,
    ) -> Result<Vec<Tensor>, ModelError> {
        let partial = self.folder.join("partial");
        let written = (|| {
            fs::create_dir_all(self.folder)?;
            let _lock = lock(&self.folder.join("lock"), progress)?;
            if let Some(tensors) = self.read(jobs) {
                return Ok(tensors);
            }
            self.fill(&partial, jobs, progress).inspect_err(|_| drop(fs::remove_file(&partial)))?;
            self.read(jobs)
                .ok_or_else(|| Fault::Io(io::Error::other("the quantized copy cannot be read back")))
        })();
        match written {
            Err(Fault::Io(error)) if is_disk_full(&error) => {
                Err(Fault::DiskFull { needed: total_bytes(jobs) }).at(self.folder)
            }
            Err(Fault::Io(error)) => Err(error).at(self.folder),
            other => other.at(source),
        }
    }

    fn fill(&self, partial: &Path, jobs: &[Job], progress: &ProgressBar) -> Result<(), Fault> {
        // Copies of earlier versions of the checkpoint will never be read again.
        for entry in fs::read_dir(self.folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "weights") {
                fs::remove_file(path)?;
            }
        }
        let mut file = File::create(partial)?;
        require_space(self.folder, total_bytes(jobs))?;
        for job in jobs {
            job.run(progress)?.iter().try_for_each(|piece| file.write_all(piece))?;
            file.write_all(&[0; ALIGNMENT][..job.bytes().next_multiple_of(ALIGNMENT) - job.bytes()])?;
        }
        file.sync_all()?;
        Ok(fs::rename(partial, self.path())?)
    }
}
