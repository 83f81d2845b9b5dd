//! What a [`ChatModel`](crate::ChatModel) streams back.

use serde::{Deserialize, Serialize};

use crate::{ReplyTokens, ToolCall};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChatEvent {
    /// Always first: the request is valid and queued. A refusal comes in its place.
    Accepted,
    /// `done` of the prompt's `total` tokens are known, `cached` of them without reading.
    Prefill {
        done: u32,
        cached: u32,
        total: u32,
    },
    Reasoning(String),
    Text(String),
    /// A call is being written. It follows as `ToolCall` only if it becomes whole.
    ToolCallStarted {
        name: String,
    },
    ToolCall(ToolCall),
    Logprobs(TokenLogprobs),
    /// Always last, unless an error is.
    Finished(Finish),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finish {
    pub reason: FinishReason,
    pub usage: Usage,
    pub timings: Timings,
    /// For [`AssistantMessage::tokens`](crate::AssistantMessage::tokens).
    pub tokens: Option<ReplyTokens>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    EndOfTurn,
    StopString(String),
    ToolCalls,
    /// Out of tokens or context, or the reply ended inside a tool call.
    Length,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Includes `cached_tokens`.
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    /// Includes `reasoning_tokens`.
    pub completion_tokens: u64,
    pub reasoning_tokens: u64,
    pub drafted_tokens: u64,
    pub accepted_drafts: u64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.prompt_tokens += other.prompt_tokens;
        self.cached_tokens += other.cached_tokens;
        self.completion_tokens += other.completion_tokens;
        self.reasoning_tokens += other.reasoning_tokens;
        self.drafted_tokens += other.drafted_tokens;
        self.accepted_drafts += other.accepted_drafts;
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Timings {
    pub queue_ms: f64,
    /// From leaving the queue to the first token.
    pub prefill_ms: f64,
    pub decode_ms: f64,
}

impl std::ops::AddAssign for Timings {
    fn add_assign(&mut self, other: Self) {
        self.queue_ms += other.queue_ms;
        self.prefill_ms += other.prefill_ms;
        self.decode_ms += other.decode_ms;
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TokenLogprobs {
    pub chosen: TokenChoice,
    pub top: Vec<TokenChoice>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TokenChoice {
    pub id: u32,
    /// Not always whole UTF-8 characters.
    pub bytes: Vec<u8>,
    pub logprob: f32,
}
