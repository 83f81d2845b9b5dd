//! What can be run here: the catalog, and other usable models in the Hugging Face cache.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Hub;
use super::cache::files_in;
use super::catalog::{CATALOG, Machine};
use super::reference::Reference;
use super::resolve::expected_default;
use crate::load::file_names;
use crate::load::folder::config;
use crate::load::gguf::GgufName;
use crate::{Model, OpenOptions, memory_needed};

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Listed {
    /// What `--model` takes.
    pub name: String,
    /// `OWNER/REPO[:QUANT]`
    pub source: String,
    /// On disk, or to download.
    pub bytes: u64,
    /// The least in which it runs well.
    pub memory_bytes: u64,
    pub fits: bool,
    /// Set if it is downloaded.
    pub path: Option<PathBuf>,
    pub default: bool,
}

/// Never asks the hub.
pub fn list(machine: &Machine, hub: &Hub) -> Vec<Listed> {
    let default = expected_default(machine, hub).map(|entry| entry.name);
    let listed = |name: String, source: Reference, bytes, weight_bytes, path| Listed {
        default: default == Some(&name),
        name,
        source: source.to_string(),
        bytes,
        memory_bytes: memory_needed(weight_bytes),
        fits: machine.fits(weight_bytes),
        path,
    };
    let mut models = Vec::new();
    for entry in &CATALOG {
        let found = hub.downloaded_entry(entry, machine);
        let bytes = found.as_ref().map_or(entry.download_bytes, |found| found.bytes);
        models.push(listed(
            entry.name.into(),
            entry.source(),
            bytes,
            entry.weight_bytes,
            found.map(|found| found.path),
        ));
    }
    for name in cached_references(hub) {
        let Some((source, found)) =
            Reference::parse(&name).and_then(|source| Some((source, hub.downloaded(source)?)))
        else {
            continue;
        };
        if models.iter().any(|model| model.path.as_ref() == Some(&found.path)) {
            continue;
        }
        let weight_bytes = if found.is_gguf {
            Model::open(&found.path, &OpenOptions::default()).map(|_| found.bytes)
        } else {
            config::read(&found.path.join("config.json")).map(|described| described.layout.q4_k_m_bytes())
        };
        if let Ok(weight_bytes) = weight_bytes {
            models.push(listed(name.clone(), source, found.bytes, weight_bytes, Some(found.path)));
        }
    }
    models
}

/// `OWNER/REPO:QUANT` for each cached GGUF, and `OWNER/REPO` for each cached `config.json`.
fn cached_references(hub: &Hub) -> BTreeSet<String> {
    let folders = file_names(hub.folder()).unwrap_or_default();
    let mut references = BTreeSet::new();
    for repo in
        folders.iter().filter_map(|folder| Some(folder.strip_prefix("models--")?.replacen("--", "/", 1)))
    {
        for files in hub.snapshots(&repo).iter().map(|snapshot| files_in(snapshot)) {
            references
                .extend(GgufName::models(&files).map(|name| format!("{repo}:{}", name.base_and_label().1)));
            references.extend(files.iter().any(|file| file == "config.json").then(|| repo.clone()));
        }
    }
    references
}
