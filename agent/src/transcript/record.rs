//! The lines of a transcript. Every later release must read what is written here: add fields with
//! defaults, and raise [`VERSION`] for anything that an earlier release would misread.

use inboard_protocol::{AssistantMessage, Effort, Message, ToolCall, Usage};
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Header {
        version: u32,
        cwd: String,
        created: jiff::Timestamp,
    },
    Opening(Opening),
    Told {
        topic: String,
        text: String,
    },
    Entry(Entry),
    Usage(Usage),
    /// The conversation goes back to just before the prompt with this number.
    Rewind {
        prompt: usize,
    },
    /// The conversation becomes its first `keep` entries, followed by these.
    Replace {
        keep: usize,
        entries: Vec<Entry>,
    },
}

/// What follows the fixed prompt. It never changes, so neither does the cached prefix.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub context: String,
    /// How many of its bytes other conversations are likely to start with too.
    #[serde(default)]
    pub shared: usize,
    /// Some templates write this into their first line.
    pub effort: Effort,
}

impl Opening {
    /// What joins system messages.
    const SEPARATOR: &str = "\n\n";

    pub fn new(shared: &[String], own: &[String], effort: Effort) -> Self {
        let context = [shared, own].concat().join(Self::SEPARATOR);
        Self { context, shared: shared.join(Self::SEPARATOR).len(), effort }
    }

    /// As system messages, between which the engine keeps a checkpoint. Either may be empty.
    pub fn parts(&self) -> [&str; 2] {
        let split = self.context.split_at_checked(self.shared).filter(|_| self.shared > 0);
        let parts = split.and_then(|(shared, own)| Some([shared, own.strip_prefix(Self::SEPARATOR)?]));
        parts.unwrap_or([&self.context, ""])
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    Prompt {
        /// What the model reads.
        content: String,
        /// What the user wrote, where that differs.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        typed: Option<String>,
    },
    /// From the program, in the user's place.
    Note {
        content: String,
    },
    Reply(AssistantMessage),
    ToolResult {
        call_id: String,
        content: String,
        is_error: bool,
    },
}

impl Entry {
    pub fn into_message(self) -> Message {
        match self {
            Self::Prompt { content, .. } | Self::Note { content } => Message::User { content },
            Self::Reply(reply) => Message::Assistant(reply),
            Self::ToolResult { call_id, content, .. } => Message::Tool { call_id, content },
        }
    }

    pub fn is_prompt(&self) -> bool {
        matches!(self, Self::Prompt { .. })
    }

    /// How much there is for the model to read.
    pub fn text_bytes(&self) -> usize {
        match self {
            Self::Prompt { content, .. } | Self::Note { content } | Self::ToolResult { content, .. } => {
                content.len()
            }
            Self::Reply(reply) => {
                let calls =
                    reply.tool_calls.iter().map(|call| call.name.len() + call.arguments.to_string().len());
                reply.reasoning.len() + reply.content.len() + calls.sum::<usize>()
            }
        }
    }

    pub(super) fn call_id(&self) -> Option<&str> {
        match self {
            Self::ToolResult { call_id, .. } => Some(call_id),
            _ => None,
        }
    }

    pub(super) fn answers(&self, call: &ToolCall) -> bool {
        self.call_id() == Some(&call.id)
    }
}
