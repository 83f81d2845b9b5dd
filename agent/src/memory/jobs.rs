//! The queue of turns whose facts are still to be saved, and the worker that empties it.

use std::collections::VecDeque;
use std::fs::{self, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use inboard_protocol::{ChatError, ChatModel, Conversation, ModelInfo, Usage};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::store::open_private;
use super::{LogEntry, Memory, MemoryError, Note, at, extractor, fingerprint, read_json, write_json};
use crate::atomic;

const JOB_VERSION: u32 = 1;
const MAX_JOBS: usize = 50;
const MAX_ATTEMPTS: u32 = 3;
const JOB_LIFETIME: SignedDuration = SignedDuration::from_hours(30 * 24);
const JOB_TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
const REMEMBERED_PROMPTS: usize = 1000;
const LOCK_POLL: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    version: u32,
    queued: Timestamp,
    attempts: u32,
    /// No other model is shown the conversation: it might be on another machine.
    model: String,
    /// What the user wrote in this turn, without attachments.
    pub said: String,
    pub conversation: Conversation,
}

/// A job that has not been done yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Waiting {
    pub queued: Timestamp,
    pub model: String,
}

/// A prompt that has been through the extractor, and the notes that came of it.
#[derive(Serialize, Deserialize)]
struct Handled {
    prompt: String,
    /// Each note's id and the fingerprint of its file.
    notes: Vec<(String, String)>,
}

impl Memory {
    /// Puts a finished turn on disk, unless the same words were dealt with before.
    pub fn enqueue(&self, model: &str, said: &str, conversation: Conversation) -> Result<(), MemoryError> {
        if said.is_empty() {
            return Ok(());
        }
        if let Some(notes) = self.notes_from(said) {
            notes.iter().for_each(Note::renew);
            return Ok(());
        }
        let (model, said) = (model.to_owned(), said.to_owned());
        let path = self.work.join("jobs").join(format!("{}.json", fingerprint(&said)));
        let job =
            Job { version: JOB_VERSION, queued: Timestamp::now(), attempts: 0, model, said, conversation };
        // The command's exit waits for this write.
        let bytes = serde_json::to_vec(&job).map_err(std::io::Error::from);
        bytes.and_then(|bytes| atomic::write_unsynced(&path, &bytes)).map_err(at(&path))?;
        for oldest in self.job_files().iter().rev().skip(MAX_JOBS) {
            self.drop_job(oldest, "dropped: too many jobs were waiting");
        }
        Ok(())
    }

    pub fn has_jobs(&self) -> bool {
        !self.job_files().is_empty()
    }

    pub fn waiting(&self) -> Vec<Waiting> {
        let jobs = self.job_files().into_iter().filter_map(|path| read_json::<Job>(&path));
        jobs.map(|job| Waiting { queued: job.queued, model: job.model }).collect()
    }

    /// Does the waiting jobs, then tidies if `dream` allows it and it is due. Dropping this at any
    /// point loses nothing. Gives what it logged.
    pub async fn work(&self, model: &dyn ChatModel, dream: bool) -> Result<Vec<LogEntry>, MemoryError> {
        let mut entries = Vec::new();
        if !self.has_jobs() {
            return Ok(entries);
        }
        let info = model.info().await?;
        let lock_path = self.work.join("worker.lock");
        let lock = open_private(&lock_path)?;
        while let Err(error) = lock.try_lock() {
            match error {
                TryLockError::WouldBlock if !self.has_jobs() => return Ok(entries),
                TryLockError::WouldBlock => tokio::time::sleep(LOCK_POLL).await,
                TryLockError::Error(error) => return Err(at(&lock_path)(error)),
            }
        }
        for path in self.job_files() {
            match read_json::<Job>(&path) {
                None => self.drop_job(&path, "dropped: the job's file could not be read"),
                Some(job) if job.queued.duration_until(Timestamp::now()) > JOB_LIFETIME => {
                    self.drop_job(&path, "dropped: it waited for 30 days");
                }
                Some(job) if job.version > JOB_VERSION || job.model != info.name => {}
                Some(job) => entries.push(self.do_job(model, &info, &path, job).await?),
            }
        }
        if dream {
            entries.extend(self.dream_if_due(model, &info).await);
        }
        Ok(entries)
    }

    async fn do_job(
        &self,
        model: &dyn ChatModel,
        info: &ModelInfo,
        path: &Path,
        mut job: Job,
    ) -> Result<LogEntry, MemoryError> {
        let (started, mut usage) = (Instant::now(), Usage::default());
        let result = if self.was_handled(&job.said) {
            Ok(extractor::Report::default())
        } else {
            let extraction =
                tokio::time::timeout(JOB_TIME_LIMIT, self.extract(model, info, &job, &mut usage));
            extraction
                .await
                .unwrap_or_else(|_| Err(ChatError::Failed("the model took too long".into()).into()))
        };
        job.attempts += 1;
        let retry = result.is_err() && job.attempts < MAX_ATTEMPTS;
        let (changes, outcome) = match result {
            Ok(report) => {
                // A request to forget must work again when there is again something to forget.
                if report.changes == 0 || !report.kept.is_empty() {
                    self.mark_handled(&job.said, &report.kept)?;
                }
                (report.changes, report.outcome())
            }
            Err(error) if retry => (0, format!("failed, and will be tried again: {error}")),
            Err(error) => (0, format!("failed {MAX_ATTEMPTS} times, and was dropped: {error}")),
        };
        if retry {
            write_json(path, &job)?;
        } else {
            let _ = fs::remove_file(path);
        }
        let entry = LogEntry::new("extract", started, usage, changes, outcome);
        self.record(&entry);
        Ok(entry)
    }

    fn drop_job(&self, path: &Path, outcome: &str) {
        if fs::remove_file(path).is_ok() {
            self.record(&LogEntry::new("extract", Instant::now(), Usage::default(), 0, outcome.into()));
        }
    }

    /// Oldest first, so that a correction comes after what it corrects.
    fn job_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.work.join("jobs")).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries
            .filter(|entry| entry.path().extension().is_some_and(|extension| extension == "json"))
            .map(|entry| (entry.metadata().and_then(|metadata| metadata.modified()).ok(), entry.path()))
            .collect();
        files.sort();
        files.into_iter().map(|(_, path)| path).collect()
    }

    fn handled(&self) -> VecDeque<Handled> {
        read_json(&self.work.join("handled.json")).unwrap_or_default()
    }

    /// Words that are said again count again only if their notes have since been changed or removed.
    fn was_handled(&self, said: &str) -> bool {
        self.notes_from(said).is_some()
    }

    fn notes_from(&self, said: &str) -> Option<Vec<Note>> {
        let prompt = fingerprint(said);
        let intact = |(id, source): &(String, String)| {
            self.note(id).filter(|note| fingerprint(&note.source) == *source)
        };
        self.handled().iter().find(|handled| handled.prompt == prompt)?.notes.iter().map(intact).collect()
    }

    fn mark_handled(&self, said: &str, ids: &[String]) -> Result<(), MemoryError> {
        if self.was_handled(said) {
            return Ok(());
        }
        let (prompt, mut handled) = (fingerprint(said), self.handled());
        let notes =
            ids.iter().filter_map(|id| Some((id.clone(), fingerprint(&self.note(id)?.source)))).collect();
        handled.retain(|other| other.prompt != prompt);
        handled.push_front(Handled { prompt, notes });
        handled.truncate(REMEMBERED_PROMPTS);
        write_json(&self.work.join("handled.json"), &handled)
    }
}
