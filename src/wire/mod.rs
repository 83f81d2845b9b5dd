//! A session's events and requests as Qwen Code's JSON objects.

pub mod control;
mod encoder;
mod stats;

pub use encoder::{Encoder, failure_result};
use serde_json::Value;

/// `None` for a blank line.
pub fn read_line<T: serde::de::DeserializeOwned>(line: &[u8]) -> serde_json::Result<Option<T>> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    (!line.is_empty()).then(|| serde_json::from_slice(line)).transpose()
}

/// One line of JSON. DEL and the C1 controls, which JSON lets through, are escaped too, because a
/// terminal would act on them.
pub fn line(value: &Value) -> String {
    let mut line = String::new();
    for c in value.to_string().chars() {
        if c.is_control() {
            line += &format!("\\u{:04x}", u32::from(c));
        } else {
            line.push(c);
        }
    }
    line + "\n"
}
