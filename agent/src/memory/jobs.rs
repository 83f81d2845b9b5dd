//! The queue of turns whose facts are still to be saved.
//!
//! A job's file has only what the user typed. The conversation stays in the process that held it, which
//! locks the file until the job is done. A job that nobody locks goes to whoever has the same model.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime};

use inboard_protocol::{Conversation, Message, ModelInfo, Usage};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::secrets::harmless_sentences;
use super::words::{Words, sentences, words};
use super::{LogEntry, Memory, MemoryError, Note, at, fingerprint, read_json, write_json};
use crate::{atomic, encoding};

const JOB_VERSION: u32 = 2;
const MAX_JOBS: usize = 50;
const MAX_STORED_BYTES: usize = 3000;
pub(super) const JOB_LIFETIME: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    version: u32,
    queued: Timestamp,
    pub attempts: u32,
    model: String,
    /// `None` is this machine. No other server is shown the user's words.
    #[serde(default)]
    server: Option<String>,
    /// For a command that reads the job and has no model to ask.
    #[serde(default)]
    pub small: bool,
    /// No person typed the prompt, so it may come again and again.
    #[serde(default)]
    pub scripted: bool,
    /// The model took the prompt for a task.
    #[serde(default)]
    pub used_tools: bool,
    /// The start of the user's words, without the sentences that hold secrets.
    pub said: String,
    /// Some of the user's words are not in `said`.
    #[serde(default)]
    pub abridged: bool,
    /// The sentences that rules have dealt with, while the others wait for the model.
    #[serde(default)]
    pub settled: Vec<String>,
}

/// A turn that has ended.
#[derive(Debug)]
pub struct Turn {
    /// What the user wrote in it, without attachments.
    pub said: String,
    /// The same for the turn before, which "Forget that" is about.
    pub said_before: String,
    pub conversation: Conversation,
    /// It came from a script or a program.
    pub scripted: bool,
}

/// A job that this process is to do.
#[derive(Debug)]
pub(super) struct Held {
    _lock: File,
    /// `None` for one that another process left.
    pub turn: Option<Arc<Turn>>,
}

/// A job that has not been done yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Waiting {
    pub queued: Timestamp,
    pub model: String,
    pub server: Option<String>,
    /// It names no server, so a model of that name does it anywhere.
    pub any_server: bool,
}

