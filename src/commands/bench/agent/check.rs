//! Whether a job was solved.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use inboard_agent::settings::Policy;
use inboard_permissions::{Action, Confinement, Decision, Gate, SHELL_TOOL, SandboxKind};
use rustix::process::{Pid, Signal, kill_process_group};

use super::job::Job;
use super::sample::Record;
use super::scratch::Scratch;

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// A check may run code that the model wrote, so it gets the sandbox of a command that only reads.
pub fn sandbox(scratch: &Scratch, workspace: &Path, live: bool) -> anyhow::Result<Confinement> {
    let gate = Gate::new(scratch.settings(workspace)?.gate_config(&Policy::default(), true)?);
    let action =
        Action::Shell { command: "ls".into(), directory: workspace.to_owned(), leave_sandbox: false };
    match gate.decide(SHELL_TOOL, &action) {
        Decision::Allow(confinement) if !live || confinement.kind() == SandboxKind::ReadOnly => {
            Ok(confinement)
        }
        _ => bail!(
            "a live model needs the read-only sandbox, which is missing here; see `inboard doctor`, or use --replay"
        ),
    }
}

/// Why the job was not solved, if it was not.
pub async fn failure(
    job: &Job,
    scratch: &Scratch,
    workspace: &Path,
    record: &Record,
    live: bool,
) -> anyhow::Result<Option<String>> {
    if let Some(path) = job.damaged_file(workspace) {
        return Ok(Some(format!("{path} was changed")));
    }
    let folder = scratch.folder("record")?;
    for (name, text) in
        [("answer", &record.answer), ("commands", &record.commands), ("output", &record.output)]
    {
        fs::write(folder.join(name), text)?;
    }
    let mut command = std::process::Command::new("bash");
    command.args(["-c", job.check]).current_dir(workspace).process_group(0);
    command.env("RECORD", folder).env("MODE", if live { "live" } else { "replay" });
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let _sandbox = sandbox(scratch, workspace, live)?.apply(&mut command)?;
    let child = tokio::process::Command::from(command).spawn().context("cannot run bash")?;
    let _group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let Ok(ended) = tokio::time::timeout(TIME_LIMIT, child.wait_with_output()).await else {
        return Ok(Some("the check did not end".into()));
    };
    let ended = ended?;
    Ok((!ended.status.success()).then(|| String::from_utf8_lossy(&ended.stdout).trim().to_owned()))
}

/// Ends whatever a check has left running.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}
