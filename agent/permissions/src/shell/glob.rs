//! Pathname expansion against the disk as it is now.

use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use super::state::{Arg, Certainty, State};
use super::walk::Walker;
use crate::paths;

/// Past this many entries looked at, a pattern's matches count as unknown.
const MAX_ENTRIES: usize = 5_000;

/// The arguments that `pattern` becomes. `literal` is what bash passes on when nothing matches.
pub(super) fn expand(walker: &mut Walker, pattern: &str, literal: String, state: &State) -> Vec<Arg> {
    let certainty =
        if literal.starts_with(['-', '*', '?', '[']) { Certainty::Words } else { Certainty::Operand };
    let unknown = Arg { text: literal.clone(), certainty };
    let directory = match &state.directories {
        _ if pattern.starts_with('/') => Some(Path::new("/")),
        Some(directories) if directories.len() == 1 => directories.first().map(PathBuf::as_path),
        _ => None,
    };
    let mut listed = Vec::new();
    let Some(found) = directory.and_then(|directory| matches(walker, pattern, directory, &mut listed)) else {
        return vec![unknown];
    };
    let mut args: Vec<Arg> = found.into_iter().map(Arg::known).collect();
    if args.is_empty() {
        args.push(Arg::known(literal));
    }
    walker.spend(walker.written.len() * listed.len() / 64);
    let overlaps = |a: &PathBuf, b: &PathBuf| a.starts_with(b) || b.starts_with(a);
    if walker.written.iter().any(|written| listed.iter().any(|folder| overlaps(written, folder))) {
        args.push(unknown);
    }
    args
}

fn matches(
    walker: &mut Walker,
    pattern: &str,
    directory: &Path,
    listed: &mut Vec<PathBuf>,
) -> Option<Vec<String>> {
    let mut found = vec![String::new()];
    let mut entries_left = MAX_ENTRIES;
    for (index, component) in pattern.split('/').enumerate() {
        if index > 0 {
            found.iter_mut().for_each(|path| path.push('/'));
        }
        if !component.contains(['*', '?', '[', '\\']) {
            found.iter_mut().for_each(|path| path.push_str(component));
            continue;
        }
        // Here globset and bash differ: it has no character classes, and no escapes between brackets.
        let differs = component.contains('[') && (component.contains("[:") || component.contains('\\'));
        if differs || component.len() > 255 || !walker.spend(50) {
            return None;
        }
        let glob = component.replace('{', "\\{").replace('}', "\\}");
        let matcher = GlobBuilder::new(&glob).backslash_escape(true).build().ok()?.compile_matcher();
        let mut next = Vec::new();
        for prefix in &found {
            let folder = paths::resolve(&directory.join(prefix));
            for entry in paths::entries(&folder) {
                entries_left = entries_left.checked_sub(1)?;
                let name = entry.file_name().into_string().ok()?;
                // To globset `?` is one byte, to bash one character.
                if !name.is_ascii() && component.contains(['?', '[']) {
                    return None;
                }
                if (component.starts_with('.') || !name.starts_with('.')) && matcher.is_match(&name) {
                    next.push(format!("{prefix}{name}"));
                }
            }
            listed.push(folder);
        }
        found = next;
    }
    walker.spend((MAX_ENTRIES - entries_left) / 4);
    found.retain(|path| directory.join(path).symlink_metadata().is_ok());
    found.sort();
    Some(found)
}
