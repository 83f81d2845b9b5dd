//! Doing the waiting jobs, at times when nobody waits for the model.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use inboard_protocol::{ChatError, ChatModel, ModelInfo, Usage};

use super::extractor::Report;
use super::jobs::{Job, prompt_of};
use super::store::open_private;
use super::{LogEntry, Memory, MemoryError, fingerprint, write_json};

const MAX_ATTEMPTS: u32 = 3;
const JOB_TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
const POLL: Duration = Duration::from_millis(50);
/// A script starts its next run sooner than this.
const LULL: Duration = Duration::from_millis(400);
/// How long a job gives way to turns, or to another process's older job.
const PATIENCE: Duration = Duration::from_secs(5 * 60);

impl Memory {
    /// Does the waiting jobs, then tidies if `dream` allows it and it is due. Dropping this at any
    /// point loses nothing. Gives what it logged.
    pub async fn work(&self, model: &dyn ChatModel, dream: bool) -> Result<Vec<LogEntry>, MemoryError> {
        let _working = self.working.lock().await;
        let mut entries = Vec::new();
        if !self.has_jobs() {
            return Ok(entries);
        }
        let info = model.info().await?;
        let (started, mut tried) = (Instant::now(), HashSet::new());
        loop {
            let mut jobs = self.jobs_for(&info);
            jobs.retain(|(path, job)| !tried.contains(&(path.clone(), job.said_at())));
            let Some(place) = jobs.iter().position(|(path, _)| self.hold(path, None)) else { break };
            if place > 0 && started.elapsed() < PATIENCE {
                tokio::time::sleep(POLL * place as u32).await;
                continue;
            }
            let (path, job) = jobs.swap_remove(place);
            tried.insert((path.clone(), job.said_at()));
            entries.push(self.do_job(model, &info, &path, job).await?);
        }
        if dream {
            entries.extend(self.dream_if_due(model, &info).await);
        }
        Ok(entries)
    }

    /// Keeps [`Self::await_lull`] waiting, in any process, for as long as the file is open.
    pub fn mark_turn(&self, info: &ModelInfo) -> Option<File> {
        self.turns_file(info).filter(|file| file.try_lock_shared().is_ok())
    }

    /// Waits until no turn has used this model's server for a moment. An engine must finish the chunk that
    /// it is reading before it turns to a more urgent request, and a remote server knows no urgency at all.
    pub async fn await_lull(&self, info: &ModelInfo) {
        let (started, mut busy) = (Instant::now(), Instant::now());
        for (path, _) in self.jobs_for(info) {
            self.hold(&path, None);
        }
        let has_work = || self.held().keys().any(|path| path.exists());
        while busy.elapsed() < LULL && started.elapsed() < PATIENCE && has_work() {
            tokio::time::sleep(POLL).await;
            if self.turns_file(info).is_some_and(|file| file.try_lock().is_err()) {
                busy = Instant::now();
            }
        }
    }

    fn turns_file(&self, info: &ModelInfo) -> Option<File> {
        open_private(&self.turns.join(fingerprint(info.server().unwrap_or_default()))).ok()
    }

    /// Does what rules can do of earlier runs' jobs, for a run that has no time to spare on the model. It blocks.
    pub fn save_plain_facts(&self, info: &ModelInfo) -> Result<(), MemoryError> {
        let _working = self.working.blocking_lock();
        self.jobs_for(info).into_iter().try_for_each(|(path, job)| self.do_by_rules(&path, job, info.small))
    }

    fn do_by_rules(&self, path: &Path, mut job: Job, small: bool) -> Result<(), MemoryError> {
        if job.is_half_done() {
            return Ok(());
        }
        let (started, reading) = (Instant::now(), self.plain_reading(&job, small));
        let covered = reading.covered.clone();
        // A small model would be asked about nothing else.
        let is_whole = small || reading.covers_all_of(&job);
        if !is_whole && covered.is_empty() || self.held().contains_key(path) || !self.hold(path, None) {
            return Ok(());
        }
        match self.apply_plain(prompt_of(path), &job, reading) {
            Ok(report) if !is_whole => {
                if !self.is_due_again(path, &job) {
                    job.settled = covered;
                }
                self.leave_rest(path, &job, report, started)
            }
            result => self.conclude(path, job, result, started, Usage::default()).map(drop),
        }
    }

    fn leave_rest(
        &self,
        path: &Path,
        job: &Job,
        mut report: Report,
        started: Instant,
    ) -> Result<(), MemoryError> {
        self.mark_half_handled(prompt_of(path), &report.kept)?;
        self.put_back(path, job)?;
        report.left("left the rest of the prompt to the model");
        self.record(&LogEntry::new("extract", started, Usage::default(), report.changes, report.outcome("")));
        self.held().remove(path);
        Ok(())
    }

    async fn do_job(
        &self,
        model: &dyn ChatModel,
        info: &ModelInfo,
        path: &Path,
        job: Job,
    ) -> Result<LogEntry, MemoryError> {
        let (started, mut usage) = (Instant::now(), Usage::default());
        let turn = self.held().get(path).and_then(|held| held.turn.clone());
        let extraction = self.extract(model, info, prompt_of(path), &job, turn.as_deref(), &mut usage);
        let result = tokio::time::timeout(JOB_TIME_LIMIT, extraction).await;
        let result =
            result.unwrap_or_else(|_| Err(ChatError::Failed("the model took too long".into()).into()));
        self.conclude(path, job, result, started, usage)
    }

    fn conclude(
        &self,
        path: &Path,
        mut job: Job,
        result: Result<Report, MemoryError>,
        started: Instant,
        usage: Usage,
    ) -> Result<LogEntry, MemoryError> {
        let is_due_again = self.is_due_again(path, &job);
        job.attempts += 1;
        let retry = result.is_err() && job.attempts < MAX_ATTEMPTS;
        let (changes, outcome) = match result {
            Ok(report) => {
                // A request to forget must work again when there is again something to forget.
                if report.changes == 0 || !report.kept.is_empty() || job.is_half_done() {
                    self.mark_handled(prompt_of(path), &job, &report.kept)?;
                }
                (report.changes, report.outcome("nothing to save"))
            }
            Err(error) if retry => (0, format!("failed, and will be tried again: {error}")),
            Err(error) => (0, format!("failed {MAX_ATTEMPTS} times, and was dropped: {error}")),
        };
        let entry = LogEntry::new("extract", started, usage, changes, outcome);
        match (is_due_again, retry) {
            (true, _) => {}
            (false, true) => write_json(path, &job)?,
            (false, false) => drop(fs::remove_file(path)),
        }
        self.record(&entry);
        self.held().remove(path);
        Ok(entry)
    }
}
