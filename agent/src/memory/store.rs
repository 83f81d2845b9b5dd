//! The folders of notes, and the only code that changes them.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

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

    fn notes(&self) -> Vec<Note> {
        let files = self.sections().into_iter().flat_map(fs::read_dir).flatten().flatten();
        let read =
            |path: PathBuf| self.read(path.strip_prefix(&self.folder).ok()?.to_str()?.strip_suffix(".md")?);
        files.filter(|file| file.file_name() != INDEX).filter_map(|file| read(file.path())).collect()
    }

    fn read(&self, name: &str) -> Option<Note> {
        Note::read(format!("{}{name}", self.prefix), self.folder.join(format!("{name}.md")), self.ours)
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
    /// Pinned notes first, then the newest.
    pub fn notes(&self) -> Vec<Note> {
        let forgotten: Vec<String> = (self.shelves.iter().filter(|shelf| shelf.ours))
            .filter_map(|shelf| fs::read_to_string(shelf.folder.join(FORGOTTEN)).ok())
            .collect();
        let forgotten: HashSet<&Path> =
            forgotten.iter().flat_map(|list| list.lines()).map(Path::new).collect();
        let mut notes: Vec<Note> = self.shelves.iter().flat_map(Shelf::notes).collect();
        notes.retain(|note| !forgotten.contains(note.path.as_path()));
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
        self.change(|writer| writer.add(Kind::Project, text))
    }

    pub fn forget(&self, query: &str) -> Result<Note, MemoryError> {
        self.change(|writer| {
            let note = self.find(query)?;
            writer.remove(&note)?;
            Ok(note)
        })
    }

    pub(super) fn note(&self, id: &str) -> Option<Note> {
        let prefixed = self.shelves.iter().skip(1).find(|shelf| id.starts_with(shelf.prefix));
        let shelf = prefixed.unwrap_or(&self.shelves[0]);
        shelf.read(&id[shelf.prefix.len()..])
    }

    /// Changes notes under the lock that all processes share, then brings the indexes up to date.
    pub(super) fn change<T>(
        &self,
        edit: impl FnOnce(&Writer) -> Result<T, MemoryError>,
    ) -> Result<T, MemoryError> {
        let lock = open_private(&self.lock)?;
        lock.lock().map_err(at(&self.lock))?;
        let result = edit(&Writer(self));
        let notes = self.notes();
        self.shelves.iter().filter(|shelf| shelf.ours).try_for_each(|shelf| shelf.write_index(&notes))?;
        self.rebuild_catalog(&notes);
        result
    }
}

pub(super) fn open_private(path: &Path) -> Result<File, MemoryError> {
    path.parent().map_or(Ok(()), atomic::create_private_dir).map_err(at(path))?;
    File::options().create(true).append(true).mode(0o600).open(path).map_err(at(path))
}

/// Proof that the lock is held.
pub(super) struct Writer<'a>(&'a Memory);

impl Writer<'_> {
    /// The id of the new note, or of the one that already says the same.
    pub fn add(&self, kind: Kind, text: &str) -> Result<String, MemoryError> {
        if let Some(note) = self.saying(text) {
            note.renew();
            return Ok(note.id);
        }
        let (shelf, slug) = (self.0.own_shelf(), note::slug(text));
        let folder = shelf.folder.join(kind.name());
        let mut name = slug.clone();
        let mut number = 1;
        while folder.join(format!("{name}.md")).symlink_metadata().is_ok() {
            number += 1;
            name = format!("{slug}-{number}");
        }
        write_private(&folder.join(format!("{name}.md")), note::render(&name, kind, text).as_bytes())?;
        Ok(format!("{}{}/{name}", shelf.prefix, kind.name()))
    }

    pub fn saying(&self, text: &str) -> Option<Note> {
        let meaning = wording(text);
        self.0.notes().into_iter().find(|note| wording(&note.text()) == meaning)
    }

    /// Whether a worker may change the note: it is not pinned, and nobody has edited it since it was read.
    pub fn is_free(&self, note: &Note) -> bool {
        !note.pinned && self.0.note(&note.id).is_some_and(|now| now.source == note.source)
    }

    /// Gives the id under which the text now stands.
    pub fn update(&self, note: &Note, text: &str) -> Result<String, MemoryError> {
        if !note.ours {
            self.remove(note)?;
            return self.add(note.kind(), text);
        }
        write_private(&note.path, note::render(&note.name, note.kind(), text).as_bytes())?;
        Ok(note.id.clone())
    }

    pub fn remove(&self, note: &Note) -> Result<(), MemoryError> {
        if note.ours {
            return fs::remove_file(&note.path).map_err(at(&note.path));
        }
        let path = self.0.folder().join(FORGOTTEN);
        let list = fs::read_to_string(&path).unwrap_or_default();
        write_private(&path, format!("{list}{}\n", note.path.display()).as_bytes())
    }
}
