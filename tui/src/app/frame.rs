//! Puts the live part together: what is going on, above what takes the keys.

use inboard_protocol::{SessionCommand, ShellInput, TodoStatus};
use ratatui::layout::{Position, Size};

use super::fitting::AMPLE;
use super::{App, LiveCall, Phase, PressAgain, Turn};
use crate::input::Drawn;
use crate::terminal::{Frame, Surface, inner_size};
use crate::view::call::{self, Detail, OUTPUT_INDENT};
use crate::view::status;
use crate::view::text::{Margin, Row, Spans, counted, fit, spaces, span};
use crate::view::theme::{self, ACCENT, MUTED, PLAIN, STRONG};

const OUTPUT_ROWS: usize = 5;
const THOUGHT_ROWS: usize = 2;
const THOUGHT_BYTES: usize = 2000;
const TODO_ROWS: usize = 5;
const QUEUE_ROWS: usize = 3;

fn last<T>(mut items: Vec<T>, count: usize) -> Vec<T> {
    items.split_off(items.len().saturating_sub(count))
}

fn muted(indent: usize, text: impl Into<String>) -> Row {
    vec![spaces(indent), span(text, MUTED)].into()
}

impl App {
    pub fn frame(&mut self, size: Size) -> Frame {
        self.size_commands(size);
        let (columns, height) = (usize::from(size.width), usize::from(size.height));
        if let Some(pager) = &mut self.pager {
            let live = pager.draw(size, || self.transcript.in_full(columns));
            return Frame { live, surface: Surface::Whole, ..Frame::default() };
        }
        if let Some(screen) = self.full_screen_call().and_then(LiveCall::screen) {
            let mut live: Vec<Row> = call::screen(screen).map(Row::from).collect();
            live.resize(height - 1, Row::default());
            live.push(span(" ctrl+] back to Inboard ", MUTED.reversed()).into());
            return Frame {
                live,
                cursor: screen.cursor.map(Position::from),
                surface: Surface::Whole,
                settled: Vec::new(),
            };
        }

        // The banner comes first, and needs to know the folder.
        let (settled, reply) =
            if self.info.is_some() { self.transcript.advance(columns) } else { Default::default() };
        self.fit(settled, &reply, size)
    }

    /// All that is left to print, with no live part.
    pub fn last_frame(&mut self, size: Size) -> Frame {
        self.transcript.end_reply();
        Frame { settled: self.transcript.advance(size.width.into()).0, ..Frame::default() }
    }

    fn size_commands(&mut self, size: Size) {
        let wanted = match self.full_screen_call() {
            Some(_) => Size::new(size.width, size.height - 1),
            None => inner_size(size),
        };
        if self.command_size.replace(wanted) != Some(wanted) {
            // Without a running call, it still holds for later ones.
            for call_id in self.calls.iter().map(|call| call.view.call.id.clone()).chain([String::new()]) {
                let input = ShellInput::Resize { columns: wanted.width, rows: wanted.height };
                self.session.send(SessionCommand::ShellInput { call_id, input });
            }
        }
    }

    /// `room` is the most rows for each list in it.
    pub(super) fn work(&self, columns: usize, room: usize) -> Drawn {
        let mut drawn = Drawn::default();
        for (index, call) in self.calls.iter().filter(|call| call.parent.is_none()).enumerate() {
            let follows_itself =
                call::is_users(&call.view) || self.transcript.ends_with_request(&call.view.call.id);
            drawn.rows.extend((index == 0 && !follows_itself).then(Row::default));
            drawn.append(self.live_call(call, !follows_itself, columns, room));
        }
        if let Some(progress) = &self.loading {
            drawn.rows.push(Row::default());
            drawn.rows.extend(status::progress(progress, columns));
        }
        if let Some(turn) = self.turn.as_ref().filter(|_| self.attached.is_none()) {
            drawn.rows.extend([Row::default(), self.activity(turn, columns)]);
            if let Some((thought, _)) = &turn.thought {
                let line = thought.trim_end().rsplit('\n').next().unwrap_or_default();
                // In steps, so that the words do not shift with each new one.
                let recent = &line[line.floor_char_boundary(
                    line.len().saturating_sub(THOUGHT_BYTES) / THOUGHT_BYTES * THOUGHT_BYTES,
                )..];
                let mut rows = last(Margin::indent(2).prose(recent, MUTED.italic(), columns), THOUGHT_ROWS);
                rows.resize(THOUGHT_ROWS, Row::default());
                drawn.rows.extend(rows);
            }
            let open = self.todos.iter().filter(|todo| todo.status != TodoStatus::Completed);
            drawn.rows.extend(open.flat_map(|todo| call::todo(todo, columns)).take(TODO_ROWS.min(room)));
        }
        drawn
    }

