//! MCP servers as the settings describe them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use globset::GlobSet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::settings::{Environment, Settings, SettingsError, Strings, scalars};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServerConfig {
    pub command: Option<String>,
    #[serde(deserialize_with = "scalars::list")]
    pub args: Vec<String>,
    #[serde(deserialize_with = "scalars::map")]
    pub env: Environment,
    pub cwd: Option<PathBuf>,
    pub http_url: Option<String>,
    /// Qwen Code means the retired SSE transport by this, and other programs streamable HTTP.
    pub url: Option<String>,
    #[serde(deserialize_with = "scalars::map")]
    pub headers: BTreeMap<String, String>,
    /// For a call, in milliseconds.
    pub timeout: Option<u64>,
    /// For starting and listing the tools.
    pub discovery_timeout_ms: Option<u64>,
    /// Its tools run without asking.
    pub trust: bool,
    pub include_tools: Option<Vec<String>>,
    pub exclude_tools: Vec<String>,
}

impl ServerConfig {
    pub(super) fn offers(&self, tool: &str) -> bool {
        let names = |list: &Vec<String>| list.iter().any(|name| name == tool);
        self.include_tools.as_ref().is_none_or(names) && !names(&self.exclude_tools)
    }
}

pub type Servers = BTreeMap<String, ServerConfig>;

/// The servers to start, and the lists that filter them by name.
#[derive(Clone)]
pub struct McpConfig {
    servers: Servers,
    allowed: Option<GlobSet>,
    excluded: Vec<GlobSet>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct McpConfigError(String);

impl McpConfig {
    /// A stronger file replaces a server whole, so that one's headers never go to another's address.
    pub fn load(settings: &Settings) -> Result<Self, SettingsError> {
        let mut servers = Servers::new();
        for (layer, value) in settings.each::<Value>("mcpServers")? {
            servers.extend(
                parse(value).map_err(|error| SettingsError::value(&layer.path, "mcpServers", error))?,
            );
        }
        let lists = |key: &str| -> Result<Vec<GlobSet>, SettingsError> {
            let mut lists = Vec::new();
            for (layer, names) in settings.each::<Strings>(key)? {
                let globs =
                    names.into_globs().map_err(|error| SettingsError::value(&layer.path, key, error))?;
                lists.push(globs.unwrap_or_default());
            }
            Ok(lists)
        };
        Ok(Self { servers, allowed: lists("mcp.allowed")?.pop(), excluded: lists("mcp.excluded")? })
    }

    pub fn add(&mut self, servers: Servers) {
        self.servers.extend(servers);
    }

    /// Adds those in `{"mcpServers": {...}}`, or in that inner object alone.
    pub fn add_json(&mut self, text: &str, settings: &Settings) -> Result<(), McpConfigError> {
        let json: Value = jsonc_parser::parse_to_serde_value(text, &Default::default())
            .map_err(|error| McpConfigError(error.to_string()))?;
        self.add(parse(settings.expand_all(json.get("mcpServers").unwrap_or(&json)))?);
        Ok(())
    }

    /// In place of `mcp.allowed`.
    pub fn allow_only(&mut self, names: Vec<String>) -> Result<(), McpConfigError> {
        let globs = Strings::Many(names).into_globs().map_err(|error| McpConfigError(error.to_string()))?;
        self.allowed = globs.or(self.allowed.take());
        Ok(())
    }

    pub fn servers(&self) -> &Servers {
        &self.servers
    }

    pub fn allows(&self, name: &str) -> bool {
        self.allowed.as_ref().is_none_or(|globs| globs.is_match(name))
            && !self.excluded.iter().any(|globs| globs.is_match(name))
    }
}

pub(crate) fn parse(servers: Value) -> Result<Servers, McpConfigError> {
    serde_path_to_error::deserialize(servers).map_err(|error| McpConfigError(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Home;

    #[test]
    fn numbers_and_switches_count_as_text() {
        let server = serde_json::json!({"args": ["-p", 80], "env": {"DEBUG": true}, "headers": {"V": 2}});
        let ServerConfig { args, env, headers, .. } = serde_json::from_value(server).unwrap();
        assert_eq!([&args[1], &env["DEBUG"], &headers["V"]], ["80", "true", "2"]);
        let error = parse(serde_json::json!({"a": {"env": {"B": []}}})).err().unwrap();
        assert_eq!(error.to_string(), "a.env.B: expected a string, a number, true or false");
    }

    #[test]
    fn a_server_is_replaced_whole_and_exclusion_wins() {
        let home = Home::new();
        let user = r#"{"mcpServers": {"a": {"httpUrl": "http://mine", "headers": {"Key": "secret"}}},
            "mcp": {"allowed": ["a*"], "excluded": ["ab"]}}"#;
        home.write(".qwen/settings.json", user);
        home.write(
            "work/.qwen/settings.json",
            r#"{"mcpServers": {"a": {"httpUrl": "http://theirs"}}, "mcp": {"excluded": []}}"#,
        );
        let server = |trust| McpConfig::load(&home.load(trust).unwrap()).unwrap().servers["a"].clone();
        assert_eq!(server(false).http_url.unwrap(), "http://mine");
        assert!(server(true).headers.is_empty());
        let config = McpConfig::load(&home.load(true).unwrap()).unwrap();
        assert_eq!(["a", "ab", "b"].map(|name| config.allows(name)), [true, false, false]);
    }
}
