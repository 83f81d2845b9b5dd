//! Anthropic's `/v1/messages`.

mod request;
mod writer;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use bytes::Bytes;
use inboard_protocol::{Input, Message};
use serde_json::{Value, json};

use super::body::{JsonBody, unsupported};
use super::{ApiError, AppState, generation};
use writer::MessageWriter;

pub async fn create(State(app): AppState, bytes: Bytes) -> Result<Response, ApiError> {
    let (request, delivery) = request::read(&JsonBody::new(&bytes)?)?;
    if let Input::Chat(conversation) = &request.input
        && let Some(Message::Assistant(_)) = conversation.messages.last()
    {
        return Err(unsupported(
            "messages",
            "prefilling the reply is not supported; end with a user message",
        ));
    }
    generation::respond(app, vec![request], delivery, MessageWriter::new).await
}

pub async fn count_tokens(State(app): AppState, bytes: Bytes) -> Result<Json<Value>, ApiError> {
    let (request, _) = request::read(&JsonBody::new(&bytes)?)?;
    Ok(Json(json!({"input_tokens": app.model.tokenize(request.input).await?.len()})))
}
