//! What programs do, read from `programs.toml` on first use. The fields are explained here.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::options::Arguments;
use super::state::Arg;

static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("programs.toml")).expect("the built-in table is tested"));

/// Words separated by white space.
#[derive(Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(transparent)]
pub(super) struct Names(String);

impl Names {
    fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_ascii_whitespace()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.iter().any(|listed| listed == name)
    }
}

impl From<&str> for Names {
    fn from(names: &str) -> Self {
        Self(names.to_owned())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    /// Variables that change what programs run or where they write; `*` stands for any start or end.
    steering_variables: Names,
    /// Programs that are harmless when asked only for their version or help.
    versioned: Names,
    /// Programs that run code given in their arguments, so that a rule for one would allow anything.
    interpreters: Names,
    /// The options of commands that have code of their own.
    special: BTreeMap<Names, Program>,
    programs: BTreeMap<Names, Program>,
}

/// What a program does with its operands.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Operands {
    /// They are not files.
    #[default]
    Text,
    /// It only reports as long as there are none.
    None,
    /// It only reports as long as they start with `+`.
    Format,
    /// It only reports as long as none has a `=`.
    Keys,
    /// Reads their names and metadata.
    List,
    Read,
    Write,
    /// Creates them and their missing parents.
    Create,
    Remove,
    /// Reads the first and writes the second.
    InputOutput,
    /// Replaces each; the value of an `optional` option is the suffix of a backup.
    Replace,
    Compress,
    Decompress,
    Copy,
    Move,
    Link,
    /// The same, and each source counts as written, since it can be through its new name.
    HardLink,
    /// They are a command, which it runs.
    Command,
    /// The first is a shell script, which it runs.
    Script,
}

/// What a program changes apart from its operands.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Changes {
    Repository,
    WorkTree,
    GitConfig,
    /// Files that the text does not name.
    Files,
    Anything,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Language {
    Sed,
    Awk,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Behaviour {
    /// In `when`: applies if one of these options is given,
    options: Names,
    /// or one of these operands,
    words: Names,
    /// or no more operands than this.
    at_most: Option<usize>,
    pub operands: Operands,
    pub changes: Option<Changes>,
    /// Options whose value is a file that it writes.
    pub writes: Names,
    pub recursive: bool,
    pub destructive: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Program {
    #[serde(rename = "does")]
    pub behaviour: Behaviour,
    /// The first of these that applies replaces `does`.
    when: Vec<Behaviour>,
    sub: BTreeMap<Names, Program>,
    /// Options that take a value, besides those listed for what the value means.
    pub values: Names,
    /// Options whose value, if any, is attached.
    pub optional: Names,
    /// Harmless options without a value. Needed with `strict`, and for one that abbreviates another.
    flags: Names,
    /// Any option not listed makes it opaque.
    strict: bool,
    /// Options that make it opaque.
    opaque: Names,
    /// Options whose value is a file that it reads.
    pub reads: Names,
    /// Options that make it read files named elsewhere.
    pub reads_listed: Names,
    /// Options whose value is a folder that it changes to.
    pub chdir: Names,
    /// Options that make it descend into folders.
    pub recurses: Names,
    /// Options that name the destination folder, and those that say the destination is not one.
    pub target: Names,
    pub no_target: Names,
    /// How many leading operands are a pattern, script, mode or duration,
    pub skip: usize,
    /// unless one of these options gives it.
    pub skip_unless: Names,
    pub language: Option<Language>,
    /// What compressing adds to a name.
    pub suffix: String,
    /// It passes its input to the command as arguments; these options name a placeholder for them.
    pub appends_input: Option<Names>,
    /// `NAME=value` may come before the command.
    pub takes_assignments: bool,
    /// `-abc` is one option, not three.
    pub whole_words: bool,
    /// Its first argument is options even without a dash.
    pub bundles_first: bool,
    pub dash_is_stdout: bool,
}

impl Program {
    fn behaviours(&self) -> impl Iterator<Item = &Behaviour> {
        std::iter::once(&self.behaviour).chain(&self.when)
    }

    fn value_options(&self) -> impl Iterator<Item = &Names> {
        let own = [&self.values, &self.reads, &self.chdir, &self.target, &self.skip_unless];
        own.into_iter().chain(self.behaviours().map(|behaviour| &behaviour.writes))
    }

    pub fn takes_value(&self, option: &str) -> bool {
        self.value_options().any(|names| names.contains(option))
    }

    pub fn has_subcommands(&self) -> bool {
        !self.sub.is_empty()
    }

    pub fn subcommand(&self, name: &str) -> Option<&Self> {
        look_up(&self.sub, name)
    }

    pub fn stops_at_operand(&self) -> bool {
        self.has_subcommands()
            || self.behaviours().any(|b| matches!(b.operands, Operands::Command | Operands::Script))
    }

    /// Whether some option could make it do more than read.
    pub fn options_matter(&self) -> bool {
        self.strict
            || !self.when.is_empty()
            || [&self.opaque, &self.target, &self.behaviour.writes].iter().any(|names| !names.0.is_empty())
    }

    /// Whether the option is listed as opaque, or could be short for one that matters.
    pub fn is_unsafe(&self, option: &str) -> bool {
        let others = [&self.flags, &self.optional, &self.recurses, &self.no_target, &self.opaque];
        let selectors = self.when.iter().map(|behaviour| &behaviour.options);
        let listed: Vec<&str> =
            self.value_options().chain(others).chain(selectors).flat_map(Names::iter).collect();
        if listed.contains(&option) || option == "--" {
            return self.opaque.contains(option);
        }
        self.strict || listed.iter().any(|name| abbreviates(option, name))
    }

    /// The behaviour that the arguments select, and the word that selects it.
    pub fn behaviour_for<'a>(&self, arguments: &'a Arguments) -> (&Behaviour, Option<&'a str>) {
        let selected = self.when.iter().find_map(|behaviour| {
            let abbreviated = arguments.options.iter().find(|option| {
                behaviour.destructive && behaviour.options.iter().any(|name| abbreviates(&option.name, name))
            });
            let option =
                arguments.find(&behaviour.options).or(abbreviated).map(|option| option.word.as_str());
            let mut operands = arguments.operands.iter().map(|operand| operand.text.as_str());
            let word = option.or(operands.find(|operand| behaviour.words.contains(operand)));
            let few = behaviour.at_most.is_some_and(|most| {
                arguments.operands.len() <= most && arguments.operands.iter().all(|arg| arg.value().is_some())
            });
            (word.is_some() || few).then_some((behaviour, word))
        });
        selected.unwrap_or((&self.behaviour, None))
    }
}

fn abbreviates(given: &str, option: &str) -> bool {
    given.len() > 2 && given.starts_with("--") && option.starts_with(given)
}

fn look_up<'a>(programs: &'a BTreeMap<Names, Program>, name: &str) -> Option<&'a Program> {
    programs.iter().find(|(names, _)| names.contains(name)).map(|(_, program)| program)
}

