//! Reading a chat completion's request.

use inboard_protocol::{
    AssistantMessage, ChatRequest, Conversation, Input, Message, Thinking, ToolCall, ToolSpec,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::ApiError;
use crate::http::body::JsonBody;
use crate::http::content::{Field, plain_message, unsupported_tool};
use crate::http::options::{self, Delivery};
use crate::wire::{ChatBody, Hints, Tool, WireCall, WireMessage, decode_arguments};

/// How other providers switch thinking on and off, and limit it.
#[derive(Deserialize)]
struct ThinkingOptions {
    enable_thinking: Option<bool>,
    #[serde(alias = "thinking_budget_tokens", alias = "thinking_token_budget")]
    thinking_budget: Option<i64>,
    #[serde(default)]
    reasoning: Value,
    #[serde(default)]
    thinking: Value,
}

pub fn read(body: &JsonBody, hints: Option<Hints>) -> Result<(ChatRequest, Delivery), ApiError> {
    body.refuse(&["functions", "function_call"], "not supported; use tools and tool_choice")?;
    body.refuse(&["audio", "echo", "web_search_options"], "not supported")?;
    body.allow_only("modalities", &json!(["text"]))?;
    body.allow_only("add_generation_prompt", &json!(true))?;
    let chat: ChatBody = body.part()?;
    if chat.messages.is_empty() {
        return Err(ApiError::invalid("messages", "must hold at least one message"));
    }
    let mut conversation = Conversation {
        messages: chat.messages.into_iter().enumerate().map(message).collect::<Result<_, _>>()?,
        tools: chat.tools.into_iter().flatten().enumerate().map(tool).collect::<Result<_, _>>()?,
        thinking: thinking(body.part()?, &chat.reasoning_effort.unwrap_or_default())?,
        template_options: chat.chat_template_kwargs.unwrap_or_default(),
        append_only: false,
    };
    let priority = hints.as_ref().map(|hints| hints.priority).unwrap_or_default();
    if let Some(hints) = hints {
        follow(&hints, &mut conversation);
    }
    let logprobs = match (chat.logprobs, chat.top_logprobs) {
        (Some(true), count) => Some(options::alternatives(count.unwrap_or(0), "top_logprobs")?),
        (_, Some(1..)) => return Err(ApiError::invalid("top_logprobs", "needs logprobs to be true")),
        _ => None,
    };
    let (request, delivery) = options::read(body, Input::Chat(conversation))?;
    let request = ChatRequest {
        tool_choice: options::tool_choice(&Field::new(&chat.tool_choice.unwrap_or_default(), "tool_choice"))?,
        single_tool_call: chat.parallel_tool_calls == Some(false),
        response_format: options::response_format(&Field::new(
            &chat.response_format.unwrap_or_default(),
            "response_format",
        ))?,
        logprobs,
        priority,
        ..request
    };
    Ok((request, delivery))
}

fn message((index, mut wire): (usize, WireMessage)) -> Result<Message, ApiError> {
    let path = |field| format!("messages[{index}].{field}");
    let content = Field::new(&wire.content.take().unwrap_or_default(), path("content")).text()?;
    match wire.role.take().ok_or_else(|| ApiError::invalid(path("role"), "is missing"))?.as_str() {
        "tool" => Ok(Message::Tool { call_id: wire.tool_call_id.unwrap_or_default(), content }),
        "assistant" => {
            let reasoning = wire.take_reasoning();
            let tool_calls = wire.tool_calls.into_iter().flatten().map(call).collect::<Option<_>>();
            let tool_calls = tool_calls
                .ok_or_else(|| ApiError::invalid(path("tool_calls"), "each call needs function.name"))?;
            Ok(Message::Assistant(AssistantMessage { reasoning, content, tool_calls, tokens: None }))
        }
        role => plain_message(role, content, &path("role")),
    }
}

fn call(wire: WireCall) -> Option<ToolCall> {
    let function = wire.function?;
    Some(ToolCall {
        id: wire.id.unwrap_or_default(),
        name: function.name?,
        arguments: decode_arguments(function.arguments),
    })
}

fn tool((index, tool): (usize, Tool)) -> Result<ToolSpec, ApiError> {
    match (tool.kind.as_deref(), tool.function) {
        (None | Some("function"), Some(function)) => Ok(ToolSpec {
            name: function.name,
            description: function.description.unwrap_or_default(),
            parameters: function.parameters,
        }),
        (None | Some("function"), None) => {
            Err(ApiError::invalid(format!("tools[{index}].function"), "is missing"))
        }
        (Some(kind), _) => Err(unsupported_tool(&format!("tools[{index}]"), kind)),
    }
}

fn thinking(other: ThinkingOptions, effort: &Value) -> Result<Thinking, ApiError> {
    let thinking = options::thinking(&match effort {
        Value::Null => Field::new(&other.reasoning, "reasoning").get("effort"),
        _ => Field::new(effort, "reasoning_effort"),
    })?;
    let switch = other.reasoning.as_bool().or(other.reasoning["enabled"].as_bool());
    let kind = Field::new(&other.thinking, "thinking").get("type").optional_string()?;
    let switch = switch.or(other.thinking.as_bool()).or(kind.map(|kind| kind != "disabled"));
    let budget = other.thinking["budget_tokens"].as_i64().or(other.reasoning["max_tokens"].as_i64());
    Ok(Thinking {
        enabled: other.enable_thinking.or(switch).or(thinking.enabled),
        budget: other.thinking_budget.or(budget).and_then(|budget| budget.try_into().ok()),
        ..thinking
    })
}

/// Restores what another Inboard had to blur for the sake of other servers.
fn follow(hints: &Hints, conversation: &mut Conversation) {
    conversation.append_only = hints.append_only;
    conversation.thinking = hints.thinking;
    if hints.thinking.enabled.is_some() || hints.thinking.budget == Some(0) {
        conversation.template_options.shift_remove("enable_thinking");
    }
    if hints.append_only {
        conversation.template_options.shift_remove("preserve_thinking");
    }
    if let Some(Message::System { content }) = conversation.messages.first()
        && let Some(parts) = split(content, &hints.system_parts)
    {
        conversation.messages.splice(..1, parts);
    }
}

/// `None` if a gateway has changed the text on its way.
fn split(mut text: &str, lengths: &[usize]) -> Option<Vec<Message>> {
    let (&last, leading) = lengths.split_last()?;
    let mut parts = Vec::new();
    for &length in leading {
        let (part, rest) = text.split_at_checked(length)?;
        parts.push(Message::system(part));
        text = rest.strip_prefix(Hints::SYSTEM_SEPARATOR)?;
    }
    parts.push(Message::system(text));
    (text.len() == last).then_some(parts)
}
