//! `/v1/responses`, without stored state: each request carries its whole conversation.

mod request;
mod tools;
mod writer;

use axum::extract::State;
use axum::response::Response;
use bytes::Bytes;

use super::body::JsonBody;
use super::{ApiError, AppState, generation};
use tools::Origins;
use writer::ResponseWriter;

pub async fn create(State(app): AppState, bytes: Bytes) -> Result<Response, ApiError> {
    let body = JsonBody::new(&bytes)?;
    let mut origins = Origins::new();
    let (request, delivery) = request::read(&body, &mut origins)?;
    generation::respond(app, vec![request], delivery, |model| ResponseWriter::new(model, &body, origins))
        .await
}
