//! `structured_output`: a final answer that fits the caller's JSON Schema.

use std::sync::Arc;

use inboard_permissions::Action;
use inboard_protocol::{ToolKind, ToolSpec};
use serde_json::Value;

use super::Link;
use crate::tools::{PreparedCall, Tool, ToolError, ToolOutput};

pub(super) const NAME: &str = "structured_output";
const REPORTED_ERRORS: usize = 10;

#[derive(Clone)]
pub struct OutputSchema(Arc<(Value, jsonschema::Validator)>);

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("it is not a valid JSON Schema: {0}")]
    Invalid(String),
    #[error("it must describe an object, since the answer is a tool's arguments; wrap it in one")]
    NotAnObject,
}

impl OutputSchema {
    pub fn new(schema: Value) -> Result<Self, SchemaError> {
        let validator =
            jsonschema::validator_for(&schema).map_err(|error| SchemaError::Invalid(error.to_string()))?;
        let allows_objects = match &schema["type"] {
            Value::Array(types) => types.iter().any(|name| name == "object"),
            name => name.is_null() || name == "object",
        };
        if !schema.is_object() || !allows_objects {
            return Err(SchemaError::NotAnObject);
        }
        Ok(Self(Arc::new((schema, validator))))
    }
}

pub(super) struct StructuredOutput {
    pub schema: OutputSchema,
    pub link: Arc<Link>,
}

impl Tool for StructuredOutput {
    fn spec(&self) -> ToolSpec {
        let description = "Give your final answer with this, not as text. A valid call ends the run.".into();
        ToolSpec { name: NAME.into(), description, parameters: self.schema.0.0.clone() }
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        let errors = self.schema.0.1.iter_errors(&arguments).take(REPORTED_ERRORS);
        let errors: Vec<_> = errors.map(|error| format!("#{}: {error}", error.instance_path())).collect();
        if !errors.is_empty() {
            return Err(ToolError::Arguments(errors.join("; ")));
        }
        if !arguments.is_object() {
            return Err(ToolError::Arguments("they must be a JSON object".into()));
        }
        let link = self.link.clone();
        Ok(PreparedCall::new(ToolKind::Other, Action::Internal { subject: None }, "", |_| async move {
            link.state().structured.get_or_insert(arguments);
            ToolOutput::text("The answer was accepted.")
        }))
    }
}
