//! Reads one call written as a JSON object.

use serde_json::{Value, json};

#[derive(Default)]
pub struct JsonCall {
    /// The object so far, with raw control characters in its strings escaped.
    json: String,
    depth: usize,
    in_string: bool,
    after_backslash: bool,
    past_first_field: bool,
    /// The text before this offset has been read.
    cursor: usize,
}

pub enum JsonStep {
    NeedsMore,
    /// The first field gave the tool's name; read on.
    Named(String),
    Whole {
        name: String,
        arguments: Value,
        end: usize,
    },
    /// The text up to this offset is no call.
    Broken(usize),
}

impl JsonCall {
    /// `cursor` is the offset of the opening brace.
    pub fn new(cursor: usize) -> Self {
        Self { cursor, ..Self::default() }
    }

    /// `text` is the same on every call, but for what has been added to its end.
    pub fn read(&mut self, text: &str) -> JsonStep {
        for letter in text[self.cursor..].chars() {
            self.cursor += letter.len_utf8();
            if self.in_string {
                self.push_in_string(letter);
                continue;
            }
            self.json.push(letter);
            match letter {
                '"' => self.in_string = true,
                '{' | '[' => self.depth += 1,
                '}' | ']' if self.depth > 1 => self.depth -= 1,
                '}' | ']' => {
                    let whole = |(name, arguments)| JsonStep::Whole { name, arguments, end: self.cursor };
                    return parse(&self.json).map_or(JsonStep::Broken(self.cursor), whole);
                }
                '<' => return JsonStep::Broken(self.cursor - 1),
                ',' if self.depth == 1 && !std::mem::replace(&mut self.past_first_field, true) => {
                    if let Some((name, _)) = parse(&format!("{}}}", self.json.trim_end_matches(','))) {
                        return JsonStep::Named(name);
                    }
                }
                _ => {}
            }
        }
        JsonStep::NeedsMore
    }

    fn push_in_string(&mut self, letter: char) {
        if letter < ' ' {
            self.json.push_str(&format!("\\u{:04x}", u32::from(letter)));
        } else {
            self.json.push(letter);
        }
        self.in_string = self.after_backslash || letter != '"';
        self.after_backslash = !self.after_backslash && letter == '\\';
    }
}

fn parse(json: &str) -> Option<(String, Value)> {
    let Value::Object(mut call) = serde_json::from_str(json).ok()? else { return None };
    let name = call.get("name")?.as_str()?.to_owned();
    let arguments = match call.remove("arguments").or_else(|| call.remove("parameters")) {
        None | Some(Value::Null) => json!({}),
        Some(Value::String(encoded)) if encoded.trim().is_empty() => json!({}),
        Some(Value::String(encoded)) => serde_json::from_str(&encoded).ok()?,
        Some(arguments) => arguments,
    };
    arguments.is_object().then_some((name, arguments))
}
