//! A [`ChatModel`] on an OpenAI-compatible server.

mod body;
mod endpoint;
mod failure;
mod reply;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use inboard_protocol::{ChatError, ChatEvent, ChatModel, ChatRequest, ChatStream, Input, ModelInfo};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::time::Instant;

use crate::wire::{Hints, ModelCard};
use endpoint::Endpoint;
pub use endpoint::RemoteError;
use failure::Failure;

/// Assumed until the server tells its context size, in its model list or in a refusal.
const ASSUMED_CONTEXT: u32 = 131_072;
/// How long a run waits for the model list when it could do without.
const LISTING_PATIENCE: Duration = Duration::from_millis(300);
const LISTING_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct RemoteConfig {
    /// Up to and including `/v1`, which is added to a URL with no path.
    pub base_url: String,
    /// `None` takes the first model that the server lists.
    pub model: Option<String>,
    pub api_key: Option<String>,
    pub headers: Vec<(String, String)>,
    /// Overrides what the server says.
    pub context_tokens: Option<u32>,
    pub max_retries: u32,
    /// Before the first retry; it doubles for each further one.
    pub first_pause: Duration,
    /// How long the server may say nothing.
    pub timeout: Duration,
    /// More fields for every request.
    pub extra_body: Map<String, Value>,
}

impl RemoteConfig {
    pub fn new(base_url: impl Into<String>) -> Self {
        Self {
            base_url: base_url.into(),
            model: None,
            api_key: None,
            headers: Vec::new(),
            context_tokens: None,
            max_retries: 4,
            first_pause: Duration::from_millis(500),
            // Some servers say nothing while they read a prompt on a CPU.
            timeout: Duration::from_secs(30 * 60),
            extra_body: Map::new(),
        }
    }
}

#[derive(Clone)]
pub struct RemoteModel {
    server: Arc<Server>,
    listing: Shared<BoxFuture<'static, Result<ModelInfo, ChatError>>>,
    listing_deadline: Instant,
}

struct Server {
    config: RemoteConfig,
    endpoint: Endpoint,
    context_from_refusal: OnceLock<u32>,
}

impl RemoteModel {
    /// Starts to fetch the model list, so it must be called inside a Tokio runtime.
    pub fn new(config: RemoteConfig) -> Result<Self, RemoteError> {
        let endpoint = Endpoint::new(&config)?;
        let server = Arc::new(Server { config, endpoint, context_from_refusal: OnceLock::new() });
        let listing = server.clone().listed_info().boxed().shared();
        tokio::spawn(listing.clone());
        Ok(Self { server, listing, listing_deadline: Instant::now() + LISTING_PATIENCE })
    }

    async fn name(&self) -> Result<String, ChatError> {
        match &self.server.config.model {
            Some(name) => Ok(name.clone()),
            None => Ok(self.listing.clone().await?.name),
        }
    }

    async fn start(self, mut request: ChatRequest) -> Result<ChatStream, ChatError> {
        let name = self.name().await?;
        let server = &self.server;
        let mut outcome = server.retrying(|| server.attempt(&name, &request)).await;
        // vLLM and SGLang refuse a `max_tokens` that exceeds the room left, where we must lower it.
        if matches!(outcome, Err(ChatError::ContextLengthExceeded { .. }))
            && request.max_tokens.take().is_some()
        {
            outcome = server.retrying(|| server.attempt(&name, &request)).await;
        }
        if let Err(ChatError::ContextLengthExceeded { context_tokens: told @ 1.., .. }) = outcome {
            server.context_from_refusal.get_or_init(|| told);
        }
        outcome
    }
}

impl Server {
    async fn retrying<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, ChatError>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut pause = self.config.first_pause;
        for _ in 0..self.config.max_retries {
            match attempt().await {
                Err(Failure::Passing { reason, retry_after }) => {
                    tracing::info!("{reason}; trying again");
                    let jittered = pause.mul_f32(0.75 + fastrand::f32() / 2.0);
                    tokio::time::sleep(retry_after.unwrap_or(jittered).min(LONGEST_PAUSE)).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
                settled => return settled.map_err(ChatError::from),
            }
        }
        attempt().await.map_err(ChatError::from)
    }

    /// Succeeds with the first output, so that whatever fails earlier can be retried unseen.
    async fn attempt(&self, name: &str, request: &ChatRequest) -> Result<ChatStream, Failure> {
        let Input::Chat(conversation) = &request.input else {
            return Err(Failure::Lasting(ChatError::Unsupported(
                "a remote model takes conversations only; send raw prompts to its own server".to_owned(),
            )));
        };
        let started = Instant::now();
        let post =
            self.endpoint.post("chat/completions").header(Hints::HEADER, body::hints(conversation, request));
        let body = body::chat(name, conversation, request);
        let post = match &self.config.extra_body {
            // A detour through `Value` would print each `f32` with the noise of an `f64`.
            extra if extra.is_empty() => post.json(&body),
            extra => post.json(&body::extended(&body, extra)),
        };
        let response = self.endpoint.send(post).await?;
        let mut events = reply::events(response, self.endpoint.to_string(), started);
        let first = events.next().await.transpose()?;
        let head = stream::iter([ChatEvent::Accepted].into_iter().chain(first).map(Ok));
        Ok(head.chain(events.map(|event| event.map_err(ChatError::from))).boxed())
    }

    async fn listed_info(self: Arc<Self>) -> Result<ModelInfo, ChatError> {
        #[derive(Deserialize)]
        struct Listing {
            data: Vec<ModelCard>,
        }
        let fetch = || self.endpoint.fetch::<Listing>(self.endpoint.get("models").timeout(LISTING_TIMEOUT));
        let mut cards = self.retrying(fetch).await?.data;
        // A server with one model answers to any name.
        if let Some(name) = self.config.model.as_ref().filter(|_| cards.len() > 1) {
            cards.retain(|card| card.id == *name);
        }
        let card = cards.into_iter().next().ok_or_else(|| {
            ChatError::Unavailable(format!("{} lists no model; name one with --model", self.endpoint))
        })?;
        let meta = card.meta.unwrap_or_default();
        let context = card.max_model_len.or(card.context_length).or(meta.n_ctx).filter(|&tokens| tokens > 0);
        Ok(ModelInfo {
            name: card.id,
            device: self.endpoint.to_string(),
            context_tokens: context.unwrap_or(ASSUMED_CONTEXT),
            small: meta.small,
        })
    }
}

impl ChatModel for RemoteModel {
    fn info(&self) -> BoxFuture<'_, Result<ModelInfo, ChatError>> {
        Box::pin(async {
            let Server { config, endpoint, context_from_refusal } = &*self.server;
            let name = self.name().await?;
            let listed = tokio::time::timeout_at(self.listing_deadline, self.listing.clone()).await;
            let listed = listed.ok().and_then(Result::ok);
            let context = config.context_tokens.or(context_from_refusal.get().copied());
            Ok(ModelInfo {
                name,
                device: endpoint.to_string(),
                context_tokens: context
                    .or(listed.as_ref().map(|info| info.context_tokens))
                    .unwrap_or(ASSUMED_CONTEXT),
                small: listed.is_some_and(|info| info.small),
            })
        })
    }

    fn chat(&self, request: ChatRequest) -> ChatStream {
        self.clone().start(request).try_flatten_stream().boxed()
    }

    fn tokenize(&self, _: Input) -> BoxFuture<'_, Result<Vec<u32>, ChatError>> {
        Box::pin(async { Err(ChatError::Unsupported("a remote model does not tokenize".to_owned())) })
    }
}
