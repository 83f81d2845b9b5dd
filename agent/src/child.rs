//! The programs that a user's settings start: hooks and MCP servers.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

/// Where such a program runs, and all that it inherits.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub directory: &'a Path,
    pub environment: &'a [(OsString, OsString)],
}

impl Surroundings<'_> {
    pub fn command(self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.directory).env_clear().envs(self.environment.iter().cloned());
        command
    }
}

/// A process group. Dropping it kills the whole group, unless its leader has been waited for.
pub(crate) struct Group(pub Child);

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<(Self, ChildStdin, ChildStdout, ChildStderr)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn()?;
        match (child.stdin.take(), child.stdout.take(), child.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((Self(child), stdin, stdout, stderr)),
            _ => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // The id is known only until the leader is reaped, so it cannot be another process's by now.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            rustix::process::kill_process_group(group, Signal::KILL).ok();
        }
    }
}
