//! Copies of files, each stored once under the hash of its bytes.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::journal::Journal;
use super::packs::{Packer, Packs};
use super::{RewindError, at, entries, real_path, scan};
use crate::atomic;

/// No copy is kept of a larger file.
pub(super) const MAX_FILE_BYTES: u64 = 32 << 20;
/// The folder in the store for what rewinding overwrote.
pub(super) const OVERWRITTEN: &str = "overwritten";
const PACKS: &str = "packs";
const JOURNAL_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Content {
    File {
        hash: u128,
        mode: u32,
    },
    Link(OsString),
    Folder,
    /// Too large or unreadable. The number changes when the file does.
    Unsaved(u64),
}

pub(super) struct Objects {
    folder: PathBuf,
    packs: RefCell<Packs>,
    /// Shared by every session that uses the store, which keeps the sweep away.
    _lock: File,
}

/// What is at `path` now, and a file's bytes.
fn read(path: &Path) -> Option<(Content, Vec<u8>)> {
    let metadata = path.symlink_metadata().ok()?;
    if metadata.is_symlink() {
        return Some((Content::Link(fs::read_link(path).ok()?.into()), Vec::new()));
    }
    if metadata.is_dir() {
        return Some((Content::Folder, Vec::new()));
    }
    metadata.is_file().then_some(())?;
    Some(match (metadata.len() <= MAX_FILE_BYTES).then(|| fs::read(path)) {
        Some(Ok(bytes)) => {
            (Content::File { hash: xxh3_128(&bytes), mode: metadata.permissions().mode() & 0o7777 }, bytes)
        }
        _ => (Content::Unsaved(scan::stamp(&metadata)), Vec::new()),
    })
}

/// What is at `path` now. A path that leads through a symlink holds nothing of ours.
pub(super) fn identify(path: &Path) -> Option<Content> {
    read(path).filter(|_| is_direct(path)).map(|(content, _)| content)
}

fn is_direct(path: &Path) -> bool {
    path.parent().is_some_and(|folder| real_path(folder) == folder)
}

impl Objects {
    pub fn open(store: &Path) -> Result<Self, RewindError> {
        let folder = store.join("objects");
        atomic::create_private_dir(&folder).map_err(at(&folder))?;
        let lock = File::open(&folder).map_err(at(&folder))?;
        if lock.try_lock().is_ok() {
            sweep(store, &folder);
        }
        lock.lock_shared().map_err(at(&folder))?;
        Ok(Self { folder, packs: RefCell::new(Packs::new(store.join(PACKS))), _lock: lock })
    }

    /// Keeps a copy if it can. [`Self::has`] tells later whether it did.
    pub fn save(&self, path: &Path) -> Option<Content> {
        let (content, bytes) = read(path)?;
        if let Content::File { hash, .. } = content
            && !self.path(hash).exists()
        {
            let _ = atomic::write_unsynced(&self.path(hash), &bytes);
        }
        Some(content)
    }

    /// The same for many files, which go into one pack.
    pub fn save_all<'a>(&self, paths: impl Iterator<Item = &'a Path>) -> Vec<Option<Content>> {
        let mut packer = self.packs.borrow_mut().begin().ok();
        let save = |path| {
            let (content, bytes) = read(path)?;
            if let Content::File { hash, .. } = content {
                packer.take_if(|packer| packer.add(hash, &bytes).is_err());
            }
            Some(content)
        };
        let contents = paths.map(save).collect();
        let _ = packer.map(Packer::finish);
        contents
    }

    /// Copies are not synced to disk, so each is checked before it is trusted.
    fn bytes(&self, hash: u128) -> Option<Vec<u8>> {
        let is_whole = |bytes: &Vec<u8>| xxh3_128(bytes) == hash;
        let single = fs::read(self.path(hash)).ok().filter(is_whole);
        single.or_else(|| self.packs.borrow_mut().read(hash).filter(is_whole))
    }

    pub fn has(&self, content: &Content) -> bool {
        match content {
            Content::File { hash, .. } => self.bytes(*hash).is_some(),
            Content::Link(_) | Content::Folder => true,
            Content::Unsaved(_) => false,
        }
    }

    pub fn restore(&self, path: &Path, content: &Content) -> io::Result<()> {
        if !is_direct(path) {
            return Err(io::Error::new(
                io::ErrorKind::NotADirectory,
                "a folder on its path has become a symlink",
            ));
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => fs::remove_dir(path)?,
            Ok(metadata) if metadata.is_symlink() || !matches!(content, Content::File { .. }) => {
                fs::remove_file(path)?
            }
            _ => {}
        }
        match content {
            Content::File { hash, mode } => {
                atomic::write(path, &self.bytes(*hash).ok_or(io::ErrorKind::NotFound)?, 0o600)?;
                fs::set_permissions(path, Permissions::from_mode(*mode))
            }
            Content::Link(target) => symlink(target, path),
            Content::Folder => fs::create_dir(path),
            Content::Unsaved(_) => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn path(&self, hash: u128) -> PathBuf {
        self.folder.join(format!("{hash:032x}"))
    }
}

/// Removes old journals, and the copies that nothing refers to any more.
fn sweep(store: &Path, objects: &Path) {
    let age = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok()?.elapsed().ok();
    let marker = store.join("swept");
    if age(&marker).is_some_and(|age| age < SWEEP_INTERVAL) || fs::write(&marker, "swept").is_err() {
        return;
    }
    let is_old = |path: &PathBuf| age(path).is_some_and(|age| age > JOURNAL_LIFETIME);
    entries(&store.join(OVERWRITTEN)).filter(is_old).for_each(|folder| drop(fs::remove_dir_all(folder)));
    let mut contents: Vec<Content> =
        scan::read_index(store).into_values().map(|known| known.content).collect();
    for path in entries(&store.join("sessions")) {
        if is_old(&path) {
            let _ = fs::remove_file(path);
        } else {
            let changes = Journal::read(&path).turns.into_iter().flat_map(|turn| turn.changes);
            contents.extend(changes.filter_map(|change| change.before));
        }
    }
    let hash = |content| if let Content::File { hash, .. } = content { Some(hash) } else { None };
    let needed: HashSet<u128> = contents.into_iter().filter_map(hash).collect();
    let _ = Packs::new(store.join(PACKS)).sweep(&needed);
    for path in entries(objects) {
        let hash = path.file_name().and_then(|name| u128::from_str_radix(name.to_str()?, 16).ok());
        if !hash.is_some_and(|hash| needed.contains(&hash)) {
            let _ = fs::remove_file(path);
        }
    }
}
