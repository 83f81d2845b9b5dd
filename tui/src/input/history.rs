//! Earlier prompts: one JSON object a line, appended by every run in the folder.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

const VERSION: u32 = 1;
/// Only the end of the file is read, so that a long history does not slow the start.
const READ_BYTES: u64 = 256 << 10;
/// A huge paste would push everything else out of that.
const LONGEST_SAVED: usize = 16 << 10;

#[derive(Default)]
pub struct History {
    file: Option<PathBuf>,
    /// Oldest first.
    prompts: Vec<String>,
}

impl History {
    pub fn load(file: Option<PathBuf>) -> Self {
        let bytes = file.as_deref().and_then(|path| end_of(path).ok()).unwrap_or_default();
        let prompt =
            |line: &[u8]| Some(serde_json::from_slice::<Value>(line).ok()?["text"].as_str()?.to_owned());
        Self { file, prompts: bytes.split(|&byte| byte == b'\n').filter_map(prompt).collect() }
    }

    pub fn prompts(&self) -> &[String] {
        &self.prompts
    }

    /// A history that cannot be saved is not worth an interruption.
    pub fn add(&mut self, prompt: &str) {
        if self.prompts.last().is_none_or(|last| last != prompt) {
            self.prompts.push(prompt.to_owned());
            self.file.as_deref().filter(|_| prompt.len() <= LONGEST_SAVED).map(|path| append(path, prompt));
        }
    }

    /// The latest prompt before that index to contain the query, in any letter case.
    pub fn find(&self, query: &str, before: usize) -> Option<usize> {
        let query = query.to_lowercase();
        self.prompts[..before].iter().rposition(|prompt| prompt.to_lowercase().contains(&query))
    }
}

fn end_of(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(READ_BYTES)))?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}

fn append(path: &Path, prompt: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    file.write_all(format!("{}\n", json!({"version": VERSION, "text": prompt})).as_bytes())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn prompts_outlive_the_run_privately_and_survive_damage() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("project/history.jsonl");
        let mut history = History::load(Some(path.clone()));
        ["one", "two\nlines", "two\nlines"].iter().for_each(|prompt| history.add(prompt));
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let later = b"\xff not JSON\n{\"version\": 9, \"text\": \"Three\", \"more\": 1}\r\n";
        OpenOptions::new().append(true).open(&path).unwrap().write_all(later).unwrap();

        let history = History::load(Some(path));
        assert_eq!(history.prompts(), ["one", "two\nlines", "Three"]);
        assert_eq!(
            (history.find("T", 3), history.find("T", 2), history.find("T", 1)),
            (Some(2), Some(1), None)
        );
    }
}
