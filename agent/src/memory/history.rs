//! What the workers have rewritten or removed, so that it can be taken back.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::note::Note;
use super::{Memory, MemoryError, read_json, write_json, write_private};

const MAX_STEPS: usize = 1000;

/// One file's part in a job. `after` is `None` for a removal.
#[derive(Serialize, Deserialize)]
struct Step {
    /// The same for all steps of one job.
    #[serde(default)]
    job: u64,
    id: String,
    path: PathBuf,
    before: String,
    after: Option<String>,
    /// If the note was given another name.
    #[serde(default)]
    new_id: Option<String>,
}

impl Step {
    fn id_after(&self) -> &str {
        self.new_id.as_ref().unwrap_or(&self.id)
    }
}

impl Memory {
    pub(super) fn keep_for_undo(
        &self,
        job: u64,
        note: &Note,
        after: Option<String>,
        new_id: Option<String>,
    ) -> Result<(), MemoryError> {
        let mut steps = self.steps();
        steps.push(Step {
            job,
            id: note.id.clone(),
            path: note.path.clone(),
            before: note.source.clone(),
            after,
            new_id,
        });
        self.write_steps(&steps[steps.len().saturating_sub(MAX_STEPS)..])
    }

    /// What the user has had forgotten must not live on here.
    pub(super) fn erase_history(&self, note: &Note) -> Result<(), MemoryError> {
        let (mut steps, mut id) = (self.steps(), note.id.clone());
        let count = steps.len();
        for place in (0..count).rev() {
            if steps[place].id_after() == id {
                id = steps.remove(place).id;
            }
        }
        if steps.len() == count { Ok(()) } else { self.write_steps(&steps) }
    }

    /// Takes back what the latest job rewrote or removed, except in files edited since. Gives the ids
    /// of the restored notes.
    pub fn undo(&self) -> Result<Vec<String>, MemoryError> {
        self.change(|writer| {
            let mut steps = self.steps();
            let job = steps.last().ok_or(MemoryError::NothingToUndo)?.job;
            let mut restored = Vec::new();
            while let Some(step) = steps.pop_if(|step| step.job == job) {
                let mut id = step.id_after().to_owned();
                match self.note(&id) {
                    Some(note) if !note.ours => writer.reveal(&note)?,
                    now if self.shelf_of(&step.id).ours
                        && now.as_ref().map(|note| &note.source) == step.after.as_ref() =>
                    {
                        write_private(&self.path_of(&id), step.before.as_bytes())?;
                        if id != step.id && !writer.is_taken(&step.id) {
                            writer.rename(&id, &step.id)?;
                            id = step.id;
                        }
                    }
                    _ => continue,
                }
                restored.push(id);
            }
            self.write_steps(&steps)?;
            // The restored notes must not count as new, or they would be tidied again at once.
            self.mark_tidied()?;
            Ok(restored)
        })
    }

    fn steps(&self) -> Vec<Step> {
        read_json(&self.work.join("undo.json")).unwrap_or_default()
    }

    fn write_steps(&self, steps: &[Step]) -> Result<(), MemoryError> {
        write_json(&self.work.join("undo.json"), &steps)
    }
}
