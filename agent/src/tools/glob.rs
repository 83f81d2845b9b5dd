//! `glob`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use globset::{GlobBuilder, GlobMatcher};
use ignore::DirEntry;
use inboard_permissions::Action;
use inboard_protocol::{ToolKind, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::workspace::{Workspace, visit_in_parallel};
use super::{PreparedCall, RunContext, Tool, ToolError, ToolOutput, counted, object_spec, parse_arguments};

const MAX_FILES: usize = 100;

pub(super) struct Glob(pub Arc<Workspace>);

#[derive(Deserialize)]
struct Arguments {
    pattern: String,
    #[serde(default)]
    path: String,
}

impl Tool for Glob {
    fn spec(&self) -> ToolSpec {
        object_spec(
            "glob",
            "Find files by a pattern such as **/*.py, newest first. Skips ignored files.",
            json!({"pattern": {"type": "string"}, "path": {"type": "string", "description": "Folder to search"}}),
            &["pattern"],
        )
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        let Arguments { pattern, path } = parse_arguments(arguments)?;
        // The folders before the first wildcard are where the search really starts, so the gate must see them.
        let literal = &pattern[..pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len())];
        let (folder, rest) = pattern.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
        let root = self.0.resolve(&Path::new(&path).join(folder).to_string_lossy());
        let depth = (!rest.contains("**")).then(|| rest.matches('/').count() + 1);
        let matcher = compile("pattern", rest)?;
        let workspace = self.0.clone();
        Ok(PreparedCall::blocking(
            ToolKind::Search,
            Action::Read { path: root.clone() },
            pattern,
            move |context| {
                let Found { newest, count } = find(&workspace, &root, &matcher, depth, context)?;
                if count == 0 {
                    return Ok(ToolOutput::text("No files match."));
                }
                let mut lines: Vec<String> =
                    newest.into_sorted_vec().iter().map(|(_, path)| workspace.show(path)).collect();
                if count > MAX_FILES {
                    lines.push(format!("[The newest {MAX_FILES} of {count} files.]"));
                }
                Ok(ToolOutput::summarised(lines.join("\n"), format!("Found {}", counted(count, "file"))))
            },
        ))
    }
}

pub(super) fn compile(field: &str, pattern: &str) -> Result<GlobMatcher, ToolError> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).case_insensitive(true).build();
    Ok(glob.map_err(|error| ToolError::Arguments(format!("{field}: {error}")))?.compile_matcher())
}

#[derive(Default)]
struct Found {
    /// The oldest is on top.
    newest: BinaryHeap<(Reverse<Option<SystemTime>>, PathBuf)>,
    count: usize,
}

fn find(
    workspace: &Workspace,
    root: &Path,
    matcher: &GlobMatcher,
    depth: Option<usize>,
    context: &RunContext,
) -> Result<Found, ToolError> {
    let found = Mutex::new(Found::default());
    let visit = |entry: DirEntry| {
        let is_file = entry.file_type().is_some_and(|kind| !kind.is_dir());
        if is_file && entry.path().strip_prefix(root).is_ok_and(|relative| matcher.is_match(relative)) {
            let modified = entry.metadata().ok().and_then(|metadata| metadata.modified().ok());
            let file = (Reverse(modified), entry.into_path());
            let mut found = found.lock().unwrap_or_else(PoisonError::into_inner);
            found.count += 1;
            if found.count <= MAX_FILES {
                found.newest.push(file);
            } else if let Some(mut oldest) = found.newest.peek_mut().filter(|oldest| file < **oldest) {
                *oldest = file;
            }
        }
    };
    visit_in_parallel(workspace.walker(root, context)?.max_depth(depth), context, || visit)?;
    Ok(found.into_inner().unwrap_or_else(PoisonError::into_inner))
}
