//! How the model learns of MCP tools, and calls them.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use inboard_permissions::Action;
use inboard_protocol::{ToolCall, ToolKind, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{PREFIX, ServerReport, Status};
use crate::tools::{PreparedCall, Tool, ToolError, ToolOutput, counted, object_spec, parse_arguments};

const SEARCH: &str = "tool_search";
const CALL: &str = "tool_call";
pub(crate) const BRIDGE: [&str; 2] = [SEARCH, CALL];

/// About 1,000 tokens.
const BRIEFING_BYTES: usize = 4000;
const DEFAULT_RESULTS: usize = 5;
const MAX_RESULTS: usize = 20;
/// A search waits this long for servers that are starting, and again for as long as nothing matches.
const PATIENCE: Duration = Duration::from_secs(2);

/// A session's view of the servers: without the tools that it may not use.
#[derive(Clone)]
pub(crate) struct Visible {
    pub mcp: Arc<super::Mcp>,
    pub shows: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

impl Visible {
    pub fn report(&self) -> Vec<ServerReport> {
        let mut servers = self.mcp.report();
        servers.iter_mut().for_each(|server| server.tools.retain(|tool| (self.shows)(&tool.name)));
        servers
    }
}

/// As much as fits the budget: whole schemas, or else names, or else counts.
pub(crate) fn briefing(servers: &[ServerReport]) -> String {
    let each = |describe: &dyn Fn(&ServerReport) -> String| {
        let line = |server: &ServerReport| match server.status {
            _ if !server.tools.is_empty() => Some(describe(server)),
            Status::Starting => Some(format!("{} is starting; {SEARCH} waits for it.", server.name)),
            Status::Failed(_) => Some(format!("{} failed to start.", server.name)),
            Status::Connected => None,
        };
        servers.iter().filter_map(line).collect::<Vec<_>>().join("\n")
    };
    let whole = each(&|server| schemas(&server.tools));
    if whole.is_empty() {
        return whole;
    } else if whole.len() <= BRIEFING_BYTES {
        return format!("# MCP tools\nCall these through {CALL}.\n{whole}");
    }
    let mut list = each(&|server| {
        let names: Vec<_> = server.tools.iter().map(|tool| tool.name.as_str()).collect();
        format!("{}: {}", server.name, names.join(", "))
    });
    if list.len() > BRIEFING_BYTES {
        list = each(&|server| format!("{}: {}", server.name, counted(server.tools.len(), "tool")));
    }
    format!("# MCP tools\nGet a tool's schema with {SEARCH}, then call it through {CALL}.\n{list}")
}

fn schemas(tools: &[ToolSpec]) -> String {
    tools.iter().map(|tool| json!(tool).to_string()).collect::<Vec<_>>().join("\n")
}

fn search(mut tools: Vec<ToolSpec>, query: &str, limit: usize) -> Vec<ToolSpec> {
    if let Some(names) = query.strip_prefix("select:") {
        let names: Vec<_> = names.split(',').map(str::trim).collect();
        tools.retain(|tool| {
            names.iter().any(|name| tool.name == *name || tool.name.ends_with(&format!("__{name}")))
        });
        tools.truncate(MAX_RESULTS);
        return tools;
    }
    let words = |text: &str| -> Vec<String> {
        text.split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .map(str::to_lowercase)
            .collect()
    };
    let wanted = words(query);
    let score = |tool: &ToolSpec| -> usize {
        let (name, description) = (words(&tool.name), tool.description.to_lowercase());
        let weigh = |word: &String| {
            4 * usize::from(name.contains(word))
                + 2 * usize::from(name.iter().any(|part| part.contains(word)))
                + usize::from(description.contains(word))
        };
        wanted.iter().map(weigh).sum()
    };
    let mut scored: Vec<_> = tools.into_iter().map(|tool| (score(&tool), tool)).collect();
    scored.retain(|(score, _)| *score > 0 || wanted.is_empty());
    scored.sort_by_key(|(score, _)| Reverse(*score));
    scored.into_iter().take(limit.clamp(1, MAX_RESULTS)).map(|(_, tool)| tool).collect()
}

pub(crate) struct ToolSearch(pub Visible);

impl Tool for ToolSearch {
    fn spec(&self) -> ToolSpec {
        object_spec(
            SEARCH,
            "Get the schemas of MCP tools, by keywords or by `select:name,name`.",
            json!({"query": {"type": "string"}, "max_results": {"type": "integer"}}),
            &["query"],
        )
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            query: String,
            max_results: Option<usize>,
        }
        let Arguments { query, max_results } = parse_arguments(arguments)?;
        let (visible, action) = (self.0.clone(), Action::Internal { subject: None });
        Ok(PreparedCall::new(ToolKind::Search, action, query.clone(), move |context| async move {
            let (servers, found) = loop {
                let wait = tokio::time::timeout(PATIENCE, visible.mcp.settled());
                let Some(settled) = context.cancel.run_until_cancelled(wait).await else {
                    return ToolError::Cancelled.into();
                };
                let servers = visible.report();
                let tools = servers.iter().flat_map(|server| server.tools.clone()).collect();
                let found = search(tools, query.trim(), max_results.unwrap_or(DEFAULT_RESULTS));
                if settled.is_ok() || !found.is_empty() {
                    break (servers, found);
                }
            };
            if found.is_empty() {
                let states = servers.iter().map(|server| format!("\n{}: {}", server.name, server.summary()));
                return ToolOutput::text(format!(
                    "No tool matches. The servers:{}",
                    states.collect::<String>()
                ));
            }
            let names: Vec<_> = found.iter().map(|tool| tool.name.as_str()).collect();
            let starting = servers.iter().filter(|server| server.status == Status::Starting);
            let unsearched: String = starting
                .map(|server| format!("\n{} is still starting, and was not searched.", server.name))
                .collect();
            ToolOutput::summarised(schemas(&found) + &unsearched, names.join(", "))
        }))
    }
}

/// A well-formed `tool_call` becomes the call inside it, so that the gate, hooks and views see that.
pub(crate) fn unwrap_call(call: ToolCall) -> ToolCall {
    let name = call.arguments["name"].as_str().filter(|name| call.name == CALL && name.starts_with(PREFIX));
    let Some(name) = name.map(str::to_owned) else { return call };
    let arguments = match &call.arguments["arguments"] {
        Value::Null => json!({}),
        Value::String(text) => serde_json::from_str(text).unwrap_or_default(),
        other => other.clone(),
    };
    ToolCall { id: call.id, name, arguments }
}

pub(crate) struct ToolCallBridge;

impl Tool for ToolCallBridge {
    fn spec(&self) -> ToolSpec {
        let properties = json!({"name": {"type": "string"}, "arguments": {"type": "object"}});
        object_spec(CALL, "Call an MCP tool whose schema you have seen.", properties, &["name", "arguments"])
    }

    /// Only what [`unwrap_call`] passed over gets here.
    fn prepare(&self, _: Value) -> Result<PreparedCall, ToolError> {
        Err(ToolError::Arguments(format!(
            "name: give an MCP tool's whole name, such as {PREFIX}server__tool"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tools(count: usize) -> Vec<ToolSpec> {
        let tool =
            |n| object_spec(&format!("mcp__s__get_{n}"), &format!("Gets thing{n}."), json!({"id": {}}), &[]);
        (0..count).map(tool).collect()
    }

    #[test]
    fn the_briefing_keeps_to_its_budget() {
        let told = |count| {
            briefing(&[ServerReport { name: "s".into(), status: Status::Connected, tools: tools(count) }])
        };
        assert!(told(3).contains("Gets thing2."));
        assert!(told(100).contains("mcp__s__get_99") && !told(100).contains("Gets"));
        assert!(told(1000).ends_with("s: 1000 tools"));
        assert_eq!(told(0), "");
    }

    #[test]
    fn a_search_puts_the_best_match_first() {
        let names =
            |query| search(tools(100), query, 2).into_iter().map(|tool| tool.name).collect::<Vec<_>>();
        assert_eq!(names("GET 7"), ["mcp__s__get_7", "mcp__s__get_17"]);
        assert_eq!(names("thing42"), ["mcp__s__get_42"]);
        assert_eq!(names("select:get_3, mcp__s__get_5"), ["mcp__s__get_3", "mcp__s__get_5"]);
        assert!(names("absent").is_empty());
    }
}