/// The fingerprint of the prompt that a job's file is for.
pub(super) fn prompt_of(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

impl Job {
    pub fn said_at(&self) -> SystemTime {
        self.queued.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    pub fn is_half_done(&self) -> bool {
        !self.settled.is_empty()
    }

    /// Whether a fact has only what rules took from the prompt, which may since have been forgotten or corrected.
    pub fn has_settled(&self, fact: &str) -> bool {
        let settled: Words = self.settled.iter().flat_map(|sentence| words(sentence)).collect();
        self.is_half_done() && words(fact).is_disjoint(&(&words(&self.said) - &settled))
    }

    /// The first format has only the model's name to go by.
    fn is_for_any_server(&self) -> bool {
        self.version == 1
    }

    fn is_for(&self, info: &ModelInfo) -> bool {
        let is_its_server = self.is_for_any_server() || self.server.as_deref() == info.server();
        self.model == info.name && is_its_server
    }
}

impl Memory {
    /// Queues a turn, unless the same words were dealt with before and nothing said since can still undo them.
    pub fn enqueue(&self, info: &ModelInfo, turn: Turn) -> Result<(), MemoryError> {
        if turn.said.is_empty() {
            return Ok(());
        }
        let prompt = fingerprint(&turn.said);
        let path = self.work.join("jobs").join(format!("{prompt}.json"));
        let waiting = read_json::<Job>(&path).filter(|job| job.version <= JOB_VERSION && job.is_for(info));
        let handled = self.handled(&prompt).filter(|handled| !handled.half_done || waiting.is_some());
        // Jobs are looked at before notes, so that none can end unseen between the two.
        let is_overtaken = handled.is_some() && self.may_be_undone(&path, &turn.said);
        if let Some(notes) = handled.and_then(|handled| self.intact_notes(&handled))
            && !self.is_withdrawing(&turn)
        {
            notes.iter().for_each(Note::renew);
            if !is_overtaken {
                return Ok(());
            }
        }
        if waiting.is_some_and(|job| !job.is_half_done() && job.attempts == 0) {
            // Said again, it comes after whatever was said in between.
            let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        } else {
            let stored = Vec::from_iter(harmless_sentences(encoding::head(&turn.said, MAX_STORED_BYTES)));
            let job = Job {
                version: JOB_VERSION,
                queued: Timestamp::now(),
                attempts: 0,
                model: info.name.clone(),
                server: info.server().map(String::from),
                small: info.small,
                scripted: turn.scripted,
                used_tools: turn
                    .conversation
                    .messages
                    .iter()
                    .any(|message| matches!(message, Message::Tool { .. })),
                said: stored.join("\n"),
                abridged: stored.len() < sentences(&turn.said).count(),
                settled: Vec::new(),
            };
            // The command's exit waits for this write.
            let bytes = serde_json::to_vec(&job).map_err(std::io::Error::from);
            bytes.and_then(|bytes| atomic::write_unsynced(&path, &bytes)).map_err(at(&path))?;
            self.held().remove(&path);
        }
        self.hold(&path, Some(turn));
        self.trim_queue();
        Ok(())
    }

    /// Most prompts tell nothing, while one that is half done is known to be about facts.
    fn trim_queue(&self) {
        let mut files = self.job_files();
        let excess = files.len().saturating_sub(MAX_JOBS);
        if excess > 0 {
            // The newest always gets its chance.
            files.pop();
            files.sort_by_cached_key(|path| read_json::<Job>(path).is_some_and(|job| job.is_half_done()));
            files[..excess]
                .iter()
                .for_each(|path| self.drop_job(path, "dropped: too many jobs were waiting"));
        }
    }

    /// Whether the job's prompt has come again since it was read, and may now follow one that undoes it.
    pub(super) fn is_due_again(&self, path: &Path, job: &Job) -> bool {
        job.attempts == 0
            && fs::metadata(path).and_then(|file| file.modified()).is_ok_and(|time| time > job.said_at())
            && self.may_be_undone(path, &job.said)
    }

    /// Whether another job may undo what was `said`. One that only repeats notes on other things does not
    /// count, or two scripts would keep each other's jobs going.
    fn may_be_undone(&self, path: &Path, said: &str) -> bool {
        let told = words(said);
        self.job_files().iter().filter(|other| *other != path).any(|other| {
            let handled = self.handled(prompt_of(other)).filter(|handled| !handled.half_done);
            let repeated = handled.and_then(|handled| self.intact_notes(&handled));
            let is_related = |fact: String| !words(&fact).is_disjoint(&told);
            repeated.is_none_or(|notes| notes.iter().flat_map(Note::facts).any(is_related))
        })
    }

    pub fn has_jobs(&self) -> bool {
        !self.job_files().is_empty()
    }

    pub fn waiting(&self) -> Vec<Waiting> {
        let jobs = self.job_files().into_iter().filter_map(|path| read_json::<Job>(&path));
        let waiting = |job: Job| Waiting {
            any_server: job.is_for_any_server(),
            queued: job.queued,
            model: job.model,
            server: job.server,
        };
        jobs.map(waiting).collect()
    }

    /// Rewrites a job's file, and leaves it its place in the queue.
    pub(super) fn put_back(&self, path: &Path, job: &Job) -> Result<(), MemoryError> {
        let place = fs::metadata(path).and_then(|file| file.modified()).map_err(at(path))?;
        write_json(path, job)?;
        File::open(path).and_then(|file| file.set_modified(place)).map_err(at(path))
    }

    pub(super) fn jobs_for(&self, info: &ModelInfo) -> Vec<(PathBuf, Job)> {
        self.jobs().into_iter().filter(|(_, job)| job.is_for(info)).collect()
    }

    /// Oldest first. On the way it drops those that can never be done.
    pub(super) fn jobs(&self) -> Vec<(PathBuf, Job)> {
        let mut jobs = Vec::new();
        for path in self.job_files() {
            match read_json::<Job>(&path) {
                None => self.drop_job(&path, "dropped: the job's file could not be read"),
                Some(job) if job.queued.duration_until(Timestamp::now()) > JOB_LIFETIME => {
                    self.drop_job(&path, "dropped: it waited for 30 days");
                }
                Some(mut job) if job.version <= JOB_VERSION => {
                    // Until a retry rewrites it, the file's time is when the prompt was last said.
                    let written = fs::metadata(&path)
                        .and_then(|file| file.modified())
                        .ok()
                        .filter(|_| job.attempts == 0);
                    job.queued = written.and_then(|time| time.try_into().ok()).unwrap_or(job.queued);
                    jobs.push((path, job));
                }
                Some(_) => {}
            }
        }
        self.held().retain(|path, _| path.exists());
        jobs
    }

    /// Whether the job is this process's, which it becomes if it is nobody's.
    pub(super) fn hold(&self, path: &Path, turn: Option<Turn>) -> bool {
        let mut held = self.held();
        if !held.contains_key(path)
            && let Some(lock) = File::open(path).ok().filter(|file| file.try_lock().is_ok() && path.exists())
        {
            held.insert(path.to_owned(), Held { _lock: lock, turn: turn.map(Arc::new) });
        }
        held.contains_key(path)
    }

    pub(super) fn held(&self) -> MutexGuard<'_, HashMap<PathBuf, Held>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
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
}
