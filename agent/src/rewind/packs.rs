//! Many copies in one file, since a file for each is slow to make and slower to remove.
//!
//! `NAME.pack` holds the bytes. `NAME.idx`, written last, has a hash and a length for each copy in turn.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::objects::MAX_FILE_BYTES;
use super::{entries, has_extension};
use crate::atomic;

const HASH_BYTES: usize = 16;
const RECORD_BYTES: usize = HASH_BYTES + 4;

#[derive(Clone, Copy)]
struct Place {
    pack: usize,
    offset: u64,
    length: u32,
}

/// The packs of one folder.
pub(super) struct Packs {
    folder: PathBuf,
    packs: Vec<PathBuf>,
    places: HashMap<u128, Place>,
}

impl Packs {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, packs: Vec::new(), places: HashMap::new() }
    }

    /// Takes in the packs that are new, whichever process wrote them.
    fn load(&mut self) {
        for index in entries(&self.folder).filter(|path| has_extension(path, "idx")) {
            let pack = index.with_extension("pack");
            if self.packs.contains(&pack) {
                continue;
            }
            let mut offset = 0;
            for record in fs::read(&index).unwrap_or_default().as_chunks::<RECORD_BYTES>().0 {
                let [hash @ .., a, b, c, d] = *record;
                let length = u32::from_le_bytes([a, b, c, d]);
                self.places
                    .insert(u128::from_le_bytes(hash), Place { pack: self.packs.len(), offset, length });
                offset += u64::from(length);
            }
            self.packs.push(pack);
        }
    }

    pub fn read(&mut self, hash: u128) -> Option<Vec<u8>> {
        if !self.places.contains_key(&hash) {
            self.load();
        }
        let place = self.places.get(&hash).filter(|place| u64::from(place.length) <= MAX_FILE_BYTES)?;
        let mut bytes = vec![0; place.length as usize];
        File::open(&self.packs[place.pack]).ok()?.read_exact_at(&mut bytes, place.offset).ok()?;
        Some(bytes)
    }

    /// A new pack, which leaves out what the others have.
    pub fn begin(&mut self) -> io::Result<Packer> {
        self.load();
        for pack in entries(&self.folder).filter(|path| has_extension(path, "pack")) {
            // A process that ends in the middle of a scan leaves one without an index, and unlocked.
            let is_left =
                |file: File| file.metadata().is_ok_and(|it| it.len() > 0) && file.try_lock().is_ok();
            if File::open(&pack).is_ok_and(is_left) && !pack.with_extension("idx").exists() {
                let _ = fs::remove_file(pack);
            }
        }
        Packer::new(&self.folder, self.places.keys().copied().collect())
    }

    /// Rewrites the packs once most of their bytes are not needed. No other process may be using them.
    pub fn sweep(mut self, needed: &HashSet<u128>) -> io::Result<()> {
        self.load();
        let old: Vec<PathBuf> = entries(&self.folder).collect();
        let mut kept = Vec::from_iter(self.places.iter().filter(|(hash, _)| needed.contains(hash)));
        let kept_bytes: u64 = kept.iter().map(|(_, place)| u64::from(place.length)).sum();
        let packs = old.iter().filter(|path| has_extension(path, "pack"));
        if 2 * kept_bytes >= packs.flat_map(fs::metadata).map(|metadata| metadata.len()).sum() {
            return Ok(());
        }
        kept.sort_by_key(|(_, place)| (place.pack, place.offset));
        let mut packer = Packer::new(&self.folder, HashSet::new())?;
        for hash in kept.into_iter().map(|(hash, _)| *hash).collect::<Vec<_>>() {
            self.read(hash).map_or(Ok(()), |bytes| packer.add(hash, &bytes))?;
        }
        packer.finish()?;
        old.iter().try_for_each(fs::remove_file)
    }
}

pub(super) struct Packer {
    path: PathBuf,
    file: BufWriter<File>,
    records: Vec<u8>,
    known: HashSet<u128>,
}

impl Packer {
    fn new(folder: &Path, known: HashSet<u128>) -> io::Result<Self> {
        atomic::create_private_dir(folder)?;
        let path = folder.join(format!("{}.pack", Uuid::new_v4()));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        file.lock()?;
        Ok(Self { path, file: BufWriter::with_capacity(1 << 20, file), records: Vec::new(), known })
    }

    /// After a failure, the pack must not be finished.
    pub fn add(&mut self, hash: u128, bytes: &[u8]) -> io::Result<()> {
        if self.known.insert(hash) {
            self.file.write_all(bytes)?;
            self.records.extend(hash.to_le_bytes().into_iter().chain((bytes.len() as u32).to_le_bytes()));
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.records.is_empty() {
            return fs::remove_file(&self.path);
        }
        self.file.flush()?;
        atomic::write_unsynced(&self.path.with_extension("idx"), &self.records)
    }
}
