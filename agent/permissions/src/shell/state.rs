//! What is known about the shell at one point in a command.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use brush_parser::ast::FunctionBody;

/// With more candidates than this, the working directory counts as unknown.
const MAX_DIRECTORIES: usize = 4;
/// Longer values count as unknown, so that `a=$a$a` cannot grow without bound.
const MAX_VALUE_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Text(Rc<str>),
    /// Some integer, and so safe to evaluate as arithmetic.
    Number,
    Unknown,
}

impl Value {
    pub fn text(text: &str) -> Self {
        if text.len() <= MAX_VALUE_BYTES { Self::Text(text.into()) } else { Self::Unknown }
    }

    pub fn is_numeric(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty() || text.parse::<i64>().is_ok(),
            Self::Number => true,
            Self::Unknown => false,
        }
    }
}

/// How much is known about an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Certainty {
    Known,
    /// Unknown, but not an option.
    Operand,
    /// One unknown word.
    Word,
    /// Any number of unknown words.
    Words,
}

/// An argument after expansion. The text of an unknown one is its source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Arg {
    pub text: String,
    pub certainty: Certainty,
}

impl Arg {
    pub fn known(text: impl Into<String>) -> Self {
        Self { text: text.into(), certainty: Certainty::Known }
    }

    pub fn value(&self) -> Option<&str> {
        (self.certainty == Certainty::Known).then_some(&self.text)
    }

    pub fn may_hide_option(&self) -> bool {
        matches!(self.certainty, Certainty::Word | Certainty::Words)
    }
}

/// A function's body; `None` when it depends on the path taken.
#[derive(Clone)]
pub(super) struct Function(pub Option<Rc<FunctionBody>>);

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct State {
    /// Every directory the shell may be in; `None` if unknown.
    pub directories: Option<BTreeSet<PathBuf>>,
    /// Variables that the command has set. Others come from the environment.
    variables: Rc<BTreeMap<String, Value>>,
    functions: Rc<BTreeMap<String, Function>>,
}

impl State {
    pub fn new(directory: PathBuf, home: &Path) -> Self {
        let home = home.to_str().map_or(Value::Unknown, Value::text);
        Self {
            directories: Some([directory].into()),
            variables: Rc::new([("HOME".to_owned(), home)].into()),
            functions: Rc::default(),
        }
    }

    pub fn variable(&self, name: &str) -> Option<Value> {
        match (name, &self.directories) {
            ("PWD", Some(directories)) if directories.len() == 1 => {
                directories.first()?.to_str().map(Value::text)
            }
            _ => self.variables.get(name).cloned(),
        }
    }

    pub fn set(&mut self, name: &str, value: Value) {
        Rc::make_mut(&mut self.variables).insert(name.to_owned(), value);
    }

    /// What it costs to copy.
    pub fn size(&self) -> usize {
        self.variables.len() + self.functions.len()
    }

    pub fn function(&self, name: &str) -> Option<Function> {
        self.functions.get(name).cloned()
    }

    pub fn define(&mut self, name: &str, function: Function) {
        Rc::make_mut(&mut self.functions).insert(name.to_owned(), function);
    }

    /// The absolute paths that `arg` may name; `None` if unknown.
    pub fn locate(&self, arg: &Arg) -> Option<Vec<PathBuf>> {
        let path = Path::new(arg.value()?);
        if path.is_absolute() {
            return Some(vec![path.to_owned()]);
        }
        Some(self.directories.as_ref()?.iter().map(|directory| directory.join(path)).collect())
    }

    /// What a newly started shell knows: it may or may not have inherited each variable.
    pub fn for_new_shell(&self) -> Self {
        let forget = |(name, value): (&String, &Value)| {
            (name.clone(), if name == "HOME" { value.clone() } else { Value::Unknown })
        };
        Self {
            directories: self.directories.clone(),
            variables: Rc::new(self.variables.iter().map(forget).collect()),
            functions: Rc::default(),
        }
    }

    /// Keeps only what also holds in `other`.
    pub fn merge(&mut self, other: &Self) {
        self.directories = match (self.directories.take(), &other.directories) {
            (Some(ours), Some(theirs)) => Some(&ours | theirs).filter(|all| all.len() <= MAX_DIRECTORIES),
            _ => None,
        };
        merge_maps(&mut self.functions, &other.functions, |_, _| Function(None));
        self.merge_variables(other);
    }

    pub fn merge_variables(&mut self, other: &Self) {
        merge_maps(&mut self.variables, &other.variables, |ours, theirs| {
            let numeric = [ours, theirs].into_iter().flatten().all(Value::is_numeric);
            if numeric { Value::Number } else { Value::Unknown }
        });
    }
}

fn merge_maps<V: Clone + PartialEq>(
    ours: &mut Rc<BTreeMap<String, V>>,
    theirs: &Rc<BTreeMap<String, V>>,
    reconcile: impl Fn(Option<&V>, Option<&V>) -> V,
) {
    if Rc::ptr_eq(ours, theirs) {
        return;
    }
    let differing: Vec<_> = (ours.keys().chain(theirs.keys()))
        .filter(|&name| ours.get(name) != theirs.get(name))
        .map(|name| (name.clone(), reconcile(ours.get(name), theirs.get(name))))
        .collect();
    Rc::make_mut(ours).extend(differing);
}

/// The state after a command, by its exit status.
pub(super) struct Outcome {
    pub success: State,
    pub failure: State,
}

impl Outcome {
    pub fn either(mut self) -> State {
        self.success.merge(&self.failure);
        self.success
    }
}

impl From<State> for Outcome {
    fn from(state: State) -> Self {
        Self { success: state.clone(), failure: state }
    }
}
