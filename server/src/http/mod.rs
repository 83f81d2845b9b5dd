//! OpenAI's and Anthropic's APIs over one [`ChatModel`]. No route runs a tool or logs a prompt.

mod access;
mod anthropic;
mod body;
mod catalog;
mod chat;
mod completions;
mod content;
mod error;
mod generation;
mod metrics;
mod options;
mod responses;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::{DefaultBodyLimit, MatchedPath, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use inboard_protocol::ChatModel;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::DRAIN_LIMIT;
use error::{ApiError, Dialect};
use metrics::Metrics;

#[derive(Clone)]
pub struct ApiConfig {
    pub api_key: Option<String>,
    /// Web pages that may call the API, such as `https://chat.example.com`, or `*`.
    pub allowed_origins: Vec<String>,
    /// Listed in place of the model's own name. A request may name any model.
    pub model_names: Vec<String>,
    /// Replies that may be running or waiting at once.
    pub max_requests: u32,
    /// The longest silence in a stream.
    pub keep_alive: Duration,
}

impl Default for ApiConfig {
    fn default() -> Self {
        Self {
            api_key: None,
            allowed_origins: Vec::new(),
            model_names: Vec::new(),
            max_requests: 256,
            keep_alive: Duration::from_secs(5),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error(
        "{0} would let others use the model; set a key with --api-key, --api-key-file or INBOARD_API_KEY"
    )]
    KeyNeeded(String),
    #[error("cannot listen on {address}: {cause}; choose another --host or --port")]
    Listen { address: String, cause: io::Error },
}

/// A bound port. Binding comes first, so that a taken port is found before a model is loaded.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    config: ApiConfig,
}

struct App {
    model: Arc<dyn ChatModel>,
    config: ApiConfig,
    places: Arc<Semaphore>,
    metrics: Metrics,
    started: u64,
}

type AppState = State<Arc<App>>;

impl Server {
    pub async fn bind(host: &str, port: u16, config: ApiConfig) -> Result<Self, BindError> {
        let failed = |cause| BindError::Listen { address: format!("{host}:{port}"), cause };
        let addresses: Vec<_> =
            tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await.map_err(failed)?.collect();
        if config.api_key.is_none() {
            if addresses.iter().any(|address| !address.ip().is_loopback()) {
                return Err(BindError::KeyNeeded(format!("--host {host}")));
            }
            if config.allowed_origins.iter().any(|origin| origin == "*") {
                return Err(BindError::KeyNeeded("--allow-origin '*'".to_owned()));
            }
        }
        let listener = TcpListener::bind(&addresses[..]).await.map_err(failed)?;
        Ok(Self { address: listener.local_addr().map_err(failed)?, listener, config })
    }

    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// Once `shutdown` fires it closes the port, and returns when the requests in flight are done.
    pub async fn serve(self, model: Arc<dyn ChatModel>, shutdown: CancellationToken) -> io::Result<()> {
        let places = Arc::new(Semaphore::new(self.config.max_requests as usize));
        let app =
            Arc::new(App { model, config: self.config, places, metrics: Metrics::new(), started: now() });
        // Without this each token would wait for the acknowledgement of the one before.
        let listener = self.listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let serving =
            axum::serve(listener, router(app)).with_graceful_shutdown(shutdown.clone().cancelled_owned());
        let overdue = async {
            shutdown.cancelled().await;
            tokio::time::sleep(DRAIN_LIMIT).await;
        };
        tokio::select! {
            outcome = serving => outcome,
            () = overdue => Ok(()),
        }
    }
}

fn router(app: Arc<App>) -> Router {
    // Clients disagree on whether the base URL holds the `/v1`.
    let common = Router::new()
        .route("/chat/completions", post(chat::create))
        .route("/completions", post(completions::create))
        .route("/responses", post(responses::create))
        .route("/models", get(catalog::list))
        .route("/models/{*name}", get(catalog::retrieve))
        .route("/tokenize", post(catalog::tokenize))
        .route("/health", get(catalog::health));
    Router::new()
        .nest("/v1", common.clone())
        .merge(common)
        .route("/v1/messages", post(anthropic::create))
        .route("/v1/messages/count_tokens", post(anthropic::count_tokens))
        .route("/metrics", get(metrics::report))
        .fallback(async |uri: Uri| {
            let message = format!("there is no route {}; chat is at /v1/chat/completions", uri.path());
            ApiError::new(StatusCode::NOT_FOUND, message)
        })
        .method_not_allowed_fallback(async |method: Method| {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
        })
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::from_fn_with_state(app.clone(), gate))
        .with_state(app)
}

/// Everything that holds for every route: who may ask, how much, and the shape of a refusal.
async fn gate(State(app): AppState, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let route = head.extensions.get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let dialect = Dialect::of(&head);
    let cors = access::cors_headers(&app.config, &head);
    let outcome = match access::check(&app.config, &head) {
        Err(refusal) => {
            body::discard(body.into_data_stream());
            Err(refusal)
        }
        Ok(()) if head.method == Method::OPTIONS => Ok(Response::default()),
        Ok(()) => match body::read(body).await {
            Ok(bytes) => {
                let mut response = next.run(Request::from_parts(head, bytes.into())).await;
                response.extensions_mut().remove::<ApiError>().map_or(Ok(response), Err)
            }
            Err(refusal) => Err(refusal),
        },
    };
    let mut response = outcome.unwrap_or_else(|error| error.respond(dialect));
    response.headers_mut().extend(cors);
    app.metrics.count_request(route, response.status());
    response
}

impl App {
    async fn model_name(&self) -> Result<String, ApiError> {
        match self.config.model_names.first() {
            Some(name) => Ok(name.clone()),
            None => Ok(self.model.info().await?.name),
        }
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
