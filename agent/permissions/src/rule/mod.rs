//! Permission rules in Qwen Code's syntax: `Tool` or `Tool(specifier)`.

mod command_pattern;
mod path_pattern;

use std::fmt;
use std::path::PathBuf;

pub(crate) use command_pattern::CommandPattern;
pub(crate) use path_pattern::{Anchors, PathPattern};

use crate::SHELL_TOOL;

pub(crate) const READ_TOOLS: &[&str] = &["read_file", "grep_search", "glob", "list_directory"];
pub(crate) const EDIT_TOOLS: &[&str] = &["edit", "write_file", "notebook_edit"];

/// The names that rules use, in lower case and without underscores, and the tools that each covers.
const TOOL_NAMES: &[(&[&str], &[&str])] = &[
    (&["bash", "shell", "shelltool", "runshellcommand"], &[SHELL_TOOL]),
    (&["read"], READ_TOOLS),
    (&["edit", "edittool", "replace"], EDIT_TOOLS),
    (&["readfile", "readfiletool"], &["read_file"]),
    (&["write", "writefile", "writefiletool"], &["write_file"]),
    (&["grep", "greptool", "grepsearch", "searchfiles", "searchfilecontent"], &["grep_search"]),
    (&["glob", "globtool", "findfiles"], &["glob"]),
    (&["listfiles", "listdirectory"], &["list_directory"]),
    (&["webfetch", "webfetchtool"], &["web_fetch"]),
    (&["agent", "task"], &["agent"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        })
    }
}

/// Where a rule came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A flag, by name.
    Flag(String),
    File(PathBuf),
    /// An "always" answer.
    Session,
    /// It uses this file.
    DualOutput(PathBuf),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => f.write_str(flag),
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Session => f.write_str("this session"),
            Self::DualOutput(_) => f.write_str("Dual Output"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the permission rule {text:?} from {origin} {problem}")]
pub struct RuleError {
    text: String,
    origin: Origin,
    problem: String,
}

#[derive(Clone, Debug)]
enum Tools {
    BuiltIn(&'static [&'static str]),
    Named(String),
}

#[derive(Clone, Debug)]
pub(crate) enum Specifier {
    /// The rule is about the whole tool.
    Any,
    Command(CommandPattern),
    /// Becomes a [`PathPattern`] once the folders it is relative to are known.
    Path(String),
    Host(String),
    Subject(String),
}

#[derive(Clone, Debug)]
pub struct Rule {
    verdict: Verdict,
    text: String,
    origin: Origin,
    tools: Tools,
    pub(crate) specifier: Specifier,
}

