//! `run_shell_command` and `task_stop`.

use std::sync::Arc;
use std::time::Duration;

use inboard_permissions::Action;
use inboard_protocol::{TaskInfo, ToolDisplay, ToolKind, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::settings::MAX_TIMEOUT_MS;
use super::workspace::Workspace;
use super::{PreparedCall, RunContext, Tool, ToolError, ToolOutput, object_spec, parse_arguments};
use crate::shell::{Ending, Exit, Outcome, Request, Shell};

/// Programs whose exit code 1 is an answer, not a failure.
const ANSWERING_PROGRAMS: [&str; 9] = ["grep", "egrep", "fgrep", "rg", "pgrep", "diff", "cmp", "test", "["];

pub(super) struct RunShellCommand {
    pub workspace: Arc<Workspace>,
    pub shell: Arc<Shell>,
    pub small_model: bool,
}

#[derive(Deserialize)]
struct Arguments {
    command: String,
    #[serde(default)]
    is_background: bool,
    timeout: Option<u64>,
    #[serde(default)]
    directory: String,
    #[serde(default)]
    leave_sandbox: bool,
}

impl Tool for RunShellCommand {
    fn spec(&self) -> ToolSpec {
        const NAME: &str = "run_shell_command";
        if self.small_model {
            let properties = json!({"command": {"type": "string", "description": "The bash command"}});
            return object_spec(NAME, "Run a bash command and return its output.", properties, &["command"]);
        }
        let timeout =
            format!("In ms; default {}, at most {MAX_TIMEOUT_MS}", self.workspace.settings.timeout_ms);
        object_spec(
            NAME,
            "Run a command in a fresh bash; cd and variables do not persist. Returns stdout and stderr together, \
             and the exit code unless it is 0. Long output is cut and saved to a file, so head and tail are not needed.",
            json!({
                "command": {"type": "string"},
                "is_background": {"type": "boolean", "description": "For servers: return a task id and log at once"},
                "timeout": {"type": "integer", "description": timeout},
                "directory": {"type": "string"},
                "leave_sandbox": {
                    "type": "boolean",
                    "description": "Ask the user to allow the network or writes outside the workspace",
                },
            }),
            &["command"],
        )
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        let Arguments { command, is_background, timeout, directory, leave_sandbox } =
            parse_arguments(arguments)?;
        if command.trim().is_empty() {
            return Err(ToolError::Arguments("command: it is empty".into()));
        }
        let timeout = timeout
            .filter(|&ms| ms > 0)
            .map_or(self.workspace.settings.timeout_ms, |ms| ms.min(MAX_TIMEOUT_MS));
        let directory = self.workspace.resolve(&directory);
        if !directory.metadata().map_err(|error| ToolError::io(&directory, error))?.is_dir() {
            return Err(ToolError::file(&directory, "is not a directory."));
        }
        let action = Action::Shell { command: command.clone(), directory: directory.clone(), leave_sandbox };
        let shell = self.shell.clone();
        Ok(PreparedCall::new(ToolKind::Execute, action, command.clone(), move |context| async move {
            let timeout = Duration::from_millis(timeout);
            let request = Request { command, directory, timeout, background: is_background };
            match shell.run(&request, &context).await {
                Ok(outcome) => report(&request, &context, outcome),
                Err(error) => ToolOutput::error(error.to_string()),
            }
        }))
    }
}

/// A command that succeeds gives its bare output, which even a small model can answer from.
fn report(request: &Request, context: &RunContext, outcome: Outcome) -> ToolOutput {
    let Outcome { output, screen, ending, task } = outcome;
    let mut notes = Vec::new();
    let mut is_error = true;
    match ending {
        Ending::Exited(Exit::Code(0)) => {
            is_error = false;
            notes.extend(context.confinement.explain_masked_failure(&request.command, &output));
        }
        Ending::Exited(exit) => {
            is_error = exit != Exit::Code(1) || !ends_with_answering_program(&request.command);
            notes.push(exit.to_string());
            notes.extend(context.confinement.explain_failure(&request.command, &output));
        }
        Ending::TimedOut => notes.push(format!(
            "Timed out after {} s and was stopped. Raise timeout, or set is_background.",
            request.timeout.as_secs_f64()
        )),
        Ending::Cancelled => notes.push(ToolError::Cancelled.to_string()),
        Ending::Backgrounded => {
            is_error = false;
            notes.extend(
                (!request.background).then(|| "The user moved the command to the background.".into()),
            );
        }
    }
    if let Some(TaskInfo { id, log, .. }) = task {
        let subject =
            if ending == Ending::Backgrounded { "Running" } else { "What it started is still running" };
        notes.push(format!(
            "{subject} as task {id}, until task_stop or the end of the session. Log: {}",
            log.display()
        ));
    }
    let text = match (output.is_empty(), notes.is_empty()) {
        (true, true) => "(no output, exit code 0)".into(),
        (true, false) => notes.join("\n"),
        (false, true) => output,
        (false, false) => format!("{output}\n{}", notes.join("\n")),
    };
    let display = match screen {
        Some(mut screen) if !screen.lines.is_empty() => {
            screen.lines.extend(notes.iter().flat_map(|note| note.lines()).map(crate::shell::plain_line));
            ToolDisplay::Screen(screen)
        }
        _ => ToolDisplay::Text(text.clone()),
    };
    ToolOutput { text, display, is_error }
}

/// A guess that decides only how the result is marked; the model reads the exit code either way.
fn ends_with_answering_program(command: &str) -> bool {
    let mut last = command.trim_end();
    for separator in [" | ", "&&", "||", "; ", "\n"] {
        last = last.rsplit(separator).next().unwrap_or(last);
    }
    last.split_whitespace().next().is_some_and(|program| ANSWERING_PROGRAMS.contains(&program))
}

pub(super) struct TaskStop(pub Arc<Shell>);

#[derive(Deserialize)]
struct StopArguments {
    task_id: String,
}

impl Tool for TaskStop {
    fn spec(&self) -> ToolSpec {
        object_spec(
            "task_stop",
            "Stop a background task.",
            json!({"task_id": {"type": "string"}}),
            &["task_id"],
        )
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        let StopArguments { task_id } = parse_arguments(arguments)?;
        let shell = self.0.clone();
        let action = Action::Internal { subject: None };
        Ok(PreparedCall::new(ToolKind::Other, action, task_id.clone(), |_| async move {
            if let Some(outcome) = shell.stop(&task_id).await {
                return ToolOutput::text(format!("Task {task_id} has ended. {outcome}"));
            }
            let running: Vec<String> =
                shell.tasks().into_iter().filter(|task| task.outcome.is_none()).map(|task| task.id).collect();
            let running = if running.is_empty() { "none".into() } else { running.join(", ") };
            ToolOutput::error(format!("There is no task {task_id}. Running tasks: {running}."))
        }))
    }
}
