//! Markdown, settled piece by piece as it is written.

use std::ops::Range;

use super::highlight::Highlighter;
use super::pieces::{Body, CutItems, Parsed, Piece, parse, prefix_of};
use super::text::Row;

/// So many lines of a paragraph stay live, since emphasis or a heading's underline can still change them.
const OPEN_LINES: usize = 2;
/// An unfinished line is read again for each frame, so it is broken once it has this many bytes.
const LONGEST_LINE: usize = 8 << 10;
const LONGEST_WORD: usize = 100;

pub fn render(source: &str, columns: usize) -> Vec<Row> {
    Stream::default().rest(source, columns)
}

/// How much of a growing text has been given out for good. It is counted in the source, not in rows, so
/// the width may change at any time.
#[derive(Default)]
pub struct Stream {
    /// The whole lines that later ones depend on: the last outermost block, without its settled middle.
    /// So a frame costs the same however long that block has grown.
    open: String,
    cut_items: CutItems,
    /// How much of the source has gone into `open`.
    taken: usize,
    /// The indentation and quote marks that keep the rest of a broken line in its block.
    carried: String,
    /// All before this has been given out.
    given: Place,
    highlighter: Highlighter,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// An offset in the open text.
    line: usize,
    /// Of the prose that starts there.
    cells: usize,
}

impl Place {
    fn cells_of(self, piece: &Piece) -> usize {
        if piece.line == self.line { self.cells } else { 0 }
    }
}

impl Stream {
    /// The new rows that nothing written later can change.
    pub fn settle(&mut self, source: &str, columns: usize) -> Vec<Row> {
        [self.settle_lines(source, columns), self.settle_rows(source, columns)].concat()
    }

    fn settle_lines(&mut self, source: &str, columns: usize) -> Vec<Row> {
        let before = self.taken;
        self.take_lines(source);
        if self.taken == before {
            return Vec::new();
        }
        let Parsed { pieces, series } = parse(&self.open, &self.cut_items);
        let Some(last) = pieces.last() else { return Vec::new() };
        let settled = &pieces[..pieces.len() - still_open(&pieces)];
        let rows = draw(settled, self.given, columns, &mut self.highlighter);
        self.given =
            self.given.max(Place { line: settled.last().map_or(0, |piece| piece.line + 1), cells: 0 });

        let middles = series.iter().filter_map(|series| Some((series, series.middle(self.given.line)?)));
        let longest =
            middles.filter(|(series, _)| series.start >= last.block).max_by_key(|(_, (cut, _))| cut.len());
        if let Some((series, (middle, count))) = longest {
            if series.is_list {
                *self.cut_items.entry(series.start).or_default() += count as u64;
            }
            self.cut(middle);
        }
        self.cut(0..last.block);
        rows
    }

    fn take_lines(&mut self, source: &str) {
        if let Some(end) = source[self.taken..].rfind('\n') {
            self.open += &std::mem::take(&mut self.carried);
            self.open += &with_plain_newlines(&source[self.taken..][..=end]);
            self.taken += end + 1;
        }
        while let Some(end) = place_to_break(&source[self.taken..]) {
            let line = self.carried.clone() + &with_plain_newlines(&source[self.taken..][..end]);
            self.carried = prefix_of(&line[..line.floor_char_boundary(LONGEST_WORD)]);
            self.open += &(line + "\n");
            self.taken += end;
        }
    }

    /// A line that fills many rows is not kept live as a whole: it would not fit the window once that is narrowed.
    fn settle_rows(&mut self, source: &str, columns: usize) -> Vec<Row> {
        let pieces = self.pieces(source);
        let Some((last, before)) = pieces.split_last().filter(|(last, _)| last.line >= self.given.line)
        else {
            return Vec::new();
        };
        let from = self.given.cells_of(last);
        let until = last.steady_until(from, columns);
        if until == from {
            return Vec::new();
        }
        let mut rows = draw(before, self.given, columns, &mut self.highlighter);
        rows.extend(last.draw_part(from..until, columns, &mut self.highlighter));
        self.given = Place { line: last.line, cells: until };
        rows
    }

    /// All that is not yet settled, as it stands.
    pub fn rest(&self, source: &str, columns: usize) -> Vec<Row> {
        draw(&self.pieces(source), self.given, columns, &mut self.highlighter.clone())
    }

    fn pieces(&self, source: &str) -> Vec<Piece> {
        let unfinished = with_plain_newlines(source[self.taken..].trim_end_matches('\r'));
        parse(&format!("{}{}{unfinished}", self.open, self.carried), &self.cut_items).pieces
    }

