//! `list_directory`.

use std::sync::Arc;

use inboard_permissions::Action;
use inboard_protocol::{ToolKind, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::workspace::Workspace;
use super::{PreparedCall, Tool, ToolError, ToolOutput, counted, glob, object_spec, parse_arguments};

const MAX_ENTRIES: usize = 200;

pub(super) struct ListDirectory(pub Arc<Workspace>);

#[derive(Deserialize)]
struct Arguments {
    path: String,
    #[serde(default)]
    ignore: Vec<String>,
}

impl Tool for ListDirectory {
    fn spec(&self) -> ToolSpec {
        object_spec(
            "list_directory",
            "List a folder. Skips ignored files.",
            json!({
                "path": {"type": "string"},
                "ignore": {"type": "array", "items": {"type": "string"}, "description": "Globs to leave out"},
            }),
            &["path"],
        )
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        let Arguments { path, ignore } = parse_arguments(arguments)?;
        let ignore =
            ignore.iter().map(|pattern| glob::compile("ignore", pattern)).collect::<Result<Vec<_>, _>>()?;
        let path = self.0.resolve(&path);
        let (action, title) = (Action::Read { path: path.clone() }, self.0.show(&path));
        let workspace = self.0.clone();
        Ok(PreparedCall::blocking(ToolKind::Read, action, title, move |context| {
            let mut walker = workspace.walker(&path, context)?;
            // The walk would pass over a file or an unreadable folder in silence.
            path.read_dir().map_err(|error| ToolError::io(&path, error))?;
            let mut entries: Vec<(bool, String)> = (walker.max_depth(Some(1)).build().flatten())
                .filter(|entry| {
                    entry.depth() == 1 && !ignore.iter().any(|glob| glob.is_match(entry.file_name()))
                })
                .map(|entry| (!leads_to_folder(&entry), entry.file_name().to_string_lossy().into_owned()))
                .collect();
            entries.sort();
            let total = entries.len();
            let mut lines: Vec<String> = (entries.into_iter().take(MAX_ENTRIES))
                .map(|(is_file, name)| if is_file { name } else { name + "/" })
                .collect();
            if total == 0 {
                lines.push("(empty folder)".into());
            } else if total > MAX_ENTRIES {
                lines.push(format!("[The first {MAX_ENTRIES} of {total}.]"));
            }
            Ok(ToolOutput::summarised(lines.join("\n"), format!("Listed {}", counted(total, "item"))))
        }))
    }
}

fn leads_to_folder(entry: &ignore::DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir() || kind.is_symlink() && entry.path().is_dir())
}
