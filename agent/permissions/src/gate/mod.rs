//! The one gate that every tool call passes: deny rules, then ask rules, then allow rules, then the mode.

mod confine;
mod decision;
mod filter;
mod judge;
mod places;
mod rules;
mod shell;

use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use inboard_protocol::ApprovalMode;

pub use decision::{Decision, Question, Refusal};
pub use filter::ReadFilter;
use judge::Judge;
use places::Places;
use rules::{Rules, Use};

use crate::paths;
use crate::rule::{Origin, PathPattern, Rule, Verdict};
use crate::sandbox::{Confinement, Sandboxes};
use crate::shell::{Analysis, Effect, analyze};

pub const SHELL_TOOL: &str = "run_shell_command";

/// What a tool call would do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Shell {
        command: String,
        directory: PathBuf,
        /// The model asks to run the command unconfined.
        leave_sandbox: bool,
    },
    /// Reads a file, or searches or lists a folder.
    Read {
        path: PathBuf,
    },
    Edit {
        path: PathBuf,
    },
    Fetch {
        host: String,
    },
    /// Touches nothing itself. The subject is what a rule may name: a kind of agent, or a skill.
    Internal {
        subject: Option<String>,
    },
    /// A tool of an MCP server.
    External {
        trusted: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub struct GateConfig {
    pub workspace: PathBuf,
    /// What `/x` in a rule is relative to; the workspace if `None`.
    pub project_root: Option<PathBuf>,
    /// Folders that count as part of the workspace.
    pub extra_roots: Vec<PathBuf>,
    /// Folders of our own that may be read without asking.
    pub readable: Vec<PathBuf>,
    pub home: PathBuf,
    /// Paths that only the user's word lets a tool write, besides git's and the agents' project settings.
    pub guarded: Vec<PathBuf>,
    /// The files of Dual Output, which no tool may write on anybody's word.
    pub sealed: Vec<PathBuf>,
    /// One of those takes input, so that whoever writes it can approve calls.
    pub steered: bool,
    /// Paths that only the user's word lets a tool read, besides the usual credentials.
    pub secrets: Vec<PathBuf>,
    pub mode: ApprovalMode,
    pub rules: Vec<Rule>,
    /// Nobody can be asked, so a call that needs approval is refused.
    pub headless: bool,
}

/// What a gate shares with those of its sub-agents.
struct Shared {
    places: Arc<Places>,
    rules: RwLock<Rules>,
    sandboxes: Sandboxes,
    headless: bool,
}

pub struct Gate {
    shared: Arc<Shared>,
    mode: Arc<RwLock<ApprovalMode>>,
    /// The modes of the gates above this one, which it never exceeds.
    ceilings: Vec<Arc<RwLock<ApprovalMode>>>,
}

impl Gate {
    pub fn new(config: GateConfig) -> Self {
        let shared = Shared {
            places: Arc::new(Places::new(&config)),
            rules: RwLock::default(),
            sandboxes: Sandboxes::default(),
            headless: config.headless,
        };
        let gate =
            Self { shared: Arc::new(shared), mode: Arc::new(RwLock::new(config.mode)), ceilings: Vec::new() };
        let sealed = gate.shared.places.sealed.iter();
        let denials = sealed.filter_map(|path| Rule::deny_editing(path, Origin::DualOutput(path.clone())));
        denials.chain(config.rules).for_each(|rule| gate.add_rule(rule));
        gate
    }

    /// The files of Dual Output.
    pub fn sealed(&self) -> &[PathBuf] {
        &self.shared.places.sealed
    }

    /// `tool` is the name by which the model calls it.
    pub fn decide(&self, tool: &str, action: &Action) -> Decision {
        Judge::new(&self.shared, self.rule_set(), self.mode()).decide(tool, action)
    }

    /// How a call runs once the user or a hook has approved it.
    pub fn unconfined(&self, action: &Action) -> Confinement {
        let Action::Shell { command, directory, .. } = action else { return Confinement::none() };
        let anchors = &self.shared.places.anchors;
        let analysis = analyze(command, &anchors.workspace.join(directory), &anchors.home);
        Judge::new(&self.shared, self.rule_set(), self.mode()).unconfined(analysis.parts.iter())
    }

    /// Whether the call changes nothing, and so may run beside others.
    pub fn is_read_only(&self, action: &Action) -> bool {
        match action {
            Action::Shell { command, directory, .. } => {
                analyze(command, directory, &self.shared.places.anchors.home).effect() == Effect::ReadOnly
            }
            Action::Read { .. } | Action::Fetch { .. } => true,
            Action::Edit { .. } | Action::Internal { .. } | Action::External { .. } => false,
        }
    }

    /// Whether the tool is denied as a whole, so that the model need not be told of it.
    pub fn hides(&self, tool: &str) -> bool {
        self.rule_set().whole(Verdict::Deny, tool).is_some()
    }

    /// The deny rule whose path covers this read or edit. A rule about a whole tool does not count.
    pub fn denying_path_rule(&self, action: &Action) -> Option<String> {
        let (by, path) = match action {
            Action::Read { path } => (Use::ShellRead, path),
            Action::Edit { path } => (Use::ShellWrite, path),
            _ => return None,
        };
        let rules = self.rule_set();
        let covers = |pattern: &PathPattern| pattern.matches(path) || pattern.matches(&paths::resolve(path));
        let found = rules.paths(Verdict::Deny, by).find(|(_, pattern)| covers(pattern));
        found.map(|(rule, _)| rule.text().to_owned())
    }

    /// Tells a search which of the files it meets it must pass over.
    pub fn read_filter(&self, tool: &str) -> ReadFilter {
        ReadFilter::new(&self.rule_set(), &self.shared.places, tool, self.mode())
    }

    pub fn mode(&self) -> ApprovalMode {
        let read = |mode: &Arc<RwLock<ApprovalMode>>| *mode.read().unwrap_or_else(PoisonError::into_inner);
        self.ceilings.iter().map(read).fold(read(&self.mode), Ord::min)
    }

    pub fn set_mode(&self, mode: ApprovalMode) {
        *self.mode.write().unwrap_or_else(PoisonError::into_inner) = mode;
    }

    pub fn add_rule(&self, rule: Rule) {
        self.shared
            .rules
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .add(rule, &self.shared.places.anchors);
    }

    pub fn rules(&self) -> Vec<Rule> {
        self.rule_set().all().cloned().collect()
    }

    /// The allow rules that name a part of the command, or else the shell as a whole if the command needs that.
    pub fn rules_naming(&self, analysis: &Analysis) -> Vec<Rule> {
        let rules = self.rule_set();
        let naming = rules
            .commands(Verdict::Allow)
            .filter(|(_, pattern)| analysis.parts.iter().any(|part| pattern.names(part)));
        let mut found: Vec<Rule> = naming.map(|(rule, _)| rule.clone()).collect();
        if found.is_empty() && analysis.has_unknown_writes() {
            found.extend(rules.whole(Verdict::Allow, SHELL_TOOL).cloned());
        }
        found
    }

    /// A gate for a sub-agent. It shares the rules, and its mode never exceeds this gate's, even if that changes.
    pub fn narrowed(&self, mode: ApprovalMode) -> Self {
        let ceilings = self.ceilings.iter().chain([&self.mode]).cloned().collect();
        Self { shared: Arc::clone(&self.shared), mode: Arc::new(RwLock::new(mode)), ceilings }
    }

    fn rule_set(&self) -> Rules {
        self.shared.rules.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
