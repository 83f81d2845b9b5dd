//! From requests to a response, whole or streamed, for any of the APIs.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;

use axum::Json;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures::stream::{self, BoxStream, SelectAll, StreamExt};
use inboard_protocol::{ChatError, ChatEvent, ChatRequest, Finish, Timings, Usage};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Sleep, sleep};

use super::options::Delivery;
use super::{ApiError, App};

/// Words a reply in one API. The same events make the stream and the whole answer, so the two agree.
pub trait Writer: Send + 'static {
    /// `choice` counts the requests that were started together.
    fn event(&mut self, choice: usize, event: ChatEvent, frames: &mut Vec<Event>);

    /// Follows the last choice's `Finished`.
    fn end(&mut self, _frames: &mut Vec<Event>) {}

    fn failure(&mut self, error: &ApiError, frames: &mut Vec<Event>);

    /// The answer to a request that does not stream.
    fn whole(self) -> Value;

    /// Fills a silence with at least one frame. Agents time the gaps between events, where a comment
    /// does not count.
    fn keep_alive(&mut self, frames: &mut Vec<Event>);
}

pub fn comment() -> Event {
    Event::default().comment("keep-alive")
}

pub fn data(value: &Value) -> Event {
    Event::default().data(value.to_string())
}

/// For the APIs that repeat a frame's type as the event's name.
pub fn named(value: &Value) -> Event {
    Event::default().event(value["type"].as_str().unwrap_or_default()).data(value.to_string())
}

/// Usage over several choices, with each prompt counted once.
#[derive(Default)]
pub struct Totals {
    pub usage: Usage,
    pub timings: Timings,
}

impl Totals {
    pub fn add(&mut self, finish: &Finish, first_of_prompt: bool) {
        let reply_only = Usage { prompt_tokens: 0, cached_tokens: 0, ..finish.usage };
        self.usage += if first_of_prompt { finish.usage } else { reply_only };
        self.timings += finish.timings;
    }
}

struct Generation<W> {
    app: Arc<App>,
    writer: W,
    events: SelectAll<BoxStream<'static, (usize, Result<ChatEvent, ChatError>)>>,
    unfinished: usize,
    /// Until the first output.
    waiting_since: Option<Instant>,
    _places: OwnedSemaphorePermit,
}

impl<W: Writer> Generation<W> {
    async fn step(&mut self, frames: &mut Vec<Event>) -> Result<(), ApiError> {
        let (choice, event) = self.events.next().await.ok_or_else(broke_off)?;
        let event = event?;
        if !matches!(event, ChatEvent::Accepted | ChatEvent::Prefill { .. })
            && let Some(since) = self.waiting_since.take()
        {
            self.app.metrics.observe_first_output(since.elapsed());
        }
        if let ChatEvent::Finished(Finish { usage, timings, .. }) = &event {
            self.unfinished -= 1;
            tracing::info!(
                prompt = usage.prompt_tokens,
                cached = usage.cached_tokens,
                generated = usage.completion_tokens,
                prefill_ms = timings.prefill_ms.round(),
                decode_ms = timings.decode_ms.round(),
                "reply"
            );
        }
        self.writer.event(choice, event, frames);
        if self.unfinished == 0 {
            self.writer.end(frames);
        }
        Ok(())
    }

    /// One timer serves the whole stream, since making or dropping one wakes another thread.
    async fn next_frames(&mut self, mut silence: Pin<&mut Sleep>) -> Vec<Event> {
        silence.as_mut().reset(Instant::now() + self.app.config.keep_alive);
        let mut frames = Vec::new();
        while frames.is_empty() && self.unfinished > 0 {
            tokio::select! {
                biased;
                outcome = self.step(&mut frames) => if let Err(error) = outcome {
                    self.writer.failure(&error, &mut frames);
                    self.unfinished = 0;
                },
                () = &mut silence => self.writer.keep_alive(&mut frames),
            }
        }
        frames
    }
}

fn broke_off() -> ChatError {
    ChatError::Failed("the model stopped without finishing its reply".to_owned())
}

/// Answers only once every request is accepted, so that a refusal has a real status. Dropping the
/// future or the response, as happens when the client leaves, cancels the requests.
pub async fn respond<W: Writer>(
    app: Arc<App>,
    requests: Vec<ChatRequest>,
    delivery: Delivery,
    writer: impl FnOnce(String) -> W,
) -> Result<Response, ApiError> {
    let (unfinished, waiting_since) = (requests.len(), Some(Instant::now()));
    let limit = app.config.max_requests;
    let wanted = u32::try_from(unfinished).ok().filter(|&wanted| wanted <= limit);
    let wanted =
        wanted.ok_or_else(|| ApiError::invalid("n", format!("this server takes {limit} replies at once")))?;
    let places = app.places.clone().try_acquire_many_owned(wanted).map_err(|_| ChatError::Overloaded)?;
    let writer = writer(app.model_name().await?);

    let mut events = SelectAll::new();
    for (choice, request) in requests.into_iter().enumerate() {
        let mut reply = app.model.chat(request);
        let accepted = reply.next().await.ok_or_else(broke_off)??;
        events.push(stream::iter([Ok(accepted)]).chain(reply).map(move |event| (choice, event)).boxed());
    }
    let mut generation = Generation { app, writer, events, unfinished, waiting_since, _places: places };

    if !delivery.stream {
        while generation.unfinished > 0 {
            generation.step(&mut Vec::new()).await?;
        }
        return Ok(Json(generation.writer.whole()).into_response());
    }
    let silence = Box::pin(sleep(generation.app.config.keep_alive));
    let frames = stream::unfold(Some((generation, silence)), async |state| {
        let (mut generation, mut silence) = state?;
        let frames = generation.next_frames(silence.as_mut()).await;
        Some((stream::iter(frames), (generation.unfinished > 0).then_some((generation, silence))))
    });
    let events = Sse::new(frames.flatten().map(Ok::<_, Infallible>));
    // nginx would otherwise hold the tokens back.
    Ok(([("x-accel-buffering", "no")], events).into_response())
}
