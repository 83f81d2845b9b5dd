//! The coding agent: loop, tools, shell, memory, transcripts and settings.

pub mod atomic;
mod child;
mod commands;
mod compaction;
pub mod encoding;
mod folders;
mod hooks;
mod library;
pub mod mcp;
pub mod memory;
mod prompt;
mod rewind;
pub mod session;
pub mod settings;
pub mod shell;
mod side_request;
mod skills;
mod subagents;
#[cfg(test)]
mod testing;
mod text_file;
pub mod tools;
pub mod transcript;
mod web_fetch;

pub use folders::{Folders, project_root};

/// The innermost error, which for a network library is the one that says what happened.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
