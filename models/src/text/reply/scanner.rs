//! Separates calls from the text around them, in any of the three syntaxes.

use std::sync::Arc;

use serde_json::Value;

use super::Signature;
use super::json::{JsonCall, JsonStep};
use super::lookahead::{Miss, either, gap, literal, named_tag};
use super::markdown::CodeTracker;
use super::xml::{FUNCTION_OPEN, XmlCall, XmlStep};
use crate::text::{CALL_CLOSE, CALL_OPEN};

pub enum Item {
    Text(String),
    /// A call's own text, or what closes it or stands between two.
    Markup(String),
    Started(String),
    Call {
        name: String,
        arguments: Value,
    },
    /// The text of a call that never became whole.
    CutOff(String),
}

enum State {
    Text,
    Xml(XmlCall),
    Json {
        call: JsonCall,
        announced: bool,
    },
    /// After a call, where the block's end or another call may follow.
    InBlock,
    /// After a block, where white space is not content.
    AfterBlock,
}

pub struct Scanner {
    /// With none, nothing is a call.
    tools: Arc<[Signature]>,
    state: State,
    code: CodeTracker,
    /// What has not been given out yet.
    buffer: String,
    /// Whether the buffer starts with a block's opening tag, at a place where that can hardly be prose.
    opens_block: bool,
}

impl Scanner {
    pub fn new(tools: Arc<[Signature]>) -> Self {
        Self {
            tools,
            state: State::Text,
            code: CodeTracker::default(),
            buffer: String::new(),
            opens_block: false,
        }
    }

    pub fn ignore_calls(&mut self) {
        self.tools = Arc::default();
    }

    /// The text of the block that has just opened, until its first call is whole.
    pub fn opened_block(&self) -> Option<&str> {
        self.opens_block.then_some(&self.buffer)
    }

    pub fn in_block(&self) -> bool {
        self.opens_block || matches!(self.state, State::Xml(_) | State::Json { .. } | State::InBlock)
    }

    pub fn push(&mut self, text: &str, items: &mut Vec<Item>) {
        self.buffer.push_str(text);
        while self.step(items) {}
    }

    /// `end_of_turn` says that the model stopped by itself.
    pub fn finish(&mut self, end_of_turn: bool, items: &mut Vec<Item>) {
        let state = std::mem::replace(&mut self.state, State::Text);
        let opened_block = std::mem::take(&mut self.opens_block);
        let rest = std::mem::take(&mut self.buffer);
        match state {
            State::Xml(mut call) => {
                if end_of_turn && call.close_at_end_of_turn(&rest) {
                    let (name, arguments) = call.into_parts();
                    items.extend([Item::Call { name, arguments }, Item::Markup(rest)]);
                } else {
                    items.push(Item::CutOff(rest));
                }
            }
            State::Json { .. } if end_of_turn && rest.trim_end().ends_with(CALL_CLOSE) => {
                items.push(Item::Text(rest))
            }
            State::Json { .. } => items.push(Item::CutOff(rest)),
            State::Text if opened_block && (!end_of_turn || rest.contains(FUNCTION_OPEN)) => {
                items.push(Item::CutOff(rest))
            }
            State::Text => items.push(Item::Text(rest)),
            State::InBlock | State::AfterBlock => items.push(Item::Markup(rest)),
        }
    }

    /// Returns whether there may be more to do.
    fn step(&mut self, items: &mut Vec<Item>) -> bool {
        match &mut self.state {
            State::Text => return self.read_text(items),
            State::InBlock => return self.read_block(items),
            State::AfterBlock => {
                let spaces = self.buffer.len() - self.buffer.trim_start().len();
                items.push(Item::Markup(self.take(spaces)));
                if self.buffer.is_empty() {
                    return false;
                }
                (self.state, self.code) = (State::Text, CodeTracker::default());
            }
            State::Xml(call) => match call.read(&self.buffer) {
                XmlStep::NeedsMore => return false,
                XmlStep::Broken(end) => self.give_up(end, items),
                XmlStep::Whole(end) => {
                    if let State::Xml(call) = std::mem::replace(&mut self.state, State::InBlock) {
                        let (name, arguments) = call.into_parts();
                        items.extend([Item::Call { name, arguments }, Item::Markup(self.take(end))]);
                    }
                }
            },
            State::Json { call, announced } => match call.read(&self.buffer) {
                JsonStep::NeedsMore => return false,
                JsonStep::Broken(end) => self.give_up(end, items),
                JsonStep::Named(name) => {
                    *announced = true;
                    items.push(Item::Started(name));
                }
                JsonStep::Whole { name, arguments, end } => {
                    if !*announced {
                        items.push(Item::Started(name.clone()));
                    }
                    items.extend([Item::Call { name, arguments }, Item::Markup(self.take(end))]);
                    self.state = State::InBlock;
                }
            },
        }
        true
    }

