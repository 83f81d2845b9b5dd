//! Laying text out by grapheme and width. All text passes through [`cells`], which makes it harmless.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use inboard_protocol::printable;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::theme::MUTED;

/// One row of the screen.
pub type Row = Line<'static>;
pub type Spans = Vec<Span<'static>>;

const TAB: &str = "    ";

/// One grapheme, as it is shown.
pub struct Cell<'a> {
    pub text: Cow<'a, str>,
    pub width: usize,
    pub style: Style,
    /// The offset in the text that it came from.
    pub at: usize,
}

impl Cell<'_> {
    pub fn ends_line(&self) -> bool {
        self.text == "\n"
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Break {
    Words,
    Anywhere,
}

pub fn span(text: impl Into<String>, style: Style) -> Span<'static> {
    Span::styled(text.into(), style)
}

pub fn spaces(count: usize) -> Span<'static> {
    Span::raw(" ".repeat(count))
}

pub fn cells(text: &str, style: Style) -> impl Iterator<Item = Cell<'_>> {
    text.grapheme_indices(true).map(move |(at, grapheme)| {
        let (text, width) = match printable(grapheme) {
            text if text == "\n" => (text, 0),
            text if text == "\t" => (TAB.into(), TAB.len()),
            // What takes no room, such as a change of direction, could disguise a command.
            text if text.width() == 0 => ("\u{fffd}".into(), 1),
            text => {
                let width = text.width();
                (text, width)
            }
        };
        Cell { text, width, style, at }
    })
}

/// How many rows a terminal makes of it, when narrowed to that width.
pub fn rewrapped(row: &Row, columns: usize) -> usize {
    row.width().div_ceil(columns).max(1)
}

pub fn cells_of<'a>(spans: &'a [Span]) -> impl Iterator<Item = Cell<'a>> {
    spans.iter().flat_map(|span| cells(&span.content, span.style))
}

pub fn width(spans: &[Span]) -> usize {
    cells_of(spans).map(|cell| cell.width).sum()
}

/// Joins neighbours of one style.
pub fn joined<'a>(cells: &[Cell<'a>]) -> Spans {
    let text = |run: &[Cell]| -> String {
        run.iter().map(|cell| if cell.ends_line() { "" } else { &*cell.text }).collect()
    };
    cells.chunk_by(|a, b| a.style == b.style).map(|run| span(text(run), run[0].style)).collect()
}

/// The cells of each row. Between words, the space at the end of a row may overhang by one column.
pub fn rows_of(cells: &[Cell], width: usize, how: Break) -> Vec<Range<usize>> {
    let mut rows = Vec::new();
    let (mut start, mut used) = (0, 0);
    // Where the row may end, and its width up to there.
    let mut opening = None;
    for (index, cell) in cells.iter().enumerate() {
        let between_words = how == Break::Words && cell.text == " ";
        while used + cell.width > width + usize::from(between_words) && index > start && !cell.ends_line() {
            let (end, taken) = opening.take().unwrap_or((index, used));
            rows.push(start..end);
            (start, used) = (end, used - taken);
        }
        used += cell.width;
        if cell.ends_line() {
            rows.push(start..index + 1);
            (start, used, opening) = (index + 1, 0, None);
        } else if between_words || (how == Break::Words && cell.width == 2) {
            opening = Some((index + 1, used));
        }
    }
    rows.push(start..cells.len());
    rows
}

/// What starts the first row of something, and each later one. Both have the same width.
#[derive(Clone, Default)]
pub struct Margin {
    pub first: Spans,
    pub rest: Spans,
}

impl Margin {
    pub fn indent(columns: usize) -> Self {
        Self::bar(spaces(columns))
    }

    pub fn bar(bar: Span<'static>) -> Self {
        Self { first: vec![bar.clone()], rest: vec![bar] }
    }

    pub fn bullet(bullet: Span<'static>) -> Self {
        Self { rest: vec![spaces(bullet.width())], first: vec![bullet] }
    }

    pub fn then(mut self, inner: &Self) -> Self {
        self.first.extend_from_slice(&inner.first);
        self.rest.extend_from_slice(&inner.rest);
        self
    }

