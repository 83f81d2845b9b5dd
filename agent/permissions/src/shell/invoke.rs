//! A simple command: its assignments and arguments, and the function, builtin or program that it names.

use brush_parser::ast::{self, AssignmentName, AssignmentValue, CommandPrefixOrSuffixItem as Item};

use super::effects::Part;
use super::options::Arguments;
use super::state::{Arg, Certainty, Function, Outcome, State, Value};
use super::table::{self, Operands, Program};
use super::walk::{Walker, is_name};
use super::{find, operands};

/// A program named by a path is the one in the table only if it lives here.
const SYSTEM_FOLDERS: [&str; 5] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin"];

/// What a program goes on to run.
pub(super) enum Inner {
    Command(Vec<Arg>, State),
    Script(String, State),
}

impl Walker {
    pub fn simple_command(&mut self, command: &ast::SimpleCommand, mut state: State) -> Outcome {
        let prefix = || command.prefix.iter().flat_map(|prefix| &prefix.0);
        let suffix = || command.suffix.iter().flat_map(|suffix| &suffix.0);
        let mut source: Vec<&str> = command.word_or_name.iter().map(|word| word.value.as_str()).collect();
        let declares = matches!(source[..], ["export" | "local" | "declare" | "typeset"]);
        let mut args = source.first().map(|name| self.expand(name, &mut state)).unwrap_or_default();
        for item in suffix() {
            match item {
                Item::IoRedirect(_) => {}
                Item::ProcessSubstitution(_, subshell) => {
                    self.list(&subshell.list, state.clone());
                    args.push(Arg::known("/dev/null"));
                }
                Item::AssignmentWord(assignment, word) if declares => {
                    source.push(&word.value);
                    args.push(match self.assigned_value(assignment, &mut state) {
                        (name, Value::Text(value)) => Arg::known(format!("{name}={value}")),
                        (name, _) => Arg { text: format!("{name}=…"), certainty: Certainty::Operand },
                    });
                }
                Item::Word(word) | Item::AssignmentWord(_, word) => {
                    source.push(&word.value);
                    args.extend(self.expand(&word.value, &mut state));
                }
            }
        }
        // With no program, assignments come before redirections; with one, after.
        let before = state.clone();
        for item in prefix() {
            if let Item::AssignmentWord(assignment, _) = item {
                let (name, value) = self.assigned_value(assignment, &mut state);
                self.assign(name, value, &mut state);
            }
        }
        if command.word_or_name.is_some() {
            // They last only for this command.
            state.merge_variables(&before);
        }
        let mut redirected = false;
        for item in prefix().chain(suffix()) {
            if let Item::IoRedirect(redirect) = item {
                self.redirect(redirect, &mut state);
                redirected |= !redirect.to_string().ends_with("/dev/null");
            }
        }
        let Some(name) = args.first() else { return state.into() };
        let mut outcome = match name.value().and_then(|name| state.function(name)) {
            Some(function) => self.call(&name.text, function, state.clone()),
            None => self.invoke(&args, Some(source.join(" ")), state.clone()),
        };
        if redirected {
            // A redirection that fails skips the command.
            outcome.failure.merge(&state);
        }
        outcome
    }

