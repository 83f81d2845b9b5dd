//! Grammars for calls and JSON replies, in llguidance's dialect of Lark.

use inboard_models::text::{CallSyntax, Kinds, Signature};
use inboard_protocol::ToolSpec;
use serde_json::{Map, Value, json};

/// A rule's parameter has one bit for each of a tool's parameters.
const MAX_TRACKED_PARAMETERS: usize = 64;
/// It includes the `<` of the next tag, so that a value can hold `</parameter>` with other text after it.
const XML_TEXT: &str = r"text[lazy]: /(\n(?s:.*))?\n<\/parameter>\n</";
const XML_VALUE_END: &str = "\n</parameter>\n<";

/// A rule body for JSON that fits `schema`, spaced as the templates space it, which leaves no room for endless blanks.
pub fn json(schema: &Value, lenient: bool) -> String {
    let mut schema = if schema.is_object() { schema.clone() } else { json!({"allOf": [schema]}) };
    schema["x-guidance"] = json!({
        "item_separator": ", ", "key_separator": ": ", "whitespace_flexible": false,
        "json_allow_general_unicode_escapes": true, "lenient": lenient, "coerce_one_of": lenient,
    });
    format!("%json {schema}")
}

/// Defines `block`, which is one `<tool_call>` to its end. A parameter whose rule is not `usable` takes any value.
pub fn call_block(
    syntax: CallSyntax,
    tools: &[ToolSpec],
    single: bool,
    usable: &dyn Fn(&str) -> bool,
) -> String {
    let mut rules = match syntax {
        CallSyntax::Xml => {
            vec![r#"block: "<tool_call>\n<function=" call "\n</tool_call>""#.into(), XML_TEXT.into()]
        }
        CallSyntax::Hermes => vec![r#"block: "<tool_call>\n" call "\n</tool_call>""#.into()],
        CallSyntax::JsonList => {
            let more = if single { "" } else { r"(/,[ \n]/ call)*" };
            vec![format!(r#"block: /<tool_call>\[\n?/ call {more} /\n?\]<\/tool_call>/"#)]
        }
    };
    let calls: Vec<_> = (0..tools.len()).map(|index| format!("tool{index}")).collect();
    rules.push(format!("call: {}", calls.join(" | ")));
    for (tool, rule) in tools.iter().zip(&calls) {
        ToolRules { tool, rule, xml: syntax == CallSyntax::Xml, usable }.write(&mut rules);
    }
    rules.join("\n")
}

struct ToolRules<'a> {
    tool: &'a ToolSpec,
    /// The name of the tool's rule, which its other rules start with.
    rule: &'a str,
    xml: bool,
    usable: &'a dyn Fn(&str) -> bool,
}

impl ToolRules<'_> {
    fn write(&self, rules: &mut Vec<String>) {
        let (rule, name) = (self.rule, &self.tool.name);
        let (head, end) = if self.xml {
            (format!("{name}>\n<"), literal("/function>"))
        } else {
            (format!(r#"{{"name": {}, "arguments": "#, literal(name)), literal("}}"))
        };
        let Some(mut parameters) = self.closed_parameters() else {
            let any_xml = format!(r#"("parameter=" /[^<>\n]{{1,200}}>/ text)* {end}"#);
            let any = if self.xml {
                any_xml
            } else {
                format!(r#"{} "}}""#, json(&json!({"type": "object"}), true))
            };
            return rules.push(format!("{rule}: {} {any}", literal(&head)));
        };
        let head = literal(&if self.xml { head } else { head + "{" });
        if parameters.is_empty() {
            return rules.push(format!("{rule}: {head} {end}"));
        }

        let is_required = |name: &str| {
            self.tool.parameters["required"]
                .as_array()
                .is_some_and(|names| names.iter().any(|required| required == name))
        };
        parameters.sort_by_key(|(name, _)| !is_required(name));
        let required = parameters.iter().filter(|(name, _)| is_required(name)).count();
        let end = if required == 0 { end } else { format!("{end} %if is_ones([0:{required}])") };

        // Each parameter comes at most once, in any order.
        rules.push(format!("{rule}: {head} {rule}_first::0x0"));
        for (place, separator) in [("first", ""), ("next", if self.xml { "" } else { r#"", " "# })] {
            let choice =
                |bit| format!(" | {separator}{rule}_{bit} {rule}_next::set_bit({bit}) %if bit_clear({bit})");
            rules.push(format!(
                "{rule}_{place}::_: {end}{}",
                (0..parameters.len()).map(choice).collect::<String>()
            ));
        }
        let signature = Signature::new(self.tool);
        for (bit, (name, schema)) in parameters.into_iter().enumerate() {
            let (key, value) = if self.xml {
                let declared = signature.parameters.iter().find(|parameter| parameter.name == *name);
                let value = declared.and_then(|parameter| self.xml_value(schema, parameter.kinds));
                (format!("parameter={name}>"), value.unwrap_or("text".into()))
            } else {
                (
                    format!("{}: ", literal(name)),
                    self.json_value(schema).unwrap_or_else(|| json(&json!({}), true)),
                )
            };
            rules.push(format!("{rule}_{bit}: {} {value}", literal(&key)));
        }
    }

    /// The parameters, if the schema simply lists all that there can be.
    fn closed_parameters(&self) -> Option<Vec<(&String, &Value)>> {
        let schema = &self.tool.parameters;
        let is_composed = ["$ref", "anyOf", "oneOf", "allOf", "patternProperties"]
            .iter()
            .any(|key| schema.get(key).is_some());
        if is_composed || schema.get("additionalProperties").is_some_and(|more| *more != false) {
            return None;
        }
        let Some(properties) = schema["properties"].as_object() else {
            return (schema.is_null() || schema["additionalProperties"] == false).then(Vec::new);
        };
        let lists_required = schema["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .all(|name| properties.contains_key(name));
        (lists_required && properties.len() <= MAX_TRACKED_PARAMETERS).then(|| properties.iter().collect())
    }

    /// `None` for free text.
    fn xml_value(&self, schema: &Value, kinds: Kinds) -> Option<String> {
        if kinds.allows(Kinds::STRING) {
            // The lexer does not look ahead, so each option carries the tag that tells it from a longer one.
            let whole = |option: &Value| {
                let text = option.as_str().map_or_else(|| option.to_string(), str::to_owned);
                literal(&format!("\n{text}{XML_VALUE_END}"))
            };
            let options = schema["enum"].as_array().filter(|options| !options.is_empty())?;
            return Some(format!("({})", options.iter().map(whole).collect::<Vec<_>>().join(" | ")));
        }
        let mut choices = vec![self.json_value(schema)?];
        // Qwen3.5's template writes these as Python does.
        choices.extend(kinds.allows(Kinds::BOOLEAN).then(|| r#""True" | "False""#.into()));
        choices.extend(kinds.allows(Kinds::NULL).then(|| r#""None""#.into()));
        Some(format!(r#""\n" ({}) {}"#, choices.join(" | "), literal(XML_VALUE_END)))
    }

    fn json_value(&self, schema: &Value) -> Option<String> {
        let mut alone: Map<String, Value> = schema.as_object()?.clone();
        if !references(schema).is_empty() {
            let root = &self.tool.parameters;
            let is_definition =
                |target: &&str| target.starts_with("#/$defs/") || target.starts_with("#/definitions/");
            if !references(root).iter().all(is_definition) {
                return None;
            }
            alone.extend(
                ["$defs", "definitions"]
                    .into_iter()
                    .filter_map(|key| Some((key.into(), root.get(key)?.clone()))),
            );
        }
        Some(json(&alone.into(), true)).filter(|rule| (self.usable)(rule))
    }
}

fn references(schema: &Value) -> Vec<&str> {
    match schema {
        Value::Object(fields) => {
            schema["$ref"].as_str().into_iter().chain(fields.values().flat_map(references)).collect()
        }
        Value::Array(items) => items.iter().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

fn literal(text: &str) -> String {
    Value::from(text).to_string()
}
