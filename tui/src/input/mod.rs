//! The things that are typed into.

pub mod chooser;
pub mod completion;
pub mod composer;
pub mod editor;
pub mod history;
pub mod pager;

use ratatui::layout::Position;

use crate::view::text::Row;

/// Rows, and where the cursor stands in them.
#[derive(Default)]
pub struct Drawn {
    pub rows: Vec<Row>,
    pub cursor: Option<Position>,
}

impl Drawn {
    /// Adds that below. Its cursor wins.
    pub fn append(&mut self, below: Self) {
        let top = self.rows.len() as u16;
        self.cursor = below.cursor.map(|at| Position::new(at.x, at.y.saturating_add(top))).or(self.cursor);
        self.rows.extend(below.rows);
    }
}

/// The `shown` of `count` items that keep the selected one near the middle.
pub fn window(selected: usize, count: usize, shown: usize) -> std::ops::Range<usize> {
    let start = selected.saturating_sub(shown / 2).min(count.saturating_sub(shown));
    start..count.min(start + shown)
}
