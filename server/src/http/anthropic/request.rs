//! Reading a request for a message.

use std::collections::HashSet;

use inboard_protocol::{
    AssistantMessage, ChatRequest, Conversation, Input, Message, Thinking, ToolCall, ToolSpec,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::http::ApiError;
use crate::http::body::{JsonBody, unsupported};
use crate::http::content::{Field, append, plain_message, unsupported_tool};
use crate::http::options::{self, Delivery};
use crate::wire::decode_arguments;

/// Claude Code puts this first and changes it with every request, which would defeat the cache.
const BILLING_BLOCK: &str = "x-anthropic-billing-header:";

#[derive(Default, Deserialize)]
#[serde(default)]
struct MessageBody {
    system: Value,
    messages: Value,
    tools: Value,
    tool_choice: Value,
    thinking: Option<ThinkingConfig>,
    output_config: Value,
    output_format: Value,
    context_management: Value,
    chat_template_kwargs: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
struct ThinkingConfig {
    #[serde(rename = "type")]
    kind: ThinkingKind,
    budget_tokens: Option<u32>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ThinkingKind {
    Enabled,
    Adaptive,
    Disabled,
}

pub fn read(body: &JsonBody) -> Result<(ChatRequest, Delivery), ApiError> {
    body.refuse(&["mcp_servers", "container"], "not supported; this server runs no tools")?;
    body.refuse(&["logprobs", "top_logprobs"], "not supported on this route")?;
    body.refuse(&["response_format", "reasoning_effort"], "not supported on this route; use output_config")?;
    body.allow_only("n", &json!(1))?;
    let wire: MessageBody = body.part()?;
    let mut messages = Vec::new();
    for message in Field::new(&wire.messages, "messages").items()? {
        add_message(&message, &mut messages)?;
    }
    if messages.is_empty() {
        return Err(ApiError::invalid("messages", "must hold at least one message"));
    }
    messages.splice(..0, system(&Field::new(&wire.system, "system"))?);

    let output = Field::new(&wire.output_config, "output_config");
    let effort = options::thinking(&output.get("effort"))?.effort;
    let mut conversation = Conversation {
        messages,
        tools: tools(&wire)?,
        thinking: Thinking {
            // In this API a model thinks only when asked to.
            enabled: Some(wire.thinking.as_ref().is_some_and(|config| config.kind != ThinkingKind::Disabled)),
            effort,
            budget: wire.thinking.and_then(|config| config.budget_tokens),
        },
        template_options: wire.chat_template_kwargs.unwrap_or_default(),
        append_only: false,
    };
    for edit in Field::new(&wire.context_management, "context_management").get("edits").items()? {
        let keep = &edit.value["keep"];
        if !edit.get("type").string()?.starts_with("clear_thinking_") {
            return Err(unsupported(&edit.path, "not supported; shorten the conversation in the client"));
        } else if keep == "all" || keep["type"] == "all" {
            options::keep_old_thinking(&mut conversation);
        }
    }
    let format = match wire.output_format {
        Value::Null => output.get("format"),
        _ => Field::new(&wire.output_format, "output_format"),
    };
    let (request, delivery) = options::read(body, Input::Chat(conversation))?;
    let request = ChatRequest {
        tool_choice: options::tool_choice(&Field::new(&wire.tool_choice, "tool_choice"))?,
        single_tool_call: wire.tool_choice["disable_parallel_tool_use"] == true,
        response_format: options::response_format(&format)?,
        ..request
    };
    Ok((request, delivery))
}

fn system(system: &Field) -> Result<Option<Message>, ApiError> {
    let mut text = String::new();
    if system.value.is_array() {
        for block in system.items()? {
            append(
                &mut text,
                Some(block.text_part()?).filter(|part| !part.starts_with(BILLING_BLOCK)).unwrap_or(""),
            );
        }
    } else {
        text = system.text()?;
    }
    Ok((!text.is_empty()).then(|| Message::system(text)))
}

fn add_message(message: &Field, messages: &mut Vec<Message>) -> Result<(), ApiError> {
    let (role, content) = (message.get("role"), message.get("content"));
    match role.string()? {
        "assistant" if content.value.is_array() => messages.push(Message::Assistant(assistant(&content)?)),
        "user" if content.value.is_array() => {
            let mut text = String::new();
            for block in content.items()? {
                if block.value["type"] == "tool_result" {
                    messages.push(tool_result(&block)?);
                } else {
                    append(&mut text, block.text_part()?);
                }
            }
            messages.extend((!text.is_empty()).then(|| Message::user(text)));
        }
        name => messages.push(plain_message(name, text_with_tool_news(&content)?, &role.path)?),
    }
    Ok(())
}

fn assistant(content: &Field) -> Result<AssistantMessage, ApiError> {
    let mut message = AssistantMessage::default();
    for block in content.items()? {
        match block.value["type"].as_str() {
            Some("thinking") => append(&mut message.reasoning, block.get("thinking").string()?),
            // Another provider's thinking, which only that provider can read.
            Some("redacted_thinking") => {}
            Some("tool_use") => message.tool_calls.push(ToolCall {
                id: block.get("id").string()?.to_owned(),
                name: block.get("name").string()?.to_owned(),
                arguments: decode_arguments(block.value["input"].clone()),
            }),
            _ => append(&mut message.content, block.text_part()?),
        }
    }
    Ok(message)
}

fn tool_result(block: &Field) -> Result<Message, ApiError> {
    let label = if block.value["is_error"] == true { "Error: " } else { "" };
    Ok(Message::Tool {
        call_id: block.get("tool_use_id").string()?.to_owned(),
        content: format!("{label}{}", text_with_tool_news(&block.get("content"))?),
    })
}

/// Claude Code names a tool that it has just loaded in a block of its own.
fn text_with_tool_news(content: &Field) -> Result<String, ApiError> {
    if !content.value.is_array() {
        return content.text();
    }
    let mut text = String::new();
    for block in content.items()? {
        let name = match block.value["type"].as_str() {
            Some("tool_reference") => block.get("tool_name"),
            Some("tool_addition") => defined_tool(&block).unwrap_or_else(|| block.get("tool")).get("name"),
            _ => {
                append(&mut text, block.text_part()?);
                continue;
            }
        };
        append(&mut text, &format!("The tool {} is now available.", name.string()?));
    }
    Ok(text)
}

fn defined_tool<'a>(block: &Field<'a>) -> Option<Field<'a>> {
    (block.value["type"] == "tool_addition" && !block.value["tool"]["definition"].is_null())
        .then(|| block.get("tool").get("definition"))
}

/// Those in `tools` and those that messages define, of which the latest with each name counts.
fn tools(wire: &MessageBody) -> Result<Vec<ToolSpec>, ApiError> {
    let mut fields: Vec<_> = Field::new(&wire.tools, "tools").items()?.collect();
    for message in Field::new(&wire.messages, "messages").items()? {
        let blocks = message.get("content").items().into_iter().flatten();
        fields.extend(blocks.filter_map(|block| defined_tool(&block)));
    }
    let mut specs = fields.into_iter().map(tool).collect::<Result<Vec<_>, _>>()?;
    let mut seen = HashSet::new();
    specs.reverse();
    specs.retain(|spec| seen.insert(spec.name.clone()));
    specs.reverse();
    Ok(specs)
}

fn tool(tool: Field) -> Result<ToolSpec, ApiError> {
    match tool.get("type").optional_string()? {
        None | Some("custom") => tool.tool("input_schema"),
        Some(kind) => Err(unsupported_tool(&tool.path, kind)),
    }
}
