//! Hooks: the user's own commands, run at fixed points of a session.

mod config;
mod outcome;
#[cfg(test)]
mod tests;

use std::io;
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio_util::task::TaskTracker;

use self::config::Hook;
pub(crate) use self::config::HookEvent;
pub(crate) use self::outcome::{Outcome, Permission};
use crate::child::{Group, Surroundings};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// How long output may go on after a hook has exited, because something that it started holds the pipe.
const DRAIN: Duration = Duration::from_millis(250);
const PROJECT_VARIABLES: [&str; 3] = ["QWEN_PROJECT_DIR", "CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR"];

#[derive(Default)]
pub(crate) struct Hooks {
    hooks: Vec<Hook>,
    /// The `async` ones that are still running.
    pub background: TaskTracker,
    pub warnings: Vec<String>,
}

struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Hooks {
    /// `subject` is what matchers are compared with: a tool's name, a source or a reason.
    pub fn watch(&self, event: HookEvent, subject: &str) -> bool {
        self.hooks.iter().any(|hook| hook.applies(event, subject))
    }

    /// Runs them in order until one blocks. Each sees the tool input as the one before left it.
    pub async fn fire(
        &self,
        event: HookEvent,
        subject: &str,
        mut input: Value,
        place: Surroundings<'_>,
    ) -> Outcome {
        let mut outcome = Outcome::default();
        for hook in self.hooks.iter().filter(|hook| hook.applies(event, subject)) {
            let mut command = place.command("bash");
            command.args(["-c", "--", &hook.command]);
            command.envs(PROJECT_VARIABLES.map(|name| (name, place.directory))).envs(&hook.env);
            let running = tokio::time::timeout(hook.timeout, run(command, format!("{input}\n")));
            if hook.in_background {
                self.background.spawn(running);
                continue;
            }
            let failure = match running.await {
                Ok(Ok(ran)) => outcome.add(event, &ran).err(),
                Ok(Err(error)) => Some(format!("could not start: {error}")),
                Err(_) => Some(format!("was stopped after {} s", hook.timeout.as_secs_f64())),
            };
            outcome
                .messages
                .extend(failure.map(|why| format!("the {} hook `{}` {why}", event.name(), hook.name)));
            if outcome.blocked.is_some() {
                break;
            }
            if let Some(updated) = &outcome.updated_input {
                input["tool_input"] = updated.clone();
            }
        }
        outcome
    }
}

/// Dropping this kills the hook and what it has started.
async fn run(mut command: Command, input: String) -> io::Result<Ran> {
    let (mut group, mut stdin, stdout, stderr) = Group::spawn(&mut command)?;
    let (mut out, mut err) = (Vec::new(), Vec::new());
    let status = {
        // A hook need not read its input.
        let write = async move { stdin.write_all(input.as_bytes()).await.ok() };
        let mut talk = std::pin::pin!(futures::future::join3(
            write,
            collect(stdout, &mut out),
            collect(stderr, &mut err)
        ));
        tokio::select! {
            _ = &mut talk => group.0.wait().await?,
            status = group.0.wait() => {
                tokio::time::timeout(DRAIN, talk).await.ok();
                status?
            }
        }
    };
    let text = |bytes: &[u8]| crate::encoding::decode(bytes).0.trim().to_owned();
    Ok(Ran { code: status.code(), stdout: text(&out), stderr: text(&err) })
}

async fn collect(pipe: impl AsyncRead + Unpin, kept: &mut Vec<u8>) -> io::Result<u64> {
    let mut head = pipe.take(MAX_OUTPUT_BYTES);
    while head.read_buf(kept).await? > 0 {}
    tokio::io::copy(&mut head.into_inner(), &mut tokio::io::sink()).await
}
