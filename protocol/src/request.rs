//! What is asked of a [`ChatModel`](crate::ChatModel).

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Message, ToolSpec};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ChatRequest {
    pub input: Input,
    pub sampling: Sampling,
    /// Lowered to the room left in the context.
    pub max_tokens: Option<u32>,
    /// These end the content, never the reasoning, and are not part of the reply.
    pub stop: Vec<String>,
    pub ignore_eos: bool,
    pub tool_choice: ToolChoice,
    /// Ends the reply after its first tool call.
    pub single_tool_call: bool,
    pub response_format: ResponseFormat,
    /// Reports each token's log probability, with this many alternatives.
    pub logprobs: Option<u8>,
    pub priority: Priority,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Chat(Conversation),
    /// A raw prompt, in which control tokens count. The reply is not parsed.
    Text(String),
    Tokens(Vec<u32>),
}

impl Default for Input {
    fn default() -> Self {
        Self::Chat(Conversation::default())
    }
}

/// Everything that decides a chat prompt's tokens.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    /// Leading system messages are joined by a blank line, and the cache keeps a checkpoint after
    /// each: put what never changes in the first.
    pub messages: Vec<Message>,
    pub tools: Vec<ToolSpec>,
    pub thinking: Thinking,
    /// Extra variables for the chat template.
    pub template_options: Map<String, Value>,
    /// Keeps each message as it was first rendered, so that every prompt extends the one before,
    /// also under templates that would drop old reasoning.
    pub append_only: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thinking {
    /// `None` leaves it to the template.
    pub enabled: Option<bool>,
    /// Mapped to the nearest level that the template knows.
    pub effort: Option<Effort>,
    /// Reasoning tokens allowed before the block is closed. Zero skips thinking without changing
    /// the conversation's cached prefix, which `enabled` may do.
    pub budget: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Effort {
    pub const ALL: [Self; 6] = [Self::Minimal, Self::Low, Self::Medium, Self::High, Self::Xhigh, Self::Max];
}

impl std::fmt::Display for Effort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("unknown effort {0:?}; use minimal, low, medium, high, xhigh or max")]
pub struct UnknownEffort(String);

impl std::str::FromStr for Effort {
    type Err = UnknownEffort;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = |effort: &Self| effort.to_string().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(named).ok_or_else(|| UnknownEffort(text.to_owned()))
    }
}

/// Whatever is `None` takes the model's own default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub temperature: Option<f32>,
    /// Zero means no limit.
    pub top_k: Option<u32>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
    pub repetition_penalty: Option<f32>,
    pub seed: Option<u64>,
    pub logit_bias: Vec<(u32, f32)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolChoice {
    #[default]
    Auto,
    /// The tools stay in the prompt, which keeps the cache, but none can be called.
    None,
    Required,
    Named(String),
}

/// Constrains the content, never the reasoning.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResponseFormat {
    #[default]
    Text,
    JsonObject,
    JsonSchema(Value),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    #[default]
    Interactive,
    /// Runs only while nothing else wants the device.
    Background,
}
