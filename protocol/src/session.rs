//! The seam between the agent and whatever shows it: commands in, events out.

use std::path::PathBuf;

use futures::channel::{mpsc, oneshot};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Answer, ApprovalMode, AssistantMessage, ChatError, Effort, FinishReason, ModelInfo, Request, ShellInput,
    Stats, Timings, ToolCall, ToolDisplay, ToolKind, Usage,
};

/// A view's end of a running session. The events end once the session has closed.
#[derive(Debug)]
pub struct SessionHandle {
    pub commands: SessionCommands,
    pub events: mpsc::UnboundedReceiver<SessionEvent>,
}

/// Dropping the last clone closes the session.
#[derive(Debug, Clone)]
pub struct SessionCommands(pub mpsc::UnboundedSender<SessionCommand>);

impl SessionCommands {
    /// Does nothing once the session has closed, which its events already tell.
    pub fn send(&self, command: SessionCommand) {
        self.0.unbounded_send(command).ok();
    }
}

#[derive(Debug)]
pub enum SessionCommand {
    /// A prompt or a `/command`. It waits for the turns before it.
    Submit(String),
    /// Joins the running turn before its next request to the model; otherwise as `Submit`.
    Steer(String),
    /// The user's own `!command`, as a turn without the model, which reads the output later.
    Shell(String),
    /// Runs the model again on the conversation as it stands, as after a failed request.
    Retry,
    /// Forgets whatever is waiting.
    ClearQueue,
    /// Ends the running turn. What is queued goes on.
    Interrupt,
    /// The first answer to a request wins; later ones are ignored.
    Answer {
        request_id: String,
        answer: Answer,
    },
    SetMode(ApprovalMode),
    SetEffort(Effort),
    /// For the turns that follow. Only a remote server can change models.
    SetModel {
        name: String,
        done: oneshot::Sender<Result<(), ChatError>>,
    },
    /// Starts more MCP servers, given as the `mcpServers` object of a settings file.
    AddMcpServers(Value),
    /// For a command that is running.
    ShellInput {
        call_id: String,
        input: ShellInput,
    },
    /// Answered at once, also during a turn.
    Inspect(oneshot::Sender<SessionStatus>),
    /// Interrupts, drops the queue, stops background commands and ends the events.
    Close,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SessionEvent {
    /// The call that started the sub-agent which this comes from.
    pub parent_tool_use_id: Option<String>,
    pub event: Event,
}

/// Text here is as the model or a tool wrote it: pass it through [`printable`](crate::printable)
/// on its way to a terminal.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// First, and again whenever any of it changes.
    Info(SessionInfo),
    /// The conversation was replaced: resumed, cleared or wound back.
    History(Vec<PastEntry>),
    /// What is waiting, in order.
    Queue(Vec<String>),
    /// Each `Submit`, `Shell` and `Retry` gives one of these and one `TurnFinished`.
    TurnStarted {
        prompt: String,
    },
    /// A steering message has joined the conversation.
    Steered(String),

    /// A request has gone to the model. `ReplyFinished` follows, unless the turn fails.
    ReplyStarted,
    Prefill {
        done: u32,
        cached: u32,
        total: u32,
    },
    Reasoning(String),
    Text(String),
    /// A call is being written, and may never become whole.
    ToolCallStarted {
        name: String,
    },
    /// A whole call. Each gets one `ToolFinished`, after its reply has ended.
    ToolCall(CallView),
    ReplyFinished {
        reason: FinishReason,
        usage: Usage,
        timings: Timings,
    },

    /// The call was allowed and is running. A read-only one may start before `ReplyFinished`.
    ToolStarted {
        call_id: String,
    },
    /// Live output. Each replaces the one before.
    ToolProgress {
        call_id: String,
        display: ToolDisplay,
    },
    ToolFinished(ToolResult),

    /// The turn waits for [`SessionCommand::Answer`].
    Asked(Request),
    /// Ends every `Asked`, whoever answered. An interruption counts as a refusal.
    Answered {
        request_id: String,
        answer: Answer,
    },

