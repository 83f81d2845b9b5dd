//! One decision in the making: what stands in a call's way, and what follows from that.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use inboard_protocol::{ApprovalMode, printable};

use super::places::Places;
use super::rules::{Rules, Use};
use super::{Action, Decision, Question, Refusal, Shared};
use crate::rule::{Origin, PathPattern, Rule, Verdict};
use crate::sandbox::{Confinement, Sandboxes};
use crate::shell::{Access, Reach};

/// Why a call cannot simply run.
#[derive(Clone)]
pub(super) enum Ground {
    Rule(Rule),
    /// Plan mode changes nothing.
    Plan,
    /// The mode does not grant it; this other one would.
    Mode(ApprovalMode),
    /// Outside yolo mode this always needs the user's word.
    Always(&'static str),
    /// It may run only in a sandbox, which is missing for this reason.
    NoSandbox(String),
    /// No shell could run it.
    Limit,
}

pub(super) struct Obstacle {
    /// The part concerned and what it does.
    pub cause: String,
    pub ground: Ground,
    /// Allow rules that would remove it.
    pub rules: Vec<String>,
}

impl Obstacle {
    pub fn new(cause: impl Into<String>, ground: Ground) -> Self {
        Self { cause: cause.into(), ground, rules: Vec::new() }
    }

    pub fn lifted_by(self, rules: impl IntoIterator<Item = String>) -> Self {
        Self { rules: rules.into_iter().collect(), ..self }
    }

    fn forbids(&self) -> bool {
        match &self.ground {
            Ground::Rule(rule) => rule.verdict() == Verdict::Deny,
            ground => matches!(ground, Ground::Plan | Ground::Limit),
        }
    }
}

pub(super) struct Judge<'a> {
    pub places: &'a Places,
    pub sandboxes: &'a Sandboxes,
    pub rules: Rules,
    pub mode: ApprovalMode,
    headless: bool,
    guarded: OnceCell<Vec<PathBuf>>,
    pub obstacles: Vec<Obstacle>,
}

impl<'a> Judge<'a> {
    pub fn new(shared: &'a Shared, rules: Rules, mode: ApprovalMode) -> Self {
        let Shared { places, sandboxes, headless, .. } = shared;
        Self {
            places,
            sandboxes,
            rules,
            mode,
            headless: *headless,
            guarded: OnceCell::new(),
            obstacles: Vec::new(),
        }
    }

    pub fn decide(mut self, tool: &str, action: &Action) -> Decision {
        let target = match action {
            Action::Shell { command, directory, leave_sandbox } => {
                return self.shell(command, directory, *leave_sandbox);
            }
            Action::Read { path } => {
                let access = Access::new(&self.places.anchors.workspace.join(path), Reach::File);
                self.read("it", Use::Tool(tool), &access);
                if self.mode < ApprovalMode::AutoEdit
                    && !self.places.is_readable(&access.path)
                    && !self.rules.allow(Use::Tool(tool), &access.path)
                {
                    let cause = format!("it reads {}, outside the workspace", access.path.display());
                    let rule = path_rule("Read", &access.path);
                    self.obstacles
                        .push(Obstacle::new(cause, Ground::Mode(ApprovalMode::AutoEdit)).lifted_by(rule));
                }
                path.display().to_string()
            }
            Action::Edit { path } => {
                let access = Access::new(&self.places.anchors.workspace.join(path), Reach::File);
                self.write("it", Use::Tool(tool), &access, false);
                path.display().to_string()
            }
            Action::Fetch { host } => {
                self.other(
                    tool,
                    Some(host),
                    &format!("it connects to {host}"),
                    Some(format!("WebFetch({host})")),
                );
                host.clone()
            }
            Action::Internal { subject } => {
                self.other(tool, subject.as_deref(), &format!("it uses {tool}"), None);
                subject.clone().unwrap_or_default()
            }
            Action::External { trusted } => {
                let cause = "it calls a tool of an MCP server, whose effects are not known";
                self.other(tool, None, cause, (!trusted).then(|| tool.to_owned()));
                if self.mode == ApprovalMode::Plan {
                    self.obstacles.push(Obstacle::new(cause, Ground::Plan));
                }
                String::new()
            }
        };
        let call = format!("{tool} {target}").trim_end().to_owned();
        self.conclude(call, Vec::new()).unwrap_or(Decision::Allow(Confinement::none()))
    }

