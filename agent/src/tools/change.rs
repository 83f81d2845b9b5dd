//! The new content of one file, from preview to write.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use inboard_permissions::Action;
use inboard_protocol::{FileDiff, ToolDisplay, ToolKind};
use rustix::fs::Access;
use similar::{ChangeTag, TextDiff};

use super::text_file::{self, TextFile};
use super::workspace::{self, Workspace};
use super::{PreparedCall, ToolError, ToolOutput};
use crate::atomic;

/// Past this, a diff is still right but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_millis(500);

pub(super) struct Change {
    path: PathBuf,
    /// `None` for a new file.
    before: Option<Vec<u8>>,
    after: Vec<u8>,
    diff: FileDiff,
}

/// The file as the model last saw it, or `None` if there is no such file.
pub(super) fn load_seen(workspace: &Workspace, path: &Path) -> Result<Option<TextFile>, ToolError> {
    if !path.try_exists().map_err(|error| ToolError::io(path, error))? {
        return Ok(None);
    }
    workspace.check_visible(path)?;
    let file = TextFile::load(path)?;
    if !file.bytes.is_empty() {
        workspace.check_seen(path, &file.bytes)?;
    }
    Ok(Some(file))
}

impl Change {
    pub fn new(path: PathBuf, file: Option<TextFile>, text: &str) -> Result<Self, ToolError> {
        let after = match &file {
            Some(file) => file.encode(&path, text)?,
            None => text.as_bytes().to_vec(),
        };
        if let Some(twin) = workspace::spacing_twin(&path) {
            let problem = format!("was not created: {} exists and differs only in spaces.", twin.display());
            return Err(ToolError::file(&path, problem));
        }
        let lines = TextDiff::configure()
            .timeout(DIFF_TIME)
            .diff_lines(file.as_ref().map_or("", |file| &file.text), text);
        let count = |tag| lines.iter_all_changes().filter(|change| change.tag() == tag).count() as u32;
        let diff = FileDiff {
            path: path.clone(),
            unified: lines.unified_diff().to_string().replace("\r\n", "\n"),
            added: count(ChangeTag::Insert),
            removed: count(ChangeTag::Delete),
            created: file.is_none(),
        };
        Ok(Self { path, before: file.map(|file| file.bytes), after, diff })
    }

    /// `report` is what the model reads once the file is written.
    pub fn into_call(self, workspace: Arc<Workspace>, report: String) -> PreparedCall {
        let preview = Some(self.diff.clone());
        let (action, title) = (Action::Edit { path: self.path.clone() }, workspace.show(&self.path));
        let call = PreparedCall::blocking(ToolKind::Edit, action, title, move |_| {
            self.write()?;
            workspace.mark_seen(&self.path, &self.after);
            Ok(ToolOutput { text: report, display: ToolDisplay::Diff(self.diff), is_error: false })
        });
        PreparedCall { preview, ..call }
    }

    fn write(&self) -> Result<(), ToolError> {
        let path = &self.path;
        // An approval may have kept us waiting for a long time.
        let now = path.exists().then(|| text_file::read_bytes(path)).transpose()?;
        if now != self.before {
            return Err(ToolError::file(
                path,
                "changed just now, so nothing was written. Read it again first.",
            ));
        }
        let ready = match (now, path.parent()) {
            (None, Some(folder)) => fs::create_dir_all(folder),
            // Renaming over a read-only file would succeed.
            _ => rustix::fs::access(path, Access::WRITE_OK).map_err(Into::into),
        };
        ready
            .and_then(|()| atomic::write(path, &self.after, 0o666))
            .map_err(|source| ToolError::Io { path: path.clone(), source })
    }
}
