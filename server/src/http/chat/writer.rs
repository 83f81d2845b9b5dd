//! Wording a chat completion.

use axum::response::sse::Event;
use inboard_protocol::{AssistantMessage, ChatEvent};
use serde_json::{Value, json};

use super::{Envelope, finish_reason};
use crate::http::ApiError;
use crate::http::generation::{Writer, comment};
use crate::wire::{Logprob, WireCall, WireMessage};

pub struct ChatWriter {
    envelope: Envelope,
    choices: Vec<Choice>,
}

#[derive(Default)]
struct Choice {
    message: AssistantMessage,
    logprobs: Vec<Logprob>,
    logprobs_sent: usize,
    finish_reason: Option<&'static str>,
}

impl ChatWriter {
    pub fn new(envelope: Envelope, n: usize) -> Self {
        Self { envelope, choices: std::iter::repeat_with(Choice::default).take(n).collect() }
    }
}

fn logprobs(entries: &[Logprob]) -> Option<Value> {
    (!entries.is_empty()).then(|| json!({"content": entries, "refusal": null}))
}

impl Writer for ChatWriter {
    fn event(&mut self, index: usize, event: ChatEvent, frames: &mut Vec<Event>) {
        let choice = &mut self.choices[index];
        let delta = match event {
            ChatEvent::Accepted => json!({"role": "assistant", "content": ""}),
            ChatEvent::Prefill { .. } | ChatEvent::ToolCallStarted { .. } => return,
            ChatEvent::Logprobs(token) => return choice.logprobs.push(token.into()),
            ChatEvent::Reasoning(text) => {
                choice.message.reasoning.push_str(&text);
                json!({"reasoning_content": text})
            }
            ChatEvent::Text(text) => {
                choice.message.content.push_str(&text);
                json!({"content": text})
            }
            ChatEvent::ToolCall(call) => {
                let wire = WireCall { index: Some(choice.message.tool_calls.len()), ..WireCall::from(&call) };
                choice.message.tool_calls.push(call);
                json!({"tool_calls": [wire]})
            }
            ChatEvent::Finished(finish) => {
                self.envelope.totals.add(&finish, index == 0);
                choice.finish_reason = Some(finish_reason(&finish.reason));
                json!({})
            }
        };
        let unsent = logprobs(&choice.logprobs[choice.logprobs_sent..]);
        choice.logprobs_sent = choice.logprobs.len();
        let choice = json!({"index": index, "delta": delta, "logprobs": unsent, "finish_reason": choice.finish_reason});
        frames.push(self.envelope.chunk(choice));
    }

    fn end(&mut self, frames: &mut Vec<Event>) {
        self.envelope.end(frames);
    }

    fn failure(&mut self, error: &ApiError, frames: &mut Vec<Event>) {
        Envelope::failure(error, frames);
    }

    fn keep_alive(&mut self, frames: &mut Vec<Event>) {
        let index = self.choices.iter().position(|choice| choice.finish_reason.is_none()).unwrap_or(0);
        let nothing = json!({"index": index, "delta": {}, "logprobs": null, "finish_reason": null});
        frames.extend([comment(), self.envelope.chunk(nothing)]);
    }

    fn whole(self) -> Value {
        let choices = self.choices.iter().enumerate().map(|(index, choice)| {
            let mut message = WireMessage::assistant(&choice.message);
            if choice.message.content.is_empty() && message.tool_calls.is_some() {
                message.content = Some(Value::Null);
            }
            let logprobs = logprobs(&choice.logprobs);
            json!({"index": index, "message": message, "logprobs": logprobs, "finish_reason": choice.finish_reason})
        });
        let mut whole = self.envelope.with_usage(choices.collect());
        whole["object"] = "chat.completion".into();
        whole
    }
}
