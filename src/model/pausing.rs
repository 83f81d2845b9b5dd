//! Ctrl-Z for a run whose process must keep running for the sake of its borrowers.

use futures::StreamExt;
use futures::future::BoxFuture;
use inboard_protocol::{ChatError, ChatModel, ChatRequest, ChatStream, EngineStatus, Input, ModelInfo};

use crate::process::Run;

/// Holds replies back while the command is stopped, so that the run prints and starts nothing.
pub struct Pausing<M> {
    model: M,
    run: Run,
}

impl<M> Pausing<M> {
    pub fn new(model: M, run: &Run) -> Self {
        Self { model, run: run.clone() }
    }
}

impl<M: ChatModel> ChatModel for Pausing<M> {
    fn info(&self) -> BoxFuture<'_, Result<ModelInfo, ChatError>> {
        self.model.info()
    }

    fn chat(&self, request: ChatRequest) -> ChatStream {
        let paused = self.run.paused();
        let held_back = self.model.chat(request).then(move |event| {
            let mut paused = paused.clone();
            async move {
                paused.wait_for(|paused| !paused).await.ok();
                event
            }
        });
        held_back.boxed()
    }

    fn tokenize(&self, input: Input) -> BoxFuture<'_, Result<Vec<u32>, ChatError>> {
        self.model.tokenize(input)
    }

    fn status(&self) -> BoxFuture<'_, Option<EngineStatus>> {
        self.model.status()
    }
}
