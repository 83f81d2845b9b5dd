//! Reads the inside of `<function=NAME>`. Despite its looks it is not XML: nothing is escaped.

use serde_json::{Map, Value};

use super::Signature;
use super::lookahead::{Miss, either, gap, literal, named_tag};
use crate::text::CALL_CLOSE;

pub const FUNCTION_OPEN: &str = "<function=";
const FUNCTION_CLOSE: &str = "</function>";
const PARAMETER_OPEN: &str = "<parameter=";
const PARAMETER_CLOSE: &str = "</parameter>";

pub struct XmlCall {
    signature: Signature,
    arguments: Map<String, Value>,
    /// The parameter being read, and where its value starts.
    open: Option<(String, usize)>,
    /// The text before this offset has been read.
    cursor: usize,
}

pub enum XmlStep {
    NeedsMore,
    /// The call ends at this offset.
    Whole(usize),
    /// What is at this offset cannot be part of a call.
    Broken(usize),
}

impl XmlCall {
    /// `cursor` is the offset after `<function=NAME>`.
    pub fn new(signature: Signature, cursor: usize) -> Self {
        Self { signature, arguments: Map::new(), open: None, cursor }
    }

    pub fn into_parts(self) -> (String, Value) {
        (self.signature.name, self.arguments.into())
    }

    /// `text` is the same on every call, but for what has been added to its end.
    pub fn read(&mut self, text: &str) -> XmlStep {
        loop {
            if self.open.is_some() && !self.read_value(text) {
                return XmlStep::NeedsMore;
            }
            let rest = text[self.cursor..].trim_start();
            self.cursor = text.len() - rest.len();
            let parameter = named_tag(rest, PARAMETER_OPEN).map(|(name, rest)| (Some(name), rest));
            match either(parameter, || literal(rest, FUNCTION_CLOSE).map(|rest| (None, rest))) {
                Ok((Some(name), rest)) => {
                    self.cursor = text.len() - rest.len();
                    self.open = Some((name.to_owned(), self.cursor));
                }
                Ok((None, rest)) => return XmlStep::Whole(text.len() - rest.len()),
                Err(Miss::Undecided) => return XmlStep::NeedsMore,
                Err(Miss::No) => return XmlStep::Broken(self.cursor),
            }
        }
    }

    /// At the end of the turn, a call that lacks one closing tag has only one reading. Returns whether it is whole.
    pub fn close_at_end_of_turn(&mut self, text: &str) -> bool {
        let Some((_, start)) = self.open else { return false };
        let value = text[start..].trim_end();
        let lacks_function_close =
            || value.strip_suffix(CALL_CLOSE)?.trim_end().strip_suffix(PARAMETER_CLOSE);
        let value = value
            .strip_suffix(FUNCTION_CLOSE)
            .filter(|value| value.ends_with('\n'))
            .or_else(lacks_function_close);
        value.map(|value| self.close_value(text, start + value.len())).is_some()
    }

    /// Returns whether the value has ended.
    fn read_value(&mut self, text: &str) -> bool {
        while let Some(found) = text[self.cursor..].find('<') {
            self.cursor += found;
            let at = self.cursor;
            match self.value_end(&text[at..], text[..at].ends_with('\n')) {
                Ok(tag_length) => {
                    self.close_value(text, at);
                    self.cursor += tag_length;
                    return true;
                }
                Err(Miss::Undecided) => return false,
                Err(Miss::No) => self.cursor += 1,
            }
        }
        self.cursor = text.len();
        false
    }

    /// Whether the value ends where `rest` starts, and if so the length of its closing tag.
    fn value_end(&self, rest: &str, starts_line: bool) -> Result<usize, Miss> {
        let closed = literal(rest, PARAMETER_CLOSE)
            .and_then(gap)
            .and_then(|next| either(literal(next, PARAMETER_OPEN), || literal(next, FUNCTION_CLOSE)))
            .map(|_| PARAMETER_CLOSE.len());
        if !starts_line {
            return closed;
        }
        let next_parameter = || {
            named_tag(rest, PARAMETER_OPEN)
                .and_then(|(name, _)| self.is_awaited(name).then_some(0).ok_or(Miss::No))
        };
        let end_of_call = || {
            literal(rest, FUNCTION_CLOSE).and_then(gap).and_then(|next| literal(next, CALL_CLOSE)).map(|_| 0)
        };
        either(either(closed, next_parameter), end_of_call)
    }

    fn is_awaited(&self, name: &str) -> bool {
        let is_given =
            self.arguments.contains_key(name) || self.open.as_ref().is_some_and(|(open, _)| open == name);
        !is_given && self.signature.parameters.iter().any(|parameter| parameter.name == name)
    }

    fn close_value(&mut self, text: &str, end: usize) {
        if let Some((name, start)) = self.open.take() {
            let value = &text[start..end];
            let value = value.strip_prefix('\n').unwrap_or(value);
            let value = self.signature.convert(&name, value.strip_suffix('\n').unwrap_or(value));
            self.arguments.insert(name, value);
        }
    }
}
