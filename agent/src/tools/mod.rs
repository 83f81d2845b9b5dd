//! What the model can do: the [`Tool`] trait, and the built-in tools.
//!
//! A call is first prepared, which changes nothing and tells the permission gate what it would do.
//! Only a call that the gate allowed is run.

mod change;
mod edit;
#[cfg(test)]
pub(crate) mod fixture;
mod glob;
mod grep;
mod list_directory;
mod matching;
mod read_file;
mod registry;
mod rule_names;
mod run_shell_command;
mod settings;
#[cfg(test)]
mod tests;
mod text_file;
mod todo_write;
mod workspace;
mod write_file;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;
use inboard_permissions::{Action, Confinement};
use inboard_protocol::{FileDiff, ToolDisplay, ToolKind, ToolSpec};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use registry::{OPT_IN_TOOLS, Registry, ToolOptions};
pub(crate) use rule_names::misspelt_rules;
pub use settings::{OutputLimits, ToolSettings};

pub trait Tool: Send + Sync {
    fn spec(&self) -> ToolSpec;

    /// Checks the arguments against the files as they are now, so it must follow earlier writes.
    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError>;
}

pub struct PreparedCall {
    pub action: Action,
    pub kind: ToolKind,
    /// The call's subject, such as a path or a command.
    pub title: String,
    pub preview: Option<FileDiff>,
    runner: Box<dyn FnOnce(RunContext) -> BoxFuture<'static, ToolOutput> + Send + Sync>,
}

impl PreparedCall {
    pub fn new<F: Future<Output = ToolOutput> + Send + 'static>(
        kind: ToolKind,
        action: Action,
        title: impl Into<String>,
        run: impl FnOnce(RunContext) -> F + Send + Sync + 'static,
    ) -> Self {
        let runner = Box::new(|context| Box::pin(run(context)) as BoxFuture<'static, _>);
        Self { action, kind, title: title.into(), preview: None, runner }
    }

    /// A call whose work is blocking file access.
    pub fn blocking(
        kind: ToolKind,
        action: Action,
        title: impl Into<String>,
        run: impl FnOnce(&RunContext) -> Result<ToolOutput, ToolError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(kind, action, title, |context| async move {
            match tokio::task::spawn_blocking(move || run(&context)).await {
                Ok(result) => result.unwrap_or_else(ToolOutput::from),
                Err(error) => ToolOutput::error(format!("The tool failed: {error}")),
            }
        })
    }

    /// After a cancellation this ends promptly, with what the call has so far.
    pub async fn run(self, context: RunContext) -> ToolOutput {
        if context.cancel.is_cancelled() {
            return ToolError::Cancelled.into();
        }
        (self.runner)(context).await
    }
}

/// Given a path and whether it is a symlink, false if a search must skip it.
pub type Readable = Arc<dyn Fn(&Path, bool) -> bool + Send + Sync>;

#[derive(Clone)]
pub struct RunContext {
    pub call_id: String,
    pub cancel: CancellationToken,
    pub confinement: Confinement,
    pub readable: Readable,
    /// Takes live output; each display replaces the one before.
    pub progress: Arc<dyn Fn(ToolDisplay) + Send + Sync>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ToolOutput {
    /// For the model.
    pub text: String,
    pub display: ToolDisplay,
    pub is_error: bool,
}

impl ToolOutput {
    pub fn text(text: impl Into<String>) -> Self {
        let text = text.into();
        Self { display: ToolDisplay::Text(text.clone()), text, is_error: false }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }

    /// A result of which a person sees only the summary.
    pub fn summarised(text: impl Into<String>, summary: impl Into<String>) -> Self {
        Self { text: text.into(), display: ToolDisplay::Text(summary.into()), is_error: false }
    }
}

impl From<ToolError> for ToolOutput {
    fn from(error: ToolError) -> Self {
        Self::error(error.to_string())
    }
}

/// Its text is the result that the model reads.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("There is no tool named {name}. {hint}")]
    UnknownTool { name: String, hint: String },
    #[error("{0} is not available to this sub-agent.")]
    NotPermitted(String),
    #[error("Invalid arguments: {0}")]
    Arguments(String),
    #[error("{} does not exist.{}", path.display(), suggestion(nearest))]
    NotFound { path: PathBuf, nearest: Option<PathBuf> },
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: std::io::Error },
    /// The file is not one that this call can work on, for the reason given.
    #[error("{} {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("Cancelled by the user.")]
    Cancelled,
}

impl ToolError {
    fn file(path: &Path, problem: impl Into<String>) -> Self {
        Self::File { path: path.to_owned(), problem: problem.into() }
    }

    fn io(path: &Path, source: std::io::Error) -> Self {
        let path = path.to_owned();
        match source.kind() {
            std::io::ErrorKind::NotFound => Self::NotFound { nearest: workspace::nearest_path(&path), path },
            _ => Self::Io { path, source },
        }
    }
}

fn suggestion(nearest: &Option<PathBuf>) -> String {
    nearest.as_ref().map(|path| format!(" Did you mean {}?", path.display())).unwrap_or_default()
}

/// Errors name the field. A null counts as leaving the field out.
pub fn parse_arguments<T: DeserializeOwned>(arguments: Value) -> Result<T, ToolError> {
    let Value::Object(mut fields) = arguments else {
        return Err(ToolError::Arguments("they must be a JSON object".into()));
    };
    fields.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(fields))
        .map_err(|error| ToolError::Arguments(error.to_string()))
}

/// The spec of a tool that takes an object with these properties.
pub fn object_spec(name: &str, description: &str, properties: Value, required: &[&str]) -> ToolSpec {
    ToolSpec {
        name: name.into(),
        description: description.into(),
        parameters: json!({"type": "object", "properties": properties, "required": required}),
    }
}

/// "1 file", "2 files".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
