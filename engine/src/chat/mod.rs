//! Conversations in, events out: the engine as a [`ChatModel`].

mod grammar;
mod guide;
mod plan;
mod reader;
mod reply;
#[cfg(test)]
mod tests;
mod validate;

use std::sync::{Arc, LazyLock};

use futures::future::{self, BoxFuture};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use inboard_models::ChatFormat;
use inboard_models::text::ReplyMemory;
use inboard_protocol::{
    ChatError, ChatEvent, ChatModel, ChatRequest, ChatStream, EngineStatus, Input, ModelInfo,
};

use self::grammar::Grammars;
use self::plan::{Plan, Planner};
use crate::Engine;

/// A model's format, and the grammars over its vocabulary.
pub struct Language(Arc<Grammars>);

impl From<ChatFormat> for Language {
    fn from(format: ChatFormat) -> Self {
        Self(Arc::new(Grammars::new(Arc::new(format))))
    }
}

impl Language {
    /// The first tool call or schema needs a trie of the vocabulary, which takes 0.3 s for Qwen's. This
    /// starts on it while the weights load, unless there are so few cores that it would hold them up.
    pub fn preparing_grammars(format: ChatFormat) -> Self {
        let language = Self::from(format);
        if std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 2) {
            let grammars = language.0.clone();
            // Without a thread, the first use builds it.
            let _ = std::thread::Builder::new().spawn(move || grammars.factory().is_ok());
        }
        language
    }
}

/// Its futures and streams must be polled inside a Tokio runtime.
pub struct ChatEngine {
    engine: Engine,
    planner: Arc<Planner>,
    info: ModelInfo,
}

impl ChatEngine {
    pub fn new(engine: Engine, language: impl Into<Language>, name: String, small: bool) -> Self {
        let language = language.into();
        let format = language.0.format();
        let context_tokens = engine.context_tokens();
        let memory = engine.checkpoint_folder().map(|folder| ReplyMemory::kept_in(folder, format.name()));
        Self {
            info: ModelInfo {
                name,
                device: engine.device().to_owned(),
                context_tokens: context_tokens as u32,
                small,
            },
            planner: Arc::new(Planner::new(language, memory.unwrap_or_default(), context_tokens)),
            engine,
        }
    }
}

impl ChatModel for ChatEngine {
    fn info(&self) -> BoxFuture<'_, Result<ModelInfo, ChatError>> {
        future::ok(self.info.clone()).boxed()
    }

    fn chat(&self, request: ChatRequest) -> ChatStream {
        let (engine, planner) = (self.engine.clone(), self.planner.clone());
        let submitted = async move {
            let Plan { job, events, call_grammar } = off_thread(move || planner.plan(&request)).await?;
            engine.submit(job)?;
            if let Some(grammar) = call_grammar {
                tokio::task::spawn_blocking(move || LazyLock::force(&grammar).is_some());
            }
            Ok(stream::once(future::ok(ChatEvent::Accepted)).chain(events))
        };
        submitted.try_flatten_stream().boxed()
    }

    fn tokenize(&self, input: Input) -> BoxFuture<'_, Result<Vec<u32>, ChatError>> {
        let planner = self.planner.clone();
        off_thread(move || planner.tokenize(&input)).boxed()
    }

    fn status(&self) -> BoxFuture<'_, Option<EngineStatus>> {
        future::ready(Some(self.engine.status())).boxed()
    }
}

/// Rendering a long conversation or compiling a schema would hold up every other task on an async thread.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ChatError> + Send + 'static,
) -> Result<T, ChatError> {
    let failed = |error| ChatError::Failed(format!("the prompt could not be prepared: {error}"));
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}
