//! `/metrics`, for Prometheus.

use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use inboard_protocol::EngineStatus;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::{ApiError, AppState};

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    requests: Family<Labels, Counter>,
    first_output: Histogram,
}

impl Metrics {
    pub fn new() -> Self {
        Self { requests: Family::default(), first_output: Histogram::new(exponential_buckets(0.01, 2.0, 16)) }
    }

    pub fn count_request(&self, route: String, status: StatusCode) {
        self.requests.get_or_create(&vec![("route", route), ("status", status.as_str().to_owned())]).inc();
    }

    pub fn observe_first_output(&self, wait: Duration) {
        self.first_output.observe(wait.as_secs_f64());
    }
}

pub async fn report(State(app): AppState) -> Result<impl IntoResponse, ApiError> {
    let status = app.model.status().await;
    let mut registry = Registry::with_prefix("inboard");
    let Metrics { requests, first_output } = &app.metrics;
    registry.register("http_requests", "Requests answered", requests.clone());
    registry.register(
        "time_to_first_token_seconds",
        "From a request to its first output",
        first_output.clone(),
    );
    let in_flight = app.config.max_requests as usize - app.places.available_permits();
    registry.register(
        "http_replies_in_flight",
        "Replies that count against the limit",
        ConstGauge::new(in_flight as f64),
    );
    if let Some(status) = status {
        register_engine(&mut registry, &status);
    }
    let mut text = String::new();
    encode(&mut text, &registry)
        .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

fn register_engine(registry: &mut Registry, status: &EngineStatus) {
    let EngineStatus { usage, timings, .. } = status;
    for (name, help, value) in [
        ("requests", "Requests that the engine took, from any client", status.requests),
        ("prompt_tokens", "Prompt tokens, cached ones included", usage.prompt_tokens),
        ("cached_tokens", "Prompt tokens found in the cache", usage.cached_tokens),
        ("generated_tokens", "Tokens generated", usage.completion_tokens),
        ("drafted_tokens", "Tokens drafted for speculation", usage.drafted_tokens),
        ("accepted_draft_tokens", "Drafted tokens that were right", usage.accepted_drafts),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }
    for (name, help, milliseconds) in [
        ("queue_seconds", "Time that requests waited", timings.queue_ms),
        ("prefill_seconds", "Time that requests spent reading prompts", timings.prefill_ms),
        ("decode_seconds", "Time that requests spent generating", timings.decode_ms),
    ] {
        registry.register(name, help, ConstCounter::new(milliseconds / 1e3));
    }
    for (name, help, value) in [
        ("requests_running", "Requests on the device", status.running.into()),
        ("requests_waiting", "Requests in the queue", status.waiting.into()),
        ("cache_pages", "Pages of the KV cache", status.pages_total.into()),
        ("cache_pages_active", "Pages held by requests in flight", status.pages_active.into()),
        ("cache_pages_reusable", "Pages held only for later requests", status.pages_cached.into()),
        ("checkpoint_bytes", "Host memory in checkpoints of recurrent state", status.checkpoint_bytes),
    ] {
        registry.register(name, help, ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)));
    }
    let memory = Family::<Labels, Gauge>::default();
    for (index, device) in status.devices.iter().enumerate() {
        let bytes = i64::try_from(device.planned_bytes).unwrap_or(i64::MAX);
        memory.get_or_create(&vec![("device", index.to_string())]).set(bytes);
    }
    registry.register("device_memory_bytes", "Memory planned on each device", memory);
}
