//! A command's processes, and the descriptor that they write to.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use inboard_permissions::{Confinement, SandboxGuard};
use portable_pty::{PtySize, native_pty_system};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use rustix::termios::Winsize;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{self, SignalKind};

use super::ShellError;
use super::terminal::Size;
use super::watchdog::{Watch, Watchdog};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl std::fmt::Display for Exit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(formatter, "Exit Code: {code}"),
            Self::Signal(signal) => write!(formatter, "Killed by Signal: {signal}"),
        }
    }
}

/// Both ends of a pipe or a pseudo-terminal.
pub(super) struct Channel {
    ours: OwnedFd,
    theirs: OwnedFd,
    terminal: bool,
}

impl Channel {
    pub fn pipe() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self { ours: reader.into(), theirs: writer.into(), terminal: false })
    }

    /// portable-pty cannot run a sandbox's hook before exec, so it only opens the pair.
    pub fn terminal(size: Size) -> io::Result<Self> {
        let size = PtySize { cols: size.columns, rows: size.rows, ..PtySize::default() };
        let pair = native_pty_system().openpty(size).map_err(io::Error::other)?;
        let (master, name) =
            pair.master.as_raw_fd().zip(pair.master.tty_name()).ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: `pair` keeps the descriptor open until this function returns.
        let ours = unsafe { BorrowedFd::borrow_raw(master) }.try_clone_to_owned()?;
        let theirs = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(name)?;
        Ok(Self { ours, theirs: theirs.into(), terminal: true })
    }

    pub fn is_terminal(&self) -> bool {
        self.terminal
    }
}

/// Starts the command in a new session, with none of our descriptors but its standard three.
pub(super) fn detach(command: &mut Command) {
    let hook = || {
        rustix::process::setsid()?;
        // SAFETY: this only sets a flag on descriptors. Kernels before 5.11 refuse, and then the child
        // inherits what we inherited ourselves.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        Ok(())
    };
    // SAFETY: the hook makes system calls only.
    unsafe { command.pre_exec(hook) };
}

/// The shell is not reaped until this is dropped. Until then no other process can be given its id,
/// so signals to its group and session cannot go astray.
pub(super) struct Process {
    pid: Pid,
    pub io: AsyncFd<OwnedFd>,
    child_signals: unix::Signal,
    watch: Option<Arc<Watch>>,
    _sandbox: SandboxGuard,
}

impl Process {
    pub fn spawn(
        mut command: Command,
        channel: Channel,
        confinement: &Confinement,
        watchdog: Arc<Watchdog>,
    ) -> Result<Self, ShellError> {
        let Channel { ours, theirs, terminal } = channel;
        rustix::io::ioctl_fionbio(&ours, true).map_err(io::Error::from)?;
        // SAFETY: the `AsyncFd` owns the descriptor, which is never swapped for another.
        let io = unsafe { AsyncFd::register(ours) }.map_err(io::Error::from)?;
        command.stdin(if terminal { theirs.try_clone()?.into() } else { Stdio::null() });
        command.stdout(theirs.try_clone()?).stderr(theirs);
        detach(&mut command);
        let watch = Arc::new(Watch::new(watchdog));
        let child_watch = watch.clone();
        let hook = move || {
            if terminal {
                rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
                // SAFETY: no handler is installed. The shell's exit would otherwise hang up on `job &`.
                unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
            }
            child_watch.enlist_this_process()
        };
        // SAFETY: the hook makes system calls and formats numbers on the stack; it neither allocates nor locks.
        unsafe { command.pre_exec(hook) };
        let sandbox = confinement.apply(&mut command)?;
        let child_signals = unix::signal(SignalKind::child())?;
        let pid = Pid::from_child(&command.spawn()?);
        Ok(Self { pid, io, child_signals, watch: Some(watch), _sandbox: sandbox })
    }

    /// Waits for the shell itself, and gives the output descriptor to wait on meanwhile.
    pub fn split(&mut self) -> (impl Future<Output = Exit>, &AsyncFd<OwnedFd>) {
        let (pid, signals) = (self.pid, &mut self.child_signals);
        let exit = async move {
            loop {
                if let Some(exit) = exit_of(pid) {
                    return exit;
                }
                signals.recv().await;
            }
        };
        (exit, &self.io)
    }

    pub fn is_alive(&self) -> bool {
        exit_of(self.pid).is_none() || !self.groups().is_empty()
    }

    pub fn signal(&self, signal: Signal) {
        let mut groups = self.groups();
        groups.push(self.pid.as_raw_pid());
        groups.sort_unstable();
        groups.dedup();
        for group in groups.into_iter().filter_map(Pid::from_raw) {
            let _ = rustix::process::kill_process_group(group, signal);
        }
    }

    pub fn resize(&self, size: Size) {
        let size = Winsize { ws_col: size.columns, ws_row: size.rows, ws_xpixel: 0, ws_ypixel: 0 };
        let _ = rustix::termios::tcsetwinsize(&self.io, size);
    }

    /// The group of each living process in the command's session. `timeout` and job control make new groups.
    fn groups(&self) -> Vec<i32> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok())
            // SAFETY: getsid takes and returns plain numbers. (rustix's cannot return a kernel thread's 0.)
            .filter(|&pid| unsafe { libc::getsid(pid) } == self.pid.as_raw_pid())
            .filter_map(|pid| {
                let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
                let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
                let mut fields = after_name.split_whitespace();
                fields.next().filter(|&state| state != "Z")?;
                fields.nth(1)?.parse().ok()
            })
            .collect()
    }
}

fn exit_of(pid: Pid) -> Option<Exit> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    match rustix::process::waitid(WaitId::Pid(pid), options) {
        Ok(None) => None,
        Ok(Some(status)) => {
            status.exit_status().map(Exit::Code).or(status.terminating_signal().map(Exit::Signal))
        }
        Err(_) => Some(Exit::Code(-1)),
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let pid = self.pid;
        let exited = exit_of(pid).is_some();
        self.signal(Signal::KILL);
        self.watch = None;
        let reap = move || {
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
        };
        // A process stuck in the kernel can take any time to die.
        if exited {
            reap();
        } else {
            let _ = std::thread::Builder::new().spawn(reap);
        }
    }
}
