//! Shorter forms of a conversation's entries.

use serde_json::Value;

use crate::encoding;
use crate::transcript::Entry;

/// Shorter output is not worth dropping.
const KEPT_OUTPUT_BYTES: usize = 200;
const DROPPED: &str = "[Old output, dropped to make room.]";

/// The start and the end of a text longer than `limit` bytes.
pub fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.into();
    }
    let (head, tail) = (encoding::head(text, limit / 2), encoding::tail(text, limit / 2));
    format!("{head}\n[{} bytes left out to fit the context.]\n{tail}", text.len() - head.len() - tail.len())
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
            let arguments = reply.tool_calls.iter_mut().filter_map(|call| call.arguments.as_object_mut());
            for value in arguments.flat_map(|arguments| arguments.values_mut()) {
                if let Value::String(text) = value {
                    cut(text);
                }
            }
            if *reply != whole {
                reply.tokens = None;
            }
        }
    }
    short
}
