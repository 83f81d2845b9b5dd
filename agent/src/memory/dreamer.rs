//! Tidying: merging notes that say the same, and dropping those that a newer one replaces.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;
use std::time::Instant;

use inboard_protocol::{ChatModel, Conversation, ModelInfo, Usage};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::extractor::{Report, ask, exactly, operations_request};
use super::note::Note;
use super::redundancy::{are_alike, contains, supersedes};
use super::store::open_private;
use super::{LogEntry, Memory, MemoryError, read_json, write_json};
use crate::tools::counted;

const INSTRUCTION: &str = "These are your notes about a user and their project, oldest first. Tidy them. Where notes say \
    the same thing, use {\"op\":\"merge\",\"notes\":[1,2]}. Where a newer note makes an older one untrue, use \
    {\"op\":\"drop\",\"note\":1,\"replaced_by\":2}. Leave all others alone. Answer in JSON: {\"operations\":[...]}.\n";
/// New or changed notes that make tidying worth a request.
const DUE_AFTER_NOTES: usize = 10;
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_hours(1);
const MAX_BACKOFF_DOUBLINGS: u32 = 7;
const MAX_NOTES: usize = 80;
const MAX_NOTE_BYTES: usize = 600;
const NEIGHBOURS: usize = 4;
const MAX_OPERATIONS: usize = 12;
const MAX_ANSWER_TOKENS: u32 = 1200;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Schedule {
    tidied: Timestamp,
    failures: u32,
    not_before: Timestamp,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Operation {
    Merge { notes: Vec<usize> },
    Drop { note: usize, replaced_by: usize },
}

/// One note stays, with these facts, and the others go.
struct Tidying<'a> {
    kept: &'a Note,
    facts: Vec<String>,
    removed: Vec<&'a Note>,
}

impl Memory {
    pub(super) async fn dream_if_due(&self, model: &dyn ChatModel, info: &ModelInfo) -> Option<LogEntry> {
        let _alone =
            open_private(&self.work.join("worker.lock")).ok().filter(|lock| lock.try_lock().is_ok())?;
        let path = self.work.join("dream.json");
        let mut schedule: Schedule = read_json(&path).unwrap_or_default();
        // A small model cannot be trusted to say what may go.
        if info.small || Timestamp::now() < schedule.not_before {
            return None;
        }
        let mut fresh = self.notes();
        fresh.retain(|note| {
            can_tidy(note) && Timestamp::try_from(note.modified).is_ok_and(|time| time > schedule.tidied)
        });
        if fresh.len() < DUE_AFTER_NOTES
            || model.status().await.is_some_and(|status| status.running + status.waiting > 0)
        {
            return None;
        }
        let (started, mut usage) = (Instant::now(), Usage::default());
        let (changes, outcome) = match self.dream(model, info, fresh, &mut usage).await {
            Ok(report) => {
                schedule = Schedule { tidied: Timestamp::now(), ..Schedule::default() };
                (report.changes, report.outcome("nothing to tidy"))
            }
            Err(error) => {
                let wait = FIRST_BACKOFF * (1 << schedule.failures.min(MAX_BACKOFF_DOUBLINGS));
                schedule.not_before = Timestamp::now() + wait;
                schedule.failures += 1;
                (0, format!("failed, and will not be tried for {wait:#}: {error}"))
            }
        };
        if let Err(error) = write_json(&path, &schedule) {
            tracing::warn!("{error}");
        }
        let entry = LogEntry::new("dream", started, usage, changes, outcome);
        self.record(&entry);
        Some(entry)
    }

