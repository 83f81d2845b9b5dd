//! `/v1/chat/completions`.

mod envelope;
mod request;
mod writer;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use bytes::Bytes;

use super::body::JsonBody;
use super::{ApiError, AppState, generation, options};
use crate::wire::Hints;
pub use envelope::{Envelope, finish_reason};
pub use request::read;
use writer::ChatWriter;

pub async fn create(State(app): AppState, headers: HeaderMap, bytes: Bytes) -> Result<Response, ApiError> {
    let body = JsonBody::new(&bytes)?;
    let hints = headers.get(Hints::HEADER).map(|value| serde_json::from_slice(value.as_bytes())).transpose();
    let (request, delivery) = read(&body, hints.map_err(|error| ApiError::invalid(Hints::HEADER, error))?)?;
    let n = options::choices(&body, 1)?;
    let requests = options::repeated(&request, n).collect();
    generation::respond(app, requests, delivery, |model| {
        ChatWriter::new(Envelope::new("chatcmpl-", "chat.completion.chunk", model, delivery), n)
    })
    .await
}
