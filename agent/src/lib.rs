//! The coding agent: loop, tools, shell, memory, transcripts and settings.

pub mod atomic;
pub mod encoding;
mod folders;
pub mod shell;
pub mod tools;

pub use folders::Folders;