    /// `needed` is the allow rule without which the call must be approved.
    fn other(&mut self, tool: &str, subject: Option<&str>, cause: &str, needed: Option<String>) {
        let matching =
            |rules: &Rules, verdict| rules.with(verdict).find(|r| r.matches_subject(tool, subject)).cloned();
        self.restrict(|| cause.to_owned(), matching);
        if needed.is_some() && matching(&self.rules, Verdict::Allow).is_none() {
            self.obstacles.push(Obstacle::new(cause, Ground::Mode(ApprovalMode::Yolo)).lifted_by(needed));
        }
    }

    /// Notes the deny rule, or else the ask rule, that `find` finds.
    pub fn restrict(&mut self, cause: impl Fn() -> String, find: impl Fn(&Rules, Verdict) -> Option<Rule>) {
        if let Some(rule) = find(&self.rules, Verdict::Deny).or_else(|| find(&self.rules, Verdict::Ask)) {
            self.obstacles.push(Obstacle::new(cause(), Ground::Rule(rule)));
        }
    }

    /// What the mode grants unasked. With nobody watching, `auto` grants nothing by itself.
    pub fn grants(&self) -> ApprovalMode {
        if self.headless && self.mode == ApprovalMode::Auto { ApprovalMode::Default } else { self.mode }
    }

    pub fn guarded(&self) -> &[PathBuf] {
        self.guarded.get_or_init(|| self.places.guarded())
    }

    pub fn is_guarded(&self, access: &Access) -> bool {
        access.reach != Reach::Repository
            && (access.spellings().into_iter().any(|path| self.places.is_guarded(path, self.guarded()))
                || self.guarded().iter().any(|guarded| access.encloses(guarded) && guarded.exists()))
    }

    pub fn read(&mut self, actor: &str, by: Use, access: &Access) {
        let cause = || format!("{actor} reads {}", access.path.display());
        self.restrict(cause, |rules, verdict| rules.restricting(verdict, by, access).cloned());
        let is_secret = |path: &Path| self.places.is_secret(path);
        if access.spellings().into_iter().any(is_secret)
            && !self.rules.allow_expressly(by, &access.path, is_secret)
        {
            let rule = path_rule("Read", &access.path);
            self.obstacles
                .push(Obstacle::new(cause(), Ground::Always("reading credentials")).lifted_by(rule));
        }
    }

    /// `named`: an allow rule names the program that writes, which stands in for permission to edit.
    pub fn write(&mut self, actor: &str, by: Use, access: &Access, named: bool) {
        let cause = || format!("{actor} writes {}", access.path.display());
        self.restrict(cause, |rules, verdict| {
            rules.restricting(verdict, by, access).or_else(|| rules.enclosed(verdict, by, access)).cloned()
        });
        let is_sensitive =
            |path: &Path| self.places.is_secret(path) || self.places.is_guarded(path, self.guarded());
        let exact_rule = path_rule("Edit", &access.path);
        let in_workspace = self.places.in_workspace(&access.path);
        let obstacle = if self.mode == ApprovalMode::Plan {
            Obstacle::new(cause(), Ground::Plan)
        } else if self.is_guarded(access)
            || self.places.is_secret(&access.path)
            || self.places.encloses_secret(access)
        {
            if self.rules.allow_expressly(by, &access.path, is_sensitive) {
                return;
            }
            let ground = Ground::Always("changing credentials, settings, start-up files or git's own files");
            Obstacle::new(cause(), ground).lifted_by(exact_rule.filter(|_| is_sensitive(&access.path)))
        } else if named
            || self.rules.allow(by, &access.path)
            || (in_workspace && self.grants() >= ApprovalMode::AutoEdit)
        {
            return;
        } else if in_workspace {
            let root = self.places.roots.iter().find(|root| access.path.starts_with(root));
            let rule = root.and_then(|root| path_rule("Edit", root));
            Obstacle::new(cause(), Ground::Mode(ApprovalMode::AutoEdit)).lifted_by(rule)
        } else {
            let cause = format!("{}, outside the workspace", cause());
            Obstacle::new(cause, Ground::Mode(ApprovalMode::Yolo)).lifted_by(exact_rule)
        };
        self.obstacles.push(obstacle);
    }

