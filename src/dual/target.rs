//! Where the events go.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::process;

pub enum Target {
    Open(File),
    /// It can be opened only once it has a reader.
    Fifo(PathBuf),
}

/// The descriptor that a path such as `/dev/fd/3` stands for.
pub fn descriptor_in(path: &Path) -> Option<RawFd> {
    let standard =
        ["/dev/stdin", "/dev/stdout", "/dev/stderr"].iter().position(|name| path == Path::new(name));
    let number = ["/dev/fd", "/proc/self/fd"].iter().find_map(|folder| path.strip_prefix(folder).ok());
    standard.map(|fd| fd as RawFd).or_else(|| number?.to_str()?.parse().ok())
}

/// Takes it for ourselves, so that no command inherits it.
pub fn adopt(fd: RawFd) -> io::Result<File> {
    if (0..=2).contains(&fd) {
        return Err(io::Error::other("descriptors 0 to 2 belong to the run itself; use 3 or above"));
    }
    process::adopt(fd).map_err(|_| io::Error::other("it is not open"))
}

/// A pipe or a socket without a name can still be reached through our descriptor.
pub fn name_of(file: &File) -> PathBuf {
    let descriptor = PathBuf::from(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
    descriptor.canonicalize().unwrap_or(descriptor)
}

impl Target {
    pub fn descriptor(fd: RawFd) -> io::Result<Self> {
        Self::checked(adopt(fd)?)
    }

    pub fn path(path: &Path) -> io::Result<Self> {
        if let Some(fd) = descriptor_in(path) {
            return Self::descriptor(fd);
        }
        if path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo()) {
            return Ok(Self::Fifo(path.canonicalize()?));
        }
        let mut options = File::options();
        options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOCTTY);
        let file = options.open(path)?;
        if file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        Self::checked(file)
    }

    fn checked(file: File) -> io::Result<Self> {
        if file.is_terminal() {
            return Err(io::Error::other("it is a terminal"));
        }
        if !rustix::fs::fcntl_getfl(&file)?.intersects(OFlags::WRONLY | OFlags::RDWR) {
            return Err(io::Error::other("it is not open for writing"));
        }
        Ok(Self::Open(file))
    }

    /// Not a device: commands must still be able to write to `/dev/null`.
    pub fn file(&self) -> Option<PathBuf> {
        match self {
            Self::Open(file) if file.metadata().ok()?.file_type().is_char_device() => None,
            Self::Open(file) => Some(name_of(file)),
            Self::Fifo(path) => Some(path.clone()),
        }
    }
}
