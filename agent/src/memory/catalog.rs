//! A cache of the notes' words, so that recall need not open every note.
//!
//! After a header it has a line for each note, `ID\tSTAMP\t word word \n`, pinned and newest first.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;

use super::note::is_pinned;
use super::store::Shelf;
use super::words::words;
use super::{Memory, fingerprint};
use crate::{atomic, encoding};

const VERSION: u32 = 2;
/// How much of a note can be searched.
const CATALOGED_BYTES: usize = 1500;
/// An edit in place shows only on the note's own file, and recall has time to look at this many.
const CHECKED_NOTES: usize = 300;

/// A line's id and stamp.
pub(super) fn entry(line: &str) -> Option<(&str, &str)> {
    let mut fields = line.split('\t');
    fields.next().zip(fields.next())
}

fn stamp(metadata: &Metadata) -> String {
    format!("{:x}.{:x}.{:x}", metadata.ctime(), metadata.ctime_nsec(), metadata.len())
}

impl Memory {
    pub(super) fn catalog(&self) -> String {
        let Some(header) = self.catalog_header() else { return String::new() };
        let stored = self.stored_catalog();
        let is_current = |(id, known)| fs::metadata(self.path_of(id)).is_ok_and(|now| stamp(&now) == known);
        if stored.starts_with(&header) && stored.lines().filter_map(entry).take(CHECKED_NOTES).all(is_current)
        {
            return stored;
        }
        self.update_catalog(header, &stored)
    }

    /// Takes in edits by hand to the notes that recall has no time to look at. It blocks for longer than recall may.
    pub fn refresh_older_notes(&self) {
        if self.stored_catalog().lines().skip(1).nth(CHECKED_NOTES).is_some() {
            self.refresh();
        }
    }

    pub(super) fn refresh(&self) {
        if let Some(header) = self.catalog_header() {
            self.update_catalog(header, &self.stored_catalog());
        }
    }

    fn stored_catalog(&self) -> String {
        fs::read_to_string(self.work.join("catalog")).unwrap_or_default()
    }

    /// Reads only the notes whose stamps have changed.
    fn update_catalog(&self, mut catalog: String, stored: &str) -> String {
        let known: HashMap<_, _> = stored.lines().filter_map(|line| Some((entry(line)?, line))).collect();
        let mut files: Vec<_> = (self.files().into_iter())
            .filter(|(id, _)| !id.contains(['\t', '\n']))
            .filter_map(|(id, path)| {
                let metadata = fs::metadata(&path).ok()?;
                Some((Reverse((is_pinned(&path), metadata.modified().ok()?)), id, stamp(&metadata)))
            })
            .collect();
        files.sort_unstable();
        for (_, id, stamp) in &files {
            if let Some(line) = known.get(&(id.as_str(), stamp.as_str())) {
                let _ = writeln!(catalog, "{line}");
            } else if let Some(note) = self.note(id) {
                let words = Vec::from_iter(words(encoding::head(&note.text(), CATALOGED_BYTES)));
                let _ = writeln!(catalog, "{id}\t{stamp}\t {} ", words.join(" "));
            }
        }
        if catalog != stored {
            // Recall works without the cache, only slower.
            let _ = atomic::write_unsynced(&self.work.join("catalog"), catalog.as_bytes());
        }
        catalog
    }

    /// Changes when a note is added, removed or replaced. `None` if there is no folder of notes.
    fn catalog_header(&self) -> Option<String> {
        let sections = self.shelves.iter().flat_map(Shelf::sections);
        let stamps: Vec<_> = sections
            .map(|folder| (fs::metadata(&folder).and_then(|it| it.modified()).ok(), folder))
            .collect();
        (!stamps.is_empty()).then(|| format!("{VERSION}-{}\n", fingerprint(&format!("{stamps:?}"))))
    }
}