    /// The question or refusal that the obstacles amount to; `None` if the call may run.
    pub fn conclude(&mut self, call: String, effects: Vec<String>) -> Option<Decision> {
        if self.mode == ApprovalMode::Yolo {
            self.obstacles.retain(Obstacle::forbids);
        }
        // Lead with what is hardest to lift.
        self.obstacles.sort_by_key(|obstacle| match &obstacle.ground {
            Ground::Rule(_) if obstacle.forbids() => 0,
            Ground::Plan | Ground::Limit => 1,
            Ground::Rule(_) => 2,
            Ground::Always(_) => 3,
            Ground::NoSandbox(_) | Ground::Mode(_) => 4,
        });
        let first = self.obstacles.first()?;
        let mut rules: Vec<String> = Vec::new();
        if self.obstacles.iter().all(|obstacle| !obstacle.rules.is_empty()) {
            rules.extend(self.obstacles.iter().flat_map(|obstacle| obstacle.rules.iter().cloned()));
            rules.sort();
            rules.dedup();
        }
        let rule = self.describe(&first.ground);
        if first.forbids() || self.headless {
            let remedy = self.remedy(first, &rules);
            return Some(Decision::Deny(Refusal { call, cause: first.cause.clone(), rule, remedy }));
        }
        // One key press should not hand over credentials or `rm -r` for good.
        if self.obstacles.iter().any(|obstacle| matches!(obstacle.ground, Ground::Always(_))) {
            rules.clear();
        }
        let effects = effects.iter().map(|effect| printable(effect).into_owned()).collect();
        Some(Decision::Ask(Question {
            reason: printable(&format!("{}; {rule}", first.cause)).into_owned(),
            effects,
            always: rules,
        }))
    }

    fn describe(&self, ground: &Ground) -> String {
        const MODE_ORIGIN: &str =
            "the mode comes from --approval-mode or tools.approvalMode, and is auto by default";
        let rule = match ground {
            Ground::Rule(rule) => rule.to_string(),
            Ground::Limit => return "the kernel's limit on the length of an argument".into(),
            Ground::Plan => return format!("plan mode changes nothing ({MODE_ORIGIN})"),
            Ground::Mode(_) if self.headless => {
                return format!(
                    "{} mode does not grant this when nobody can be asked ({MODE_ORIGIN})",
                    self.mode
                );
            }
            Ground::Mode(_) => format!("{} mode asks first", self.mode),
            Ground::Always(what) => format!("{what} always needs the user's word (built in)"),
            Ground::NoSandbox(why) => format!("that runs unasked only in a sandbox (built in), but {why}"),
        };
        let needs_answer = !matches!(ground, Ground::Rule(rule) if rule.verdict() == Verdict::Deny);
        if self.headless && needs_answer {
            format!("{rule}, and nobody can be asked in this run")
        } else {
            rule
        }
    }

    fn remedy(&self, first: &Obstacle, rules: &[String]) -> String {
        match &first.ground {
            Ground::Rule(rule) if matches!(rule.origin(), Origin::DualOutput(_)) => {
                return "use another file; the user can also restart with another --input-file or --json-file".into();
            }
            Ground::Rule(rule) => {
                return format!("the user can remove {} from {}", rule.text(), rule.origin());
            }
            Ground::Plan => return "the user can approve the plan, or choose another approval mode".into(),
            Ground::Limit => return "write the text to a file, and use a shorter command".into(),
            _ => {}
        }
        let modes = self.obstacles.iter().map(|obstacle| match obstacle.ground {
            Ground::Mode(mode) => mode,
            _ => ApprovalMode::Yolo,
        });
        let mode = format!("--approval-mode {}", modes.max().unwrap_or(ApprovalMode::Yolo));
        if rules.is_empty() {
            return format!("the user can run it interactively, or pass {mode}");
        }
        let rules = rules.join(",").replace('\'', r"'\''");
        format!("the user can pass --allowed-tools '{rules}' (or add that to permissions.allow), or {mode}")
    }
}

fn path_rule(tool: &str, path: &Path) -> Option<String> {
    Some(format!("{tool}({})", PathPattern::specifier_for(path)?))
}
