//! Keeps searches out of what may not be read.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use inboard_protocol::ApprovalMode;

use super::places::Places;
use super::rules::{Rules, Use};
use crate::paths;
use crate::rule::Verdict;

/// For one search: it remembers where folders lead.
#[derive(Clone)]
pub struct ReadFilter {
    rules: Rules,
    places: Arc<Places>,
    tool: String,
    /// Whether what needs the user's word is hidden too.
    hides_unapproved: bool,
    /// Where the search starts. The gate has let that pass, by asking if need be.
    root: Option<PathBuf>,
    folders: Arc<Mutex<HashMap<OsString, Folder>>>,
}

struct Folder {
    resolved: PathBuf,
    may_hold_secret: bool,
}

impl ReadFilter {
    pub(super) fn new(rules: &Rules, places: &Arc<Places>, tool: &str, mode: ApprovalMode) -> Self {
        Self {
            rules: rules.clone(),
            places: Arc::clone(places),
            tool: tool.to_owned(),
            hides_unapproved: mode != ApprovalMode::Yolo,
            root: None,
            folders: Arc::default(),
        }
    }

    /// For a search from `root` that the gate or the user has allowed: what made it ask no longer hides files.
    pub fn starting_at(self, root: &Path) -> Self {
        Self { root: Some(paths::resolve(root)), ..self }
    }

    pub fn allows(&self, path: &Path) -> bool {
        self.allows_entry(path, path.is_symlink())
    }

    /// For a walk, which has read each entry's type with its name.
    pub fn allows_entry(&self, path: &Path, is_symlink: bool) -> bool {
        let (resolved, may_be_secret) = self.resolve(path, is_symlink);
        let root = self.root.as_deref();
        let restricted = |verdict: Verdict| {
            // A search shows contents, so a rule about reading the file holds for it too.
            let rules = [Use::Tool(&self.tool), Use::ShellRead]
                .into_iter()
                .flat_map(|by| self.rules.paths(verdict, by));
            rules
                .filter(|(_, pattern)| {
                    verdict == Verdict::Deny || !root.is_some_and(|root| pattern.matches(root))
                })
                .any(|(_, pattern)| pattern.matches(path) || pattern.matches(&resolved))
        };
        let is_secret = || {
            let approved = |root| self.places.is_secret(root) && resolved.starts_with(root);
            may_be_secret && self.places.is_secret(&resolved) && !root.is_some_and(approved)
        };
        !(restricted(Verdict::Deny) || (self.hides_unapproved && (restricted(Verdict::Ask) || is_secret())))
    }

    /// Where the path leads, and whether that is near enough to a secret to be compared with each.
    fn resolve(&self, path: &Path, is_symlink: bool) -> (PathBuf, bool) {
        let (Some(parent), Some(name), false) = (path.parent(), path.file_name(), is_symlink) else {
            return (paths::resolve(path), true);
        };
        let mut folders = self.folders.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = folders.entry(parent.into()).or_insert_with(|| {
            let resolved = paths::resolve(parent);
            Folder { may_hold_secret: self.places.may_hold_secret(&resolved), resolved }
        });
        (folder.resolved.join(name), folder.may_hold_secret)
    }
}