    fn assigned_value<'a>(&mut self, assignment: &'a ast::Assignment, state: &mut State) -> (&'a str, Value) {
        let value = match &assignment.value {
            AssignmentValue::Scalar(word) => self.expand_value(&word.value, state),
            AssignmentValue::Array(elements) => {
                for (index, element) in elements {
                    if let Some(index) = index {
                        self.arithmetic(&index.value, state);
                    }
                    self.expand_value(&element.value, state);
                }
                Value::Unknown
            }
        };
        match &assignment.name {
            AssignmentName::VariableName(name) => {
                (name, if assignment.append { Value::Unknown } else { value })
            }
            AssignmentName::ArrayElementName(name, index) => {
                self.arithmetic(index, state);
                (name, Value::Unknown)
            }
        }
    }

    fn call(&mut self, name: &str, function: Function, state: State) -> Outcome {
        let Function(Some(body)) = function else {
            self.obscure(name, "which function this is depends on earlier commands");
            return state.into();
        };
        self.nested(state, |walker, before| {
            let mut after = walker.catching_jumps(before.clone(), |walker, state| {
                walker.compound(&body.0, &body.1, state).either()
            });
            // Any of its variables may have been local.
            after.merge_variables(&before);
            after.into()
        })
    }

    /// Follows a builtin or program. `source` is the command as written, where there is such a text.
    fn invoke(&mut self, args: &[Arg], source: Option<String>, state: State) -> Outcome {
        let Some((first, rest)) = args.split_first() else { return state.into() };
        let words: Vec<String> = args.iter().map(|arg| arg.text.clone()).collect();
        let expanded = words.join(" ");
        if !self.spend(words.len() / 4 + expanded.len() / 64) {
            return state.into();
        }
        let mut part =
            Part { text: source.clone().unwrap_or_else(|| expanded.clone()), words, ..Part::default() };
        part.forms =
            std::iter::once(expanded).chain(source.as_deref().map(brush_parser::unquote_str)).collect();

        let (folder, name) = first.text.rsplit_once('/').map_or((None, &*first.text), |(a, b)| (Some(a), b));
        if let Some(folder) = folder {
            part.alias(name, rest);
            if !SYSTEM_FOLDERS.contains(&folder) {
                part.obscure(format!("what {} does is not known", first.text));
            }
        }
        if first.value().is_none() {
            part.obscure("the program is chosen at run time");
        }
        // Through a wrapper such as `timeout`, a builtin's changes to the shell are lost.
        if folder.is_none()
            && let Some(outcome) = self.builtin(name, rest, &mut part, &state)
        {
            self.record(part);
            return outcome;
        }
        let inner = match name {
            "find" => find::follow(rest, &mut part, &state),
            "eval" => {
                let words: Option<Vec<_>> = rest.iter().map(Arg::value).collect();
                script(words.map(|words| words.join(" ")), &mut part, state.clone())
            }
            _ => self.program(name, rest, &mut part, state.clone()),
        };
        let relinked = operands::relinked(&part, name);
        let index = self.record(part);
        self.relinked.extend(relinked);

        let outer = self.wrapper.replace(index);
        let mut outcome = Outcome::from(state);
        for inner in inner {
            let after = match inner {
                Inner::Script(text, state) => self.script(&text, state),
                Inner::Command(args, state) => {
                    self.nested(state, |walker, state| walker.invoke(&args, None, state))
                }
            };
            if matches!(first.text.as_str(), "eval" | "command" | "builtin") {
                outcome = after;
            }
        }
        self.wrapper = outer;
        outcome
    }

    fn program(&mut self, name: &str, args: &[Arg], part: &mut Part, mut state: State) -> Vec<Inner> {
        if table::only_describes_itself(name, args) {
            return Vec::new();
        }
        let Some(mut program) = table::program(name) else {
            part.obscure(format!("what {name} does is not known"));
            operands::guess_reads(args, part, &state);
            return Vec::new();
        };
        let mut arguments = Arguments::parse(args, program, part);
        let mut verb = name.to_owned();
        loop {
            for folder in arguments.values_of(&program.chdir) {
                let folders = state.locate(folder);
                state.directories =
                    folders.map(|all| all.iter().map(|path| crate::paths::resolve(path)).collect());
            }
            let Some((subcommand, rest)) =
                arguments.operands.split_first().filter(|_| program.has_subcommands())
            else {
                break;
            };
            part.alias(name, &arguments.operands);
            match subcommand.value().and_then(|subcommand| program.subcommand(subcommand)) {
                Some(found) => program = found,
                None if program.behaviour.changes.is_some() => break,
                None => {
                    part.obscure(format!("what `{verb} {}` does is not known", subcommand.text));
                    return Vec::new();
                }
            }
            verb.clone_from(&subcommand.text);
            arguments = Arguments::parse(rest, program, part);
        }
        let behaviour = operands::apply(program, &arguments, &verb, part, &state);
        match behaviour.operands {
            Operands::Command => self.wrapped(program, arguments, part, state),
            Operands::Script => {
                let text = arguments.operands.first().and_then(Arg::value).map(str::to_owned);
                script(text, part, state.for_new_shell())
            }
            _ => Vec::new(),
        }
    }

    /// The command that `env`, `timeout`, `xargs` and the like run.
    fn wrapped(
        &mut self,
        program: &Program,
        arguments: Arguments,
        part: &mut Part,
        mut state: State,
    ) -> Vec<Inner> {
        if arguments.operands.iter().take(program.skip).any(|arg| arg.certainty == Certainty::Words) {
            part.obscure("the program is chosen at run time");
        }
        let mut command: Vec<Arg> = arguments.operands.iter().skip(program.skip).cloned().collect();
        if program.takes_assignments {
            let count = command.iter().take_while(|arg| arg.text.contains('=')).count();
            for arg in command.drain(..count) {
                match arg.text.split_once('=').filter(|(name, _)| is_name(name)) {
                    Some((name, value)) if arg.certainty != Certainty::Words => {
                        self.assign(
                            name,
                            arg.value().map_or(Value::Unknown, |_| Value::text(value)),
                            &mut state,
                        );
                    }
                    _ => part.obscure(format!("`{}` is not a plain assignment", arg.text)),
                }
            }
        }
        if let Some(placeholders) = program.appends_input.as_ref().filter(|_| !command.is_empty()) {
            for placeholder in arguments.values_of(placeholders) {
                match placeholder.value() {
                    Some(text) => {
                        mark_placeholder(&mut command, if text.is_empty() { "{}" } else { text }, true)
                    }
                    None => part.obscure("its placeholder is chosen at run time"),
                }
            }
            command.push(Arg { text: "…".into(), certainty: Certainty::Words });
        }
        vec![Inner::Command(command, state)]
    }
}

/// Marks the arguments that are filled in at run time.
pub(super) fn mark_placeholder(command: &mut [Arg], placeholder: &str, may_be_option: bool) {
    for arg in command.iter_mut().filter(|arg| arg.value().is_some_and(|text| text.contains(placeholder))) {
        let is_option = arg.text.starts_with('-') || (may_be_option && arg.text.starts_with(placeholder));
        arg.certainty = if is_option { Certainty::Word } else { Certainty::Operand };
    }
}

fn script(text: Option<String>, part: &mut Part, state: State) -> Vec<Inner> {
    if text.is_none() {
        part.obscure("its script is put together at run time");
    }
    text.map(|text| Inner::Script(text, state)).into_iter().collect()
}

impl Part {
    fn alias(&mut self, program: &str, args: &[Arg]) {
        let words: Vec<&str> = std::iter::once(program).chain(args.iter().map(|arg| &*arg.text)).collect();
        self.aliases.push(words.join(" "));
    }
}
