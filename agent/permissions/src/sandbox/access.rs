//! The Landlock rules: which files a command can open.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetError, Scope, make_bitflags,
};
use rustix::fs::{Mode, OFlags};

use super::Policy;
use crate::paths;

/// Other devices stay closed: a disk would give away every file, and a terminal the user's keys.
const DEVICES: [&str; 9] = ["null", "zero", "full", "random", "urandom", "tty", "dxg", "kfd", "dri"];

pub(super) const DEVICE_ACCESS: BitFlags<AccessFs> =
    make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | IoctlDev});

/// Making device nodes and reaching other programs' sockets are granted nowhere.
pub(super) const WRITE_ACCESS: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    ReadFile | WriteFile | Truncate | Refer | RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym
});

/// Rights that this kernel lacks are left out; the seccomp filter makes up for them.
pub(super) fn ruleset(policy: &Policy, temp: &Path) -> Result<RulesetCreated, RulesetError> {
    // Names stay visible everywhere, and running a program takes reading it.
    let handled = AccessFs::from_all(ABI::V9) & !(AccessFs::ReadDir | AccessFs::Execute);
    let mut ruleset = Ruleset::default()
        .handle_access(handled)?
        .scope(Scope::AbstractUnixSocket | Scope::Signal)?
        .create()?;

    let is_reachable =
        |path: &&PathBuf| rustix::fs::access(*path, rustix::fs::Access::READ_OK).is_ok() || path.is_dir();
    let mut hidden: BTreeSet<&Path> =
        policy.hidden.iter().filter(is_reachable).map(PathBuf::as_path).collect();
    hidden.insert(Path::new("/dev"));
    let mut readable = policy.revealed.clone();
    readable.extend(["/dev/shm", "/dev/kmsg"].map(PathBuf::from));
    everything_but(Path::new("/"), &hidden, &mut readable);

    let is_device = |name: &str| DEVICES.contains(&name) || name.starts_with("nvidia");
    let devices =
        paths::entries(Path::new("/dev")).filter(|entry| entry.file_name().to_str().is_some_and(is_device));
    let grants = (readable.into_iter().map(|path| (path, AccessFs::ReadFile.into())))
        .chain(devices.map(|entry| (entry.path(), DEVICE_ACCESS)))
        .chain(policy.writable.iter().cloned().chain([temp.to_owned()]).map(|path| (path, WRITE_ACCESS)));
    allow_paths(&mut ruleset, grants)?;
    Ok(ruleset)
}

/// Restricts only writing, and grants that for all but the files and the folders above them.
pub(super) fn writes_beside(files: &BTreeSet<&Path>) -> Result<RulesetCreated, RulesetError> {
    let writing = AccessFs::from_write(ABI::V3);
    let mut ruleset = Ruleset::default().handle_access(writing)?.create()?;
    let mut beside = Vec::new();
    if files.is_empty() {
        beside.push("/".into());
    } else {
        everything_but(Path::new("/"), files, &mut beside);
    }
    allow_paths(&mut ruleset, beside.into_iter().map(|path| (path, writing)))?;
    Ok(ruleset)
}

fn allow_paths(
    ruleset: &mut RulesetCreated,
    grants: impl Iterator<Item = (PathBuf, BitFlags<AccessFs>)>,
) -> Result<(), RulesetError> {
    for (path, access) in grants {
        // What cannot be opened, or has just vanished, simply stays closed.
        if let Ok(file) =
            rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW, Mode::empty())
        {
            allow(ruleset, file, access)?;
        }
    }
    Ok(())
}

pub(super) fn allow(
    ruleset: &mut RulesetCreated,
    file: impl AsFd,
    access: BitFlags<AccessFs>,
) -> Result<(), RulesetError> {
    ruleset.add_rule(PathBeneath::new(file, access)).map(drop)
}

/// Landlock can only grant, so a path is hidden by granting everything beside it and beside its ancestors.
fn everything_but(folder: &Path, hidden: &BTreeSet<&Path>, granted: &mut Vec<PathBuf>) {
    if hidden.contains(folder) {
        return;
    }
    let below = hidden.iter().filter_map(|path| path.strip_prefix(folder).ok()?.iter().next());
    let on_the_way: BTreeSet<_> = below.collect();
    let beside = paths::entries(folder).filter(|entry| {
        !on_the_way.contains(entry.file_name().as_os_str())
            && entry.file_type().is_ok_and(|kind| !kind.is_symlink())
    });
    granted.extend(beside.map(|entry| entry.path()));
    on_the_way.into_iter().for_each(|name| everything_but(&folder.join(name), hidden, granted));
}
