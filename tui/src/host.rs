//! What the interface gets from the program around it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use inboard_protocol::{ChatModel, NoticeLevel};

pub struct Host {
    /// Shown as `~`.
    pub home: PathBuf,
    /// Where prompts are kept between runs.
    pub history_file: Option<PathBuf>,
    /// A shell command that edits the file named after it.
    pub editor: OsString,
    /// Asked how busy its engine is.
    pub model: Option<Arc<dyn ChatModel>>,
    pub events: BoxStream<'static, HostEvent>,
    /// Stops the job, as Ctrl+Z does in a shell, and resolves when it is continued.
    pub suspend: Box<dyn Fn() -> BoxFuture<'static, ()>>,
}

#[derive(Debug)]
pub enum HostEvent {
    Notice {
        level: NoticeLevel,
        text: String,
    },
    /// Slow work on the way to a model. `None` when it is over.
    Progress(Option<Progress>),
    Confirm {
        question: String,
        answer: oneshot::Sender<bool>,
    },
    Quit,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Progress {
    pub action: String,
    pub done_bytes: u64,
    pub total_bytes: u64,
    pub left: Duration,
}
