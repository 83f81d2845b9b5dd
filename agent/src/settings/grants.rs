//! Which of a project's settings need the user's trust.

use inboard_protocol::ApprovalMode;
use serde_json::{Map, Value, json};

use super::dotenv::Dotenv;
use super::{Layer, Scope};

/// Whether the project's value gives away more than the value beneath it.
type Loosens = fn(value: &Value, beneath: Option<&Value>) -> bool;

const GRANTS: &[(&str, Loosens)] = &[
    ("permissions.allow", any),
    ("tools.allowed", any),
    ("tools.approvalMode", looser_mode),
    ("context.includeDirectories", any),
    ("context.fileFiltering.respectQwenIgnore", |value, _| *value == false),
    ("env", any),
    ("hooks", any),
    ("disableAllHooks", any),
    ("mcpServers", any),
    ("mcp.allowed", |_, beneath| beneath.is_some()),
    ("dualOutput", any),
    ("general.preferredEditor", any),
    ("general.chatRecording", turns_on),
    ("ui.statusLine", any),
    ("memory.enableManagedAutoMemory", turns_on),
    ("memory.enableManagedAutoDream", turns_on),
    ("memory.scope", |value, _| *value != "project"),
    ("model.name", any),
    // With `$VAR`, these could carry the user's secrets to the server.
    ("model.generationConfig.extra_body", any),
    ("model.generationConfig.customHeaders", any),
    ("model.maxSessionTurns", higher_limit),
    ("model.maxToolCalls", higher_limit),
    ("model.maxWallTimeSeconds", higher_limit),
];

fn any(value: &Value, _: Option<&Value>) -> bool {
    ![json!([]), json!({})].contains(value)
}

fn turns_on(value: &Value, beneath: Option<&Value>) -> bool {
    *value != false && beneath.is_some_and(|beneath| *beneath == false)
}

/// Even `auto` is a grant when nothing lies beneath, since a small model starts in `default`.
fn looser_mode(value: &Value, beneath: Option<&Value>) -> bool {
    let parse = |value: &Value| value.as_str()?.parse().ok();
    parse(value)
        .is_none_or(|mode: ApprovalMode| mode > beneath.and_then(parse).unwrap_or(ApprovalMode::Default))
}

fn higher_limit(value: &Value, beneath: Option<&Value>) -> bool {
    let limit = |value: &Value| value.as_f64().filter(|limit| *limit >= 0.0).unwrap_or(f64::INFINITY);
    limit(value) > beneath.map_or(f64::INFINITY, limit)
}

/// `{file: {key: value}}`, added to what `files` already holds.
pub(super) fn collect(mut files: Map<String, Value>, layers: &[Layer], dotenv: Option<&Dotenv>) -> Value {
    for project in layers.iter().filter(|layer| layer.scope == Scope::Project) {
        let grants: Map<String, Value> = GRANTS
            .iter()
            .filter_map(|&(key, loosens)| {
                let value = project.lookup(key).ok()??;
                let mut users = layers.iter().rev().filter(|layer| layer.scope != Scope::Project);
                let beneath = users.find_map(|layer| layer.lookup(key).ok()?);
                loosens(value, beneath).then(|| (key.to_owned(), value.clone()))
            })
            .collect();
        if !grants.is_empty() {
            files.insert(project.path.display().to_string(), grants.into());
        }
    }
    // A variable such as BASH_ENV runs code. The values are secrets, so only their hash is shown.
    if let Some(dotenv) = dotenv.filter(|dotenv| !dotenv.variables.is_empty()) {
        let names: Vec<_> = dotenv.variables.keys().collect();
        let hash = crate::folders::sha256(json!(dotenv.variables).to_string().as_bytes());
        files.insert(
            dotenv.path.display().to_string(),
            json!({"variables": {"names": names, "sha256": hash}}),
        );
    }
    files.into()
}

/// Takes out what a file adds to a plain run, and leaves what it forbids.
pub(super) fn make_bare(layer: &mut Layer) {
    const ADDITIONS: [&str; 5] =
        ["permissions.allow", "tools.allowed", "context.includeDirectories", "hooks", "mcpServers"];
    const MODE: &str = "tools.approvalMode";
    ADDITIONS.iter().for_each(|key| layer.remove(key));
    if layer.lookup(MODE).ok().flatten().is_some_and(|mode| looser_mode(mode, None)) {
        layer.remove(MODE);
    }
}

/// Takes the grants out, and says so in one line.
pub(super) fn withhold(layers: &mut [Layer], grants: &Value) -> Option<String> {
    let mut ignored = Vec::new();
    for (file, keys) in grants.as_object()? {
        let keys: Vec<&str> = keys.as_object()?.keys().map(String::as_str).collect();
        for layer in layers.iter_mut().filter(|layer| layer.path.display().to_string() == *file) {
            keys.iter().for_each(|key| layer.remove(key));
        }
        ignored.push(format!("{} in {file}", keys.join(", ")));
    }
    (!ignored.is_empty()).then(|| {
        format!(
            "ignoring {}: this folder is not trusted; run `inboard trust` or pass --trust",
            ignored.join("; ")
        )
    })
}
