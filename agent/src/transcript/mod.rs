//! A conversation, and the append-only file that lets it be resumed.

mod record;
mod store;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use inboard_protocol::{Message, PastEntry, ToolCall, Usage};
use uuid::Uuid;

pub use self::record::{Entry, Opening, Record};
use self::store::Writer;
pub use self::store::{Store, Summary};

#[derive(Debug, thiserror::Error)]
pub enum TranscriptError {
    #[error("this folder has no session `{0}`; run `inboard --resume` to list its sessions")]
    Unknown(String),
    #[error("session {0} already exists; resume it with --resume, or choose another --session-id")]
    Exists(Uuid),
    #[error("session {0} is open in another process; wait for it, or add --fork-session")]
    InUse(Uuid),
    #[error("{0} was written by a later release of Inboard; upgrade to open it")]
    TooNew(PathBuf),
    #[error("{path}:{line}: the transcript is damaged ({message}); remove that line to resume")]
    Damaged { path: PathBuf, line: usize, message: String },
    #[error("cannot use the transcript {path}: {error}")]
    Io { path: PathBuf, error: std::io::Error },
}

/// Every prompt keeps one, and the texts hold whole context files, so they are shared.
type Told = Arc<BTreeMap<String, Arc<str>>>;

/// The state that a transcript's records add up to.
pub struct Transcript {
    id: Uuid,
    opening: Option<Opening>,
    /// What the model was last told about each topic that can change.
    told: Told,
    entries: Vec<Entry>,
    usage: Usage,
    writer: Option<Writer>,
    /// `told` as the opening has it, which is all that a summary is sure to leave standing.
    told_in_opening: Told,
    /// The entries as they were before each `Replace`.
    replaced: Vec<Vec<Entry>>,
    marks: Vec<Mark>,
    prompts: usize,
}

/// The place just before a prompt, to which the conversation can go back.
pub struct Mark {
    /// From one, and never used twice.
    pub number: usize,
    pub prompt: String,
    replacements: usize,
    entries: usize,
    told: Told,
}

impl Transcript {
    /// One that is kept in memory only.
    pub fn unrecorded(id: Uuid) -> Self {
        Self {
            id,
            opening: None,
            told: Told::default(),
            entries: Vec::new(),
            usage: Usage::default(),
            writer: None,
            told_in_opening: Told::default(),
            replaced: Vec::new(),
            marks: Vec::new(),
            prompts: 0,
        }
    }

    pub fn id(&self) -> Uuid {
        self.id
    }

    pub fn path(&self) -> Option<&Path> {
        self.writer.as_ref().map(Writer::path)
    }

    pub fn opening(&self) -> Option<&Opening> {
        self.opening.as_ref()
    }

    pub fn told(&self, topic: &str) -> Option<&str> {
        self.told.get(topic).map(Arc::as_ref)
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn marks(&self) -> &[Mark] {
        &self.marks
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The record takes effect even when it cannot be saved, and is saved with the next one.
    pub fn append(&mut self, record: Record) -> Result<(), TranscriptError> {
        let saved = self.writer.as_mut().map_or(Ok(()), |writer| writer.append(&record));
        self.apply(record);
        saved
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Header { .. } => {}
            Record::Opening(opening) => {
                self.opening = Some(opening);
                self.told_in_opening = self.told.clone();
            }
            Record::Told { topic, text } => drop(Arc::make_mut(&mut self.told).insert(topic, text.into())),
            Record::Usage(usage) => self.usage += usage,
            Record::Replace { keep, entries } => {
                self.replaced.push(self.entries.clone());
                self.told = self.told_in_opening.clone();
                self.entries.truncate(keep);
                self.entries.extend(entries);
            }
            Record::Rewind { prompt } => self.rewind(prompt),
            Record::Entry(entry) => {
                if let Entry::Prompt { content, typed } = &entry {
                    self.prompts += 1;
                    self.marks.push(Mark {
                        number: self.prompts,
                        prompt: typed.as_ref().unwrap_or(content).clone(),
                        replacements: self.replaced.len(),
                        entries: self.entries.len(),
                        told: self.told.clone(),
                    });
                }
                let is_result = matches!(entry, Entry::ToolResult { .. });
                self.entries.push(entry);
                if is_result {
                    self.place_last_result();
                }
            }
        }
    }

    fn rewind(&mut self, prompt: usize) {
        let first = self.marks.partition_point(|mark| mark.number < prompt);
        let Some(mark) = self.marks.drain(first..).next() else { return };
        if let Some(entries) = self.replaced.drain(mark.replacements..).next() {
            self.entries = entries;
        }
        self.entries.truncate(mark.entries);
        self.told = mark.told;
    }

    /// Results are saved as they come, but a template pairs them with their calls by position.
    fn place_last_result(&mut self) {
        let start = self.entries.iter().rposition(|entry| entry.call_id().is_none()).map_or(0, |at| at + 1);
        if let ([.., Entry::Reply(reply)], results) = self.entries.split_at_mut(start) {
            let place = |result: &Entry| reply.tool_calls.iter().position(|call| result.answers(call));
            let Some((new, earlier)) = results.split_last() else { return };
            let new_place = place(new);
            let at = earlier.partition_point(|result| place(result) <= new_place);
            results[at..].rotate_right(1);
        }
    }

    /// The calls of the last reply that have no result.
    pub fn unanswered(&self) -> Vec<ToolCall> {
        let Some(at) = self.entries.iter().rposition(|entry| entry.call_id().is_none()) else {
            return Vec::new();
        };
        let Entry::Reply(reply) = &self.entries[at] else { return Vec::new() };
        let answered = |call: &ToolCall| self.entries[at..].iter().any(|entry| entry.answers(call));
        reply.tool_calls.iter().filter(|call| !answered(call)).cloned().collect()
    }

    pub fn messages(&self) -> impl Iterator<Item = Message> {
        self.entries.iter().cloned().map(Entry::into_message)
    }

    /// What a view shows of the conversation so far.
    pub fn past(&self) -> Vec<PastEntry> {
        let shown = |entry| match entry {
            Entry::Prompt { typed, content } => Some(PastEntry::Prompt(typed.unwrap_or(content))),
            Entry::Note { .. } => None,
            Entry::Reply(reply) => Some(PastEntry::Reply(reply)),
            Entry::ToolResult { call_id, content, is_error } => {
                Some(PastEntry::ToolResult { call_id, text: content, is_error })
            }
        };
        self.entries.iter().cloned().filter_map(shown).collect()
    }
}
