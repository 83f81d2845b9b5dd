//! Whole lines from a FIFO or a growing file, as soon as they are written.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::sync::mpsc;

use super::target::{self, Target};

const MAX_LINE_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 64 << 10;
const REMEMBERED_BYTES: usize = 256;
/// A network or Windows file system tells us nothing of another machine's writes.
const RECHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };
/// For a user who has run out of inotify watches.
const UNWATCHED_RECHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

pub enum Input {
    /// Open for writing too, so that it does not end when a writer leaves.
    Fifo(File),
    File(Tail),
}

/// A file that is followed by name, since an editor replaces it.
pub struct Tail {
    path: PathBuf,
    offset: u64,
    /// What lies just before `offset`. If that changes, the file was written anew.
    seen: Vec<u8>,
    changes: Option<OwnedFd>,
}

/// Dropping this stops the reading.
pub struct Lines {
    lines: mpsc::Receiver<io::Result<Vec<u8>>>,
    _stop: PipeWriter,
}

impl Lines {
    /// An error stands for a line that was skipped, or is the last item.
    pub async fn next(&mut self) -> Option<io::Result<Vec<u8>>> {
        self.lines.recv().await
    }
}

impl Input {
    pub fn open(path: &Path, output: Option<&Target>) -> io::Result<Self> {
        let adopted = target::descriptor_in(path).map(target::adopt).transpose()?;
        let own_name =
            adopted.as_ref().map(|file| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd())));
        let path = own_name.as_deref().unwrap_or(path);
        let mut options = File::options();
        options.read(true).mode(0o600).custom_flags(libc::O_NONBLOCK);
        let input = match path.metadata().map(|metadata| metadata.file_type()) {
            Ok(kind) if kind.is_fifo() => Self::Fifo(options.write(true).open(path)?),
            Ok(kind) if kind.is_file() => Self::File(Tail::new(&options.open(path)?, path)?),
            Ok(_) => return Err(io::Error::other("it is neither a regular file nor a FIFO")),
            Err(_) => Self::File(Tail::new(&options.append(true).create(true).open(path)?, path)?),
        };
        if Some(input.file()) == output.and_then(Target::file) {
            return Err(io::Error::other("it is also the output"));
        }
        Ok(input)
    }

    pub fn file(&self) -> PathBuf {
        match self {
            Self::Fifo(file) => target::name_of(file),
            Self::File(tail) => tail.path.clone(),
        }
    }

    pub fn start(self) -> io::Result<Lines> {
        let ((stop, _stop), (sender, lines)) = (io::pipe()?, mpsc::channel(1));
        let follow = move || self.follow(&stop, &sender).map_err(|error| sender.blocking_send(Err(error)));
        std::thread::Builder::new().name("input".into()).spawn(follow)?;
        Ok(Lines { lines, _stop })
    }

    fn follow(mut self, stop: &PipeReader, lines: &mpsc::Sender<io::Result<Vec<u8>>>) -> io::Result<()> {
        let (mut buffer, mut line) = (vec![0; READ_BYTES], Vec::new());
        loop {
            let read = match &mut self {
                Self::Fifo(file) => file.read(&mut buffer),
                Self::File(tail) => tail.read(&mut buffer, &mut line),
            };
            let count = match read {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotFound) => 0,
                read => read?,
            };
            for piece in buffer[..count].split_inclusive(|&byte| byte == b'\n') {
                if line.len() <= MAX_LINE_BYTES {
                    line.extend_from_slice(piece);
                }
                if piece.ends_with(b"\n") {
                    let whole = Some(std::mem::take(&mut line)).filter(|line| line.len() <= MAX_LINE_BYTES);
                    lines.blocking_send(whole.ok_or(io::Error::other("it is over 16 MB"))).ok();
                }
            }
            if lines.is_closed() || (count == 0 && !self.wait(stop, &mut buffer)?) {
                return Ok(());
            }
        }
    }

    /// Until there may be more to read. False if it is time to stop instead.
    fn wait(&self, stop: &PipeReader, scratch: &mut [u8]) -> io::Result<bool> {
        let (source, timeout) = match self {
            Self::Fifo(file) => (Some(file.as_fd()), None),
            Self::File(Tail { changes: Some(changes), .. }) => (Some(changes.as_fd()), Some(&RECHECK)),
            Self::File(_) => (None, Some(&UNWATCHED_RECHECK)),
        };
        let sources = [stop.as_fd()].into_iter().chain(source);
        let mut watched: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| poll(&mut watched, timeout))?;
        if let Self::File(tail @ Tail { changes: Some(changes), .. }) = self {
            rustix::io::read(changes, scratch).ok();
            // The name may lead to another file by now.
            watch(changes, &tail.path).ok();
        }
        Ok(watched[0].revents().is_empty())
    }
}

/// The folder too, where a file that replaces this one appears.
fn watch(changes: &OwnedFd, path: &Path) -> rustix::io::Result<()> {
    inotify::add_watch(changes, path.parent().unwrap_or(path), WatchFlags::CREATE | WatchFlags::MOVED_TO)
        .ok();
    inotify::add_watch(changes, path, WatchFlags::MODIFY).map(drop)
}

impl Tail {
    /// Starts at the end.
    fn new(file: &File, path: &Path) -> io::Result<Self> {
        let (path, offset) = (path.canonicalize()?, file.metadata()?.len());
        let mut seen = vec![0; offset.min(REMEMBERED_BYTES as u64) as usize];
        let start = offset - seen.len() as u64;
        file.read_exact_at(&mut seen, start)?;
        let changes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Ok(Self { changes: changes.filter(|changes| watch(changes, &path).is_ok()), path, offset, seen })
    }

    fn read(&mut self, buffer: &mut [u8], unfinished: &mut Vec<u8>) -> io::Result<usize> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path)?;
        let before = &mut buffer[..self.seen.len()];
        if file.read_exact_at(before, self.offset - self.seen.len() as u64).is_err() || *before != self.seen {
            (self.offset, self.seen) = (0, Vec::new());
            unfinished.clear();
        }
        let count = file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        self.seen.extend_from_slice(&buffer[..count]);
        self.seen.drain(..self.seen.len().saturating_sub(REMEMBERED_BYTES));
        Ok(count)
    }
}
