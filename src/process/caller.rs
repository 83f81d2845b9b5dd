//! What the child holds of its caller's, and letting go of it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;

use super::sys;

pub struct OpenFile {
    fd: RawFd,
    identity: (u64, u64),
    /// Has someone at the other end, who waits until every copy is closed.
    channel: bool,
}

pub fn open_files() -> io::Result<Vec<OpenFile>> {
    // Listed first and examined afterwards, when the listing's own descriptor is gone.
    let entries: Vec<_> = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.path()).collect();
    let files = entries.iter().filter_map(|path| {
        let metadata = fs::metadata(path).ok()?;
        Some(OpenFile {
            fd: path.file_name()?.to_str()?.parse().ok()?,
            identity: (metadata.dev(), metadata.ino()),
            channel: metadata.file_type().is_fifo()
                || metadata.file_type().is_socket()
                || fs::read_link(path).is_ok_and(|target| target.starts_with("/dev/pts")),
        })
    });
    Ok(files.collect())
}

pub struct Caller {
    parent: UnixStream,
    inherited: Vec<OpenFile>,
}

impl Caller {
    pub fn new(parent: UnixStream, inherited: Vec<OpenFile>) -> Self {
        Self { parent, inherited }
    }

    /// Carries the signals that the parent gets, and ends when the parent does.
    pub fn listen(&self) -> io::Result<tokio::net::UnixStream> {
        self.parent.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(self.parent.try_clone()?)
    }

    /// Gives up the terminal, the working directory, the arguments and every inherited file with its
    /// locks, and only then lets the command return.
    pub fn release(mut self, code: u8) -> io::Result<()> {
        // Fails only where it has been done already.
        rustix::process::setsid().ok();
        std::env::set_current_dir("/")?;
        let nowhere = File::options().read(true).write(true).open("/dev/null")?;
        for file in open_files()? {
            let is_callers =
                |old: &OpenFile| old.identity == file.identity && (old.fd == file.fd || old.channel);
            if self.inherited.iter().any(is_callers) {
                // Not closed, since the number would be reused while something may still write to it.
                sys::redirect(file.fd, nowhere.as_fd())?;
            }
        }
        // Some kernels forbid it, which is no reason to give the model up.
        blank_arguments().ok();
        // A parent that was killed needs no answer.
        self.parent.write_all(&[code]).ok();
        Ok(())
    }
}

/// `ps` would otherwise show every user the prompt, and `pgrep` would take the command to be running.
fn blank_arguments() -> io::Result<()> {
    /// Of `arg_start` and then `arg_end`, among the fields that follow the program's name.
    const PLACE: usize = 45;
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let mut bounds = fields.skip(PLACE).map_while(|field| field.parse::<u64>().ok());
    let (start, end) = bounds.next().zip(bounds.next()).ok_or(io::ErrorKind::Unsupported)?;
    let start = start + std::env::args_os().next().unwrap_or_default().len() as u64;
    let blank = vec![0; end.saturating_sub(start) as usize];
    File::options().write(true).open("/proc/self/mem")?.write_all_at(&blank, start)
}
