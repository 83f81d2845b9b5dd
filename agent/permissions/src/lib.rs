//! Decides what a tool call may do, and has the kernel hold a command to it.
//!
//! The [`Gate`] weighs an [`Action`] against [`Rule`]s and the approval mode. A shell command is first
//! [`analyze`]d into its effects, and an allowed one comes with the [`Confinement`] to run it in.

mod gate;
mod paths;
mod rule;
mod sandbox;
mod shell;
mod trust;

pub use gate::{Action, Decision, Gate, GateConfig, Question, ReadFilter, Refusal, SHELL_TOOL};
pub use rule::{Origin, Rule, RuleError, Verdict, split_rules};
pub use sandbox::{Confinement, SandboxError, SandboxGuard, SandboxKind, SandboxSupport, probe_sandboxes};
pub use shell::{Analysis, Effect, analyze};
pub use trust::{Trust, TrustError, TrustStore};
