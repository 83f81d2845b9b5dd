//! What the session and the host tell the interface.

use std::path::Path;

use inboard_protocol::{
    Answer, Event, MemoryStatus, NoticeLevel, PastEntry, RequestKind, SessionEvent, SessionInfo, ToolDisplay,
    ToolResult, TurnError, TurnResult,
};

use super::dialog::{self, Dialog};
use super::{App, Effect, LiveCall, Phase, Turn, keys};
use crate::HostEvent;
use crate::view::call;
use crate::view::entry::{Entry, Heading, Tone};

/// Fewer pieces of a reply than this give no steady rate.
const STEADY_PIECES: u32 = 8;

impl App {
    pub fn host_event(&mut self, event: HostEvent) {
        match event {
            HostEvent::Notice { level, text } => self.notice(level, text),
            HostEvent::Progress(progress) => self.loading = progress,
            HostEvent::Confirm { question, answer } => {
                self.dialogs.push_back(Dialog::confirm(question, answer))
            }
            HostEvent::Quit => self.effects.push(Effect::Quit),
        }
    }

    /// Of a sub-agent, only the calls and the questions are shown.
    pub fn session_event(&mut self, SessionEvent { parent_tool_use_id: parent, event }: SessionEvent) {
        match event {
            Event::ToolCall(view) => {
                if parent.is_none() {
                    self.enter(Phase::Running);
                }
                self.calls.push(LiveCall { view, parent, started: None, display: None, answered: false });
            }
            Event::ToolStarted { call_id } => {
                let Some(call) = self.calls.iter_mut().find(|call| call.view.call.id == call_id) else {
                    return;
                };
                call.started = Some(self.now);
                // What is typed next may be a password for it, which must not go to the model.
                if call::is_users(&call.view) {
                    self.attached = Some(call_id);
                }
            }
            Event::ToolProgress { call_id, display } => {
                let call = self.calls.iter_mut().find(|call| call.view.call.id == call_id);
                call.into_iter().for_each(|call| call.display = Some(display.clone()));
            }
            Event::ToolFinished(result) => self.finish_call(result),
            Event::Asked(request) => {
                self.transcript.end_reply();
                self.dialogs.push_back(Dialog::for_request(&request));
                self.requests.push(request);
                self.introduce_request();
            }
            Event::Answered { request_id, answer } => self.answered(&request_id, &answer),
            Event::Notice { level, text } => self.notice(level, text),
            event if parent.is_none() => self.main_event(event),
            _ => {}
        }
    }

    fn main_event(&mut self, event: Event) {
        match event {
            Event::Info(info) => self.describe(info),
            Event::History(past) => self.replace_conversation(past),
            Event::Queue(waiting) => self.queue = waiting,
            Event::TurnStarted { prompt } => {
                let (started, phase) = (self.now, Phase::Starting);
                self.turn =
                    Some(Turn { started, phase, thought: None, pieces: None, others: 0, cancelling: false });
                self.can_retry = false;
                if !prompt.is_empty() {
                    self.transcript.push(Entry::Prompt(prompt));
                }
            }
            Event::Steered(text) => self.transcript.push(Entry::Prompt(text)),
            Event::ReplyStarted => {
                self.enter(Phase::Waiting);
                self.turn.iter_mut().for_each(|turn| turn.pieces = None);
            }
            Event::Prefill { done, total, .. } => self.enter(Phase::Reading { done, total }),
            Event::Reasoning(text) => {
                self.enter(Phase::Thinking);
                self.count_piece();
                if let Some(turn) = &mut self.turn {
                    turn.thought.get_or_insert((String::new(), self.now)).0.push_str(&text);
                }
            }
            Event::Text(text) => {
                self.enter(Phase::Writing);
                self.count_piece();
                self.transcript.write(&text);
            }
            Event::ToolCallStarted { name } => self.enter(Phase::Calling(name)),
            Event::ReplyFinished { usage, timings, .. } => {
                self.enter(Phase::Running);
                self.figures.count_reply(usage, timings);
                self.figures.context.total = usage.prompt_tokens.saturating_add(usage.completion_tokens);
            }
            Event::Compacting => {
                self.enter(Phase::Compacting);
                self.transcript.note(Tone::Quiet, "Making room in the context.");
            }
            Event::Rewound { prompt } if self.composer.text().is_empty() => self.composer.set(&prompt),
            Event::Memory(status) => {
                self.figures.remembering = status == MemoryStatus::Working;
                if let MemoryStatus::Idle { changes } = status {
                    changes
                        .into_iter()
                        .for_each(|change| self.transcript.note(Tone::Quiet, format!("Memory: {change}")));
                }
            }
            Event::Report(text) => self.transcript.push(Entry::Markdown(text)),
            Event::Menu { title, choices } => self.dialogs.push_back(Dialog::menu(title, choices)),
            Event::TurnFinished(result) => self.finish_turn(*result),
            _ => {}
        }
    }

