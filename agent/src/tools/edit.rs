//! `edit`.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use inboard_protocol::ToolSpec;
use serde::Deserialize;
use serde_json::{Value, json};

use super::change::{Change, load_seen};
use super::text_file::with_crlf;
use super::workspace::Workspace;
use super::{PreparedCall, Tool, ToolError, counted, matching, object_spec, parse_arguments};
use crate::encoding;

const CONTEXT_LINES: usize = 2;
const EXCERPT_LINES: usize = 30;
const EXCERPT_LINE_BYTES: usize = 300;
const LISTED_MATCHES: usize = 10;

pub(super) struct Edit(pub Arc<Workspace>);

#[derive(Deserialize)]
struct Arguments {
    file_path: String,
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

impl Tool for Edit {
    fn spec(&self) -> ToolSpec {
        object_spec(
            "edit",
            "Replace text in a file you have read. Returns the edited lines, so there is no need to read it again.",
            json!({
                "file_path": {"type": "string"},
                "old_string": {
                    "type": "string",
                    "description": "Copied exactly, indentation included; just long enough to be unique",
                },
                "new_string": {"type": "string"},
                "replace_all": {"type": "boolean"},
            }),
            &["file_path", "old_string", "new_string"],
        )
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        let arguments: Arguments = parse_arguments(arguments)?;
        let path = self.0.resolve(&arguments.file_path);
        let name = self.0.show(&path);
        let file = load_seen(&self.0, &path)?;
        let (text, report) = match (&file, arguments.old_string.is_empty()) {
            (Some(file), true) if !file.text.is_empty() => {
                return Err(ToolError::file(
                    &path,
                    "is not empty, so old_string must be the text to replace.",
                ));
            }
            (_, true) => (arguments.new_string, format!("Created {name}.")),
            (None, false) => return Err(ToolError::io(&path, ErrorKind::NotFound.into())),
            (Some(file), false) => {
                let places = locate(&path, &file.text, &arguments)?;
                let text = replace(&file.text, &places, &arguments.new_string);
                let first = line_at(&text, places[0].start);
                let edited = excerpt(&text, first..first + arguments.new_string.lines().count().max(1));
                (text, format!("Edited {name} in {}. {edited}", counted(places.len(), "place")))
            }
        };
        Ok(Change::new(path, file, &text)?.into_call(self.0.clone(), report))
    }
}

/// The places to replace: at least one.
fn locate(path: &Path, text: &str, arguments: &Arguments) -> Result<Vec<Range<usize>>, ToolError> {
    if arguments.old_string == arguments.new_string {
        return Err(ToolError::Arguments("old_string and new_string are the same".into()));
    }
    let places = matching::find(text, &arguments.old_string);
    let problem = match places.len() {
        0 => match matching::nearest_lines(text, &arguments.old_string) {
            Some(lines) => {
                format!("has no match for old_string. The nearest text is below. {}", excerpt(text, lines))
            }
            None => "has no match for old_string, and nothing like it. Read the file again.".into(),
        },
        count if count > 1 && !arguments.replace_all => {
            let lines =
                places.iter().take(LISTED_MATCHES).map(|place| (line_at(text, place.start) + 1).to_string());
            format!(
                "has {count} matches for old_string, at lines {}{}. Add nearby lines to pick one, or set replace_all.",
                lines.collect::<Vec<_>>().join(", "),
                if count > LISTED_MATCHES { " and others" } else { "" },
            )
        }
        _ => return Ok(places),
    };
    Err(ToolError::file(path, problem))
}

/// Each replacement takes the ending of the line it starts in, since a file may mix them.
fn replace(text: &str, places: &[Range<usize>], replacement: &str) -> String {
    let crlf_replacement = with_crlf(replacement);
    let line_ends: Vec<usize> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
    let mut result = String::with_capacity(text.len());
    let mut copied = 0;
    for place in places {
        let line_end =
            line_ends.get(line_ends.partition_point(|&end| end < place.start)).or(line_ends.last());
        let crlf = line_end.is_some_and(|&end| text[..end].ends_with('\r'));
        result.push_str(&text[copied..place.start]);
        result.push_str(if crlf { &crlf_replacement } else { replacement });
        copied = place.end;
    }
    result + &text[copied..]
}

fn line_at(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count()
}

/// The lines and a few around them, without numbers so that they can be copied.
fn excerpt(text: &str, lines: Range<usize>) -> String {
    let start = lines.start.saturating_sub(CONTEXT_LINES);
    let count = EXCERPT_LINES.min(lines.end + CONTEXT_LINES - start);
    let shown: Vec<&str> =
        text.lines().skip(start).take(count).map(|line| encoding::head(line, EXCERPT_LINE_BYTES)).collect();
    if shown.is_empty() {
        return "The file is now empty.".into();
    }
    format!("Lines {}-{}:\n{}", start + 1, start + shown.len(), shown.join("\n"))
}