    pub fn room(&self, columns: usize) -> usize {
        columns.saturating_sub(width(&self.first)).max(1)
    }

    pub fn around(&self, rows: impl IntoIterator<Item = Spans>) -> Vec<Row> {
        let margins = std::iter::once(&self.first).chain(std::iter::repeat(&self.rest));
        margins.zip(rows).map(|(margin, row)| [margin.clone(), row].concat().into()).collect()
    }

    pub fn wrap(&self, spans: &[Span], columns: usize, how: Break) -> Vec<Row> {
        self.around(wrap(spans, self.room(columns), how))
    }

    pub fn prose(&self, text: &str, style: Style, columns: usize) -> Vec<Row> {
        self.wrap(&[Span::styled(text, style)], columns, Break::Words)
    }
}

pub fn wrap(spans: &[Span], columns: usize, how: Break) -> Vec<Spans> {
    let cells: Vec<_> = cells_of(spans).collect();
    let row = |range: Range<usize>| {
        let mut row = &cells[range];
        while let [rest @ .., last] = row
            && (last.ends_line() || (how == Break::Words && last.text == " "))
        {
            row = rest;
        }
        joined(row)
    };
    rows_of(&cells, columns, how).into_iter().map(row).collect()
}

/// As much as fits on one row, ending in an ellipsis if that is not all.
pub fn fit(spans: &[Span], columns: usize) -> Spans {
    let mut kept: Vec<Cell> = Vec::new();
    let mut used = 0;
    for cell in cells_of(spans) {
        if cell.ends_line() || used + cell.width > columns {
            while used >= columns
                && let Some(last) = kept.pop()
            {
                used -= last.width;
            }
            kept.extend((columns > 0).then(|| Cell { text: "…".into(), width: 1, style: MUTED, at: 0 }));
            break;
        }
        used += cell.width;
        kept.push(cell);
    }
    joined(&kept)
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Stands for rows that are left out.
pub fn omitted(count: usize, indent: usize) -> Row {
    vec![spaces(indent), span(format!("… {} (ctrl+o)", counted(count, "more line")), MUTED)].into()
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
pub fn plain(rows: &[Row]) -> String {
    rows.iter().map(|row| row.to_string().trim_end().to_owned() + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped(text: &str, columns: usize) -> String {
        plain(&Margin::default().prose(text, Style::new(), columns))
    }

    #[test]
    fn words_and_wide_characters_wrap_by_width() {
        assert_eq!(wrapped("one two three", 7), "one two\nthree\n");
        assert_eq!(wrapped("a extraordinary", 6), "a\nextrao\nrdinar\ny\n");
        assert_eq!(wrapped("see 漢字漢字", 7), "see 漢\n字漢字\n");
        assert_eq!(wrapped("👩‍👩‍👧👩‍👩‍👧e\u{301}", 3), "👩‍👩‍👧\n👩‍👩‍👧e\u{301}\n");
    }

    #[test]
    fn nothing_can_drive_the_terminal_or_hide() {
        assert_eq!(wrapped("a\x1b[2Jb\u{202e}c\rd", 20), "a␛[2Jb\u{fffd}c␍d\n");
    }

    #[test]
    fn any_text_fits_its_width_and_loses_only_spaces() {
        let pieces = ["a", "word", " ", "  ", "漢", "👩‍👩‍👧", "e\u{301}", "\n", "\t"];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let text: String =
                (0..random.usize(..40)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let (spans, columns) = ([Span::raw(text.as_str())], random.usize(4..20));
            for how in [Break::Words, Break::Anywhere] {
                let rows = wrap(&spans, columns, how);
                assert!(rows.iter().all(|row| width(row) <= columns), "{text:?} in {columns}");
                let shown: String = rows.concat().iter().map(|span| &*span.content).collect();
                assert_eq!(shown.replace(' ', ""), text.replace(char::is_whitespace, ""));
            }
            assert!(width(&fit(&spans, columns)) <= columns);
        }
    }
}
