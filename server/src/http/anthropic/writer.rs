//! Wording a message.

use axum::response::sse::Event;
use inboard_protocol::{ChatEvent, Finish, FinishReason, ToolCall, Usage};
use serde_json::{Value, json};

use crate::http::error::{ApiError, Dialect};
use crate::http::generation::{Writer, named};
use crate::new_id;
use crate::wire::encode_arguments;

/// Clients drop a thinking block that has no signature. Ours is never checked.
const SIGNATURE: &str = "aW5ib2FyZA==";

pub struct MessageWriter {
    message: Value,
    started: bool,
    blocks: Vec<Value>,
    /// The kind and the text of the block being written.
    open: Option<(&'static str, String)>,
}

impl MessageWriter {
    pub fn new(model: String) -> Self {
        let message = json!({
            "id": new_id("msg_"), "type": "message", "role": "assistant", "model": model,
            "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage(&Usage::default()),
        });
        Self { message, started: false, blocks: Vec::new(), open: None }
    }

    fn block_frame(&self, kind: &str, detail: Option<(&str, Value)>) -> Event {
        let mut frame = json!({"type": kind, "index": self.blocks.len()});
        if let Some((key, value)) = detail {
            frame[key] = value;
        }
        named(&frame)
    }

    fn start(&self, block: Value) -> Event {
        self.block_frame("content_block_start", Some(("content_block", block)))
    }

    fn delta(&self, delta: Value) -> Event {
        self.block_frame("content_block_delta", Some(("delta", delta)))
    }

    fn stop(&mut self, block: Value, frames: &mut Vec<Event>) {
        frames.push(self.block_frame("content_block_stop", None));
        self.blocks.push(block);
    }

    fn write(&mut self, kind: &'static str, text: &str, frames: &mut Vec<Event>) {
        if self.open.as_ref().is_none_or(|(open, _)| *open != kind) {
            self.close(frames);
            frames.push(self.start(prose(kind, "", "")));
        }
        frames.push(self.delta(json!({"type": format!("{kind}_delta"), kind: text})));
        self.open.get_or_insert((kind, String::new())).1.push_str(text);
    }

    fn close(&mut self, frames: &mut Vec<Event>) {
        let Some((kind, text)) = self.open.take() else { return };
        if kind == "thinking" {
            frames.push(self.delta(json!({"type": "signature_delta", "signature": SIGNATURE})));
        }
        self.stop(prose(kind, &text, SIGNATURE), frames);
    }

    fn call(&mut self, call: &ToolCall, frames: &mut Vec<Event>) {
        self.close(frames);
        let block =
            |input: &Value| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input});
        frames.push(self.start(block(&json!({}))));
        frames.push(
            self.delta(
                json!({"type": "input_json_delta", "partial_json": encode_arguments(&call.arguments)}),
            ),
        );
        self.stop(block(&call.arguments), frames);
    }

    fn finish(&mut self, finish: Finish, frames: &mut Vec<Event>) {
        self.close(frames);
        let (reason, sequence) = match finish.reason {
            FinishReason::EndOfTurn => ("end_turn", None),
            FinishReason::StopString(text) => ("stop_sequence", Some(text)),
            FinishReason::ToolCalls => ("tool_use", None),
            FinishReason::Length => ("max_tokens", None),
        };
        let delta = json!({"stop_reason": reason, "stop_sequence": sequence});
        frames.push(named(&json!({"type": "message_delta", "delta": delta, "usage": usage(&finish.usage)})));
        self.message["stop_reason"] = reason.into();
        self.message["stop_sequence"] = sequence.into();
        self.message["usage"] = usage(&finish.usage);
    }
}

fn prose(kind: &str, text: &str, signature: &str) -> Value {
    let mut block = json!({"type": kind, kind: text});
    if kind == "thinking" {
        block["signature"] = signature.into();
    }
    block
}

/// Here `input_tokens` leaves the cached ones out.
fn usage(usage: &Usage) -> Value {
    json!({
        "input_tokens": usage.prompt_tokens.saturating_sub(usage.cached_tokens),
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
    })
}

impl Writer for MessageWriter {
    fn event(&mut self, _: usize, event: ChatEvent, frames: &mut Vec<Event>) {
        // The first frame carries the prompt's size, which the first report of progress tells.
        if !self.started && event != ChatEvent::Accepted {
            self.started = true;
            if let ChatEvent::Prefill { cached, total, .. } = event {
                let known =
                    Usage { prompt_tokens: total.into(), cached_tokens: cached.into(), ..Usage::default() };
                self.message["usage"] = usage(&known);
            }
            frames.push(named(&json!({"type": "message_start", "message": self.message})));
        }
        match event {
            ChatEvent::Reasoning(text) => self.write("thinking", &text, frames),
            ChatEvent::Text(text) => self.write("text", &text, frames),
            ChatEvent::ToolCall(call) => self.call(&call, frames),
            ChatEvent::Finished(finish) => self.finish(finish, frames),
            _ => {}
        }
    }

    fn end(&mut self, frames: &mut Vec<Event>) {
        frames.push(named(&json!({"type": "message_stop"})));
    }

    fn failure(&mut self, error: &ApiError, frames: &mut Vec<Event>) {
        frames.push(named(&error.body(Dialect::Anthropic)));
    }

    fn whole(mut self) -> Value {
        self.message["content"] = self.blocks.into();
        self.message
    }

    fn keep_alive(&mut self, frames: &mut Vec<Event>) {
        frames.push(named(&json!({"type": "ping"})));
    }
}
