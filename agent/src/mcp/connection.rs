//! One live connection to an MCP server, over either transport.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation};
use rmcp::service::{ClientInitializeError, NotificationContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, Peer, RoleClient, ServiceExt};
use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;
use tokio::sync::watch;

use super::ServerConfig;
use super::server::Server;
use crate::child::{Group, Surroundings};
use crate::{encoding, root_cause};

/// How long a server has to exit once its input has closed.
const GRACE: Duration = Duration::from_millis(700);
const KEPT_ERROR_BYTES: usize = 500;

pub(super) struct Connection {
    pub peer: Peer<RoleClient>,
    service: Mutex<Option<RunningService<RoleClient, Client>>>,
    process: Option<Process>,
}

pub(super) struct Client(pub Weak<Server>);

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(
            ClientCapabilities::default(),
            Implementation::new("inboard", env!("CARGO_PKG_VERSION")),
        )
    }

    async fn on_tool_list_changed(&self, context: NotificationContext<RoleClient>) {
        if let (Ok(tools), Some(server)) = (context.peer.list_all_tools().await, self.0.upgrade()) {
            server.set_tools(tools);
        }
    }
}

struct Process {
    group: Mutex<Option<Group>>,
    /// The end of its standard error. The channel closes when that does.
    stderr: watch::Receiver<Vec<u8>>,
}

impl Process {
    fn new(group: Group, mut pipe: ChildStderr) -> Self {
        let (kept, stderr) = watch::channel(Vec::new());
        tokio::spawn(async move {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
                kept.send_modify(|kept| {
                    kept.extend_from_slice(&buffer[..length]);
                    kept.drain(..kept.len().saturating_sub(KEPT_ERROR_BYTES));
                });
            }
        });
        Self { group: Mutex::new(Some(group)), stderr }
    }

    /// Lets it exit, kills what remains, and gives its last words as the end of a sentence.
    async fn end(&self) -> String {
        let mut stderr = self.stderr.clone();
        tokio::time::timeout(GRACE, stderr.wait_for(|_| false)).await.ok();
        self.group.lock().unwrap_or_else(PoisonError::into_inner).take();
        match encoding::decode(&stderr.borrow()).0.trim() {
            "" => String::new(),
            words => format!("; it last wrote: {words}"),
        }
    }
}

impl Connection {
    pub async fn open(
        config: &ServerConfig,
        place: Surroundings<'_>,
        client: Client,
    ) -> Result<Arc<Self>, String> {
        let (service, process) = match (&config.http_url, &config.url, &config.command) {
            (Some(url), ..) => (over_http(url, config, client).await?, None),
            (_, Some(url), _) => {
                let hint =
                    |why| format!("{why} (only streamable HTTP is supported, not the older SSE transport)");
                (over_http(url, config, client).await.map_err(hint)?, None)
            }
            (.., Some(program)) => {
                let mut command = place.command(program);
                let directory = place.directory.join(config.cwd.as_deref().unwrap_or(place.directory));
                command.args(&config.args).envs(&config.env).current_dir(&directory);
                let (group, stdin, stdout, stderr) = Group::spawn(&mut command)
                    .map_err(|error| format!("cannot run {program} in {}: {error}", directory.display()))?;
                let process = Process::new(group, stderr);
                match client.serve((stdout, stdin)).await {
                    Ok(service) => (service, Some(process)),
                    Err(error) => {
                        return Err(refusal(error) + &process.end().await);
                    }
                }
            }
            _ => return Err("its settings have neither `command` nor `httpUrl`".into()),
        };
        Ok(Arc::new(Self { peer: service.peer().clone(), service: Mutex::new(Some(service)), process }))
    }

    /// Gives the server's last words, if it has any, as the end of a sentence.
    pub async fn close(&self) -> String {
        let service = self.service.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(mut service) = service {
            service.close_with_timeout(GRACE).await.ok();
        }
        match &self.process {
            Some(process) => process.end().await,
            None => String::new(),
        }
    }
}

async fn over_http(
    url: &str,
    config: &ServerConfig,
    client: Client,
) -> Result<RunningService<RoleClient, Client>, String> {
    let mut headers = HashMap::new();
    for (name, value) in &config.headers {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        headers.extend([header.ok_or_else(|| format!("its header {name:?} is not valid"))?]);
    }
    // rmcp's HTTP client takes its cryptography from the process. It is an error only to do this twice.
    #[expect(deprecated, reason = "the other HTTP clients use ring, and one provider is enough")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let config = StreamableHttpClientTransportConfig::with_uri(url).custom_headers(headers);
    // This reads the system's certificates, and panics if there are none.
    let transport = tokio::task::spawn_blocking(|| StreamableHttpClientTransport::from_config(config)).await;
    let transport =
        transport.map_err(|_| "no HTTP client can be set up; install the system's CA certificates")?;
    client.serve(transport).await.map_err(refusal)
}

/// Why the handshake failed, without rmcp's type names.
fn refusal(error: ClientInitializeError) -> String {
    match error {
        _ if error.is_authorization_required() => {
            "it wants a key; give one in `headers`, since OAuth is not supported".into()
        }
        ClientInitializeError::ConnectionClosed(_) => "it ended before it answered".into(),
        ClientInitializeError::TransportError { error, .. } => root_cause(&error),
        other => other.to_string(),
    }
}
