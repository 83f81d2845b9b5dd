//! Arithmetic is harmless only on numbers: bash evaluates a variable's text as an expression,
//! and an array index in that text can run a command.

use brush_parser::word::WordPiece;

use super::state::{State, Value};
use super::syntax::{self, Quotes};
use super::walk::{Walker, is_name};

pub(super) const ON_TEXT: &str = "arithmetic on text that may not be a number can run commands";

impl Walker {
    pub fn arithmetic(&mut self, expression: &str, state: &mut State) {
        let pieces = match syntax::parse_word(expression, Quotes::Literal) {
            Ok(pieces) => pieces,
            Err(why) => return self.analysis.give_up(expression, why),
        };
        let mut text = String::new();
        let mut on_numbers = true;
        for piece in &pieces {
            match piece {
                WordPiece::Text(literal) => text.push_str(&literal.replace('"', "")),
                _ => {
                    // A number joined to a name would make another name.
                    on_numbers &= self.substitute(expression, piece, state).is_numeric()
                        && !text.ends_with(|c: char| c.is_ascii_alphabetic() || c == '_');
                    text.push_str(" 0 ");
                }
            }
        }
        on_numbers &=
            text.chars().all(|c| c.is_ascii_alphanumeric() || " \t\n_#+-*/%<>=!&|^~?:,()".contains(c));
        // In `i = 0` the old value of `i` is not evaluated.
        let (target, text) = match text.split_once('=') {
            Some((name, rest)) if is_name(name.trim()) && !rest.starts_with('=') => (Some(name.trim()), rest),
            _ => (None, text.as_str()),
        };
        let assigns = text.contains('=') || text.contains("++") || text.contains("--");
        let names: Vec<&str> = text
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|word| is_name(word))
            .collect();
        for name in names {
            on_numbers &= match state.variable(name) {
                Some(value) => value.is_numeric(),
                // Bash fills some upper-case variables, and `_`, with text of the command's choosing.
                None => {
                    name.contains(|c: char| c.is_ascii_lowercase()) || matches!(name, "RANDOM" | "SECONDS")
                }
            };
            if assigns && on_numbers {
                self.assign(name, Value::Number, state);
            }
        }
        if let Some(name) = target {
            self.assign(name, Value::Number, state);
        }
        if !on_numbers {
            self.obscure(expression, ON_TEXT);
        }
    }
}
