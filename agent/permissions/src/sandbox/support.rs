//! Finds out which sandboxes this kernel can provide.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use super::{Confinement, Level, Policy, Sandbox, Scratch};

/// A network namespace with only a loopback. A session's commands share it, so that one can talk to a server
/// that another has started.
#[derive(Debug)]
pub(super) struct Network {
    pub namespace: File,
    /// The user namespace that owns it, unless that is ours.
    pub owner: Option<File>,
}

impl Network {
    fn of(shell: &Child) -> io::Result<Self> {
        let theirs = |name| format!("/proc/{}/ns/{name}", shell.id());
        let is_ours = fs::read_link(theirs("user"))? == fs::read_link("/proc/self/ns/user")?;
        let owner = (!is_ours).then(|| File::open(theirs("user"))).transpose()?;
        Ok(Self { namespace: File::open(theirs("net"))?, owner })
    }
}

/// The sandboxes of one session. Each is probed when first needed.
#[derive(Debug, Default)]
pub(crate) struct Sandboxes {
    landlock_abi: OnceLock<u32>,
    workspace: OnceLock<Result<Arc<Network>, String>>,
    seal: OnceLock<Result<(), String>>,
    scratch: Arc<Scratch>,
}

impl Sandboxes {
    fn landlock_abi(&self) -> u32 {
        const ASK_VERSION: u32 = 1;
        *self.landlock_abi.get_or_init(|| {
            // SAFETY: with this flag the kernel reads no memory and creates nothing.
            let version =
                unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, ASK_VERSION) };
            version.try_into().unwrap_or(0)
        })
    }

    pub fn read_only(&self) -> Result<(), String> {
        match self.landlock_abi() {
            0 => Err("Landlock is off (it needs Linux 5.13, with landlock in the kernel's lsm= list)".into()),
            _ => Ok(()),
        }
    }

    /// Security modules can allow a namespace and then refuse its use, so only a real start tells.
    pub fn workspace(&self) -> Result<(), String> {
        self.read_only()?;
        let probe = || {
            self.with_a_shell(Level::Workspace, Policy::default(), Network::of)
                .map(Arc::new)
                .map_err(no_namespaces)
        };
        self.workspace.get_or_init(probe).clone().map(drop)
    }

    pub fn seal(&self) -> Result<(), String> {
        let probe = || {
            let file = tempfile::NamedTempFile::new()?;
            let policy = Policy { guarded: vec![file.path().canonicalize()?], ..Policy::default() };
            self.with_a_shell(Level::Seal, policy, |_| Ok(()))
        };
        self.seal.get_or_init(|| probe().map_err(no_namespaces)).clone()
    }

    fn with_a_shell<T>(
        &self,
        level: Level,
        policy: Policy,
        inspect: impl FnOnce(&Child) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "read line"]).current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let landlock_abi = self.landlock_abi();
        let sandbox = Sandbox { level, policy, landlock_abi, scratch: Arc::default(), network: None };
        let _guard = Confinement(Some(Arc::new(sandbox))).apply(&mut command).map_err(io::Error::other)?;
        let mut shell = command.spawn()?;
        let found = inspect(&shell);
        shell.kill()?;
        shell.wait()?;
        found
    }

    pub fn confinement(&self, level: Level, policy: Policy) -> Confinement {
        let (scratch, landlock_abi) = (Arc::clone(&self.scratch), self.landlock_abi());
        let network = self.workspace.get().cloned().and_then(Result::ok);
        Confinement(Some(Arc::new(Sandbox { level, policy, landlock_abi, scratch, network })))
    }
}

fn no_namespaces(error: io::Error) -> String {
    format!(
        "user namespaces are not available ({error}; see the sysctls user.max_user_namespaces and \
         kernel.apparmor_restrict_unprivileged_userns, or the container's seccomp profile)"
    )
}

/// Whether each sandbox works here, and if not, why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SandboxSupport {
    pub read_only: Result<(), String>,
    pub workspace: Result<(), String>,
    /// Whether Dual Output's files can be kept from commands outside the sandboxes by mounts, which hinder them least.
    pub seal: Result<(), String>,
    /// 0 without Landlock.
    pub landlock_abi: u32,
}

/// Starts a shell in each sandbox.
pub fn probe_sandboxes() -> SandboxSupport {
    let sandboxes = Sandboxes::default();
    let start = |()| {
        sandboxes
            .with_a_shell(Level::ReadOnly, Policy::default(), |_| Ok(()))
            .map_err(|error| error.to_string())
    };
    SandboxSupport {
        read_only: sandboxes.read_only().and_then(start),
        workspace: sandboxes.workspace(),
        seal: sandboxes.seal(),
        landlock_abi: sandboxes.landlock_abi(),
    }
}

impl fmt::Display for SandboxSupport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.read_only {
            Ok(()) => writeln!(f, "read-only sandbox: works (Landlock ABI {})", self.landlock_abi),
            Err(why) => {
                writeln!(f, "read-only sandbox: missing, so commands proved read-only run unconfined: {why}")
            }
        }?;
        match &self.workspace {
            Ok(()) => write!(f, "workspace sandbox: works"),
            Err(why) => {
                write!(f, "workspace sandbox: missing, so auto mode asks before other commands: {why}")
            }
        }?;
        if self.seal.is_err() {
            let limit = match self.landlock_abi {
                0 => "commands whose effects are not known do not run",
                _ => {
                    "scripts can make nothing beside its files or above them; keep those in $XDG_RUNTIME_DIR"
                }
            };
            write!(f, "\nDual Output: with an input file, {limit}")?;
        }
        if (1..6).contains(&self.landlock_abi) {
            write!(
                f,
                "\nsignals: before Linux 6.12, only programs started before a command are shielded from it"
            )?;
        }
        Ok(())
    }
}
