//! Writes the events on a thread of its own, so that no reader can hold the session up.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::oneshot;

use super::target::Target;

const MAX_BACKLOG_BYTES: usize = 16 << 20;
/// How long, at the end, a reader may take nothing before it is left behind.
const STALL: Duration = Duration::from_millis(500);
/// And how many such spans it has in all.
const SPANS: usize = 20;

pub struct Mirror {
    /// `None` once the mirror has ended. What was queued before is still written.
    lines: Option<mpsc::Sender<String>>,
    backlog: Arc<AtomicUsize>,
    outcome: Option<oneshot::Receiver<io::Result<()>>>,
    fifo: Option<PathBuf>,
    /// Closing it stops the thread.
    _stop: PipeWriter,
}

impl Mirror {
    pub fn start(target: Target) -> io::Result<Self> {
        let ((lines, queued), (done, outcome), (stop, _stop)) =
            (mpsc::channel(), oneshot::channel(), io::pipe()?);
        let fifo = if let Target::Fifo(path) = &target { Some(path.clone()) } else { None };
        let backlog = Arc::new(AtomicUsize::new(0));
        let unwritten = backlog.clone();
        let write = move || done.send(write_all(target, queued, &unwritten, &stop));
        std::thread::Builder::new().name("mirror".into()).spawn(write)?;
        Ok(Self { lines: Some(lines), backlog, outcome: Some(outcome), fifo, _stop })
    }

    pub fn is_open(&self) -> bool {
        self.lines.is_some()
    }

    /// Fails once, when the reader has fallen too far behind.
    pub fn send(&mut self, line: String) -> io::Result<()> {
        let Some(lines) = &self.lines else { return Ok(()) };
        if self.backlog.load(Ordering::Relaxed) > MAX_BACKLOG_BYTES {
            self.lines = None;
            return Err(io::Error::other(format!(
                "its reader is over {} MB behind",
                MAX_BACKLOG_BYTES >> 20
            )));
        }
        self.backlog.fetch_add(line.len(), Ordering::Relaxed);
        lines.send(line).ok();
        Ok(())
    }

    /// Resolves once, if writing fails while the mirror is open.
    pub async fn failure(&mut self) -> io::Error {
        if let Some(outcome) = self.outcome.as_mut().filter(|_| self.lines.is_some()) {
            let outcome = outcome.await;
            (self.outcome, self.lines) = (None, None);
            if let Ok(Err(error)) = outcome {
                return error;
            }
        }
        std::future::pending().await
    }

    /// Waits for the rest to be written, for as long as the reader keeps taking it.
    pub async fn finish(mut self) {
        self.lines = None;
        let Some(mut outcome) = self.outcome.take() else { return };
        for _ in 0..SPANS {
            let before = self.backlog.load(Ordering::Relaxed);
            if tokio::time::timeout(STALL, &mut outcome).await.is_ok() {
                return;
            }
            if self.backlog.load(Ordering::Relaxed) == before {
                break;
            }
        }
        // Frees a thread that still waits for a reader, or it would meet the next run's.
        if let Some(path) = &self.fifo {
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok();
        }
    }
}

fn write_all(
    target: Target,
    lines: mpsc::Receiver<String>,
    backlog: &AtomicUsize,
    stop: &PipeReader,
) -> io::Result<()> {
    let mut file = match target {
        Target::Open(file) => file,
        Target::Fifo(path) => File::options().write(true).open(path)?,
    };
    for line in lines {
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            let mut watched = [PollFd::new(&file, PollFlags::OUT), PollFd::new(stop, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
            if !watched[1].revents().is_empty() {
                return Ok(());
            }
            // A pipe that is ready takes this much without blocking.
            let written = match file.write(&rest[..rest.len().min(libc::PIPE_BUF)]) {
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
                {
                    0
                }
                written => written?,
            };
            rest = &rest[written..];
            backlog.fetch_sub(written, Ordering::Relaxed);
        }
    }
    Ok(())
}