    async fn dream(
        &self,
        model: &dyn ChatModel,
        info: &ModelInfo,
        fresh: Vec<Note>,
        usage: &mut Usage,
    ) -> Result<Report, MemoryError> {
        let notes = self.with_neighbours(fresh, info.context_tokens as usize / 2);
        let mut instruction = String::from(INSTRUCTION);
        for (index, note) in notes.iter().enumerate() {
            let _ = write!(instruction, "\n{}. {}", index + 1, note.text());
        }
        let number = json!({"type": "integer", "minimum": 1, "maximum": notes.len()});
        let numbers = json!({"type": "array", "items": number, "minItems": 2, "maxItems": 8});
        let forms = [
            exactly(json!({"op": {"enum": ["merge"]}, "notes": numbers})),
            exactly(json!({"op": {"enum": ["drop"]}, "note": number, "replaced_by": number})),
        ];
        let schema = exactly(
            json!({"operations": {"type": "array", "items": {"anyOf": forms}, "maxItems": MAX_OPERATIONS}}),
        );
        let request = operations_request(Conversation::default(), instruction, schema, MAX_ANSWER_TOKENS);
        let operations: Vec<Operation> = ask(model, request, usage).await?;
        self.change(|writer| {
            let mut report = Report::default();
            let tidyings: Vec<_> =
                operations.iter().filter_map(|operation| plan(operation, &notes)).collect();
            for Tidying { kept, facts, removed } in &tidyings {
                // A note that an earlier operation changed is no longer free either.
                if !removed.iter().chain([kept]).all(|note| writer.is_free(note)) {
                    continue;
                }
                if *facts != kept.facts() {
                    let Some(id) = writer.revise(kept, facts)? else { continue };
                    report.changed("merged into", &id);
                }
                for note in removed {
                    if writer.revise(note, &[])?.is_some() {
                        report.changed("removed", &note.id);
                    }
                }
            }
            if tidyings.len() < operations.len() {
                report.left(format!(
                    "refused {} that could lose a fact",
                    counted(operations.len() - tidyings.len(), "change")
                ));
            }
            Ok(report)
        })
    }

    /// The fresh notes and the older ones most like them, oldest first, in at most `room` bytes.
    fn with_neighbours(&self, fresh: Vec<Note>, mut room: usize) -> Vec<Note> {
        let mut seen = HashSet::new();
        let mut notes: Vec<Note> = (fresh.into_iter().take(MAX_NOTES))
            .flat_map(|note| self.best(&note.text(), NEIGHBOURS).into_iter().chain([note]))
            .filter(|note| can_tidy(note) && seen.insert(note.id.clone()))
            .take_while(|note| room.checked_sub(note.text().len()).map(|left| room = left).is_some())
            .take(MAX_NOTES)
            .collect();
        notes.sort_by(|a, b| (a.modified, &a.id).cmp(&(b.modified, &b.id)));
        notes
    }

    pub(super) fn mark_tidied(&self) -> Result<(), MemoryError> {
        write_json(
            &self.work.join("dream.json"),
            &Schedule { tidied: Timestamp::now(), ..Schedule::default() },
        )
    }
}

fn can_tidy(note: &Note) -> bool {
    note.ours && !note.pinned && note.text().len() <= MAX_NOTE_BYTES
}

/// `None` if the operation could lose a fact. No word of the model's is ever written.
fn plan<'a>(operation: &Operation, notes: &'a [Note]) -> Option<Tidying<'a>> {
    let numbered = |number: &usize| notes.get(number.wrapping_sub(1));
    let tidying = match operation {
        Operation::Drop { note, replaced_by } => {
            let (old, kept) = (numbered(note)?, numbered(replaced_by)?);
            let facts = kept.facts();
            let is_needless = |old: &String| {
                facts.iter().any(|new| contains(new, old) || note < replaced_by && supersedes(new, old))
            };
            (note != replaced_by && old.facts().iter().all(is_needless)).then_some(())?;
            Tidying { kept, facts, removed: vec![old] }
        }
        Operation::Merge { notes: numbers } => {
            let numbers = BTreeSet::from_iter(numbers);
            let mut removed: Vec<&Note> = numbers.into_iter().map(numbered).collect::<Option<_>>()?;
            let mut facts: Vec<String> = Vec::new();
            for fact in removed.iter().flat_map(|note| note.facts()) {
                facts.retain(|earlier| !contains(&fact, earlier));
                if !facts.iter().any(|earlier| contains(earlier, &fact)) {
                    facts.push(fact);
                }
            }
            let kept = removed.pop().filter(|_| !removed.is_empty())?;
            let is_alike = |note: &&Note| {
                let (one, other) = (note.text(), kept.text());
                are_alike(&one, &other) || contains(&one, &other) || contains(&other, &one)
            };
            (removed.iter().all(is_alike) && facts.concat().len() <= MAX_NOTE_BYTES).then_some(())?;
            Tidying { kept, facts, removed }
        }
    };
    // A note for all projects must not give way to one for this project, or the reverse.
    let shelf = |note: &Note| note.id.starts_with("all:");
    tidying.removed.iter().all(|note| shelf(note) == shelf(tidying.kept)).then_some(tidying)
}
