//! Shorter forms of a conversation's entries.

use serde_json::Value;

use super::measure::size;
use crate::encoding;
use crate::transcript::Entry;

/// Texts are cut to these lengths in turn, until the conversation fits.
pub(super) const CLIP_BYTES: [usize; 7] = [usize::MAX, 16_000, 4000, 1500, 600, 200, 40];
/// Shorter output is not worth dropping.
const KEPT_OUTPUT_BYTES: usize = 200;
const DROPPED: &str = "[Old output, dropped to make room.]";

/// The start and the end of a text longer than `limit` bytes.
pub fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.into();
    }
    let (head, tail) = (encoding::head(text, limit / 2), encoding::tail(text, limit / 2));
    let left_out = text.len() - head.len() - tail.len();
    let clipped = format!("{head}\n[{left_out} bytes left out to fit the context.]\n{tail}");
    if clipped.len() < text.len() { clipped } else { text.into() }
}

pub(super) fn without_output(entry: &Entry) -> Entry {
    match entry {
        Entry::ToolResult { call_id, content, is_error } if content.len() > KEPT_OUTPUT_BYTES => {
            Entry::ToolResult { call_id: call_id.clone(), content: DROPPED.into(), is_error: *is_error }
        }
        other => other.clone(),
    }
}

/// With each text in it clipped to `limit` bytes.
pub(super) fn shortened(entry: &Entry, limit: usize) -> Entry {
    let mut short = entry.clone();
    let cut = |text: &mut String| *text = clip(text, limit);
    match &mut short {
        Entry::Prompt { content, .. } | Entry::Note { content } | Entry::ToolResult { content, .. } => {
            cut(content)
        }
        Entry::Reply(reply) => {
            let whole = reply.clone();
            cut(&mut reply.reasoning);
            cut(&mut reply.content);
            reply.tool_calls.iter_mut().for_each(|call| clip_strings(&mut call.arguments, limit));
            if *reply != whole {
                reply.tokens = None;
            }
        }
    }
    short
}

fn clip_strings(value: &mut Value, limit: usize) {
    match value {
        Value::String(text) => *text = clip(text, limit),
        Value::Array(items) => items.iter_mut().for_each(|item| clip_strings(item, limit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| clip_strings(field, limit)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Where the entries to keep begin: the last step, and as many before it as fit `room`. A result
/// is never parted from its call.
pub(super) fn recent_start(entries: &[Entry], room: u64) -> usize {
    let (mut start, mut taken) = (entries.len(), 0);
    for (index, entry) in entries.iter().enumerate().rev() {
        taken += size(std::slice::from_ref(entry));
        if taken > room && start < entries.len() {
            break;
        }
        if !matches!(entry, Entry::ToolResult { .. }) {
            start = index;
        }
    }
    start
}

#[cfg(test)]
mod tests {
    use inboard_protocol::{AssistantMessage, ToolCall};
    use serde_json::json;

    use super::*;

    #[test]
    fn clipping_never_lengthens_a_text() {
        for length in 190..300 {
            assert!(clip(&"é".repeat(length / 2), 200).len() <= length);
        }
    }

    #[test]
    fn arguments_are_clipped_at_any_depth() {
        let arguments = json!({"edits": [{"text": "x".repeat(9000)}]});
        let tool_calls = vec![ToolCall { id: "1".into(), name: "edit".into(), arguments }];
        let reply = Entry::Reply(AssistantMessage { tool_calls, ..AssistantMessage::default() });
        assert!(shortened(&reply, 200).text_bytes() < 300);
    }
}
