//! The whole conversation with nothing collapsed, on the alternate screen.

use ratatui::layout::Size;

use crate::terminal::Key;
use crate::view::text::{Row, span};
use crate::view::theme::MUTED;

#[derive(Default)]
pub struct Pager {
    rows: Vec<Row>,
    size: Size,
    /// How many rows lie below the screen.
    below: usize,
}

impl Pager {
    /// False once it is closed.
    pub fn key(&mut self, key: &Key) -> bool {
        let page = self.page();
        self.below = match key {
            Key::Esc | Key::Char('q') | Key::Ctrl('o' | 'c') => return false,
            Key::Up | Key::Char('k') => self.below + 1,
            Key::Down | Key::Char('j') | Key::Enter => self.below.saturating_sub(1),
            Key::PageUp | Key::Char('b') | Key::Ctrl('b') => self.below + page,
            Key::PageDown | Key::Char(' ') | Key::Ctrl('f') => self.below.saturating_sub(page),
            Key::Home | Key::Char('g') => self.rows.len(),
            Key::End | Key::Char('G') => 0,
            _ => self.below,
        };
        true
    }

    fn page(&self) -> usize {
        usize::from(self.size.height).saturating_sub(1)
    }

    /// `rows` is called only for a new width.
    pub fn draw(&mut self, size: Size, rows: impl FnOnce() -> Vec<Row>) -> Vec<Row> {
        if std::mem::replace(&mut self.size, size).width != size.width {
            self.rows = rows();
        }
        self.below = self.below.min(self.rows.len().saturating_sub(self.page()));
        let end = self.rows.len() - self.below;
        let mut shown = self.rows[end.saturating_sub(self.page())..end].to_vec();
        shown.resize(self.page(), Row::default());
        let hint = format!(" {end}/{} · ↑↓ pgup pgdn scroll · q back ", self.rows.len());
        shown.push(span(hint, MUTED.reversed()).into());
        shown
    }
}
