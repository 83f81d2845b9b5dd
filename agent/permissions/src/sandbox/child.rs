//! What the child does between fork and exec. Nothing here allocates or takes a lock.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use landlock::{AccessFs, BitFlags, RulesetCreated, RulesetStatus};
use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::net::{AddressFamily, SocketType};
use rustix::thread::{self, CapabilitySet, UnshareFlags};
use seccompiler::BpfProgram;

use super::access::{self, DEVICE_ACCESS, WRITE_ACCESS};
use super::mounts::{Cover, Mounts};
use super::seal::Seal;
use super::support::Network;

pub(super) fn enter_before_exec(
    command: &mut Command,
    mounts: Option<Mounts>,
    network: Option<Arc<Network>>,
    ruleset: RulesetCreated,
    filter: BpfProgram,
) {
    let identity = Identity::ours();
    let mut clones = Vec::with_capacity(mounts.as_ref().map_or(0, |mounts| mounts.writable.len()));
    let mut ruleset = Some(ruleset);
    let enter = move || {
        let mut ruleset = ruleset.take().ok_or(io::ErrorKind::InvalidInput)?;
        if let Some(mounts) = &mounts {
            match &network {
                Some(network) => join(network)?,
                None => create_network(&identity)?,
            }
            unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC)?;
            arrange(mounts, &mut clones, &mut ruleset)?;
        }
        allow_standard_streams(&mut ruleset);
        close_other_descriptors()?;
        drop_capabilities(mounts.as_ref().is_some_and(Mounts::hides_a_folder))?;
        enforce(ruleset)?;
        seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error())
    };
    // SAFETY: the hook only makes system calls, on memory that was allocated before the fork.
    unsafe { command.pre_exec(enter) };
}

pub(super) fn seal_before_exec(command: &mut Command, seal: Seal) {
    let identity = Identity::ours();
    let mut clones = Vec::with_capacity(seal.tops.len());
    let enter = move || {
        // Either way, /proc no longer leads to the descriptors and mounts of the processes outside.
        if identity.is_root {
            unshare(UnshareFlags::NEWNS)?;
            drop_tracing()?;
        } else {
            unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
            map_identity(&identity)?;
        }
        mount::mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        for (copy, original) in &seal.copies {
            attach(clone_tree(copy)?, original)?;
        }
        seal.covers.iter().try_for_each(|(path, how)| cover(path, *how))?;
        // A mount point cannot be renamed even when it is out of sight. In sight, each would be a boundary
        // that no file can be renamed or linked across, so the tree as it was goes on top of them.
        for top in &seal.tops {
            clones.push(clone_tree(top)?);
        }
        seal.pinned.iter().try_for_each(|folder| cover(folder, Cover::HideFolder))?;
        clones.drain(..).zip(&seal.tops).try_for_each(|(clone, top)| attach(clone, top))?;
        close_other_descriptors()?;
        enter_directory_again()
    };
    // SAFETY: the hook only makes system calls, on memory that was allocated before the fork.
    unsafe { command.pre_exec(enter) };
}

pub(super) fn fence_before_exec(command: &mut Command, ruleset: RulesetCreated) {
    let mut ruleset = Some(ruleset);
    let enter = move || {
        close_other_descriptors()?;
        enforce(ruleset.take().ok_or(io::ErrorKind::InvalidInput)?)
    };
    // SAFETY: the hook only makes system calls, on memory that was allocated before the fork.
    unsafe { command.pre_exec(enter) };
}

fn enforce(ruleset: RulesetCreated) -> io::Result<()> {
    match ruleset.restrict_self().map_err(|_| io::Error::last_os_error())?.ruleset {
        RulesetStatus::NotEnforced => Err(io::Error::from_raw_os_error(libc::ENOSYS)),
        _ => Ok(()),
    }
}

/// The command can still trace its own children.
fn drop_tracing() -> io::Result<()> {
    thread::remove_capability_from_bounding_set(CapabilitySet::SYS_PTRACE)?;
    let mut sets = thread::capabilities(None)?;
    sets.inheritable -= CapabilitySet::SYS_PTRACE;
    Ok(thread::set_capabilities(None, sets)?)
}

struct Identity {
    is_root: bool,
    users: String,
    groups: String,
}

impl Identity {
    fn ours() -> Self {
        let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        Self { is_root: user == 0, users: format!("{user} {user} 1"), groups: format!("{group} {group} 1") }
    }
}

fn checked(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: no caller unshares the table of file descriptors, and the child has one thread.
    Ok(unsafe { thread::unshare_unsafe(flags) }?)
}

fn join(network: &Network) -> io::Result<()> {
    for namespace in network.owner.iter().chain([&network.namespace]) {
        thread::move_into_link_name_space(namespace.as_fd(), None)?;
    }
    Ok(())
}

fn create_network(identity: &Identity) -> io::Result<()> {
    // In a user namespace, root would lose its access to other users' files.
    if !identity.is_root || unshare(UnshareFlags::NEWNET).is_err() {
        unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNET)?;
        map_identity(identity)?;
    }
    raise_loopback()
}

