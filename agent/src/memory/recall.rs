//! Choosing notes for a prompt, without a model and without opening every note.
//!
//! The catalog is a cache with a line for each note, `ID\t word word \n`, pinned and newest first.

use std::fmt::Write;
use std::fs;

use memchr::memmem::Finder;

use super::note::{Note, one_line};
use super::store::Shelf;
use super::words::words;
use super::{Memory, fingerprint};
use crate::{atomic, encoding};

const CATALOG_VERSION: u32 = 1;
const INDEX_NOTES: usize = 40;
const INDEX_BYTES: usize = 2400;
const RECALLED_NOTES: usize = 3;
const RECALLED_BYTES: usize = 1200;
/// How much of a note can be searched.
const CATALOGED_BYTES: usize = 1500;
const QUERY_BYTES: usize = 2000;
/// A word in this many notes cannot single out a few.
const COMMON_HITS: usize = 500;
const QUERY_WORDS: usize = 32;

impl Memory {
    /// The newest notes, a line each, for the start of a conversation.
    pub fn index(&self) -> Vec<String> {
        let catalog = self.catalog();
        let notes =
            catalog.lines().skip(1).take(INDEX_NOTES).filter_map(|line| self.note(line.split('\t').next()?));
        let mut bytes = 0;
        let lines = notes.map(|note| format!("- {}", note.description));
        lines
            .take_while(|line| {
                bytes += line.len();
                bytes <= INDEX_BYTES
            })
            .collect()
    }

    /// The text of the few notes that bear most on a prompt, a line each.
    pub fn recall(&self, prompt: &str) -> Vec<String> {
        let notes = self.best(prompt, RECALLED_NOTES);
        notes.iter().map(|note| format!("- {}", one_line(&note.text(), RECALLED_BYTES))).collect()
    }

    /// BM25, with each word counted once in a note.
    pub(super) fn best(&self, query: &str, limit: usize) -> Vec<Note> {
        let catalog = self.catalog();
        let ends: Vec<usize> = memchr::memchr_iter(b'\n', catalog.as_bytes()).collect();
        let count = ends.len().saturating_sub(1) as f64;
        let mut query = Vec::from_iter(words(encoding::head(query, QUERY_BYTES)));
        // Long words tend to be the rare ones.
        query.sort_by_key(|word| std::cmp::Reverse(word.len()));
        let mut scores = vec![0.0; ends.len()];
        for word in query.iter().take(QUERY_WORDS) {
            let hits: Vec<usize> =
                Finder::new(&format!(" {word} ")).find_iter(catalog.as_bytes()).take(COMMON_HITS).collect();
            if hits.len() == COMMON_HITS {
                continue;
            }
            let rarity = (1.0 + (count - hits.len() as f64 + 0.5) / (hits.len() as f64 + 0.5)).ln();
            let mut line = 0;
            for hit in hits {
                line += ends[line..].partition_point(|&end| end < hit);
                if let Some(score) = scores.get_mut(line) {
                    *score += rarity;
                }
            }
        }
        let average_length = catalog.len() as f64 / count;
        let mut ranked: Vec<(f64, &str)> = (ends.windows(2).zip(scores.into_iter().skip(1)))
            .filter(|(_, score)| *score > 0.0)
            .map(|(ends, score)| {
                let line = &catalog[ends[0] + 1..ends[1]];
                (score / (1.3 + 0.9 * line.len() as f64 / average_length), line)
            })
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let threshold = ranked.first().map_or(0.0, |(best, _)| best / 3.0);
        let close = ranked.into_iter().take_while(|(score, _)| *score >= threshold);
        close.filter_map(|(_, line)| self.note(line.split('\t').next()?)).take(limit).collect()
    }

    fn catalog(&self) -> String {
        let Some(header) = self.catalog_header() else { return String::new() };
        let cached =
            fs::read_to_string(self.work.join("catalog")).ok().filter(|text| text.starts_with(&header));
        cached.unwrap_or_else(|| self.write_catalog(header, &self.notes()))
    }

    pub(super) fn rebuild_catalog(&self, notes: &[Note]) {
        if let Some(header) = self.catalog_header() {
            self.write_catalog(header, notes);
        }
    }

    fn write_catalog(&self, mut catalog: String, notes: &[Note]) -> String {
        for note in notes.iter().filter(|note| !note.id.contains(['\t', '\n'])) {
            let words = Vec::from_iter(words(encoding::head(&note.text(), CATALOGED_BYTES)));
            let _ = writeln!(catalog, "{}\t {} ", note.id, words.join(" "));
        }
        // Recall works without the cache, only slower.
        let _ = atomic::write_unsynced(&self.work.join("catalog"), catalog.as_bytes());
        catalog
    }

    /// Changes when a note is added, removed or replaced. `None` if there is no folder of notes.
    fn catalog_header(&self) -> Option<String> {
        let sections = self.shelves.iter().flat_map(Shelf::sections);
        let stamps: Vec<_> = sections
            .map(|folder| (fs::metadata(&folder).and_then(|it| it.modified()).ok(), folder))
            .collect();
        (!stamps.is_empty()).then(|| format!("{CATALOG_VERSION}-{}\n", fingerprint(&format!("{stamps:?}"))))
    }
}
