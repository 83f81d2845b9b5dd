//! Wording a response.

use axum::response::sse::Event;
use inboard_protocol::{ChatEvent, Finish, FinishReason, ToolCall};
use serde_json::{Value, json};

use super::tools::{FREE_TEXT, Origins};
use crate::http::body::JsonBody;
use crate::http::generation::{Writer, named};
use crate::http::{ApiError, now};
use crate::new_id;
use crate::wire::encode_arguments;

pub struct ResponseWriter {
    response: Value,
    origins: Origins,
    output: Vec<Value>,
    open: Option<Prose>,
    sequence_number: u64,
}

/// A reasoning item or a message, while it is written.
struct Prose {
    id: String,
    reasoning: bool,
    text: String,
}

impl Prose {
    fn part_kind(&self) -> &'static str {
        if self.reasoning { "reasoning_text" } else { "output_text" }
    }

    fn part(&self) -> Value {
        let mut part = json!({"type": self.part_kind(), "text": self.text});
        if !self.reasoning {
            part["annotations"] = json!([]);
        }
        part
    }

    fn item(&self, status: &str, content: &[Value]) -> Value {
        if self.reasoning {
            json!({"id": self.id, "type": "reasoning", "status": status, "summary": [], "content": content})
        } else {
            json!({"id": self.id, "type": "message", "status": status, "role": "assistant", "content": content})
        }
    }

    fn about_part(&self, key: &str, value: impl Into<Value>) -> Value {
        json!({"item_id": self.id, "content_index": 0, key: value.into()})
    }

    fn about_text(&self, key: &str, text: &str) -> Value {
        let mut fields = self.about_part(key, text);
        if !self.reasoning {
            fields["logprobs"] = json!([]);
        }
        fields
    }
}

impl ResponseWriter {
    pub fn new(model: String, request: &JsonBody, origins: Origins) -> Self {
        let mut response = json!({
            "id": new_id("resp_"), "object": "response", "created_at": now(), "model": model, "status": "in_progress",
            "output": [], "usage": null, "error": null, "incomplete_details": null, "store": false,
            "tools": [], "tool_choice": "auto", "parallel_tool_calls": true,
        });
        let echoed = [
            "instructions",
            "max_output_tokens",
            "metadata",
            "parallel_tool_calls",
            "reasoning",
            "temperature",
            "text",
            "tool_choice",
            "tools",
            "top_p",
        ];
        for (name, value) in echoed.map(|name| (name, request.field(name))) {
            if !value.is_null() {
                response[name] = value;
            }
        }
        Self { response, origins, output: Vec::new(), open: None, sequence_number: 0 }
    }

    fn frame(&mut self, kind: &str, mut fields: Value) -> Event {
        fields["type"] = format!("response.{kind}").into();
        self.numbered(fields)
    }

    fn numbered(&mut self, mut fields: Value) -> Event {
        fields["sequence_number"] = self.sequence_number.into();
        self.sequence_number += 1;
        named(&fields)
    }

    fn response_frame(&mut self, kind: &str) -> Event {
        self.frame(kind, json!({"response": self.response}))
    }

    fn item_frame(&mut self, kind: &str, mut fields: Value) -> Event {
        fields["output_index"] = self.output.len().into();
        self.frame(kind, fields)
    }

    fn complete(&mut self, item: Value, frames: &mut Vec<Event>) {
        frames.push(self.item_frame("output_item.done", json!({"item": item})));
        self.output.push(item);
    }

    fn write(&mut self, reasoning: bool, text: &str, frames: &mut Vec<Event>) {
        let mut prose = self.open.take_if(|open| open.reasoning == reasoning).unwrap_or_else(|| {
            self.close("completed", frames);
            let prose =
                Prose { id: new_id(if reasoning { "rs_" } else { "msg_" }), reasoning, text: String::new() };
            frames
                .push(self.item_frame("output_item.added", json!({"item": prose.item("in_progress", &[])})));
            frames.push(self.item_frame("content_part.added", prose.about_part("part", prose.part())));
            prose
        });
        frames
            .push(self.item_frame(&format!("{}.delta", prose.part_kind()), prose.about_text("delta", text)));
        prose.text.push_str(text);
        self.open = Some(prose);
    }

    fn close(&mut self, status: &str, frames: &mut Vec<Event>) {
        let Some(prose) = self.open.take() else { return };
        frames.push(
            self.item_frame(&format!("{}.done", prose.part_kind()), prose.about_text("text", &prose.text)),
        );
        frames.push(self.item_frame("content_part.done", prose.about_part("part", prose.part())));
        self.complete(prose.item(status, &[prose.part()]), frames);
    }

    fn call(&mut self, call: &ToolCall, frames: &mut Vec<Event>) {
        self.close("completed", frames);
        let origin = self.origins.get(&call.name);
        let (kind, prefix, key, text) = if origin.is_some_and(|origin| origin.free_form) {
            let text = call.arguments[FREE_TEXT].as_str();
            let text = text.map_or_else(|| call.arguments.to_string(), str::to_owned);
            ("custom_tool_call", "ctc_", "input", text)
        } else {
            ("function_call", "fc_", "arguments", encode_arguments(&call.arguments))
        };
        let (id, name) = (new_id(prefix), origin.map_or(&call.name, |origin| &origin.name));
        let mut item = json!({"id": id, "type": kind, "status": "in_progress", "call_id": call.id, "name": name, key: ""});
        if let Some(namespace) = origin.and_then(|origin| origin.namespace.as_deref()) {
            item["namespace"] = namespace.into();
        }
        frames.push(self.item_frame("output_item.added", json!({"item": item})));
        frames.push(self.item_frame(&format!("{kind}_{key}.delta"), json!({"item_id": id, "delta": text})));
        let done = json!({"item_id": id, "name": item["name"], key: text});
        frames.push(self.item_frame(&format!("{kind}_{key}.done"), done));
        (item["status"], item[key]) = ("completed".into(), text.into());
        self.complete(item, frames);
    }

    fn conclude(&mut self, status: &str, frames: &mut Vec<Event>) {
        self.close(if status == "completed" { status } else { "incomplete" }, frames);
        self.response["status"] = status.into();
        self.response["output"] = std::mem::take(&mut self.output).into();
        frames.push(self.response_frame(status));
    }

    fn finish(&mut self, Finish { reason, usage, .. }: Finish, frames: &mut Vec<Event>) {
        self.response["usage"] = json!({
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        });
        if reason == FinishReason::Length {
            self.response["incomplete_details"] = json!({"reason": "max_output_tokens"});
            return self.conclude("incomplete", frames);
        }
        self.conclude("completed", frames);
    }
}

impl Writer for ResponseWriter {
    fn event(&mut self, _: usize, event: ChatEvent, frames: &mut Vec<Event>) {
        match event {
            ChatEvent::Accepted => {
                frames.extend(["created", "in_progress"].map(|kind| self.response_frame(kind)))
            }
            ChatEvent::Reasoning(text) => self.write(true, &text, frames),
            ChatEvent::Text(text) => self.write(false, &text, frames),
            ChatEvent::ToolCall(call) => self.call(&call, frames),
            ChatEvent::Finished(finish) => self.finish(finish, frames),
            _ => {}
        }
    }

    fn failure(&mut self, error: &ApiError, frames: &mut Vec<Event>) {
        self.response["error"] = json!({"code": "server_error", "message": error.message});
        self.conclude("failed", frames);
    }

    fn keep_alive(&mut self, frames: &mut Vec<Event>) {
        frames.push(self.numbered(json!({"type": "keepalive"})));
    }

    fn whole(self) -> Value {
        self.response
    }
}