fn map_identity(identity: &Identity) -> io::Result<()> {
    let maps = [
        (c"/proc/self/setgroups", "deny"),
        (c"/proc/self/uid_map", &identity.users),
        (c"/proc/self/gid_map", &identity.groups),
    ];
    for (file, text) in maps {
        rustix::io::write(
            rustix::fs::open(file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
            text.as_bytes(),
        )?;
    }
    Ok(())
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short },
    };
    request.ifr_name[..2].copy_from_slice(&[b'l', b'o'].map(|byte| byte as libc::c_char));
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request) }.into())
}

fn arrange(mounts: &Mounts, clones: &mut Vec<OwnedFd>, ruleset: &mut RulesetCreated) -> io::Result<()> {
    mount::mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    for folder in &mounts.writable {
        clones.push(clone_tree(folder)?);
    }
    set_attributes(CWD, c"/", libc::MOUNT_ATTR_RDONLY)?;
    for (clone, folder) in clones.drain(..).zip(&mounts.writable) {
        attach(clone, folder)?;
    }
    mounts.covers.iter().try_for_each(|(path, how)| cover(path, *how))?;
    // Terminals and shared memory of its own. Most commands need neither, so they may be missing.
    if mount::mount(c"devpts", c"/dev/pts", c"devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=666")
        .is_ok()
    {
        allow_path(ruleset, c"/dev/pts", DEVICE_ACCESS);
        allow_path(ruleset, c"/dev/ptmx", DEVICE_ACCESS);
    }
    let plain = MountFlags::NOSUID | MountFlags::NODEV;
    if mounts.private_shm && mount::mount(c"tmpfs", c"/dev/shm", c"tmpfs", plain, None).is_ok() {
        allow_path(ruleset, c"/dev/shm", WRITE_ACCESS);
    }
    enter_directory_again()
}

fn cover(path: &CStr, how: Cover) -> io::Result<()> {
    let (source, attributes) = match how {
        Cover::Pin => (path, 0),
        Cover::ReadOnly => (path, libc::MOUNT_ATTR_RDONLY),
        // Opening it then fails, even for root, where an empty file would pass for the real one.
        Cover::HideFile => (c"/dev/null", libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV),
        Cover::HideFolder => {
            return Ok(mount::mount(c"hidden", path, c"tmpfs", MountFlags::RDONLY, c"mode=000")?);
        }
    };
    let clone = clone_tree(source)?;
    set_attributes(clone.as_fd(), c"", attributes)?;
    attach(clone, path)
}

/// The working directory is still the one beneath the new mounts.
fn enter_directory_again() -> io::Result<()> {
    let mut directory = [0_u8; libc::PATH_MAX as usize];
    // SAFETY: the kernel writes at most the given length.
    checked(unsafe { libc::syscall(libc::SYS_getcwd, directory.as_mut_ptr(), directory.len()) })?;
    let directory = CStr::from_bytes_until_nul(&directory).map_err(|_| io::ErrorKind::InvalidData)?;
    Ok(rustix::process::chdir(directory)?)
}

fn clone_tree(path: &CStr) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    Ok(mount::open_tree(CWD, path, flags)?)
}

fn attach(tree: OwnedFd, path: &CStr) -> io::Result<()> {
    Ok(mount::move_mount(tree, c"", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// For a mount and all below it.
fn set_attributes(from: BorrowedFd, path: &CStr, attributes: u64) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_RECURSIVE | libc::AT_EMPTY_PATH;
    // SAFETY: the path is NUL-terminated, and the size is that of the structure passed.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            from.as_raw_fd(),
            path.as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    })
}

fn allow_path(ruleset: &mut RulesetCreated, path: &CStr, rights: BitFlags<AccessFs>) {
    if let Ok(file) = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
        access::allow(ruleset, file, rights).ok();
    }
}

/// `> /dev/stderr` opens the terminal or log anew. Pipes need no rule.
fn allow_standard_streams(ruleset: &mut RulesetCreated) {
    for stream in [rustix::stdio::stdout(), rustix::stdio::stderr()] {
        let kind = rustix::fs::fstat(stream).map(|status| FileType::from_raw_mode(status.st_mode));
        if matches!(kind, Ok(FileType::CharacterDevice | FileType::RegularFile)) {
            access::allow(ruleset, stream, DEVICE_ACCESS).ok();
        }
    }
}

/// Landlock checks a file when it is opened, so one that we inherited, such as `--json-fd`, would be writable.
fn close_other_descriptors() -> io::Result<()> {
    // SAFETY: this only marks descriptors, so none that is in use before the exec is closed.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })
}

/// Root keeps its reach over files, as far as Landlock lets it, and nothing else. With that reach a hidden
/// folder would look empty, and `git commit -a` would record its files as deleted.
fn drop_capabilities(all: bool) -> io::Result<()> {
    let over_files = CapabilitySet::DAC_OVERRIDE
        | CapabilitySet::DAC_READ_SEARCH
        | CapabilitySet::FOWNER
        | CapabilitySet::CHOWN;
    let kept = if all { CapabilitySet::empty() } else { over_files };
    let mut sets = thread::capabilities(None)?;
    sets.effective &= kept;
    sets.permitted &= kept;
    sets.inheritable = CapabilitySet::empty();
    Ok(thread::set_capabilities(None, sets)?)
}
