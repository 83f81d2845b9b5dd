//! The objects of `stream-json`.

use std::collections::{HashMap, VecDeque};

use inboard_protocol::{
    Event, SessionEvent, SessionInfo, Stats, ToolCall, ToolResult, TurnError, TurnResult, Usage,
};
use serde_json::{Value, json};
use uuid::Uuid;

use super::stats;

const MAX_RESULT_BYTES: usize = 65_536;

#[derive(Default)]
pub struct Encoder {
    partial_messages: bool,
    info: Option<SessionInfo>,
    /// By `parent_tool_use_id`, since sub-agents speak at the same time.
    speakers: HashMap<Option<String>, Speaker>,
}

#[derive(Default)]
struct Speaker {
    /// The id of the next `assistant` object, while a reply is under way.
    message_id: Option<Uuid>,
    /// One `assistant` object holds a run of blocks of one kind.
    run: Option<Run>,
    /// Results go out in the order of their calls.
    results: VecDeque<(String, Option<Value>)>,
}

enum Run {
    Thinking(String),
    Text(String),
    Calls(Vec<Value>),
}

/// Writes the objects for one event of one speaker.
struct Writer<'a> {
    objects: Vec<Value>,
    speaker: &'a mut Speaker,
    parent: &'a Option<String>,
    session_id: &'a str,
    model: &'a str,
    partial_messages: bool,
}

fn model_name(info: Option<&SessionInfo>) -> &str {
    info.and_then(|info| info.model.as_ref()).map_or("", |model| &model.name)
}

impl Encoder {
    pub fn new(partial_messages: bool) -> Self {
        Self { partial_messages, ..Self::default() }
    }

    /// The `init` object, as the session last described itself.
    pub fn init(&self) -> Option<Value> {
        let info = self.info.as_ref()?;
        let mut tools = info.tools.clone();
        tools.sort();
        Some(json!({
            "type": "system",
            "subtype": "init",
            "uuid": info.session_id,
            "session_id": info.session_id,
            "cwd": info.cwd.to_string_lossy(),
            "tools": tools,
            "mcp_servers": info.mcp_servers,
            "model": model_name(Some(info)),
            "permission_mode": info.mode,
            "slash_commands": info.slash_commands.iter().map(|command| &command.name).collect::<Vec<_>>(),
            "qwen_code_version": env!("CARGO_PKG_VERSION"),
            "agents": info.agents,
        }))
    }

    /// A `system` object with `data` about the session.
    pub fn system(&self, subtype: &str, data: impl FnOnce(&SessionInfo) -> Value) -> Option<Value> {
        let info = self.info.as_ref()?;
        Some(json!({
            "type": "system", "subtype": subtype, "uuid": Uuid::new_v4(), "session_id": info.session_id,
            "parent_tool_use_id": null, "data": data(info),
        }))
    }

    /// The echo of a prompt, for a reader who did not send it.
    pub fn prompt(&self, text: &str) -> Option<Value> {
        Some(json!({
            "type": "user", "uuid": Uuid::new_v4(), "session_id": self.info.as_ref()?.session_id,
            "parent_tool_use_id": null, "message": {"role": "user", "content": [text_block(text)]},
        }))
    }

    /// Must see every event. Requests and their answers are left to [`control`](super::control).
    pub fn encode(&mut self, SessionEvent { parent_tool_use_id, event }: &SessionEvent) -> Vec<Value> {
        match event {
            Event::Info(info) => self.info = Some(info.clone()),
            Event::ToolFinished(result) => drop(self.speakers.remove(&Some(result.call_id.clone()))),
            _ => {}
        }
        let mut writer = Writer {
            objects: Vec::new(),
            speaker: self.speakers.entry(parent_tool_use_id.clone()).or_default(),
            parent: parent_tool_use_id,
            session_id: self.info.as_ref().map_or("", |info| &info.session_id),
            model: model_name(self.info.as_ref()),
            partial_messages: self.partial_messages,
        };
        match event {
            Event::ReplyStarted => writer.end_reply(None),
            Event::Reasoning(text) => writer.thinking(text),
            Event::Text(text) => writer.text(text),
            Event::ToolCall(view) => writer.call(&view.call),
            Event::ReplyFinished { usage, .. } => writer.end_reply(Some(usage)),
            Event::ToolFinished(result) => writer.tool_result(result),
            Event::TurnFinished(result) => writer.result(result),
            _ => {}
        }
        writer.objects
    }
}

