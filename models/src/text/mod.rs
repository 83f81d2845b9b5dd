//! Between conversations and tokens: the tokenizer, the prompt, and the reading of replies.

mod format;
mod miniature;
mod prompt;
mod recent;
mod reply;
mod tokenizer;

pub use format::{CallSyntax, ChatFormat, ChatFormatError};
pub use prompt::{Lineage, Prompt, PromptError, Reasoning, ReplyMemory, Template, TemplateError};
pub use recent::Recent;
pub use reply::{Kinds, Parameter, Piece, ReplyOptions, ReplyParser, Signature, StopStrings};
pub(crate) use tokenizer::{LLAMA3_SPLIT, QWEN2_SPLIT, QWEN35_SPLIT};
pub use tokenizer::{Tokenizer, TokenizerError, Utf8Stream};

pub const THINK_OPEN: &str = "<think>";
pub const THINK_CLOSE: &str = "</think>";
pub const CALL_OPEN: &str = "<tool_call>";
pub const CALL_CLOSE: &str = "</tool_call>";
