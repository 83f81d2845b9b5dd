//! The tools of MCP servers.
//!
//! They are never in the model's list of tools, which would change the cached prompt whenever a
//! server came or went. The model is told of them in the conversation, and reaches them through the
//! two fixed tools in `bridge`.

mod bridge;
mod config;
mod connection;
mod server;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use futures::future::join_all;
use inboard_permissions::Action;
use inboard_protocol::{ToolKind, ToolSpec};
use serde_json::{Map, Value};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::bridge::{BRIDGE, ToolCallBridge, ToolSearch, Visible, briefing, unwrap_call};
pub(crate) use self::config::parse;
pub use self::config::{McpConfig, McpConfigError, ServerConfig, Servers};
use self::server::Server;
pub use self::server::Status;
use crate::tools::{PreparedCall, ToolError, parse_arguments};

pub(crate) const PREFIX: &str = "mcp__";

/// A session's servers, which its sub-agents share.
pub struct Mcp {
    shared: Arc<Shared>,
    servers: Mutex<Vec<Arc<Server>>>,
}

struct Shared {
    directory: PathBuf,
    environment: Vec<(OsString, OsString)>,
    starting: TaskTracker,
    closing: CancellationToken,
    changed: Notify,
}

pub struct ServerReport {
    pub name: String,
    pub status: Status,
    pub tools: Vec<ToolSpec>,
}

impl ServerReport {
    /// Its state in a few words.
    pub fn summary(&self) -> String {
        match &self.status {
            Status::Starting => "starting".into(),
            Status::Connected => format!("connected, {}", crate::tools::counted(self.tools.len(), "tool")),
            Status::Failed(why) => format!("failed: {why}"),
        }
    }
}

impl Mcp {
    /// Returns at once; the servers start in the background, in `directory` and with `environment`.
    pub fn start(config: &McpConfig, directory: PathBuf, environment: Vec<(OsString, OsString)>) -> Self {
        let (starting, closing, changed) = Default::default();
        let shared = Arc::new(Shared { directory, environment, starting, closing, changed });
        let mcp = Self { shared, servers: Mutex::default() };
        mcp.add(config.servers().clone(), config);
        mcp
    }

    /// Starts those that `filter` allows and whose names are new.
    pub(crate) fn add(&self, more: Servers, filter: &McpConfig) {
        let mut servers = self.servers.lock().unwrap_or_else(PoisonError::into_inner);
        for (name, config) in more {
            if filter.allows(&name) && servers.iter().all(|server| server.name != name) {
                servers.push(Server::start(name, config, self.shared.clone()));
            }
        }
    }

    fn servers(&self) -> Vec<Arc<Server>> {
        self.servers.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.servers().is_empty()
    }

    pub fn report(&self) -> Vec<ServerReport> {
        let report = |server: &Arc<Server>| ServerReport {
            name: server.name.clone(),
            status: server.status(),
            tools: server.tools(),
        };
        self.servers().iter().map(report).collect()
    }

    /// Waits until each server has started or failed.
    pub async fn settled(&self) {
        for server in self.servers() {
            server.settled().await;
        }
    }

    /// Waits until the report may be different. For one listener.
    pub(crate) async fn changed(&self) {
        self.shared.changed.notified().await;
    }

    /// A call to a server that is not ready waits for it.
    pub(crate) fn prepare(&self, tool: &str, arguments: Value) -> Result<PreparedCall, ToolError> {
        let may_have = |server: &Arc<Server>| {
            tool.starts_with(&server.prefix)
                && (server.status() != Status::Connected || server.own_name(tool).is_some())
        };
        let server = self.servers().into_iter().filter(may_have).max_by_key(|server| server.prefix.len());
        let (server, tool) = (server.ok_or_else(|| unknown(tool))?, tool.to_owned());
        // Unlike a built-in tool, a server may tell a null from a missing field.
        let arguments: Map<String, Value> = match arguments {
            Value::Object(fields) => fields,
            other => parse_arguments(other)?,
        };
        let (action, title) =
            (Action::External { trusted: server.config.trust }, Value::from(arguments.clone()));
        Ok(PreparedCall::new(ToolKind::Other, action, title.to_string(), |context| async move {
            let output = context.cancel.run_until_cancelled(server.call(&tool, arguments)).await;
            output.unwrap_or_else(|| ToolError::Cancelled.into())
        }))
    }

    pub async fn shutdown(&self) {
        self.shared.closing.cancel();
        self.shared.starting.close();
        self.shared.starting.wait().await;
        join_all(self.servers().iter().map(|server| server.close())).await;
    }
}

fn unknown(tool: &str) -> ToolError {
    ToolError::UnknownTool { name: tool.into(), hint: "tool_search finds the tools of MCP servers.".into() }
}