    fn cut(&mut self, range: Range<usize>) {
        let moved = |at: usize| if at < range.start { at } else { at.max(range.end) - range.len() };
        let lists = self.cut_items.iter().filter(|(start, _)| !range.contains(start));
        self.cut_items = lists.map(|(&start, &count)| (moved(start), count)).collect();
        self.given.line = moved(self.given.line);
        self.open.drain(range);
    }
}

/// Before a word if there is one, since a mark at the start of a line would open a block.
fn place_to_break(line: &str) -> Option<usize> {
    let start = line.ceil_char_boundary(LONGEST_LINE);
    let found = line[start..].char_indices().find(|&(at, next)| {
        let is_between_words = at >= LONGEST_WORD || line[..start + at].ends_with(' ');
        (is_between_words && next.is_alphanumeric()) || at >= 2 * LONGEST_WORD
    });
    found.map(|(at, _)| start + at)
}

/// The parser would take a lone carriage return for the end of a line.
fn with_plain_newlines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "␍")
}

/// How many of the last pieces can still change.
fn still_open(pieces: &[Piece]) -> usize {
    let goes_on = |piece: &&Piece| matches!(piece.body, Body::Prose { ends_paragraph: false, .. });
    match pieces {
        [] | [.., Piece { body: Body::Code { .. }, .. }] => 0,
        [before @ .., _] => 1 + before.iter().rev().take(OPEN_LINES - 1).take_while(goes_on).count(),
    }
}

fn draw(pieces: &[Piece], from: Place, columns: usize, highlighter: &mut Highlighter) -> Vec<Row> {
    let draw = |piece: &Piece| match from.cells_of(piece) {
        0 => piece.draw(columns, highlighter),
        cells => piece.draw_part(cells..usize::MAX, columns, highlighter),
    };
    pieces.iter().filter(|piece| piece.line >= from.line).flat_map(draw).collect()
}

#[cfg(test)]
mod tests {
    use ratatui::style::Style;

    use super::*;
    use crate::view::text::plain;
    use crate::view::theme::MUTED;

    const SAMPLE: &str = "# Disks\n\nThe **root** disk is *nearly* full, at ~90% of `/dev/sda1`; see [the manual](https://example.org).\n\
        A second line.\n\n1. Clean up\n   - old logs\n   - [x] the 漢字 cache\n\n   Then look again.\n2. Run:\n   ```sh\n   df -h # again\n   ```\n\n\
        > Quoted\n> text\n\n| Mount | Use | Note |\n|---|--:|---|\n| / | 90% | a long remark that has to wrap in a narrow terminal |\n| /home | 5% | fine |\n\n\
        ```rust\n/* a comment\n   of two lines */\n\nfn main() { println!(\"hi\"); }\n```\n---\nDone <b>now</b>.";

    #[test]
    fn everything_is_drawn_at_60_columns() {
        insta::assert_snapshot!(plain(&render(SAMPLE, 60)));
    }

    #[test]
    fn a_table_too_wide_to_read_becomes_a_list() {
        let table = "| First | Second | Third |\n|---|---|---|\n| aaaaaaaaa | bbbbbbbbb | ccccccccc |\n";
        assert_eq!(
            plain(&render(table, 24)),
            "\n  First: aaaaaaaaa\n  Second: bbbbbbbbb\n  Third: ccccccccc\n"
        );
    }

    #[test]
    fn names_sums_and_patterns_keep_their_marks() {
        for text in ["see __init__.py", "2*3*4", "a**2 + b**2", "src/*.rs and tests/*.rs"] {
            assert_eq!(plain(&render(text, 60)).trim(), text);
        }
        assert_eq!(plain(&render("**a** (*b*) _c_ 漢**字**", 60)).trim(), "a (b) c 漢字");
    }

    #[test]
    fn code_is_coloured_across_lines() {
        let rows = render(SAMPLE, 60);
        let style_of =
            |text: &str| rows.iter().flatten().find(|span| span.content.contains(text)).unwrap().style;
        assert_eq!(style_of("of two lines"), MUTED);
        assert_eq!(style_of("fn"), Style::new().magenta());
    }

