//! The folders of notes, and the only code that changes them.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::note::{self, Kind, Note};
use super::secrets::holds_secret;
use super::words::{wording, words};
use super::{Memory, MemoryError, at, write_private};
use crate::atomic;

const INDEX: &str = "MEMORY.md";
/// Lists the notes of Qwen Code that the user told us to forget, since we cannot delete them.
const FORGOTTEN: &str = "forgotten.txt";

#[derive(Debug, Clone)]
pub(super) struct Shelf {
    pub prefix: &'static str,
    pub folder: PathBuf,
    pub ours: bool,
}

impl Shelf {
    /// The folder itself and those directly in it.
    pub fn sections(&self) -> Vec<PathBuf> {
        let Ok(entries) = fs::read_dir(&self.folder) else { return Vec::new() };
        let folders = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let mut sections: Vec<PathBuf> =
            folders.map(|entry| entry.path()).chain([self.folder.clone()]).collect();
        sections.sort();
        sections
    }

    /// The id and path of each note.
    fn files(&self) -> Vec<(String, PathBuf)> {
        let files = self.sections().into_iter().flat_map(fs::read_dir).flatten().flatten();
        let named = |path: PathBuf| {
            let name = path.strip_prefix(&self.folder).ok()?.to_str()?.strip_suffix(".md")?;
            Some((format!("{}{name}", self.prefix), path))
        };
        files.filter(|file| file.file_name() != INDEX).filter_map(|file| named(file.path())).collect()
    }

    /// Rewrites the lines that list notes, and keeps any others that a person has added.
    fn write_index(&self, notes: &[Note]) -> Result<(), MemoryError> {
        let path = self.folder.join(INDEX);
        let old = fs::read(&path).unwrap_or_default();
        let is_entry = |line: &str| line.starts_with("- [") && line.contains(".md) — ");
        let old_text = crate::encoding::decode(&old).0;
        let mut index: String =
            old_text.lines().filter(|line| !is_entry(line)).flat_map(|line| [line, "\n"]).collect();
        for note in notes {
            if let Ok(file) = note.path.strip_prefix(&self.folder) {
                let _ = writeln!(index, "- [{}]({}) — {}", note.name, file.display(), note.description);
            }
        }
        if index.as_bytes() == old { Ok(()) } else { write_private(&path, index.as_bytes()) }
    }
}

impl Memory {
    pub(super) fn files(&self) -> Vec<(String, PathBuf)> {
        let forgotten: Vec<String> = (self.shelves.iter().filter(|shelf| shelf.ours))
            .filter_map(|shelf| fs::read_to_string(shelf.folder.join(FORGOTTEN)).ok())
            .collect();
        let forgotten: HashSet<&Path> =
            forgotten.iter().flat_map(|list| list.lines()).map(Path::new).collect();
        let files = self.shelves.iter().flat_map(Shelf::files);
        files.filter(|(_, path)| !forgotten.contains(path.as_path())).collect()
    }

    /// Pinned notes first, then the newest.
    pub fn notes(&self) -> Vec<Note> {
        let mut notes: Vec<Note> = self.files().iter().filter_map(|(id, _)| self.note(id)).collect();
        notes.sort_by(|a, b| (b.pinned, b.modified, &a.id).cmp(&(a.pinned, a.modified, &b.id)));
        notes
    }

    /// The one note with this id or name, or else the one that has all these words.
    pub fn find(&self, query: &str) -> Result<Note, MemoryError> {
        let notes = self.notes();
        let (name, wanted) = (query.trim().trim_end_matches(".md"), words(query));
        let tests: [&dyn Fn(&Note) -> bool; 3] =
            [&|note| note.id == name, &|note| note.name == name, &|note| {
                !wanted.is_empty() && wanted.is_subset(&note.words())
            }];
        for test in tests {
            match notes.iter().filter(|note| test(note)).collect::<Vec<_>>()[..] {
                [] => {}
                [note] => return Ok(note.clone()),
                ref many => {
                    return Err(MemoryError::Ambiguous(
                        many.iter().take(10).map(|note| note.id.clone()).collect(),
                    ));
                }
            }
        }
        Err(MemoryError::NoSuchNote(query.into()))
    }

    /// Saves the user's own words, and gives the note's id.
    pub fn remember(&self, text: &str) -> Result<String, MemoryError> {
        if holds_secret(text) {
            return Err(MemoryError::Secret);
        }
        self.change(|writer| match writer.saying(text) {
            Some(note) => {
                note.renew();
                Ok(note.id)
            }
            None => writer.add(Kind::Project, &[text.to_owned()]),
        })
    }

    pub(super) fn note(&self, id: &str) -> Option<Note> {
        Note::read(id.to_owned(), self.path_of(id), self.shelf_of(id).ours)
    }

    pub(super) fn shelf_of(&self, id: &str) -> &Shelf {
        self.shelves.iter().skip(1).find(|shelf| id.starts_with(shelf.prefix)).unwrap_or(&self.shelves[0])
    }

    pub(super) fn path_of(&self, id: &str) -> PathBuf {
        let shelf = self.shelf_of(id);
        shelf.folder.join(format!("{}.md", &id[shelf.prefix.len()..]))
    }

