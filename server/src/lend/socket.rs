//! The place where runs meet, and the lock that elects one of them.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use super::borrower::Contact;
use super::frames::Link;

#[derive(Debug, Clone)]
pub struct Socket {
    folder: PathBuf,
}

/// The right to be the resident. The kernel takes it back however its holder ends.
pub struct Claim {
    pub(super) lock: File,
    pub(super) listener: UnixListener,
    pub(super) entrance: Entrance,
}

/// The socket's file as it was when it was bound.
pub(super) struct Entrance {
    path: PathBuf,
    inode: u64,
}

impl Entrance {
    pub fn is_removed(&self) -> bool {
        !fs::metadata(&self.path).is_ok_and(|file| file.ino() == self.inode)
    }
}

impl Socket {
    /// `folder` must be an absolute path that nothing else uses.
    pub fn in_folder(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn is_open(&self) -> bool {
        File::open(&self.folder).is_ok_and(|folder| UnixStream::connect(short_path(&folder)).is_ok())
    }

    /// `None` when nobody listens, or the resident is just leaving.
    pub async fn contact(&self) -> io::Result<Option<Contact>> {
        let connect = async { tokio::net::UnixStream::connect(short_path(&File::open(&self.folder)?)).await };
        match connect.await {
            Ok(stream) => Ok(Contact::greeted(self.clone(), Link::new(stream)?).await?),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => Ok(None),
                _ => Err(error),
            },
        }
    }

    /// `None` when another process has the claim.
    pub fn claim(&self) -> io::Result<Option<Claim>> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let folder = File::open(&self.folder)?;
        if folder.metadata()?.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "it belongs to another user"));
        }
        folder.set_permissions(Permissions::from_mode(0o700))?;
        let lock = File::create(self.folder.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let path = self.folder.join("socket");
        // Whatever lies there is stale, since its owner would have the lock.
        fs::remove_file(&path).ok();
        let listener = UnixListener::bind(short_path(&folder))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        let inode = fs::metadata(&path)?.ino();
        Ok(Some(Claim { lock, listener, entrance: Entrance { path, inode } }))
    }
}

/// A socket's address holds only 107 bytes, which a home folder's path can exceed.
fn short_path(folder: &File) -> String {
    format!("/proc/self/fd/{}/socket", folder.as_raw_fd())
}
