//! The rules saved by answering "always". They live beside the user's settings, so that they need
//! no trust, never reach a repository, and leave hand-written files as they are.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use inboard_protocol::RuleScope;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Settings, SettingsError, layer};
use crate::atomic;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Approvals {
    version: u32,
    everywhere: Vec<String>,
    projects: BTreeMap<String, Vec<String>>,
}

impl Settings {
    pub(crate) fn approvals_file(&self) -> PathBuf {
        self.folders.config.join("approvals.json")
    }

    fn approvals(&self) -> Result<Approvals, SettingsError> {
        Ok(layer::parse(&self.approvals_file())?.unwrap_or_default())
    }

    pub(super) fn approved_rules(&self) -> Result<Vec<String>, SettingsError> {
        if self.bare {
            return Ok(Vec::new());
        }
        let Approvals { mut everywhere, mut projects, .. } = self.approvals()?;
        everywhere.extend(projects.remove(&*self.cwd.to_string_lossy()).unwrap_or_default());
        Ok(everywhere)
    }

    pub(crate) fn save_approval(&self, scope: RuleScope, rule: &str) -> Result<(), SettingsError> {
        if scope == RuleScope::Session {
            return Ok(());
        }
        let folder = &self.folders.config;
        let failed = |error| SettingsError::Write { path: self.approvals_file(), error };
        atomic::create_private_dir(folder).map_err(failed)?;
        let lock = File::open(folder).map_err(failed)?;
        lock.lock().map_err(failed)?;

        let mut approvals = Approvals { version: 1, ..self.approvals()? };
        let rules = match scope {
            RuleScope::User => &mut approvals.everywhere,
            _ => approvals.projects.entry(self.cwd.to_string_lossy().into()).or_default(),
        };
        if !rules.iter().any(|saved| saved == rule) {
            rules.push(rule.to_owned());
        }
        atomic::write(&self.approvals_file(), format!("{:#}\n", json!(approvals)).as_bytes(), 0o600)
            .map_err(failed)
    }
}
