//! Tidying: merging notes that say the same, and dropping those that a newer one replaces.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use inboard_protocol::{ChatModel, Conversation, ModelInfo, Usage};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::extractor::{Report, ask, exactly, operations_request};
use super::note::{self, Note};
use super::secrets::holds_secret;
use super::words::{Words, words};
use super::{LogEntry, Memory, MemoryError, at, read_json, write_json, write_private};

const INSTRUCTION: &str = "These are your notes about a user and their project, oldest first. Tidy them. Where notes say \
    the same thing, use {\"op\":\"merge\",\"notes\":[1,2],\"text\":\"...\"}, keeping every detail and their words. Where \
    a newer note makes an older one untrue, use {\"op\":\"drop\",\"note\":1,\"replaced_by\":2}. Leave all others alone. \
    Answer in JSON: {\"operations\":[...]}.\n";
/// New or changed notes that make tidying worth a request.
const DUE_AFTER_NOTES: usize = 10;
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_hours(1);
const MAX_BACKOFF_DOUBLINGS: u32 = 7;
const MAX_NOTES: usize = 80;
const MAX_NOTE_BYTES: usize = 600;
const NEIGHBOURS: usize = 4;
const MAX_OPERATIONS: usize = 12;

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
    Merge { notes: Vec<usize>, text: String },
    Drop { note: usize, replaced_by: usize },
}

/// One file's part in a tidying. `after` is `None` for a removal.
#[derive(Serialize, Deserialize)]
struct Step {
    id: String,
    path: PathBuf,
    before: String,
    after: Option<String>,
}

impl Memory {
    pub(super) async fn dream_if_due(&self, model: &dyn ChatModel, info: &ModelInfo) -> Option<LogEntry> {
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
                (
                    report.changes,
                    if report.changes == 0 { "nothing to tidy".into() } else { report.outcome() },
                )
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
            exactly(
                json!({"op": {"enum": ["merge"]}, "notes": numbers, "text": {"type": "string", "maxLength": MAX_NOTE_BYTES}}),
            ),
            exactly(json!({"op": {"enum": ["drop"]}, "note": number, "replaced_by": number})),
        ];
        let schema = exactly(
            json!({"operations": {"type": "array", "items": {"anyOf": forms}, "maxItems": MAX_OPERATIONS}}),
        );
        let request = operations_request(Conversation::default(), instruction, schema, 2500);
        let operations: Vec<Operation> = ask(model, request, usage).await?;
        self.change(|writer| {
            let (mut steps, mut used) = (Vec::new(), HashSet::new());
            for (involved, planned) in operations.iter().filter_map(|operation| plan(operation, &notes)) {
                if involved.iter().all(|note| !used.contains(&note.id) && writer.is_free(note)) {
                    used.extend(planned.iter().map(|step| step.id.clone()));
                    steps.extend(planned);
                }
            }
            let mut report = Report::default();
            if !steps.is_empty() {
                write_json(&self.work.join("undo.json"), &steps)?;
            }
            for step in &steps {
                match &step.after {
                    Some(content) => write_private(&step.path, content.as_bytes())?,
                    None => fs::remove_file(&step.path).map_err(at(&step.path))?,
                }
                report.changed(if step.after.is_some() { "merged into" } else { "removed" }, &step.id);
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

    /// Takes back the last tidying, except in files edited since. Gives the ids of the restored notes.
    pub fn undo_dream(&self) -> Result<Vec<String>, MemoryError> {
        let path = self.work.join("undo.json");
        self.change(|_| {
            let mut steps: Vec<Step> = read_json(&path).ok_or(MemoryError::NothingToUndo)?;
            steps.retain(|step| self.note(&step.id).map(|note| note.source) == step.after);
            steps.iter().try_for_each(|step| write_private(&step.path, step.before.as_bytes()))?;
            fs::remove_file(&path).map_err(at(&path))?;
            // The restored notes must not count as new, or they would be tidied again at once.
            write_json(
                &self.work.join("dream.json"),
                &Schedule { tidied: Timestamp::now(), ..Schedule::default() },
            )?;
            Ok(steps.into_iter().map(|step| step.id).collect())
        })
    }
}

fn can_tidy(note: &Note) -> bool {
    note.ours && !note.pinned && note.text().len() <= MAX_NOTE_BYTES
}

/// The notes that an operation rests on and its steps, or `None` if it would invent or lose too much.
fn plan<'a>(operation: &Operation, notes: &'a [Note]) -> Option<(Vec<&'a Note>, Vec<Step>)> {
    let numbered = |number: &usize| notes.get(number.wrapping_sub(1));
    let step = |note: &Note, after| Step {
        id: note.id.clone(),
        path: note.path.clone(),
        before: note.source.clone(),
        after,
    };
    // A note for all projects must not give way to one for this project, or the reverse.
    let shelf = |note: &Note| note.id.starts_with("all:");
    let (involved, steps) = match operation {
        Operation::Drop { note, replaced_by } => {
            let (old, new) = (numbered(note)?, numbered(replaced_by)?);
            (note < replaced_by && !old.words().is_disjoint(&new.words())).then_some(())?;
            (vec![old, new], vec![step(old, None)])
        }
        Operation::Merge { notes: numbers, text } => {
            let mut numbers = numbers.clone();
            numbers.sort_unstable();
            numbers.dedup();
            let sources: Vec<&Note> = numbers.iter().map(numbered).collect::<Option<_>>()?;
            let (kept, others) = sources.split_last().filter(|(_, others)| !others.is_empty())?;
            let (merged, known): (Words, Words) =
                (words(text), sources.iter().flat_map(|note| note.words()).collect());
            let mostly_in = |part: &Words, whole: &Words| 2 * part.intersection(whole).count() > part.len();
            let faithful =
                mostly_in(&merged, &known) && sources.iter().all(|note| mostly_in(&note.words(), &merged));
            (faithful && !holds_secret(text)).then_some(())?;
            let rewritten = step(kept, Some(note::render(&kept.name, kept.kind(), text)));
            let steps = [rewritten].into_iter().chain(others.iter().map(|note| step(note, None))).collect();
            (sources, steps)
        }
    };
    involved.iter().all(|note| shelf(note) == shelf(involved[0])).then_some((involved, steps))
}
