//! What each job cost, and what came of it.

use std::fs;
use std::io::Write;
use std::time::Instant;

use inboard_protocol::Usage;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::store::open_private;
use super::{Memory, write_private};

/// Past this size, the older half is dropped.
const MAX_LOG_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogEntry {
    pub version: u32,
    pub time: Timestamp,
    /// `extract` or `dream`.
    pub job: String,
    /// Prompt tokens that were not cached.
    pub read_tokens: u64,
    pub cached_tokens: u64,
    pub written_tokens: u64,
    pub duration_ms: u64,
    /// How many notes were added, updated or removed.
    pub changes: usize,
    pub outcome: String,
}

impl LogEntry {
    pub(super) fn new(job: &str, started: Instant, usage: Usage, changes: usize, outcome: String) -> Self {
        Self {
            version: 1,
            time: Timestamp::now(),
            job: job.into(),
            read_tokens: usage.prompt_tokens.saturating_sub(usage.cached_tokens),
            cached_tokens: usage.cached_tokens,
            written_tokens: usage.completion_tokens,
            duration_ms: started.elapsed().as_millis() as u64,
            changes,
            outcome,
        }
    }
}

impl Memory {
    /// Oldest first.
    pub fn log(&self) -> Vec<LogEntry> {
        let bytes = fs::read(self.work.join("log.jsonl")).unwrap_or_default();
        bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }

    pub(super) fn record(&self, entry: &LogEntry) {
        let path = self.work.join("log.jsonl");
        // The newline comes first so that a line torn by a crash cannot swallow the next.
        let line = |entry: &LogEntry| format!("\n{}", serde_json::to_string(entry).unwrap_or_default());
        if fs::metadata(&path).is_ok_and(|metadata| metadata.len() > MAX_LOG_BYTES) {
            let entries = self.log();
            let _ = write_private(
                &path,
                entries[entries.len() / 2..].iter().map(line).collect::<String>().as_bytes(),
            );
        }
        let written = open_private(&path).map(|mut file| file.write_all(line(entry).as_bytes()));
        if !matches!(written, Ok(Ok(()))) {
            tracing::warn!("could not write {}", path.display());
        }
    }
}
