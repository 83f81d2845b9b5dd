//! A session's events and requests as Qwen Code's JSON objects.

pub mod control;
mod encoder;
mod stats;

pub use encoder::{Encoder, failure_result};
use serde_json::Value;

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
