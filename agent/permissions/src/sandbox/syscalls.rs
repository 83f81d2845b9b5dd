//! The seccomp filter: closes what Landlock leaves open.

use std::collections::BTreeMap;

use libc::{c_int, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp as Op, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

use super::Level;

// Newer than the libc crate's tables, and the same on every architecture.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_OPEN_TREE_ATTR: c_long = 467;
const SYS_FILE_SETATTR: c_long = 469;
const FS_IOC_FSSETXATTR: u64 = 0x401c_5820;

/// Ways round the other checks, and the kernel's store of credentials.
const ALWAYS: &[c_long] = &[
    libc::SYS_io_uring_setup,
    libc::SYS_open_by_handle_at,
    libc::SYS_mount_setattr,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
];

/// Landlock does not cover a file's metadata. With namespaces, read-only mounts do.
const METADATA: &[c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    SYS_SETXATTRAT,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    SYS_REMOVEXATTRAT,
    SYS_FILE_SETATTR,
    libc::SYS_truncate,
];

#[cfg(target_arch = "x86_64")]
const OLD_METADATA: &[c_long] = &[
    libc::SYS_chmod,
    libc::SYS_chown,
    libc::SYS_lchown,
    libc::SYS_utime,
    libc::SYS_utimes,
    libc::SYS_futimesat,
];
#[cfg(not(target_arch = "x86_64"))]
const OLD_METADATA: &[c_long] = &[];

/// Other programs' shared memory and queues. With namespaces, the command has its own.
const SHARED_IPC: &[c_long] = &[
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
];

/// Each takes a process id first.
const SIGNALS: &[c_long] = &[
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_pidfd_open,
];

fn when(conditions: &[(u8, Op, u64)]) -> Result<SeccompRule, BackendError> {
    let condition = |(index, op, value): &(u8, Op, u64)| {
        SeccompCondition::new(*index, SeccompCmpArgLen::Dword, op.clone(), *value)
    };
    SeccompRule::new(conditions.iter().map(condition).collect::<Result<_, _>>()?)
}

pub(super) fn filter(level: Level, landlock_abi: u32) -> Result<BpfProgram, BackendError> {
    let mut refused: Vec<c_long> = ALWAYS.to_vec();
    let mut requests = vec![libc::TIOCSTI, libc::TIOCLINUX];
    if level != Level::Workspace {
        refused.extend(SHARED_IPC);
    }
    if level == Level::ReadOnly {
        refused.extend(METADATA.iter().chain(OLD_METADATA));
        requests.extend([libc::FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR as libc::Ioctl]);
    }
    let mut rules: BTreeMap<c_long, Vec<SeccompRule>> =
        refused.into_iter().map(|call| (call, Vec::new())).collect();
    let requests = requests.into_iter().map(|request| when(&[(1, Op::Eq, u64::from(request as u32))]));
    rules.insert(libc::SYS_ioctl, requests.collect::<Result<_, _>>()?);

    // Netlink is how `ip` and `ss` ask the kernel; without capabilities it changes nothing.
    let mut families: Vec<c_int> = vec![libc::AF_NETLINK];
    if level == Level::Workspace {
        families.extend([libc::AF_INET, libc::AF_INET6]);
    }
    if landlock_abi >= 9 {
        families.push(libc::AF_UNIX);
    } else {
        // One end of a datagram pair can still send to any socket by name. SOCK_RAW means the same here.
        let datagram =
            [libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| when(&[(1, Op::MaskedEq(0xf), kind as u64)]));
        rules.insert(libc::SYS_socketpair, datagram.into_iter().collect::<Result<_, _>>()?);
    }
    let other_family: Vec<_> = families.into_iter().map(|family| (0, Op::Ne, family as u64)).collect();
    rules.insert(libc::SYS_socket, vec![when(&other_family)?]);

    if landlock_abi < 3 && level != Level::Workspace {
        // Before Linux 6.2, Landlock lets a file that is opened for reading be emptied.
        let mask = (libc::O_ACCMODE | libc::O_TRUNC) as u64;
        let empties =
            |index| when(&[(index, Op::MaskedEq(mask), libc::O_TRUNC as u64)]).map(|rule| vec![rule]);
        rules.insert(libc::SYS_openat, empties(2)?);
        #[cfg(target_arch = "x86_64")]
        rules.insert(libc::SYS_open, empties(1)?);
    }
    if landlock_abi < 6
        && let Some(newest) = newest_process()
    {
        // Before Linux 6.12, Landlock does not confine signals. Process ids rise until they wrap round,
        // so refusing those up to the newest, and their groups, spares the programs already running.
        let process = when(&[(0, Op::Ge, 1), (0, Op::Le, newest.into())])?;
        let group = when(&[(0, Op::Ge, newest.wrapping_neg().into())])?;
        rules.extend(SIGNALS.iter().map(|&call| (call, vec![process.clone(), group.clone()])));
    }

    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?;
    Ok(without_x32().into_iter().chain(BpfProgram::try_from(filter)?).collect())
}

fn newest_process() -> Option<u32> {
    std::fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().nth(4)?.parse().ok()
}

/// The x32 interface offers the same calls under other numbers, which a list of refusals would miss.
fn without_x32() -> [sock_filter; 3] {
    const X32_BIT: u32 = 0x4000_0000;
    let instruction = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_BIT),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ]
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
    use std::process::{Command, Stdio};

    use rustix::fs::{Mode, OFlags};
    use rustix::process::{Pid, test_kill_process};

    use super::*;

    #[test]
    fn the_filter_makes_up_for_an_old_landlock() {
        let folder = tempfile::tempdir().unwrap();
        let (file, socket) = (folder.path().join("file"), folder.path().join("socket"));
        std::fs::write(&file, "kept").unwrap();
        let _listener = UnixListener::bind(&socket).unwrap();
        let mut earlier = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let (pid, program) = (Pid::from_child(&earlier), filter(Level::ReadOnly, 1).unwrap());

        // A filter holds for one thread and its children.
        let confined = || {
            seccompiler::apply_filter(&program).unwrap();
            assert!(rustix::fs::open(&file, OFlags::RDONLY | OFlags::TRUNC, Mode::empty()).is_err());
            assert!(UnixStream::connect(&socket).is_err() && UnixDatagram::pair().is_err());
            assert!(test_kill_process(pid).is_err());
            assert!(UnixStream::pair().is_ok());
            assert!(Command::new("sh").args(["-c", "kill -0 $$"]).status().unwrap().success());
        };
        std::thread::scope(|scope| scope.spawn(confined).join().unwrap());
        assert!(earlier.wait().unwrap().success());
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "kept");
    }
}
