//! The generation options that every route shares.

use std::collections::BTreeMap;

use inboard_protocol::ChatRequest;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream_options: Option<StreamOptions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_k: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_p: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presence_penalty: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frequency_penalty: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repetition_penalty: Option<f32>,
    /// llama.cpp's name for `repetition_penalty`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat_penalty: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logit_bias: Option<BTreeMap<u32, f32>>,
    /// One string or a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignore_eos: Option<bool>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StreamOptions {
    pub include_usage: Option<bool>,
}

impl Options {
    /// What a client sends to stream `request`.
    pub fn streaming(request: &ChatRequest) -> Self {
        let sampling = &request.sampling;
        Self {
            stream: Some(true),
            stream_options: Some(StreamOptions { include_usage: Some(true) }),
            max_tokens: request.max_tokens.map(i64::from),
            temperature: sampling.temperature,
            // SGLang refuses 0 for "no limit"; every server takes -1.
            top_k: sampling.top_k.map(|k| if k == 0 { -1 } else { k.into() }),
            top_p: sampling.top_p,
            min_p: sampling.min_p,
            presence_penalty: sampling.presence_penalty,
            frequency_penalty: sampling.frequency_penalty,
            repetition_penalty: sampling.repetition_penalty,
            repeat_penalty: sampling.repetition_penalty,
            seed: sampling.seed.map(|seed| seed.cast_signed().into()),
            logit_bias: (!sampling.logit_bias.is_empty())
                .then(|| sampling.logit_bias.iter().copied().collect()),
            stop: (!request.stop.is_empty()).then(|| request.stop.clone().into()),
            ignore_eos: request.ignore_eos.then_some(true),
        }
    }
}
