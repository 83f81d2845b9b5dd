//! Choosing notes for a prompt, without a model and without opening every note.

use memchr::memmem::Finder;

use super::catalog::entry;
use super::note::{Note, one_line};
use super::words::words;
use super::{Memory, Pending};
use crate::encoding;

const INDEX_NOTES: usize = 40;
const INDEX_BYTES: usize = 2400;
const RECALLED_NOTES: usize = 3;
const RECALLED_BYTES: usize = 1200;
const QUERY_BYTES: usize = 2000;
/// A word in this many notes cannot single out a few.
const COMMON_HITS: usize = 500;
const QUERY_WORDS: usize = 32;

impl Memory {
    /// The newest notes, a line each, for the start of a conversation.
    pub fn index(&self, pending: &Pending) -> Vec<String> {
        let catalog = self.catalog();
        let notes = catalog.lines().skip(1).take(INDEX_NOTES).filter_map(|line| self.note(entry(line)?.0));
        let mut bytes = 0;
        let lines = notes.filter_map(|note| pending.sift(note)).map(|note| format!("- {}", note.description));
        lines
            .take_while(|line| {
                bytes += line.len();
                bytes <= INDEX_BYTES
            })
            .collect()
    }

    /// The text of the few notes that bear most on a prompt, a line each.
    pub fn recall(&self, prompt: &str, pending: &Pending) -> Vec<String> {
        let notes = self.best(prompt, RECALLED_NOTES).into_iter().filter_map(|note| pending.sift(note));
        notes.map(|note| format!("- {}", one_line(&note.text(), RECALLED_BYTES))).collect()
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
        close.filter_map(|(_, line)| self.note(entry(line)?.0)).take(limit).collect()
    }
}
