//! A request as a remote server wants it.

use inboard_protocol::{ChatRequest, Conversation, Message, ResponseFormat, ToolChoice};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::wire::{ChatBody, Hints, Options, Tool, WireMessage};

#[derive(Serialize)]
pub struct Body<'a> {
    model: &'a str,
    #[serde(flatten)]
    chat: ChatBody,
    #[serde(flatten)]
    options: Options,
}

fn leading_system(conversation: &Conversation) -> Vec<&str> {
    let system = conversation.messages.iter().map_while(|message| match message {
        Message::System { content } => Some(content.as_str()),
        _ => None,
    });
    system.collect()
}

pub fn hints(conversation: &Conversation, request: &ChatRequest) -> String {
    json!(Hints {
        append_only: conversation.append_only,
        priority: request.priority,
        thinking: conversation.thinking,
        system_parts: leading_system(conversation).iter().map(|text| text.len()).collect(),
    })
    .to_string()
}

pub fn chat<'a>(model: &'a str, conversation: &Conversation, request: &ChatRequest) -> Body<'a> {
    let system = leading_system(conversation);
    let joined =
        (!system.is_empty()).then(|| WireMessage::new("system", system.join(Hints::SYSTEM_SEPARATOR)));
    let rest = conversation.messages[system.len()..].iter().map(WireMessage::from);

    let thinking = conversation.thinking;
    let mut template_options = conversation.template_options.clone();
    if let Some(enabled) = if thinking.budget == Some(0) { Some(false) } else { thinking.enabled } {
        template_options.insert("enable_thinking".to_owned(), enabled.into());
    }
    if conversation.append_only {
        template_options.entry("preserve_thinking").or_insert(true.into());
    }

    let has_tools = !conversation.tools.is_empty();
    let chat = ChatBody {
        messages: joined.into_iter().chain(rest).collect(),
        tools: has_tools.then(|| conversation.tools.iter().map(Tool::from).collect()),
        tool_choice: match &request.tool_choice {
            ToolChoice::Auto => None,
            ToolChoice::None => has_tools.then(|| json!("none")),
            ToolChoice::Required => Some(json!("required")),
            ToolChoice::Named(name) => Some(json!({"type": "function", "function": {"name": name}})),
        },
        // llama.cpp allows one call a turn unless told otherwise.
        parallel_tool_calls: has_tools.then_some(!request.single_tool_call),
        response_format: match &request.response_format {
            ResponseFormat::Text => None,
            ResponseFormat::JsonObject => Some(json!({"type": "json_object"})),
            ResponseFormat::JsonSchema(schema) => {
                Some(json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}))
            }
        },
        reasoning_effort: thinking.effort.map(|effort| json!(effort)),
        chat_template_kwargs: (!template_options.is_empty()).then_some(template_options),
        logprobs: request.logprobs.map(|_| true),
        top_logprobs: request.logprobs.map(u32::from),
    };
    Body { model, chat, options: Options::streaming(request) }
}

/// The user's fields replace ours, but only add to an object, so that a side request still skips thinking.
pub fn extended(body: &Body, extra: &Map<String, Value>) -> Value {
    let mut body = json!(body);
    for (name, value) in extra {
        match (&mut body[name], value) {
            (Value::Object(ours), Value::Object(theirs)) => {
                for (key, value) in theirs {
                    ours.entry(key).or_insert_with(|| value.clone());
                }
            }
            (ours, theirs) => *ours = theirs.clone(),
        }
    }
    body
}
