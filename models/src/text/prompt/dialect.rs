//! What a template can do, found by rendering small conversations with it.

use inboard_protocol::Effort;
use serde_json::{Map, Value, json};

use super::marks::REPLY;
use super::{Template, TemplateError};
use crate::ChatAssets;
use crate::text::{CALL_OPEN, CallSyntax, THINK_OPEN};

const EFFORTS: [Effort; 6] =
    [Effort::Minimal, Effort::Low, Effort::Medium, Effort::High, Effort::Xhigh, Effort::Max];
const PROBE: &str = "probe_7f3a";

pub struct Dialect {
    template: Template,
    /// The variables that every rendering gets.
    constants: Map<String, Value>,
    /// How the model's turn starts, such as `<|im_start|>assistant\n`.
    pub header: String,
    /// What follows a reply, such as `<|im_end|>\n`.
    pub ending: String,
    pub syntax: CallSyntax,
    pub thinks: bool,
    pub takes_late_system: bool,
    pub needs_user: bool,
    efforts: Vec<Effort>,
}

pub fn message(role: &str, content: impl Into<Value>) -> Value {
    json!({"role": role, "content": content.into()})
}

impl Dialect {
    pub fn new(source: &str, assets: &ChatAssets) -> Result<Self, TemplateError> {
        let tokens = [("bos_token", &assets.bos_token), ("eos_token", &assets.eos_token)];
        let mut dialect = Self {
            template: Template::new(source)?,
            constants: tokens
                .map(|(name, text)| (name.into(), text.as_deref().unwrap_or("").into()))
                .into_iter()
                .collect(),
            header: String::new(),
            ending: String::new(),
            syntax: CallSyntax::JsonList,
            thinks: false,
            takes_late_system: false,
            needs_user: false,
            efforts: Vec::new(),
        };
        let (user, none) = (message("user", "Hi"), Map::new());

        let asked = dialect.render(vec![user.clone()], &none, false)?;
        let opened = dialect.render(vec![user.clone()], &none, true)?;
        let opening = opened.strip_prefix(&asked).unwrap_or("");
        let first_line = opening.split_inclusive('\n').next().unwrap_or("");
        dialect.header = first_line.split(THINK_OPEN).next().unwrap_or("").to_owned();
        dialect.thinks = opening.contains(THINK_OPEN) || source.contains("enable_thinking");

        let answered = dialect.render(vec![user.clone(), message("assistant", REPLY)], &none, false)?;
        dialect.ending = answered.split_once(REPLY).map_or("", |(_, ending)| ending).to_owned();

        let late = vec![user.clone(), message("assistant", "Hi"), message("system", PROBE), user.clone()];
        dialect.takes_late_system = dialect
            .render(late, &none, true)
            .is_ok_and(|text| text.strip_prefix(&asked).is_some_and(|rest| rest.contains(PROBE)));
        dialect.needs_user = dialect.render(vec![message("system", "Hi")], &none, true).is_err();
        dialect.syntax = dialect.probe_syntax();
        if source.contains("reasoning_effort") {
            let accepts = |effort: &Effort| {
                let options = Map::from_iter([("reasoning_effort".into(), json!(effort))]);
                dialect.render(vec![user.clone()], &options, true).is_ok()
            };
            dialect.efforts = EFFORTS.into_iter().filter(accepts).collect();
        }
        Ok(dialect)
    }

    /// A template with a call syntax that we cannot read is treated as knowing no tools.
    fn probe_syntax(&self) -> CallSyntax {
        let function =
            json!({"name": "f", "description": PROBE, "parameters": {"type": "object", "properties": {}}});
        let options = Map::from_iter([("tools".into(), json!([{"type": "function", "function": function}]))]);
        let mut reply = message("assistant", "");
        reply["tool_calls"] =
            json!([{"id": "call_1", "type": "function", "function": {"name": "f", "arguments": {}}}]);
        match self.render(vec![message("user", "Hi"), reply], &options, false) {
            Ok(text) if text.contains(PROBE) && text.contains("<function=f>") && text.contains(CALL_OPEN) => {
                CallSyntax::Xml
            }
            Ok(text) if text.contains(PROBE) && text.contains(CALL_OPEN) => CallSyntax::Hermes,
            _ => CallSyntax::JsonList,
        }
    }

    /// The nearest level that the template knows; of two as near, the higher.
    pub fn nearest_effort(&self, wanted: Effort) -> Option<Effort> {
        self.efforts.iter().rev().copied().min_by_key(|&effort| (effort as u8).abs_diff(wanted as u8))
    }

    pub fn render(
        &self,
        messages: Vec<Value>,
        options: &Map<String, Value>,
        open_reply: bool,
    ) -> Result<String, TemplateError> {
        let mut variables = options.clone();
        variables.extend(self.constants.clone());
        variables.insert("messages".into(), messages.into());
        variables.insert("add_generation_prompt".into(), open_reply.into());
        self.template.render(&variables)
    }
}