    pub(super) fn lock(&self) -> Result<File, MemoryError> {
        let lock = open_private(&self.lock)?;
        lock.lock().map_err(at(&self.lock))?;
        Ok(lock)
    }

    /// Changes notes under the lock that all processes share, then brings the indexes up to date.
    pub(super) fn change<T>(
        &self,
        edit: impl FnOnce(&Writer) -> Result<T, MemoryError>,
    ) -> Result<T, MemoryError> {
        let _lock = self.lock()?;
        let result = edit(&Writer { memory: self, job: Timestamp::now().as_nanosecond() as u64 });
        let notes = self.notes();
        self.shelves.iter().filter(|shelf| shelf.ours).try_for_each(|shelf| shelf.write_index(&notes))?;
        self.refresh();
        result
    }
}

pub(super) fn open_private(path: &Path) -> Result<File, MemoryError> {
    path.parent().map_or(Ok(()), atomic::create_private_dir).map_err(at(path))?;
    File::options().create(true).append(true).mode(0o600).open(path).map_err(at(path))
}

/// Proof that the lock is held.
pub(super) struct Writer<'a> {
    memory: &'a Memory,
    /// Ties together the changes that are undone as one.
    job: u64,
}

impl Writer<'_> {
    /// Gives the id of the new note.
    pub fn add(&self, kind: Kind, facts: &[String]) -> Result<String, MemoryError> {
        let id = self.unused_id(&format!(
            "{}{}/{}",
            self.memory.own_shelf().prefix,
            kind.name(),
            note::name(facts)
        ));
        write_private(&self.memory.path_of(&id), note::render(kind, facts).as_bytes())?;
        Ok(id)
    }

    /// Adds facts to a note where a new one would go, and gives its id. `None` if that could spoil the note.
    pub fn extend(&self, note: &Note, more: &[String]) -> Result<Option<String>, MemoryError> {
        let facts = note.facts();
        if !note.path.starts_with(self.memory.folder()) || note.body.lines().count() > facts.len() {
            return Ok(None);
        }
        let id = self.revise(note, &[&facts, more].concat())?;
        id.iter().filter_map(|id| self.memory.note(id)).for_each(|extended| extended.date(note.modified));
        Ok(id)
    }

    fn unused_id(&self, wanted: &str) -> String {
        let (mut id, mut number) = (wanted.to_owned(), 1);
        while self.is_taken(&id) {
            number += 1;
            id = format!("{wanted}-{number}");
        }
        id
    }

    pub fn is_taken(&self, id: &str) -> bool {
        self.memory.path_of(id).symlink_metadata().is_ok()
    }

    pub fn saying(&self, text: &str) -> Option<Note> {
        let meaning = wording(text);
        self.memory.notes().into_iter().find(|note| note.facts().iter().any(|fact| wording(fact) == meaning))
    }

    /// Whether a worker may change the note: it is not pinned, and nobody has edited it since it was read.
    pub fn is_free(&self, note: &Note) -> bool {
        !note.pinned && self.memory.note(&note.id).is_some_and(|now| now.source == note.source)
    }

    /// Gives a note of ours other facts, or removes any note if there are none, so that it can be undone.
    /// Gives the id that it has now, or `None` if the note is not free.
    pub fn revise(&self, note: &Note, facts: &[String]) -> Result<Option<String>, MemoryError> {
        let after = (!facts.is_empty()).then(|| note::render(note.kind(), facts));
        let new_id = after.as_ref().and_then(|_| note.id_for(facts)).map(|id| self.unused_id(&id));
        if self.is_free(note) {
            self.memory.keep_for_undo(self.job, note, after.clone(), new_id.clone())?;
        }
        // An editor takes no lock, and the history has just waited for the disk.
        if !self.is_free(note) {
            return Ok(None);
        }
        after.map_or_else(|| self.remove(note), |content| write_private(&note.path, content.as_bytes()))?;
        new_id.iter().try_for_each(|id| self.rename(&note.id, id))?;
        Ok(Some(new_id.unwrap_or_else(|| note.id.clone())))
    }

    pub fn rename(&self, id: &str, new_id: &str) -> Result<(), MemoryError> {
        let path = self.memory.path_of(id);
        fs::rename(&path, self.memory.path_of(new_id)).map_err(at(&path))?;
        self.memory.follow_renaming(id, new_id)
    }

    pub fn remove(&self, note: &Note) -> Result<(), MemoryError> {
        if note.ours {
            return fs::remove_file(&note.path).map_err(at(&note.path));
        }
        let path = self.memory.folder().join(FORGOTTEN);
        let list = fs::read_to_string(&path).unwrap_or_default();
        write_private(&path, format!("{list}{}\n", note.path.display()).as_bytes())
    }

    /// Takes back the removal of one of Qwen Code's notes.
    pub fn reveal(&self, note: &Note) -> Result<(), MemoryError> {
        let path = self.memory.folder().join(FORGOTTEN);
        let list = fs::read_to_string(&path).unwrap_or_default();
        let others = list.lines().filter(|line| Path::new(line) != note.path);
        write_private(&path, others.flat_map(|line| [line, "\n"]).collect::<String>().as_bytes())
    }
}
