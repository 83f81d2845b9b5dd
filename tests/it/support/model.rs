//! An OpenAI-compatible server that replies from a script.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

/// A reply is an object with any of `reasoning`, `text`, `tool_calls: [{name, arguments}]`,
/// `finish_reason`, `delay_s`, and `status` with `error`. The last reply repeats.
pub struct ScriptedModel {
    url: String,
    script: Arc<Script>,
    _runtime: tokio::runtime::Runtime,
}

struct Script {
    replies: Vec<Value>,
    requests: Mutex<Vec<Value>>,
}

impl ScriptedModel {
    pub fn new(replies: impl IntoIterator<Item = Value>) -> Self {
        let script = Arc::new(Script { replies: replies.into_iter().collect(), requests: Mutex::default() });
        let listing = json!({"data": [{"id": "scripted", "max_model_len": 131_072}]});
        let router = Router::new()
            .route("/v1/models", get(async || Json(listing)))
            .route("/v1/chat/completions", post(complete))
            .layer(DefaultBodyLimit::disable())
            .with_state(script.clone());
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        runtime.spawn(async { axum::serve(listener, router).await });
        Self { url, script, _runtime: runtime }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The bodies of the requests so far.
    pub fn requests(&self) -> Vec<Value> {
        self.script.requests.lock().unwrap().clone()
    }

    /// The text of each message of one request.
    pub fn messages(&self, request: usize) -> Vec<String> {
        let content = |message: &Value| message["content"].as_str().unwrap_or_default().to_owned();
        self.requests()[request]["messages"].as_array().unwrap().iter().map(content).collect()
    }

    pub fn last_message(&self, request: usize) -> String {
        self.messages(request).pop().unwrap()
    }
}

async fn complete(State(script): State<Arc<Script>>, Json(body): Json<Value>) -> Response {
    let number = {
        let mut requests = script.requests.lock().unwrap();
        requests.push(body);
        requests.len()
    };
    let reply = &script.replies[number.min(script.replies.len()) - 1];
    tokio::time::sleep(Duration::from_secs_f64(reply["delay_s"].as_f64().unwrap_or(0.0))).await;
    if let Some(status) = reply["status"].as_u64() {
        let status = StatusCode::from_u16(status as u16).unwrap();
        return (status, Json(json!({"error": {"message": reply["error"]}}))).into_response();
    }

    let mut deltas = Vec::new();
    for (field, key) in [("reasoning", "reasoning_content"), ("text", "content")] {
        let words = reply[field].as_str().unwrap_or_default().split_inclusive(' ');
        deltas.extend(words.map(|word| json!({key: word})));
    }
    for (index, call) in reply["tool_calls"].as_array().into_iter().flatten().enumerate() {
        let arguments =
            call["arguments"].as_str().map_or_else(|| call["arguments"].to_string(), str::to_owned);
        let function = json!({"name": call["name"], "arguments": arguments});
        let id = format!("call_{number}_{index}");
        deltas.push(
            json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]}),
        );
    }
    let usual = if reply["tool_calls"].is_array() { "tool_calls" } else { "stop" };
    let reason = reply["finish_reason"].as_str().unwrap_or(usual);
    let chunks = deltas.into_iter().map(|delta| json!({"choices": [{"index": 0, "delta": delta}]})).chain([
        json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}),
        json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}}),
    ]);
    let events: String = chunks.map(|chunk| format!("data: {chunk}\n\n")).collect();
    ([("content-type", "text/event-stream")], events + "data: [DONE]\n\n").into_response()
}
