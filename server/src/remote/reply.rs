//! A remote server's chunks, turned into events.

use std::collections::BTreeMap;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use inboard_protocol::{
    ChatEvent, Finish, FinishReason, Timings, TokenChoice, TokenLogprobs, ToolCall, Usage,
};
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::Value;
use sse_stream::SseStream;
use tokio::time::Instant;

use super::failure::{Failure, root_cause};
use crate::new_id;
use crate::wire::{ChatLogprobs, Logprob, WireCall, WireMessage, WireTimings, WireUsage, decode_arguments};

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<WireUsage>,
    timings: Option<WireTimings>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<WireMessage>,
    /// From a gateway that answers all at once.
    message: Option<WireMessage>,
    logprobs: Option<ChatLogprobs>,
    finish_reason: Option<String>,
}

pub fn events(
    response: Response,
    server: String,
    started: Instant,
) -> BoxStream<'static, Result<ChatEvent, Failure>> {
    let reply = Reply { server, started, first_output: None, calls: BTreeMap::new(), end: End::default() };
    let batches = stream::try_unfold(Some((payloads(response), reply)), async |state| {
        let Some((mut payloads, mut reply)) = state else { return Ok(None) };
        match payloads.next().await {
            Some(Ok(payload)) if payload.trim() == "[DONE]" => {
                // Reading to the end lets the next request reuse the connection.
                tokio::spawn(payloads.take(1).count());
                Ok(Some((reply.finish(), None)))
            }
            Some(Ok(payload)) => Ok(Some((reply.read(&payload)?, Some((payloads, reply))))),
            _ if reply.end.reason.is_some() => Ok(Some((reply.finish(), None))),
            Some(Err(cause)) => {
                Err(Failure::passing(format!("the reply from {} broke off: {cause}", reply.server)))
            }
            None => {
                Err(Failure::passing(format!("the reply from {} ended before it was whole", reply.server)))
            }
        }
    });
    batches.map_ok(|events| stream::iter(events).map(Ok)).try_flatten().boxed()
}

/// The JSON texts of a reply, or why no more came.
fn payloads(response: Response) -> BoxStream<'static, Result<String, String>> {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    if kind.is_some_and(|kind| kind.starts_with("text/event-stream")) {
        SseStream::from_bytes_stream(response.bytes_stream())
            .try_filter_map(|event| future::ok(event.data.filter(|data| !data.is_empty())))
            .map_err(|error| root_cause(&error))
            .boxed()
    } else {
        stream::once(response.text()).map_err(|error| root_cause(&error)).boxed()
    }
}

struct Reply {
    server: String,
    started: Instant,
    first_output: Option<Instant>,
    calls: BTreeMap<usize, PartialCall>,
    end: End,
}

#[derive(Default)]
struct End {
    reason: Option<String>,
    usage: Option<WireUsage>,
    timings: Option<WireTimings>,
}

#[derive(Default)]
struct PartialCall {
    id: String,
    name: String,
    arguments: String,
    delivered: bool,
}

impl PartialCall {
    fn is_whole(&self) -> bool {
        serde_json::from_str::<Value>(&self.arguments).is_ok_and(|arguments| arguments.is_object())
    }

    fn deliver(&mut self) -> ChatEvent {
        self.delivered = true;
        ChatEvent::ToolCall(ToolCall {
            id: if self.id.is_empty() { new_id("call_") } else { self.id.clone() },
            name: self.name.clone(),
            arguments: decode_arguments(std::mem::take(&mut self.arguments).into()),
        })
    }
}

impl Reply {
    fn read(&mut self, payload: &str) -> Result<Vec<ChatEvent>, Failure> {
        let chunk: Chunk =
            serde_json::from_str(payload).map_err(|error| Failure::unreadable(&self.server, &error))?;
        if let Some(error) = chunk.error {
            return Err(Failure::reported(&self.server, &error));
        }
        self.end.usage = chunk.usage.or(self.end.usage.take());
        self.end.timings = chunk.timings.or(self.end.timings.take());
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(Vec::new()) };
        self.end.reason = choice.finish_reason.filter(|reason| !reason.is_empty()).or(self.end.reason.take());

