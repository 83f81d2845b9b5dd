//! Chooses the sandbox for a command, and what it hides and guards.

use std::path::PathBuf;

use inboard_protocol::ApprovalMode;

use super::judge::{Ground, Judge, Obstacle};
use super::rules::Use;
use super::shell::Weighed;
use crate::paths::{is_within, resolve};
use crate::rule::Verdict;
use crate::sandbox::{Confinement, Level, Policy};
use crate::shell::{Access, Part, Reach, Repository};

/// What they mount would vanish with a namespace.
const MOUNTING: [&str; 5] = ["mount", "umount", "fusermount", "fusermount3", "sshfs"];
/// They are setuid, or start a helper that is, which does nothing in a user namespace or under Landlock.
const ELEVATING: [&str; 8] = ["sudo", "doas", "su", "pkexec", "crontab", "podman", "buildah", "snap"];

impl Weighed<'_> {
    /// Whether it runs code that nobody has vouched for.
    fn needs_sandbox(&self) -> bool {
        !self.is_named() && runs_unknown_code(self.part)
    }

    fn is_program(&self) -> bool {
        !self.part.words.is_empty() && !self.only_wraps
    }
}

impl Judge<'_> {
    /// The confinement in which the command may run unasked, if nothing else stands in its way.
    pub fn confine(&self, parts: &[Weighed], read_only: bool) -> Result<Confinement, Box<Obstacle>> {
        if self.mode == ApprovalMode::Yolo {
            return self.confine_yolo(parts, read_only);
        }
        let exposing = parts.iter().find(|weighed| weighed.part.reads.iter().any(|read| self.exposes(read)));
        let unvetted = parts.iter().find(|weighed| weighed.needs_sandbox());
        let may_expose = exposing.or(parts.iter().find(|weighed| weighed.part.unknown_reads));
        let lacking = |weighed: &Weighed, what: &str, why: String| {
            let obstacle = Obstacle::new(format!("{} {what}", weighed.quoted()), Ground::NoSandbox(why));
            Box::new(obstacle.lifted_by(self.rules_to_unconfine(parts)))
        };
        const EXPOSES: &str = "may read credentials or files that a rule restricts";

        if self.mode != ApprovalMode::Plan
            && is_vouched_for(parts)
            && unvetted.is_none()
            && may_expose.is_none()
        {
            return Ok(self.unconfined(parts.iter().map(|weighed| weighed.part)));
        }
        let landlock = self.sandboxes.read_only();
        if read_only {
            return match (landlock, exposing) {
                (Ok(()), _) => Ok(self.sandbox(Level::ReadOnly, parts)),
                (Err(why), Some(weighed)) => Err(lacking(weighed, EXPOSES, why)),
                (Err(_), None) => Ok(self.sandbox(Level::Environment, parts)),
            };
        }
        let writable = self.writable();
        let mut writes =
            parts.iter().flat_map(|weighed| weighed.part.writes.iter().map(move |write| (weighed, write)));
        let beyond = writes.find(|(_, write)| !is_within(&write.path, &writable) || self.is_guarded(write));
        let too_wide = self.places.is_too_wide(&self.places.anchors.workspace);
        let Some(culprit) = unvetted.or(may_expose) else {
            // Every effect is known and permitted. A sandbox only insures against a mistake in the analysis.
            let level = match landlock {
                Ok(()) if beyond.is_none() && !too_wide && self.sandboxes.workspace().is_ok() => {
                    Level::Workspace
                }
                Ok(()) if beyond.is_none() => Level::KnownWrites,
                _ => Level::Environment,
            };
            return Ok(self.sandbox(level, parts));
        };
        let what = if unvetted.is_some() { "runs code whose effects are not known" } else { EXPOSES };
        if let Some((_, write)) = beyond {
            let why = format!("the sandbox would keep the command from writing {}", write.path.display());
            return Err(lacking(culprit, what, why));
        }
        let no_edits = self.rules.with(Verdict::Deny).any(|rule| rule.covers_whole("edit"));
        let (level, available) = if too_wide || no_edits {
            (Level::ReadOnly, landlock)
        } else {
            (Level::Workspace, self.sandboxes.workspace())
        };
        available.map(|()| self.sandbox(level, parts)).map_err(|why| lacking(culprit, what, why))
    }

    /// Deny rules hold in yolo mode too. A search through a denied file is kept from it by the sandbox.
    fn confine_yolo(&self, parts: &[Weighed], read_only: bool) -> Result<Confinement, Box<Obstacle>> {
        let mut reads =
            parts.iter().flat_map(|weighed| weighed.part.reads.iter().map(move |read| (weighed, read)));
        let denied = reads.find_map(|(weighed, read)| {
            Some((weighed, read, self.rules.enclosed(Verdict::Deny, Use::ShellRead, read)?))
        });
        match denied {
            None => Ok(self.unconfined(parts.iter().map(|weighed| weighed.part))),
            Some(_) if read_only && self.sandboxes.read_only().is_ok() => {
                Ok(self.sandbox(Level::ReadOnly, parts))
            }
            Some((weighed, read, rule)) => {
                let cause = format!("{} reads everything in {}", weighed.quoted(), read.path.display());
                Err(Box::new(Obstacle::new(cause, Ground::Rule(rule.clone()))))
            }
        }
    }

    /// Outside the sandboxes, a command is still kept from the files of Dual Output.
    pub fn unconfined<'a>(&self, mut parts: impl Iterator<Item = &'a Part> + Clone) -> Confinement {
        let sealed = &self.places.sealed;
        if sealed.is_empty() || needs_true_machine(parts.clone()) {
            return Confinement::none();
        }
        let level = match self.sandboxes.seal() {
            Ok(()) => Level::Seal,
            // A fence gets in a command's way, so it is kept for those that could approve themselves.
            Err(_) if self.places.steered && parts.any(runs_unknown_code) => Level::Fence,
            Err(_) => return Confinement::none(),
        };
        self.sandboxes.confinement(level, Policy { guarded: sealed.clone(), ..Policy::default() })
    }

    /// The allow rules with which the command would run unconfined; none if rules cannot bring that about.
    pub fn rules_to_unconfine(&self, parts: &[Weighed]) -> Vec<String> {
        if parts
            .iter()
            .any(|weighed| weighed.part.unknown_reads || weighed.part.reads.iter().any(|r| self.exposes(r)))
        {
            return Vec::new();
        }
        let acts = |weighed: &Weighed| {
            weighed.needs_sandbox() || (weighed.is_program() && !weighed.part.is_read_only())
        };
        let any_acts = parts.iter().any(acts);
        let to_name =
            parts.iter().filter(|weighed| if any_acts { acts(weighed) } else { weighed.is_program() });
        to_name
            .filter(|weighed| !weighed.is_named())
            .map(Weighed::rule)
            .collect::<Option<_>>()
            .unwrap_or_default()
    }

    /// Whether a read of a whole folder takes in something that only a sandbox would keep from it.
    fn exposes(&self, read: &Access) -> bool {
        let restricted = |verdict| self.rules.enclosed(verdict, Use::ShellRead, read).is_some();
        self.places.encloses_secret(read) || restricted(Verdict::Deny) || restricted(Verdict::Ask)
    }

    /// The roots, and the folders that an `Edit` rule allows as a whole.
    fn writable(&self) -> Vec<PathBuf> {
        let allowed =
            self.rules.paths(Verdict::Allow, Use::ShellWrite).filter(|(_, pattern)| pattern.is_literal());
        let folders = allowed.map(|(_, pattern)| &pattern.base).filter(|base| base.is_dir());
        let extra =
            self.places.roots[1..].iter().chain(folders).filter(|folder| !self.places.is_too_wide(folder));
        self.places.roots[..1].iter().chain(extra).cloned().collect()
    }

    fn sandbox(&self, level: Level, parts: &[Weighed]) -> Confinement {
        let roots = &self.places.roots;
        let mut policy = Policy::default();
        if level != Level::Environment {
            policy.hidden =
                self.rules.restricted_paths(Use::ShellRead, roots).iter().map(|path| resolve(path)).collect();
            policy.hidden.extend(self.places.secrets().iter().cloned());
            // The command runs only if each credential that it names is expressly allowed.
            let reads = parts.iter().flat_map(|weighed| &weighed.part.reads).map(|read| &read.path);
            policy.revealed = reads.filter(|path| self.places.is_secret(path)).cloned().collect();
        }
        if matches!(level, Level::KnownWrites | Level::Workspace) {
            policy.writable = self.writable();
        }
        if level == Level::Workspace {
            policy.guarded = self.guarded().to_vec();
            policy.guarded.extend(self.rules.restricted_paths(Use::ShellWrite, roots));
            // This file would make git take its configuration and hooks from another folder.
            let redirections = roots.iter().map(|root| Repository::around(root).git_dir.join("commondir"));
            policy.swept = redirections.filter(|file| is_within(file, &policy.writable)).collect();
        }
        self.sandboxes.confinement(level, policy)
    }
}

