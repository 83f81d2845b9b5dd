//! The seam between whoever wants text and whoever makes it.

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::{ChatEvent, ChatRequest, Input, Timings, Usage};

/// Dropping the stream cancels the request.
pub type ChatStream = BoxStream<'static, Result<ChatEvent, ChatError>>;

/// A model in this process, behind the resident's socket, or on a remote server.
pub trait ChatModel: Send + Sync {
    /// Resolves once the model is ready.
    fn info(&self) -> BoxFuture<'_, Result<ModelInfo, ChatError>>;

    fn chat(&self, request: ChatRequest) -> ChatStream;

    /// The prompt that [`chat`](Self::chat) would read for this input.
    fn tokenize(&self, input: Input) -> BoxFuture<'_, Result<Vec<u32>, ChatError>>;

    /// `None` where there is no engine of ours to look into.
    fn status(&self) -> BoxFuture<'_, Option<EngineStatus>> {
        Box::pin(async { None })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelInfo {
    pub name: String,
    /// In words, for people. For a remote model, its server's URL.
    pub device: String,
    pub context_tokens: u32,
    /// Not trained as an agent: it needs a short prompt, few tools and close supervision.
    pub small: bool,
}

impl ModelInfo {
    /// Where requests go, or `None` if the model is on this machine.
    pub fn server(&self) -> Option<&str> {
        self.device.contains("://").then_some(&self.device)
    }
}

/// The engine now, and its totals since it started.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct EngineStatus {
    pub devices: Vec<DeviceStatus>,
    pub running: u32,
    pub waiting: u32,
    pub pages_total: u32,
    /// Held by requests in flight.
    pub pages_active: u32,
    /// Held only by the cache, and given up on demand.
    pub pages_cached: u32,
    pub checkpoint_bytes: u64,
    pub requests: u64,
    pub usage: Usage,
    pub timings: Timings,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceStatus {
    pub name: String,
    pub planned_bytes: u64,
    pub total_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum ChatError {
    #[error("{message}")]
    InvalidRequest { message: String, parameter: Option<String> },
    #[error(
        "the prompt has {prompt_tokens} tokens, but the context holds {context_tokens}; \
         shorten the prompt or raise --context"
    )]
    ContextLengthExceeded { prompt_tokens: u32, context_tokens: u32 },
    #[error("too many requests are waiting; try again shortly")]
    Overloaded,
    /// This model cannot do that at all, as with tokenizing on most remote servers.
    #[error("{0}")]
    Unsupported(String),
    /// The model could not be loaded or reached.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
}

impl ChatError {
    pub fn invalid(parameter: &str, message: impl Into<String>) -> Self {
        Self::InvalidRequest { message: message.into(), parameter: Some(parameter.to_owned()) }
    }
}
