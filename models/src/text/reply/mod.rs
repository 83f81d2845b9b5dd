//! One incremental parser for a reply's reasoning, text and calls. How the text is cut never changes the result.

mod json;
mod lookahead;
mod markdown;
mod scanner;
mod signature;
mod stop;
mod xml;

use std::sync::Arc;

use inboard_protocol::ToolSpec;
use serde_json::Value;

use self::lookahead::{Miss, gap, literal};
use self::scanner::{Item, Scanner};
pub use self::signature::{Kinds, Parameter, Signature};
pub use self::stop::StopStrings;
use super::{THINK_CLOSE, THINK_OPEN};

#[derive(Debug, Clone, PartialEq)]
pub enum Piece {
    Reasoning(String),
    Text(String),
    CallStarted(String),
    Call {
        name: String,
        arguments: Value,
    },
    /// The reply ended inside a call, which is dropped.
    CallCutOff,
    /// The content reached this stop string. Nothing follows.
    Stopped(String),
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ReplyOptions<'a> {
    /// With none, nothing is read as a call.
    pub tools: &'a [ToolSpec],
    pub stop: &'a [String],
    /// The prompt ended inside the reasoning block.
    pub thinking_open: bool,
    /// The vocabulary has a token for `</think>`, so only [`ReplyParser::push_think_close`] ends the reasoning.
    pub think_close_is_token: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The model may still open a reasoning block.
    Start,
    Reasoning,
    Content,
    Stopped,
}

pub struct ReplyParser {
    phase: Phase,
    start: String,
    think_close: StopStrings,
    stop: StopStrings,
    reasoning_scanner: Scanner,
    content_scanner: Scanner,
    reasoning: Trimmer,
    content: Trimmer,
    /// Calls at the end of the reasoning so far, and their text. They are real only if nothing follows.
    drafts: Vec<(String, Value)>,
    draft_text: String,
}

impl ReplyParser {
    pub fn new(options: ReplyOptions) -> Self {
        let tools: Arc<[Signature]> = options.tools.iter().map(Signature::new).collect();
        let spelled_close = if options.think_close_is_token { vec![] } else { vec![THINK_CLOSE.to_owned()] };
        Self {
            phase: if options.thinking_open { Phase::Reasoning } else { Phase::Start },
            start: String::new(),
            think_close: StopStrings::new(&spelled_close),
            stop: StopStrings::new(options.stop),
            reasoning_scanner: Scanner::new(tools.clone()),
            content_scanner: Scanner::new(tools),
            reasoning: Trimmer::default(),
            content: Trimmer::default(),
            drafts: Vec::new(),
            draft_text: String::new(),
        }
    }

    pub fn in_reasoning(&self) -> bool {
        self.phase == Phase::Reasoning
    }

    /// Whether the content is between `<tool_call>` and `</tool_call>`.
    pub fn in_call_block(&self) -> bool {
        self.content_scanner.in_block()
    }

    /// The text of the content's call block from its opening tag on, until its first call is whole.
    pub fn opened_call_block(&self) -> Option<&str> {
        self.content_scanner.opened_block()
    }

    /// From here on the content is only text.
    pub fn ignore_calls(&mut self) {
        self.content_scanner.ignore_calls();
    }

    pub fn push(&mut self, text: &str, pieces: &mut Vec<Piece>) {
        let mut items = Vec::new();
        match self.phase {
            Phase::Start => {
                self.start.push_str(text);
                let (phase, rest) = match gap(&self.start).and_then(|rest| literal(rest, THINK_OPEN)) {
                    Ok(rest) => (Phase::Reasoning, rest.to_owned()),
                    Err(Miss::No) => (Phase::Content, std::mem::take(&mut self.start)),
                    Err(Miss::Undecided) => return,
                };
                self.phase = phase;
                self.push(&rest, pieces);
            }
            Phase::Reasoning => {
                let (text, close) = self.think_close.push(text);
                self.reasoning_scanner.push(&text, &mut items);
                self.take_reasoning(items, pieces);
                if close.is_some() {
                    let rest = self.think_close.take();
                    self.end_reasoning(true, pieces);
                    self.push(&rest, pieces);
                }
            }
            Phase::Content => {
                self.content_scanner.push(text, &mut items);
                self.take_content(items, pieces);
            }
            Phase::Stopped => {}
        }
    }

