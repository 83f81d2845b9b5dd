//! The workspace sandbox's view of the disk: read-only, but for the writable folders, with guards inside those.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::Policy;
use super::placeholder::Placeholders;
use crate::paths::is_within;

/// What is mounted on a path within a writable folder. Later ones win.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cover {
    /// Itself. A mount point cannot be renamed, so what is guarded below it cannot be moved aside.
    Pin,
    ReadOnly,
    HideFile,
    HideFolder,
}

pub(super) struct Mounts {
    pub writable: Vec<CString>,
    /// Parents come before their children.
    pub covers: Vec<(CString, Cover)>,
    /// Whether /dev/shm can be replaced by a private one without hiding a writable folder.
    pub private_shm: bool,
}

pub(super) fn c_string(path: &Path) -> io::Result<CString> {
    CString::new(path.as_os_str().as_bytes()).map_err(io::Error::other)
}

impl Mounts {
    pub fn hides_a_folder(&self) -> bool {
        self.covers.iter().any(|(_, cover)| *cover == Cover::HideFolder)
    }

    pub fn plan(policy: &Policy, temp: &Path, placeholders: &mut Placeholders) -> io::Result<Self> {
        let all: BTreeSet<&Path> = policy.writable.iter().map(PathBuf::as_path).chain([temp]).collect();
        let is_topmost =
            |folder: &&&Path| folder.is_dir() && !folder.ancestors().skip(1).any(|up| all.contains(up));
        let writable: Vec<PathBuf> =
            all.iter().filter(is_topmost).map(|folder| folder.to_path_buf()).collect();

        let mut covers: BTreeMap<PathBuf, Cover> = BTreeMap::new();
        let mut cover = |path: &Path, cover: Cover| {
            let inside = path
                .ancestors()
                .skip(1)
                .take_while(|up| is_within(up, &writable) && !writable.iter().any(|w| w == up));
            for (path, cover) in inside.map(|up| (up, Cover::Pin)).chain([(path, cover)]) {
                covers.entry(path.to_owned()).and_modify(|old| *old = cover.max(*old)).or_insert(cover);
            }
        };
        for path in policy.guarded.iter().filter(|path| is_within(path, &writable)) {
            if let Some(present) = placeholders.hold(path)? {
                // A read-only mount does not stop writes to a FIFO.
                let is_fifo = present.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_fifo());
                cover(present, if is_fifo { Cover::HideFile } else { Cover::ReadOnly });
            }
        }
        for path in policy.hidden.iter().filter(|path| is_within(path, &writable)) {
            match path.symlink_metadata() {
                Ok(metadata) if metadata.is_dir() => cover(path, Cover::HideFolder),
                Ok(metadata) if metadata.is_symlink() => cover(path, Cover::ReadOnly),
                Ok(_) => cover(path, Cover::HideFile),
                Err(_) => {}
            }
        }
        placeholders.sweep_later(&policy.swept);

        let is_out_of_sight =
            |path: &Path| path.ancestors().skip(1).any(|up| covers.get(up) == Some(&Cover::HideFolder));
        Ok(Self {
            private_shm: Path::new("/dev/shm").is_dir()
                && !writable.iter().any(|folder| folder.starts_with("/dev/shm")),
            writable: writable.iter().map(|folder| c_string(folder)).collect::<io::Result<_>>()?,
            covers: (covers.iter().filter(|(path, _)| !is_out_of_sight(path)))
                .map(|(path, &cover)| Ok((c_string(path)?, cover)))
                .collect::<io::Result<_>>()?,
        })
    }
}
