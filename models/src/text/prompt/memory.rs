//! The tokens behind recent replies, for clients that send back only their text.

use std::path::PathBuf;
use std::sync::Arc;

use inboard_protocol::{AssistantMessage, Message};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::journal::{Journal, Keys};
use super::messages::arguments;
use crate::text::Recent;

const CAPACITY_BYTES: usize = 64 << 20;

/// Names the messages so far, apart from what clients change in replaying them: white space around
/// text, the form of JSON, call ids and reasoning. A reply is only recalled in the conversation that it answered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Lineage([u8; 32]);

impl Lineage {
    pub(super) fn then(self, message: &Message) -> Self {
        match message {
            Message::System { content } => self.with_text(b's', content),
            Message::User { content } => self.with_text(b'u', content),
            Message::Tool { content, .. } => self.with_text(b't', content),
            Message::Assistant(reply) => self.with_reply(reply),
        }
    }

    fn with_text(self, kind: u8, text: &str) -> Self {
        Self(
            Sha256::new()
                .chain_update(self.0)
                .chain_update([kind])
                .chain_update(text.trim())
                .finalize()
                .into(),
        )
    }

    fn with_reply(self, reply: &AssistantMessage) -> Self {
        reply.tool_calls.iter().fold(self.with_text(b'a', &reply.content), |lineage, call| {
            lineage.with_text(b'n', &call.name).with_text(b'v', &canonical(&arguments(call)).to_string())
        })
    }

    fn with_reasoning(self, reasoning: &str) -> Self {
        self.with_text(b'r', reasoning)
    }
}

/// Sorts keys, and writes `2.0` as `2`, as JavaScript does.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(fields) => {
            let mut fields: serde_json::Map<_, _> =
                fields.iter().map(|(key, item)| (key.clone(), canonical(item))).collect();
            fields.sort_keys();
            fields.into()
        }
        Value::Number(number) if number.is_f64() => match number.as_f64() {
            Some(float) if float as i64 as f64 == float => (float as i64).into(),
            _ => value.clone(),
        },
        other => other.clone(),
    }
}

pub struct ReplyMemory {
    replies: Recent<Lineage, Arc<[u32]>>,
    journal: Option<Journal>,
}

impl Default for ReplyMemory {
    fn default() -> Self {
        Self { replies: Recent::new(CAPACITY_BYTES), journal: None }
    }
}

impl ReplyMemory {
    /// A memory that outlives the process, for the [format](crate::ChatFormat::name) with this name.
    pub fn kept_in(folder: PathBuf, format_name: &str) -> Self {
        let (memory, journal) = (Self::default(), Journal::new(folder, format_name));
        journal.records().for_each(|(keys, ids)| memory.insert(keys, &ids));
        Self { journal: Some(journal), ..memory }
    }

    /// `lineage` is the [prompt's](super::Prompt::lineage), and `ids` the reply's tokens with its opening.
    pub fn remember(&self, lineage: Lineage, reply: &AssistantMessage, ids: &[u32]) {
        let lineage = lineage.with_reply(reply);
        let keys = ["", reply.reasoning.as_str()].map(|reasoning| lineage.with_reasoning(reasoning).0);
        self.insert(keys, ids);
        if let Some(journal) = &self.journal {
            // A failure costs only some reading after a restart, and the checkpoints beside it report theirs.
            let _ = journal.append(&keys, ids);
        }
    }

    fn insert(&self, keys: Keys, ids: &[u32]) {
        let ids = Arc::<[u32]>::from(ids);
        for key in keys {
            self.replies.insert(Lineage(key), ids.clone(), size_of_val(&*ids) + 128);
        }
    }

    /// `lineage` ends with the reply. Its reasoning may be left out, but not changed.
    pub(super) fn recall(&self, lineage: Lineage, reasoning: &str) -> Option<Arc<[u32]>> {
        self.replies.get(&lineage.with_reasoning(reasoning))
    }
}
