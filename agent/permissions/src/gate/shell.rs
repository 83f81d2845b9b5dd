//! The decision on a shell command, part by part.

use std::path::Path;

use inboard_protocol::ApprovalMode;

use super::judge::{Ground, Judge, Obstacle};
use super::rules::Use;
use super::{Decision, SHELL_TOOL};
use crate::rule::{CommandPattern, Verdict};
use crate::sandbox::SandboxKind;
use crate::shell::{Analysis, Effect, MAX_COMMAND_BYTES, Part, analyze, naming_words};

/// A part of a command, with the allow rules that name it or a wrapper around it.
pub(super) struct Weighed<'a> {
    pub part: &'a Part,
    naming: Vec<&'a CommandPattern>,
    /// Whether all it does is run other parts.
    pub only_wraps: bool,
}

impl Weighed<'_> {
    pub fn is_named(&self) -> bool {
        !self.naming.is_empty()
    }

    pub fn quoted(&self) -> String {
        const MAX_CHARS: usize = 200;
        let shown: String = self.part.text.chars().take(MAX_CHARS).collect();
        format!("`{shown}{}`", if shown.len() < self.part.text.len() { "…" } else { "" })
    }

    /// An allow rule that would name it.
    pub fn rule(&self) -> Option<String> {
        let words = naming_words(&self.part.words)?.join(" ");
        Some(if words.split(' ').next()?.contains('=') {
            format!("Bash({words})")
        } else {
            format!("Bash({words} *)")
        })
    }
}

impl Judge<'_> {
    pub fn shell(mut self, command: &str, directory: &Path, leave_sandbox: bool) -> Decision {
        let anchors = &self.places.anchors;
        let analysis = analyze(command, &anchors.workspace.join(directory), &anchors.home);
        let rules = self.rules.clone();
        let parts = weigh(&analysis, rules.commands(Verdict::Allow).map(|(_, pattern)| pattern).collect());

        let mut call = command.to_owned();
        self.restrict(
            || "it uses the shell".into(),
            |rules, verdict| rules.whole(verdict, SHELL_TOOL).cloned(),
        );
        if let Some(why) = &analysis.unreadable {
            let too_long = command.len() > MAX_COMMAND_BYTES;
            if too_long {
                call = command.chars().take(200).chain(['…']).collect();
            }
            let ground =
                if too_long { Ground::Limit } else { Ground::Always("a command that cannot be read") };
            self.obstacles.push(Obstacle::new(why, ground));
        }
        parts.iter().for_each(|part| self.part(part));

        let confinement = self.confine(&parts, analysis.effect() == Effect::ReadOnly);
        let is_confined =
            confinement.as_ref().is_ok_and(|confinement| confinement.kind() != SandboxKind::None);
        if leave_sandbox && (is_confined || self.mode == ApprovalMode::Plan) {
            self.leave_sandbox(&parts);
        }
        let allowed = confinement.map_err(|obstacle| self.obstacles.push(*obstacle));
        self.conclude(call, analysis.describe())
            .unwrap_or_else(|| Decision::Allow(allowed.unwrap_or_default()))
    }

    fn part(&mut self, weighed: &Weighed) {
        let (part, actor) = (weighed.part, weighed.quoted());
        self.restrict(
            || format!("{actor} matches the rule"),
            |rules, verdict| {
                rules
                    .commands(verdict)
                    .find(|(_, pattern)| pattern.catches(part))
                    .map(|(rule, _)| rule.clone())
            },
        );
        for read in &part.reads {
            self.read(&actor, Use::ShellRead, read);
        }
        let known = self.obstacles.len();
        for write in &part.writes {
            self.write(&actor, Use::ShellWrite, write, weighed.is_named());
        }
        // "Always" for a program that writes is about the program, not about every edit.
        for obstacle in
            self.obstacles[known..].iter_mut().filter(|obstacle| matches!(obstacle.ground, Ground::Mode(_)))
        {
            obstacle.rules = weighed.rule().map_or_else(|| obstacle.rules.clone(), |rule| vec![rule]);
        }
        if let Some(word) = &part.destructive
            && !weighed.naming.iter().any(|pattern| pattern.spells(word))
        {
            let is_plain = |word: &String| !word.contains(['*', ' ', '\'', '"', '\\', '(', ')']);
            let rule = part.words.iter().all(is_plain).then(|| format!("Bash({})", part.words.join(" ")));
            let ground = Ground::Always("a destructive command");
            self.obstacles.push(Obstacle::new(format!("{actor} can destroy work"), ground).lifted_by(rule));
        }
        if !part.is_transparent() {
            self.unknown_effects(weighed, &actor);
        }
    }

    fn unknown_effects(&mut self, weighed: &Weighed, actor: &str) {
        let part = weighed.part;
        let cause = match &part.opaque {
            Some(why) => format!("{actor} is not provably read-only: {why}"),
            None => format!("{actor} writes files that are chosen at run time"),
        };
        if part.unknown_writes {
            self.restrict(
                || cause.clone(),
                |rules, verdict| rules.all_files(verdict, Use::ShellWrite).cloned(),
            );
        }
        let may_run =
            self.grants() >= ApprovalMode::Auto || self.rules.whole(Verdict::Allow, SHELL_TOOL).is_some();
        let may_edit = !part.unknown_writes
            || self.grants() >= ApprovalMode::AutoEdit
            || self.rules.all_files(Verdict::Allow, Use::ShellWrite).is_some();
        if self.mode == ApprovalMode::Plan {
            self.obstacles.push(Obstacle::new(cause, Ground::Plan));
        } else if !(weighed.is_named() || (may_run && may_edit)) {
            let mode = if may_run { ApprovalMode::AutoEdit } else { ApprovalMode::Yolo };
            self.obstacles.push(Obstacle::new(cause, Ground::Mode(mode)).lifted_by(weighed.rule()));
        }
    }

    fn leave_sandbox(&mut self, parts: &[Weighed]) {
        let ground =
            if self.mode == ApprovalMode::Plan { Ground::Plan } else { Ground::Mode(ApprovalMode::Yolo) };
        let obstacle = Obstacle::new("the command asks to leave the sandbox", ground);
        self.obstacles.push(obstacle.lifted_by(self.rules_to_unconfine(parts)));
    }
}

fn weigh<'a>(analysis: &'a Analysis, patterns: Vec<&'a CommandPattern>) -> Vec<Weighed<'a>> {
    let mut weighed: Vec<Weighed> = Vec::with_capacity(analysis.parts.len());
    for part in &analysis.parts {
        let mut naming: Vec<_> = patterns.iter().copied().filter(|pattern| pattern.names(part)).collect();
        if let Some(wrapper) = part.wrapper.map(|index| &mut weighed[index]) {
            wrapper.only_wraps = wrapper.part.is_read_only();
            // `Bash(timeout 9 make)` names make, but `Bash(find *)` does not name whatever find runs.
            // A redirection needs permission to edit, whatever is around it.
            if let Some(program) = part.words.first() {
                let allows_any_code = wrapper.part.opaque.is_some();
                naming.extend(
                    wrapper.naming.iter().filter(|pattern| allows_any_code || pattern.spells(program)),
                );
            }
        }
        weighed.push(Weighed { part, naming, only_wraps: false });
    }
    weighed
}
