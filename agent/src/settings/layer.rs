//! The settings files, and their order.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value};

use super::{Environment, SettingsError, Sources};
use crate::text_file;

/// These decide where prompts go and what keeps running, so only the user's own file sets them.
const USER_ONLY: [&str; 2] = ["remote", "resident"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    System,
    User,
    Project,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    QwenCode,
    Inboard,
}

#[derive(Clone)]
pub struct Layer {
    pub path: PathBuf,
    pub scope: Scope,
    pub owner: Owner,
    /// An object, with variables not yet expanded.
    pub json: Value,
}

impl Layer {
    /// `null` counts as absent, so that no file can erase another's rules.
    pub(super) fn lookup(&self, key: &str) -> Result<Option<&Value>, SettingsError> {
        let mut value = &self.json;
        for part in key.split('.') {
            let Value::Object(object) = value else {
                return Err(SettingsError::value(&self.path, key, format!("`{part}` belongs in an object")));
            };
            match object.get(part) {
                None | Some(Value::Null) => return Ok(None),
                Some(inner) => value = inner,
            }
        }
        Ok(Some(value))
    }

    pub(super) fn remove(&mut self, key: &str) {
        let (parents, name) = key.rsplit_once('.').unwrap_or(("", key));
        let parent =
            parents.split_terminator('.').try_fold(&mut self.json, |value, part| value.get_mut(part));
        if let Some(Value::Object(parent)) = parent {
            parent.shift_remove(name);
        }
    }
}

pub(super) fn read_all(&Sources { folders, cwd, env, .. }: &Sources) -> Result<Vec<Layer>, SettingsError> {
    let system = |variable: &str, name| {
        env.get(variable).map_or_else(|| Path::new("/etc/qwen-code").join(name), PathBuf::from)
    };
    let files = [
        (system("QWEN_CODE_SYSTEM_DEFAULTS_PATH", "system-defaults.json"), Scope::System, Owner::QwenCode),
        (folders.qwen_home.join("settings.json"), Scope::User, Owner::QwenCode),
        (cwd.join(".qwen/settings.json"), Scope::Project, Owner::QwenCode),
        (folders.config.join("settings.json"), Scope::User, Owner::Inboard),
        (cwd.join(".inboard/settings.json"), Scope::Project, Owner::Inboard),
        (system("QWEN_CODE_SYSTEM_SETTINGS_PATH", "settings.json"), Scope::System, Owner::QwenCode),
    ];
    // In the home folder, the project's `.qwen` is the user's.
    let in_qwen_home = same_file(&cwd.join(".qwen"), &folders.qwen_home);
    let mut layers = Vec::new();
    for (path, scope, owner) in files {
        if in_qwen_home && (scope, owner) == (Scope::Project, Owner::QwenCode) {
            continue;
        }
        let Some(object) = parse::<Map<String, Value>>(&path)? else { continue };
        let mut layer = Layer { path, scope, owner, json: object.into() };
        if (scope, owner) != (Scope::User, Owner::Inboard) {
            USER_ONLY.iter().for_each(|key| layer.remove(key));
        }
        layers.push(layer);
    }
    Ok(layers)
}

pub(crate) fn same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// `None` for a file that is missing, or holds nothing but comments.
pub(super) fn parse<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>, SettingsError> {
    let text = text_file::read(path).map_err(|error| SettingsError::Read { path: path.into(), error })?;
    let options = jsonc_parser::ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        ..Default::default()
    };
    jsonc_parser::parse_to_serde_value(&text.unwrap_or_default(), &options).map_err(|error| {
        SettingsError::Syntax {
            path: path.into(),
            line: error.line_display(),
            column: error.column_display(),
            message: error.kind().to_string(),
        }
    })
}

pub(super) fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(over)) => {
            over.iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, over) => *base = over.clone(),
    }
}

/// Replaces `$VAR` and `${VAR}` in every string. One that is not set stays as written.
pub(super) fn expanded(value: &Value, env: &Environment) -> Value {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$(?:([A-Za-z0-9_]+)|\{([^}]+)\})").expect("a valid pattern"));
    match value {
        Value::String(text) if text.contains('$') => VARIABLE
            .replace_all(text, |found: &Captures| {
                let (whole, [name]) = found.extract();
                env.get(name).map_or(whole, String::as_str).to_owned()
            })
            .into(),
        Value::Array(items) => items.iter().map(|item| expanded(item, env)).collect(),
        Value::Object(object) => {
            object.iter().map(|(key, item)| (key.clone(), expanded(item, env))).collect()
        }
        other => other.clone(),
    }
}
