//! The coding agent: loop, tools, shell, memory, transcripts and settings.

pub mod atomic;
pub mod encoding;
mod folders;
mod prompt;
pub mod session;
pub mod settings;
pub mod shell;
#[cfg(test)]
mod testing;
mod text_file;
pub mod tools;
pub mod transcript;

pub use folders::{Folders, project_root};
