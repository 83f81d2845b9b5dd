//! Remembers for a while which default models a hub refused, so that a run need not ask again.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::Hub;

const REMEMBERED_FOR: Duration = Duration::from_secs(60 * 60);

impl Hub {
    /// Another hub or another token may get another answer.
    fn refusal_path(&self, repo: &str) -> PathBuf {
        let asked = format!("{} {repo} {:?}", self.endpoint, self.token);
        self.refusals.join(format!("{:016x}", xxh3_64(asked.as_bytes())))
    }

    pub(super) fn was_refused(&self, repo: &str) -> bool {
        let noted = fs::metadata(self.refusal_path(repo)).and_then(|metadata| metadata.modified());
        noted.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < REMEMBERED_FOR))
    }

    pub(super) fn note_refusal(&self, repo: &str) {
        if let Err(error) =
            fs::create_dir_all(&self.refusals).and_then(|()| fs::write(self.refusal_path(repo), repo))
        {
            tracing::debug!(%error, repo, "the hub will be asked again next time");
        }
    }
}
