//! This API's kinds of tools, each offered to the model as a plain function.

use std::collections::HashMap;

use inboard_protocol::ToolSpec;
use serde_json::json;

use crate::http::ApiError;
use crate::http::content::{Field, append, unsupported_tool};

/// The one parameter of the function that stands for a free-form tool.
pub const FREE_TEXT: &str = "input";

/// A tool as the client knows it.
pub struct Origin {
    pub namespace: Option<String>,
    pub name: String,
    pub free_form: bool,
}

/// By the name that the model sees.
pub type Origins = HashMap<String, Origin>;

pub fn qualified(namespace: Option<&str>, name: &str) -> String {
    namespace
        .map_or_else(|| name.to_owned(), |namespace| format!("{}__{name}", namespace.trim_end_matches('_')))
}

pub fn read(list: &Field, origins: &mut Origins) -> Result<Vec<ToolSpec>, ApiError> {
    let mut specs = Vec::new();
    for tool in list.items()? {
        if tool.value["type"] == "namespace" {
            let namespace = tool.get("name").string()?;
            for member in tool.get("tools").items()? {
                specs.push(function(&member, Some(namespace), origins)?);
            }
        } else {
            specs.push(function(&tool, None, origins)?);
        }
    }
    Ok(specs)
}

fn function(tool: &Field, namespace: Option<&str>, origins: &mut Origins) -> Result<ToolSpec, ApiError> {
    let free_form = match tool.get("type").string()? {
        "function" => false,
        "custom" => true,
        kind @ "web_search" => {
            let mut refusal = unsupported_tool(&tool.path, kind);
            refusal.message += r#". In Codex's config.toml, set web_search = "disabled""#;
            return Err(refusal);
        }
        kind => return Err(unsupported_tool(&tool.path, kind)),
    };
    let mut spec = tool.tool("parameters")?;
    if free_form {
        let mut description = "The tool's whole input, as raw text.".to_owned();
        let format = tool.get("format");
        if let Some(grammar) = format.get("definition").optional_string()? {
            let syntax = format.get("syntax").string()?;
            append(&mut description, &format!("It must match this {syntax} grammar:\n{grammar}"));
        }
        let text = json!({"type": "string", "description": description});
        spec.parameters = json!({"type": "object", "properties": {FREE_TEXT: text}, "required": [FREE_TEXT]});
    }
    let name = qualified(namespace, &spec.name);
    origins
        .insert(name.clone(), Origin { namespace: namespace.map(str::to_owned), name: spec.name, free_form });
    Ok(ToolSpec { name, ..spec })
}
