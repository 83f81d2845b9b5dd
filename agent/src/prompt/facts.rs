//! Facts about the folder, the day and the mode.

use std::fs;
use std::path::Path;

use inboard_protocol::ApprovalMode;

use crate::{project_root, text_file};

const LISTED_NAMES: usize = 40;
/// Keeps a huge folder from slowing the start.
const SCANNED_NAMES: usize = 2000;

/// Names are quoted, so that none can pass for a line of the prompt.
pub fn folder(cwd: &Path) -> String {
    let mut lines = vec![format!("Working directory: {cwd:?}")];
    let head = text_file::read(&project_root(cwd).join(".git/HEAD")).ok().flatten();
    if let Some(branch) = head.as_deref().and_then(|head| head.trim().strip_prefix("ref: refs/heads/")) {
        lines.push(format!("Git branch: {branch:?}"));
    }
    let name = |entry: fs::DirEntry| {
        let slash = if entry.file_type().is_ok_and(|kind| kind.is_dir()) { "/" } else { "" };
        format!("{}{slash}", entry.file_name().to_string_lossy())
    };
    let mut names: Vec<_> =
        fs::read_dir(cwd).into_iter().flatten().flatten().take(SCANNED_NAMES).map(name).collect();
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    let more = if names.len() > LISTED_NAMES { " and more" } else { "" };
    names.truncate(LISTED_NAMES);
    lines.push(format!("It holds: {names:?}{more}"));
    lines.join("\n")
}

pub fn date() -> String {
    jiff::ZonedDateTime::now().strftime("Today is %A %F.").to_string()
}

pub fn mode(mode: ApprovalMode, attended: bool) -> &'static str {
    match (mode == ApprovalMode::Plan, attended) {
        (true, true) => {
            "Plan mode is on: only reading is allowed. Investigate, then present your plan with exit_plan_mode."
        }
        (true, false) => {
            "Plan mode is on: only reading is allowed. Investigate, then give your plan as the answer."
        }
        (false, true) => {
            "Plan mode is off. The user is asked when a call needs approval, so just make the call."
        }
        (false, false) => {
            "Nobody can answer questions or approve calls in this run. Decide for yourself and finish."
        }
    }
}
