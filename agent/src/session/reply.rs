//! One request to the model.

use std::time::Instant;

use futures::StreamExt;
use inboard_protocol::{
    AssistantMessage, ChatError, ChatEvent, ChatModel, ChatRequest, Event, Finish, FinishReason, Input,
    SourceStats, TurnError,
};
use uuid::Uuid;

use super::Agent;
use super::calls::Calls;
use super::turn::Turn;
use crate::transcript::{Entry, Record};

/// More than any text needs, so that only a model which ignores its budget reaches it.
const BYTES_PER_TOKEN: usize = 8;
const MAX_TEXT_BYTES: usize = 512 << 10;

pub(super) struct Reply {
    pub text: String,
    pub reason: FinishReason,
    pub called: bool,
    /// It was cut off inside a call.
    pub unfinished_call: bool,
}

#[derive(Default)]
struct Draft {
    message: AssistantMessage,
    calls_started: usize,
    accepted: bool,
}

impl Agent {
    /// Streams a reply into the transcript, and hands each call to `calls` as soon as it is whole.
    pub(super) async fn hear(
        &mut self,
        model: &dyn ChatModel,
        request: ChatRequest,
        calls: &mut Calls,
        turn: &mut Turn,
    ) -> Result<Reply, TurnError> {
        let started = Instant::now();
        let mut draft = Draft::default();
        let mut finish = self.stream(model, request.clone(), &mut draft, calls, turn).await;
        // When the process that lent the model dies, asking again takes the model over.
        if let Err(TurnError::Model(error @ ChatError::Unavailable(_))) = &finish
            && draft.accepted
            && draft.message.tool_calls.is_empty()
        {
            self.link.warn(format!("{error}; asking again"));
            draft = Draft::default();
            finish = self.stream(model, request, &mut draft, calls, turn).await;
        }

        let (usage, timings) =
            finish.as_ref().map(|finish| (finish.usage, finish.timings)).unwrap_or_default();
        let failed = matches!(finish, Err(TurnError::Model(_)));
        let latency_ms = started.elapsed().as_millis() as u64;
        let spent = SourceStats { requests: 1, errors: failed.into(), latency_ms, usage, timings };
        self.link.count(|stats| *stats.sources.entry(self.options.source.clone()).or_default() += spent);

        let Draft { mut message, calls_started, .. } = draft;
        let (text, whole_calls) = (message.content.clone(), message.tool_calls.len());
        message.tokens = finish.as_mut().ok().and_then(|finish| finish.tokens.take());
        // What a failed request left is dropped, so that it can be retried, unless calls came of it.
        let worth_keeping = !text.is_empty() || (finish.is_ok() && !message.reasoning.is_empty());
        if whole_calls > 0 || (worth_keeping && !failed) {
            self.record(Record::Entry(Entry::Reply(message)));
        }
        let Finish { reason, .. } = finish?;
        self.record(Record::Usage(usage));
        if usage.prompt_tokens > 0 {
            self.counted =
                Some((usage.prompt_tokens + usage.completion_tokens, self.transcript.entries().len()));
        }
        self.measure_context();
        self.link.emit(Event::ReplyFinished { reason: reason.clone(), usage, timings });
        let unfinished_call = reason == FinishReason::Length && calls_started > whole_calls;
        Ok(Reply { text, reason, called: whole_calls > 0, unfinished_call })
    }

    async fn stream(
        &self,
        model: &dyn ChatModel,
        request: ChatRequest,
        draft: &mut Draft,
        calls: &mut Calls,
        turn: &mut Turn,
    ) -> Result<Finish, TurnError> {
        // A remote server may know nothing of thinking budgets, so they are enforced here too.
        let budget = match &request.input {
            Input::Chat(conversation) => conversation.thinking.budget.filter(|budget| *budget > 0),
            _ => None,
        };
        let max_reasoning_bytes = budget.map_or(MAX_TEXT_BYTES, |budget| budget as usize * BYTES_PER_TOKEN);
        self.link.emit(Event::ReplyStarted);
        let mut events = model.chat(request);
        let message = &mut draft.message;
        while message.reasoning.len() <= max_reasoning_bytes && message.content.len() <= MAX_TEXT_BYTES {
            let event = turn.cancel.run_until_cancelled(events.next()).await.ok_or(TurnError::Cancelled)?;
            match event.ok_or_else(|| ChatError::Failed("its reply ended early".into()))?? {
                ChatEvent::Accepted => draft.accepted = true,
                ChatEvent::Prefill { done, cached, total } => {
                    self.link.emit(Event::Prefill { done, cached, total })
                }
                ChatEvent::Reasoning(text) => {
                    message.reasoning.push_str(&text);
                    self.link.emit(Event::Reasoning(text));
                }
                ChatEvent::Text(text) => {
                    message.content.push_str(&text);
                    self.link.emit(Event::Text(text));
                }
                ChatEvent::ToolCallStarted { name } => {
                    draft.calls_started += 1;
                    self.link.emit(Event::ToolCallStarted { name });
                }
                ChatEvent::ToolCall(mut call) => {
                    if call.id.is_empty() || message.tool_calls.iter().any(|other| other.id == call.id) {
                        call.id = format!("call_{}", Uuid::new_v4().simple());
                    }
                    message.tool_calls.push(call.clone());
                    self.receive_call(call, calls, turn);
                }
                ChatEvent::Logprobs(_) => {}
                ChatEvent::Finished(finish) => return Ok(finish),
            }
        }
        Ok(Finish {
            reason: FinishReason::Length,
            usage: Default::default(),
            timings: Default::default(),
            tokens: None,
        })
    }
}
