//! Keys, hosts and origins.

use inboard_server::http::{ApiConfig, BindError, Server};
use reqwest::{Method, RequestBuilder};

use crate::support::*;

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn opening_up_needs_a_key() {
    let everyone = ApiConfig { allowed_origins: vec!["*".into()], ..ApiConfig::default() };
    for (host, config) in
        [("0.0.0.0", ApiConfig::default()), ("::", ApiConfig::default()), ("127.0.0.1", everyone)]
    {
        assert!(matches!(Server::bind(host, 0, config).await, Err(BindError::KeyNeeded(_))), "{host}");
    }
}

#[tokio::test]
async fn without_a_key_only_allowed_pages_get_in() {
    let config = ApiConfig { allowed_origins: vec!["https://Chat.example/".into()], ..ApiConfig::default() };
    let api = Api::with(full_reply(), config).await;
    for origin in ["https://other.example", "null", "http://localhost:3000", "https://chat.example.org"] {
        assert_eq!(status(api.post(CHAT, &hello()).header("origin", origin)).await, 403, "{origin}");
    }
    for (host, expected) in
        [("other.example:8080", 403), ("localhost.example", 403), ("LOCALHOST:1", 200), ("[::1]:1", 200)]
    {
        assert_eq!(status(api.get("/v1/models").header("host", host)).await, expected, "{host}");
    }
    let preflight = api.client.request(Method::OPTIONS, format!("{}{CHAT}", api.root));
    for request in [preflight, api.post(CHAT, &hello())] {
        let request =
            request.header("origin", "https://chat.example").header("access-control-request-headers", "x-a");
        let response = request.send().await.unwrap().error_for_status().unwrap();
        assert_eq!(response.headers()["access-control-allow-origin"], "https://chat.example");
        assert_eq!(response.headers()["access-control-allow-headers"], "x-a");
    }
}

#[tokio::test]
async fn with_a_key_every_route_but_health_needs_it() {
    let api =
        Api::with(full_reply(), ApiConfig { api_key: Some("sesame".into()), ..ApiConfig::default() }).await;
    for path in ["/v1/models", "/models", "/metrics", CHAT, "/tokenize", "/nowhere"] {
        assert_eq!(status(api.get(path)).await, 401, "{path}");
        assert_eq!(status(api.get(path).bearer_auth("sesam")).await, 401, "{path}");
    }
    assert_eq!(status(api.get("/health")).await, 200);
    assert_eq!(
        status(api.post(CHAT, &hello()).bearer_auth("sesame").header("host", "gateway.example")).await,
        200
    );
    assert_eq!(status(api.post("/v1/messages", &hello()).header("x-api-key", "sesame")).await, 200);
    let (_, refusal) = answer(api.post("/v1/messages", &hello())).await;
    assert_eq!([&refusal["type"], &refusal["error"]["type"]], ["error", "authentication_error"]);
}
