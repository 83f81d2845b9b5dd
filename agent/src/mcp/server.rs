//! One MCP server through a session: starting, calling, and starting again after it has failed.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use inboard_protocol::ToolSpec;
use rmcp::ServiceError;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientRequest, ContentBlock, JsonObject, ResourceContents,
};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::timeout;

use super::connection::{Client, Connection};
use super::{PREFIX, ServerConfig, Shared};
use crate::child::Surroundings;
use crate::root_cause;
use crate::tools::ToolOutput;

const DEFAULT_START_MS: u64 = 30_000;
const DEFAULT_CALL_MS: u64 = 600_000;
/// After a call has run out of time, how long the server has to show that it is alive.
const PING_TIME: Duration = Duration::from_secs(2);

#[derive(Clone)]
enum State {
    Starting,
    Ready(Arc<Connection>),
    Failed(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Status {
    Starting,
    Connected,
    /// With the reason.
    Failed(String),
}

pub(super) struct Server {
    pub name: String,
    /// What the names of its tools start with.
    pub prefix: String,
    pub config: ServerConfig,
    shared: Arc<Shared>,
    state: watch::Sender<State>,
    /// Each with the server's own name for it. They outlast a failure.
    tools: Mutex<Vec<(ToolSpec, String)>>,
}

/// As Qwen Code spells names, so that rules written for it match.
fn spelled(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_")
}

impl Server {
    pub fn start(name: String, config: ServerConfig, shared: Arc<Shared>) -> Arc<Self> {
        let prefix = format!("{PREFIX}{}__", spelled(&name));
        let state = watch::Sender::new(State::Starting);
        let server = Arc::new(Self { name, prefix, config, shared, state, tools: Mutex::default() });
        server.connect_in_background();
        server
    }

    fn connect_in_background(self: &Arc<Self>) {
        let server = self.clone();
        self.shared.starting.spawn(async move {
            let limit = Duration::from_millis(server.config.discovery_timeout_ms.unwrap_or(DEFAULT_START_MS));
            let state =
                match server.shared.closing.run_until_cancelled(timeout(limit, server.connect())).await {
                    Some(Ok(Ok(connection))) => State::Ready(connection),
                    Some(Ok(Err(why))) => State::Failed(server.without_address(why)),
                    Some(Err(_)) => State::Failed(format!(
                        "it did not start within {} s (discoveryTimeoutMs)",
                        limit.as_secs_f64()
                    )),
                    None => {
                        return drop(
                            server.state.send_replace(State::Failed("the session has ended".into())),
                        );
                    }
                };
            server.state.send_replace(state);
            server.shared.changed.notify_one();
        });
    }

    async fn connect(self: &Arc<Self>) -> Result<Arc<Connection>, String> {
        let place = Surroundings { directory: &self.shared.directory, environment: &self.shared.environment };
        let connection = Connection::open(&self.config, place, Client(Arc::downgrade(self))).await?;
        if connection.peer.peer_info().is_some_and(|info| info.capabilities.tools.is_some()) {
            self.set_tools(connection.peer.list_all_tools().await.map_err(|error| root_cause(&error))?);
        }
        Ok(connection)
    }

    /// An address can hold a key, and errors reach the model.
    fn without_address(&self, why: String) -> String {
        let url = self.config.http_url.as_ref().or(self.config.url.as_ref());
        match url.and_then(|url| reqwest::Url::parse(url).ok()) {
            Some(url) => why.replace(url.as_str(), &url.origin().ascii_serialization()),
            None => why,
        }
    }

    pub fn set_tools(&self, tools: Vec<rmcp::model::Tool>) {
        let offered = tools.into_iter().filter(|tool| self.config.offers(&tool.name)).map(|tool| {
            let spec = ToolSpec {
                name: self.prefix.clone() + &spelled(&tool.name),
                description: tool.description.unwrap_or_default().trim().to_owned(),
                parameters: Value::Object(Arc::unwrap_or_clone(tool.input_schema)),
            };
            (spec, tool.name.into_owned())
        });
        *self.tools.lock().unwrap_or_else(PoisonError::into_inner) = offered.collect();
        self.shared.changed.notify_one();
    }

    pub fn tools(&self) -> Vec<ToolSpec> {
        self.tools
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .map(|(spec, _)| spec.clone())
            .collect()
    }

    pub fn own_name(&self, tool: &str) -> Option<String> {
        let tools = self.tools.lock().unwrap_or_else(PoisonError::into_inner);
        tools.iter().find(|(spec, _)| spec.name == tool).map(|(_, own)| own.clone())
    }

    pub fn status(&self) -> Status {
        match &*self.state.borrow() {
            State::Starting => Status::Starting,
            State::Ready(connection) if connection.peer.is_transport_closed() => {
                Status::Failed("it has exited".into())
            }
            State::Ready(_) => Status::Connected,
            State::Failed(why) => Status::Failed(why.clone()),
        }
    }

    pub async fn settled(&self) {
        self.state.subscribe().wait_for(|state| !matches!(state, State::Starting)).await.ok();
    }

    /// Starts the server again if it has failed.
    async fn connection(self: &Arc<Self>) -> Result<Arc<Connection>, String> {
        let restart = self.state.send_if_modified(|state| {
            let failed = match state {
                State::Starting => false,
                State::Ready(connection) => connection.peer.is_transport_closed(),
                State::Failed(_) => true,
            };
            if failed {
                *state = State::Starting;
            }
            failed
        });
        if restart {
            self.connect_in_background();
        }
        loop {
            self.settled().await;
            match self.state.borrow().clone() {
                State::Starting => {}
                State::Ready(connection) => return Ok(connection),
                State::Failed(why) => return Err(why),
            }
        }
    }

    /// Dropping this tells the server that the call is cancelled.
    pub async fn call(self: &Arc<Self>, tool: &str, arguments: JsonObject) -> ToolOutput {
        let failed = |why: &str| ToolOutput::error(format!("The MCP server {} failed: {why}", self.name));
        let connection = match self.connection().await {
            Ok(connection) => connection,
            Err(why) => return failed(&why),
        };
        let Some(own_name) = self.own_name(tool) else { return super::unknown(tool).into() };
        let limit =
            Duration::from_millis(self.config.timeout.filter(|ms| *ms > 0).unwrap_or(DEFAULT_CALL_MS));
        let call = connection.peer.call_tool(CallToolRequestParams::new(own_name).with_arguments(arguments));
        let why = match timeout(limit, call).await {
            Ok(Ok(result)) => return output(result),
            Ok(Err(ServiceError::McpError(error))) => {
                return ToolOutput::error(format!("{tool}: {}", error.message));
            }
            Ok(Err(ServiceError::TransportClosed)) => "it went away during the call".to_owned(),
            Ok(Err(error)) => self.without_address(root_cause(&error)),
            Err(_) => format!("the call timed out after {} s", limit.as_secs_f64()),
        };
        // One that still answers keeps its state. Any other would make the next call fail too.
        let ping = connection.peer.send_request(ClientRequest::PingRequest(Default::default()));
        if let Ok(Ok(_) | Err(ServiceError::McpError(_))) = timeout(PING_TIME, ping).await {
            return failed(&why);
        }
        let why = why + &connection.close().await;
        self.state.send_if_modified(|state| {
            let is_current = matches!(state, State::Ready(current) if Arc::ptr_eq(current, &connection));
            if is_current {
                *state = State::Failed(why.clone());
            }
            is_current
        });
        self.shared.changed.notify_one();
        failed(&format!("{why}\nThe call may or may not have taken effect. The next one connects again."))
    }

    pub async fn close(&self) {
        if let State::Ready(connection) =
            self.state.send_replace(State::Failed("the session has ended".into()))
        {
            connection.close().await;
        }
    }
}

fn output(result: CallToolResult) -> ToolOutput {
    let block = |block: ContentBlock| match block {
        ContentBlock::Text(content) => content.text,
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => format!("[{uri}]\n{text}"),
            _ => "[A binary resource is left out.]".to_owned(),
        },
        ContentBlock::ResourceLink(link) => format!("[{}]({})", link.name, link.uri),
        _ => "[An image or a sound is left out: only text can be read.]".to_owned(),
    };
    let mut text = result.content.into_iter().map(block).collect::<Vec<_>>().join("\n");
    if text.trim().is_empty() {
        text = result.structured_content.map_or_else(|| "(no output)".into(), |json| json.to_string());
    }
    ToolOutput { is_error: result.is_error == Some(true), ..ToolOutput::text(text) }
}
