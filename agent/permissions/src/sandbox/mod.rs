//! Has the kernel hold a command to the gate's decision.
//!
//! Everything is prepared in the parent. The child only makes system calls between fork and exec, so the
//! command keeps its own process id and needs no helper program.

mod access;
mod child;
mod environment;
mod explain;
mod fence;
mod mounts;
mod placeholder;
mod seal;
mod support;
mod syscalls;

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};

use mounts::Mounts;
use placeholder::Placeholders;
use seal::Seal;
use support::Network;
pub(crate) use support::Sandboxes;
pub use support::{SandboxSupport, probe_sandboxes};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SandboxKind {
    None,
    ReadOnly,
    Workspace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    /// Only `guarded` is kept from the command, by mounts.
    Seal,
    /// The same by Landlock, which also keeps it from changing what the folders above them hold.
    Fence,
    /// No help from the kernel; only secret-looking variables are left out.
    Environment,
    /// Landlock and seccomp.
    ReadOnly,
    /// The same with writable folders. Nothing within them is guarded, so this is only for known effects.
    KnownWrites,
    /// The same in namespaces, with mounts that guard and hide, and a private loopback.
    Workspace,
}

/// Paths have their symlinks resolved, except that a link may stand for itself.
#[derive(Debug, Default)]
pub(crate) struct Policy {
    pub writable: Vec<PathBuf>,
    /// Unreadable.
    pub hidden: Vec<PathBuf>,
    /// Readable although within `hidden`.
    pub revealed: Vec<PathBuf>,
    /// Read-only although within `writable`, whether or not they exist.
    pub guarded: Vec<PathBuf>,
    /// Removed afterwards if the command created them. For files that no placeholder can stand in for.
    pub swept: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("could not prepare the sandbox: {0}")]
    Prepare(#[from] io::Error),
    #[error(
        "it could write Dual Output's input, and this kernel has neither user namespaces nor Landlock to \
         prevent that. The user can run it with `!`, or start Inboard without an input file"
    )]
    InputExposed,
}

/// A private temporary folder, made on first use.
#[derive(Debug, Default)]
struct Scratch(Mutex<Option<Arc<TempDir>>>);

impl Scratch {
    fn get(&self) -> io::Result<Arc<TempDir>> {
        use std::os::unix::fs::PermissionsExt;
        let mut folder = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(existing) = folder.as_ref().filter(|folder| folder.path().exists()) {
            return Ok(Arc::clone(existing));
        }
        let owner_only = std::fs::Permissions::from_mode(0o700);
        let made = tempfile::Builder::new().prefix("inboard-").permissions(owner_only).tempdir()?;
        Ok(Arc::clone(folder.insert(Arc::new(made))))
    }
}

#[derive(Debug)]
struct Sandbox {
    level: Level,
    policy: Policy,
    landlock_abi: u32,
    scratch: Arc<Scratch>,
    /// The network to join in the workspace sandbox; a new one if `None`.
    network: Option<Arc<Network>>,
}

/// How a command is to be confined. The default is not at all.
#[derive(Clone, Debug, Default)]
pub struct Confinement(Option<Arc<Sandbox>>);

/// Keeps what a running command needs, and tidies up when dropped.
#[derive(Debug, Default)]
pub struct SandboxGuard {
    _scratch: Option<Arc<TempDir>>,
    _placeholders: Placeholders,
}

impl Confinement {
    pub fn none() -> Self {
        Self::default()
    }

    pub fn kind(&self) -> SandboxKind {
        match self.0.as_ref().map(|sandbox| sandbox.level) {
            None | Some(Level::Seal | Level::Fence | Level::Environment) => SandboxKind::None,
            Some(Level::ReadOnly) => SandboxKind::ReadOnly,
            Some(Level::KnownWrites | Level::Workspace) => SandboxKind::Workspace,
        }
    }

    /// Confines `command`, for one spawn. Call it after setting the environment and any other `pre_exec`
    /// hook, and keep the guard until the command has ended.
    pub fn apply(&self, command: &mut Command) -> Result<SandboxGuard, SandboxError> {
        let Some(sandbox) = &self.0 else { return Ok(SandboxGuard::default()) };
        if sandbox.level == Level::Seal {
            let scratch = Scratch::default().get()?;
            child::seal_before_exec(command, Seal::plan(&sandbox.policy.guarded, scratch.path())?);
            return Ok(SandboxGuard { _scratch: Some(scratch), ..SandboxGuard::default() });
        }
        if sandbox.level == Level::Fence {
            return fence::apply(sandbox, command);
        }
        environment::remove_secrets(command);
        if sandbox.level == Level::Environment {
            return Ok(SandboxGuard::default());
        }
        // Commands that may write share a temporary folder, so that one can leave a file for the next.
        let scratch =
            if sandbox.level == Level::ReadOnly { Scratch::default().get() } else { sandbox.scratch.get() }?;
        let temp = scratch.path().canonicalize()?;
        // Without this, `git status` tries to refresh the index.
        command.env("TMPDIR", &temp).env("GIT_OPTIONAL_LOCKS", "0");
        environment::keep_vim_from_home(command);
        if sandbox.level == Level::Workspace {
            environment::move_scratch_files(command, &temp);
        }

        let mut placeholders = Placeholders::default();
        let mounts = match sandbox.level {
            Level::Workspace => Some(Mounts::plan(&sandbox.policy, &temp, &mut placeholders)?),
            _ => None,
        };
        let ruleset = access::ruleset(&sandbox.policy, &temp).map_err(io::Error::other)?;
        let filter = syscalls::filter(sandbox.level, sandbox.landlock_abi).map_err(io::Error::other)?;
        child::enter_before_exec(command, mounts, sandbox.network.clone(), ruleset, filter);
        Ok(SandboxGuard { _scratch: Some(scratch), _placeholders: placeholders })
    }

    /// For a command that ended with 0, as `make 2>&1 | tail` does whatever became of `make`.
    pub fn explain_masked_failure(&self, command: &str, output: &str) -> Option<String> {
        let sandbox = self.0.as_deref().filter(|_| command.contains(['|', ';', '\n']))?;
        match sandbox.level {
            Level::Workspace => explain::masked_failure(sandbox, command, output),
            Level::Fence => explain::fence_failure(sandbox, command, output),
            // A command that only reads may well be showing a log.
            _ => None,
        }
    }

    /// For a command that failed: what to tell the model and the user, if the sandbox probably caused it.
    pub fn explain_failure(&self, command: &str, output: &str) -> Option<String> {
        let sandbox = self.0.as_deref()?;
        match sandbox.level {
            Level::Seal => explain::seal_failure(command, output),
            Level::Fence => explain::fence_failure(sandbox, command, output),
            Level::Environment => None,
            _ => explain::failure(sandbox, command, output),
        }
    }
}
