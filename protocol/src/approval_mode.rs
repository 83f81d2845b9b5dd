//! How much the agent may do without asking.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Ordered from the least to the most permissive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", try_from = "String")]
pub enum ApprovalMode {
    /// Only what is proved read-only runs.
    Plan,
    /// Edits and other commands need approval.
    Default,
    /// Edits in the workspace run; other commands need approval.
    AutoEdit,
    /// Edits in the workspace run; other commands run in the workspace sandbox.
    #[default]
    Auto,
    /// Everything runs unconfined; only deny rules hold.
    Yolo,
}

impl ApprovalMode {
    pub const ALL: [Self; 5] = [Self::Plan, Self::Default, Self::AutoEdit, Self::Auto, Self::Yolo];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Plan => "plan",
            Self::Default => "default",
            Self::AutoEdit => "auto-edit",
            Self::Auto => "auto",
            Self::Yolo => "yolo",
        }
    }

    /// The mode that follows this one when the user cycles through them.
    pub fn next(self) -> Self {
        Self::ALL[(self as usize + 1) % Self::ALL.len()]
    }
}

impl fmt::Display for ApprovalMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown approval mode {0:?}; use plan, default, auto-edit, auto or yolo")]
pub struct UnknownApprovalMode(String);

impl FromStr for ApprovalMode {
    type Err = UnknownApprovalMode;

    /// Letter case and separators do not matter: older settings say `auto_edit` or `autoEdit`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let letters = |name: &str| name.trim().replace(['-', '_'], "").to_lowercase();
        Self::ALL
            .into_iter()
            .find(|mode| letters(mode.as_str()) == letters(text))
            .ok_or_else(|| UnknownApprovalMode(text.to_owned()))
    }
}

impl TryFrom<String> for ApprovalMode {
    type Error = UnknownApprovalMode;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
