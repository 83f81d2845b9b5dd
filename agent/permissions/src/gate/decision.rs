//! The gate's answers.

use std::fmt;

use inboard_protocol::printable;

use crate::sandbox::Confinement;

#[derive(Clone, Debug)]
pub enum Decision {
    Allow(Confinement),
    /// If the user agrees, the call runs with [`Gate::unconfined`](super::Gate::unconfined).
    Ask(Question),
    Deny(Refusal),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub reason: String,
    /// What the call was found to do, one effect to a line.
    pub effects: Vec<String>,
    /// Allow rules that together let this call pass next time; empty if "always" should not be offered.
    pub always: Vec<String>,
}

/// Displays as the whole explanation, for the model and the user alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The exact command, or the tool and its target.
    pub call: String,
    /// The part that caused it, and what that does.
    pub cause: String,
    /// The rule, and where it came from.
    pub rule: String,
    /// How the user can allow it.
    pub remedy: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { call, cause, rule, remedy } = self;
        f.write_str(&printable(&format!(
            "Refused: {call}\nCause: {cause}\nRule: {rule}\nTo allow it: {remedy}"
        )))
    }
}
