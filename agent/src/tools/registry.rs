//! The tools on offer in a session.

use std::path::PathBuf;
use std::sync::Arc;

use inboard_protocol::ToolSpec;
use serde_json::Value;

use super::edit::Edit;
use super::glob::Glob;
use super::grep::GrepSearch;
use super::list_directory::ListDirectory;
use super::read_file::ReadFile;
use super::run_shell_command::{RunShellCommand, TaskStop};
use super::todo_write::TodoWrite;
use super::workspace::{Workspace, nearest_name};
use super::write_file::WriteFile;
use super::{PreparedCall, Tool, ToolError, ToolSettings};
use crate::shell::Shell;

/// Built-in tools that are offered only when the user asks for them.
pub const OPT_IN_TOOLS: [&str; 2] = ["list_directory", "todo_write"];

pub struct ToolOptions {
    pub cwd: PathBuf,
    pub home: Option<PathBuf>,
    /// Describes the shell with no parameter but `command`.
    pub small_model: bool,
    pub shell: Arc<Shell>,
    pub settings: ToolSettings,
}

#[derive(Clone, Default)]
pub struct Registry {
    tools: Vec<(ToolSpec, Arc<dyn Tool>)>,
}

impl Registry {
    /// Every built-in tool, [`OPT_IN_TOOLS`] included.
    pub fn builtin(options: ToolOptions) -> Self {
        let ToolOptions { cwd, home, small_model, shell, settings } = options;
        let workspace = Arc::new(Workspace::new(cwd, home, settings));
        let mut registry = Self::default();
        registry.add(Arc::new(ReadFile(workspace.clone())));
        registry.add(Arc::new(WriteFile(workspace.clone())));
        registry.add(Arc::new(Edit(workspace.clone())));
        registry.add(Arc::new(Glob(workspace.clone())));
        registry.add(Arc::new(GrepSearch(workspace.clone())));
        registry.add(Arc::new(RunShellCommand {
            workspace: workspace.clone(),
            shell: shell.clone(),
            small_model,
        }));
        registry.add(Arc::new(TaskStop(shell)));
        registry.add(Arc::new(ListDirectory(workspace)));
        registry.add(Arc::new(TodoWrite));
        registry
    }

    /// Replaces any tool of the same name.
    pub fn add(&mut self, tool: Arc<dyn Tool>) {
        let spec = tool.spec();
        self.retain(|name| name != spec.name);
        self.tools.push((spec, tool));
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.tools.retain(|(spec, _)| keep(&spec.name));
    }

    pub fn names(&self) -> Vec<String> {
        self.tools.iter().map(|(spec, _)| spec.name.clone()).collect()
    }

    pub fn specs(&self) -> Vec<ToolSpec> {
        self.tools.iter().map(|(spec, _)| spec.clone()).collect()
    }

    pub fn prepare(&self, name: &str, arguments: Value) -> Result<PreparedCall, ToolError> {
        if let Some((spec, tool)) = self.tools.iter().find(|(spec, _)| spec.name == name) {
            return tool.prepare(typed(arguments, spec));
        }
        let names = self.names();
        let hint = match nearest_name(name, names.iter().cloned()) {
            Some(nearest) => format!("Did you mean {nearest}?"),
            None if names.is_empty() => "No tools are available.".into(),
            None => format!("The tools are: {}.", names.join(", ")),
        };
        Err(ToolError::UnknownTool { name: name.into(), hint })
    }
}

/// Some servers pass every parameter as text, or a whole number as `5000.0`. Sending that back
/// would cost a turn and teach the model nothing.
fn typed(mut arguments: Value, spec: &ToolSpec) -> Value {
    for (name, value) in arguments.as_object_mut().into_iter().flatten() {
        let text = || value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase());
        let converted = match spec.parameters["properties"][name]["type"].as_str() {
            Some("boolean") => text().parse::<bool>().ok().map(Value::from),
            Some("integer") => text().trim_end_matches(".0").parse::<i64>().ok().map(Value::from),
            _ => None,
        };
        if let Some(converted) = converted {
            *value = converted;
        }
    }
    arguments
}
