//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::process::ExitCode;

use rustix::process::{Pid, Signal};

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn ensure_one_thread() -> io::Result<()> {
    if std::fs::read_dir("/proc/self/task")?.count() > 1 {
        return Err(io::Error::other("a thread was started too early"));
    }
    Ok(())
}

pub fn set_variables(names: &[&str], value: &str) -> io::Result<()> {
    ensure_one_thread()?;
    for name in names {
        // SAFETY: this is the only thread, so nothing reads the environment meanwhile.
        unsafe { std::env::set_var(name, value) };
    }
    Ok(())
}

/// The child's id in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    ensure_one_thread()?;
    // SAFETY: this is the only thread, so the child inherits no lock that another holds.
    checked(unsafe { libc::fork() }).map(Pid::from_raw)
}

/// Makes the descriptor `target` lead where `source` does.
pub fn redirect(target: RawFd, source: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: `target` stays open throughout, so whoever owns it still holds a valid descriptor.
    checked(unsafe { libc::dup2(source.as_raw_fd(), target) }).map(drop)
}

/// A copy of a descriptor that the caller passed in, which the programs that we start no longer inherit.
pub fn adopt(fd: RawFd) -> io::Result<File> {
    // SAFETY: this only reads a flag, and fails for a number that is not open.
    let flags = checked(unsafe { libc::fcntl(fd, libc::F_GETFD) })?;
    // All of our own are marked so, and nothing that came through an exec can be.
    if flags & libc::FD_CLOEXEC != 0 {
        return Err(io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: it is open, and nothing in this process owns it or will close it.
    let inherited = unsafe { BorrowedFd::borrow_raw(fd) };
    rustix::io::fcntl_setfd(inherited, rustix::io::FdFlags::CLOEXEC)?;
    Ok(inherited.try_clone_to_owned()?.into())
}

/// Sets the action for `signal`, if one is given, and returns the one before.
fn swap_action(signal: Signal, new: Option<&libc::sigaction>) -> libc::sigaction {
    let mut old = default_action();
    // SAFETY: both pointers are valid, and `new` is the default action or one that the kernel gave us.
    unsafe {
        libc::sigaction(signal.as_raw(), new.map_or(std::ptr::null(), std::ptr::from_ref), &raw mut old)
    };
    old
}

fn default_action() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and means SIG_DFL.
    unsafe { std::mem::zeroed() }
}

/// As under `nohup`, or in the background of a script.
pub fn is_ignored(signal: Signal) -> bool {
    swap_action(signal, None).sa_sigaction == libc::SIG_IGN
}

/// Does what `signal` would do with no handler. For a stop, it returns once the process continues.
pub fn act_by_default(signal: Signal) {
    let handler = swap_action(signal, Some(&default_action()));
    // SAFETY: the default action runs none of our code.
    unsafe { libc::raise(signal.as_raw()) };
    swap_action(signal, Some(&handler));
}

/// Shells end a loop or a script only if the command really died by the signal. Process 1 of a
/// container cannot, and gets the code that says the same.
pub fn die_by(signal: Signal) -> ExitCode {
    act_by_default(signal);
    exit_code(signal).into()
}

pub fn exit_code(signal: Signal) -> u8 {
    u8::try_from(128 + signal.as_raw()).unwrap_or(u8::MAX)
}
