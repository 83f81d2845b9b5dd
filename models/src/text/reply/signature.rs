//! What a tool's JSON Schema says about its parameters.

use inboard_protocol::ToolSpec;
use serde_json::Value;

/// Ends the walk through schemas that refer to themselves, or branch without end.
const MAX_SCHEMAS_VISITED: usize = 256;

#[derive(Debug, Clone)]
pub struct Signature {
    pub name: String,
    pub parameters: Vec<Parameter>,
}

#[derive(Debug, Clone)]
pub struct Parameter {
    pub name: String,
    pub kinds: Kinds,
}

/// The JSON types that a value may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kinds(u8);

impl Signature {
    pub fn new(tool: &ToolSpec) -> Self {
        let root = &tool.parameters;
        let declared =
            branches(root, root).into_iter().filter_map(|schema| schema["properties"].as_object()).flatten();
        let parameters =
            declared.map(|(name, schema)| Parameter { name: name.clone(), kinds: Kinds::of(schema, root) });
        Self { name: tool.name.clone(), parameters: parameters.collect() }
    }

    /// The value that `text` stands for. What is undeclared, or does not fit, stays a string.
    pub(super) fn convert(&self, name: &str, text: &str) -> Value {
        let declared = self.parameters.iter().filter(|parameter| parameter.name == name);
        let kinds = Kinds(declared.fold(0, |kinds, parameter| kinds | parameter.kinds.0));
        kinds.read(text).unwrap_or_else(|| text.into())
    }
}

impl Kinds {
    pub const STRING: Self = Self(1);
    pub const BOOLEAN: Self = Self(2);
    pub const NULL: Self = Self(4);
    const INTEGER: Self = Self(8);
    const FRACTION: Self = Self(16);
    const ARRAY: Self = Self(32);
    const OBJECT: Self = Self(64);
    const ANY: Self = Self(127);

    pub fn allows(self, kinds: Self) -> bool {
        self.0 & kinds.0 != 0
    }

    fn of(schema: &Value, root: &Value) -> Self {
        let mut bits = 0;
        for schema in branches(schema, root) {
            let types =
                schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
            let values = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
            bits |= types.iter().filter_map(Value::as_str).fold(0, |bits, name| bits | Self::named(name).0);
            bits |= values.fold(0, |bits, value| bits | Self::of_value(value).0);
            bits |= if schema["nullable"] == true { Self::NULL.0 } else { 0 };
        }
        if bits == 0 { Self::ANY } else { Self(bits) }
    }

    fn named(name: &str) -> Self {
        match name.to_ascii_lowercase().as_str() {
            "boolean" => Self::BOOLEAN,
            "null" => Self::NULL,
            "integer" => Self::INTEGER,
            "number" => Self(Self::INTEGER.0 | Self::FRACTION.0),
            "array" => Self::ARRAY,
            "object" => Self::OBJECT,
            _ => Self::STRING,
        }
    }

    fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(number) if number.as_f64().is_some_and(|float| float.fract() != 0.0) => {
                Self::FRACTION
            }
            Value::Number(_) => Self::INTEGER,
            Value::String(_) => Self::STRING,
            Value::Array(_) => Self::ARRAY,
            Value::Object(_) => Self::OBJECT,
        }
    }

    fn read(self, text: &str) -> Option<Value> {
        if self == Self::STRING {
            return None;
        }
        let value = match text.trim() {
            "True" => true.into(),
            "False" => false.into(),
            "None" => Value::Null,
            json => serde_json::from_str(json).ok()?,
        };
        let lost_digits = value.is_f64() && !text.contains(['.', 'e', 'E']);
        (!value.is_string() && !lost_digits && self.allows(Self::of_value(&value))).then_some(value)
    }
}

/// The schema, and those that it includes through unions and local references.
fn branches<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let mut found = vec![schema];
    let mut next = 0;
    while let Some(&schema) = found.get(next).filter(|_| found.len() < MAX_SCHEMAS_VISITED) {
        let target = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
        found.extend(target.filter(|&target| !found.iter().any(|&seen| std::ptr::eq(seen, target))));
        found.extend(["anyOf", "oneOf", "allOf"].iter().filter_map(|&key| schema[key].as_array()).flatten());
        next += 1;
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_convert_through_unions_and_references() {
        let parameters = json!({
            "properties": {
                "flag": {"$ref": "#/$defs/Flag"},
                "level": {"enum": [1, 2, "top"]},
                "count": {"type": "integer"},
                "loop": {"$ref": "#/properties/loop"},
            },
            "$defs": {"Flag": {"anyOf": [{"type": "boolean"}, {"type": "null"}]}},
        });
        let signature =
            Signature::new(&ToolSpec { name: "f".into(), description: String::new(), parameters });
        for (name, text, expected) in [
            ("flag", "True", json!(true)),
            ("flag", "None", json!(null)),
            ("flag", "1", json!("1")),
            ("level", "2", json!(2)),
            ("level", "top", json!("top")),
            ("count", "2.5", json!("2.5")),
            ("count", "123456789012345678901234567890", json!("123456789012345678901234567890")),
            ("loop", "[1]", json!([1])),
            ("undeclared", "1", json!("1")),
        ] {
            assert_eq!(signature.convert(name, text), expected, "{name} = {text}");
        }
    }
}
