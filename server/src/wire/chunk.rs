//! The parts of a reply.

use inboard_protocol::{Timings, TokenChoice, TokenLogprobs, Usage};
use serde::{Deserialize, Serialize};

use crate::LOWEST_LOGPROB;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WireUsage {
    prompt_tokens: u64,
    completion_tokens: u64,
    total_tokens: u64,
    prompt_tokens_details: Option<PromptDetails>,
    completion_tokens_details: Option<CompletionDetails>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct PromptDetails {
    cached_tokens: Option<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct CompletionDetails {
    reasoning_tokens: Option<u64>,
}

impl From<Usage> for WireUsage {
    fn from(usage: Usage) -> Self {
        Self {
            prompt_tokens: usage.prompt_tokens,
            completion_tokens: usage.completion_tokens,
            total_tokens: usage.prompt_tokens + usage.completion_tokens,
            prompt_tokens_details: Some(PromptDetails { cached_tokens: Some(usage.cached_tokens) }),
            completion_tokens_details: Some(CompletionDetails {
                reasoning_tokens: Some(usage.reasoning_tokens),
            }),
        }
    }
}

impl From<WireUsage> for Usage {
    fn from(usage: WireUsage) -> Self {
        Self {
            prompt_tokens: usage.prompt_tokens,
            cached_tokens: usage.prompt_tokens_details.and_then(|d| d.cached_tokens).unwrap_or(0),
            completion_tokens: usage.completion_tokens,
            reasoning_tokens: usage.completion_tokens_details.and_then(|d| d.reasoning_tokens).unwrap_or(0),
            ..Self::default()
        }
    }
}

/// Under llama.cpp's names, which its users' dashboards read.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WireTimings {
    pub cache_n: u64,
    pub prompt_n: u64,
    pub prompt_ms: f64,
    pub predicted_n: u64,
    pub predicted_ms: f64,
    pub draft_n: u64,
    pub draft_n_accepted: u64,
    prompt_per_second: Option<f64>,
    predicted_per_second: Option<f64>,
}

impl WireTimings {
    pub fn new(usage: &Usage, timings: &Timings) -> Self {
        let prompt_n = usage.prompt_tokens.saturating_sub(usage.cached_tokens);
        let rate = |tokens: u64, ms: f64| (ms > 0.0).then(|| tokens as f64 * 1e3 / ms);
        Self {
            cache_n: usage.cached_tokens,
            prompt_n,
            prompt_ms: timings.prefill_ms,
            predicted_n: usage.completion_tokens,
            predicted_ms: timings.decode_ms,
            draft_n: usage.drafted_tokens,
            draft_n_accepted: usage.accepted_drafts,
            prompt_per_second: rate(prompt_n, timings.prefill_ms),
            predicted_per_second: rate(usage.completion_tokens, timings.decode_ms),
        }
    }
}

#[derive(Debug, Deserialize)]
pub struct ChatLogprobs {
    pub content: Option<Vec<Logprob>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Logprob {
    pub token: String,
    #[serde(default)]
    pub id: u32,
    pub bytes: Option<Vec<u8>>,
    pub logprob: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_logprobs: Option<Vec<Logprob>>,
}

impl From<TokenChoice> for Logprob {
    fn from(choice: TokenChoice) -> Self {
        Self {
            token: String::from_utf8_lossy(&choice.bytes).into_owned(),
            id: choice.id,
            bytes: Some(choice.bytes),
            logprob: Some(choice.logprob.max(LOWEST_LOGPROB)),
            top_logprobs: None,
        }
    }
}

impl From<TokenLogprobs> for Logprob {
    fn from(token: TokenLogprobs) -> Self {
        Self { top_logprobs: Some(token.top.into_iter().map(Self::from).collect()), ..token.chosen.into() }
    }
}

/// An entry of `/v1/models`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ModelCard {
    pub id: String,
    /// The context size as vLLM and SGLang name it,
    pub max_model_len: Option<u32>,
    /// as gateways do,
    pub context_length: Option<u32>,
    /// and as llama.cpp does.
    pub meta: Option<ModelMeta>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ModelMeta {
    pub n_ctx: Option<u32>,
    /// See [`ModelInfo::small`](inboard_protocol::ModelInfo::small).
    #[serde(default)]
    pub small: bool,
}