        let mut delta = choice.delta.or(choice.message).unwrap_or_default();
        let mut events = Vec::new();
        events.extend(Some(delta.take_reasoning()).filter(|text| !text.is_empty()).map(ChatEvent::Reasoning));
        if let Some(Value::String(text)) = delta.content.filter(|content| content != "") {
            events.push(ChatEvent::Text(text));
        }
        for piece in delta.tool_calls.into_iter().flatten() {
            self.extend_call(piece, &mut events);
        }
        for mut entry in choice.logprobs.and_then(|logprobs| logprobs.content).into_iter().flatten() {
            let top = entry.top_logprobs.take().into_iter().flatten().map(token_choice).collect();
            events.push(ChatEvent::Logprobs(TokenLogprobs { chosen: token_choice(entry), top }));
        }
        if !events.is_empty() {
            self.first_output.get_or_insert_with(Instant::now);
        }
        Ok(events)
    }

    fn extend_call(&mut self, piece: WireCall, events: &mut Vec<ChatEvent>) {
        let function = piece.function.unwrap_or_default();
        let name = function.name.filter(|name| !name.is_empty());
        let index = piece.index.unwrap_or(self.calls.len().saturating_sub(usize::from(name.is_none())));
        if !self.calls.contains_key(&index) {
            // Earlier calls can start to run while this one is being written.
            let waiting = self.calls.values_mut().filter(|call| !call.delivered);
            events.extend(waiting.take_while(|call| call.is_whole()).map(PartialCall::deliver));
        }
        let call = self.calls.entry(index).or_default();
        if let Some(id) = piece.id.filter(|_| call.id.is_empty()) {
            call.id = id;
        }
        if let Some(name) = name.filter(|_| call.name.is_empty()) {
            call.name.clone_from(&name);
            events.push(ChatEvent::ToolCallStarted { name });
        }
        match function.arguments {
            Value::String(text) => call.arguments.push_str(&text),
            Value::Null => {}
            whole => call.arguments = whole.to_string(),
        }
    }

    fn finish(mut self) -> Vec<ChatEvent> {
        let cut_off = self.end.reason.as_deref() == Some("length");
        let waiting = self.calls.values_mut().filter(|call| !call.delivered && (!cut_off || call.is_whole()));
        let mut events: Vec<_> = waiting.map(PartialCall::deliver).collect();
        let reason = match (cut_off, self.calls.is_empty()) {
            (true, _) => FinishReason::Length,
            (false, true) => FinishReason::EndOfTurn,
            (false, false) => FinishReason::ToolCalls,
        };
        let mut usage = Usage::from(self.end.usage.unwrap_or_default());
        let first_output = self.first_output.unwrap_or_else(Instant::now);
        let (prefill_ms, decode_ms) = match self.end.timings {
            Some(told) => {
                usage.cached_tokens = usage.cached_tokens.max(told.cache_n);
                (usage.drafted_tokens, usage.accepted_drafts) = (told.draft_n, told.draft_n_accepted);
                (told.prompt_ms, told.predicted_ms)
            }
            None => (
                (first_output - self.started).as_secs_f64() * 1e3,
                first_output.elapsed().as_secs_f64() * 1e3,
            ),
        };
        let timings = Timings { queue_ms: 0.0, prefill_ms, decode_ms };
        events.push(ChatEvent::Finished(Finish { reason, usage, timings, tokens: None }));
        events
    }
}

fn token_choice(entry: Logprob) -> TokenChoice {
    TokenChoice {
        id: entry.id,
        bytes: entry.bytes.unwrap_or_else(|| entry.token.into_bytes()),
        logprob: entry.logprob.unwrap_or(f32::NEG_INFINITY),
    }
}
