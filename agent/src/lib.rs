//! The coding agent: loop, tools, shell, memory, transcripts and settings.

pub mod atomic;
mod compaction;
pub mod encoding;
mod folders;
pub mod memory;
mod prompt;
mod rewind;
pub mod session;
pub mod settings;
pub mod shell;
mod side_request;
#[cfg(test)]
mod testing;
mod text_file;
pub mod tools;
pub mod transcript;

pub use folders::{Folders, project_root};
