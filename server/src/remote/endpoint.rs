//! The HTTP connection to a remote server.

use std::net::IpAddr;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder, Response, Url, redirect};
use serde::de::DeserializeOwned;

use super::RemoteConfig;
use super::failure::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error("the remote server's address must be an http or https URL, such as http://gpu-box:8080/v1")]
    Url,
    #[error("the header {0:?} for the remote server has a character that HTTP does not allow")]
    Header(String),
    #[error("cannot set up the connection to the remote server")]
    Client(#[from] reqwest::Error),
}

pub struct Endpoint {
    client: Client,
    base: Url,
}

impl Endpoint {
    pub fn new(config: &RemoteConfig) -> Result<Self, RemoteError> {
        let mut base = Url::parse(config.base_url.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or(RemoteError::Url)?;
        let path = base.path().trim_end_matches('/').to_owned();
        base.set_path(if path.is_empty() { "/v1" } else { &path });

        let bearer =
            config.api_key.iter().map(|key| (AUTHORIZATION.to_string(), format!("Bearer {}", key.trim())));
        let mut headers = HeaderMap::new();
        for (name, value) in bearer.chain(config.headers.iter().cloned()) {
            let (Ok(header), Ok(mut value)) = (HeaderName::try_from(&name), HeaderValue::try_from(value))
            else {
                return Err(RemoteError::Header(name));
            };
            value.set_sensitive(true);
            headers.insert(header, value);
        }

        let mut client = Client::builder()
            .user_agent(concat!("inboard/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            // Reading the system's certificates takes longer than a whole short run.
            .tls_built_in_root_certs(false)
            .tls_built_in_native_certs(base.scheme() == "https")
            // A redirect would carry the conversation and the extra headers to another host.
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(config.timeout);
        let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
            client = client.no_proxy();
        }
        Ok(Self { client: client.build()?, base })
    }

    fn url(&self, route: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{route}", self.base.path()));
        url
    }

    pub fn get(&self, route: &str) -> RequestBuilder {
        self.client.get(self.url(route))
    }

    pub fn post(&self, route: &str) -> RequestBuilder {
        self.client.post(self.url(route))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let response =
            request.send().await.map_err(|error| Failure::unreachable(&self.to_string(), error))?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(Failure::refusal(&self.to_string(), response).await)
        }
    }

    pub async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Failure> {
        let response = self.send(request).await?;
        response.json().await.map_err(|error| Failure::unreadable(&self.to_string(), &error.without_url()))
    }
}

/// Without the password or query, which may be secret.
impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.base.origin().ascii_serialization(), self.base.path())
    }
}
