//! `/v1/completions`: raw prompts, with no chat template.

use axum::extract::State;
use axum::response::Response;
use axum::response::sse::Event;
use bytes::Bytes;
use inboard_protocol::{ChatEvent, ChatRequest, Input};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::body::{JsonBody, unsupported};
use super::chat::{Envelope, finish_reason};
use super::content::Field;
use super::generation::{self, Writer};
use super::{ApiError, AppState, options};
use crate::wire::Logprob;

/// OpenAI's default on this route.
const DEFAULT_MAX_TOKENS: u32 = 16;

#[derive(Deserialize)]
struct CompletionBody {
    prompt: Value,
    logprobs: Option<u32>,
    echo: Option<bool>,
    #[serde(default)]
    response_format: Value,
}

pub async fn create(State(app): AppState, bytes: Bytes) -> Result<Response, ApiError> {
    let body = JsonBody::new(&bytes)?;
    body.refuse(&["suffix"], "not supported; write the model's fill-in-the-middle tokens into the prompt")?;
    body.refuse(&["tools"], "not supported on this route; use /v1/chat/completions")?;
    let completion: CompletionBody = body.part()?;
    let prompts = prompts(&completion.prompt).ok_or_else(|| {
        ApiError::invalid("prompt", "must be a string, a list of token ids, or a list of either")
    })?;
    let n = options::choices(&body, prompts.len())?;
    let (request, delivery) = options::read(&body, Input::default())?;
    let mut request = ChatRequest {
        max_tokens: request.max_tokens.or(Some(DEFAULT_MAX_TOKENS)),
        logprobs: completion.logprobs.map(|count| options::alternatives(count, "logprobs")).transpose()?,
        response_format: options::response_format(&Field::new(
            &completion.response_format,
            "response_format",
        ))?,
        ..request
    };
    let (mut requests, mut choices) = (Vec::new(), Vec::new());
    for prompt in prompts {
        let text = match (completion.echo, &prompt) {
            (None | Some(false), _) => String::new(),
            (_, Input::Text(text)) if request.logprobs.is_none() => text.clone(),
            _ => return Err(unsupported("echo", "not supported with logprobs or token ids")),
        };
        request.input = prompt;
        requests.extend(options::repeated(&request, n));
        choices.extend((0..n).map(|_| Choice { text: text.clone(), ..Choice::default() }));
    }
    generation::respond(app, requests, delivery, |model| CompletionWriter {
        envelope: Envelope::new("cmpl-", "text_completion", model, delivery),
        choices,
        n,
    })
    .await
}

fn prompts(prompt: &Value) -> Option<Vec<Input>> {
    let one = |value: &Value| match value {
        Value::String(text) => Some(Input::Text(text.clone())),
        _ => Vec::deserialize(value).ok().filter(|ids: &Vec<u32>| !ids.is_empty()).map(Input::Tokens),
    };
    let many = || prompt.as_array().filter(|items| !items.is_empty())?.iter().map(one).collect();
    one(prompt).map(|input| vec![input]).or_else(many)
}

struct CompletionWriter {
    envelope: Envelope,
    choices: Vec<Choice>,
    /// Choices for each prompt.
    n: usize,
}

#[derive(Default)]
struct Choice {
    text: String,
    /// Each with its offset in the reply, in characters.
    logprobs: Vec<(usize, Logprob)>,
    logprobs_sent: usize,
    finish_reason: Option<&'static str>,
}

impl Choice {
    fn worded(&self, index: usize, text: &str, tokens: &[(usize, Logprob)]) -> Value {
        let column = |cell: fn(&(usize, Logprob)) -> Value| tokens.iter().map(cell).collect::<Value>();
        let logprobs = (!tokens.is_empty()).then(|| {
            json!({
                "tokens": column(|(_, token)| json!(token.token)),
                "token_logprobs": column(|(_, token)| json!(token.logprob)),
                "text_offset": column(|(offset, _)| json!(offset)),
                "top_logprobs": column(|(_, token)| {
                    let top = token.top_logprobs.iter().flatten().chain([token]);
                    top.map(|other| (other.token.clone(), json!(other.logprob))).collect::<Map<_, _>>().into()
                }),
            })
        });
        json!({"index": index, "text": text, "logprobs": logprobs, "finish_reason": self.finish_reason})
    }
}

impl Writer for CompletionWriter {
    fn event(&mut self, index: usize, event: ChatEvent, frames: &mut Vec<Event>) {
        let choice = &mut self.choices[index];
        let text = match event {
            ChatEvent::Accepted if !choice.text.is_empty() => choice.text.clone(),
            ChatEvent::Text(text) => {
                choice.text.push_str(&text);
                text
            }
            ChatEvent::Logprobs(token) => {
                let offset =
                    choice.logprobs.last().map_or(0, |(offset, last)| offset + last.token.chars().count());
                return choice.logprobs.push((offset, token.into()));
            }
            ChatEvent::Finished(finish) => {
                self.envelope.totals.add(&finish, index.is_multiple_of(self.n));
                choice.finish_reason = Some(finish_reason(&finish.reason));
                String::new()
            }
            _ => return,
        };
        frames.push(self.envelope.chunk(choice.worded(
            index,
            &text,
            &choice.logprobs[choice.logprobs_sent..],
        )));
        choice.logprobs_sent = choice.logprobs.len();
    }

    fn end(&mut self, frames: &mut Vec<Event>) {
        self.envelope.end(frames);
    }

    fn failure(&mut self, error: &ApiError, frames: &mut Vec<Event>) {
        Envelope::failure(error, frames);
    }

    fn keep_alive(&mut self, frames: &mut Vec<Event>) {
        frames.push(generation::comment());
    }

    fn whole(self) -> Value {
        let choices = self.choices.iter().enumerate();
        self.envelope.with_usage(
            choices.map(|(index, choice)| choice.worded(index, &choice.text, &choice.logprobs)).collect(),
        )
    }
}
