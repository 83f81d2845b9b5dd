//! Marks that travel through the template inside message text, and the encoding of marked text.
//!
//! A mark is the noncharacter U+FDD0 and one more that says which. The tokenizer never sees them,
//! so the text around a mark is encoded exactly as it would be without it.

use serde_json::Value;

use crate::text::tokenizer::{Encoder, Span};
use crate::text::{Tokenizer, TokenizerError};

const ESCAPE: char = '\u{fdd0}';
/// U+FDD0 itself.
const LITERAL: &str = "\u{fdd0}\u{fdd1}";
/// Keeps the text around it from spelling a control token.
const DEFUSE: &str = "\u{fdd0}\u{fdd2}";
/// The cache should keep a checkpoint here.
pub const BREAKPOINT: &str = "\u{fdd0}\u{fdd3}";
/// Stands for a reply whose tokens are known.
pub const REPLY: &str = "\u{fdd0}\u{fdd4}";

/// Makes message text unable to spell a control token, alone or with what the template puts after it.
pub struct Escaper {
    /// What control tokens start with: in practice `<`.
    openers: Vec<char>,
}

impl Escaper {
    pub fn new(tokenizer: &Tokenizer) -> Self {
        let firsts = tokenizer.added_spellings().filter_map(|spelling| spelling.chars().next());
        let mut openers: Vec<char> = firsts.filter(char::is_ascii_punctuation).collect();
        openers.sort_unstable();
        openers.dedup();
        Self { openers }
    }

    pub fn text(&self, text: &str) -> String {
        let mut escaped = text.replace(ESCAPE, LITERAL);
        for &opener in &self.openers {
            escaped = escaped.replace(opener, &format!("{opener}{DEFUSE}"));
        }
        escaped
    }

    pub fn json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, item)| (self.text(key), self.json(item))).collect()
            }
            other => other.clone(),
        }
    }
}

fn unmarked(text: &str) -> String {
    text.replace(DEFUSE, "").replace(BREAKPOINT, "").replace(LITERAL, ESCAPE.encode_utf8(&mut [0; 4]))
}

/// Encodes rendered text and notes the token offsets of its breakpoints.
pub struct MarkedEncoder<'a> {
    tokenizer: &'a Tokenizer,
    encoder: Encoder<'a>,
    breakpoints: Vec<u32>,
}

impl<'a> MarkedEncoder<'a> {
    pub fn new(tokenizer: &'a Tokenizer, limit: usize, total_bytes: usize) -> Self {
        Self { tokenizer, encoder: Encoder::new(tokenizer, limit, total_bytes), breakpoints: Vec::new() }
    }

    pub fn text(&mut self, rendered: &str) -> Result<(), TokenizerError> {
        for span in self.tokenizer.spans(rendered) {
            match span {
                Span::Plain(text) => self.plain(text)?,
                Span::Added(id) => self.encoder.ids.push(id),
            }
        }
        Ok(())
    }

    pub fn tokens(&mut self, ids: &[u32]) {
        self.encoder.ids.extend_from_slice(ids);
    }

    pub fn position(&self) -> usize {
        self.encoder.ids.len()
    }

    /// The tokens, and the breakpoints among them.
    pub fn finish(self) -> (Vec<u32>, Vec<u32>) {
        (self.encoder.ids, self.breakpoints)
    }

    fn plain(&mut self, text: &str) -> Result<(), TokenizerError> {
        let start = self.position();
        self.encoder.plain(&unmarked(text))?;
        // A token may straddle a mark, so the breakpoint comes after the last one that does not.
        for (at, _) in text.match_indices(BREAKPOINT) {
            let mut before = Encoder::new(self.tokenizer, usize::MAX, at);
            before.plain(&unmarked(&text[..at]))?;
            let shared =
                before.ids.iter().zip(&self.encoder.ids[start..]).take_while(|(a, b)| a == b).count();
            self.breakpoints.push((start + shared) as u32);
        }
        Ok(())
    }
}
