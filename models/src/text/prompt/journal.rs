//! Remembered replies on disk. Without them, a conversation that a client sends again after a restart
//! would get other tokens than its checkpoint has.
//!
//! A file is a run of records: two keys, a count, that many tokens, and a checksum. When one is full it
//! replaces the file before it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

/// Raised when records or their keys change meaning.
const FORMAT: u32 = 1;
const FILE_BYTES: u64 = 8 << 20;

pub type Keys = [[u8; 32]; 2];

pub struct Journal {
    folder: PathBuf,
    older: PathBuf,
    newer: PathBuf,
}

impl Journal {
    /// `format_name` tells what the tokens mean.
    pub fn new(folder: PathBuf, format_name: &str) -> Self {
        let stem = xxh3_64(format!("{FORMAT} {format_name}").as_bytes());
        let [older, newer] =
            ["older-replies", "replies"].map(|kind| folder.join(format!("{stem:016x}.{kind}")));
        Self { folder, older, newer }
    }

    /// Oldest first.
    pub fn records(&self) -> impl Iterator<Item = (Keys, Vec<u32>)> {
        read(&self.older).into_iter().chain(read(&self.newer))
    }

    pub fn append(&self, keys: &Keys, ids: &[u32]) -> io::Result<()> {
        let count = (ids.len() as u32).to_le_bytes();
        let mut record = [keys.as_flattened(), &count[..]].concat();
        record.extend(ids.iter().flat_map(|id| id.to_le_bytes()));
        record.extend(xxh3_64(&record).to_le_bytes());
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut file = File::options().append(true).create(true).mode(0o600).open(&self.newer)?;
        file.write_all(&record)?;
        if file.metadata()?.len() > FILE_BYTES { fs::rename(&self.newer, &self.older) } else { Ok(()) }
    }
}

/// Damage is cut off, as it would hide whatever is appended later.
fn read(path: &Path) -> Vec<(Keys, Vec<u32>)> {
    let bytes = fs::read(path).unwrap_or_default();
    let (mut records, mut rest) = (Vec::new(), &bytes[..]);
    while let Some((keys, ids, after)) = split_record(rest) {
        records.push((keys, ids));
        rest = after;
    }
    if !rest.is_empty() {
        let sound = (bytes.len() - rest.len()) as u64;
        let _ = File::options().write(true).open(path).and_then(|file| file.set_len(sound));
    }
    records
}

fn split_record(bytes: &[u8]) -> Option<(Keys, Vec<u32>, &[u8])> {
    let (first, rest) = bytes.split_first_chunk::<32>()?;
    let (second, rest) = rest.split_first_chunk::<32>()?;
    let (count, rest) = rest.split_first_chunk::<4>()?;
    let (ids, rest) = rest.split_at_checked(u32::from_le_bytes(*count) as usize * size_of::<u32>())?;
    let (checksum, after) = rest.split_first_chunk::<8>()?;
    let ids = ids.as_chunks::<4>().0.iter().map(|id| u32::from_le_bytes(*id));
    let is_sound = xxh3_64(&bytes[..bytes.len() - rest.len()]) == u64::from_le_bytes(*checksum);
    is_sound.then(|| ([*first, *second], ids.collect(), after))
}
