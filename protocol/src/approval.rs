//! What a session asks of whoever watches it, and the answers.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ApprovalMode, CallView, FileDiff};

#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    pub id: String,
    /// The call that waits for the answer.
    pub call: CallView,
    pub kind: RequestKind,
}

#[derive(Debug, Clone, PartialEq)]
pub enum RequestKind {
    Approval(Approval),
    Questions(Vec<Question>),
    /// A plan in Markdown. Approving it ends plan mode.
    Plan(String),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Approval {
    /// Why the call does not simply run.
    pub reason: String,
    pub diff: Option<FileDiff>,
    /// What a shell command was seen to do, in words.
    pub effects: Vec<String>,
    /// The rules that "always" would save. Empty when it is not on offer.
    pub rules: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub question: String,
    #[serde(default)]
    pub header: String,
    #[serde(default)]
    pub options: Vec<QuestionOption>,
    #[serde(default)]
    pub multi_select: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuestionOption {
    pub label: String,
    #[serde(default)]
    pub description: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    /// Once. A plan goes ahead in the mode that came before planning.
    Allow,
    /// Once, with other arguments, which deny rules still apply to.
    AllowChanged(Value),
    /// Also saves [`Approval::rules`].
    AllowAlways(RuleScope),
    /// A plan goes ahead in this mode.
    AllowInMode(ApprovalMode),
    /// One reply to each question, in order.
    Replies(Vec<String>),
    /// The model reads the comment and carries on. To end the turn, interrupt it instead.
    Refuse { comment: String },
}

impl Answer {
    pub fn allows(&self) -> bool {
        !matches!(self, Self::Refuse { .. })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RuleScope {
    Session,
    Project,
    User,
}
