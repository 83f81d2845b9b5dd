//! The body of `/v1/chat/completions`, apart from its [`Options`](super::Options).

use inboard_protocol::{AssistantMessage, Message, ToolCall, ToolSpec};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ChatBody {
    pub messages: Vec<WireMessage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<Tool>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_choice: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parallel_tool_calls: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_format: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chat_template_kwargs: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_logprobs: Option<u32>,
}

/// A message of a request, the message of a reply, or one delta of it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WireMessage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// Text, a list of parts, or null.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<String>,
    /// vLLM's name for `reasoning_content`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<Vec<WireCall>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
}

impl WireMessage {
    pub fn new(role: &str, content: impl Into<Value>) -> Self {
        Self { role: Some(role.to_owned()), content: Some(content.into()), ..Self::default() }
    }

    pub fn assistant(message: &AssistantMessage) -> Self {
        let calls: Vec<_> = message.tool_calls.iter().map(WireCall::from).collect();
        Self {
            reasoning_content: (!message.reasoning.is_empty()).then(|| message.reasoning.clone()),
            tool_calls: (!calls.is_empty()).then_some(calls),
            ..Self::new("assistant", message.content.as_str())
        }
    }

    /// The reasoning, under whichever name it came.
    pub fn take_reasoning(&mut self) -> String {
        self.reasoning_content
            .take()
            .filter(|text| !text.is_empty())
            .or(self.reasoning.take())
            .unwrap_or_default()
    }
}

/// For a message after the leading system text.
impl From<&Message> for WireMessage {
    fn from(message: &Message) -> Self {
        match message {
            // Qwen's templates raise an error at a system message that is not the first.
            Message::System { content } | Message::User { content } => Self::new("user", content.as_str()),
            Message::Assistant(message) => {
                let wire = Self::assistant(message);
                Self { reasoning: wire.reasoning_content.clone(), ..wire }
            }
            Message::Tool { call_id, content } => {
                Self { tool_call_id: Some(call_id.clone()), ..Self::new("tool", content.as_str()) }
            }
        }
    }
}

/// A tool call, or in a stream a piece of one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WireCall {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
    pub id: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub function: Option<CalledFunction>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CalledFunction {
    pub name: Option<String>,
    /// JSON inside a string, though some clients send the object itself.
    #[serde(default)]
    pub arguments: Value,
}

impl From<&ToolCall> for WireCall {
    fn from(call: &ToolCall) -> Self {
        let arguments = encode_arguments(&call.arguments).into();
        Self {
            index: None,
            id: Some(call.id.clone()),
            kind: Some("function".to_owned()),
            function: Some(CalledFunction { name: Some(call.name.clone()), arguments }),
        }
    }
}

/// Always a JSON object, because other servers refuse a conversation that holds anything else.
pub fn encode_arguments(arguments: &Value) -> String {
    match arguments {
        Value::Object(_) => arguments.to_string(),
        broken => serde_json::json!({ "unreadable_arguments": broken }).to_string(),
    }
}

/// The object that `arguments` spell, or their text when they spell none.
pub fn decode_arguments(arguments: Value) -> Value {
    match arguments {
        Value::Object(_) => arguments,
        Value::Null => Map::new().into(),
        Value::String(text) if text.trim().is_empty() => Map::new().into(),
        Value::String(text) => serde_json::from_str(&text).map_or(Value::String(text), Value::Object),
        other => other.to_string().into(),
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Tool {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub function: Option<Function>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub parameters: Value,
}

impl From<&ToolSpec> for Tool {
    fn from(tool: &ToolSpec) -> Self {
        let ToolSpec { name, description, parameters } = tool.clone();
        let function = Function { name, description: Some(description), parameters };
        Self { kind: Some("function".to_owned()), function: Some(function) }
    }
}
