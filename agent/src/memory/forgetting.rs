//! Forgetting at the user's command, also what a job has yet to save.

use std::collections::BTreeSet;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::jobs::JOB_LIFETIME;
use super::words::words;
use super::{Memory, MemoryError, fingerprint, read_json, write_json};

const FILE: &str = "withdrawn.json";

#[derive(Debug)]
pub struct Forgotten {
    /// `None` for a fact that was in no note yet.
    pub id: Option<String>,
    pub description: String,
}

/// The facts that were forgotten while jobs waited.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Withdrawn(Vec<Withdrawal>);

#[derive(Debug, Serialize, Deserialize)]
struct Withdrawal {
    at: Timestamp,
    /// Fingerprints, since the words themselves are to be gone.
    words: BTreeSet<String>,
}

fn fingerprints(fact: &str) -> BTreeSet<String> {
    words(fact).iter().map(|word| fingerprint(word)).collect()
}

impl Withdrawn {
    /// Whether the user has forgotten this fact since saying it, in these words or in a few more or fewer.
    pub fn covers(&self, fact: &str, said_at: SystemTime) -> bool {
        let is_later =
            |withdrawal: &&Withdrawal| SystemTime::try_from(withdrawal.at).is_ok_and(|at| at >= said_at);
        self.0.iter().filter(is_later).any(|Withdrawal { words: gone, .. }| {
            let told = fingerprints(fact);
            gone.is_subset(&told) && 2 * gone.len() >= told.len() || told.is_subset(gone)
        })
    }
}

impl Memory {
    pub fn forget(&self, query: &str) -> Result<Forgotten, MemoryError> {
        self.change(|writer| match self.find(query) {
            Ok(note) => {
                self.withdraw(&note.facts())?;
                writer.remove(&note)?;
                self.erase_history(&note)?;
                Ok(Forgotten { id: Some(note.id), description: note.description })
            }
            Err(missing @ MemoryError::NoSuchNote(_)) => {
                let (mut facts, wanted) = (self.waiting_facts(), words(query));
                facts.retain(|fact| !wanted.is_empty() && wanted.is_subset(&words(fact)));
                match &facts[..] {
                    [] => Err(missing),
                    [fact] => {
                        self.withdraw(&facts).map(|()| Forgotten { id: None, description: fact.clone() })
                    }
                    _ => Err(MemoryError::Ambiguous(facts)),
                }
            }
            Err(error) => Err(error),
        })
    }

    pub(super) fn withdrawn(&self) -> Withdrawn {
        read_json(&self.work.join(FILE)).unwrap_or_default()
    }

    /// Under the lock.
    fn withdraw(&self, facts: &[String]) -> Result<(), MemoryError> {
        if !self.has_jobs() {
            return Ok(());
        }
        let (mut withdrawn, at) = (self.withdrawn(), Timestamp::now());
        withdrawn.0.retain(|withdrawal| withdrawal.at.duration_until(at) <= JOB_LIFETIME);
        withdrawn.0.extend(facts.iter().map(|fact| Withdrawal { at, words: fingerprints(fact) }));
        write_json(&self.work.join(FILE), &withdrawn)
    }
}
