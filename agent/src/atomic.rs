//! Writing files so that a reader, or a crash, sees either the old content or the new.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

const MAX_SYMLINKS: usize = 40;

/// Replaces the file that `path` leads to, keeping its mode and owner. A new file gets
/// `mode_if_new`, less the umask. The folder must exist.
pub fn write(path: &Path, bytes: &[u8], mode_if_new: u32) -> io::Result<()> {
    let target = follow_links(path)?;
    let folder = target.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let existing = fs::metadata(&target).ok();
    let mode = if existing.is_some() { 0o600 } else { mode_if_new };
    let mut file = tempfile::Builder::new()
        .prefix(".inboard-")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder)?;
    file.write_all(bytes)?;
    if let Some(existing) = existing {
        // Only root may give a file away; anyone else can still keep the group.
        let _ = fchown(&file, Some(existing.uid()), Some(existing.gid()))
            .or_else(|_| fchown(&file, None, Some(existing.gid())));
        file.as_file().set_permissions(existing.permissions())?;
    }
    file.as_file().sync_data()?;
    file.persist(&target)?;
    Ok(())
}

/// For an owner-only file that is not worth waiting for the disk: a power cut may leave it empty.
pub fn write_unsynced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    create_private_dir(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}

/// Creates a folder and its parents, for their owner only.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Unlike `canonicalize`, this also follows a link whose target does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_SYMLINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(rustix::io::Errno::LOOP.into())
}
