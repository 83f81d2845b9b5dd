//! A small process that outlives us just long enough to end our commands, even after `kill -9`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::net::{SendFlags, send};

use super::process;

const MARK_VARIABLE: &str = "INBOARD_SANDBOX";

pub(super) struct Watchdog {
    socket: UnixStream,
    mark: String,
    next_key: AtomicU64,
}

impl Watchdog {
    pub fn start(environment: &[(OsString, OsString)]) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mark = uuid::Uuid::new_v4().simple().to_string();
        let mut command = tokio::process::Command::new("bash");
        // With a socket for its input, bash would read ~/.bashrc.
        command.args(["--norc", "-c", include_str!("watchdog.bash"), "inboard-watchdog"]);
        command.arg(format!("{MARK_VARIABLE}={mark}")).current_dir("/");
        command.env_clear().envs(environment.iter().filter(|(name, _)| name == "PATH").cloned());
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        process::detach(command.as_std_mut());
        command.spawn()?;
        Ok(Self { socket, mark, next_key: AtomicU64::new(0) })
    }

    pub fn is_alive(&self) -> bool {
        self.tell(b"").is_ok()
    }

    /// Lets the watchdog find the command's processes even if they start a session of their own.
    pub fn mark(&self, command: &mut Command) {
        command.env(MARK_VARIABLE, &self.mark);
        let _ = self.tell(b"marked\n");
    }

    fn tell(&self, line: &[u8]) -> io::Result<()> {
        send(&self.socket, line, SendFlags::NOSIGNAL)?;
        Ok(())
    }
}

/// One command's place on the watchdog's list, given up when this is dropped.
pub(super) struct Watch {
    watchdog: Arc<Watchdog>,
    key: u64,
}

impl Watch {
    pub fn new(watchdog: Arc<Watchdog>) -> Self {
        Self { key: watchdog.next_key.fetch_add(1, Ordering::Relaxed), watchdog }
    }

    /// The child enlists itself between fork and exec, which leaves no moment in which it is
    /// unwatched. So this must not allocate.
    pub fn enlist_this_process(&self) -> io::Result<()> {
        let mut line = io::Cursor::new([0; 48]);
        writeln!(line, "{} {}", self.key, std::process::id())?;
        self.watchdog.tell(&line.get_ref()[..line.position() as usize])
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.watchdog.tell(format!("{}\n", self.key).as_bytes());
    }
}
