//! What one Inboard tells another that OpenAI's format cannot say.

use inboard_protocol::{Priority, Thinking};
use serde::{Deserialize, Serialize};

/// Travels as JSON in a header, which no other server objects to, as some do to unknown fields.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Hints {
    pub append_only: bool,
    pub priority: Priority,
    pub thinking: Thinking,
    /// The byte lengths of the system messages that were joined into the first message.
    pub system_parts: Vec<usize>,
}

impl Hints {
    pub const HEADER: &str = "inboard-hints";
    pub const SYSTEM_SEPARATOR: &str = "\n\n";
}
