//! `read_file`.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use inboard_permissions::Action;
use inboard_protocol::{ToolKind, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::text_file::{self, MAX_TEXT_BYTES, TextFile};
use super::workspace::Workspace;
use super::{PreparedCall, Tool, ToolError, ToolOutput, counted, object_spec, parse_arguments};
use crate::encoding;

pub(super) struct ReadFile(pub Arc<Workspace>);

#[derive(Deserialize)]
struct Arguments {
    file_path: String,
    #[serde(default)]
    offset: usize,
    limit: Option<usize>,
}

impl Tool for ReadFile {
    fn spec(&self) -> ToolSpec {
        let lines = self.0.settings.output.lines_of_files();
        object_spec(
            "read_file",
            &format!("Read a text file, up to {lines} lines at a time. In all tools, paths may be relative."),
            json!({
                "file_path": {"type": "string"},
                "offset": {"type": "integer", "description": "Lines to skip"},
                "limit": {"type": "integer"},
            }),
            &["file_path"],
        )
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        let Arguments { file_path, offset, limit } = parse_arguments(arguments)?;
        let limits = self.0.settings.output;
        let limit = limit.filter(|&limit| limit > 0).unwrap_or(usize::MAX).min(limits.lines_of_files());
        let workspace = self.0.clone();
        let path = workspace.resolve(&file_path);
        let (action, title) = (Action::Read { path: path.clone() }, workspace.show(&path));
        Ok(PreparedCall::blocking(ToolKind::Read, action, title, move |context| {
            let window = Window { offset, limit, max_bytes: limits.bytes_of_files(), ..Window::default() };
            read(&workspace, &path, window, &context.cancel)?.into_output(&path)
        }))
    }
}

fn read(
    workspace: &Workspace,
    path: &Path,
    window: Window,
    cancel: &CancellationToken,
) -> Result<Window, ToolError> {
    let failed = |error| ToolError::io(path, error);
    workspace.check_visible(path)?;
    let (file, size) = text_file::open(path)?;
    let filled = if size <= MAX_TEXT_BYTES {
        let file = TextFile::load(path)?;
        workspace.mark_seen(path, &file.bytes);
        window.fill(file.text.as_bytes(), cancel)
    } else {
        let mut reader = BufReader::with_capacity(1 << 16, file);
        if encoding::is_binary(reader.fill_buf().map_err(failed)?) {
            return Err(text_file::binary_error(path, size));
        }
        window.fill(reader, cancel)
    };
    filled.map_err(failed)?.ok_or(ToolError::Cancelled)
}

/// A range of lines, gathered in constant memory while the whole file passes by.
#[derive(Default)]
struct Window {
    offset: usize,
    limit: usize,
    max_bytes: usize,
    bytes: Vec<u8>,
    total_lines: usize,
}

impl Window {
    /// `None` if cancelled.
    fn fill(mut self, mut reader: impl BufRead, cancel: &CancellationToken) -> io::Result<Option<Self>> {
        let wanted = self.offset..self.offset.saturating_add(self.limit);
        let mut inside_line = false;
        while !cancel.is_cancelled() {
            let chunk = reader.fill_buf()?;
            if chunk.is_empty() {
                self.total_lines += usize::from(inside_line);
                return Ok(Some(self));
            }
            for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
                if wanted.contains(&self.total_lines) {
                    let room = self.max_bytes + 1 - self.bytes.len();
                    self.bytes.extend_from_slice(&piece[..piece.len().min(room)]);
                }
                inside_line = !piece.ends_with(b"\n");
                self.total_lines += usize::from(!inside_line);
            }
            let length = chunk.len();
            reader.consume(length);
        }
        Ok(None)
    }

    fn into_output(mut self, path: &Path) -> Result<ToolOutput, ToolError> {
        let total = self.total_lines;
        if total == 0 {
            return Ok(ToolOutput::text("(empty file)"));
        }
        if self.offset >= total {
            return Err(ToolError::file(path, format!("has only {}.", counted(total, "line"))));
        }
        let mut cut = String::new();
        if self.bytes.len() > self.max_bytes {
            match memchr::memrchr(b'\n', &self.bytes) {
                Some(end) => self.bytes.truncate(end + 1),
                None => cut = format!(" The line is cut after {} bytes.", self.max_bytes),
            }
        }
        let text = encoding::decode(&self.bytes).0.replace("\r\n", "\n");
        let end = self.offset + text.lines().count();
        if self.offset == 0 && end == total && cut.is_empty() {
            return Ok(ToolOutput::summarised(text, format!("Read {}", counted(total, "line"))));
        }
        let range = format!("{}-{end} of {total}", self.offset + 1);
        let more = if end < total { format!(" For more, use offset {end}.") } else { String::new() };
        Ok(ToolOutput::summarised(
            format!("[Lines {range}.{cut}{more}]\n{text}"),
            format!("Read lines {range}"),
        ))
    }
}
