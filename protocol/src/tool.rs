//! How a tool call looks to a person.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    Read,
    Search,
    Edit,
    Execute,
    Other,
}

/// A tool's progress or result. Only a [`Screen`] is sure to be free of control characters.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolDisplay {
    Text(String),
    Diff(FileDiff),
    Todos(Vec<Todo>),
    Screen(Screen),
}

impl ToolDisplay {
    pub fn plain_text(&self) -> String {
        let lines: Vec<String> = match self {
            Self::Text(text) => return text.clone(),
            Self::Diff(diff) => return diff.unified.clone(),
            Self::Todos(todos) => {
                todos.iter().map(|todo| format!("[{}] {}", todo.status.mark(), todo.content)).collect()
            }
            Self::Screen(screen) => {
                screen.lines.iter().map(|line| line.iter().map(|span| span.text.as_str()).collect()).collect()
            }
        };
        lines.join("\n")
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileDiff {
    pub path: PathBuf,
    /// Hunks only, without the `---` and `+++` lines.
    pub unified: String,
    pub added: u32,
    pub removed: u32,
    pub created: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Todo {
    pub id: String,
    pub content: String,
    pub status: TodoStatus,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TodoStatus {
    Pending,
    InProgress,
    Completed,
}

impl TodoStatus {
    fn mark(self) -> char {
        match self {
            Self::Pending => ' ',
            Self::InProgress => '>',
            Self::Completed => 'x',
        }
    }
}

/// What a command's terminal shows, without the blank rows at the bottom.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Screen {
    pub lines: Vec<Vec<Span>>,
    /// Column and index into `lines`. `None` when hidden, or once the command has ended.
    pub cursor: Option<(u16, u16)>,
    /// A full-screen program is running.
    pub alternate: bool,
    /// Arrow keys are to be sent as `ESC O A` rather than `ESC [ A`.
    pub application_cursor_keys: bool,
    pub bracketed_paste: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub text: String,
    pub style: Style,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Style {
    pub foreground: Option<Color>,
    pub background: Option<Color>,
    pub bold: bool,
    pub dim: bool,
    pub italic: bool,
    pub underline: bool,
    pub strikethrough: bool,
    pub inverse: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Color {
    Indexed(u8),
    Rgb(u8, u8, u8),
}

/// What a person can do to a running command.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShellInput {
    Keys(Vec<u8>),
    Resize { columns: u16, rows: u16 },
    Background,
}

/// A command in the background.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskInfo {
    pub id: String,
    pub command: String,
    pub log: PathBuf,
    /// How it ended; `None` while it runs.
    pub outcome: Option<String>,
}
