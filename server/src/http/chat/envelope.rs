//! What chat completions and text completions both wrap their choices in.

use axum::response::sse::Event;
use inboard_protocol::FinishReason;
use serde_json::{Value, json};

use crate::http::error::{ApiError, Dialect};
use crate::http::generation::{Totals, data};
use crate::http::now;
use crate::http::options::Delivery;
use crate::new_id;
use crate::wire::{WireTimings, WireUsage};

pub struct Envelope {
    head: Value,
    include_usage: bool,
    pub totals: Totals,
}

impl Envelope {
    pub fn new(id_prefix: &str, chunk_object: &str, model: String, delivery: Delivery) -> Self {
        let head = json!({"id": new_id(id_prefix), "object": chunk_object, "created": now(), "model": model});
        Self { head, include_usage: delivery.include_usage, totals: Totals::default() }
    }

    pub fn chunk(&self, choice: Value) -> Event {
        let mut chunk = self.head.clone();
        chunk["choices"] = vec![choice].into();
        data(&chunk)
    }

    pub fn end(&self, frames: &mut Vec<Event>) {
        if self.include_usage {
            frames.push(data(&self.with_usage(Vec::new())));
        }
        frames.push(done());
    }

    pub fn failure(error: &ApiError, frames: &mut Vec<Event>) {
        frames.extend([data(&error.body(Dialect::OpenAi)), done()]);
    }

    pub fn with_usage(&self, choices: Vec<Value>) -> Value {
        let Totals { usage, timings } = self.totals;
        let mut whole = self.head.clone();
        whole["choices"] = choices.into();
        whole["usage"] = json!(WireUsage::from(usage));
        whole["timings"] = json!(WireTimings::new(&usage, &timings));
        whole
    }
}

fn done() -> Event {
    Event::default().data("[DONE]")
}

pub fn finish_reason(reason: &FinishReason) -> &'static str {
    match reason {
        FinishReason::EndOfTurn | FinishReason::StopString(_) => "stop",
        FinishReason::ToolCalls => "tool_calls",
        FinishReason::Length => "length",
    }
}
