//! `/memory`, `/remember` and `/forget`.

use inboard_protocol::MenuChoice;

use super::{Outcome, text};
use crate::session::Agent;

const LISTED_NOTES: usize = 50;

impl Agent {
    fn save_waiting_facts(&self) {
        let memory = &self.options.memory;
        if memory.no_saving.is_none()
            && let Err(error) = memory.store.catch_up()
        {
            self.link.warn(format!("the facts of waiting jobs could not be saved: {error}"));
        }
    }

    pub(super) fn memory_report(&self) -> String {
        self.save_waiting_facts();
        let memory = &self.options.memory;
        let notes = memory.store.notes();
        let mut lines = vec![match (&memory.no_recall, &memory.no_saving) {
            (Some(why), _) => format!("Memory is off: {why}."),
            (None, Some(why)) => format!("Notes are recalled but not saved: {why}."),
            (None, None) => format!("Notes are saved in `{}`.", memory.store.folder().display()),
        }];
        lines.push(if notes.is_empty() { "\nThere are no notes yet.".into() } else { String::new() });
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
        self.save_waiting_facts();
        let note = self.options.memory.store.forget(query).map_err(text)?;
        if !self.transcript.entries().is_empty() {
            self.note(&format!("The user has withdrawn this note: {}", note.description));
        }
        Ok(format!("Forgot `{}`: {}", note.id, note.description))
    }

    pub(super) fn forget_menu(&self) -> Result<Outcome, String> {
        self.save_waiting_facts();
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
