//! The plain types that Inboard's crates share. Nothing here does I/O.

mod approval;
mod approval_mode;
mod message;
mod model;
mod printable;
mod reply;
mod request;
mod session;
mod stats;
mod tool;

pub use approval::{Answer, Approval, Question, QuestionOption, Request, RequestKind, RuleScope};
pub use approval_mode::{ApprovalMode, UnknownApprovalMode};
pub use message::{AssistantMessage, Message, ReplyTokens, ToolCall, ToolSpec};
pub use model::{ChatError, ChatModel, ChatStream, DeviceStatus, EngineStatus, ModelInfo};
pub use printable::printable;
pub use reply::{ChatEvent, Finish, FinishReason, Timings, TokenChoice, TokenLogprobs, Usage};
pub use request::{
    ChatRequest, Conversation, Effort, Input, Priority, ResponseFormat, Sampling, Thinking, ToolChoice,
    UnknownEffort,
};
pub use session::{
    CallView, ContextUsage, Denial, Event, McpServerStatus, MemoryStatus, MenuChoice, NoticeLevel, PastEntry,
    SessionCommand, SessionCommands, SessionEvent, SessionHandle, SessionInfo, SessionStatus, SlashCommand,
    ToolResult, TurnError, TurnResult,
};
pub use stats::{SourceStats, Stats, ToolStats};
pub use tool::{
    Color, FileDiff, Screen, ShellInput, Span, Style, TaskInfo, Todo, TodoStatus, ToolDisplay, ToolKind,
};
