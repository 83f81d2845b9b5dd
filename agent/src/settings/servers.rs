//! Adding an MCP server to a settings file, and removing one.

use std::io;
use std::path::Path;

use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::{Value, json};

use super::SettingsError;
use crate::mcp::ServerConfig;
use crate::{atomic, text_file};

/// Sets the server, or with `None` removes it, and keeps the file's comments and layout. Tells whether
/// it was there before.
pub fn save_mcp_server(
    path: &Path,
    name: &str,
    server: Option<&ServerConfig>,
) -> Result<bool, SettingsError> {
    let text = text_file::read(path).map_err(|error| SettingsError::Read { path: path.into(), error })?;
    let invalid = |why: &dyn ToString| SettingsError::value(path, "mcpServers", why.to_string());
    let root = CstRootNode::parse(&text.unwrap_or_default(), &Default::default())
        .map_err(|error| invalid(&error))?;
    let servers =
        root.object_value_or_create().and_then(|settings| settings.object_value_or_create("mcpServers"));
    let servers = servers.ok_or_else(|| invalid(&"it must be an object"))?;
    let existed = servers.get(name).map(|earlier| earlier.remove()).is_some();
    match server {
        Some(server) => drop(servers.append(name, node(json!(server)))),
        None if !existed => return Ok(false),
        None => {}
    }
    let write = || -> io::Result<()> {
        atomic::create_private_dir(&path.with_file_name(""))?;
        atomic::write(path, root.to_string().as_bytes(), 0o600)
    };
    write().map_err(|error| SettingsError::Write { path: path.into(), error })?;
    Ok(existed)
}

/// Without the fields that say nothing.
fn node(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(yes) => yes.into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(node).collect()),
        Value::Object(mut fields) => {
            fields.retain(|_, value| ![json!(null), json!(false), json!([]), json!({})].contains(value));
            CstInputValue::Object(fields.into_iter().map(|(key, value)| (key, node(value))).collect())
        }
    }
}
