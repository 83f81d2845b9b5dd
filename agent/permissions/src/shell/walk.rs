//! Follows a command's control flow, carrying what is known about the shell along every path.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use brush_parser::ast::{
    self, AndOr, BinaryPredicate, Command, CompoundCommand, CompoundList, ExtendedTestExpr,
    IoFileRedirectKind as Kind, IoFileRedirectTarget as Target, IoRedirect, SeparatorOperator,
    UnaryPredicate,
};

use super::effects::{Analysis, Part, Reach};
use super::state::{Arg, Function, Outcome, State, Value};
use super::syntax;

/// Commands, arguments and folder entries looked at, with loops unrolled and functions inlined.
const MAX_STEPS: usize = 100_000;
/// Of substitutions, wrappers and function calls within each other.
const MAX_CALL_DEPTH: usize = 24;
/// A `for` loop over more values than this is followed once, with an unknown value.
const MAX_UNROLLED: usize = 64;

pub(super) struct Walker {
    pub analysis: Analysis,
    /// The part that runs whatever is being followed now.
    pub wrapper: Option<usize>,
    /// The states in which `break`, `continue` or `return` left the normal flow.
    pub jumped: Option<State>,
    /// Paths written so far: what the disk says about them may be out of date.
    pub written: Vec<PathBuf>,
    /// Those of them that may now be, or hold, a link.
    pub relinked: Vec<PathBuf>,
    steps: usize,
    depth: usize,
}

impl Walker {
    pub fn analyze(text: &str, directory: PathBuf, home: &Path) -> Analysis {
        let mut walker = Self {
            analysis: Analysis::default(),
            wrapper: None,
            jumped: None,
            written: Vec::new(),
            relinked: Vec::new(),
            steps: 0,
            depth: 0,
        };
        walker.script(text, State::new(directory, home));
        if walker.steps > MAX_STEPS {
            walker.analysis.give_up(text, format!("following it takes more than {MAX_STEPS} steps"));
        }
        walker.analysis
    }

    /// Counts work; false once there has been too much.
    pub fn spend(&mut self, steps: usize) -> bool {
        self.steps += steps;
        self.steps <= MAX_STEPS
    }

    pub fn nested(&mut self, state: State, follow: impl FnOnce(&mut Self, State) -> Outcome) -> Outcome {
        if self.depth == MAX_CALL_DEPTH {
            self.spend(MAX_STEPS);
            return state.into();
        }
        self.depth += 1;
        let outcome = follow(self, state);
        self.depth -= 1;
        outcome
    }

    pub fn record(&mut self, mut part: Part) -> usize {
        part.wrapper = self.wrapper;
        // Each write is compared with the earlier ones.
        self.spend(part.writes.len() * self.relinked.len() / 64);
        part.unknown_writes |= (part.writes.iter().flat_map(|write| write.spellings()))
            .any(|path| crate::paths::is_within(path, &self.relinked));
        self.written.extend(part.writes.iter().map(|write| write.path.clone()));
        self.analysis.parts.push(part);
        self.analysis.parts.len() - 1
    }

    pub fn obscure(&mut self, text: &str, why: impl Into<String>) {
        self.spend(text.len() / 64);
        self.record(Part { text: text.into(), opaque: Some(why.into()), ..Part::default() });
    }

    pub fn script(&mut self, text: &str, state: State) -> Outcome {
        if !self.spend(1 + text.len() / 64) {
            return state.into();
        }
        match syntax::parse_program(text) {
            Ok(program) => self.nested(state, |walker, state| {
                let lists = program.complete_commands.iter();
                lists.fold(state.into(), |outcome: Outcome, list| walker.list(list, outcome.either()))
            }),
            Err(why) => {
                self.analysis.give_up(text, why);
                state.into()
            }
        }
    }

    pub fn list(&mut self, list: &CompoundList, state: State) -> Outcome {
        let mut outcome = Outcome::from(state);
        for ast::CompoundListItem(chain, separator) in &list.0 {
            let before = outcome.either();
            let after = self.chain(chain, before.clone());
            outcome = if matches!(separator, SeparatorOperator::Async) { before.into() } else { after };
        }
        outcome
    }

    fn chain(&mut self, chain: &ast::AndOrList, state: State) -> Outcome {
        let mut outcome = self.pipeline(&chain.first, state);
        for link in &chain.additional {
            outcome = match link {
                AndOr::And(pipeline) => {
                    let mut next = self.pipeline(pipeline, outcome.success);
                    next.failure.merge(&outcome.failure);
                    next
                }
                AndOr::Or(pipeline) => {
                    let mut next = self.pipeline(pipeline, outcome.failure);
                    next.success.merge(&outcome.success);
                    next
                }
            };
        }
        outcome
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline, state: State) -> Outcome {
        if let [command] = pipeline.seq.as_slice() {
            let outcome = self.command(command, state);
            return if pipeline.bang { outcome.either().into() } else { outcome };
        }
        for command in &pipeline.seq {
            self.command(command, state.clone());
        }
        state.into()
    }