    #[test]
    fn however_it_arrives_it_reads_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let (mut stream, mut rows, mut end) = (Stream::default(), Vec::new(), 0);
            while end < SAMPLE.len() {
                end = SAMPLE.ceil_char_boundary(end + random.usize(1..12));
                rows.extend(stream.settle(&SAMPLE[..end], 60));
                assert!(stream.rest(&SAMPLE[..end], 60).len() <= 9, "little stays live");
            }
            rows.extend(stream.rest(SAMPLE, 60));
            assert_eq!(rows, render(SAMPLE, 60));
        }
    }

    #[test]
    fn a_long_block_is_printed_as_it_comes_and_not_read_again() {
        let shapes = [
            ("", "Line # of *prose*.\n"),
            ("", "Line #.\r\n"),
            ("```c\n/*\n", "  line #\n\n"),
            ("", "    indented #\n"),
            ("1. Run:\n   ```\n", "   line #\n"),
            ("| a | b |\n|--:|---|\n", "| # | *x* |\n"),
            ("", "1. item #\n   1. inner\n   1. inner\n   1. inner\n   1. inner\n"),
            ("- outer\n- outer\n", "  7. item #\n\n"),
            ("- one item\n", "  goes on #\n"),
            ("", "> paragraph #\n>\n"),
        ];
        for (opening, line) in shapes {
            let (mut stream, mut source, mut rows) = (Stream::default(), opening.to_owned(), Vec::new());
            for number in 0..400 {
                source += &line.replace('#', &number.to_string());
                if number % 3 == 0 {
                    rows.extend(stream.settle(&source, 40));
                    assert!(stream.open.lines().count() < 160, "{line:?} kept:\n{}", stream.open);
                }
            }
            assert!(stream.rest(&source, 40).len() < 60, "{line:?}");
            rows.extend(stream.rest(&source, 40));
            assert!(rows == render(&source, 40), "{line:?} gave:\n{}", plain(&rows));
        }
    }

    #[test]
    fn a_long_line_is_printed_row_by_row() {
        let line =
            "Some **words in bold**, `a_name * 2`, b_name * 3 < 4, 漢字 and [a link](https://example.org). "
                .repeat(8);
        let source = format!("{line}\n{line}\n\n- {line}\n- short\n- {line}\n\n> {line}\n");
        let (mut stream, mut rows) = (Stream::default(), Vec::new());
        for (end, _) in source.char_indices().step_by(5) {
            rows.extend(stream.settle(&source[..end], 40));
            assert!(
                stream.rest(&source[..end], 40).len() <= 7,
                "{}",
                plain(&stream.rest(&source[..end], 40))
            );
        }
        rows.extend(stream.rest(&source, 40));
        assert!(rows == render(&source, 40), "{}", plain(&rows));
    }

    #[test]
    fn an_endless_line_is_not_read_again() {
        let shapes =
            [("", "word# - "), ("> ", "word# "), ("", "漢字#"), ("1. Run:\n   ```\n   ", "{\"*k#*\":[]},")];
        for (opening, part) in shapes {
            let (mut stream, mut source, mut rows) = (Stream::default(), opening.to_owned(), Vec::new());
            for number in 0..9000 {
                source += &part.replace('#', &number.to_string());
                if number % 250 == 0 {
                    rows.extend(stream.settle(&source, 80));
                    assert!(stream.open.len() + source.len() - stream.taken < 6 * LONGEST_LINE, "{part}");
                }
            }
            rows.extend(stream.rest(&source, 80));
            let marks = |rows: &[Row]| plain(rows).replace([' ', '\n', '│'], "");
            assert!(marks(&rows) == marks(&render(&source, 80)), "{part} gave:\n{}", plain(&rows));
        }
    }

    #[test]
    fn every_word_of_any_nesting_is_printed_once() {
        let starts = ["", "", "- ", "- ", "1. ", "> ", "  ", "   ", "    ", "\t"];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let (mut stream, mut source, mut rows) = (Stream::default(), String::new(), Vec::new());
            let mut start = String::new();
            for number in 0..30 {
                if random.u8(..3) == 0 {
                    start = (0..2).map(|_| starts[random.usize(..starts.len())]).collect();
                }
                source += &match random.u8(..12) {
                    0 => format!("{start}```\n"),
                    1 => "\n".to_owned(),
                    2 => {
                        format!("{start}w{number} {}\n", (0..40).map(|n| format!("{n} ")).collect::<String>())
                    }
                    _ => format!("{start}w{number}\n"),
                };
                rows.extend(stream.settle(&source, 60));
            }
            rows.extend(stream.rest(&source, 60));
            let words =
                |text: &str| text.split_whitespace().filter(|word| word.starts_with('w')).collect::<String>();
            assert_eq!(words(&plain(&rows)), words(&source), "{source:?}");
        }
    }

    #[test]
    fn no_markup_can_break_a_stream() {
        let pieces = [
            "\n", "\n", "\n\n", "- ", "1. ", "> ", "```", "    ", "|a|b|", "|-|-|", "---", "**", "x",
            "[y]: z", "<p>", "\r",
        ];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let (mut stream, mut source, mut shown) = (Stream::default(), String::new(), String::new());
            for _ in 0..25 {
                source += pieces[random.usize(..pieces.len())];
                shown += &plain(&stream.settle(&source, 30));
            }
            source += "\n\nend";
            assert!((shown + &plain(&stream.rest(&source, 30))).contains("end"), "{source:?}");
        }
    }
}
