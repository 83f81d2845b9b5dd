//! One command from its start to its end.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use inboard_protocol::{Screen, ShellInput, ToolDisplay};
use rustix::io::Errno;
use rustix::process::Signal;
use tokio::io::Interest;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Ending;
use super::capture::Capture;
use super::process::{Exit, Process};
use super::terminal::{self, LiveScreen, Size};
use crate::tools::RunContext;

const READ_BYTES: usize = 64 << 10;
/// The most that a pipe can hold, and so the most that can be unread when its writers have gone.
const MAX_BUFFERED_BYTES: usize = 1 << 20;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);
const PROGRESS_BYTES: usize = 8 << 10;
const FINAL_SCREEN_BYTES: usize = 64 << 10;
/// How long output is awaited from processes that the shell left behind.
const LINGER: Duration = Duration::from_millis(250);
const TERM_GRACE: Duration = Duration::from_millis(200);
const KILL_GRACE: Duration = Duration::from_secs(2);
const DEATH_POLL: Duration = Duration::from_millis(10);
/// Processes that the shell left behind are not our children, so nothing tells us when they end.
const ORPHAN_POLL: Duration = Duration::from_secs(2);

pub(super) struct Running {
    process: Process,
    capture: Capture,
    size: Option<Size>,
    live: Option<LiveScreen>,
    buffer: Vec<u8>,
    /// Typed, but not yet taken by the terminal.
    keys: Vec<u8>,
    /// Some process may still write.
    open: bool,
    exit: Option<Exit>,
}

impl Running {
    pub fn new(process: Process, capture: Capture, size: Option<Size>) -> Self {
        let live = size.and_then(LiveScreen::new);
        Self {
            process,
            capture,
            size,
            live,
            buffer: vec![0; READ_BYTES],
            keys: Vec::new(),
            open: true,
            exit: None,
        }
    }

    pub async fn foreground(
        &mut self,
        timeout: Duration,
        mut inputs: UnboundedReceiver<ShellInput>,
        context: &RunContext,
        closing: &CancellationToken,
    ) -> Ending {
        let mut deadline = Instant::now() + timeout;
        let mut next_progress = Instant::now() + PROGRESS_INTERVAL;
        let mut changed = false;
        let ending = loop {
            if let Some(exit) = self.exit {
                self.linger().await;
                return Ending::Exited(exit);
            }
            tokio::select! {
                () = self.step() => changed = true,
                () = sleep_until(next_progress), if changed => {
                    (context.progress)(self.display());
                    (changed, next_progress) = (false, Instant::now() + PROGRESS_INTERVAL);
                }
                Some(input) = inputs.recv() => match input {
                    ShellInput::Background => return Ending::Backgrounded,
                    ShellInput::Keys(keys) if self.size.is_some() => {
                        self.keys.extend(keys);
                        // A command that a person is working in has not hung.
                        deadline = Instant::now() + timeout;
                    }
                    ShellInput::Keys(_) => {}
                    ShellInput::Resize { columns, rows } => {
                        self.resize(Size::new(columns, rows));
                        changed = true;
                    }
                },
                () = sleep_until(deadline) => break Ending::TimedOut,
                () = context.cancel.cancelled() => break Ending::Cancelled,
                () = closing.cancelled() => break Ending::Cancelled,
            }
        };
        self.terminate().await;
        ending
    }

    /// Logs output until every process has ended, and says how that happened.
    pub async fn background(mut self, stop: &CancellationToken) -> String {
        loop {
            let orphaned = self.exit.filter(|_| !self.open);
            if let Some(exit) = orphaned
                && !self.is_alive()
            {
                return exit.to_string();
            }
            tokio::select! {
                () = self.step() => {}
                () = sleep(ORPHAN_POLL), if orphaned.is_some() => {}
                () = stop.cancelled() => break,
            }
        }
        self.terminate().await;
        "Stopped.".into()
    }

    pub fn is_alive(&self) -> bool {
        self.process.is_alive()
    }

