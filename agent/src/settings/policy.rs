//! From flags and settings to the permission gate.

use std::path::{Path, PathBuf};

use inboard_permissions::{GateConfig, Origin, Rule, Verdict, split_rules};
use inboard_protocol::ApprovalMode;

use super::{Settings, SettingsError, Strings};
use crate::project_root;

const RULE_LISTS: [(&str, Verdict); 6] = [
    ("permissions.deny", Verdict::Deny),
    ("tools.exclude", Verdict::Deny),
    ("tools.disabled", Verdict::Deny),
    ("permissions.ask", Verdict::Ask),
    ("permissions.allow", Verdict::Allow),
    ("tools.allowed", Verdict::Allow),
];

/// What the command line adds to the settings. Each string may hold several, with commas between.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub mode: Option<ApprovalMode>,
    pub allowed_tools: Vec<String>,
    pub exclude_tools: Vec<String>,
    pub core_tools: Vec<String>,
    pub include_directories: Vec<PathBuf>,
    /// The files of Dual Output.
    pub guarded: Vec<PathBuf>,
    /// One of them takes input.
    pub steered: bool,
}

impl Settings {
    /// `None` when the user has not chosen one.
    pub fn mode(&self, policy: &Policy) -> Result<Option<ApprovalMode>, SettingsError> {
        Ok(policy.mode.or(self.parsed("tools.approvalMode")?))
    }

    /// `headless` means that nobody can be asked.
    pub fn gate_config(&self, policy: &Policy, headless: bool) -> Result<GateConfig, SettingsError> {
        let mut extra_roots = policy.include_directories.clone();
        for (_, folders) in self.each::<Strings>("context.includeDirectories")? {
            extra_roots.extend(folders.into_vec().into_iter().map(PathBuf::from));
        }
        let mode = self.mode(policy)?.unwrap_or_default();
        let mut rules = self.rules(policy)?;
        // As in Qwen Code, `auto` lets a headless run use the tools that this flag names.
        if headless && mode == ApprovalMode::Auto {
            rules.extend(flag_rules(Verdict::Allow, "--core-tools", &policy.core_tools)?);
        }
        let folders = &self.folders;
        let ours = [&folders.config, &folders.data, &folders.state, &folders.cache, &folders.qwen_home];
        Ok(GateConfig {
            workspace: self.cwd.clone(),
            project_root: Some(project_root(&self.cwd).to_owned()),
            extra_roots: extra_roots.iter().map(|root| self.absolute(root)).collect(),
            readable: vec![
                folders.project_output(&self.cwd),
                folders.qwen_home.join("skills"),
                folders.config.join("skills"),
            ],
            home: folders.home.clone(),
            guarded: ours.into_iter().map(|path| self.absolute(path)).collect(),
            sealed: policy.guarded.clone(),
            steered: policy.steered,
            // Settings can hold API keys and headers.
            secrets: [&folders.config, &folders.qwen_home]
                .iter()
                .flat_map(|folder| [folder.join(".env"), folder.join("settings.json")])
                .collect(),
            mode,
            rules,
            headless,
        })
    }

    /// A path as a user writes it: under `~`, relative to the working directory, or absolute.
    pub fn absolute(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| self.cwd.join(path), |rest| self.folders.home.join(rest))
    }

    /// A built-in tool is offered if each of these lists has a rule that names it.
    pub fn core_tools(&self, policy: &Policy) -> Result<Vec<Vec<Rule>>, SettingsError> {
        let mut lists = vec![flag_rules(Verdict::Allow, "--core-tools", &policy.core_tools)?];
        for (layer, texts) in self.each::<Strings>("tools.core")? {
            lists.push(file_rules(Verdict::Allow, &layer.path, "tools.core", texts.into_vec())?);
        }
        lists.retain(|list| !list.is_empty());
        Ok(lists)
    }

    fn rules(&self, policy: &Policy) -> Result<Vec<Rule>, SettingsError> {
        let mut rules = Vec::new();
        for (key, verdict) in RULE_LISTS {
            for (layer, texts) in self.each::<Strings>(key)? {
                rules.extend(file_rules(verdict, &layer.path, key, texts.into_vec())?);
            }
        }
        rules.extend(file_rules(Verdict::Allow, &self.approvals_file(), "rules", self.approved_rules()?)?);
        rules.extend(flag_rules(Verdict::Allow, "--allowed-tools", &policy.allowed_tools)?);
        rules.extend(flag_rules(Verdict::Deny, "--exclude-tools", &policy.exclude_tools)?);
        Ok(rules)
    }
}

fn file_rules(
    verdict: Verdict,
    path: &Path,
    key: &str,
    texts: Vec<String>,
) -> Result<Vec<Rule>, SettingsError> {
    let rules = texts.iter().map(|text| Rule::parse(verdict, text, Origin::File(path.to_owned())));
    rules.collect::<Result<_, _>>().map_err(|error| SettingsError::value(path, key, error))
}

fn flag_rules(verdict: Verdict, flag: &'static str, lists: &[String]) -> Result<Vec<Rule>, SettingsError> {
    let texts = lists.iter().flat_map(|list| split_rules(list));
    let rules = texts.map(|text| Rule::parse(verdict, text, Origin::Flag(flag.to_owned())));
    rules.collect::<Result<_, _>>().map_err(|error| SettingsError::Flag { flag, error })
}
