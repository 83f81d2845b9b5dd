//! `write_file`.

use std::sync::Arc;

use inboard_protocol::ToolSpec;
use serde::Deserialize;
use serde_json::{Value, json};

use super::change::{Change, load_seen};
use super::text_file::with_crlf;
use super::workspace::Workspace;
use super::{PreparedCall, Tool, ToolError, counted, object_spec, parse_arguments};

pub(super) struct WriteFile(pub Arc<Workspace>);

#[derive(Deserialize)]
struct Arguments {
    file_path: String,
    content: String,
}

impl Tool for WriteFile {
    fn spec(&self) -> ToolSpec {
        object_spec(
            "write_file",
            "Create a file and its folders, or replace a file you have read. To change part of a file, use edit.",
            json!({"file_path": {"type": "string"}, "content": {"type": "string"}}),
            &["file_path", "content"],
        )
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        let Arguments { file_path, mut content } = parse_arguments(arguments)?;
        let path = self.0.resolve(&file_path);
        let file = load_seen(&self.0, &path)?;
        // The model was shown the file without its carriage returns.
        if file.as_ref().is_some_and(|file| mostly_crlf(&file.text)) {
            content = with_crlf(&content);
        }
        let verb = if file.is_some() { "Replaced" } else { "Created" };
        let report = format!("{verb} {} ({}).", self.0.show(&path), counted(content.lines().count(), "line"));
        Ok(Change::new(path, file, &content)?.into_call(self.0.clone(), report))
    }
}

fn mostly_crlf(text: &str) -> bool {
    2 * text.matches("\r\n").count() > text.matches('\n').count()
}