    pub fn start_log(&mut self) -> PathBuf {
        self.live = None;
        self.capture.save().to_owned()
    }

    pub fn output(&mut self) -> (String, Option<Screen>) {
        let size = self.size.filter(|_| !self.capture.is_binary());
        let screen = size.and_then(|size| {
            let (mut screen, is_whole) =
                terminal::final_screen(&self.capture.recent(FINAL_SCREEN_BYTES), size)?;
            if !is_whole || self.capture.is_over(FINAL_SCREEN_BYTES) {
                let notice = format!("[The start is left out. {}]", self.capture.whereabouts());
                screen.lines.insert(0, terminal::plain_line(&notice));
            }
            Some(screen)
        });
        (self.capture.text(self.size), screen)
    }

    /// Waits for one thing to happen: output, the shell's exit, or room for typed keys.
    async fn step(&mut self) {
        // A command that floods its output is always ready, and must not starve other tasks.
        tokio::task::coop::consume_budget().await;
        let (exit, io) = self.process.split();
        let read = tokio::select! {
            exit = exit, if self.exit.is_none() => {
                self.exit = Some(exit);
                return;
            }
            read = io.async_io(Interest::READABLE, |fd| Ok(rustix::io::read(fd, &mut self.buffer)?)), if self.open => read,
            written = io.async_io(Interest::WRITABLE, |fd| Ok(rustix::io::write(fd, &self.keys)?)),
                if !self.keys.is_empty() =>
            {
                self.keys.drain(..written.unwrap_or(self.keys.len()));
                return;
            }
            else => std::future::pending().await,
        };
        self.record(read);
    }

    fn record(&mut self, read: io::Result<usize>) {
        match read {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // A terminal reports the end of its output as an error.
            Ok(0) | Err(_) => self.open = false,
            Ok(count) => {
                self.capture.push(&self.buffer[..count]);
                if let Some(live) = &mut self.live {
                    live.push(&self.buffer[..count]);
                }
            }
        }
    }

    /// Reads on after the shell's exit, but does not wait long for a child that holds the output open.
    async fn linger(&mut self) {
        let deadline = Instant::now() + LINGER;
        while self.open && Instant::now() < deadline {
            tokio::select! {
                () = self.step() => {}
                () = sleep_until(deadline) => {}
            }
        }
        self.drain();
        // A process closes its output a moment before it is gone.
        for _ in 0..3 {
            if self.open || !self.is_alive() {
                break;
            }
            sleep(DEATH_POLL).await;
        }
    }

    /// Takes what is buffered, whatever the clock says, so that a busy machine loses nothing.
    fn drain(&mut self) {
        let mut taken = 0;
        while self.open && taken < MAX_BUFFERED_BYTES {
            let read = rustix::io::read(&self.process.io, &mut self.buffer);
            if read == Err(Errno::AGAIN) {
                break;
            }
            taken += read.unwrap_or(0);
            self.record(read.map_err(Into::into));
        }
    }

    async fn terminate(&mut self) {
        for (signal, grace) in [(Signal::TERM, TERM_GRACE), (Signal::KILL, KILL_GRACE)] {
            self.process.signal(signal);
            let deadline = Instant::now() + grace;
            while self.is_alive() && Instant::now() < deadline {
                sleep(DEATH_POLL).await;
                self.drain();
            }
        }
        self.drain();
    }

    fn resize(&mut self, size: Size) {
        if let Some(live) = &mut self.live {
            live.resize(size);
            self.process.resize(size);
            self.size = Some(size);
        }
    }

    fn display(&mut self) -> ToolDisplay {
        match &mut self.live {
            _ if self.capture.is_binary() => ToolDisplay::Text(self.capture.binary_notice()),
            Some(live) => ToolDisplay::Screen(live.screen()),
            None => ToolDisplay::Text(terminal::plain_text(&self.capture.recent(PROGRESS_BYTES), None)),
        }
    }
}
