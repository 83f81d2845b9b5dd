//! The rules in force, and the questions that the gate asks of them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::SHELL_TOOL;
use crate::rule::{Anchors, CommandPattern, EDIT_TOOLS, PathPattern, READ_TOOLS, Rule, Specifier, Verdict};
use crate::shell::Access;

/// Who touches a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use<'a> {
    Tool(&'a str),
    ShellRead,
    ShellWrite,
}

impl Use<'_> {
    fn concerns(self, rule: &Rule) -> bool {
        match self {
            Self::Tool(tool) => rule.covers(tool),
            // Taking away the `read_file` tool says nothing about `cat`; a rule about a path does.
            Self::ShellRead if matches!(rule.specifier, Specifier::Any) => {
                READ_TOOLS.iter().all(|tool| rule.covers(tool))
            }
            Self::ShellRead => rule.covers("read_file"),
            Self::ShellWrite => EDIT_TOOLS.iter().any(|tool| rule.covers(tool)),
        }
    }
}

/// Each rule, with its pattern if it is about paths.
#[derive(Clone, Default)]
pub(super) struct Rules(Vec<Arc<(Rule, Option<PathPattern>)>>);

impl Rules {
    pub fn add(&mut self, rule: Rule, anchors: &Anchors) {
        let pattern = match &rule.specifier {
            Specifier::Path(text) => Some(PathPattern::new(text, anchors)),
            _ => None,
        };
        self.0.push(Arc::new((rule, pattern)));
    }

    pub fn all(&self) -> impl Iterator<Item = &Rule> {
        self.0.iter().map(|entry| &entry.0)
    }

    pub fn with(&self, verdict: Verdict) -> impl Iterator<Item = &Rule> {
        self.all().filter(move |rule| rule.verdict() == verdict)
    }

    pub fn whole(&self, verdict: Verdict, tool: &str) -> Option<&Rule> {
        self.with(verdict).find(|rule| rule.covers_whole(tool))
    }

    /// A rule about all files.
    pub fn all_files(&self, verdict: Verdict, by: Use) -> Option<&Rule> {
        self.with(verdict).find(|rule| matches!(rule.specifier, Specifier::Any) && by.concerns(rule))
    }

    pub fn commands(&self, verdict: Verdict) -> impl Iterator<Item = (&Rule, &CommandPattern)> {
        self.with(verdict).filter(|rule| rule.covers(SHELL_TOOL)).filter_map(|rule| match &rule.specifier {
            Specifier::Command(pattern) => Some((rule, pattern)),
            _ => None,
        })
    }

    pub fn paths<'a>(
        &'a self,
        verdict: Verdict,
        by: Use<'a>,
    ) -> impl Iterator<Item = (&'a Rule, &'a PathPattern)> {
        let relevant =
            self.0.iter().filter(move |entry| entry.0.verdict() == verdict && by.concerns(&entry.0));
        relevant.filter_map(|entry| Some((&entry.0, entry.1.as_ref()?)))
    }

    /// The deny or ask rule that the access runs into, by either of its spellings.
    pub fn restricting<'a>(&'a self, verdict: Verdict, by: Use<'a>, access: &Access) -> Option<&'a Rule> {
        let about_path = self
            .paths(verdict, by)
            .find(|(_, pattern)| access.spellings().into_iter().any(|path| pattern.matches(path)));
        about_path.map(|(rule, _)| rule).or_else(|| self.all_files(verdict, by))
    }

    /// The deny or ask rule about something in a folder that the access takes in whole.
    pub fn enclosed<'a>(&'a self, verdict: Verdict, by: Use<'a>, access: &Access) -> Option<&'a Rule> {
        let mut rules = self.paths(verdict, by).filter(|_| access.encloses(&access.path));
        rules.find(|(_, pattern)| !pattern.existing_under(&access.path).is_empty()).map(|(rule, _)| rule)
    }

    pub fn allow(&self, by: Use, path: &Path) -> bool {
        self.all_files(Verdict::Allow, by).is_some()
            || self.paths(Verdict::Allow, by).any(|(_, p)| p.matches(path))
    }

    /// Whether an allow rule points into a sensitive place, and does not merely include it.
    pub fn allow_expressly(&self, by: Use, path: &Path, is_sensitive: impl Fn(&Path) -> bool) -> bool {
        self.paths(Verdict::Allow, by)
            .any(|(_, pattern)| pattern.matches(path) && is_sensitive(&pattern.base))
    }

    /// The existing paths that deny and ask rules keep from commands. A pattern of any depth that starts
    /// above the roots is sought only within them, since it could otherwise mean walking the whole disk.
    pub fn restricted_paths(&self, by: Use, roots: &[PathBuf]) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for (_, pattern) in self.paths(Verdict::Deny, by).chain(self.paths(Verdict::Ask, by)) {
            if pattern.is_deep() && roots.iter().any(|root| root.starts_with(&pattern.base)) {
                found.extend(roots.iter().flat_map(|root| pattern.existing_under(root)));
            } else {
                found.extend(pattern.existing_under(&pattern.base));
            }
        }
        found
    }
}