    fn read_text(&mut self, items: &mut Vec<Item>) -> bool {
        let mut opening = None;
        for (at, letter) in self.buffer.char_indices() {
            if letter == '<' && !self.tools.is_empty() && !self.code.in_code() {
                let found = self.opening(&self.buffer[at..]);
                if !matches!(found, Err(Miss::No)) {
                    opening = Some((at, found));
                    break;
                }
            }
            self.code.push(letter);
        }
        let text_end = opening.as_ref().map_or(self.buffer.len(), |(at, _)| *at);
        items.push(Item::Text(self.take(text_end)));
        let after_tag = self.buffer.strip_prefix(CALL_OPEN);
        self.opens_block =
            after_tag.is_some_and(|rest| self.code.at_line_start() || !rest.trim_matches(' ').is_empty());
        match opening {
            Some((_, Ok(opening))) => self.enter(opening, items),
            _ => return false,
        }
        true
    }

    fn opening(&self, text: &str) -> Result<Opening, Miss> {
        let wrapped = literal(text, CALL_OPEN).and_then(gap).and_then(|inside| {
            let list = || {
                let first = literal(inside, "[").and_then(gap)?;
                either(Opening::json(text, first), || Opening::end_of_block(text, literal(first, "]")?))
            };
            either(either(Opening::xml(text, inside), || Opening::json(text, inside)), list)
        });
        let bare = || match Opening::xml(text, text)? {
            Opening::Xml { name, .. } if self.signature(&name).is_none() => Err(Miss::No),
            opening => Ok(opening),
        };
        if self.code.at_line_start() { either(wrapped, bare) } else { wrapped }
    }

    fn read_block(&mut self, items: &mut Vec<Item>) -> bool {
        let text = self.buffer.as_str();
        let next = gap(text).and_then(|rest| {
            let next_in_list = || Opening::json(text, literal(rest, ",").and_then(gap)?);
            let call = either(either(Opening::xml(text, rest), || Opening::json(text, rest)), next_in_list);
            either(call, || Opening::end_of_block(text, rest.strip_prefix(']').unwrap_or(rest)))
        });
        match next {
            Ok(opening) => self.enter(opening, items),
            Err(Miss::Undecided) => return false,
            Err(Miss::No) => {
                let list_end = text.trim_start().strip_prefix(']').map_or(0, |rest| text.len() - rest.len());
                self.enter(Opening::EndOfBlock(list_end), items);
            }
        }
        true
    }

    fn enter(&mut self, opening: Opening, items: &mut Vec<Item>) {
        self.state = match opening {
            Opening::Xml { name, end } => {
                let unknown = || Signature { name: name.clone(), parameters: Vec::new() };
                let call = XmlCall::new(self.signature(&name).cloned().unwrap_or_else(unknown), end);
                items.push(Item::Started(name));
                State::Xml(call)
            }
            Opening::Json(start) => State::Json { call: JsonCall::new(start), announced: false },
            Opening::EndOfBlock(end) => {
                items.push(Item::Markup(self.take(end)));
                State::AfterBlock
            }
        };
    }

    /// What looked like a call is text after all.
    fn give_up(&mut self, end: usize, items: &mut Vec<Item>) {
        let text = self.take(end);
        text.chars().for_each(|letter| self.code.push(letter));
        items.push(Item::Text(text));
        self.state = State::Text;
    }

    fn take(&mut self, end: usize) -> String {
        self.opens_block = false;
        self.buffer.drain(..end).collect()
    }

    fn signature(&self, name: &str) -> Option<&Signature> {
        self.tools.iter().find(|tool| tool.name == name)
    }
}

/// What comes next, with offsets into `text`. Each function reads at `rest`, which is an end of `text`.
enum Opening {
    Xml { name: String, end: usize },
    Json(usize),
    EndOfBlock(usize),
}

impl Opening {
    fn xml(text: &str, rest: &str) -> Result<Self, Miss> {
        let (name, rest) = named_tag(rest, FUNCTION_OPEN)?;
        Ok(Self::Xml { name: name.to_owned(), end: text.len() - rest.len() })
    }

    fn json(text: &str, rest: &str) -> Result<Self, Miss> {
        literal(rest, "{").map(|_| Self::Json(text.len() - rest.len()))
    }

    fn end_of_block(text: &str, rest: &str) -> Result<Self, Miss> {
        literal(gap(rest)?, CALL_CLOSE).map(|rest| Self::EndOfBlock(text.len() - rest.len()))
    }
}
