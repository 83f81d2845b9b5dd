//! Finding the text that an edit means.

use std::collections::HashMap;
use std::ops::Range;

use crate::encoding;

/// The most lines of the wanted text, and bytes of a line, that the search for a near miss compares.
const COMPARED_LINES: usize = 20;
const COMPARED_BYTES: usize = 200;
const LEAST_LIKENESS: f64 = 0.3;

/// Where `wanted` occurs, whatever the line endings. Only if it is nowhere are trailing spaces and
/// curly quotes overlooked as well.
pub(super) fn find(text: &str, wanted: &str) -> Vec<Range<usize>> {
    // Most files have nothing to fold, and folding costs far more than searching.
    let is_plain = !text.contains('\r') && !wanted.contains('\r');
    let search = |loose: bool| {
        if is_plain && !loose {
            return text.match_indices(wanted).map(|(start, _)| start..start + wanted.len()).collect();
        }
        let (text, wanted) = (Folded::new(text, loose), Folded::new(wanted, loose).text);
        let found = text.text.match_indices(&wanted);
        found.map(|(start, _)| text.original(start)..text.original(start + wanted.len())).collect::<Vec<_>>()
    };
    let exact = search(false);
    if exact.is_empty() { search(true) } else { exact }
}

/// Text with the differences that do not count taken out.
struct Folded {
    text: String,
    /// From this offset in `text` on, the original is this many bytes ahead.
    shifts: Vec<(usize, usize)>,
}

impl Folded {
    fn new(original: &str, loose: bool) -> Self {
        let mut folded = Self { text: String::with_capacity(original.len()), shifts: Vec::new() };
        let mut shift = 0;
        for (offset, character) in original.char_indices() {
            if character == '\n' {
                let line = folded.text.strip_suffix('\r').unwrap_or(&folded.text);
                let kept = if loose { line.trim_end_matches([' ', '\t']) } else { line };
                folded.text.truncate(kept.len());
            }
            folded.text.push(match character {
                '‘' | '’' if loose => '\'',
                '“' | '”' if loose => '"',
                other => other,
            });
            let ahead = offset + character.len_utf8() - folded.text.len();
            if ahead != shift {
                shift = ahead;
                folded.shifts.push((folded.text.len(), shift));
            }
        }
        folded
    }

    fn original(&self, offset: usize) -> usize {
        let passed = self.shifts.partition_point(|&(from, _)| from <= offset);
        offset + self.shifts[..passed].last().map_or(0, |&(_, shift)| shift)
    }
}

/// The range of lines, counted from zero, that looks most like `wanted`.
pub(super) fn nearest_lines(text: &str, wanted: &str) -> Option<Range<usize>> {
    let lines: Vec<&str> = text.lines().map(comparable).collect();
    let wanted: Vec<&str> = wanted.lines().map(comparable).collect();
    let mut scores = HashMap::<usize, f64>::new();
    // Each line that matches but for its indentation votes for the start that it implies.
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| !line.is_empty()) {
        for (position, _) in
            wanted.iter().take(COMPARED_LINES).enumerate().filter(|(_, other)| *other == line)
        {
            *scores.entry(index.saturating_sub(position)).or_default() += line.len() as f64;
        }
    }
    // The longest line votes by likeness, which finds a passage with no line exactly right.
    let (position, longest) = wanted.iter().enumerate().max_by_key(|(_, line)| line.len())?;
    let pairs = LetterPairs::of(longest);
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| pairs.may_resemble(line)) {
        let likeness = strsim::sorensen_dice(line, longest);
        if likeness > LEAST_LIKENESS {
            *scores.entry(index.saturating_sub(position)).or_default() += likeness * longest.len() as f64;
        }
    }
    let (start, _) = scores.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)))?;
    Some(start..lines.len().min(start + wanted.len()))
}

/// A bound on the likeness to one line, which costs a hundredth of the likeness itself.
struct LetterPairs {
    /// By a hash of the pair.
    present: Vec<bool>,
    count: usize,
}

impl LetterPairs {
    fn of(line: &str) -> Self {
        let mut present = vec![false; 1 << u16::BITS];
        Self::hashes(line).for_each(|hash| present[hash] = true);
        Self { present, count: Self::hashes(line).count() }
    }

    fn may_resemble(&self, line: &str) -> bool {
        let tally = |(shared, count), hash| (shared + usize::from(self.present[hash]), count + 1);
        let (shared, count) = Self::hashes(line).fold((0, self.count), tally);
        2.0 * shared as f64 >= LEAST_LIKENESS * count as f64
    }

    fn hashes(line: &str) -> impl Iterator<Item = usize> {
        let letters = line.chars().filter(|letter| !letter.is_whitespace()).map(|letter| letter as u16);
        let hash = |before: &mut u16, letter| Some(std::mem::replace(before, letter).swap_bytes() ^ letter);
        letters.scan(0, hash).skip(1).map(usize::from)
    }
}

fn comparable(line: &str) -> &str {
    encoding::head(line.trim(), COMPARED_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_passes_over_no_line_that_is_alike() {
        let (mut random, letters) = (fastrand::Rng::with_seed(2), ['a', 'b', 'c', 'd', 'e', ' ', '完', '🎉']);
        let mut line = || (0..random.usize(..12)).map(|_| letters[random.usize(..8)]).collect::<String>();
        let mut passed_over = 0;
        for _ in 0..3000 {
            let (wanted, other) = (line(), line());
            if !LetterPairs::of(&wanted).may_resemble(&other) {
                assert!(strsim::sorensen_dice(&other, &wanted) <= LEAST_LIKENESS, "{wanted:?} {other:?}");
                passed_over += 1;
            }
        }
        assert!(passed_over > 1000);
    }
}
