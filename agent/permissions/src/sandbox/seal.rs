//! Keeps a few files from a command that is otherwise unconfined.
//!
//! Mounts do this and leave all else as it is, which a [fence](super::fence) cannot.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::mounts::{Cover, c_string};
use crate::paths;

/// What ssh includes in its configuration. It refuses a file that is neither root's nor the user's, and in a
/// user namespace root's files seem to be nobody's.
const SSH_FOLDER: &str = "/etc/ssh/ssh_config.d";
const SSH_POLICY: &str = "/etc/crypto-policies/back-ends/openssh.config";

pub(super) struct Seal {
    pub covers: Vec<(CString, Cover)>,
    /// The folders above the files, children first. None may be renamed, or another file could take the name.
    pub pinned: Vec<CString>,
    /// Those of them that lie in `/`.
    pub tops: Vec<CString>,
    /// Each copy, with the file that it stands in for.
    pub copies: Vec<(CString, CString)>,
}

impl Seal {
    pub fn plan(files: &[PathBuf], temp: &Path) -> io::Result<Self> {
        let (mut covers, mut folders) = (Vec::new(), BTreeSet::new());
        // A pipe or a socket without a name has no path but in /proc, which is closed as a whole.
        for (path, metadata) in files.iter().filter_map(|path| Some((path, path.symlink_metadata().ok()?))) {
            // A read-only mount does not stop writes to a FIFO.
            let cover = if metadata.file_type().is_fifo() { Cover::HideFile } else { Cover::ReadOnly };
            covers.push((c_string(path)?, cover));
            folders.extend(path.ancestors().skip(1).filter(|folder| folder.parent().is_some()));
        }
        let tops = folders.iter().filter(|folder| folder.parent() == Some(Path::new("/")));
        Ok(Self {
            covers,
            pinned: folders.iter().rev().map(|folder| c_string(folder)).collect::<io::Result<_>>()?,
            tops: tops.map(|folder| c_string(folder)).collect::<io::Result<_>>()?,
            copies: if rustix::process::geteuid().is_root() { Vec::new() } else { copies_for_ssh(temp)? },
        })
    }
}

fn copies_for_ssh(temp: &Path) -> io::Result<Vec<(CString, CString)>> {
    let included = paths::entries(Path::new(SSH_FOLDER)).map(|entry| entry.path()).chain([SSH_POLICY.into()]);
    let mut copies = Vec::new();
    for (index, path) in included.map(|path| paths::resolve(&path)).filter(|path| path.is_file()).enumerate()
    {
        let Ok(mut original) = fs::File::open(&path) else { continue };
        let copy = temp.join(index.to_string());
        io::copy(
            &mut original,
            &mut fs::File::options().write(true).create_new(true).mode(0o600).open(&copy)?,
        )?;
        copies.push((c_string(&copy)?, c_string(&path)?));
    }
    Ok(copies)
}
