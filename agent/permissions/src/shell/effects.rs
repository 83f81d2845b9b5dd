//! The result of analysing a command.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::paths;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Proved to change nothing.
    ReadOnly,
    /// Only known programs run, and some of them write.
    Writes,
    /// Runs code that the text does not show.
    Opaque,
}

/// How much of a path an access concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The file that the path leads to.
    File,
    /// That, and everything below it.
    Tree,
    /// The directory entry and everything below it; a symlink is not followed.
    Entry,
    /// What git itself keeps there, which leaves hooks and configuration alone.
    Repository,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Access {
    /// With symlinks resolved.
    pub path: PathBuf,
    /// As the caller spelled it, made absolute. Restrictions apply to both spellings.
    pub spelled: PathBuf,
    pub reach: Reach,
}

impl Access {
    pub fn new(absolute: &Path, reach: Reach) -> Self {
        let path = match reach {
            Reach::Entry => paths::resolve_entry(absolute),
            _ => paths::resolve(absolute),
        };
        Self { path, spelled: paths::normalize(absolute), reach }
    }

    pub fn spellings(&self) -> [&Path; 2] {
        [&self.path, &self.spelled]
    }

    /// Whether the access takes in `inner` by way of a folder above it.
    pub fn encloses(&self, inner: &Path) -> bool {
        matches!(self.reach, Reach::Tree | Reach::Entry) && inner.starts_with(&self.path)
    }
}

/// One program run, redirection or expansion within a command.
#[derive(Clone, Debug, Default)]
pub(crate) struct Part {
    /// As shown to people.
    pub text: String,
    /// The program and its arguments after expansion; empty for a redirection or an expansion.
    pub words: Vec<String>,
    /// What any rule is matched against: the words as expanded, and as written.
    pub forms: Vec<String>,
    /// Further spellings that only restricting rules see: `rm x` for `/bin/rm x`, `git push` for `git -C a push`.
    pub aliases: Vec<String>,
    /// The part that runs this one, such as `timeout` or `bash -c`.
    pub wrapper: Option<usize>,
    pub reads: Vec<Access>,
    pub writes: Vec<Access>,
    pub unknown_reads: bool,
    pub unknown_writes: bool,
    /// Why its effects cannot be told.
    pub opaque: Option<String>,
    /// The word that makes it plainly destructive: `-rf`, `--hard`, `clean`.
    pub destructive: Option<String>,
}

impl Part {
    pub fn is_read_only(&self) -> bool {
        self.writes.is_empty() && self.is_transparent()
    }

    /// Whether everything it changes is known.
    pub fn is_transparent(&self) -> bool {
        self.opaque.is_none() && !self.unknown_writes
    }

    pub fn obscure(&mut self, why: impl Into<String>) {
        self.opaque.get_or_insert_with(|| why.into());
    }
}

/// What a command reads, writes and runs.
#[derive(Clone, Debug, Default)]
pub struct Analysis {
    pub(crate) parts: Vec<Part>,
    /// Why some of the text could not be read as bash at all.
    pub(crate) unreadable: Option<String>,
}

impl Analysis {
    pub(super) fn unreadable(text: &str, why: String) -> Self {
        let mut analysis = Self::default();
        analysis.give_up(text, why);
        analysis
    }

    /// Records text that cannot be followed. Deny rules still see everything in it that looks like a command.
    pub(super) fn give_up(&mut self, text: &str, why: String) {
        let aliases = text
            .split(['\n', ';', '&', '|', '(', ')', '`', '{', '}'])
            .map(|piece| {
                let is_keyword = |word: &&str| ["!", "if", "then", "else", "while", "do"].contains(word);
                let words: Vec<_> = piece.split_whitespace().skip_while(is_keyword).collect();
                brush_parser::unquote_str(&words.join(" "))
            })
            .collect();
        self.parts.push(Part { text: text.into(), aliases, opaque: Some(why.clone()), ..Part::default() });
        self.unreadable.get_or_insert(why);
    }

    pub fn effect(&self) -> Effect {
        if self.parts.iter().any(|part| part.opaque.is_some()) {
            Effect::Opaque
        } else if self.parts.iter().all(Part::is_read_only) {
            Effect::ReadOnly
        } else {
            Effect::Writes
        }
    }

    /// The absolute paths that the text shows being written. A folder stands for anything in it.
    pub fn writes(&self) -> BTreeSet<&Path> {
        self.parts.iter().flat_map(|part| &part.writes).map(|write| write.path.as_path()).collect()
    }

    /// Whether it may write to more than [`Self::writes`].
    pub fn has_unknown_writes(&self) -> bool {
        !self.parts.iter().all(Part::is_transparent)
    }

    /// Whether it does arithmetic on text, which bash evaluates as code.
    pub fn evaluates_text(&self) -> bool {
        self.parts.iter().any(|part| part.opaque.as_deref() == Some(super::arithmetic::ON_TEXT))
    }

    /// The effects that matter to someone approving the command, one to a line.
    pub fn describe(&self) -> Vec<String> {
        const MAX_LINES: usize = 12;
        let mut lines = BTreeSet::new();
        for part in &self.parts {
            lines.extend(part.writes.iter().map(|write| format!("writes {}", write.path.display())));
            if part.unknown_writes {
                lines.insert("writes files chosen at run time".to_owned());
            }
            match (&part.opaque, part.words.first()) {
                (Some(_), Some(program)) => lines.insert(format!("runs {program}")),
                (Some(why), None) => lines.insert(format!("has unknown effects: {why}")),
                (None, _) => continue,
            };
        }
        let hidden = lines.len().saturating_sub(MAX_LINES);
        lines.into_iter().take(MAX_LINES).chain((hidden > 0).then(|| format!("and {hidden} more"))).collect()
    }
}
