//! Refusals, in the shape of the API that was called.

use axum::Json;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use inboard_protocol::ChatError;
use serde_json::{Value, json};

/// A message may quote the request, which can be huge.
const MESSAGE_CHARS: usize = 1000;

#[derive(Debug, Clone, Copy)]
pub enum Dialect {
    OpenAi,
    Anthropic,
}

impl Dialect {
    pub fn of(request: &Parts) -> Self {
        let anthropic = request.uri.path().starts_with("/v1/messages")
            || request.headers.contains_key("anthropic-version");
        if anthropic { Self::Anthropic } else { Self::OpenAi }
    }
}

#[derive(Debug, Clone)]
pub struct ApiError {
    status: StatusCode,
    pub message: String,
    parameter: Option<String>,
    code: Option<&'static str>,
    /// The prompt's tokens and the context's.
    overflow: Option<(u32, u32)>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl AsRef<str>) -> Self {
        let message = message.as_ref().chars().take(MESSAGE_CHARS).collect();
        Self { status, message, parameter: None, code: None, overflow: None }
    }

    pub fn invalid(parameter: impl AsRef<str>, problem: impl std::fmt::Display) -> Self {
        let parameter = parameter.as_ref();
        let error = Self::new(StatusCode::BAD_REQUEST, format!("{parameter}: {problem}"));
        Self { parameter: Some(parameter.chars().take(MESSAGE_CHARS).collect()), ..error }
    }

    pub fn coded(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn body(&self, dialect: Dialect) -> Value {
        let kind = match (self.status.as_u16(), dialect) {
            (401, _) => "authentication_error",
            (403, _) => "permission_error",
            (404, _) => "not_found_error",
            (413, Dialect::Anthropic) => "request_too_large",
            (429, _) => "rate_limit_error",
            (500.., Dialect::Anthropic) => "api_error",
            (500.., Dialect::OpenAi) => "server_error",
            _ => "invalid_request_error",
        };
        match dialect {
            Dialect::Anthropic => {
                // Claude Code compacts its conversation when it reads these words.
                let too_long =
                    |(prompt, context)| format!("prompt is too long: {prompt} tokens > {context} maximum");
                let message = self.overflow.map_or_else(|| self.message.clone(), too_long);
                json!({"type": "error", "error": {"type": kind, "message": message}})
            }
            Dialect::OpenAi => {
                let mut error = json!({"message": self.message, "type": kind, "param": self.parameter, "code": self.code});
                if let Some((prompt, context)) = self.overflow {
                    (error["n_prompt_tokens"], error["n_ctx"]) = (prompt.into(), context.into());
                }
                json!({ "error": error })
            }
        }
    }

    pub fn respond(self, dialect: Dialect) -> Response {
        let mut response = (self.status, Json(self.body(dialect))).into_response();
        let extra = match self.status.as_u16() {
            401 => Some((header::WWW_AUTHENTICATE, "Bearer")),
            429 | 503 => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

/// Carries the error out to the gate, which knows the dialect.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

impl From<ChatError> for ApiError {
    fn from(error: ChatError) -> Self {
        let with = |status| Self::new(status, error.to_string());
        match &error {
            ChatError::InvalidRequest { message, parameter: Some(name) } if !message.contains(name) => {
                Self::invalid(name, message)
            }
            ChatError::InvalidRequest { parameter, .. } => {
                Self { parameter: parameter.clone(), ..with(StatusCode::BAD_REQUEST) }
            }
            &ChatError::ContextLengthExceeded { prompt_tokens, context_tokens } => {
                // Clients match OpenAI's wording to learn that they must shrink their history.
                let message = format!(
                    "This model's maximum context length is {context_tokens} tokens. However, your messages \
                     resulted in {prompt_tokens} tokens. Shorten them, or start the server with a larger --context."
                );
                let error = Self::new(StatusCode::BAD_REQUEST, message).coded("context_length_exceeded");
                Self { overflow: Some((prompt_tokens, context_tokens)), ..error }
            }
            ChatError::Overloaded => with(StatusCode::TOO_MANY_REQUESTS).coded("rate_limit_exceeded"),
            ChatError::Unsupported(_) => with(StatusCode::BAD_REQUEST),
            ChatError::Unavailable(_) => with(StatusCode::SERVICE_UNAVAILABLE),
            ChatError::Failed(_) => with(StatusCode::INTERNAL_SERVER_ERROR),
        }
    }
}
