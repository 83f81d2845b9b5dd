//! Reading a request's JSON within the limits.

use std::collections::HashMap;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::StatusCode;
use bytes::Bytes;
use futures::StreamExt;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::ApiError;

const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 100;
/// A value takes far more room in memory than the two bytes it can take in a body.
const MAX_VALUES: usize = 2_000_000;
const STALL_LIMIT: Duration = Duration::from_secs(60);
const DISCARD_LIMIT: Duration = Duration::from_secs(10);

pub async fn read(body: Body) -> Result<Bytes, ApiError> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    while announced.max(bytes.len()) <= MAX_BYTES {
        match timeout(STALL_LIMIT, chunks.next()).await {
            Ok(Some(Ok(chunk))) => bytes.extend_from_slice(&chunk),
            Ok(None) => return Ok(bytes.into()),
            Ok(Some(Err(_))) | Err(_) => {
                return Err(ApiError::new(StatusCode::BAD_REQUEST, "the body broke off"));
            }
        }
    }
    discard(chunks);
    Err(ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is larger than {} MiB", MAX_BYTES >> 20),
    ))
}

/// Most clients read no answer until they have sent everything, and would see only a reset.
pub fn discard(chunks: BodyDataStream) {
    tokio::spawn(timeout(
        DISCARD_LIMIT,
        chunks.take_while(|chunk| std::future::ready(chunk.is_ok())).count(),
    ));
}

/// A JSON object within the limits. Unknown fields are ignored, and null means absent.
pub struct JsonBody<'a> {
    text: &'a [u8],
    fields: HashMap<String, &'a RawValue>,
}

impl<'a> JsonBody<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, ApiError> {
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let refuse = |problem: String| ApiError::new(StatusCode::BAD_REQUEST, format!("the body {problem}"));
        check_shape(text).map_err(refuse)?;
        let fields =
            serde_json::from_slice(text).map_err(|error| refuse(format!("is not a JSON object: {error}")))?;
        Ok(Self { text, fields })
    }

    /// The fields that `T` knows. An error names the field.
    pub fn part<T: Deserialize<'a>>(&self) -> Result<T, ApiError> {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(self.text)).map_err(
            |error| match error.path().iter().next() {
                Some(_) => ApiError::invalid(error.path().to_string(), error.inner()),
                None => ApiError::new(StatusCode::BAD_REQUEST, error.inner().to_string()),
            },
        )
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Null when absent.
    pub fn field(&self, name: &str) -> Value {
        self.fields.get(name).and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }

    /// Refuses each of these options unless it is set to nothing: null, false, zero or empty.
    pub fn refuse(&self, names: &[&str], why: &str) -> Result<(), ApiError> {
        let is_set = |name: &&&str| match self.field(name) {
            Value::Null | Value::Bool(false) => false,
            Value::Number(number) => number.as_f64() != Some(0.0),
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            Value::Bool(true) => true,
        };
        names.iter().find(is_set).map_or(Ok(()), |name| Err(unsupported(name, why)))
    }

    /// Refuses the option unless it is absent or has the one value that changes nothing.
    pub fn allow_only(&self, name: &str, neutral: &Value) -> Result<(), ApiError> {
        let value = self.field(name);
        if value.is_null() || value == *neutral || (value.is_number() && value.as_f64() == neutral.as_f64()) {
            return Ok(());
        }
        Err(unsupported(name, &format!("only {neutral} is supported")))
    }
}

pub fn unsupported(name: &str, why: &str) -> ApiError {
    ApiError::invalid(name, why).coded("unsupported_parameter")
}

/// serde_json skips unknown fields at any depth and counts nothing, so the limits need their own pass.
fn check_shape(text: &[u8]) -> Result<(), String> {
    let (mut depth, mut values, mut in_string) = (0_usize, 0_usize, false);
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (_, b'"') => in_string = !in_string,
            (true, b'\\') => drop(bytes.next()),
            (false, b'[' | b'{') => (depth, values) = (depth + 1, values + 1),
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            (false, b',') => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(format!("is nested more than {MAX_DEPTH} levels deep"));
        }
    }
    if values > MAX_VALUES { Err(format!("holds more than {MAX_VALUES} values")) } else { Ok(()) }
}
