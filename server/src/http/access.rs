//! Who may use the API.

use std::net::IpAddr;

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use subtle::ConstantTimeEq;

use super::{ApiConfig, ApiError};

pub fn check(config: &ApiConfig, request: &Parts) -> Result<(), ApiError> {
    let headers = &request.headers;
    let forbidden = |message: &str| Err(ApiError::new(StatusCode::FORBIDDEN, message));
    let preflight = request.method == Method::OPTIONS;
    let foreign_page = headers.contains_key(header::ORIGIN) && allowed_origin(config, headers).is_none();
    if foreign_page && (preflight || config.api_key.is_none()) {
        return forbidden("this Origin may not use the API; start the server with --allow-origin ORIGIN");
    }
    match &config.api_key {
        // A page whose own name resolves to 127.0.0.1 sends no Origin with a GET, but its Host shows it.
        None if !headers.get(header::HOST).is_none_or(is_loopback) => {
            forbidden("without an API key the Host must be localhost or a loopback address; set --api-key")
        }
        Some(key) if !(preflight || is_health(request) || has_key(headers, key)) => Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "the API key is missing or wrong; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`",
        )
        .coded("invalid_api_key")),
        _ => Ok(()),
    }
}

fn is_health(request: &Parts) -> bool {
    matches!(request.uri.path(), "/health" | "/v1/health")
}

fn is_loopback(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

fn has_key(headers: &HeaderMap, key: &str) -> bool {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let bearer = text("authorization").and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    bearer
        .into_iter()
        .chain(text("x-api-key"))
        .any(|given| given.trim().as_bytes().ct_eq(key.as_bytes()).into())
}

fn allowed_origin<'a>(config: &ApiConfig, headers: &'a HeaderMap) -> Option<&'a HeaderValue> {
    headers.get(header::ORIGIN).filter(|origin| {
        let is_it =
            |allowed: &str| origin.as_bytes().eq_ignore_ascii_case(allowed.trim_end_matches('/').as_bytes());
        config.allowed_origins.iter().any(|allowed| allowed == "*" || is_it(allowed))
    })
}

/// What lets an allowed page read the answer.
pub fn cors_headers(config: &ApiConfig, request: &Parts) -> HeaderMap {
    let mut cors = HeaderMap::new();
    if let Some(origin) = allowed_origin(config, &request.headers) {
        cors.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        cors.insert(header::VARY, HeaderValue::from_static("origin"));
        if let Some(asked) = request.headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
            cors.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, asked.clone());
        }
    }
    cors
}
