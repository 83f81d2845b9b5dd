//! Standard input, read only when it has something to give: a read left waiting would take input
//! meant for whatever the caller runs next.

use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, PipeReader, PipeWriter, Read};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::mpsc;

use super::producer;
use crate::say;

const MAX_BYTES: u64 = 16 << 20;
/// With a prompt in hand, how long a pipe may stay silent before its first byte, and after it.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const LATER_WAIT: Duration = Duration::from_secs(60);
/// The same, while a command of the caller's pipeline is running.
const PRODUCER_WAIT: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Stdin {
    patience: Option<Duration>,
    /// Input ends when the other end of this closes.
    stop: Option<PipeReader>,
}

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stdin = rustix::stdio::stdin();
        let mut watched = vec![PollFd::new(&stdin, PollFlags::IN)];
        watched.extend(self.stop.iter().map(|stop| PollFd::new(stop, PollFlags::IN)));
        let mut is_ready = |wait: Option<Duration>| {
            let timeout = wait.and_then(|wait| Timespec::try_from(wait).ok());
            poll(&mut watched, timeout.as_ref()).map(|count| count > 0)
        };
        let started = Instant::now();
        while !is_ready(self.patience.and(Some(FIRST_WAIT)))? {
            let patience = if producer::is_running() { Some(PRODUCER_WAIT) } else { self.patience };
            // A producer may have written and left while it was being looked for.
            if Some(started.elapsed()) >= patience && !is_ready(Some(Duration::ZERO))? {
                return Err(ErrorKind::TimedOut.into());
            }
        }
        if watched.get(1).is_some_and(|stop| !stop.revents().is_empty()) {
            return Ok(0);
        }
        self.patience = self.patience.and(Some(LATER_WAIT));
        Ok(rustix::io::read(stdin, buffer)?)
    }
}

/// Piped input, a blank line, then the argument.
pub fn prompt(argument: Option<String>) -> anyhow::Result<Option<String>> {
    let mut bytes = Vec::new();
    if !io::stdin().is_terminal() {
        let stdin = Stdin { patience: argument.is_some().then_some(FIRST_WAIT), stop: None };
        match stdin.take(MAX_BYTES + 1).read_to_end(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                say("standard input is open but silent, so the run goes on without waiting for more; \
                 add `< /dev/null` to skip the wait, or give a slow command's output as `< FILE`")
            }
            // As nohup leaves it.
            Err(error) if error.raw_os_error() == Some(libc::EBADF) => {}
            other => drop(other.context("cannot read standard input")?),
        }
    }
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "the piped input is over 16 MB; name the file in the prompt instead"
    );
    ensure!(!inboard_agent::encoding::is_binary(&bytes), "the piped input is binary; pipe in text");
    let piped = inboard_agent::encoding::decode(&bytes).0;
    let piped = Some(piped.into_owned()).filter(|text| !text.trim().is_empty());
    Ok(match (piped, argument) {
        (Some(piped), Some(argument)) => Some(format!("{piped}\n\n{argument}")),
        (piped, argument) => piped.or(argument),
    })
}

/// Dropping this stops the reading.
pub struct Lines {
    lines: mpsc::Receiver<io::Result<Vec<u8>>>,
    _stop: PipeWriter,
}

impl Lines {
    pub fn start() -> io::Result<Self> {
        let (stop, _stop) = io::pipe()?;
        let (sender, lines) = mpsc::channel(1);
        let mut stdin = BufReader::new(Stdin { patience: None, stop: Some(stop) });
        std::thread::Builder::new().name("stdin".into()).spawn(move || {
            loop {
                let mut line = Vec::new();
                let read = match stdin.by_ref().take(MAX_BYTES).read_until(b'\n', &mut line) {
                    Ok(0) => return,
                    Ok(length) if length as u64 == MAX_BYTES => Err(io::Error::other("a line is over 16 MB")),
                    other => other.map(|_| line),
                };
                let failed = read.is_err();
                if sender.blocking_send(read).is_err() || failed {
                    return;
                }
            }
        })?;
        Ok(Self { lines, _stop })
    }

    pub async fn next(&mut self) -> Option<io::Result<Vec<u8>>> {
        self.lines.recv().await
    }
}
