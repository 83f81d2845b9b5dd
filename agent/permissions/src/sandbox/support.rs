//! Finds out which sandboxes this kernel can provide.
#![allow(unsafe_code)]

use std::fmt;
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use super::{Confinement, Level, Policy, Sandbox, Scratch};

/// The sandboxes of one session. Each is probed when first needed.
#[derive(Debug, Default)]
pub(crate) struct Sandboxes {
    landlock_abi: OnceLock<u32>,
    workspace: OnceLock<Result<(), String>>,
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
            self.start_a_shell(Level::Workspace).map_err(|error| {
                format!(
                    "user namespaces are not available ({error}; see the sysctls user.max_user_namespaces and \
                     kernel.apparmor_restrict_unprivileged_userns, or the container's seccomp profile)"
                )
            })
        };
        self.workspace.get_or_init(probe).clone()
    }

    fn start_a_shell(&self, level: Level) -> Result<(), String> {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", ":"])
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let sandbox = Sandbox {
            level,
            policy: Policy::default(),
            landlock_abi: self.landlock_abi(),
            scratch: Arc::default(),
        };
        let _guard =
            Confinement(Some(Arc::new(sandbox))).apply(&mut command).map_err(|error| error.to_string())?;
        let status = command.status().map_err(|error| error.to_string())?;
        if status.success() { Ok(()) } else { Err(format!("the shell ended with {status}")) }
    }

    pub fn confinement(&self, level: Level, policy: Policy) -> Confinement {
        let scratch = Arc::clone(&self.scratch);
        Confinement(Some(Arc::new(Sandbox { level, policy, landlock_abi: self.landlock_abi(), scratch })))
    }
}

/// Whether each sandbox works here, and if not, why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SandboxSupport {
    pub read_only: Result<(), String>,
    pub workspace: Result<(), String>,
    /// 0 without Landlock.
    pub landlock_abi: u32,
}

/// Starts a shell in each sandbox.
pub fn probe_sandboxes() -> SandboxSupport {
    let sandboxes = Sandboxes::default();
    SandboxSupport {
        read_only: sandboxes.read_only().and_then(|()| sandboxes.start_a_shell(Level::ReadOnly)),
        workspace: sandboxes.workspace(),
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
        if (1..6).contains(&self.landlock_abi) {
            write!(
                f,
                "\nsignals: before Linux 6.12, only programs started before a command are shielded from it"
            )?;
        }
        Ok(())
    }
}
