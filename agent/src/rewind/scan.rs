//! Finding what changed in the workspace, reading only the files whose metadata differs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ignore::{WalkBuilder, WalkState};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::RewindError;
use super::objects::{Content, MAX_FILE_BYTES, Objects};
use crate::atomic;

/// File times are coarse, so a file this fresh could change again without its stamp changing.
const SETTLING_SECONDS: i64 = 2;
/// Once this many files have to be read they are packed, and the stored index, which only saves work, is rewritten.
const MANY_FILES: usize = 200;

/// How much may be copied so that changes by commands can be undone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    EditTools,
    SmallWorkspace,
    Workspace,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Known {
    /// `None` means that the file must be read again.
    stamp: Option<u64>,
    inode: u64,
    pub content: Content,
}

struct Found {
    path: OsString,
    inode: u64,
    stamp: Option<u64>,
    size: u64,
}

/// What each path held before, where `None` is nothing.
pub(super) type Changed = BTreeMap<PathBuf, Option<Content>>;

/// Keyed by `OsString`, which hashes many times faster than `PathBuf`.
type Index = HashMap<OsString, Known>;

pub(super) struct Scanner {
    workspace: PathBuf,
    store: PathBuf,
    max_files: usize,
    max_bytes: u64,
    /// `None` before the first scan.
    index: Option<Index>,
}

impl Scanner {
    pub fn new(workspace: PathBuf, store: PathBuf, reach: Reach) -> Option<Self> {
        let (max_files, max_bytes) = match reach {
            Reach::EditTools => return None,
            Reach::SmallWorkspace => (2000, 8 << 20),
            Reach::Workspace => (500_000, 4 << 30),
        };
        Some(Self { workspace, store, max_files, max_bytes, index: None })
    }

    /// How many paths the last scan found.
    pub fn len(&self) -> usize {
        self.index.as_ref().map_or(0, Index::len)
    }

    pub fn known(&self, path: &Path) -> Option<Content> {
        Some(self.index.as_ref()?.get(path.as_os_str())?.content.clone())
    }

    /// Saves what is new, and gives the earlier content of each path that a turn which `started` then has changed.
    pub fn scan(&mut self, objects: &Objects, started: SystemTime) -> Result<Changed, RewindError> {
        let settled =
            started.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs() as i64) - SETTLING_SECONDS;
        let found = self.walk(settled)?;
        // Nobody asks what the first scan found to be new.
        let is_first = self.index.is_none();
        let mut old = self.index.take().unwrap_or_else(|| read_index(&self.store));
        let (mut index, mut unread) = (Index::with_capacity(found.len()), Vec::new());
        for file in found {
            match old.remove(&file.path) {
                Some(known) if file.stamp.is_some() && known.stamp == file.stamp => {
                    drop(index.insert(file.path, known))
                }
                known => unread.push((file, known)),
            }
        }
        let (paths, many) =
            (unread.iter().map(|(file, _)| Path::new(&file.path)), unread.len() >= MANY_FILES);
        let contents =
            if many { objects.save_all(paths) } else { paths.map(|path| objects.save(path)).collect() };
        let (mut altered, mut appeared) = (Vec::new(), Vec::new());
        for ((Found { path, inode, stamp, .. }, known), now) in unread.into_iter().zip(contents) {
            match known {
                Some(known) if Some(&known.content) == now.as_ref() => {}
                Some(known) => altered.push((path.clone(), known)),
                None if is_first => {}
                None => appeared.push((path.clone(), inode)),
            }
            index.extend(now.map(|content| (path, Known { inode, stamp, content })));
        }
        if many {
            write_index(&self.store, &index);
        }
        self.index = Some(index);
        altered.extend(old);
        // What is older than the turn was moved within the workspace, or else it came from outside or
        // stopped being ignored. Then it may be the only copy, and must not count as made by the turn.
        let moved: HashSet<u64> = altered.iter().map(|(_, known)| known.inode).collect();
        appeared.retain(|(path, inode)| moved.contains(inode) || was_born_since(Path::new(path), started));
        let altered = altered.into_iter().map(|(path, known)| (path.into(), Some(known.content)));
        Ok(altered.chain(appeared.into_iter().map(|(path, _)| (path.into(), None))).collect())
    }

    /// All that git would not ignore.
    fn walk(&self, settled: i64) -> Result<Vec<Found>, RewindError> {
        let store = self.store.clone();
        let mut builder = WalkBuilder::new(&self.workspace);
        builder.hidden(false).ignore(false).require_git(false).same_file_system(true);
        builder.filter_entry(move |entry| {
            entry.file_name() != ".git" && entry.path().as_os_str() != store.as_os_str()
        });
        let (sender, receiver) = mpsc::channel();
        let count = AtomicUsize::new(0);
        builder.build_parallel().run(|| {
            Box::new(|entry| {
                let Ok((Ok(metadata), entry)) = entry.map(|entry| (entry.metadata(), entry)) else {
                    return WalkState::Continue;
                };
                let stamp = (metadata.ctime() < settled).then(|| stamp(&metadata));
                let _ = sender.send(Found {
                    path: entry.into_path().into(),
                    inode: metadata.ino(),
                    stamp,
                    size: metadata.len(),
                });
                if count.fetch_add(1, Ordering::Relaxed) < self.max_files {
                    WalkState::Continue
                } else {
                    WalkState::Quit
                }
            })
        });
        let found: Vec<_> = receiver.try_iter().collect();
        if found.len() > self.max_files {
            return Err(RewindError::TooLarge(format!("{} files", self.max_files)));
        }
        if found.iter().map(|file| file.size).filter(|&size| size <= MAX_FILE_BYTES).sum::<u64>()
            > self.max_bytes
        {
            return Err(RewindError::TooLarge(format!("{} GiB", self.max_bytes >> 30)));
        }
        Ok(found)
    }
}

/// Changes with the file's content or mode. A program can set the modification time back, but not the change time.
pub(super) fn stamp(metadata: &Metadata) -> u64 {
    let fields = [metadata.ino(), metadata.len(), metadata.ctime() as u64, metadata.ctime_nsec() as u64];
    xxh3_64(fields.map(u64::to_le_bytes).as_flattened())
}

/// No later than the time on any file made from now on, whose clock lags by up to a timer tick.
pub(super) fn file_system_now() -> SystemTime {
    SystemTime::now() - Duration::from_millis(20)
}

/// `None` for a folder, whose time follows what is in it.
pub(super) fn last_change(path: &Path) -> Option<SystemTime> {
    let metadata = path.symlink_metadata().ok().filter(|metadata| !metadata.is_dir())?;
    UNIX_EPOCH.checked_add(Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec() as u32))
}

pub(super) fn was_born_since(path: &Path, time: SystemTime) -> bool {
    let born =
        path.symlink_metadata().and_then(|metadata| metadata.created().or_else(|_| metadata.modified()));
    born.is_ok_and(|born| born >= time)
}

pub(super) fn read_index(store: &Path) -> Index {
    let bytes = fs::read(store.join("index.json")).unwrap_or_default();
    let entries: Vec<(String, Known)> = serde_json::from_slice(&bytes).unwrap_or_default();
    entries.into_iter().map(|(path, known)| (path.into(), known)).collect()
}

fn write_index(store: &Path, index: &Index) {
    let entries: Vec<_> = index.iter().filter_map(|(path, known)| Some((path.to_str()?, known))).collect();
    if let Ok(bytes) = serde_json::to_vec(&entries) {
        let _ = atomic::write_unsynced(&store.join("index.json"), &bytes);
    }
}