    fn notice(&mut self, level: NoticeLevel, text: String) {
        self.transcript.note(if level == NoticeLevel::Warning { Tone::Warning } else { Tone::Quiet }, text);
    }

    fn describe(&mut self, info: SessionInfo) {
        if self.info.is_none() {
            let folder =
                info.cwd.strip_prefix(&self.home).map_or(info.cwd.clone(), |rest| Path::new("~").join(rest));
            self.transcript.open_with(Entry::Banner { folder: folder.display().to_string() });
        }
        self.composer.commands = keys::all_commands(&info.slash_commands);
        self.info = Some(info);
        self.effects.push(Effect::Inspect);
    }

    /// What a rewind took back stays in the scrollback, so only another conversation is printed.
    fn replace_conversation(&mut self, past: Vec<PastEntry>) {
        let session = self.session_id().map(str::to_owned);
        let answer = |entry: &PastEntry| {
            if let PastEntry::Reply(reply) = entry { Some(reply.content.clone()) } else { None }
        };
        self.last_answer = past.iter().rev().find_map(answer).unwrap_or_default();
        self.todos.clear();
        if session != std::mem::replace(&mut self.shown_session, session.clone()) {
            self.effects.extend(past.is_empty().then_some(Effect::ClearScreen));
            self.transcript.add_past(past);
            self.figures.usage = Default::default();
            self.command_size = None;
        }
    }

    /// Ends the thought or the text that the new phase follows.
    fn enter(&mut self, phase: Phase) {
        let Some(turn) = &mut self.turn else { return };
        if phase != Phase::Writing {
            self.transcript.end_reply();
        }
        if let Some((text, since)) =
            turn.thought.take_if(|_| phase != Phase::Thinking).filter(|(text, _)| !text.trim().is_empty())
        {
            self.transcript.push(Entry::Thought { text, took: self.now - since });
        }
        turn.phase = phase;
    }

    /// A piece is about a token. The exact rate comes with the end of the reply.
    fn count_piece(&mut self) {
        let Some(turn) = &mut self.turn else { return };
        let (since, count) = turn.pieces.map_or((self.now, 0), |(since, count)| (since, count + 1));
        turn.pieces = Some((since, count));
        if count >= STEADY_PIECES && (self.now - since).as_millis() >= 500 {
            self.figures.tokens_per_second = Some(f64::from(count) / (self.now - since).as_secs_f64());
        }
    }

    /// Shows what the first open request is about, so that it stands just above its question.
    fn introduce_request(&mut self) {
        if let Some(request) =
            self.requests.first().filter(|request| !self.transcript.ends_with_request(&request.call.call.id))
        {
            self.transcript.push(Entry::Asked(request.clone()));
        }
    }

    fn answered(&mut self, request_id: &str, answer: &Answer) {
        self.dialogs.retain(|dialog| dialog.request_id() != Some(request_id));
        let Some(index) = self.requests.iter().position(|request| request.id == request_id) else { return };
        let request = self.requests.remove(index);
        if index == 0 {
            self.transcript
                .push(Entry::Answered { allowed: answer.allows(), text: dialog::describe(&request, answer) });
            self.introduce_request();
        }
        let says_all = !answer.allows() || !matches!(request.kind, RequestKind::Approval(_));
        let call = self.calls.iter_mut().find(|call| call.view.call.id == request.call.call.id);
        call.into_iter().for_each(|call| call.answered = says_all);
    }

    fn finish_call(&mut self, mut result: ToolResult) {
        self.attached.take_if(|id| *id == result.call_id);
        let Some(index) = self.calls.iter().position(|call| call.view.call.id == result.call_id) else {
            return;
        };
        let LiveCall { view, parent, answered, .. } = self.calls.remove(index);
        if let ToolDisplay::Todos(todos) = &result.display {
            self.todos.clone_from(todos);
        }
        let shown = call::is_users(&view) || self.transcript.ends_with_request(&result.call_id);
        if !answered && (parent.is_none() || shown) {
            result.text = String::new();
            self.transcript.push(Entry::Call {
                view,
                result,
                heading: if shown { Heading::Shown } else { Heading::Needed },
            });
        }
    }

    fn finish_turn(&mut self, result: TurnResult) {
        self.enter(Phase::Running);
        self.turn = None;
        self.calls.clear();
        self.effects.push(Effect::Inspect);
        if result.requests > 0 {
            self.shown_session = self.session_id().map(str::to_owned);
        }
        match result.outcome {
            Ok(answer) if result.requests > 0 => self.last_answer = answer,
            Ok(_) => {}
            Err(TurnError::Cancelled) => self.transcript.note(Tone::Quiet, "Cancelled."),
            Err(error) => {
                self.can_retry = result.requests > 0;
                self.transcript.note(Tone::Error, error.to_string());
            }
        }
    }
}
