//! A model whose replies come from a script, while a real one does the work of each.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Context;
use futures::future::BoxFuture;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use inboard_protocol::{
    ChatError, ChatEvent, ChatModel, ChatRequest, ChatStream, EngineStatus, Finish, FinishReason, Input,
    ModelInfo, ResponseFormat, ToolCall, ToolChoice,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptedReply {
    #[serde(default)]
    reasoning: String,
    #[serde(default)]
    text: String,
    #[serde(default)]
    tool_calls: Vec<ScriptedCall>,
    /// How many the real model generates in its place.
    tokens: u32,
}

#[derive(Clone, Serialize, Deserialize)]
struct ScriptedCall {
    name: String,
    arguments: Value,
}

impl ScriptedReply {
    pub fn text(text: &str, tokens: u32) -> Self {
        Self { text: text.to_owned(), tokens, ..Self::default() }
    }

    fn events(&self, work: Finish) -> Vec<ChatEvent> {
        let written = |text: &String| (!text.is_empty()).then(|| text.clone());
        let mut events = Vec::from_iter(written(&self.reasoning).map(ChatEvent::Reasoning));
        events.extend(written(&self.text).map(ChatEvent::Text));
        for ScriptedCall { name, arguments } in self.tool_calls.iter().cloned() {
            events.push(ChatEvent::ToolCallStarted { name: name.clone() });
            let id = format!("call_{}", Uuid::new_v4().simple());
            events.push(ChatEvent::ToolCall(ToolCall { id, name, arguments }));
        }
        let reason =
            if self.tool_calls.is_empty() { FinishReason::EndOfTurn } else { FinishReason::ToolCalls };
        // The tokens that were drawn do not spell this reply, so the next prompt reads it anew.
        events.push(ChatEvent::Finished(Finish { reason, tokens: None, ..work }));
        events
    }
}

/// The real model never sees a reply before it has done that reply's work, so no drafter can guess from it.
pub struct Replaying {
    model: Arc<dyn ChatModel>,
    script: Mutex<VecDeque<ScriptedReply>>,
}

impl Replaying {
    pub fn new(model: Arc<dyn ChatModel>, script: &Path) -> anyhow::Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(script)?)?);
        let script = read().with_context(|| format!("cannot read the script {}", script.display()))?;
        Ok(Self { model, script: Mutex::new(script) })
    }

    /// Memory and compaction ask beside the conversation, and take no turn of the script.
    fn reply_to(&self, request: &ChatRequest) -> Option<ScriptedReply> {
        match (&request.tool_choice, &request.response_format) {
            (ToolChoice::None, ResponseFormat::Text) => {
                Some(ScriptedReply::text("The work so far went as planned.", 8))
            }
            (ToolChoice::None, _) => Some(ScriptedReply::text(r#"{"operations":[]}"#, 5)),
            _ => self.script.lock().unwrap_or_else(PoisonError::into_inner).pop_front(),
        }
    }
}

impl ChatModel for Replaying {
    /// A script takes an agent's steps whatever the weights are, so it needs an agent's prompt and tools.
    fn info(&self) -> BoxFuture<'_, Result<ModelInfo, ChatError>> {
        Box::pin(self.model.info().map_ok(|info| ModelInfo { small: false, ..info }))
    }

    fn chat(&self, request: ChatRequest) -> ChatStream {
        let Some(reply) = self.reply_to(&request) else {
            return stream::iter([Err(ChatError::Failed("the script has no more replies".into()))]).boxed();
        };
        // A grammar would force some tokens, and end the reply early.
        let work = ChatRequest {
            max_tokens: Some(reply.tokens),
            ignore_eos: true,
            response_format: ResponseFormat::Text,
            ..request
        };
        let replace = move |event| match event {
            ChatEvent::Accepted | ChatEvent::Prefill { .. } => vec![event],
            ChatEvent::Finished(work) => reply.events(work),
            _ => Vec::new(),
        };
        self.model.chat(work).map_ok(move |event| stream::iter(replace(event)).map(Ok)).try_flatten().boxed()
    }

    fn tokenize(&self, input: Input) -> BoxFuture<'_, Result<Vec<u32>, ChatError>> {
        self.model.tokenize(input)
    }

    fn status(&self) -> BoxFuture<'_, Option<EngineStatus>> {
        self.model.status()
    }
}
