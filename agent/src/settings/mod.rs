//! Settings: Qwen Code's files, then ours, with a project's grants held back until it is trusted.

mod approvals;
mod dotenv;
mod grants;
mod layer;
mod policy;
pub(crate) mod scalars;
mod servers;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use globset::{Glob, GlobSet};
use inboard_permissions::{RuleError, TrustError, TrustStore};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::layer::same_file;
pub use self::layer::{Layer, Owner, Scope};
pub use self::policy::Policy;
pub use self::servers::save_mcp_server;
pub use self::survey::survey;
use crate::Folders;

pub type Environment = BTreeMap<String, String>;

pub struct Sources<'a> {
    pub folders: &'a Folders,
    pub cwd: &'a Path,
    pub env: &'a Environment,
    /// Trusts the project for this run alone.
    pub trust: bool,
}

#[derive(Clone)]
pub struct Settings {
    pub folders: Folders,
    pub cwd: PathBuf,
    /// The process's variables, then a dotenv file's, then those under `env`; the first wins.
    pub env: Environment,
    /// All that the project would grant or start, by file and key. Trust is bound to this.
    pub grants: Value,
    pub trusted: bool,
    pub warnings: Vec<String>,
    /// No context files, memory, saved approvals or other additions are looked for.
    pub bare: bool,
    layers: Vec<Layer>,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot read {path}: {error}")]
    Read { path: PathBuf, error: std::io::Error },
    #[error("cannot write {path}: {error}")]
    Write { path: PathBuf, error: std::io::Error },
    #[error("{path}:{line}:{column}: {message}; correct the file and run again")]
    Syntax { path: PathBuf, line: usize, column: usize, message: String },
    #[error("{path}: `{key}`: {message}")]
    Value { path: PathBuf, key: String, message: String },
    #[error("{flag}: {error}")]
    Flag { flag: &'static str, error: RuleError },
    #[error(transparent)]
    Trust(#[from] TrustError),
}

impl SettingsError {
    pub(crate) fn value(path: &Path, key: &str, message: impl ToString) -> Self {
        Self::Value { path: path.to_owned(), key: key.to_owned(), message: message.to_string() }
    }
}

pub fn trust_store(folders: &Folders) -> TrustStore {
    TrustStore::new(folders.config.join("trust.json"), folders.qwen_home.join("trustedFolders.json"))
}

impl Settings {
    pub fn load(sources: &Sources) -> Result<Self, SettingsError> {
        let &Sources { folders, cwd, env, trust } = sources;
        let mut layers = layer::read_all(sources)?;
        let mut warnings = Vec::new();
        let project_dotenv = dotenv::of_project(folders, cwd);
        let grants =
            grants::collect(crate::library::project_grants(folders, cwd), &layers, project_dotenv.as_ref());
        let trusted = trust || trust_store(folders).status(cwd, &grants)?.is_trusted();
        if !trusted {
            warnings.extend(grants::withhold(&mut layers, &grants));
        }

        let mut settings = Self {
            folders: folders.clone(),
            cwd: cwd.to_owned(),
            env: env.clone(),
            grants,
            trusted,
            warnings,
            bare: false,
            layers,
        };
        if let Some(file) = project_dotenv.filter(|_| trusted).or_else(|| dotenv::of_user(folders)) {
            settings.warnings.extend(file.warning());
            settings.add_variables(file.variables);
        }
        settings.add_variables(settings.get("env")?.unwrap_or_default());
        Ok(settings)
    }

    /// For `--bare` and `--safe-mode`. The system's own files stay in force.
    pub fn make_bare(&mut self) {
        self.bare = true;
        self.layers.iter_mut().filter(|layer| layer.scope != Scope::System).for_each(grants::make_bare);
    }

    fn add_variables(&mut self, variables: Environment) {
        for (name, value) in variables {
            self.env.entry(name).or_insert(value);
        }
    }

    /// Weakest first, without the grants of an untrusted project.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The value at a dotted key. Objects are merged across files; otherwise the strongest wins.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, SettingsError> {
        self.get_from(key, |_| true)
    }

    /// As [`get`](Self::get), from some of the files.
    pub fn get_from<T: DeserializeOwned>(
        &self,
        key: &str,
        wanted: impl Fn(&Layer) -> bool,
    ) -> Result<Option<T>, SettingsError> {
        let mut found = self.each::<Value>(key)?;
        found.retain(|(layer, _)| wanted(layer));
        let Some(&(strongest, _)) = found.last() else { return Ok(None) };
        let mut merged = Value::Null;
        found.iter().for_each(|(_, value)| layer::merge(&mut merged, value));
        serde_path_to_error::deserialize(merged).map(Some).map_err(|error| {
            let inner = error.path().to_string();
            let pointer: String = error.path().iter().map(|segment| format!("/{segment}")).collect();
            let culprit = found.iter().rfind(|(_, value)| value.pointer(&pointer).is_some());
            let key = if pointer.is_empty() { key.to_owned() } else { format!("{key}.{inner}") };
            SettingsError::value(&culprit.map_or(strongest, |found| found.0).path, &key, error.inner())
        })
    }

    /// Each file's own value at a dotted key, weakest first, for lists that accumulate.
    pub fn each<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<(&Layer, T)>, SettingsError> {
        let mut found = Vec::new();
        for layer in &self.layers {
            if let Some(value) = layer.lookup(key)? {
                let value = serde_json::from_value(layer::expanded(value, &self.env));
                found.push((layer, value.map_err(|error| SettingsError::value(&layer.path, key, error))?));
            }
        }
        Ok(found)
    }

    /// With `$VAR` replaced, as in a settings file.
    pub(crate) fn expand(&self, text: &str) -> String {
        self.expand_all(&text.into()).as_str().unwrap_or(text).to_owned()
    }

    pub(crate) fn expand_all(&self, value: &Value) -> Value {
        layer::expanded(value, &self.env)
    }

    /// A word such as a mode's name, read as it would be from a flag.
    pub fn parsed<T: FromStr<Err: ToString>>(&self, key: &str) -> Result<Option<T>, SettingsError> {
        let Some((layer, word)) = self.each::<String>(key)?.pop() else { return Ok(None) };
        word.parse().map(Some).map_err(|error| SettingsError::value(&layer.path, key, error))
    }

    /// A limit, where a negative number means none.
    pub fn limit(&self, key: &str) -> Result<Option<f64>, SettingsError> {
        Ok(self.get::<f64>(key)?.filter(|limit| *limit >= 0.0))
    }
}

/// A string, or a list of them.
#[derive(serde::Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub(crate) enum Strings {
    One(String),
    Many(Vec<String>),
}

impl Strings {
    pub fn into_vec(self) -> Vec<String> {
        match self {
            Self::One(one) => vec![one],
            Self::Many(many) => many,
        }
    }

    /// `None` for an empty list.
    pub fn into_globs(self) -> Result<Option<GlobSet>, globset::Error> {
        let globs = self.into_vec().iter().map(|text| Glob::new(text)).collect::<Result<Vec<_>, _>>()?;
        (!globs.is_empty()).then(|| GlobSet::new(globs)).transpose()
    }
}
