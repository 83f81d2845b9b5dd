//! The builtins that change the shell itself. Those that only print are in the table of programs.

use std::collections::BTreeSet;

use super::effects::Part;
use super::options::Arguments;
use super::state::{Arg, Function, Outcome, State, Value};
use super::table;
use super::walk::{Walker, is_name};
use crate::paths;

impl Walker {
    /// Sets a variable. One that steers programs, such as `PATH`, makes the command opaque.
    pub fn assign(&mut self, name: &str, value: Value, state: &mut State) {
        if table::steers_programs(name) {
            let text = match &value {
                Value::Text(text) => format!("{name}={text}"),
                _ => format!("{name}=…"),
            };
            let mut part =
                Part { words: vec![text.clone()], forms: vec![text.clone()], text, ..Part::default() };
            part.obscure(format!("{name} changes what programs do"));
            self.record(part);
        }
        state.set(name, value);
    }

    /// Follows a builtin; `None` if `name` is not one of these.
    pub fn builtin(&mut self, name: &str, args: &[Arg], part: &mut Part, state: &State) -> Option<Outcome> {
        let mut state = state.clone();
        match name {
            "cd" | "pushd" | "popd" => return Some(self.change_directory(name, args, state)),
            "break" | "continue" | "return" => self.jump(&state),
            "export" | "local" | "declare" | "typeset" => {
                for arg in args.iter().filter(|arg| arg.value() != Some("-p")) {
                    match arg.text.split_once('=') {
                        Some((variable, value)) if is_name(variable) => {
                            let value = arg.value().map_or(Value::Unknown, |_| Value::text(value));
                            // `local` fails outside a function, and then sets nothing.
                            let before = state.clone();
                            self.assign(variable, value, &mut state);
                            if name == "local" {
                                state.merge_variables(&before);
                            }
                        }
                        _ => self.forget(arg, part, &mut state),
                    }
                }
            }
            "read" | "mapfile" | "readarray" | "unset" => {
                let arguments = Arguments::parse(args, table::builtin(name), part);
                for variable in arguments.operands.iter().chain(arguments.values_of(&"-a".into())) {
                    self.forget(variable, part, &mut state);
                    if name == "unset" && state.function(&variable.text).is_some() {
                        state.define(&variable.text, Function(None));
                    }
                }
            }
            "set" => {
                const HARMLESS: [&str; 5] = ["errexit", "nounset", "pipefail", "xtrace", "verbose"];
                let is_harmless = |word: &str| match word.strip_prefix(['-', '+']) {
                    Some(letters) => letters.chars().all(|letter| "euxvoE".contains(letter)),
                    None => HARMLESS.contains(&word),
                };
                let mut options = args.iter().take_while(|arg| arg.value() != Some("--"));
                if !options.all(|arg| arg.value().is_some_and(is_harmless)) {
                    part.obscure("it changes how bash reads commands");
                }
            }
            "printf"
                if args.first().is_some_and(|arg| arg.may_hide_option() || arg.text.starts_with("-v")) =>
            {
                part.obscure("`printf -v` sets a variable");
            }
            "test" | "[" if args.iter().any(|arg| arg.value() == Some("-v")) => {
                part.obscure("bash evaluates the name of the variable");
            }
            _ => return None,
        }
        Some(state.into())
    }

    fn forget(&mut self, variable: &Arg, part: &mut Part, state: &mut State) {
        match variable.value().filter(|name| is_name(name)) {
            Some(name) => self.assign(name, Value::Unknown, state),
            None => part.obscure(format!("`{}` is not a plain variable name", variable.text)),
        }
    }

    fn change_directory(&mut self, name: &str, args: &[Arg], state: State) -> Outcome {
        let target = match (name, args, state.variable("HOME")) {
            ("cd", [], Some(Value::Text(home))) => Some(Arg::known(&*home)),
            ("cd" | "pushd", [target], _) if !target.text.starts_with(['-', '+']) => Some(target.clone()),
            ("cd", [dashes, target], _) if dashes.text == "--" && target.text != "-" => Some(target.clone()),
            _ => None,
        };
        // `cd` takes `..` by the letter, and follows links first only if that leads nowhere.
        let directories = target.and_then(|target| state.locate(&target)).map(|targets| {
            let candidates = targets.iter().flat_map(|target| {
                let logical = paths::normalize(target);
                let physical = (!logical.is_dir() && target.is_dir()).then(|| paths::resolve(target));
                std::iter::once(logical).chain(physical)
            });
            candidates.collect::<BTreeSet<_>>()
        });
        self.spend(self.written.len() / 64);
        let cannot_fail = directories.as_ref().is_some_and(|directories| {
            directories.iter().all(|directory| {
                directory.join(".").is_dir() && !paths::is_within(&paths::resolve(directory), &self.written)
            })
        }) && !args.iter().any(|arg| arg.text.contains("/.."));
        let mut success = state.clone();
        success.directories = directories;
        if cannot_fail { success.into() } else { Outcome { success, failure: state } }
    }
}
