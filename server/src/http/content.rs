//! Reading the pieces of a conversation, which the three APIs spell almost alike.

use inboard_protocol::{AssistantMessage, Message, ToolSpec};
use serde_json::Value;

use super::ApiError;
use super::body::unsupported;

/// A value of the request, with the path that names it in a refusal.
#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    pub path: String,
}

impl<'a> Field<'a> {
    pub fn new(value: &'a Value, path: impl Into<String>) -> Self {
        Self { value, path: path.into() }
    }

    pub fn get(&self, key: &str) -> Self {
        Self::new(&self.value[key], format!("{}.{key}", self.path))
    }

    pub fn invalid(&self, problem: impl std::fmt::Display) -> ApiError {
        ApiError::invalid(&self.path, problem)
    }

    pub fn string(&self) -> Result<&'a str, ApiError> {
        self.value.as_str().ok_or_else(|| self.invalid("must be a string"))
    }

    pub fn optional_string(&self) -> Result<Option<&'a str>, ApiError> {
        if self.value.is_null() { Ok(None) } else { self.string().map(Some) }
    }

    /// Null is an empty list.
    pub fn items(&self) -> Result<impl Iterator<Item = Field<'a>> + use<'a>, ApiError> {
        let items = match self.value {
            Value::Null => &[][..],
            Value::Array(items) => items,
            _ => return Err(self.invalid("must be a list")),
        };
        let path = self.path.clone();
        Ok(items.iter().enumerate().map(move |(index, item)| Field::new(item, format!("{path}[{index}]"))))
    }

    /// A string, null, or a list of text parts.
    pub fn text(&self) -> Result<String, ApiError> {
        match self.value {
            Value::String(text) => Ok(text.clone()),
            Value::Null | Value::Array(_) => {
                Ok(self.items()?.map(|part| part.text_part()).collect::<Result<Vec<_>, _>>()?.join("\n"))
            }
            _ => Err(self.invalid("must be a string or a list of text parts")),
        }
    }

    pub fn text_part(&self) -> Result<&'a str, ApiError> {
        if self.value.is_string() {
            return self.string();
        }
        match self.get("type").optional_string()? {
            None | Some("text" | "input_text" | "output_text" | "reasoning_text" | "summary_text") => {
                self.get("text").string()
            }
            Some("refusal") => self.get("refusal").string(),
            Some(kind) => Err(unsupported(
                &self.path,
                &format!("{kind} content is not supported; the model reads only text"),
            )),
        }
    }

    /// A tool whose schema lies under `schema_key`.
    pub fn tool(&self, schema_key: &str) -> Result<ToolSpec, ApiError> {
        Ok(ToolSpec {
            name: self.get("name").string()?.to_owned(),
            description: self.get("description").optional_string()?.unwrap_or_default().to_owned(),
            parameters: self.value[schema_key].clone(),
        })
    }
}

pub fn unsupported_tool(path: &str, kind: &str) -> ApiError {
    unsupported(
        path,
        &format!(
            "a tool of type {kind:?} is not supported; this server runs no tools, so offer it as a function"
        ),
    )
}

pub fn plain_message(role: &str, content: String, role_path: &str) -> Result<Message, ApiError> {
    match role {
        "system" | "developer" => Ok(Message::System { content }),
        "user" => Ok(Message::User { content }),
        "assistant" => Ok(Message::Assistant(AssistantMessage { content, ..AssistantMessage::default() })),
        _ => Err(ApiError::invalid(role_path, format!("there is no role {role:?}"))),
    }
}

/// Joins a further block of a message to the text so far.
pub fn append(text: &mut String, block: &str) {
    if !text.is_empty() && !block.is_empty() {
        text.push('\n');
    }
    text.push_str(block);
}
