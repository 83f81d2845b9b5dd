//! Reading a request for a response.

use inboard_protocol::{AssistantMessage, ChatRequest, Conversation, Input, Message, ToolCall};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::tools::{self, FREE_TEXT, Origins, qualified};
use crate::http::ApiError;
use crate::http::body::{JsonBody, unsupported};
use crate::http::content::{Field, append, plain_message};
use crate::http::options::{self, Delivery};
use crate::wire::decode_arguments;

const STATELESS: &str = "not supported; this server stores nothing, so send the whole conversation as input";

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseBody {
    instructions: Option<String>,
    input: Value,
    tools: Value,
    tool_choice: Value,
    parallel_tool_calls: Option<bool>,
    reasoning: Value,
    text: Value,
    include: Option<Vec<String>>,
    chat_template_kwargs: Option<Map<String, Value>>,
}

pub fn read(body: &JsonBody, origins: &mut Origins) -> Result<(ChatRequest, Delivery), ApiError> {
    body.refuse(&["previous_response_id", "conversation", "prompt", "store", "background"], STATELESS)?;
    body.refuse(&["logprobs", "top_logprobs", "context_management"], "not supported on this route")?;
    body.refuse(&["response_format"], "not supported on this route; use text.format")?;
    body.refuse(&["reasoning_effort"], "not supported on this route; use reasoning.effort")?;
    body.allow_only("truncation", &json!("disabled"))?;
    body.allow_only("n", &json!(1))?;
    let wire: ResponseBody = body.part()?;
    if wire.include.iter().flatten().any(|part| part.ends_with("logprobs")) {
        return Err(unsupported("include", "logprobs are not supported on this route"));
    }

    let mut tools = tools::read(&Field::new(&wire.tools, "tools"), origins)?;
    let mut messages = Vec::new();
    match &wire.input {
        Value::String(text) => messages.push(Message::user(text)),
        items => {
            for item in Field::new(items, "input").items()? {
                if item.value["type"] == "additional_tools" {
                    tools.extend(tools::read(&item.get("tools"), origins)?);
                } else {
                    add_item(&item, &mut messages)?;
                }
            }
        }
    }
    if messages.is_empty() {
        return Err(ApiError::invalid("input", "must be a string or hold at least one item"));
    }
    messages.splice(..0, wire.instructions.filter(|text| !text.is_empty()).map(Message::system));

    let mut conversation = Conversation {
        messages,
        tools,
        thinking: options::thinking(&Field::new(&wire.reasoning, "reasoning").get("effort"))?,
        template_options: wire.chat_template_kwargs.unwrap_or_default(),
        append_only: false,
    };
    if wire.reasoning["context"] == "all_turns" {
        options::keep_old_thinking(&mut conversation);
    }
    let (request, delivery) = options::read(body, Input::Chat(conversation))?;
    let request = ChatRequest {
        tool_choice: options::tool_choice(&Field::new(&wire.tool_choice, "tool_choice"))?,
        single_tool_call: wire.parallel_tool_calls == Some(false),
        response_format: options::response_format(&Field::new(&wire.text, "text").get("format"))?,
        ..request
    };
    Ok((request, delivery))
}

fn add_item(item: &Field, messages: &mut Vec<Message>) -> Result<(), ApiError> {
    let (role, content) = (item.get("role"), item.get("content"));
    match item.get("type").optional_string()?.unwrap_or("message") {
        "message" if role.value == "assistant" => {
            let text = content.text()?;
            extend_reply(messages, |reply| append(&mut reply.content, &text));
        }
        "message" => messages.push(plain_message(role.string()?, content.text()?, &role.path)?),
        "reasoning" => {
            let text = Some(content.text()?)
                .filter(|text| !text.is_empty())
                .map_or_else(|| item.get("summary").text(), Ok)?;
            extend_reply(messages, |reply| append(&mut reply.reasoning, &text));
        }
        kind @ ("function_call" | "custom_tool_call") => {
            let call = ToolCall {
                id: item.get("call_id").string()?.to_owned(),
                name: qualified(item.get("namespace").optional_string()?, item.get("name").string()?),
                arguments: match kind {
                    "function_call" => decode_arguments(item.value["arguments"].clone()),
                    _ => json!({FREE_TEXT: item.get("input").string()?}),
                },
            };
            extend_reply(messages, |reply| reply.tool_calls.push(call));
        }
        "function_call_output" | "custom_tool_call_output" => messages.push(Message::Tool {
            call_id: item.get("call_id").string()?.to_owned(),
            content: item.get("output").text()?,
        }),
        "item_reference" => return Err(unsupported(&item.path, &format!("item_reference is {STATELESS}"))),
        kind => return Err(unsupported(&item.path, &format!("an item of type {kind:?} is not supported"))),
    }
    Ok(())
}

/// One reply arrives as several items in a row.
fn extend_reply(messages: &mut Vec<Message>, extend: impl FnOnce(&mut AssistantMessage)) {
    if let Some(Message::Assistant(reply)) = messages.last_mut() {
        return extend(reply);
    }
    let mut reply = AssistantMessage::default();
    extend(&mut reply);
    messages.push(Message::Assistant(reply));
}
