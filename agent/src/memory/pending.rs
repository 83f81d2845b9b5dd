//! What waiting jobs will plainly do to the notes, for a run that starts before they are done.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::time::SystemTime;

use inboard_protocol::ModelInfo;

use super::forgetting::Withdrawn;
use super::jobs::Job;
use super::redundancy::{contains, supersedes};
use super::small_model::{Forgetting, plain_facts};
use super::words::wording;
use super::{Memory, Note};

/// Oldest first.
#[derive(Debug, Default)]
pub struct Pending(Vec<Said>);

/// What rules make of one job.
#[derive(Debug)]
struct Said {
    at: SystemTime,
    facts: Vec<String>,
    forgotten: Vec<Forgetting>,
}

impl Said {
    fn of(job: &Job, small: bool, withdrawn: &Withdrawn) -> Self {
        // The facts of a job that is half done are in the notes, where they may have been changed since.
        let mut facts = if job.is_half_done() { Vec::new() } else { plain_facts(job, small) };
        facts.retain(|fact| !withdrawn.covers(fact, job.said_at()));
        let mut forgotten = Forgetting::all_in(job);
        forgotten.retain(|request| !job.settled.contains(&request.sentence));
        Self { at: job.said_at(), facts: facts.into_iter().map(String::from).collect(), forgotten }
    }

    fn outdates(&self, fact: &str) -> bool {
        self.forgotten.iter().any(|request| request.names(fact))
            || self.facts.iter().any(|new| supersedes(new, fact) && !contains(fact, new))
    }
}

impl Pending {
    /// The facts that are not in a note yet, oldest first.
    pub fn facts(&self) -> Vec<String> {
        let mut facts: Vec<String> = Vec::new();
        for said in &self.0 {
            facts.retain(|fact| !said.outdates(fact));
            facts.extend_from_slice(&said.facts);
        }
        facts
    }

    /// The note without the facts that have since been withdrawn or corrected, if any are left.
    pub(super) fn sift(&self, note: Note) -> Option<Note> {
        if self.0.is_empty() || note.pinned {
            return Some(note);
        }
        let mut facts = note.facts();
        let count = facts.len();
        facts.retain(|fact| !self.0.iter().any(|said| said.at >= note.modified && said.outdates(fact)));
        match facts.len() {
            0 => None,
            left if left == count => Some(note),
            _ => Some(note.with_only(&facts)),
        }
    }
}

impl Memory {
    /// Of the jobs that wait for this model. Read it before the notes, and no job can slip between the two.
    pub fn pending(&self, info: &ModelInfo) -> Pending {
        self.pending_of(self.jobs_for(info).iter().map(|(_, job)| (job, info.small)))
    }

    /// The plain facts of every model's jobs that no note has yet. Recall uses them already.
    pub fn waiting_facts(&self) -> Vec<String> {
        let mut facts = self.pending_of(self.jobs().iter().map(|(_, job)| (job, job.small))).facts();
        if facts.is_empty() {
            return facts;
        }
        let mut known: HashSet<_> =
            self.notes().iter().flat_map(Note::facts).map(|fact| wording(&fact)).collect();
        facts.retain(|fact| known.insert(wording(fact)));
        facts
    }

    fn pending_of<'a>(&self, jobs: impl Iterator<Item = (&'a Job, bool)>) -> Pending {
        let withdrawn = LazyCell::new(|| self.withdrawn());
        let said = jobs.map(|(job, small)| Said::of(job, small, &withdrawn));
        Pending(said.filter(|said| !said.facts.is_empty() || !said.forgotten.is_empty()).collect())
    }
}
