//! The prompts that have been dealt with, so that one that is repeated costs and adds nothing.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Memory, MemoryError, Note, fingerprint, read_json, write_json};

const REMEMBERED_PROMPTS: usize = 1000;

#[derive(Serialize, Deserialize)]
pub(super) struct Handled {
    /// Its fingerprint.
    prompt: String,
    /// The id of each note that came of it, and the fingerprint of that file.
    pub notes: Vec<(String, String)>,
}

impl Memory {
    pub(super) fn handled(&self, prompt: &str) -> Option<Handled> {
        self.all_handled().into_iter().find(|handled| handled.prompt == prompt)
    }

    /// Words that are said again count again only if their notes have since been changed or removed.
    pub(super) fn intact_notes_from(&self, prompt: &str) -> Option<Vec<Note>> {
        let intact = |(id, source): &(String, String)| {
            self.note(id).filter(|note| fingerprint(&note.source) == *source)
        };
        self.handled(prompt)?.notes.iter().map(intact).collect()
    }

    pub(super) fn mark_handled(&self, prompt: &str, ids: &[String]) -> Result<(), MemoryError> {
        let _lock = self.lock()?;
        let mut handled = self.all_handled();
        let notes =
            ids.iter().filter_map(|id| Some((id.clone(), fingerprint(&self.note(id)?.source)))).collect();
        handled.retain(|other| other.prompt != prompt);
        handled.push_front(Handled { prompt: prompt.into(), notes });
        handled.truncate(REMEMBERED_PROMPTS);
        write_json(&self.work.join("handled.json"), &handled)
    }

    fn all_handled(&self) -> VecDeque<Handled> {
        read_json(&self.work.join("handled.json")).unwrap_or_default()
    }
}
