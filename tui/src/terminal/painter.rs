//! Turns frames into the fewest bytes that show them.
//!
//! Finished rows are written once and scroll into the terminal's own history. Below them is the live
//! part, found again by moving relative to the cursor, so the terminal is never asked where that is.

use std::io;

use crossterm::cursor::{Hide, MoveDown, MoveTo, MoveToColumn, MoveUp, Show};
use crossterm::queue;
use crossterm::style::PrintStyledContent;
use crossterm::terminal::{
    BeginSynchronizedUpdate, Clear, ClearType, DisableLineWrap, EnableLineWrap, EndSynchronizedUpdate,
    EnterAlternateScreen, LeaveAlternateScreen,
};
use ratatui::backend::{Backend, CrosstermBackend, IntoCrossterm};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect, Size};
use ratatui::style::{Modifier, Style};

use super::narrowed_height;
use crate::view::text::{Row, cells, fit, joined, rewrapped, spaces, span, width};

#[derive(Default)]
pub struct Frame {
    pub settled: Vec<Row>,
    pub live: Vec<Row>,
    /// Within `live`.
    pub cursor: Option<Position>,
    pub surface: Surface,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Surface {
    /// Nothing moves, so the terminal's own cursor can stand in the text, where input methods need it.
    #[default]
    Still,
    /// The terminal's cursor waits, hidden, at the top of the live part, and a drawn one stands in.
    /// A resize rewraps the rows before we hear of it, and only that place is then sure to be found.
    Moving,
    /// The alternate screen, which is never rewrapped. The last finished rows fill what the live ones leave.
    Whole,
}

pub struct Painter {
    size: Size,
    color: bool,
    shown: Vec<Row>,
    /// Where the terminal's cursor is, within `shown`.
    cursor: Position,
    /// From the top of `shown` to the bottom of the window. In doubt, too many.
    depth: usize,
    /// The blank rows that `shown` starts with.
    padding: usize,
    /// A screenful of the last finished rows.
    recent: Vec<Row>,
    /// What the alternate screen shows, while it is in use.
    whole: Option<Buffer>,
    /// The live part has to be erased first.
    stale: bool,
}

impl Painter {
    pub fn new(size: Size, color: bool) -> Self {
        Self {
            size,
            color,
            shown: Vec::new(),
            cursor: Position::ORIGIN,
            depth: 1,
            padding: 0,
            recent: Vec::new(),
            whole: None,
            stale: true,
        }
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// Allows for the rows that the terminal has rewrapped above the cursor.
    pub fn resize(&mut self, size: Size) {
        self.depth += usize::from(size.height.saturating_sub(self.size.height));
        self.size = size;
        self.stale = true;
    }

    pub fn paint(&mut self, frame: Frame, out: &mut Vec<u8>) -> io::Result<()> {
        queue!(out, BeginSynchronizedUpdate, Hide, DisableLineWrap)?;
        match frame.surface {
            Surface::Whole => self.paint_whole(frame, out)?,
            Surface::Still | Surface::Moving => self.paint_inline(frame, out)?,
        }
        queue!(out, EnableLineWrap, EndSynchronizedUpdate)
    }

    /// Leaves the cursor just below the finished rows, and nothing after it.
    pub fn erase(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        if self.whole.take().is_some() {
            queue!(out, LeaveAlternateScreen)?;
        }
        let columns = usize::from(self.size.width);
        let above = self.shown.iter().take(self.cursor.y.into()).map(|row| rewrapped(row, columns));
        up(above.sum::<usize>() + usize::from(self.cursor.x) / columns, out)?;
        // From the second column: tmux saves a screen that is erased from its first cell.
        queue!(
            out,
            Clear(ClearType::CurrentLine),
            MoveToColumn(1),
            Clear(ClearType::FromCursorDown),
            MoveToColumn(0)
        )?;
        self.depth += self.shown.iter().map(|row| rewrapped(row, columns) - 1).sum::<usize>();
        (self.shown, self.cursor, self.padding, self.stale) = (Vec::new(), Position::ORIGIN, 0, false);
        Ok(())
    }

    /// Gives up the live rows, below which another program has written.
    pub fn start_afresh(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        (self.shown, self.cursor) = (Vec::new(), Position::ORIGIN);
        self.erase(out)?;
        self.sink(out)
    }

    /// Scrolls all that is finished off the screen, which keeps it in the terminal's history.
    pub fn clear(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        self.erase(out)?;
        out.extend("\n".repeat(usize::from(self.size.height) - 1).as_bytes());
        self.recent.clear();
        self.sink(out)
    }

    /// Moves to the bottom row. When tmux narrows a pane, each row that it has to wrap pushes one off the top,
    /// however empty the bottom is, and a live row that has gone that way can never be erased.
    pub fn sink(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        self.depth = 1;
        queue!(out, MoveDown(self.size.height))
    }

    /// How far to lower the live rows, into the blank ones that a taller live part has left below them, to make
    /// room above for their rewrapping. Finished rows fill the gap, so that nothing jumps back.
    fn lower(&mut self, finished: usize, live: &[Row]) -> usize {
        let height = usize::from(self.size.height);
        self.depth = self.depth.min(height).saturating_sub(finished).max(live.len());
        let growth = narrowed_height(live, self.size.width.into()) - live.len();
        let needed = growth.saturating_sub(height - self.depth);
        self.padding = needed.max(self.padding.saturating_sub(finished)).min(self.depth - live.len());
        self.padding
    }

    fn paint_inline(&mut self, frame: Frame, out: &mut Vec<u8>) -> io::Result<()> {
        if self.stale || self.whole.is_some() {
            self.erase(out)?;
        }
        let Frame { settled, live, mut cursor, surface } = frame;
        // What scrolled off the top could never be erased.
        let excess = live.len().saturating_sub(self.size.height.into());
        let mut live: Vec<Row> = live[excess..].iter().map(|row| self.prepared(row)).collect();
        if live.is_empty() {
            live.push(Row::default());
        }
        cursor = cursor.and_then(|at| {
            Some(Position::new(at.x.min(self.size.width - 1), at.y.checked_sub(excess as u16)?))
        });
        cursor = cursor.filter(|at| usize::from(at.y) < live.len());
        if let Some(at) = cursor.take_if(|_| surface == Surface::Moving) {
            draw_cursor(&mut live[usize::from(at.y)], at.x.into());
        }
        let padding = self.lower(settled.len(), &live);
        live.splice(..0, vec![Row::default(); padding]);
        cursor.iter_mut().for_each(|at| at.y += padding as u16);

        up(self.cursor.y.into(), out)?;
        let settled: Vec<Row> = settled.iter().map(|row| self.prepared(row)).collect();
        for (index, row) in settled.iter().chain(&live).enumerate() {
            out.extend(if index == 0 { "\r" } else { "\r\n" }.as_bytes());
            if self.shown.get(index) != Some(row) {
                write_row(row, out)?;
            }
        }
        let mut last = live.len() - 1;
        if self.shown.len() > settled.len() + live.len() {
            out.extend(b"\r\n");
            queue!(out, Clear(ClearType::FromCursorDown))?;
            last += 1;
        }
        self.cursor = cursor.unwrap_or(Position::ORIGIN);
        up(last - usize::from(self.cursor.y), out)?;
        queue!(out, MoveToColumn(self.cursor.x))?;
        self.shown = live;
        self.recent.extend(settled);
        self.recent.drain(..self.recent.len().saturating_sub(self.size.height.into()));
        cursor.map_or(Ok(()), |_| queue!(out, Show))
    }

    fn paint_whole(&mut self, frame: Frame, out: &mut Vec<u8>) -> io::Result<()> {
        let Frame { settled, live, cursor, .. } = frame;
        if !settled.is_empty() {
            self.paint_inline(Frame { settled, ..Frame::default() }, out)?;
        }
        let area = Rect::from((Position::ORIGIN, self.size));
        if self.whole.is_none() {
            self.erase(out)?;
            queue!(out, EnterAlternateScreen)?;
        }
        let before = match self.whole.take().filter(|shown| shown.area == area) {
            Some(shown) => shown,
            None => queue!(out, Clear(ClearType::All)).map(|()| Buffer::empty(area))?,
        };
        let mut buffer = Buffer::empty(area);
        for (y, row) in (0..area.height).rev().zip(self.recent.iter().chain(&live).rev()) {
            buffer.set_line(0, y, &self.prepared(row), area.width);
        }
        CrosstermBackend::new(&mut *out).draw(before.diff(&buffer).into_iter())?;
        self.whole = Some(buffer);
        let place = |at: Position| Some(MoveTo(at.x, (at.y + area.height).checked_sub(live.len() as u16)?));
        cursor.and_then(place).map_or(Ok(()), |place| queue!(out, place, Show))
    }

    /// Whatever made the row, it is now printable and no wider than the terminal.
    fn prepared(&self, row: &Row) -> Row {
        let mut spans = fit(&row.spans, self.size.width.into());
        if !self.color {
            spans.iter_mut().for_each(|span| span.style = Style::new().add_modifier(span.style.add_modifier));
        }
        spans.into()
    }
}

fn write_row(row: &Row, out: &mut Vec<u8>) -> io::Result<()> {
    // The whole of it: tmux counts cells erased in any other way as text, and would rewrap them.
    queue!(out, Clear(ClearType::CurrentLine))?;
    row.iter().try_for_each(|span| {
        let style: crossterm::style::ContentStyle = span.style.into_crossterm();
        queue!(out, PrintStyledContent(style.apply(&*span.content)))
    })
}

fn up(rows: usize, out: &mut Vec<u8>) -> io::Result<()> {
    // A count of zero would move by one.
    if rows == 0 { Ok(()) } else { queue!(out, MoveUp(rows.try_into().unwrap_or(u16::MAX))) }
}

fn draw_cursor(row: &mut Row, column: usize) {
    if let Some(gap) = column.checked_sub(width(&row.spans)) {
        row.extend([spaces(gap), span(" ", Style::new().reversed())]);
        return;
    }
    let mut cells: Vec<_> = row.iter().flat_map(|span| cells(&span.content, span.style)).collect();
    let mut end = 0;
    let under = cells.iter_mut().find(|cell| {
        end += cell.width;
        end > column
    });
    under.into_iter().for_each(|cell| cell.style.add_modifier.toggle(Modifier::REVERSED));
    *row = joined(&cells).into();
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Rig {
        painter: Painter,
        terminal: avt::Terminal,
    }

    impl Rig {
        fn new(color: bool) -> Self {
            Self {
                painter: Painter::new(Size::new(30, 8), color),
                terminal: avt::Terminal::with_scrollback(30, 8, None).unwrap(),
            }
        }

        fn paint(&mut self, settled: &[&str], live: &[&str], surface: Surface) -> String {
            let rows =
                |texts: &[&str]| texts.iter().map(|text| span(*text, Style::new().red()).into()).collect();
            let cursor = Some(Position::new(1, live.len() as u16 - 1));
            let mut out = Vec::new();
            self.painter
                .paint(Frame { settled: rows(settled), live: rows(live), cursor, surface }, &mut out)
                .unwrap();
            let out = String::from_utf8(out).unwrap();
            self.terminal.feed(&out);
            out
        }

        fn resize(&mut self, columns: u16, rows: u16) {
            self.terminal.resize(columns.into(), rows.into());
            self.painter.resize(Size::new(columns, rows));
        }

        fn everything(&self) -> String {
            let rows: Vec<_> =
                self.terminal.screen().all_rows().map(|row| row.text().trim_end().to_owned()).collect();
            rows.join("|").trim_end_matches('|').to_owned()
        }
    }

    #[test]
    fn finished_rows_appear_once_whatever_the_live_part_does() {
        let mut random = fastrand::Rng::with_seed(4);
        let (mut rig, mut finished) = (Rig::new(true), Vec::new());
        for _ in 0..300 {
            let new: Vec<_> =
                (0..random.usize(..3)).map(|index| format!("{}", finished.len() + index)).collect();
            let live = vec!["a live row of 26 characters"; random.usize(1..=3)];
            let surface = random.choice([Surface::Still, Surface::Moving]).unwrap();
            if random.u8(..4) == 0 {
                rig.paint(&[], &["a pager"], Surface::Whole);
            }
            if random.u8(..4) == 0 {
                rig.resize(random.u16(14..27), 8);
                rig.paint(&[], &live, surface);
                rig.resize(30, 8);
            }
            rig.paint(&new.iter().map(String::as_str).collect::<Vec<_>>(), &live, surface);
            finished.extend(new);
            let expected: Vec<_> = finished.iter().map(String::as_str).chain(live).collect();
            let shown = rig.everything();
            assert_eq!(shown.split('|').filter(|row| !row.is_empty()).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn rows_left_high_by_a_taller_live_part_make_room_above_them() {
        let (mut rig, wide) = (Rig::new(true), "a live row of 26 characters");
        rig.paint(&["kept"], &["tall"; 8], Surface::Moving);
        rig.paint(&[], &[wide; 2], Surface::Moving);
        assert_eq!(rig.everything(), format!("kept|||{wide}|{wide}"));
        rig.paint(&["one", "two"], &[wide; 2], Surface::Moving);
        assert_eq!(rig.everything(), format!("kept|one|two|{wide}|{wide}"));
    }

    #[test]
    fn rows_that_finish_behind_the_alternate_screen_show_on_it_and_are_kept() {
        let mut rig = Rig::new(true);
        rig.paint(&["one"], &["live"], Surface::Moving);
        rig.paint(&["two"], &["picker"], Surface::Whole);
        assert!(rig.everything().ends_with("||one|two|picker"), "{}", rig.everything());
        rig.paint(&[], &["live"], Surface::Moving);
        assert_eq!(rig.everything(), "one|two|live");
    }

    #[test]
    fn a_live_part_taller_than_the_screen_leaves_nothing_behind() {
        let mut rig = Rig::new(true);
        rig.paint(&["kept"], &["tall"; 20], Surface::Moving);
        rig.paint(&[], &["short"], Surface::Moving);
        assert_eq!(rig.everything(), "kept|short");
    }

    #[test]
    fn only_rows_that_changed_are_written() {
        let mut rig = Rig::new(true);
        rig.paint(&[], &["same", "old"], Surface::Still);
        let out = rig.paint(&[], &["same", "new"], Surface::Still);
        assert!(out.contains("new") && !out.contains("same") && !out.contains("[J"), "{out:?}");
    }

    #[test]
    fn colours_can_be_left_out_and_escapes_never_get_through() {
        assert!(Rig::new(true).paint(&[], &["x"], Surface::Still).contains("\x1b[38;"));
        for surface in [Surface::Still, Surface::Whole] {
            let out = Rig::new(false).paint(&[], &["\x1b]0;title\x07"], surface);
            assert!(!out.contains("\x1b[38;") && !out.contains("\x1b]") && out.contains("␛]0;"), "{out:?}");
        }
    }
}
