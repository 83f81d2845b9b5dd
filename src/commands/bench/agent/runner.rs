//! Runs a job as users do: one `inboard -p` process for each prompt.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use inboard_protocol::Effort;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::job::{Job, Step};
use super::sample::{Record, Sample, Watcher};
use super::scratch::Scratch;
use super::{Case, Start, Switch, check};
use crate::model::ScriptedReply;

/// Edits stay in the workspace, and commands in its sandbox. Whatever would need a person is refused.
const PERMISSIONS: [&str; 4] = ["--approval-mode", "auto-edit", "--allowed-tools", "run_shell_command"];
const MEMORY_POLL: Duration = Duration::from_millis(50);

pub struct Runner {
    pub scratch: Scratch,
    model_flags: Vec<String>,
    live: bool,
    /// For each prompt, and for the memory work after a job.
    time_limit: Duration,
    /// The fixed prompt that the model read last. A server may keep no other.
    warmed: Option<(Effort, Switch)>,
    has_answered: bool,
    /// As the runs name it.
    pub model_name: String,
}

impl Runner {
    pub fn new(scratch: Scratch, model_flags: Vec<String>, live: bool, time_limit: Duration) -> Self {
        let (warmed, has_answered, model_name) = Default::default();
        Self { scratch, model_flags, live, time_limit, warmed, has_answered, model_name }
    }

    pub async fn measure(&mut self, case: Case, job: &Job) -> anyhow::Result<Sample> {
        self.scratch.set_memory(case.memory == Switch::On)?;
        if case.start == Start::Cold {
            self.scratch.cool().await?;
        }
        let prompt = (case.effort, case.memory);
        if self.warmed.replace(prompt) != Some(prompt) && case.start == Start::Warm {
            self.warm_up(case).await?;
        }

        let workspace = self.scratch.folder("work")?;
        job.furnish(&workspace)?;
        let (mut sample, mut record) = (Sample::default(), Record::default());
        for (index, step) in job.steps.iter().enumerate() {
            let mut command = self.command(case, step, &workspace)?;
            let watcher = self.watch(command.args((index > 0).then_some("--continue"))).await?;
            sample += &watcher.sample;
            record += watcher.record;
            sample.failure = watcher.outcome.and_then(Result::err);
            if !self.live && watcher.refused_calls > 0 {
                sample.failure = Some("a scripted call was refused; see `inboard doctor`".into());
            }
            if sample.failure.is_some() {
                break;
            }
        }
        sample.tokens.memory = self.memory_work(case, &workspace).await?;
        if sample.failure.is_none() {
            sample.failure = check::failure(job, &self.scratch, &workspace, &record, self.live).await?;
        }
        Ok(sample)
    }

    /// Loads the model and has it read the fixed prompt, but nothing of any job.
    async fn warm_up(&mut self, case: Case) -> anyhow::Result<()> {
        let workspace = self.scratch.folder("work")?;
        let step = Step { prompt: "Say hello.".into(), replies: vec![ScriptedReply::text("Hello.", 2)] };
        let mut command = self.command(case, &step, &workspace)?;
        self.watch(command.args(["--max-session-turns", "1"]).env("QWEN_CODE_MAX_OUTPUT_TOKENS", "16"))
            .await?;
        self.memory_work(case, &workspace).await.map(drop)
    }

    fn command(&self, case: Case, step: &Step, workspace: &Path) -> anyhow::Result<Command> {
        let mut command = self.scratch.inboard(workspace)?;
        command.args(["-p", &step.prompt, "-o", "stream-json", "--effort", &case.effort.to_string()]);
        command.args(["--max-wall-time", &self.time_limit.as_secs().to_string()]);
        command.args(PERMISSIONS).args(&self.model_flags);
        if !self.live {
            let script = self.scratch.folder("script")?.join("replies.json");
            fs::write(&script, step.script(workspace)?)?;
            command.arg("--replay").arg(script);
        }
        Ok(command)
    }

    /// Fails when there is no model to measure, which is not the same as a job that it did not solve.
    async fn watch(&mut self, command: &mut Command) -> anyhow::Result<Watcher> {
        let started = Instant::now();
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(child.stdout.take().context("the run has no output")?).lines();
        let mut watcher = Watcher::default();
        let follow = async {
            while let Some(line) = lines.next_line().await? {
                let object: Value = serde_json::from_str(&line)?;
                if let Some(name) = object["model"].as_str() {
                    name.clone_into(&mut self.model_name);
                }
                watcher.see(&object, started.elapsed());
            }
            anyhow::Ok(())
        };
        let (followed, ended) = tokio::join!(follow, child.wait_with_output());
        watcher.exited(started.elapsed());
        let ended = followed.and(ended.map_err(Into::into))?;
        match &watcher.outcome {
            None => bail!(
                "a run gave no result ({}): {}",
                ended.status,
                String::from_utf8_lossy(&ended.stderr).trim()
            ),
            Some(Err(why)) if watcher.answered_requests == 0 && !self.has_answered => bail!("{why}"),
            Some(_) => self.has_answered = true,
        }
        Ok(watcher)
    }

    /// Waits for it, so that it does not run into the next job, and gives its tokens.
    async fn memory_work(&self, case: Case, workspace: &Path) -> anyhow::Result<u64> {
        if case.memory == Switch::Off {
            return Ok(0);
        }
        let (started, mut was_over) = (Instant::now(), false);
        loop {
            let printed = self.scratch.inboard(workspace)?.args(["memory", "log", "--json"]).output().await?;
            let log: Value = serde_json::from_slice(&printed.stdout).context("cannot read the memory log")?;
            let list = |name| log[name].as_array().map_or(&[][..], Vec::as_slice);
            let (done, waiting) = (list("jobs"), list("waiting").len());
            // A job that failed waits for a later run.
            let has_failed =
                |job: &&Value| job["outcome"].as_str().is_some_and(|text| text.starts_with("failed"));
            let is_over = done.iter().rev().take_while(has_failed).count() >= waiting;
            // A job is logged just after it has left the queue, so one look is not enough.
            if is_over && was_over || started.elapsed() > self.time_limit {
                let counts = done.iter().flat_map(|job| [&job["read_tokens"], &job["written_tokens"]]);
                return Ok(counts.filter_map(Value::as_u64).sum());
            }
            was_over = is_over;
            tokio::time::sleep(MEMORY_POLL).await;
        }
    }
}
