//! Turns what the user named, or nothing, into a path that can be opened.

use std::path::PathBuf;

use super::cache::Downloaded;
use super::catalog::{CATALOG, Entry, Machine, Role};
use super::reference::Reference;
use super::{Hub, HubError, expand_home};
use crate::error::quoted;
use crate::load::has_extension;

const ASK_ABOVE: u64 = 8_000_000_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resolved {
    /// For [`crate::Model::open`].
    pub path: PathBuf,
    /// A name that resolves to the same model again.
    pub name: String,
    /// A phrase for after the name, such as "the best that fits 24.0 GB of GPU memory".
    pub why: String,
}

/// A large download that the user did not ask for by name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Download {
    pub name: String,
    pub bytes: u64,
}

enum Named<'a> {
    Entry(&'static Entry),
    Path(PathBuf),
    Repo(Reference<'a>),
}

impl<'a> Named<'a> {
    /// Short names come first, so that a folder in a project cannot stand in for one.
    fn parse(text: &'a str, hub: &Hub) -> Result<Self, HubError> {
        let path = expand_home(text, &hub.home);
        let is_file_name =
            !text.contains(':') && (has_extension(&path, "gguf") || has_extension(&path, "safetensors"));
        match (Entry::named(text), Reference::parse(text)) {
            (Some(entry), _) => Ok(Self::Entry(entry)),
            _ if path.exists() => Ok(Self::Path(path)),
            (_, Some(reference)) if !is_file_name => Ok(Self::Repo(reference)),
            _ if is_file_name || text.contains('/') => Err(HubError::NoSuchPath(path)),
            _ => Err(HubError::UnknownName { name: quoted(text) }),
        }
    }

    fn resolved(&self, text: &str, path: PathBuf) -> Resolved {
        let name = match self {
            Self::Entry(entry) => entry.name.to_owned(),
            Self::Repo(reference) => reference.to_string(),
            Self::Path(_) => text.to_owned(),
        };
        Resolved { path, name, why: "as requested".into() }
    }

    fn on_disk(&self, machine: &Machine, hub: &Hub) -> Option<PathBuf> {
        match self {
            Self::Entry(entry) => Some(hub.downloaded_entry(entry, machine)?.path),
            Self::Repo(reference) => Some(hub.downloaded(*reference)?.path),
            Self::Path(path) => Some(path.clone()),
        }
    }

    fn fetch(&self, hub: &Hub) -> Result<PathBuf, HubError> {
        match self {
            Self::Entry(entry) => hub.fetch(&hub.plan(entry.source())?),
            Self::Repo(reference) => hub.fetch(&hub.plan(*reference)?),
            Self::Path(path) => Ok(path.clone()),
        }
    }
}

/// Finds `NAME`, `OWNER/REPO[:QUANT]` or `PATH`, or chooses a model for the machine, and downloads it
/// if need be. The hub is not asked about a model that is already downloaded.
pub fn resolve(
    model: Option<&str>,
    machine: &Machine,
    hub: &Hub,
    ask: &mut dyn FnMut(&Download) -> bool,
) -> Result<Resolved, HubError> {
    let Some(text) = model else { return choose(machine, hub, ask) };
    let named = Named::parse(text, hub)?;
    Ok(named.resolved(text, named.on_disk(machine, hub).map_or_else(|| named.fetch(hub), Ok)?))
}

/// Where the model is, or `None` if the hub has it and it is yet to be downloaded.
pub fn look_up(model: &str, machine: &Machine, hub: &Hub) -> Result<Option<PathBuf>, HubError> {
    let named = Named::parse(model, hub)?;
    match (named.on_disk(machine, hub), named) {
        (None, Named::Entry(entry)) => hub.plan(entry.source()).map(|_| None),
        (None, Named::Repo(reference)) => hub.plan(reference).map(|_| None),
        (path, _) => Ok(path),
    }
}

/// Downloads a model's current files, verifying and repairing those that are already there.
pub fn pull(model: &str, hub: &Hub) -> Result<Resolved, HubError> {
    let named = Named::parse(model, hub)?;
    Ok(named.resolved(model, named.fetch(hub)?))
}

/// The best downloaded Qwen model that fits. On a CPU, one of 27B comes after the smaller ones.
fn downloaded_qwen(machine: &Machine, hub: &Hub) -> Option<(&'static Entry, Downloaded)> {
    let mut entries: Vec<_> =
        CATALOG.iter().filter(|entry| entry.is_qwen() && machine.fits(entry.weight_bytes)).collect();
    entries.sort_by_key(|entry| machine.gpu_bytes.is_none() && entry.role != Role::Smaller);
    entries.into_iter().find_map(|entry| Some((entry, hub.downloaded_entry(entry, machine)?)))
}

/// What a run with no model named would try first, as far as is known without asking the hub.
pub(super) fn expected_default(machine: &Machine, hub: &Hub) -> Option<&'static Entry> {
    let available = |entry: &&Entry| {
        hub.downloaded(entry.source()).is_some() || !(hub.offline || hub.was_refused(entry.source().repo))
    };
    let downloaded = downloaded_qwen(machine, hub).map(|(entry, _)| entry);
    let fetched = || CATALOG.iter().filter(|entry| entry.is_default_for(machine)).find(available);
    downloaded.or_else(fetched).or_else(|| downloaded_fallback(hub).map(|(entry, _)| entry))
}

