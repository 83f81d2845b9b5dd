//! Undoing recorded turns.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::calls::Author;
use super::objects::{self, Content};
use super::{Checkpoints, RewindError, at, scan};
use crate::atomic;

/// Which of the files that may hold the user's work go back too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overwrite {
    Nothing,
    Doubtful,
    All,
}

/// What rewinding would do.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Files that would be restored or removed.
    pub files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    /// Those among them that somebody else has changed too: ask before going on.
    pub conflicts: Vec<PathBuf>,
    /// Those that either a command or somebody else changed while it ran: ask too.
    pub doubtful: Vec<PathBuf>,
    /// Changed files of which no copy was kept. They stay as they are.
    pub unsaved: Vec<PathBuf>,
    /// Prompts whose turns may have changed more than was recorded.
    pub gaps: Vec<usize>,
    /// Once it is carried out, the folder with copies of all that was overwritten or removed.
    pub copies: Option<PathBuf>,
}

impl Checkpoints {
    /// What undoing the turns of these prompts would do.
    pub fn plan(&self, prompts: &[usize]) -> Plan {
        let gaps = prompts.iter().copied().filter(|&prompt| self.gap_path(prompt).exists()).collect();
        let mut plan = Plan { gaps, ..Plan::default() };
        for (path, undo) in self.journal.undoing(prompts) {
            let now = objects::identify(&path);
            if now == undo.before || self.spared.contains(&path) {
                continue;
            }
            // A file too large to copy may be all that is left of one that was moved or packed.
            let lost = |content| !self.objects.has(content);
            if undo.before.as_ref().map_or(matches!(now, Some(Content::Unsaved(_))), lost) {
                plan.unsaved.push(path);
                continue;
            }
            if now != undo.after || undo.author == Author::Other && !undo.is_of_folder() {
                plan.conflicts.push(path.clone());
            } else if undo.author == Author::Unknown && !undo.is_of_folder() {
                plan.doubtful.push(path.clone());
            }
            if undo.is_of_folder() { &mut plan.folders } else { &mut plan.files }.push(path);
        }
        plan
    }

    /// Undoes the turns of these prompts. Gives the plan as it was carried out, in which `conflicts` and
    /// `doubtful` are the files that were left alone.
    pub fn rewind(&mut self, prompts: &[usize], overwrite: Overwrite) -> Result<Plan, RewindError> {
        let mut plan = self.plan(prompts);
        plan.doubtful.retain(|_| overwrite == Overwrite::Nothing);
        plan.conflicts.retain(|_| overwrite != Overwrite::All);
        let is_in = |lists: [&[PathBuf]; 2], path: &PathBuf| {
            lists.iter().any(|list| list.binary_search(path).is_ok())
        };
        for paths in [&mut plan.files, &mut plan.folders] {
            paths.retain(|path| !is_in([&plan.conflicts, &plan.doubtful], path));
        }
        let mut undoing = self.journal.undoing(prompts);
        undoing.retain(|path, _| is_in([&plan.files, &plan.folders], path));
        plan.copies = self.set_aside(undoing.keys())?;
        // Removals come first and from the deepest, since a file may stand where a folder has to go.
        for (path, undo) in undoing.iter().rev().filter(|(_, undo)| undo.before.is_none()) {
            match objects::identify(path) {
                // One that still holds something, such as ignored files, stays.
                Some(Content::Folder) => drop(fs::remove_dir(path)),
                Some(_) => fs::remove_file(path).map_err(at(path))?,
                None => {}
            }
            // An edit tool makes folders that no scan has seen.
            for folder in path.ancestors().skip(1) {
                if !scan::was_born_since(folder, undo.started) || fs::remove_dir(folder).is_err() {
                    break;
                }
            }
        }
        for (path, content) in undoing.iter().filter_map(|(path, undo)| Some((path, undo.before.as_ref()?))) {
            // A file that was kept may stand in the way of others.
            match self.objects.restore(path, content) {
                Err(error) if is_obstacle(&error) => {
                    plan.files.retain(|file| file != path);
                    plan.conflicts.push(path.clone());
                }
                restored => restored.map_err(at(path))?,
            }
        }
        self.journal.turns.retain(|turn| !prompts.contains(&turn.prompt));
        self.journal.write(&self.journal_path)?;
        Ok(plan)
    }

    /// Copies these files into a new folder, since who wrote a file can never be known for certain.
    fn set_aside<'a>(
        &self,
        paths: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<Option<PathBuf>, RewindError> {
        let name = Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ").to_string();
        let folder = self.store.join(objects::OVERWRITTEN).join(name);
        for path in paths {
            let outside = || Path::new("outside").join(path.strip_prefix("/").unwrap_or(path));
            let inside = path.strip_prefix(&self.workspace).map(|path| Path::new("workspace").join(path));
            let copy = folder.join(inside.unwrap_or_else(|_| outside()));
            let make_room = || copy.parent().map_or(Ok(()), atomic::create_private_dir);
            match objects::identify(path) {
                None | Some(Content::Folder) => Ok(()),
                Some(Content::Link(target)) => make_room().and_then(|()| symlink(target, &copy)),
                Some(_) => make_room().and_then(|()| fs::copy(path, &copy).map(drop)),
            }
            .map_err(at(path))?;
        }
        Ok(folder.exists().then_some(folder))
    }
}

fn is_obstacle(error: &io::Error) -> bool {
    use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotADirectory};
    matches!(error.kind(), AlreadyExists | DirectoryNotEmpty | NotADirectory)
}
