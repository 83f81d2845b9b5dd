//! Terminal emulation: output as a person would see it, in plain text or in colour.

use std::sync::LazyLock;

use avt::observer::Transcript;
use avt::{Pen, Row, ScreenKind, Terminal};
use inboard_protocol::{Color, Screen, Span, Style};
use regex::Regex;

use crate::encoding;

/// The emulator keeps all that scrolls by during one feed, so it is fed in small pieces.
const FEED_BYTES: usize = 256;
const SCROLLBACK_ROWS: usize = 500;
/// The most unread output that a live screen catches up on; earlier output has scrolled away.
const LIVE_BACKLOG_BYTES: usize = 64 << 10;
const PIPE_SIZE: Size = Size { columns: 250, rows: 50 };

/// Colours, and erasing the rest of a line, which `grep` sends with each colour.
static STYLING: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;:]*m|\x1b\[K").ok());
/// Repeating and scrolling by thousands, with which a few bytes would fill any memory.
static FLOODING: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9]{3,}[bS]").ok());

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Size {
    pub columns: u16,
    pub rows: u16,
}

impl Size {
    pub fn new(columns: u16, rows: u16) -> Self {
        Self { columns: columns.clamp(2, 1000), rows: rows.clamp(2, 500) }
    }

    fn terminal(self, scrollback: usize) -> Option<Terminal> {
        Terminal::with_scrollback(self.columns.into(), self.rows.into(), Some(scrollback)).ok()
    }
}

fn without(pattern: &Option<Regex>, text: &str) -> String {
    pattern.as_ref().map_or_else(|| text.into(), |pattern| pattern.replace_all(text, "").into_owned())
}

fn in_pieces(text: &str, mut feed: impl FnMut(&str)) {
    let text = if text.contains('\x1b') { without(&FLOODING, text) } else { text.into() };
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let piece = encoding::head(rest, FEED_BYTES);
        feed(piece);
        rest = &rest[piece.len()..];
    }
}

/// The text that remains once cursor movements have had their effect. `size` is `None` for a pipe.
pub(super) fn plain_text(output: &str, size: Option<Size>) -> String {
    // Output that never moves the cursor bypasses the emulator, which would turn its tabs into spaces.
    let unstyled = if output.contains('\x1b') { without(&STYLING, output) } else { output.into() };
    let unstyled = unstyled.replace("\r\r\n", "\n").replace("\r\n", "\n");
    let moves = unstyled.contains(['\x1b', '\r', '\x08']);
    let text = match moves.then(|| size.unwrap_or(PIPE_SIZE).terminal(0)).flatten() {
        None => unstyled
            .replace(|character: char| character.is_control() && !character.is_whitespace(), "\u{fffd}"),
        Some(mut terminal) => {
            if size.is_none() {
                // No terminal driver has put a carriage return before each newline.
                terminal.feed("\x1b[20h");
            }
            let (mut transcript, mut lines) = (Transcript::new(), Vec::new());
            in_pieces(output, |piece| lines.extend(terminal.feed_with(piece, &mut transcript)));
            lines.extend(transcript.finish(&terminal));
            lines.join("\n")
        }
    };
    text.trim_end_matches('\n').into()
}

/// The end of a finished command's output, with what scrolled off the top, and whether every row is there.
pub(super) fn final_screen(output: &str, size: Size) -> Option<(Screen, bool)> {
    let mut terminal = size.terminal(SCROLLBACK_ROWS)?;
    // The output may have been cut inside a full-screen program, whose drawing is no part of the result.
    let switch = output.match_indices("\x1b[?1049").next().map(|(at, prefix)| &output[at + prefix.len()..]);
    if switch.is_some_and(|rest| rest.starts_with('l')) {
        terminal.feed("\x1b[?1049h");
    }
    in_pieces(output, |piece| terminal.feed(piece));
    let rows = || terminal.primary_screen().all_rows();
    let is_whole = rows().count() < SCROLLBACK_ROWS + usize::from(size.rows);
    Some((Screen { lines: styled_lines(rows(), 0), ..Screen::default() }, is_whole))
}