    fn live_call(&self, live: &LiveCall, heading: bool, columns: usize, room: usize) -> Drawn {
        let id = &live.view.call.id;
        let time = live.started.map(|since| self.now - since);
        let mut drawn = Drawn::default();
        if heading {
            let mark = if time.is_some() { span("●", ACCENT) } else { span("○", MUTED) };
            let after = call::elapsed(time.unwrap_or_default());
            drawn.rows = call::heading(&live.view, mark, &after, columns, Detail::Brief);
        }
        for child in self.calls.iter().filter(|child| child.parent.as_ref() == Some(id)) {
            let inner = self.live_call(child, true, columns.saturating_sub(2), room);
            let cursor = inner.cursor.map(|at| Position::new(at.x + 2, at.y));
            drawn.append(Drawn {
                rows: Margin::indent(2).around(inner.rows.into_iter().map(|row| row.spans)),
                cursor,
            });
        }
        let attached = self.attached.as_ref() == Some(id);
        let shown = if attached { AMPLE } else { OUTPUT_ROWS.min(room) };
        match (&live.display, live.screen()) {
            (_, Some(screen)) if screen.alternate => {
                drawn.rows.push(muted(OUTPUT_INDENT, "A full-screen program is running; ctrl+f opens it."));
            }
            (_, Some(screen)) => {
                let hidden = screen.lines.len().saturating_sub(shown);
                let rows = Margin::indent(OUTPUT_INDENT).around(call::screen(screen).skip(hidden));
                let place = |(x, y): (u16, u16)| {
                    Some(Position::new(x + OUTPUT_INDENT as u16, y.checked_sub(hidden as u16)?))
                };
                drawn.append(Drawn { rows, cursor: screen.cursor.filter(|_| attached).and_then(place) });
            }
            (Some(display), None) => drawn.rows.extend(last(call::display(display, columns), shown)),
            (None, None) => {}
        }
        drawn
    }

    fn activity(&self, turn: &Turn, columns: usize) -> Row {
        let words = |text: &str| vec![span(text, PLAIN)];
        let what: Spans = match &turn.phase {
            _ if turn.cancelling => words("Cancelling"),
            Phase::Starting if self.info.as_ref().is_none_or(|info| info.model.is_none()) => {
                words("Waiting for the model")
            }
            Phase::Waiting if turn.others > 0 => {
                words(&format!("Waiting behind {}", counted(turn.others as usize, "request")))
            }
            Phase::Starting | Phase::Waiting => words("Working"),
            Phase::Reading { done, total } => status::prefill(*done, *total),
            Phase::Thinking => words("Thinking"),
            Phase::Writing => words("Writing"),
            Phase::Calling(tool) => words(&format!("Preparing: {}", call::verb(tool))),
            Phase::Running => words("Running"),
            Phase::Compacting => words("Summarising the conversation"),
        };
        let hint = if self.running_command().is_some() {
            "esc cancel · ^B background · ^F type"
        } else {
            "esc cancel"
        };
        status::activity(what, self.now - turn.started, hint, columns)
    }

    /// What takes the keys, and the status line.
    pub(super) fn controls(&mut self, columns: usize, height: usize, room: usize) -> Drawn {
        let mut drawn = Drawn { rows: vec![Row::default()], cursor: None };
        if self.attached.is_some() {
            if !self.dialogs.is_empty() {
                drawn.rows.push(vec![spaces(2), span("A question waits; ^F shows it.", STRONG)].into());
            }
            drawn.rows.push(muted(2, "typing into it · esc cancel · ^B background · ^F back"));
            return drawn;
        }
        if let Some(dialog) = self.dialogs.front_mut() {
            drawn = dialog.chooser.draw(
                columns,
                height,
                if room == AMPLE { Detail::Full } else { Detail::Brief },
            );
            if !self.composer.text().is_empty() {
                drawn.rows.extend(self.composer.draw(MUTED, "", columns, 1).rows.into_iter().take(1));
            }
            return drawn;
        }
        for waiting in self.queue.iter().take(QUEUE_ROWS.min(room - 1)) {
            drawn.rows.push(fit(&[span("┆ ", ACCENT), span(waiting, MUTED)], columns).into());
        }
        if !self.queue.is_empty() {
            drawn.rows.push(muted(0, format!("┆ {} waiting · ↑ edit", self.queue.len())));
        }
        let placeholder = match (&self.turn, self.can_retry) {
            (Some(_), _) => "Type to steer, or ctrl+q to queue",
            (None, true) => "ctrl+y tries again",
            (None, false) => "Ask anything · / commands · @ files · ! shell · ? keys",
        };
        let style = self.info.as_ref().map_or(ACCENT, |info| theme::mode(info.mode));
        drawn.append(self.composer.draw(style, placeholder, columns, (height / 3).clamp(1, room)));
        if !self.composer.has_popup() {
            drawn.rows.push(Row::default());
            drawn.rows.extend(self.footer(columns));
        }
        drawn
    }

    fn footer(&self, columns: usize) -> Vec<Row> {
        let hint = match self.hint {
            None => {
                return self
                    .info
                    .iter()
                    .flat_map(|info| status::status(info, &self.figures, columns))
                    .collect();
            }
            Some(PressAgain::Mark) => "? again to type it".into(),
            Some(PressAgain::Quit(letter)) => format!("ctrl+{letter} again to quit"),
            Some(PressAgain::Escape) if self.composer.text().is_empty() => "esc again to rewind".into(),
            Some(PressAgain::Escape) => "esc again to clear".into(),
        };
        vec![vec![spaces(2), span(hint, STRONG)].into()]
    }
}
