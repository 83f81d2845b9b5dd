//! Sorts a program's arguments into options and operands, as getopt would.

use super::effects::Part;
use super::state::{Arg, Certainty};
use super::table::{Names, Program};

pub(super) struct Given {
    pub name: String,
    pub value: Option<Arg>,
    /// The argument it came in: `-rf` for `-r`.
    pub word: String,
}

#[derive(Default)]
pub(super) struct Arguments {
    pub options: Vec<Given>,
    pub operands: Vec<Arg>,
}

impl Arguments {
    /// Anything that keeps the options from being known for certain is noted on `part`.
    pub fn parse(args: &[Arg], program: &Program, part: &mut Part) -> Self {
        let mut parsed = Self::default();
        let mut args = args.iter();
        let mut hidden = None;
        let mut first = true;
        while let Some(arg) = args.next() {
            let bundled = std::mem::take(&mut first) && program.bundles_first && !arg.text.starts_with('-');
            match arg.value() {
                Some(dashes @ "--") => {
                    parsed.option(dashes, &mut args, program);
                    break;
                }
                Some(word) if bundled => {
                    // Values follow the bundle in order, which differs from getopt unless only the last takes one.
                    if word.chars().rev().skip(1).any(|letter| program.takes_value(&format!("-{letter}"))) {
                        part.obscure(format!("`{word}` mixes options that take values"));
                    }
                    parsed.option(&format!("-{word}"), &mut args, program);
                }
                Some(word) if word.starts_with('-') && word != "-" => parsed.option(word, &mut args, program),
                _ => {
                    hidden = hidden.or(arg.may_hide_option().then_some(arg));
                    parsed.operands.push(arg.clone());
                    if program.stops_at_operand() {
                        break;
                    }
                }
            }
        }
        parsed.operands.extend(args.cloned());
        if program.options_matter() {
            let mut values = parsed.options.iter().filter_map(|option| option.value.as_ref());
            if let Some(arg) = hidden.or(values.find(|value| value.certainty == Certainty::Words)) {
                part.obscure(format!("`{}` is known only at run time and could be an option", arg.text));
            }
            if let Some(option) = parsed.options.iter().find(|option| program.is_unsafe(&option.name)) {
                part.obscure(format!("the effect of {} is not known", option.name));
            }
        }
        parsed
    }

    fn option(&mut self, word: &str, rest: &mut std::slice::Iter<'_, Arg>, program: &Program) {
        let mut push = |name: &str, attached: Option<&str>| {
            let value = match attached {
                Some(value) => Some(Arg::known(value)),
                None if program.optional.contains(name) => Some(Arg::known("")),
                None if program.takes_value(name) => rest.next().cloned(),
                None => None,
            };
            // A short option's word is kept only as far as a message needs it.
            self.options.push(Given { name: name.to_owned(), value, word: word.chars().take(64).collect() });
        };
        if word.starts_with("--") || program.whole_words {
            return match word.split_once('=') {
                Some((name, value)) => push(name, Some(value)),
                None => push(word, None),
            };
        }
        for (at, letter) in word.char_indices().skip(1) {
            let name = format!("-{letter}");
            let remainder = &word[at + letter.len_utf8()..];
            if !remainder.is_empty() && (program.optional.contains(&name) || program.takes_value(&name)) {
                return push(&name, Some(remainder));
            }
            push(&name, None);
        }
    }

    pub fn find(&self, names: &Names) -> Option<&Given> {
        self.options.iter().find(|option| names.contains(&option.name))
    }

    pub fn values_of<'a>(&'a self, names: &'a Names) -> impl Iterator<Item = &'a Arg> {
        self.options
            .iter()
            .filter(|option| names.contains(&option.name))
            .filter_map(|option| option.value.as_ref())
    }
}