pub(crate) fn plain_line(text: &str) -> Vec<Span> {
    vec![Span { text: text.replace(char::is_control, " "), style: Style::default() }]
}

/// The screen of a running command. It does its work only when looked at.
pub(super) struct LiveScreen {
    terminal: Terminal,
    decoder: encoding_rs::Decoder,
    backlog: Vec<u8>,
}

impl LiveScreen {
    pub fn new(size: Size) -> Option<Self> {
        Some(Self {
            // Narrowing pushes rows off the top, and widening must find them again.
            terminal: size.terminal(SCROLLBACK_ROWS)?,
            decoder: encoding_rs::UTF_8.new_decoder(),
            backlog: Vec::new(),
        })
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.backlog.extend_from_slice(bytes);
        if self.backlog.len() > 2 * LIVE_BACKLOG_BYTES {
            self.backlog.drain(..self.backlog.len() - LIVE_BACKLOG_BYTES);
        }
    }

    pub fn resize(&mut self, size: Size) {
        self.catch_up();
        self.terminal.resize(size.columns.into(), size.rows.into());
    }

    pub fn screen(&mut self) -> Screen {
        self.catch_up();
        let terminal = &self.terminal;
        let cursor = terminal.cursor().position();
        Screen {
            lines: styled_lines(terminal.screen().visible_rows(), cursor.map_or(0, |(_, row)| row + 1)),
            cursor: cursor.map(|(column, row)| (column as u16, row as u16)),
            alternate: terminal.active_screen_kind() == ScreenKind::Alternate,
            application_cursor_keys: terminal.cursor_key_app_mode(),
            bracketed_paste: terminal.bracketed_paste_mode(),
        }
    }

    fn catch_up(&mut self) {
        let mut text =
            String::with_capacity(self.decoder.max_utf8_buffer_length(self.backlog.len()).unwrap_or(0));
        let _ = self.decoder.decode_to_string(&self.backlog, &mut text, false);
        self.backlog.clear();
        in_pieces(&text, |piece| self.terminal.feed(piece));
    }
}

/// Drops blank rows at the bottom, down to `at_least` rows.
fn styled_lines<'a>(rows: impl Iterator<Item = &'a Row>, at_least: usize) -> Vec<Vec<Span>> {
    let mut lines: Vec<Vec<Span>> = rows.map(spans).collect();
    while lines.len() > at_least && lines.last().is_some_and(Vec::is_empty) {
        lines.pop();
    }
    lines
}

fn spans(row: &Row) -> Vec<Span> {
    let cells = row.cells();
    let used = cells
        .iter()
        .rposition(|cell| cell.char() != ' ' || !cell.pen().is_default())
        .map_or(0, |last| last + 1);
    let span = |cells: &[avt::Cell]| Span {
        text: cells
            .iter()
            .filter(|cell| cell.width() > 0)
            .map(avt::Cell::char)
            .filter(|c| !c.is_control())
            .collect(),
        style: style(cells[0].pen()),
    };
    cells[..used].chunk_by(|a, b| a.pen() == b.pen()).map(span).collect()
}

fn style(pen: &Pen) -> Style {
    let color = |color| match color {
        avt::Color::Indexed(index) => Color::Indexed(index),
        avt::Color::RGB(rgb) => Color::Rgb(rgb.r, rgb.g, rgb.b),
    };
    Style {
        foreground: pen.foreground().map(color),
        background: pen.background().map(color),
        bold: pen.is_bold(),
        dim: pen.is_faint(),
        italic: pen.is_italic(),
        underline: pen.is_underline(),
        strikethrough: pen.is_strikethrough(),
        inverse: pen.is_inverse(),
    }
}