    fn command(&mut self, command: &Command, mut state: State) -> Outcome {
        if !self.spend(1 + state.size() / 16) {
            return state.into();
        }
        match command {
            Command::Simple(simple) => return self.simple_command(simple, state),
            Command::Compound(compound, redirects) => return self.compound(compound, redirects, state),
            Command::Function(definition) => {
                let name = &definition.fname.value;
                if name == "command_not_found_handle" {
                    self.obscure(name, "bash calls this function by itself");
                }
                state.define(name, Function(Some(Rc::new(definition.body.clone()))));
            }
            Command::ExtendedTest(test, redirects) => {
                self.redirects(redirects, &mut state);
                self.test(&test.expr, &mut state);
            }
        }
        state.into()
    }

    pub fn compound(
        &mut self,
        compound: &CompoundCommand,
        redirects: &Option<ast::RedirectList>,
        mut state: State,
    ) -> Outcome {
        self.redirects(redirects, &mut state);
        let before = state.clone();
        match compound {
            CompoundCommand::BraceGroup(group) => state = self.list(&group.list, state).either(),
            CompoundCommand::Subshell(subshell) => drop(self.list(&subshell.list, state.clone())),
            CompoundCommand::Coprocess(coprocess) => drop(self.command(&coprocess.body, state.clone())),
            CompoundCommand::Arithmetic(command) => self.arithmetic(&command.expr.value, &mut state),
            CompoundCommand::IfClause(clause) => state = self.conditional(clause, state),
            CompoundCommand::ForClause(clause) => state = self.for_loop(clause, state),
            CompoundCommand::CaseClause(clause) => {
                self.expand_value(&clause.value.value, &mut state);
                for case in &clause.cases {
                    for pattern in &case.patterns {
                        self.expand_value(&pattern.value, &mut state);
                    }
                    if let Some(list) = &case.cmd {
                        let after = self.list(list, state.clone()).either();
                        state.merge(&after);
                    }
                }
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                state = self.repeat(state, |walker, state| {
                    let mut tested = walker.list(&clause.0, state).either();
                    tested.merge(&walker.list(&clause.1.list, tested.clone()).either());
                    tested
                });
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                if let Some(initializer) = &clause.initializer {
                    self.arithmetic(&initializer.value, &mut state);
                }
                state = self.repeat(state, |walker, mut state| {
                    for expression in [&clause.condition, &clause.updater].into_iter().flatten() {
                        walker.arithmetic(&expression.value, &mut state);
                    }
                    walker.list(&clause.body.list, state).either()
                });
            }
        }
        if redirects.is_some() {
            // A redirection that fails skips the command.
            state.merge(&before);
        }
        state.into()
    }

    fn conditional(&mut self, clause: &ast::IfClauseCommand, state: State) -> State {
        let tested = self.list(&clause.condition, state);
        let mut after = self.list(&clause.then, tested.success).either();
        let mut untaken = tested.failure;
        for branch in clause.elses.iter().flatten() {
            let Some(condition) = &branch.condition else {
                untaken = self.list(&branch.body, untaken).either();
                break;
            };
            let tested = self.list(condition, untaken);
            after.merge(&self.list(&branch.body, tested.success).either());
            untaken = tested.failure;
        }
        after.merge(&untaken);
        after
    }

    fn for_loop(&mut self, clause: &ast::ForClauseCommand, mut state: State) -> State {
        let words = clause.values.iter().flatten();
        let values: Vec<Arg> = words.flat_map(|word| self.expand(&word.value, &mut state)).collect();
        let iterate = |walker: &mut Self, mut state: State, value: Value| {
            walker.assign(&clause.variable_name, value, &mut state);
            walker.list(&clause.body.list, state).either()
        };
        let known: Option<Vec<&str>> = values.iter().map(Arg::value).collect();
        match known.filter(|values| (1..=MAX_UNROLLED).contains(&values.len())) {
            Some(values) => values.into_iter().fold(state, |state, value| {
                self.catching_jumps(state, |walker, state| iterate(walker, state, Value::text(value)))
            }),
            None => self.repeat(state, |walker, state| iterate(walker, state, Value::Unknown)),
        }
    }

