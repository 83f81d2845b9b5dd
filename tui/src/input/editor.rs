//! Text of many lines, edited by grapheme with readline's keys.

use ratatui::layout::Position;
use unicode_segmentation::UnicodeSegmentation;

use super::{Drawn, window};
use crate::terminal::Key;
use crate::view::text::{Break, Margin, cells, joined, rows_of, width};
use crate::view::theme::PLAIN;

const UNDO_STEPS: usize = 100;
const UNDO_BYTES: usize = 16 << 20;
/// How much text on each side of the cursor is laid out: more than any screen shows of it.
const NEARBY_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Editor {
    text: String,
    cursor: usize,
    killed: String,
    undo: Vec<(String, usize)>,
    /// The last edit typed a letter, so the next letter is undone with it.
    in_word: bool,
    /// The width that it was last drawn at, for moving up and down.
    columns: Option<usize>,
}

/// One row on the screen: the offset and width of each of its graphemes, then where it ends.
type Stops = Vec<(usize, usize)>;

impl Editor {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn before_cursor(&self) -> &str {
        &self.text[..self.cursor]
    }

    pub fn set(&mut self, text: &str) {
        self.replace(0..self.text.len(), text);
    }

    /// Leaves the cursor after the new text.
    pub fn replace(&mut self, range: std::ops::Range<usize>, text: &str) {
        let letter = range.is_empty() && text.chars().count() == 1 && !text.contains(char::is_whitespace);
        if !(std::mem::replace(&mut self.in_word, letter) && letter) {
            let steps = UNDO_STEPS.min(UNDO_BYTES / (self.text.len() + 1));
            self.undo.drain(..self.undo.len().saturating_sub(steps));
            self.undo.push((self.text.clone(), self.cursor));
        }
        self.cursor = range.start + text.len();
        self.text.replace_range(range, text);
    }

    /// False if the key means nothing here, as Up does on the first row.
    pub fn key(&mut self, key: &Key) -> bool {
        let here = self.cursor;
        match key {
            Key::Char(letter) => self.replace(here..here, letter.encode_utf8(&mut [0; 4])),
            Key::Paste(text) => self.replace(here..here, text),
            Key::NewLine => self.replace(here..here, "\n"),
            Key::Backspace => self.replace(self.previous()..here, ""),
            Key::Delete | Key::Ctrl('d') => self.replace(here..self.next(), ""),
            Key::Left | Key::Ctrl('b') => self.cursor = self.previous(),
            Key::Right | Key::Ctrl('f') => self.cursor = self.next(),
            Key::Home | Key::Ctrl('a') => self.cursor = self.line_start(),
            Key::End | Key::Ctrl('e') => self.cursor = self.line_end(),
            Key::Alt('b') => self.cursor = self.word_start(char::is_alphanumeric),
            Key::Alt('f') => self.cursor = self.word_end(),
            Key::Alt('d') => self.kill(here..self.word_end()),
            Key::BackspaceWord => self.kill(self.word_start(char::is_alphanumeric)..here),
            Key::Ctrl('w') => self.kill(self.word_start(|letter| !letter.is_whitespace())..here),
            Key::Ctrl('k') => self.kill(here..self.line_end().max(self.next())),
            Key::Ctrl('u') => self.kill(self.line_start().min(self.previous())..here),
            Key::Ctrl('y') if !self.killed.is_empty() => self.replace(here..here, &self.killed.clone()),
            Key::Ctrl('_') => {
                (self.text, self.cursor) = self.undo.pop().unwrap_or((self.text.clone(), here));
                self.in_word = false;
            }
            Key::Up | Key::Ctrl('p') => return self.move_by_row(-1),
            Key::Down | Key::Ctrl('n') => return self.move_by_row(1),
            _ => return false,
        }
        true
    }

    fn kill(&mut self, range: std::ops::Range<usize>) {
        if !range.is_empty() {
            self.killed = self.text[range.clone()].to_owned();
            self.replace(range, "");
        }
    }

    fn previous(&self) -> usize {
        self.cursor - self.before_cursor().graphemes(true).next_back().map_or(0, str::len)
    }

    fn next(&self) -> usize {
        self.cursor + self.text[self.cursor..].graphemes(true).next().map_or(0, str::len)
    }

    fn line_start(&self) -> usize {
        self.before_cursor().rfind('\n').map_or(0, |end| end + 1)
    }

    fn line_end(&self) -> usize {
        self.text[self.cursor..].find('\n').map_or(self.text.len(), |length| self.cursor + length)
    }

    fn word_start(&self, in_word: fn(char) -> bool) -> usize {
        self.cursor - word_length(self.before_cursor().graphemes(true).rev(), in_word)
    }

    fn word_end(&self) -> usize {
        self.cursor + word_length(self.text[self.cursor..].graphemes(true), char::is_alphanumeric)
    }

