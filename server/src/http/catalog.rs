//! The routes that ask about the model: `/v1/models`, `/tokenize` and `/health`.

use std::time::Duration;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use bytes::Bytes;
use inboard_protocol::Input;
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::{ApiError, App, AppState, chat};
use crate::wire::{ModelCard, ModelMeta};

const HEALTH_PATIENCE: Duration = Duration::from_millis(250);

/// Each has the fields of OpenAI's entry and of Anthropic's, whose clients call the same path.
async fn cards(app: &App) -> Result<Vec<Value>, ApiError> {
    let info = app.model.info().await?;
    let names = Some(&app.config.model_names[..]).filter(|names| !names.is_empty());
    let context = Some(info.context_tokens);
    let cards = names.unwrap_or(std::slice::from_ref(&info.name)).iter().map(|name| {
        #[derive(serde::Serialize)]
        struct Both {
            #[serde(flatten)]
            card: ModelCard,
            #[serde(flatten)]
            rest: Value,
        }
        let meta = Some(ModelMeta { n_ctx: context, small: info.small });
        let card = ModelCard { id: name.clone(), max_model_len: context, context_length: context, meta };
        let rest = json!({
            "object": "model", "created": app.started, "owned_by": "inboard",
            "type": "model", "display_name": info.name, "created_at": "1970-01-01T00:00:00Z",
            "lifecycle": "active", "max_input_tokens": context,
        });
        json!(Both { card, rest })
    });
    Ok(cards.collect())
}

pub async fn list(State(app): AppState) -> Result<Json<Value>, ApiError> {
    Ok(Json(json!({"object": "list", "data": cards(&app).await?, "has_more": false})))
}

pub async fn retrieve(
    State(app): AppState,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, ApiError> {
    let name = name.map(|Path(name)| name).unwrap_or_default();
    let card = cards(&app).await?.into_iter().find(|card| card["id"] == name);
    card.map(Json).ok_or_else(|| {
        ApiError::new(StatusCode::NOT_FOUND, format!("there is no model {name:?}; see /v1/models"))
            .coded("model_not_found")
    })
}

/// Takes llama.cpp's `content`, or vLLM's `prompt` or `messages`.
pub async fn tokenize(State(app): AppState, bytes: Bytes) -> Result<Json<Value>, ApiError> {
    #[derive(Deserialize)]
    struct Text {
        #[serde(alias = "content")]
        prompt: Option<String>,
    }
    let body = JsonBody::new(&bytes)?;
    body.refuse(&["with_pieces", "return_token_strs"], "not supported")?;
    body.allow_only("parse_special", &json!(true))?;
    let input = match body.part::<Text>()?.prompt {
        Some(text) => Input::Text(text),
        None if body.field("messages").is_null() => {
            return Err(ApiError::invalid("prompt", "give prompt, content or messages"));
        }
        None => chat::read(&body, None)?.0.input,
    };
    let tokens = app.model.tokenize(input).await?;
    let context = app.model.info().await?.context_tokens;
    Ok(Json(json!({"count": tokens.len(), "max_model_len": context, "tokens": tokens})))
}

/// Needs no key, so it tells nothing but whether the model is ready.
pub async fn health(State(app): AppState) -> Result<Json<Value>, ApiError> {
    match tokio::time::timeout(HEALTH_PATIENCE, app.model.info()).await {
        Ok(Ok(_)) => Ok(Json(json!({"status": "ok"}))),
        Ok(Err(_)) => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the model is not available")),
        Err(_) => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the model is loading")),
    }
}