    /// Room is being made in the context, which takes a while if it needs a summary.
    Compacting,
    /// `/rewind` went back to before this prompt, which a view offers for editing.
    Rewound {
        prompt: String,
    },
    /// These come between turns too.
    Memory(MemoryStatus),

    /// What a slash command has to say, in Markdown.
    Report(String),
    /// A slash command wants a choice: the view submits the chosen command, or nothing.
    Menu {
        title: String,
        choices: Vec<MenuChoice>,
    },
    Notice {
        level: NoticeLevel,
        text: String,
    },
    TurnFinished(Box<TurnResult>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MemoryStatus {
    Working,
    /// With a line for each job that changed a note.
    Idle {
        changes: Vec<String>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct SessionInfo {
    pub session_id: String,
    pub cwd: PathBuf,
    /// `None` until the model is ready, which it is before any request to it.
    pub model: Option<ModelInfo>,
    pub mode: ApprovalMode,
    pub effort: Effort,
    pub tools: Vec<String>,
    /// Those that the session runs. A view adds its own, such as `/quit`.
    pub slash_commands: Vec<SlashCommand>,
    pub mcp_servers: Vec<McpServerStatus>,
    pub agents: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SlashCommand {
    /// Without the slash.
    pub name: String,
    pub description: String,
}

impl SlashCommand {
    /// The command that a typed word stands for. Other names for a command are not listed.
    pub fn meant_by(word: &str) -> &str {
        match word {
            "about" => "status",
            "compact" => "compress",
            "exit" => "quit",
            "new" | "reset" => "clear",
            word => word,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpServerStatus {
    pub name: String,
    pub status: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CallView {
    pub call: ToolCall,
    pub kind: ToolKind,
    /// What it acts on, in one line: the command, the path or the pattern.
    pub title: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ToolResult {
    pub call_id: String,
    /// What the model reads.
    pub text: String,
    pub display: ToolDisplay,
    pub is_error: bool,
    pub duration_ms: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub enum PastEntry {
    Prompt(String),
    Reply(AssistantMessage),
    ToolResult { call_id: String, text: String, is_error: bool },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MenuChoice {
    pub label: String,
    pub detail: String,
    pub command: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoticeLevel {
    Info,
    Warning,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TurnResult {
    /// The final answer, or what a slash command reported.
    pub outcome: Result<String, TurnError>,
    /// The arguments of the call that satisfied `--json-schema`.
    pub structured: Option<Value>,
    pub duration_ms: u64,
    /// Requests to the model by the main loop.
    pub requests: u32,
    /// Calls that the gate refused. A person's refusals are not among them.
    pub denials: Vec<Denial>,
    /// For this turn alone.
    pub stats: Stats,
    /// For the whole conversation, earlier runs included.
    pub total_usage: Usage,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TurnError {
    #[error("the turn was cancelled")]
    Cancelled,
    #[error("stopped at the limit of {0} model requests; raise --max-session-turns to go further")]
    RequestLimit(u32),
    #[error("stopped at the limit of {0} tool calls; raise --max-tool-calls to go further")]
    ToolCallLimit(u32),
    #[error("stopped at the time limit of {0:?}; raise --max-wall-time to go further")]
    TimeLimit(std::time::Duration),
    #[error("the model failed: {0}")]
    Model(#[from] ChatError),
    #[error("{0}")]
    Failed(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Denial {
    pub call: ToolCall,
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SessionStatus {
    pub info: SessionInfo,
    pub context: ContextUsage,
    /// Since this process opened the session.
    pub stats: Stats,
}

/// Tokens in the context. The total is the model's own count once it has replied; the parts are
/// that total shared out by length.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ContextUsage {
    pub total: u64,
    pub window: u64,
    pub estimated: bool,
    pub system_prompt: u64,
    pub tools: u64,
    /// Folder facts and context files.
    pub project: u64,
    pub messages: u64,
}