    /// The rows near the cursor, and the cursor's row and column among them.
    fn layout(&self, columns: usize) -> (Vec<Stops>, usize, usize) {
        let start = self.text.floor_char_boundary(self.cursor.saturating_sub(NEARBY_BYTES));
        let end = self.text.ceil_char_boundary(self.cursor + NEARBY_BYTES);
        let cells: Vec<_> = cells(&self.text[start..end], PLAIN).collect();
        let stops = |row: std::ops::Range<usize>| {
            let row_end = cells.get(row.end).map_or(end, |next| start + next.at);
            cells[row].iter().map(|cell| (start + cell.at, cell.width)).chain([(row_end, 0)]).collect()
        };
        let rows: Vec<Stops> = rows_of(&cells, columns, Break::Words).into_iter().map(stops).collect();
        let row = rows.iter().rposition(|stops| stops[0].0 <= self.cursor).unwrap_or(0);
        let column = rows[row].iter().take_while(|(at, _)| *at < self.cursor).map(|(_, width)| width).sum();
        (rows, row, column)
    }

    fn move_by_row(&mut self, step: isize) -> bool {
        let (rows, row, column) = self.layout(self.columns.unwrap_or(NEARBY_BYTES));
        let Some(target) = row.checked_add_signed(step).filter(|&target| target < rows.len()) else {
            return false;
        };
        // The end of a row is the start of the next, if there is one.
        let stops = &rows[target][..rows[target].len() - usize::from(target + 1 < rows.len())];
        let mut reached = 0;
        let under = stops.iter().find(|(_, width)| {
            reached += width;
            reached > column
        });
        self.cursor = under.or(stops.last()).map_or(self.cursor, |&(at, _)| at);
        true
    }

    pub fn draw(&mut self, margin: &Margin, columns: usize, most_rows: usize) -> Drawn {
        // Room for a space that overhangs, and for the cursor after it.
        let room = margin.room(columns).saturating_sub(2).max(1);
        self.columns = Some(room);
        let (rows, row, column) = self.layout(room);
        let shown = window(row, rows.len(), most_rows.max(1));
        let cursor = Position::new((width(&margin.first) + column) as u16, (row - shown.start) as u16);
        let spans = |stops: &Stops| {
            joined(&cells(&self.text[stops[0].0..stops[stops.len() - 1].0], PLAIN).collect::<Vec<_>>())
        };
        Drawn { rows: margin.around(rows[shown].iter().map(spans)), cursor: Some(cursor) }
    }
}

/// Of the next word, with what comes before it.
fn word_length<'a>(graphemes: impl Iterator<Item = &'a str>, in_word: fn(char) -> bool) -> usize {
    let mut entered = false;
    let within = |grapheme: &&str| {
        let inside = grapheme.starts_with(in_word);
        let left = entered && !inside;
        entered |= inside;
        !left
    };
    graphemes.take_while(within).map(str::len).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(text: &str, keys: &[Key]) -> String {
        let mut editor = Editor::default();
        editor.set(text);
        editor.draw(&Margin::default(), 12, 5);
        assert!(keys.iter().all(|key| editor.key(key)));
        format!("{}|{}", editor.before_cursor(), &editor.text[editor.cursor..])
    }

    #[test]
    fn a_grapheme_is_one_step() {
        assert_eq!(after("a👩‍👩‍👧e\u{301}", &[Key::Left, Key::Backspace]), "a|e\u{301}");
        assert_eq!(after("e\u{301}漢", &[Key::Home, Key::Delete]), "|漢");
    }

    #[test]
    fn readline_keys_kill_yank_and_undo() {
        assert_eq!(after("cat src/a.rs", &[Key::Ctrl('w')]), "cat |");
        assert_eq!(after("cat src/a.rs", &[Key::BackspaceWord, Key::Alt('b')]), "cat src/|a.");
        assert_eq!(after("one two", &[Key::Home, Key::Alt('d'), Key::End, Key::Ctrl('y')]), " twoone|");
        assert_eq!(after("a\nb c", &[Key::Ctrl('u'), Key::Ctrl('u')]), "a|");
        assert_eq!(after("ab\nc", &[Key::Up, Key::Ctrl('k'), Key::Ctrl('k')]), "a|c");
        assert_eq!(after("a", &[Key::Char('b'), Key::Ctrl('u'), Key::Ctrl('_')]), "ab|");
    }

    #[test]
    fn up_and_down_follow_the_rows_on_the_screen() {
        assert_eq!(after("first row second", &[Key::Up]), "first |row second");
        assert_eq!(after("漢字漢\nabcd", &[Key::Up]), "漢字|漢\nabcd");
        assert_eq!(after("a\nlonger", &[Key::Up, Key::Down]), "a\nl|onger");
    }

    #[test]
    fn any_keys_keep_the_cursor_on_the_screen() {
        let mut keys =
            vec![Key::Left, Key::Right, Key::Up, Key::Down, Key::Backspace, Key::Delete, Key::NewLine];
        keys.extend("aekuwy_".chars().map(Key::Ctrl).chain("bfd".chars().map(Key::Alt)));
        keys.extend(["漢", "a b ", "\u{301}", "\t", "\r\n", "👩‍👩‍👧", "   "].map(|text| Key::Paste(text.into())));
        let (mut editor, mut random) = (Editor::default(), fastrand::Rng::with_seed(5));
        for _ in 0..5000 {
            editor.key(&keys[random.usize(..keys.len())]);
            let Drawn { rows, cursor } = editor.draw(&Margin::indent(2), 12, 4);
            let cursor = cursor.unwrap();
            assert!(
                cursor.x < 12 && usize::from(cursor.y) < rows.len() && rows.len() <= 4,
                "{:?}",
                editor.text
            );
        }
    }
}
