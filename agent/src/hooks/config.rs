//! Hooks as the settings describe them.

use std::time::Duration;

use fancy_regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::Hooks;
use crate::settings::{Environment, Layer, Settings, SettingsError, scalars};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The other names by which a matcher may mean a tool.
const ALIASES: [(&str, &[&str]); 11] = [
    ("run_shell_command", &["Bash", "Shell"]),
    ("read_file", &["Read", "ReadFile"]),
    ("write_file", &["Write", "WriteFile"]),
    ("edit", &["Edit"]),
    ("grep_search", &["Grep", "SearchFiles"]),
    ("glob", &["Glob", "FindFiles"]),
    ("list_directory", &["ListFiles"]),
    ("todo_write", &["TodoWrite"]),
    ("web_fetch", &["WebFetch"]),
    ("agent", &["Agent", "Task"]),
    ("skill", &["Skill"]),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HookEvent {
    SessionStart,
    UserPromptSubmit,
    PreToolUse,
    PostToolUse,
    Stop,
    SessionEnd,
}

impl HookEvent {
    pub const ALL: [Self; 6] = [
        Self::SessionStart,
        Self::UserPromptSubmit,
        Self::PreToolUse,
        Self::PostToolUse,
        Self::Stop,
        Self::SessionEnd,
    ];

    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

pub(super) struct Hook {
    event: HookEvent,
    matcher: Matcher,
    pub name: String,
    pub command: String,
    pub env: Environment,
    pub timeout: Duration,
    pub in_background: bool,
}

impl Hook {
    pub fn applies(&self, event: HookEvent, subject: &str) -> bool {
        self.event == event
            && (matches!(event, HookEvent::UserPromptSubmit | HookEvent::Stop)
                || self.matcher.matches(subject))
    }
}

#[derive(Clone)]
struct Matcher {
    names: Vec<String>,
    /// `None` matches everything.
    pattern: Option<Regex>,
}

impl Matcher {
    fn new(text: &str) -> Result<Self, String> {
        // `^(Write|Edit)$` is a list too, so its names may be aliases.
        let anchored = text.strip_prefix('^').and_then(|rest| rest.strip_suffix('$'));
        let list = anchored.map_or(text, |inner| inner.trim_matches(['(', ')']));
        let names: Vec<_> =
            list.split('|').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
        let pattern = if text.starts_with(['^', '(']) { text.to_owned() } else { names.join("|") };
        let everything = names.is_empty() || names.iter().any(|name| name == "*");
        let pattern = (!everything).then(|| Regex::new(&pattern)).transpose();
        Ok(Self {
            names,
            pattern: pattern.map_err(|error| format!("the matcher {text:?} is not valid: {error}"))?,
        })
    }

    fn matches(&self, subject: &str) -> bool {
        let aliases = ALIASES.iter().filter(|(tool, _)| *tool == subject).flat_map(|(_, aliases)| *aliases);
        let named = aliases.chain([&subject]).any(|alias| self.names.iter().any(|name| name == alias));
        // If the search gives up, a guard had better run.
        named || self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(subject).unwrap_or(true))
    }
}

#[derive(Deserialize)]
struct Group {
    matcher: Option<String>,
    hooks: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    name: Option<String>,
    #[serde(default)]
    timeout: Value,
    #[serde(default, deserialize_with = "scalars::map")]
    env: Environment,
    #[serde(default, rename = "async")]
    in_background: bool,
}

/// Qwen Code once counted milliseconds, and still reads 1000 or more that way.
fn timeout(value: &Value) -> Duration {
    let seconds =
        value.as_f64().filter(|number| *number > 0.0).map(|n| if n < 1000.0 { n } else { n / 1000.0 });
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(DEFAULT_TIMEOUT)
}

impl Hooks {
    /// Every file's hooks run. One that cannot be understood stops the run, since it may be a guard.
    pub fn load(settings: &Settings) -> Result<Self, SettingsError> {
        let mut hooks = Self::default();
        if settings.get("disableAllHooks")? == Some(true) {
            return Ok(hooks);
        }
        for (layer, _) in settings.each::<serde_json::Map<String, Value>>("hooks")? {
            for event in HookEvent::ALL {
                let invalid =
                    |why| SettingsError::value(&layer.path, &format!("hooks.{}", event.name()), why);
                hooks.add(settings, layer, event).map_err(invalid)?;
            }
        }
        Ok(hooks)
    }

    fn add(&mut self, settings: &Settings, layer: &Layer, event: HookEvent) -> Result<(), String> {
        // Unexpanded: bash reads the variables in a command, so that their values stay text.
        let groups: Option<Vec<Group>> = serde_path_to_error::deserialize(&layer.json["hooks"][event.name()])
            .map_err(|error| error.to_string())?;
        for group in groups.unwrap_or_default() {
            let matcher = Matcher::new(group.matcher.as_deref().unwrap_or_default().trim())?;
            for Entry { kind, command, name, timeout: limit, env, in_background } in group.hooks {
                if let Some(kind) = kind.filter(|kind| kind != "command") {
                    let (event, file) = (event.name(), layer.path.display());
                    self.warnings
                        .push(format!("a {event} hook in {file} is of type {kind}; only command hooks run"));
                    continue;
                }
                let command = command.ok_or("a hook lacks its `command`")?;
                self.hooks.push(Hook {
                    event,
                    matcher: matcher.clone(),
                    name: name.unwrap_or_else(|| crate::encoding::head(&command, 80).to_owned()),
                    command,
                    env: env.into_iter().map(|(name, value)| (name, settings.expand(&value))).collect(),
                    timeout: timeout(&limit),
                    in_background,
                });
            }
        }
        Ok(())
    }
}
