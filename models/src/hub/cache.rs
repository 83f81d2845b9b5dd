//! Finds complete models in the Hugging Face cache, whichever program put them there.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use super::Hub;
use super::catalog::{Entry, Machine};
use super::reference::{Reference, Selection};
use crate::load::file_names;
use crate::load::folder::shards::shard_names;

pub(super) struct Downloaded {
    /// What [`crate::Model::open`] takes.
    pub path: PathBuf,
    /// On disk.
    pub bytes: u64,
    pub is_gguf: bool,
}

impl Hub {
    pub(super) fn repo_folder(&self, repo: &str) -> PathBuf {
        self.folder().join(hf_hub::Repo::model(repo.to_owned()).folder_name())
    }

    /// The repository's `main` first, then its other revisions from the newest.
    pub(super) fn snapshots(&self, repo: &str) -> Vec<PathBuf> {
        let folder = self.repo_folder(repo);
        let main = fs::read_to_string(folder.join("refs/main")).unwrap_or_default();
        let commits = file_names(&folder.join("snapshots")).unwrap_or_default();
        let mut snapshots: Vec<_> =
            commits.iter().map(|commit| folder.join("snapshots").join(commit)).collect();
        let modified = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
        snapshots.sort_by_cached_key(|path| Reverse((path.ends_with(main.trim()), modified(path))));
        snapshots
    }

    pub(super) fn downloaded(&self, reference: Reference) -> Option<Downloaded> {
        self.snapshots(reference.repo).iter().find_map(|snapshot| complete(snapshot, reference))
    }

    /// The entry's own files or else, if it fits, any other copy of the same model.
    pub(super) fn downloaded_entry(&self, entry: &Entry, machine: &Machine) -> Option<Downloaded> {
        let fits =
            |copy: &Downloaded| machine.fits(if copy.is_gguf { copy.bytes } else { entry.weight_bytes });
        let repos = [entry.source().repo].into_iter().chain(entry.copies.iter().copied());
        let mut copies = repos.filter_map(|repo| self.downloaded(Reference::repo(repo)));
        self.downloaded(entry.source()).or_else(|| copies.find(fits))
    }
}

/// The files of a snapshot and of the folders directly inside it.
pub(super) fn files_in(snapshot: &Path) -> Vec<String> {
    let with_inner = |name: String| match file_names(&snapshot.join(&name)) {
        Ok(inner) => inner.iter().map(|inner| format!("{name}/{inner}")).collect(),
        Err(_) => vec![name],
    };
    let names = file_names(snapshot).unwrap_or_default().into_iter().flat_map(with_inner);
    names.filter(|name| snapshot.join(name).is_file()).collect()
}

fn complete(snapshot: &Path, reference: Reference) -> Option<Downloaded> {
    let (path, files, is_gguf) = match reference.select(&files_in(snapshot)).ok()? {
        Selection::Gguf(name) => (snapshot.join(name.full), name.parts(), true),
        Selection::Safetensors => {
            let files = shard_names(snapshot).ok()?.into_iter().chain(["tokenizer.json".to_owned()]);
            (snapshot.to_owned(), files.collect(), false)
        }
    };
    let bytes =
        files.iter().map(|name| Some(fs::metadata(snapshot.join(name)).ok()?.len())).sum::<Option<_>>()?;
    Some(Downloaded { path, bytes, is_gguf })
}
