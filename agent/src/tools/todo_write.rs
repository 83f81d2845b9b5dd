//! `todo_write`.

use std::collections::HashSet;

use inboard_permissions::Action;
use inboard_protocol::{Todo, TodoStatus, ToolDisplay, ToolKind, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{PreparedCall, Tool, ToolError, ToolOutput, object_spec, parse_arguments};

pub(super) struct TodoWrite;

#[derive(Deserialize)]
struct Arguments {
    todos: Vec<Todo>,
}

impl Tool for TodoWrite {
    fn spec(&self) -> ToolSpec {
        let todo = json!({
            "type": "object",
            "properties": {
                "id": {"type": "string"},
                "content": {"type": "string"},
                "status": {"type": "string", "enum": ["pending", "in_progress", "completed"]},
            },
            "required": ["id", "content", "status"],
        });
        object_spec(
            "todo_write",
            "Show the user your steps for a long task. Send the whole list each time, along with your other calls.",
            json!({"todos": {"type": "array", "items": todo}}),
            &["todos"],
        )
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        let Arguments { todos } = parse_arguments(arguments)?;
        let mut ids = HashSet::new();
        if let Some(repeated) = todos.iter().find(|todo| !ids.insert(&todo.id)) {
            return Err(ToolError::Arguments(format!("todos: the id {} is used twice", repeated.id)));
        }
        let done = todos.iter().filter(|todo| todo.status == TodoStatus::Completed).count();
        let title = format!("{done} of {} done", todos.len());
        let output = ToolOutput {
            text: format!("Noted: {title}."),
            display: ToolDisplay::Todos(todos),
            is_error: false,
        };
        Ok(PreparedCall::new(ToolKind::Other, Action::Internal { subject: None }, title, |_| async {
            output
        }))
    }
}
