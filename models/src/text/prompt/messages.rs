//! Puts any conversation into a form that the template accepts.

use std::borrow::Cow;

use inboard_protocol::{AssistantMessage, Conversation, Effort, Message, ToolCall, ToolSpec};
use serde_json::{Map, Value, json};

use super::described;
use super::dialect::{Dialect, message};
use super::marks::{BREAKPOINT, Escaper, REPLY};
use crate::text::{CallSyntax, THINK_CLOSE, THINK_OPEN};

/// Each costs one more encoding of the text before it.
const MAX_SYSTEM_BREAKPOINTS: usize = 4;

pub struct Normalizer<'a> {
    pub dialect: &'a Dialect,
    pub escaper: &'a Escaper,
    pub conversation: &'a Conversation,
}

/// A replayed call's arguments as an object, whatever the client sent.
pub fn arguments(call: &ToolCall) -> Cow<'_, Value> {
    let decoded = match &call.arguments {
        Value::Object(_) => return Cow::Borrowed(&call.arguments),
        Value::String(text) if text.trim().is_empty() => Value::Null,
        Value::String(text) => serde_json::from_str(text).unwrap_or_else(|_| call.arguments.clone()),
        other => other.clone(),
    };
    Cow::Owned(match decoded {
        Value::Object(_) => decoded,
        Value::Null => json!({}),
        other => json!({"arguments": other}),
    })
}

impl Normalizer<'_> {
    /// The template's variables, other than messages and tools.
    pub fn options(&self) -> Map<String, Value> {
        let Conversation { template_options, thinking, .. } = self.conversation;
        let given = template_options.iter().filter(|(name, value)| !value.is_null() && *name != "tools");
        let mut options: Map<_, _> =
            given.map(|(name, value)| (name.clone(), self.escaper.json(value))).collect();

        let named = options.get("reasoning_effort").and_then(Value::as_str).map(str::to_lowercase);
        if named.as_deref() == Some("none") {
            options.remove("reasoning_effort");
            options.entry("enable_thinking").or_insert(false.into());
        }
        let named = named.and_then(|name| serde_json::from_value::<Effort>(name.into()).ok());
        if let Some(effort) = thinking.effort.or(named).and_then(|effort| self.dialect.nearest_effort(effort))
        {
            options.insert("reasoning_effort".into(), json!(effort));
        }
        if let Some(enabled) = thinking.enabled {
            options.insert("enable_thinking".into(), enabled.into());
        }
        options
    }

    /// The template's `tools` variable, if it is to have one.
    pub fn native_tools(&self) -> Option<Value> {
        (!self.describes_tools() && !self.conversation.tools.is_empty()).then(|| self.tools().into())
    }

    /// Replies for which `is_known` holds, by their index in the conversation, become [`REPLY`] marks.
    pub fn messages(&self, is_known: impl Fn(usize) -> bool) -> Vec<Value> {
        let all = &self.conversation.messages;
        let leading = all.iter().take_while(|message| matches!(message, Message::System { .. })).count();
        let mut messages = Vec::from_iter(self.system(&all[..leading]));

        let is_user = |message: &Message| matches!(message, Message::User { .. });
        // A prompt that only grows cannot wait to see whether a user speaks later.
        let has_user = if self.conversation.append_only {
            all.get(leading).is_some_and(is_user)
        } else {
            all.iter().any(is_user)
        };
        if self.dialect.needs_user && !has_user {
            messages.push(message("user", ""));
        }

        let (mut outputs, mut question) = (Vec::new(), "");
        for (index, entry) in all.iter().enumerate().skip(leading) {
            if let Message::User { content } = entry {
                question = described::question(content);
            }
            match entry {
                Message::System { content } if self.dialect.takes_late_system => {
                    messages.push(message("system", self.escaper.text(content)));
                }
                Message::System { content } | Message::User { content } => {
                    messages.push(message("user", self.escaper.text(content)));
                }
                Message::Assistant(_) if is_known(index) => messages.push(message("assistant", REPLY)),
                Message::Assistant(reply) => messages.push(self.reply(reply)),
                Message::Tool { content, .. } if self.describes_tools() => {
                    outputs.push(self.escaper.text(content));
                    if !matches!(all.get(index + 1), Some(Message::Tool { .. })) {
                        let results =
                            described::results(&std::mem::take(&mut outputs), &self.escaper.text(question));
                        messages.push(message("user", results));
                    }
                }
                Message::Tool { call_id, content } => {
                    let mut result = message("tool", self.escaper.text(content));
                    result["tool_call_id"] = self.escaper.text(call_id).into();
                    messages.push(result);
                }
            }
        }
        messages
    }

    pub fn reply(&self, reply: &AssistantMessage) -> Value {
        let content = self.reply_content(reply);
        let parts = |call: &ToolCall| (self.escaper.text(&call.name), self.escaper.json(&arguments(call)));
        let mut entry = message("assistant", content.as_str());
        if !reply.reasoning.is_empty() {
            entry["reasoning_content"] = self.escaper.text(&reply.reasoning).into();
        }
        if reply.tool_calls.is_empty() {
            return entry;
        }
        if self.describes_tools() {
            entry["content"] = described::reply(&content, reply.tool_calls.iter().map(parts)).into();
        } else {
            let call = |call: &ToolCall| {
                let (name, arguments) = parts(call);
                let function = json!({"name": name, "arguments": arguments});
                json!({"id": self.escaper.text(&call.id), "type": "function", "function": function})
            };
            entry["tool_calls"] = reply.tool_calls.iter().map(call).collect();
        }
        entry
    }

    /// Some clients replay reasoning as a block at the start of the content, and templates expect those tags.
    fn reply_content(&self, reply: &AssistantMessage) -> String {
        let inline = reply.content.strip_prefix(THINK_OPEN).and_then(|rest| rest.split_once(THINK_CLOSE));
        match inline.filter(|_| reply.reasoning.is_empty()) {
            Some((reasoning, rest)) => {
                format!(
                    "{THINK_OPEN}{}{THINK_CLOSE}{}",
                    self.escaper.text(reasoning),
                    self.escaper.text(rest)
                )
            }
            None => self.escaper.text(&reply.content),
        }
    }

    fn system(&self, leading: &[Message]) -> Option<Value> {
        let texts = leading.iter().filter_map(|message| match message {
            Message::System { content } if !content.trim().is_empty() => Some(self.escaper.text(content)),
            _ => None,
        });
        let mut text = String::new();
        for (index, part) in texts.enumerate() {
            if (1..=MAX_SYSTEM_BREAKPOINTS).contains(&index) {
                text.push_str(BREAKPOINT);
            }
            text.extend([if index == 0 { "" } else { "\n\n" }, &part]);
        }
        if self.describes_tools() && !self.conversation.tools.is_empty() {
            let separator = if text.is_empty() { "" } else { "\n\n" };
            text = format!("{}{separator}{text}", described::instructions(&self.tools()));
        }
        (!leading.is_empty() || !text.is_empty()).then(|| message("system", text))
    }

    fn tools(&self) -> Vec<Value> {
        let tool = |tool: &ToolSpec| json!({"type": "function", "function": self.escaper.json(&json!(tool))});
        self.conversation.tools.iter().map(tool).collect()
    }

    fn describes_tools(&self) -> bool {
        self.dialect.syntax == CallSyntax::JsonList
    }
}
