//! `/memory`, `/remember` and `/forget`.

use inboard_protocol::MenuChoice;

use super::{Outcome, text};
use crate::session::Agent;

const LISTED_NOTES: usize = 50;

impl Agent {
    pub(super) fn memory_report(&self) -> String {
        let memory = &self.options.memory;
        let (notes, waiting) = (memory.store.notes(), memory.store.waiting_facts());
        let mut lines = vec![match (&memory.no_recall, &memory.no_saving) {
            (Some(why), _) => format!("Memory is off: {why}."),
            (None, Some(why)) => format!("Notes are recalled but not saved: {why}."),
            (None, None) => format!("Notes are saved in `{}`.", memory.store.folder().display()),
        }];
        let is_empty = notes.is_empty() && waiting.is_empty();
        lines.push(if is_empty { "\nThere are no notes yet.".into() } else { String::new() });
        lines.extend(waiting.iter().map(|fact| format!("- (waiting) {fact}")));
        lines.extend(
            notes.iter().take(LISTED_NOTES).map(|note| format!("- `{}`: {}", note.id, note.description)),
        );
        if notes.len() > LISTED_NOTES {
            lines.push(format!("\n`inboard memory list` shows all {}.", notes.len()));
        }
        lines.join("\n")
    }

    pub(super) fn remember(&mut self, fact: &str) -> Result<String, String> {
        if fact.is_empty() {
            return Err("say what to remember: /remember TEXT".into());
        }
        let id = self.options.memory.store.remember(fact).map_err(text)?;
        if !self.transcript.entries().is_empty() {
            self.note(&format!("The user has saved this note: {fact}"));
        }
        let off = self
            .options
            .memory
            .no_recall
            .as_ref()
            .map(|why| format!(" It will not be recalled while {why}."));
        Ok(format!("Saved as `{id}`.{}", off.unwrap_or_default()))
    }

    pub(super) fn forget(&mut self, query: &str) -> Result<String, String> {
        let note = self.options.memory.store.forget(query).map_err(text)?;
        if !self.transcript.entries().is_empty() {
            self.note(&format!("The user has withdrawn this note: {}", note.description));
        }
        let name = note.id.map_or_else(|| "a waiting fact".into(), |id| format!("`{id}`"));
        Ok(format!("Forgot {name}: {}", note.description))
    }

    pub(super) fn forget_menu(&self) -> Result<Outcome, String> {
        let notes = self.options.memory.store.notes().into_iter().take(LISTED_NOTES);
        let choices: Vec<_> = notes
            .map(|note| MenuChoice {
                command: format!("/forget {}", note.id),
                label: note.description,
                detail: note.id,
            })
            .collect();
        if choices.is_empty() {
            return Err("there are no notes".into());
        }
        Ok(self.menu("Forget a note", choices))
    }
}
