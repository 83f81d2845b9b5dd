//! Why a remote request failed, and whether to try it again.

use std::error::Error;
use std::time::Duration;

use inboard_protocol::ChatError;
use reqwest::header::{LOCATION, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use serde_json::Value;

const QUOTED_CHARS: usize = 500;

pub enum Failure {
    Passing { reason: String, retry_after: Option<Duration> },
    Lasting(ChatError),
}

impl From<Failure> for ChatError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Passing { reason, .. } => Self::Failed(reason),
            Failure::Lasting(error) => error,
        }
    }
}

impl Failure {
    pub fn passing(reason: String) -> Self {
        Self::Passing { reason, retry_after: None }
    }

    pub fn unreachable(server: &str, error: reqwest::Error) -> Self {
        let cause = root_cause(&error.without_url());
        if cause.contains("certificate") {
            return Self::Lasting(ChatError::Failed(format!(
                "cannot trust {server}: {cause}; add its authority to the system's certificates, \
                 or name a file of them in SSL_CERT_FILE"
            )));
        }
        Self::passing(format!("cannot reach {server}: {cause}"))
    }

    pub fn unreadable(server: &str, error: &dyn Error) -> Self {
        Self::Lasting(ChatError::Failed(format!(
            "{server} does not answer like an OpenAI-compatible server: {}",
            root_cause(error)
        )))
    }

    pub async fn refusal(server: &str, response: Response) -> Self {
        let status = response.status();
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let retry_after =
            header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
        let advice = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                "; check the key (--openai-api-key, or the variable that remote.apiKeyEnv names)".to_owned()
            }
            StatusCode::NOT_FOUND => {
                "; check the model's name and the URL, which usually ends in /v1".to_owned()
            }
            _ => header(LOCATION).map(|url| format!("; it redirects to {url}")).unwrap_or_default(),
        };
        let text = response.text().await.unwrap_or_default();
        let body = serde_json::from_str(&text).unwrap_or(Value::String(text));
        let error = body.get("error").unwrap_or(&body);
        if let Some(overflow) = context_overflow(error) {
            return Self::Lasting(overflow);
        }
        let reason = format!("{server} answered {status}: {}{advice}", message_of(error));
        if matches!(status.as_u16(), 408 | 429 | 500 | 502..=504 | 529) {
            Self::Passing { reason, retry_after }
        } else {
            Self::Lasting(ChatError::Failed(reason))
        }
    }

    /// An error that came inside a stream.
    pub fn reported(server: &str, error: &Value) -> Self {
        context_overflow(error)
            .map_or_else(|| Self::passing(format!("{server} failed: {}", message_of(error))), Self::Lasting)
    }
}

pub fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

fn message_of(error: &Value) -> String {
    let text = error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), str::to_owned);
    text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(QUOTED_CHARS).collect()
}

/// Inboard and newer llama.cpp give the counts as fields, vLLM and SGLang only in words, and others not at all.
fn context_overflow(error: &Value) -> Option<ChatError> {
    let field = |name| error[name].as_u64().and_then(|count| u32::try_from(count).ok());
    if let (Some(prompt_tokens), Some(context_tokens)) = (field("n_prompt_tokens"), field("n_ctx")) {
        return Some(ChatError::ContextLengthExceeded { prompt_tokens, context_tokens });
    }
    let numbers = |text: &str| -> Vec<u32> {
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    };
    let message = message_of(error).to_lowercase();
    let is_exceeded = message.contains("exceed");
    let names = ["context length", "context size", "context window"];
    let names = if is_exceeded { &names[..] } else { &names[..1] };
    let rest = names.iter().find_map(|name| Some(message.split_once(name)?.1));
    // Only a number that follows the name is the limit. Another may be a request's id.
    let limit = rest.and_then(|rest| {
        let mut words = rest.split(|c: char| !c.is_ascii_alphanumeric());
        words.find(|word| !["", "is", "only", "of", "limit"].contains(word))?.parse().ok()
    });
    (limit.is_some() || is_exceeded && rest.is_some() || error["code"] == "context_length_exceeded").then(
        || ChatError::ContextLengthExceeded {
            prompt_tokens: limit.and(numbers(&message).into_iter().max()).unwrap_or(0),
            context_tokens: limit.unwrap_or(0),
        },
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_servers_way_of_saying_that_the_prompt_is_too_long_is_understood() {
        let expected = ChatError::ContextLengthExceeded { prompt_tokens: 5000, context_tokens: 4096 };
        for error in [
            json!({"type": "exceed_context_size_error", "n_prompt_tokens": 5000, "n_ctx": 4096}),
            json!({"message": "This model's maximum context length is 4096 tokens. However, your request has 5000 input tokens."}),
            json!({"message": "The input (5000 tokens) is longer than the model's context length (4096 tokens)."}),
            json!({"message": "request (5000 tokens) exceeds the available context size (4096 tokens)"}),
        ] {
            assert_eq!(context_overflow(&error), Some(expected.clone()), "{error}");
        }
        let uncounted = ChatError::ContextLengthExceeded { prompt_tokens: 0, context_tokens: 0 };
        for message in [
            "the request exceeds the available context size, try increasing it",
            "the request exceeds the available context size (request id 7)",
            "Your input exceeds the context window of this model.",
        ] {
            assert_eq!(context_overflow(&json!({"message": message})), Some(uncounted.clone()), "{message}");
        }
        for message in ["temperature must be at most 2", "quota exceeded", "context size must be at least 8"]
        {
            assert_eq!(context_overflow(&json!({"message": message})), None, "{message}");
        }
    }
}