fn downloaded_fallback(hub: &Hub) -> Option<(&'static Entry, Downloaded)> {
    CATALOG
        .iter()
        .filter(|entry| !entry.is_qwen())
        .find_map(|entry| Some((entry, hub.downloaded(entry.source())?)))
}

fn choose(
    machine: &Machine,
    hub: &Hub,
    ask: &mut dyn FnMut(&Download) -> bool,
) -> Result<Resolved, HubError> {
    let chosen = |entry: &Entry, path, why| Resolved { path, name: entry.name.to_owned(), why };
    if let Some((entry, found)) = downloaded_qwen(machine, hub) {
        return Ok(chosen(entry, found.path, format!("the best downloaded Qwen model for {machine}")));
    }
    let fall_back = |cause: &str, error| {
        let (entry, found) = downloaded_fallback(hub).ok_or(error)?;
        Ok(chosen(entry, found.path, format!("the best downloaded model, since {cause}")))
    };

    let mut refused = Vec::new();
    for entry in CATALOG.iter().filter(|entry| entry.is_default_for(machine)) {
        let source = entry.source();
        let why = match refused.as_slice() {
            [] if entry.is_qwen() => format!("the best default for {machine}"),
            [] => format!("no Qwen model fits {machine}"),
            names => format!("the hub refused {}", names.join(", ")),
        };
        if let Some(found) = hub.downloaded(source) {
            return Ok(chosen(entry, found.path, why));
        }
        // With nothing else to run, a remembered refusal is worth checking again.
        if !(entry.is_qwen() && hub.was_refused(source.repo)) {
            match hub.plan(source) {
                Ok(plan) => {
                    let download = Download { name: entry.name.to_owned(), bytes: plan.bytes() };
                    if download.bytes > ASK_ABOVE && !ask(&download) {
                        return Err(HubError::Declined { name: download.name, bytes: download.bytes });
                    }
                    return Ok(chosen(entry, hub.fetch(&plan)?, why));
                }
                Err(HubError::Refused { .. }) => hub.note_refusal(source.repo),
                Err(error @ HubError::Unreachable { .. }) => {
                    return fall_back(
                        if hub.offline { "HF_HUB_OFFLINE is set" } else { "the hub cannot be reached" },
                        error,
                    );
                }
                Err(error) => return Err(error),
            }
        }
        refused.push(entry.name);
    }
    fall_back("the hub refused every default one", HubError::NothingAvailable)
}