    /// The model wrote the `</think>` token, which is only text once the reasoning is over.
    pub fn push_think_close(&mut self, pieces: &mut Vec<Piece>) {
        if self.in_reasoning() { self.end_reasoning(true, pieces) } else { self.push(THINK_CLOSE, pieces) }
    }

    /// `end_of_turn` says that the model stopped by itself, and was not cut off.
    pub fn finish(&mut self, end_of_turn: bool, pieces: &mut Vec<Piece>) {
        let mut items = Vec::new();
        match self.phase {
            Phase::Start => items.push(Item::Text(std::mem::take(&mut self.start))),
            Phase::Reasoning => self.end_reasoning(end_of_turn, pieces),
            Phase::Content => self.content_scanner.finish(end_of_turn, &mut items),
            Phase::Stopped => {}
        }
        self.take_content(items, pieces);
        if std::mem::replace(&mut self.phase, Phase::Stopped) == Phase::Stopped {
            return;
        }
        pieces.extend(self.content.push(&self.stop.take()).map(Piece::Text));
        if !end_of_turn || self.drafts.is_empty() {
            self.release_drafts(pieces);
        }
        for (name, arguments) in self.drafts.drain(..) {
            pieces.extend([Piece::CallStarted(name.clone()), Piece::Call { name, arguments }]);
        }
    }

    fn end_reasoning(&mut self, by_model: bool, pieces: &mut Vec<Piece>) {
        let mut items = Vec::new();
        self.reasoning_scanner.push(&self.think_close.take(), &mut items);
        self.reasoning_scanner.finish(by_model, &mut items);
        self.take_reasoning(items, pieces);
        self.phase = Phase::Content;
    }

    fn take_reasoning(&mut self, items: Vec<Item>, pieces: &mut Vec<Piece>) {
        for item in items {
            match item {
                Item::Started(_) => {}
                Item::Call { name, arguments } => self.drafts.push((name, arguments)),
                Item::Markup(text) => self.draft_text.push_str(&text),
                Item::Text(text) | Item::CutOff(text) => {
                    self.draft_text.push_str(&text);
                    if self.drafts.is_empty() || !text.trim().is_empty() {
                        self.release_drafts(pieces);
                    }
                }
            }
        }
    }

    fn take_content(&mut self, items: Vec<Item>, pieces: &mut Vec<Piece>) {
        for item in items {
            let piece = match item {
                _ if self.phase == Phase::Stopped => return,
                Item::Markup(_) => continue,
                Item::Text(text) => {
                    self.take_text(&text, pieces);
                    continue;
                }
                Item::Started(name) => Piece::CallStarted(name),
                Item::Call { name, arguments } => Piece::Call { name, arguments },
                Item::CutOff(_) => Piece::CallCutOff,
            };
            self.release_drafts(pieces);
            // No stop string spans a call.
            pieces.extend(self.content.push(&self.stop.take()).map(Piece::Text));
            pieces.push(piece);
        }
    }

    fn take_text(&mut self, text: &str, pieces: &mut Vec<Piece>) {
        let text = self.content.without_leading_space(text);
        if text.is_empty() {
            return;
        }
        self.release_drafts(pieces);
        let (text, stop) = self.stop.push(text);
        pieces.extend(self.content.push(&text).map(Piece::Text));
        if let Some(stop) = stop {
            pieces.push(Piece::Stopped(stop));
            self.phase = Phase::Stopped;
        }
    }

    /// Something followed the calls in the reasoning, so they were only thought about.
    fn release_drafts(&mut self, pieces: &mut Vec<Piece>) {
        self.drafts.clear();
        pieces.extend(self.reasoning.push(&std::mem::take(&mut self.draft_text)).map(Piece::Reasoning));
    }
}

/// Drops the white space at both ends of a stream.
#[derive(Default)]
struct Trimmer {
    started: bool,
    trailing: String,
}

impl Trimmer {
    fn without_leading_space<'a>(&mut self, text: &'a str) -> &'a str {
        let text = if self.started { text } else { text.trim_start() };
        self.started |= !text.is_empty();
        text
    }

    fn push(&mut self, text: &str) -> Option<String> {
        let text = self.without_leading_space(text);
        let (body, trailing) = text.split_at(text.trim_end().len());
        let certain = (!body.is_empty()).then(|| std::mem::take(&mut self.trailing) + body);
        self.trailing.push_str(trailing);
        certain
    }
}
