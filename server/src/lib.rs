//! The HTTP APIs, their client, and the socket that lends the model.

pub mod http;
pub mod lend;
mod remote;
mod wire;

use std::time::Duration;

pub use remote::{RemoteConfig, RemoteError, RemoteModel};

/// How long requests in flight may take to finish when the process has to leave.
const DRAIN_LIMIT: Duration = Duration::from_secs(30);
/// Stands for minus infinity in JSON, as it does in OpenAI's API.
const LOWEST_LOGPROB: f32 = -9999.0;

/// An identifier in the style of the APIs, such as `call_3f9a…`.
fn new_id(prefix: &str) -> String {
    format!("{prefix}{}", uuid::Uuid::new_v4().simple())
}
