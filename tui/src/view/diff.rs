//! Numbered, coloured diffs.

use inboard_protocol::FileDiff;
use ratatui::style::Style;

use super::text::{Break, Margin, Row, Spans, spaces, span};
use super::theme::{BAD, GOOD, MUTED, PLAIN};

const INDENT: usize = 2;

pub fn summary(diff: &FileDiff) -> Spans {
    let added = (diff.added > 0).then(|| span(format!(" +{}", diff.added), GOOD));
    added.into_iter().chain((diff.removed > 0).then(|| span(format!(" -{}", diff.removed), BAD))).collect()
}

pub fn rows(diff: &FileDiff, columns: usize) -> Vec<Row> {
    let lines = numbered(&diff.unified);
    let digits = lines.iter().map(|line| line.number.to_string().len()).max().unwrap_or(1);
    let mut rows = Vec::new();
    for (index, &Numbered { number, sign, text }) in lines.iter().enumerate() {
        let style = match sign {
            '+' => GOOD,
            '-' => BAD,
            '@' if index == 0 => continue,
            '@' => {
                rows.push(vec![spaces(INDENT + digits - 1), span("⋮", MUTED)].into());
                continue;
            }
            _ => PLAIN,
        };
        let margin = Margin::bullet(span(format!("{number:>0$} ", INDENT + digits), MUTED))
            .then(&Margin::bar(span(format!("{sign} "), style)));
        rows.extend(margin.wrap(&marked(text, counterpart(&lines, index), style), columns, Break::Anywhere));
    }
    rows
}

struct Numbered<'a> {
    number: u64,
    sign: char,
    text: &'a str,
}

fn numbered(unified: &str) -> Vec<Numbered<'_>> {
    let (mut old, mut new) = (0_u64, 0_u64);
    let mut lines = Vec::new();
    for line in unified.lines() {
        let mut characters = line.chars();
        let (sign, text) = (characters.next().unwrap_or(' '), characters.as_str());
        let number = match sign {
            '@' => {
                let first = |sign| line.split(sign).nth(1)?.split([',', ' ']).next()?.parse::<u32>().ok();
                (old, new) = (first('-').unwrap_or(1).into(), first('+').unwrap_or(1).into());
                0
            }
            '\\' => continue,
            '-' => old,
            _ => new,
        };
        old += u64::from(matches!(sign, '-' | ' '));
        new += u64::from(matches!(sign, '+' | ' '));
        lines.push(Numbered { number, sign, text });
    }
    lines
}

/// The other half, when one line alone was replaced by one.
fn counterpart<'a>(lines: &[Numbered<'a>], index: usize) -> Option<&'a str> {
    let sign = |at: Option<usize>| at.and_then(|at| lines.get(at)).map(|line| line.sign);
    let (removed, other) = match lines[index].sign {
        '-' => (index, index + 1),
        '+' => (index.checked_sub(1)?, index - 1),
        _ => return None,
    };
    let pair = (sign(Some(removed)), sign(Some(removed + 1))) == (Some('-'), Some('+'));
    let alone = sign(removed.checked_sub(1)) != Some('-') && sign(Some(removed + 2)) != Some('+');
    (pair && alone).then(|| lines[other].text)
}

/// Picks out the words that differ, if the rest is most of the line.
fn marked(text: &str, other: Option<&str>, style: Style) -> Spans {
    use unicode_segmentation::UnicodeSegmentation;
    fn shared<'a>(ours: impl Iterator<Item = &'a str>, theirs: impl Iterator<Item = &'a str>) -> usize {
        ours.zip(theirs).take_while(|(ours, theirs)| ours == theirs).map(|(word, _)| word.len()).sum()
    }
    let Some(other) = other else { return vec![span(text, style)] };
    let start = shared(text.split_word_bounds(), other.split_word_bounds());
    let end = text.len()
        - shared(text[start..].split_word_bounds().rev(), other[start..].split_word_bounds().rev());
    let changed = if 2 * (end - start) <= text.len() { style.reversed() } else { style };
    vec![span(&text[..start], style), span(&text[start..end], changed), span(&text[end..], style)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::text::plain;

    #[test]
    fn lines_are_numbered_and_the_changed_word_stands_out() {
        let unified = "@@ -8,3 +8,3 @@\n fn a() {\n-    let size = 1;\n+    let size = 20;\n }\n@@ -99 +99,2 @@\n x\n+y\n\\ No newline at end of file\n";
        let diff =
            FileDiff { path: "a.rs".into(), unified: unified.into(), added: 2, removed: 1, created: false };
        let rows = rows(&diff, 40);
        let expected = "    8   fn a() {\n    9 -     let size = 1;\n    9 +     let size = 20;\n   10   }\n    ⋮\n   99   x\n  100 + y\n";
        assert_eq!(plain(&rows), expected);
        assert!(rows[2].spans.contains(&span("20", GOOD.reversed())));
    }
}