/// Git runs hooks when it changes a repository.
fn runs_unknown_code(part: &Part) -> bool {
    !part.is_transparent() || part.writes.iter().any(|write| write.reach == Reach::Repository)
}

/// Whether a program would fail in a namespace or a fence, and no unknown code would get out beside it.
fn needs_true_machine<'a>(parts: impl Iterator<Item = &'a Part>) -> bool {
    let is_root = rustix::process::geteuid().is_root();
    let mut needs: Vec<bool> = Vec::new();
    for part in parts {
        let program = part.words.first().and_then(|word| word.rsplit('/').next()).unwrap_or_default();
        let needed = MOUNTING.contains(&program)
            || (ELEVATING.contains(&program) && !is_root)
            || part.wrapper.is_some_and(|wrapper| needs[wrapper]);
        if !needed && !part.is_transparent() {
            return false;
        }
        needs.push(needed);
    }
    needs.contains(&true)
}

/// Whether allow rules name what the command is for: a program that acts, or else every program.
fn is_vouched_for(parts: &[Weighed]) -> bool {
    let mut programs = parts.iter().filter(|weighed| weighed.is_program()).peekable();
    parts.iter().any(|weighed| weighed.is_named() && !weighed.part.is_read_only())
        || (programs.peek().is_some() && programs.all(Weighed::is_named))
}