pub(super) fn program(name: &str) -> Option<&'static Program> {
    look_up(&TABLE.programs, name)
}

/// The options of a command that has code of its own.
pub(super) fn builtin(name: &str) -> &'static Program {
    static PLAIN: LazyLock<Program> = LazyLock::new(Program::default);
    look_up(&TABLE.special, name).unwrap_or(&PLAIN)
}

pub(super) fn only_describes_itself(name: &str, args: &[Arg]) -> bool {
    matches!(args, [only] if matches!(only.value(), Some("--version" | "--help")))
        && (TABLE.versioned.contains(name) || program(name).is_some())
}

pub(super) fn steers_programs(variable: &str) -> bool {
    TABLE.steering_variables.iter().any(|pattern| match pattern.split_once('*') {
        Some((start, end)) => variable.starts_with(start) && variable.ends_with(end),
        None => variable == pattern,
    })
}

/// The leading words that say what a command is for: `cargo test`, `npm run build`, `python3 -m pytest`.
/// `None` if no rule short of allowing any code would cover it.
pub(crate) fn naming_words(words: &[String]) -> Option<&[String]> {
    let is_plain = |word: &String| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=+@".contains(c))
    };
    let is_verb =
        |index: usize| words.get(index).is_some_and(|word| is_plain(word) && !word.starts_with('-'));
    let name = words.first().filter(|word| is_plain(word))?.rsplit('/').next()?;
    let second = words.get(1).map(String::as_str);
    let interprets =
        TABLE.interpreters.contains(name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
    let count = match second {
        Some("-m" | "run" | "exec") if is_verb(2) => 3,
        _ if interprets => is_verb(1).then_some(2)?,
        _ if program(name).is_some_and(|program| !program.has_subcommands()) => 1,
        Some(verb) if is_verb(1) && !verb.contains(['/', '.']) => 2,
        // `git -C a push` is named by all of its words, or `git *` would allow far more than was asked.
        Some(_) if program(name).is_some() => words.iter().all(is_plain).then_some(words.len())?,
        _ => 1,
    };
    words.get(..count)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn assert_unique(programs: &BTreeMap<Names, Program>) {
        let mut seen = BTreeSet::new();
        for (names, program) in programs {
            names.iter().for_each(|name| assert!(seen.insert(name), "{name} is listed twice"));
            assert_unique(&program.sub);
        }
    }

    #[test]
    fn the_table_loads_and_names_each_program_once() {
        assert_unique(&TABLE.programs);
    }
}