    /// Follows `body` until another round teaches nothing new.
    fn repeat(&mut self, mut state: State, body: impl Fn(&mut Self, State) -> State) -> State {
        loop {
            let written = self.written.is_empty();
            let mut next = self.catching_jumps(state.clone(), &body);
            next.merge(&state);
            // The first write puts the disk in doubt, which the next round must take into account.
            if (next == state && written == self.written.is_empty()) || !self.spend(1) {
                return next;
            }
            state = next;
        }
    }

    /// Follows a loop or function body, whose end is also reached from each jump within it.
    pub fn catching_jumps(&mut self, state: State, body: impl FnOnce(&mut Self, State) -> State) -> State {
        let outer = self.jumped.take();
        let mut after = body(self, state);
        if let Some(inner) = std::mem::replace(&mut self.jumped, outer) {
            after.merge(&inner);
            // `break 2` and `return` leave outer loops too.
            self.jump(&inner);
        }
        after
    }

    pub fn jump(&mut self, state: &State) {
        self.jumped.get_or_insert_with(|| state.clone()).merge(state);
    }

    fn test(&mut self, expression: &ExtendedTestExpr, state: &mut State) {
        use BinaryPredicate::*;
        match expression {
            ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                self.test(left, state);
                self.test(right, state);
            }
            ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => self.test(inner, state),
            ExtendedTestExpr::UnaryTest(predicate, word) => {
                self.expand_value(&word.value, state);
                if matches!(predicate, UnaryPredicate::ShellVariableIsSetAndAssigned) && !is_name(&word.value)
                {
                    self.obscure(&word.value, "bash evaluates the name of the variable");
                }
            }
            ExtendedTestExpr::BinaryTest(
                ArithmeticEqualTo
                | ArithmeticNotEqualTo
                | ArithmeticLessThan
                | ArithmeticLessThanOrEqualTo
                | ArithmeticGreaterThan
                | ArithmeticGreaterThanOrEqualTo,
                left,
                right,
            ) => [left, right].into_iter().for_each(|word| self.arithmetic(&word.value, state)),
            ExtendedTestExpr::BinaryTest(_, left, right) => {
                self.expand_value(&left.value, state);
                self.expand_value(&right.value, state);
            }
        }
    }

    fn redirects(&mut self, redirects: &Option<ast::RedirectList>, state: &mut State) {
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            self.redirect(redirect, state);
        }
    }

    pub fn redirect(&mut self, redirect: &IoRedirect, state: &mut State) {
        let (word, descriptor, kind) = match redirect {
            IoRedirect::HereDocument(_, document) => return self.here_document(document, state),
            IoRedirect::HereString(_, word) => return drop(self.expand_value(&word.value, state)),
            IoRedirect::File(_, _, Target::Fd(_)) => return,
            IoRedirect::File(_, _, Target::ProcessSubstitution(_, subshell)) => {
                return drop(self.list(&subshell.list, state.clone()));
            }
            IoRedirect::File(descriptor, kind, Target::Filename(word) | Target::Duplicate(word)) => {
                (word, *descriptor, kind)
            }
            IoRedirect::OutputAndError(word, _) => (word, None, &Kind::Write),
        };
        let mut part = Part { text: redirect.to_string().trim().to_owned(), ..Part::default() };
        for target in self.expand(&word.value, state) {
            let is_descriptor = target
                .value()
                .is_some_and(|text| text.trim_end_matches('-').bytes().all(|b| b.is_ascii_digit()));
            if target.text.starts_with("/dev/tcp/") || target.text.starts_with("/dev/udp/") {
                part.obscure("it opens a network connection");
                continue;
            }
            match kind {
                Kind::DuplicateInput => {}
                Kind::DuplicateOutput if is_descriptor => {}
                // Bash expands the word after `>&` a second time.
                Kind::DuplicateOutput if target.value().is_none_or(|text| text.contains(EXPANDABLE)) => {
                    part.obscure("bash expands its target twice");
                }
                // The file could then be written as /dev/stdout.
                Kind::Read if matches!(descriptor, Some(1 | 2)) => part.write(&target, Reach::File, state),
                Kind::Read => part.read(&target, Reach::File, state),
                Kind::ReadAndWrite => {
                    part.read(&target, Reach::File, state);
                    part.write(&target, Reach::File, state);
                }
                _ => part.write(&target, Reach::File, state),
            }
        }
        self.record(part);
    }

    fn here_document(&mut self, document: &ast::IoHereDocument, state: &mut State) {
        if !document.requires_expansion {
            return;
        }
        let body = document.doc.value.replace("\\\n", "");
        if body.lines().any(|line| line.replace('\t', "") == document.here_end.value) {
            self.obscure(&document.here_end.value, "the end of the here-document is unclear");
        }
        self.scan(&body, state);
    }
}

const EXPANDABLE: [char; 10] = ['$', '`', '~', '*', '?', '[', '{', '\\', '\'', '"'];

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
