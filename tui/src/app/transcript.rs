//! The conversation so far, and how much of it the terminal has been given.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use inboard_protocol::{CallView, PastEntry, ToolDisplay, ToolKind, ToolResult};

use crate::view::call::Detail;
use crate::view::entry::{Entry, Heading, Tone};
use crate::view::markdown::Stream;
use crate::view::text::Row;

/// How much of a resumed conversation is printed.
const RECAP_ENTRIES: usize = 30;

#[derive(Default)]
pub struct Transcript {
    entries: Vec<Entry>,
    printed: usize,
    /// These are never printed.
    skipped: Range<usize>,
    /// The reply that is being written. What follows it waits.
    open: Option<usize>,
    stream: Stream,
}

impl Transcript {
    pub fn push(&mut self, entry: Entry) {
        self.entries.push(entry);
    }

    /// Puts it before all that is not yet printed.
    pub fn open_with(&mut self, entry: Entry) {
        self.entries.insert(self.printed, entry);
    }

    pub fn note(&mut self, tone: Tone, text: impl Into<String>) {
        self.push(Entry::Note { tone, text: text.into() });
    }

    pub fn write(&mut self, text: &str) {
        match self.open.map(|index| &mut self.entries[index]) {
            Some(Entry::Markdown(reply)) => reply.push_str(text),
            _ if text.trim().is_empty() => {}
            _ => {
                self.open = Some(self.entries.len());
                self.push(Entry::Markdown(text.trim_start_matches('\n').to_owned()));
            }
        }
    }

    pub fn end_reply(&mut self) {
        self.open = None;
    }

    /// Whether the last things shown are the request for that call, and its answer.
    pub fn ends_with_request(&self, call_id: &str) -> bool {
        let last = self.entries.iter().rfind(|entry| !matches!(entry, Entry::Answered { .. }));
        matches!(last, Some(Entry::Asked(request)) if request.call.call.id == call_id)
    }

    pub fn add_past(&mut self, past: Vec<PastEntry>) {
        let mut entries = recap(past);
        let earlier = entries.len().saturating_sub(RECAP_ENTRIES);
        let recent = entries.split_off(earlier);
        if earlier > 0 {
            self.skipped = self.entries.len()..self.entries.len() + earlier;
            self.entries.extend(entries);
            self.note(Tone::Quiet, "The start of this conversation is left out here; ctrl+o shows it.");
        }
        self.entries.extend(recent);
    }

    /// The rows to print for good, then those of the reply that may still change.
    pub fn advance(&mut self, columns: usize) -> (Vec<Row>, Vec<Row>) {
        let mut settled = Vec::new();
        while let Some(entry) = self.entries.get(self.printed) {
            match entry {
                _ if self.skipped.contains(&self.printed) => {}
                Entry::Markdown(text) if self.open == Some(self.printed) => {
                    settled.extend(self.stream.settle(text, columns));
                    return (settled, self.stream.rest(text, columns));
                }
                Entry::Markdown(text) => settled.extend(std::mem::take(&mut self.stream).rest(text, columns)),
                _ => settled.extend(self.rows(self.printed, columns, Detail::Brief)),
            }
            self.printed += 1;
        }
        (settled, Vec::new())
    }

    pub fn in_full(&self, columns: usize) -> Vec<Row> {
        (0..self.entries.len()).flat_map(|index| self.rows(index, columns, Detail::Full)).collect()
    }

    fn rows(&self, index: usize, columns: usize, detail: Detail) -> Vec<Row> {
        let (entry, before) = (&self.entries[index], self.entries[..index].last());
        entry
            .stands_apart_from(before)
            .then(Row::default)
            .into_iter()
            .chain(entry.rows(columns, detail))
            .collect()
    }
}

fn recap(past: Vec<PastEntry>) -> Vec<Entry> {
    let (mut entries, mut calls) = (Vec::new(), HashMap::new());
    for entry in past {
        match entry {
            PastEntry::Prompt(text) => entries.push(Entry::Prompt(text)),
            PastEntry::Reply(reply) => {
                let thought = Some(reply.reasoning).filter(|text| !text.trim().is_empty());
                entries.extend(thought.map(|text| Entry::Thought { text, took: Duration::ZERO }));
                entries
                    .extend(Some(reply.content).filter(|text| !text.trim().is_empty()).map(Entry::Markdown));
                calls.extend(reply.tool_calls.into_iter().map(|call| (call.id.clone(), call)));
            }
            PastEntry::ToolResult { call_id, text, is_error } => {
                let Some(call) = calls.remove(&call_id) else { continue };
                let subjects = ["command", "file_path", "pattern", "path", "url", "description"];
                let title = subjects
                    .iter()
                    .find_map(|key| call.arguments[key].as_str())
                    .unwrap_or_default()
                    .to_owned();
                // A saved result is only text, which is summed up as that of a read is.
                let view = CallView { call, kind: ToolKind::Read, title };
                let display = ToolDisplay::Text(text);
                let result = ToolResult { call_id, text: String::new(), display, is_error, duration_ms: 0 };
                entries.push(Entry::Call { view, result, heading: Heading::Needed });
            }
        }
    }
    entries
}
