//! Keeps the live part small enough to survive a narrowing of the window, or moves it out of harm's way.

use ratatui::layout::{Position, Size};

use super::App;
use super::dialog::Dialog;
use crate::input::Drawn;
use crate::terminal::{Frame, Surface, narrowed_height};
use crate::view::text::Row;

pub const AMPLE: usize = usize::MAX;
/// The most rows that each list may have, such as a command's output or the prompt. They are tried in turn.
const ROOMS: [usize; 5] = [AMPLE, 7, 4, 3, 2];
/// The rows of prose that are still being written.
const LEAST_REPLY_ROWS: usize = 2;
/// Of all that is going on. A window that is too low for these is not worth keeping clean.
const LEAST_WORK_ROWS: usize = 6;

/// What has been given up. It stays so for a while, or the prompt would jump with each change in a row's width.
#[derive(Default)]
pub struct Fitting {
    size: Size,
    /// The first of the `ROOMS` to try.
    step: usize,
    takes_screen: bool,
}

/// What is going on, and the controls below it.
struct Live {
    work: Drawn,
    controls: Drawn,
}

impl Live {
    fn fits(&self, size: Size) -> bool {
        narrowed_height(self.work.rows.iter().chain(&self.controls.rows), size.width.into())
            <= size.height.into()
    }

    fn drop_top(&mut self, count: usize) {
        let count = count.min(self.work.rows.len());
        self.work.rows.drain(..count);
        self.work.cursor =
            self.work.cursor.and_then(|at| Some(Position::new(at.x, at.y.checked_sub(count as u16)?)));
    }

    fn into_frame(mut self, settled: Vec<Row>, surface: Surface, size: Size) -> Frame {
        self.drop_top((self.work.rows.len() + self.controls.rows.len()).saturating_sub(size.height.into()));
        self.work.append(self.controls);
        Frame { settled, live: self.work.rows, cursor: self.work.cursor, surface }
    }
}

impl App {
    /// `reply` has the rows of the reply that may still change.
    pub(super) fn fit(&mut self, mut settled: Vec<Row>, reply: &[Row], size: Size) -> Frame {
        let resized = std::mem::replace(&mut self.fitting.size, size) != size;
        if resized || self.turn.is_none() || self.shows_dialog() || (!settled.is_empty() && reply.is_empty())
        {
            self.fitting.step = 0;
        }
        let mut live = self.live(reply, size);
        // The user turned to these, and so does not miss the scrollback. Above a question it has what is asked about.
        let may_take_screen =
            self.attached.is_some() || self.dialogs.front().is_some_and(Dialog::is_expected);
        self.fitting.takes_screen = may_take_screen && (self.fitting.takes_screen || !live.fits(size));
        if self.fitting.takes_screen {
            return live.into_frame(settled, Surface::Whole, size);
        }
        if let Some(dialog) = self.dialogs.front_mut().filter(|_| !live.fits(size)) {
            settled.extend(dialog.chooser.shed_heading(size.width.into()));
            live = self.live(reply, size);
        }
        while !live.fits(size) && self.fitting.step + 1 < ROOMS.len() {
            self.fitting.step += 1;
            live = self.live(reply, size);
        }
        while !live.fits(size) && live.work.rows.len() > LEAST_WORK_ROWS {
            live.drop_top(1);
        }
        let moving = self.turn.is_some() || self.loading.is_some() || !self.dialogs.is_empty();
        live.into_frame(settled, if moving { Surface::Moving } else { Surface::Still }, size)
    }

    fn live(&mut self, reply: &[Row], size: Size) -> Live {
        let (columns, height) = (usize::from(size.width), usize::from(size.height));
        let room = ROOMS[self.fitting.step];
        let controls = self.controls(columns, height, room);
        let below = if self.shows_dialog() { Drawn::default() } else { self.work(columns, room) };
        let used = narrowed_height(below.rows.iter().chain(&controls.rows), columns);
        // All count as the widest, or the live part would grow and shrink.
        let each = reply.iter().map(|row| narrowed_height([row], columns)).max().unwrap_or(1);
        let shown = (height.saturating_sub(used) / each).max(LEAST_REPLY_ROWS);
        let mut work = Drawn { rows: reply[reply.len().saturating_sub(shown)..].to_vec(), cursor: None };
        work.append(below);
        Live { work, controls }
    }
}
