//! The prompts that have been dealt with, so that one that is repeated costs and adds nothing.

use std::collections::VecDeque;
use std::fs;

use serde::{Deserialize, Serialize};

use super::jobs::Job;
use super::{Memory, MemoryError, Note, fingerprint, read_json, write_json};

const REMEMBERED_PROMPTS: usize = 1000;

#[derive(Serialize, Deserialize)]
pub(super) struct Handled {
    /// Its fingerprint.
    prompt: String,
    /// The id of each note that came of it, and the fingerprint of that file.
    notes: Vec<(String, String)>,
    /// Rules have saved its plain facts, and the model has yet to read the rest.
    #[serde(default)]
    pub half_done: bool,
}

impl Memory {
    pub(super) fn handled(&self, prompt: &str) -> Option<Handled> {
        // A run's exit waits for this, and most prompts are new.
        let text =
            fs::read_to_string(self.work.join("handled.json")).ok().filter(|text| text.contains(prompt))?;
        serde_json::from_str::<Vec<Handled>>(&text).ok()?.into_iter().find(|handled| handled.prompt == prompt)
    }

    /// Words that are said again count again only if their notes have since been changed or removed.
    pub(super) fn intact_notes(&self, handled: &Handled) -> Option<Vec<Note>> {
        let intact = |(id, source): &(String, String)| {
            self.note(id).filter(|note| fingerprint(&note.source) == *source)
        };
        handled.notes.iter().map(intact).collect()
    }

    /// The notes that came of a prompt and still exist, edited or not.
    pub(super) fn surviving_notes(&self, handled: &Handled) -> Vec<Note> {
        handled.notes.iter().filter_map(|(id, _)| self.note(id)).collect()
    }

    /// Once all of a prompt has been dealt with. `ids` are the notes that hold what it said.
    pub(super) fn mark_handled(&self, prompt: &str, job: &Job, ids: &[String]) -> Result<(), MemoryError> {
        self.write_handled(prompt, |earlier| {
            // A second reading that finds nothing must not let a third add another note.
            let stands = |earlier: &Handled| job.is_half_done() || self.intact_notes(earlier).is_some();
            let standing = earlier.filter(stands).into_iter().flat_map(|earlier| earlier.notes);
            let notes = standing.filter(|(id, _)| !ids.contains(id)).chain(self.fingerprints(ids)).collect();
            Handled { prompt: prompt.into(), notes, half_done: false }
        })
    }

    /// Once rules have dealt with part of a prompt. One that has left a note before gets no second reading.
    pub(super) fn mark_half_handled(&self, prompt: &str, ids: &[String]) -> Result<(), MemoryError> {
        self.write_handled(prompt, |earlier| Handled {
            prompt: prompt.into(),
            notes: self.fingerprints(ids),
            half_done: earlier
                .is_none_or(|earlier| earlier.half_done || self.surviving_notes(&earlier).is_empty()),
        })
    }

    /// Under the lock, when a note has been given another name.
    pub(super) fn follow_renaming(&self, old_id: &str, new_id: &str) -> Result<(), MemoryError> {
        let mut all = self.all_handled();
        let notes = all.iter_mut().flat_map(|handled| &mut handled.notes);
        let renamed = notes.filter(|(id, _)| id == old_id).map(|(id, _)| *id = new_id.into()).count();
        if renamed == 0 { Ok(()) } else { write_json(&self.work.join("handled.json"), &all) }
    }

    fn fingerprints(&self, ids: &[String]) -> Vec<(String, String)> {
        ids.iter().filter_map(|id| Some((id.clone(), fingerprint(&self.note(id)?.source)))).collect()
    }

    fn write_handled(
        &self,
        prompt: &str,
        update: impl FnOnce(Option<Handled>) -> Handled,
    ) -> Result<(), MemoryError> {
        let _lock = self.lock()?;
        let mut all = self.all_handled();
        let earlier = all.iter().position(|other| other.prompt == prompt).and_then(|place| all.remove(place));
        all.push_front(update(earlier));
        all.truncate(REMEMBERED_PROMPTS);
        write_json(&self.work.join("handled.json"), &all)
    }

    fn all_handled(&self) -> VecDeque<Handled> {
        read_json(&self.work.join("handled.json")).unwrap_or_default()
    }
}
