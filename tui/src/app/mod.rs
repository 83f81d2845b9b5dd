//! The state of the interface. `events` and `keys` change it, and `frame` shows it.

mod dialog;
mod events;
mod fitting;
mod frame;
mod keys;
#[cfg(test)]
mod tests;
mod transcript;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Instant;

use inboard_protocol::{
    CallView, EngineStatus, Request, Screen, SessionCommands, SessionInfo, Todo, ToolDisplay,
};
use ratatui::layout::Size;

use self::dialog::Dialog;
use self::fitting::Fitting;
use self::transcript::Transcript;
use crate::Progress;
use crate::input::composer::Composer;
use crate::input::history::History;
use crate::input::pager::Pager;
use crate::view::entry::Tone;
use crate::view::status::Figures;

/// What the interface needs done outside itself.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    Quit,
    Suspend,
    ClearScreen,
    Copy(String),
    /// In the user's editor.
    Edit(String),
    ListFiles(PathBuf),
    /// Ask the session how full its context is.
    Inspect,
}

pub struct App {
    session: SessionCommands,
    home: PathBuf,
    now: Instant,
    pub effects: Vec<Effect>,
    pub composer: Composer,
    pub figures: Figures,
    transcript: Transcript,
    info: Option<SessionInfo>,
    /// The session whose conversation is on the screen.
    shown_session: Option<String>,
    turn: Option<Turn>,
    calls: Vec<LiveCall>,
    requests: Vec<Request>,
    dialogs: VecDeque<Dialog>,
    queue: Vec<String>,
    todos: Vec<Todo>,
    loading: Option<Progress>,
    last_answer: String,
    can_retry: bool,
    pager: Option<Pager>,
    /// The call that keys go to.
    attached: Option<String>,
    /// The size that commands were last told of.
    command_size: Option<Size>,
    fitting: Fitting,
    /// When the last key went to the composer or to a command.
    typed_at: Option<Instant>,
    /// When the last key was pressed, unless it went to the question that is still open.
    pressed_at: Option<Instant>,
    hint: Option<PressAgain>,
}

/// Shown until the next key.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PressAgain {
    Mark,
    Quit(char),
    Escape,
}

struct Turn {
    started: Instant,
    phase: Phase,
    thought: Option<(String, Instant)>,
    /// Of the reply being written: when its first piece came, and how many have come since.
    pieces: Option<(Instant, u32)>,
    /// Requests of other clients that the engine is working on.
    others: u32,
    cancelling: bool,
}

#[derive(Clone, PartialEq, Eq)]
enum Phase {
    Starting,
    Waiting,
    Reading { done: u32, total: u32 },
    Thinking,
    Writing,
    Calling(String),
    Running,
    Compacting,
}

struct LiveCall {
    view: CallView,
    /// The call of the sub-agent that made this one.
    parent: Option<String>,
    started: Option<Instant>,
    display: Option<ToolDisplay>,
    /// Its answer says all that its result would.
    answered: bool,
}

impl LiveCall {
    fn screen(&self) -> Option<&Screen> {
        if let Some(ToolDisplay::Screen(screen)) = &self.display { Some(screen) } else { None }
    }

    fn is_full_screen(&self) -> bool {
        self.screen().is_some_and(|screen| screen.alternate)
    }
}

impl App {
    pub fn new(session: SessionCommands, home: PathBuf, history: History, now: Instant) -> Self {
        Self {
            session,
            home,
            now,
            effects: Vec::new(),
            composer: Composer::new(history),
            figures: Figures::default(),
            transcript: Transcript::default(),
            info: None,
            shown_session: None,
            turn: None,
            calls: Vec::new(),
            requests: Vec::new(),
            dialogs: VecDeque::new(),
            queue: Vec::new(),
            todos: Vec::new(),
            loading: None,
            last_answer: String::new(),
            can_retry: false,
            pager: None,
            attached: None,
            command_size: None,
            fitting: Fitting::default(),
            typed_at: None,
            pressed_at: None,
            hint: None,
        }
    }

    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    pub fn session_id(&self) -> Option<&str> {
        self.info.as_ref().map(|info| info.session_id.as_str())
    }

    /// Whether frames differ by the mere passing of time.
    pub fn is_animated(&self) -> bool {
        self.turn.is_some()
            && !self.shows_dialog()
            && self.pager.is_none()
            && self.full_screen_call().is_none()
    }

    pub fn is_waiting_for_engine(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.phase == Phase::Waiting)
    }

    pub fn see_engine(&mut self, status: &EngineStatus) {
        let requests = status.running.saturating_add(status.waiting);
        self.turn.iter_mut().for_each(|turn| turn.others = requests.saturating_sub(1));
    }

    pub fn warn(&mut self, text: String) {
        self.transcript.note(Tone::Warning, text);
    }

    /// A question waits while the keys go to a command.
    fn shows_dialog(&self) -> bool {
        !self.dialogs.is_empty() && self.attached.is_none()
    }

    fn attached_call(&self) -> Option<&LiveCall> {
        self.calls.iter().find(|call| Some(&call.view.call.id) == self.attached.as_ref())
    }

    fn full_screen_call(&self) -> Option<&LiveCall> {
        self.attached_call().filter(|call| call.is_full_screen())
    }

    /// The command that Ctrl+B and Ctrl+F act on.
    fn running_command(&self) -> Option<&LiveCall> {
        self.calls.iter().rfind(|call| call.started.is_some() && call.view.call.name == "run_shell_command")
    }
}
