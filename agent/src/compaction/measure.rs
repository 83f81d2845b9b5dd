//! How many tokens a conversation has, with or without a tokenizer.

use inboard_protocol::Input;

use super::Compactor;
use crate::transcript::Entry;

/// Where nothing can count tokens, for all but digits. It errs towards too many.
const BYTES_PER_TOKEN: u64 = 3;
const PROSE_BYTES_PER_TOKEN: u64 = 4;
/// The most that a template adds around one message or call.
pub(super) const FRAME_TOKENS: u64 = 32;

impl Compactor<'_> {
    pub(super) async fn tokenize(&self, entries: &[Entry]) -> Option<u64> {
        Some(self.model.tokenize(Input::Chat(self.conversation(entries))).await.ok()?.len() as u64)
    }

    pub(super) fn frame_size(&self) -> u64 {
        // A template wraps the tools in some hundreds of tokens of its own.
        serde_json::to_vec(&self.frame).map_or(0, |json| json.len() as u64) + 16 * FRAME_TOKENS
    }

    pub(super) fn frame_estimate(&self) -> u64 {
        self.frame_size() / PROSE_BYTES_PER_TOKEN
    }
}

/// Counts tokens, or else scales from the estimate for one conversation whose tokens are known.
pub(super) struct Scale<'a> {
    compactor: &'a Compactor<'a>,
    tokens: u64,
    estimate: u64,
}

impl<'a> Scale<'a> {
    pub fn new(compactor: &'a Compactor<'a>, entries: &[Entry], tokens: u64) -> Self {
        Self { compactor, tokens, estimate: estimate(entries) }
    }

    pub async fn count(&self, entries: &[Entry]) -> u64 {
        let frame = self.compactor.frame_estimate().min(self.tokens / 2);
        let scaled = || frame + estimate(entries).saturating_mul(self.tokens - frame) / self.estimate.max(1);
        self.compactor.tokenize(entries).await.unwrap_or_else(scaled)
    }
}

/// Qwen's vocabulary has a token for each digit, and tool output is often full of them.
pub(super) fn estimate(entries: &[Entry]) -> u64 {
    let texts = entries.iter().map(|entry| match entry {
        Entry::Prompt { content, .. } | Entry::Note { content } | Entry::ToolResult { content, .. } => {
            content
        }
        Entry::Reply(reply) => &reply.content,
    });
    let digits = texts.flat_map(|text| text.bytes()).filter(u8::is_ascii_digit).count() as u64;
    digits + (size(entries) - digits) / BYTES_PER_TOKEN
}

/// At least as many as the entries have tokens.
pub(super) fn size(entries: &[Entry]) -> u64 {
    let frames =
        |entry: &Entry| if let Entry::Reply(reply) = entry { 1 + 2 * reply.tool_calls.len() } else { 1 };
    entries.iter().map(|entry| entry.text_bytes() as u64 + frames(entry) as u64 * FRAME_TOKENS).sum()
}
