//! Keeps a few files from a command that is otherwise unconfined, where there are no namespaces for a seal.
//!
//! Landlock only grants, so all that lies beside the files and beside their folders is granted. No entry can
//! then be made or removed in those folders themselves.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Sandbox, SandboxError, SandboxGuard, access, child, environment};
use crate::paths::resolve;

pub(super) fn apply(sandbox: &Sandbox, command: &mut Command) -> Result<SandboxGuard, SandboxError> {
    if sandbox.landlock_abi == 0 {
        return Err(SandboxError::InputExposed);
    }
    let files = named(&sandbox.policy.guarded);
    let temp = resolve(environment::value_of(command, "TMPDIR").unwrap_or("/tmp".into()).as_ref());
    // Before the rules, which grant only what exists.
    let scratch =
        files.iter().any(|file| file.starts_with(&temp)).then(|| sandbox.scratch.get()).transpose()?;
    if let Some(scratch) = &scratch {
        command.env("TMPDIR", scratch.path());
    }
    child::fence_before_exec(command, access::writes_beside(&files).map_err(io::Error::other)?);
    Ok(SandboxGuard { _scratch: scratch, ..SandboxGuard::default() })
}

/// A pipe without a name has no path but in /proc, where Landlock closes other processes' descriptors.
pub(super) fn named(files: &[PathBuf]) -> BTreeSet<&Path> {
    files.iter().map(PathBuf::as_path).filter(|file| !file.starts_with("/proc")).collect()
}
