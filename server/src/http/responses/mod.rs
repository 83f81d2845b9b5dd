//! `/v1/responses`, without stored state: each request carries its whole conversation.

mod request;
mod writer;

use std::collections::HashMap;

use axum::extract::State;
use axum::response::Response;
use bytes::Bytes;

use super::body::JsonBody;
use super::{ApiError, AppState, generation};
use writer::ResponseWriter;

/// For each tool inside a namespace: the name that the model sees, then its namespace and own name.
type Namespaced = HashMap<String, (String, String)>;

pub async fn create(State(app): AppState, bytes: Bytes) -> Result<Response, ApiError> {
    let body = JsonBody::new(&bytes)?;
    let mut namespaced = Namespaced::new();
    let (request, delivery) = request::read(&body, &mut namespaced)?;
    generation::respond(app, vec![request], delivery, |model| ResponseWriter::new(model, &body, namespaced))
        .await
}
