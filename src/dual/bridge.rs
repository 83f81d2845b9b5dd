//! The protocol: what is written for each event, and what each line of input does.

use std::collections::{HashMap, VecDeque};
use std::io;

use futures::StreamExt;
use futures::channel::mpsc;
use inboard_protocol::{
    Answer, Event, NoticeLevel, Request, SessionCommand, SessionCommands, SessionEvent, SessionHandle,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::input::{Input, Lines};
use super::mirror::Mirror;
use super::{Dual, Manner};
use crate::wire::{self, Encoder, control};

const PROTOCOL_VERSION: u32 = 2;
const EVENTS: [&str; 7] =
    ["system", "user", "assistant", "stream_event", "result", "control_request", "control_response"];
/// More would bury the conversation.
const REPORTED_LINES: usize = 20;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Line {
    Submit {
        text: String,
    },
    ConfirmationResponse {
        request_id: String,
        allowed: bool,
        #[serde(default)]
        message: Value,
        #[serde(default)]
        answers: Value,
    },
}

struct Bridge {
    session: SessionCommands,
    view: mpsc::UnboundedSender<SessionEvent>,
    mirror: Option<Mirror>,
    encoder: Encoder,
    manner: Manner,
    quit: CancellationToken,
    started: bool,
    /// Requests that nobody has answered.
    asked: HashMap<String, Request>,
    /// Kept here until the session is idle, out of reach of the user's own editing of the queue.
    prompts: VecDeque<String>,
    busy: bool,
    session_has_queue: bool,
    skipped_lines: usize,
}

pub fn start(dual: Dual, session: SessionHandle, manner: Manner, quit: CancellationToken) -> SessionHandle {
    let (view, events) = mpsc::unbounded();
    let mut bridge = Bridge {
        session: session.commands.clone(),
        view,
        mirror: None,
        encoder: Encoder::new(true),
        manner,
        quit,
        started: false,
        asked: HashMap::new(),
        prompts: VecDeque::new(),
        busy: manner.starts_busy,
        session_has_queue: false,
        skipped_lines: 0,
    };
    dual.warnings.into_iter().for_each(|warning| bridge.warn(warning));
    bridge.mirror = dual
        .output
        .and_then(|target| Mirror::start(target).inspect_err(|error| bridge.lose_mirror(error)).ok());
    let lines = dual.input.map(Input::start).and_then(|lines| {
        lines.inspect_err(|error| bridge.warn(format!("running without the JSON input: {error}"))).ok()
    });
    tokio::spawn(bridge.run(session.events, lines));
    SessionHandle { commands: session.commands, events }
}

impl Bridge {
    /// The view's events end only once the mirror is written, so the run does not exit before that.
    async fn run(mut self, mut events: mpsc::UnboundedReceiver<SessionEvent>, mut lines: Option<Lines>) {
        loop {
            tokio::select! {
                event = events.next() => {
                    let Some(event) = event else { break };
                    self.observe(&event);
                    self.view.unbounded_send(event).ok();
                }
                Some(line) = async { lines.as_mut()?.next().await }, if self.started => self.take(line),
                Some(error) = async { Some(self.mirror.as_mut()?.failure().await) } => self.lose_mirror(&error),
            }
            self.refuse_if_unanswerable();
        }
        drop(lines);
        self.write(self.encoder.system("session_end", |info| json!({"session_id": info.session_id})));
        if let Some(mirror) = self.mirror.take() {
            mirror.finish().await;
        }
    }

    fn warn(&self, text: String) {
        let event = Event::Notice { level: NoticeLevel::Warning, text };
        self.view.unbounded_send(SessionEvent { parent_tool_use_id: None, event }).ok();
    }

    fn lose_mirror(&self, error: &io::Error) {
        let why: &dyn std::fmt::Display =
            if error.kind() == io::ErrorKind::BrokenPipe { &"its reader has left" } else { error };
        self.warn(format!("the JSON output has ended: {why}"));
    }

    fn write(&mut self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            if let Some(Err(error)) = self.mirror.as_mut().map(|mirror| mirror.send(wire::line(&object))) {
                self.lose_mirror(&error);
            }
        }
    }

    fn observe(&mut self, event: &SessionEvent) {
        let objects = self.encoder.encode(event);
        self.write(objects);
        match &event.event {
            Event::Info(_) if !std::mem::replace(&mut self.started, true) => {
                self.write(self.encoder.system("session_start", |info| {
                    json!({
                        "session_id": info.session_id,
                        "cwd": info.cwd.to_string_lossy(),
                        "protocol_version": PROTOCOL_VERSION,
                        "version": env!("CARGO_PKG_VERSION"),
                        "supported_events": EVENTS,
                    })
                }));
            }
            Event::Asked(request) => {
                self.asked.insert(request.id.clone(), request.clone());
                self.write([control::can_use_tool(request)]);
            }
            Event::Answered { request_id, answer } => {
                self.asked.remove(request_id);
                self.write([control::success(&json!(request_id), json!({"allowed": answer.allows()}))]);
            }
            _ if event.parent_tool_use_id.is_some() => {}
            Event::Queue(waiting) => self.session_has_queue = !waiting.is_empty(),
            Event::TurnStarted { prompt } | Event::Steered(prompt) => {
                self.busy = true;
                self.write(self.encoder.prompt(prompt).filter(|_| !prompt.is_empty()));
            }
            Event::TurnFinished(_) => {
                self.busy = self.session_has_queue;
                self.go_on();
            }
            _ => {}
        }
    }

    fn go_on(&mut self) {
        if self.busy || self.quit.is_cancelled() {
            return;
        }
        match self.prompts.pop_front() {
            Some(prompt) if ["/quit", "/exit"].contains(&prompt.trim()) => self.quit.cancel(),
            Some(prompt) => {
                self.busy = true;
                self.session.send(SessionCommand::Submit(prompt));
            }
            None if self.manner.ends_when_idle => self.quit.cancel(),
            None => {}
        }
    }

    /// Without the mirror, nobody outside can learn a request's ID.
    fn refuse_if_unanswerable(&mut self) {
        if !self.manner.watched && !self.mirror.as_ref().is_some_and(Mirror::is_open) {
            for (request_id, _) in self.asked.drain() {
                let answer = Answer::Refuse { comment: "(nobody can be asked)".into() };
                self.session.send(SessionCommand::Answer { request_id, answer });
            }
        }
    }

    fn take(&mut self, line: io::Result<Vec<u8>>) {
        let line = line.and_then(|line| Ok(wire::read_line(&line)?));
        match line {
            Ok(None) => {}
            Ok(Some(Line::Submit { text })) if text.trim().is_empty() => self.skip("its text is empty"),
            Ok(Some(Line::Submit { text })) => {
                self.prompts.push_back(text);
                self.go_on();
            }
            Ok(Some(Line::ConfirmationResponse { request_id, allowed, message, answers })) => {
                let Some(request) = self.asked.remove(&request_id) else {
                    return self.write([control::failure(
                        &json!(request_id),
                        "no request with this ID is waiting for an answer",
                    )]);
                };
                let answer = control::decision(&request, allowed, &message, &answers);
                self.session.send(SessionCommand::Answer { request_id, answer });
            }
            Err(error) => self.skip(&error.to_string()),
        }
    }

    fn skip(&mut self, why: &str) {
        self.skipped_lines += 1;
        tracing::debug!("skipped a line of input: {why}");
        if self.skipped_lines <= REPORTED_LINES {
            let last = if self.skipped_lines == REPORTED_LINES { "; no more will be reported" } else { "" };
            self.warn(format!("skipped a line of input: {:.200}{last}", why));
        }
    }
}
