//! `grep_search`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use globset::GlobMatcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};
use ignore::DirEntry;
use inboard_permissions::Action;
use inboard_protocol::{ToolKind, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::workspace::{Workspace, visit_in_parallel};
use super::{
    PreparedCall, RunContext, Tool, ToolError, ToolOutput, counted, glob, object_spec, parse_arguments,
};
use crate::encoding;

const DEFAULT_LINES: usize = 200;
const MAX_LINE_BYTES: usize = 300;
/// The search of a file ends at a longer line.
const MAX_SEARCHED_LINE_BYTES: usize = 64 << 20;

pub(super) struct GrepSearch(pub Arc<Workspace>);

#[derive(Deserialize)]
struct Arguments {
    pattern: String,
    #[serde(default)]
    path: String,
    #[serde(default)]
    glob: String,
    limit: Option<usize>,
}

impl Tool for GrepSearch {
    fn spec(&self) -> ToolSpec {
        object_spec(
            "grep_search",
            "Search file contents with a ripgrep regex; an all-lowercase one ignores case. \
             Returns numbered lines by file. Skips ignored files.",
            json!({
                "pattern": {"type": "string"},
                "path": {"type": "string", "description": "File or folder"},
                "glob": {"type": "string", "description": "Such as *.{c,h}"},
                "limit": {"type": "integer"},
            }),
            &["pattern"],
        )
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        let Arguments { pattern, path, glob, limit } = parse_arguments(arguments)?;
        let matcher = RegexMatcherBuilder::new()
            .case_smart(true)
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .build(&pattern);
        let (exclude, glob) = glob.strip_prefix('!').map_or((false, glob.as_str()), |rest| (true, rest));
        let anywhere = format!("**/{}", glob.trim_start_matches("./").trim_start_matches('/'));
        let search = Search {
            root: self.0.resolve(&path),
            matcher: matcher.map_err(|error| ToolError::Arguments(format!("pattern: {error}")))?,
            glob: (!glob.is_empty()).then(|| glob::compile("glob", &anywhere)).transpose()?,
            exclude,
            limit: limit
                .filter(|&limit| limit > 0)
                .unwrap_or(DEFAULT_LINES)
                .min(self.0.settings.output.lines_of_files()),
        };
        let workspace = self.0.clone();
        let action = Action::Read { path: search.root.clone() };
        Ok(PreparedCall::blocking(ToolKind::Search, action, pattern, move |context| {
            Ok(search.run(&workspace, context)?.into_output(&workspace, search.limit))
        }))
    }
}

struct Search {
    root: PathBuf,
    matcher: RegexMatcher,
    glob: Option<GlobMatcher>,
    /// The glob names the files to leave out.
    exclude: bool,
    limit: usize,
}

impl Search {
    fn run(&self, workspace: &Workspace, context: &RunContext) -> Result<Matches, ToolError> {
        let matches = Mutex::new(Matches::default());
        let shared = &matches;
        visit_in_parallel(&workspace.walker(&self.root, context)?, context, || {
            let mut searcher = SearcherBuilder::new()
                .binary_detection(BinaryDetection::quit(0))
                .heap_limit(Some(MAX_SEARCHED_LINE_BYTES))
                .build();
            // Threads that share a regex contend for its working memory.
            let matcher = self.matcher.clone();
            move |entry: DirEntry| {
                if !entry.file_type().is_some_and(|kind| kind.is_file()) || !self.includes(entry.path()) {
                    return;
                }
                let (mut lines, mut count) = (Vec::new(), 0);
                let sink = sinks::Bytes(|number, line: &[u8]| {
                    count += 1;
                    if lines.len() < self.limit {
                        let text = encoding::decode(&line[..line.len().min(MAX_LINE_BYTES)]).0;
                        let more = if line.len() > MAX_LINE_BYTES { " …" } else { "" };
                        lines.push(format!("{number}:{}{more}", text.trim_end_matches(['\r', '\n'])));
                    }
                    Ok(!context.cancel.is_cancelled())
                });
                let searched = searcher.search_path(&matcher, entry.path(), sink);
                if count > 0 || searched.is_err() {
                    let mut matches = shared.lock().unwrap_or_else(PoisonError::into_inner);
                    matches.unreadable += usize::from(searched.is_err());
                    matches.add(entry.into_path(), lines, count, self.limit);
                }
            }
        })?;
        Ok(matches.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    fn includes(&self, path: &Path) -> bool {
        self.glob.as_ref().is_none_or(|glob| glob.is_match(path) != self.exclude)
    }
}

/// The first matches in path order, whichever thread finds them first, and a count of all.
#[derive(Default)]
struct Matches {
    kept: BTreeMap<PathBuf, Vec<String>>,
    kept_lines: usize,
    lines: usize,
    files: usize,
    unreadable: usize,
}

impl Matches {
    fn add(&mut self, path: PathBuf, lines: Vec<String>, count: usize, limit: usize) {
        if count == 0 {
            return;
        }
        self.files += 1;
        self.lines += count;
        self.kept_lines += lines.len();
        self.kept.insert(path, lines);
        while let Some(last) =
            self.kept.last_entry().filter(|last| self.kept_lines - last.get().len() >= limit)
        {
            self.kept_lines -= last.remove().len();
        }
    }

    fn into_output(self, workspace: &Workspace, limit: usize) -> ToolOutput {
        let unreadable = match self.unreadable {
            0 => String::new(),
            count => format!("\n[{} could not be read.]", counted(count, "file")),
        };
        if self.lines == 0 {
            return ToolOutput::text(format!("No matches.{unreadable}"));
        }
        let (mut rows, mut shown, mut bytes) = (Vec::new(), 0, 0);
        for (path, lines) in self.kept {
            for (index, line) in lines.into_iter().enumerate() {
                if shown < limit && bytes < workspace.settings.output.bytes_of_files() {
                    let row = if index == 0 { format!("{}\n{line}", workspace.show(&path)) } else { line };
                    (shown, bytes) = (shown + 1, bytes + row.len());
                    rows.push(row);
                }
            }
        }
        let total = format!("{} in {}", counted(self.lines, "matching line"), counted(self.files, "file"));
        if shown < self.lines {
            rows.push(format!("[The first {shown} of {total}. Narrow the search.]"));
        }
        ToolOutput::summarised(rows.join("\n") + &unreadable, format!("Found {total}"))
    }
}