impl Rule {
    pub fn parse(verdict: Verdict, text: &str, origin: Origin) -> Result<Self, RuleError> {
        let text = text.trim();
        let error =
            |problem: &str| RuleError { text: text.into(), origin: origin.clone(), problem: problem.into() };
        let (name, specifier) = match text.split_once('(') {
            Some((name, rest)) => {
                let inside = rest.strip_suffix(')').ok_or_else(|| error("lacks its closing parenthesis"))?;
                (name.trim(), Some(inside.trim()))
            }
            None => (text, None),
        };
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_-.*:".contains(c)) {
            return Err(error("should look like `Edit` or `Bash(git status)`"));
        }
        let tools = match TOOL_NAMES.iter().find(|(names, _)| names.contains(&squash(name).as_str())) {
            Some((_, tools)) => Tools::BuiltIn(tools),
            None => Tools::Named(name.to_owned()),
        };
        let specifier = match (specifier, &tools) {
            (Some(""), _) => return Err(error("has nothing between its parentheses")),
            (None, _) => Specifier::Any,
            (Some(path), Tools::BuiltIn([tool, ..]))
                if READ_TOOLS.contains(tool) || EDIT_TOOLS.contains(tool) =>
            {
                PathPattern::check(path).map_err(|why| error(&format!("is not a valid pattern: {why}")))?;
                Specifier::Path(path.to_owned())
            }
            (Some("*"), _) => Specifier::Any,
            (Some(command), Tools::BuiltIn([SHELL_TOOL])) => Specifier::Command(CommandPattern::new(command)),
            (Some(host), Tools::BuiltIn(["web_fetch"])) => {
                let host = host.strip_prefix("domain:").unwrap_or(host);
                let host =
                    host.split_once("://").map_or(host, |(_, rest)| rest).split('/').next().unwrap_or(host);
                Specifier::Host(canonical_host(host.trim_start_matches("*.")))
            }
            (Some(subject), _) => Specifier::Subject(subject.to_owned()),
        };
        Ok(Self { verdict, text: text.to_owned(), origin, tools, specifier })
    }

    /// Denies all writing to exactly that file, in every mode. `None` if a rule cannot spell its name.
    pub(crate) fn deny_editing(path: &std::path::Path, origin: Origin) -> Option<Self> {
        Self::parse(Verdict::Deny, &format!("Edit({})", PathPattern::specifier_for(path)?), origin).ok()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Whether the rule is about this tool, by any of its names.
    pub fn covers(&self, tool: &str) -> bool {
        match &self.tools {
            Tools::BuiltIn(tools) => tools.contains(&tool),
            Tools::Named(name) if name.contains('*') => CommandPattern::wildcard(name, tool),
            // `mcp__server` covers each `mcp__server__tool`.
            Tools::Named(name) if name.starts_with("mcp__") => {
                let is_server = name.matches("__").count() == 1;
                tool.strip_prefix(name)
                    .is_some_and(|rest| rest.is_empty() || (is_server && rest.starts_with("__")))
            }
            Tools::Named(name) => squash(name) == squash(tool),
        }
    }

    pub(crate) fn covers_whole(&self, tool: &str) -> bool {
        matches!(self.specifier, Specifier::Any) && self.covers(tool)
    }

    /// Whether it applies to a call of `tool` about a host, a kind of agent or a skill.
    pub(crate) fn matches_subject(&self, tool: &str, subject: Option<&str>) -> bool {
        self.covers(tool)
            && match (&self.specifier, subject) {
                (Specifier::Any, _) => true,
                (Specifier::Host(domain), Some(host)) => canonical_host(host)
                    .strip_suffix(domain)
                    .is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.')),
                (Specifier::Subject(pattern), Some(subject)) => {
                    CommandPattern::wildcard(&pattern.to_lowercase(), &subject.to_lowercase())
                }
                _ => false,
            }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::DualOutput(file) => {
                write!(f, "no tool may write {}, a file of Dual Output (built in)", file.display())
            }
            origin => write!(f, "{} rule {} from {origin}", self.verdict, self.text),
        }
    }
}

fn squash(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}

fn canonical_host(host: &str) -> String {
    host.trim_end_matches('.').to_lowercase()
}

/// Splits a flag's value at the commas outside parentheses.
pub fn split_rules(list: &str) -> Vec<&str> {
    let mut depth = 0_usize;
    let separates = |c: char| {
        match c {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && depth == 0
    };
    list.split(separates).map(str::trim).filter(|rule| !rule.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(text: &str) -> Rule {
        Rule::parse(Verdict::Allow, text, Origin::Session).unwrap()
    }

    #[test]
    fn names_cover_their_tools() {
        let covered = [
            ("Bash", SHELL_TOOL),
            ("shell(*)", SHELL_TOOL),
            ("Read", "glob"),
            ("edit", "write_file"),
            ("TodoWrite", "todo_write"),
            ("mcp__db", "mcp__db__query"),
            ("mcp__db__*", "mcp__db__query"),
            ("mcp__db__query", "mcp__db__query"),
        ];
        for (text, tool) in covered {
            assert!(rule(text).covers_whole(tool), "{text}");
        }
        let uncovered = [
            ("ReadFile", "glob"),
            ("Write", "edit"),
            ("mcp__db", "mcp__db2__query"),
            ("mcp__db__q", "mcp__db__q__x"),
        ];
        for (text, tool) in uncovered {
            assert!(!rule(text).covers(tool), "{text}");
        }
    }

    #[test]
    fn a_host_includes_its_subdomains() {
        for text in
            ["WebFetch(example.com)", "WebFetch(domain:Example.com)", "WebFetch(https://example.com/)"]
        {
            let matches = |host| rule(text).matches_subject("web_fetch", Some(host));
            assert!(matches("example.com") && matches("docs.EXAMPLE.com."), "{text}");
            assert!(!matches("badexample.com") && !matches("example.com.test"), "{text}");
        }
    }

    #[test]
    fn a_malformed_rule_is_an_error_that_names_its_origin() {
        for text in ["", "Bash(ls", "Bash()", "git status", "Read([a)"] {
            let error = Rule::parse(Verdict::Deny, text, Origin::File("/s.json".into())).unwrap_err();
            assert!(error.to_string().contains("/s.json"), "{text}");
        }
    }

    #[test]
    fn lists_split_outside_parentheses() {
        assert_eq!(split_rules("Bash(echo a,b), Edit,"), ["Bash(echo a,b)", "Edit"]);
    }
}
