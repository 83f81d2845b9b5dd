//! A mount needs something to sit on, so a guarded path that does not exist gets an empty folder for the
//! time of the command. Removing that folder would lift the mount for every command that relies on it,
//! in any session, so the last one to finish does it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::paths;

/// The sticky bit tells a placeholder, also one left by a crash, from a folder of the user's.
const MARK: u32 = 0o1000;

#[derive(Debug, Default)]
pub(super) struct Placeholders {
    /// Each with a shared lock.
    held: Vec<(PathBuf, File)>,
    to_sweep: Vec<PathBuf>,
}

impl Placeholders {
    /// Makes sure that `path`, or its first missing ancestor, exists, and returns that.
    /// `None` if it cannot be made, in which case the command cannot make it either.
    pub fn hold<'a>(&mut self, path: &'a Path) -> io::Result<Option<&'a Path>> {
        let is_absent = |path: &&Path| path.symlink_metadata().ok().is_none_or(|m| is_placeholder(path, &m));
        let Some(path) = path.ancestors().take_while(is_absent).last() else { return Ok(Some(path)) };
        loop {
            match DirBuilder::new().mode(MARK | 0o755).create(path).map_err(|error| (error.kind(), error)) {
                Ok(()) | Err((ErrorKind::AlreadyExists, _)) => {}
                Err((
                    ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::NotADirectory,
                    _,
                )) => {
                    return Ok(None);
                }
                Err((_, error)) => return Err(error),
            }
            // Another command may remove it until we hold the lock.
            let folder = match File::open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => continue,
                folder => folder?,
            };
            folder.lock_shared()?;
            if path.metadata().is_ok_and(|now| folder.metadata().is_ok_and(|held| held.ino() == now.ino())) {
                self.held.push((path.to_owned(), folder));
                return Ok(Some(path));
            }
        }
    }

    pub fn sweep_later(&mut self, files: &[PathBuf]) {
        self.to_sweep.extend(files.iter().filter(|file| file.symlink_metadata().is_err()).cloned());
    }
}

fn is_placeholder(path: &Path, metadata: &fs::Metadata) -> bool {
    metadata.is_dir() && metadata.mode() & (MARK | 0o002) == MARK && paths::entries(path).next().is_none()
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        for file in &self.to_sweep {
            fs::remove_file(file).ok();
        }
        self.held.retain(|(_, folder)| folder.unlock().is_ok() && folder.try_lock().is_ok());
        if self.held.is_empty() {
            return;
        }
        // A command can leave a process behind that still relies on the mounts.
        let mounts = mounts_of_other_namespaces();
        for (path, _) in &self.held {
            let escape =
                |c: char| if " \t\n\\".contains(c) { format!("\\{:03o}", c as u32) } else { c.to_string() };
            let mount_point = format!(" {} ", path.to_string_lossy().chars().map(escape).collect::<String>());
            if !mounts.contains(&mount_point) {
                // This fails, rightly, if the user has put something in it meanwhile.
                fs::remove_dir(path).ok();
            }
        }
    }
}

fn mounts_of_other_namespaces() -> String {
    let mut seen: Vec<PathBuf> = fs::read_link("/proc/self/ns/mnt").into_iter().collect();
    let mut mounts = String::new();
    let is_process =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
    for process in paths::entries(Path::new("/proc")).filter(is_process).map(|entry| entry.path()) {
        if let Ok(namespace) = fs::read_link(process.join("ns/mnt"))
            && !seen.contains(&namespace)
            && let Ok(table) = fs::read(process.join("mountinfo"))
        {
            seen.push(namespace);
            mounts.push_str(&String::from_utf8_lossy(&table));
        }
    }
    mounts
}
