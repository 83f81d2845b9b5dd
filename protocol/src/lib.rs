//! The plain types that Inboard's crates share. Nothing here does I/O.

mod approval_mode;
mod message;
mod model;
mod reply;
mod request;
mod tool;

pub use approval_mode::{ApprovalMode, UnknownApprovalMode};
pub use message::{AssistantMessage, Message, ReplyTokens, ToolCall, ToolSpec};
pub use model::{ChatError, ChatModel, ChatStream, DeviceStatus, EngineStatus, ModelInfo};
pub use reply::{ChatEvent, Finish, FinishReason, Timings, TokenChoice, TokenLogprobs, Usage};
pub use request::{
    ChatRequest, Conversation, Effort, Input, Priority, ResponseFormat, Sampling, Thinking, ToolChoice,
};
pub use tool::{
    Color, FileDiff, Screen, ShellInput, Span, Style, TaskInfo, Todo, TodoStatus, ToolDisplay, ToolKind,
};