impl Writer<'_> {
    fn push(&mut self, kind: &str, uuid: Uuid, key: &str, body: Value) {
        self.objects.push(json!({
            "type": kind, "uuid": uuid, "session_id": self.session_id, "parent_tool_use_id": self.parent, key: body,
        }));
    }

    fn partial(&mut self, event: impl FnOnce() -> Value) {
        if self.partial_messages {
            self.push("stream_event", Uuid::new_v4(), "event", event());
        }
    }

    fn start_run(&mut self, run: Run) {
        if self.speaker.message_id.is_none() {
            let (id, model) = (*self.speaker.message_id.insert(Uuid::new_v4()), self.model);
            self.partial(|| {
                json!({"type": "message_start", "message": {"id": id, "role": "assistant", "model": model, "content": []}})
            });
        }
        self.end_run(None);
        self.speaker.run = Some(run);
    }

    fn start_block(&mut self, index: usize, block: Value) {
        self.partial(|| json!({"type": "content_block_start", "index": index, "content_block": block}));
    }

    fn delta(&mut self, index: usize, kind: &str, key: &str, text: &str) {
        self.partial(
            || json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, key: text}}),
        );
    }

    fn stop_block(&mut self, index: usize) {
        self.partial(|| json!({"type": "content_block_stop", "index": index}));
    }

    fn thinking(&mut self, delta: &str) {
        if let Some(Run::Thinking(text)) = &mut self.speaker.run {
            text.push_str(delta);
        } else {
            self.start_run(Run::Thinking(delta.into()));
            self.start_block(0, thinking_block(""));
        }
        self.delta(0, "thinking_delta", "thinking", delta);
    }

    fn text(&mut self, delta: &str) {
        if let Some(Run::Text(text)) = &mut self.speaker.run {
            text.push_str(delta);
        } else {
            self.start_run(Run::Text(delta.into()));
            self.start_block(0, text_block(""));
        }
        self.delta(0, "text_delta", "text", delta);
    }

    fn call(&mut self, call: &ToolCall) {
        let block =
            |input: &Value| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input});
        let whole = block(&input(call));
        let index = if let Some(Run::Calls(blocks)) = &mut self.speaker.run {
            blocks.push(whole);
            blocks.len() - 1
        } else {
            self.start_run(Run::Calls(vec![whole]));
            0
        };
        self.start_block(index, block(&json!({})));
        self.delta(index, "input_json_delta", "partial_json", &input(call).to_string());
        self.stop_block(index);
        self.speaker.results.push_back((call.id.clone(), None));
    }

    /// Only the last object of a reply has its usage.
    fn end_run(&mut self, usage: Option<&Usage>) {
        let Some(run) = self.speaker.run.take() else { return };
        let (content, stop_reason) = match run {
            Run::Thinking(text) => (vec![thinking_block(&text)], None),
            Run::Text(text) => (vec![text_block(&text)], None),
            Run::Calls(blocks) => (blocks, Some("tool_use")),
        };
        if stop_reason.is_none() {
            self.stop_block(0);
        }
        let id = self.speaker.message_id.replace(Uuid::new_v4()).unwrap_or_default();
        let message = json!({
            "id": id,
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": stop_reason,
            "usage": stats::usage(usage.unwrap_or(&Usage::default())),
        });
        self.push("assistant", id, "message", message);
    }

    fn end_reply(&mut self, usage: Option<&Usage>) {
        self.end_run(usage);
        if self.speaker.message_id.take().is_some() {
            self.partial(|| json!({"type": "message_stop"}));
        }
    }

    fn tool_result(&mut self, result: &ToolResult) {
        self.end_reply(None);
        let text = &result.text[..result.text.floor_char_boundary(MAX_RESULT_BYTES)];
        let block = json!({"type": "tool_result", "tool_use_id": result.call_id, "is_error": result.is_error, "content": text});
        if let Some((_, slot)) = self.speaker.results.iter_mut().find(|(id, _)| *id == result.call_id) {
            *slot = Some(block);
        }
        while let Some((_, block)) = self.speaker.results.pop_front_if(|(_, block)| block.is_some()) {
            self.push("user", Uuid::new_v4(), "message", json!({"role": "user", "content": [block]}));
        }
    }

    fn result(&mut self, result: &TurnResult) {
        self.end_reply(None);
        if let Err(error @ TurnError::Model(_)) = &result.outcome {
            self.text(&error.to_string());
            self.end_reply(None);
        }
        self.objects.push(result_object(result, self.session_id, self.model));
    }
}

fn thinking_block(text: &str) -> Value {
    json!({"type": "thinking", "thinking": text, "signature": ""})
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// Readers expect an object, even when the model wrote something else.
fn input(call: &ToolCall) -> Value {
    if call.arguments.is_object() { call.arguments.clone() } else { json!({}) }
}

fn result_object(result: &TurnResult, session_id: &str, model: &str) -> Value {
    let denial = |call: &ToolCall| json!({"tool_name": call.name, "tool_use_id": call.id, "tool_input": call.arguments});
    let mut object = json!({
        "type": "result",
        "subtype": if result.outcome.is_ok() { "success" } else { "error_during_execution" },
        "uuid": Uuid::new_v4(),
        "session_id": session_id,
        "is_error": result.outcome.is_err(),
        "duration_ms": result.duration_ms,
        "duration_api_ms": result.stats.all_sources().latency_ms,
        "num_turns": result.requests,
        "usage": stats::usage(&result.total_usage),
        "permission_denials": result.denials.iter().map(|refused| denial(&refused.call)).collect::<Vec<_>>(),
        "stats": stats::stats(&result.stats, model),
    });
    match &result.outcome {
        Ok(answer) => object["result"] = json!(answer),
        Err(error) => object["error"] = json!({"message": error.to_string()}),
    }
    if let Some(structured) = &result.structured {
        object["structured_result"] = structured.clone();
    }
    object
}

/// For a run that ends before its session can give a result.
pub fn failure_result(message: String) -> Value {
    let result = TurnResult {
        outcome: Err(TurnError::Failed(message)),
        structured: None,
        duration_ms: 0,
        requests: 0,
        denials: Vec::new(),
        stats: Stats::default(),
        total_usage: Usage::default(),
    };
    result_object(&result, "", "")
}
