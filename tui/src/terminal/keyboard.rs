//! Reading standard input only when it has something to give.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Keyboard(AsyncFd<OwnedFd>);

impl Keyboard {
    pub fn open() -> io::Result<Self> {
        let stdin = rustix::stdio::stdin().try_clone_to_owned()?;
        // SAFETY: the `AsyncFd` owns the descriptor, which is never swapped for another.
        Ok(Self(unsafe { AsyncFd::register_with_interest(stdin, Interest::READABLE) }?))
    }

    /// The file is shared with the user's shell, so it cannot be made non-blocking.
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = |stdin: &OwnedFd| match retry_on_intr(|| {
            poll(&mut [PollFd::new(stdin, PollFlags::IN)], Some(&Timespec::default()))
        })? {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            // After a stop from outside the keys are the shell's, and a read would stop this process too.
            _ if super::is_in_background() => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(retry_on_intr(|| rustix::io::read(stdin, &mut *buffer))?),
        };
        self.0.async_io(Interest::READABLE, read).await
    }
}
