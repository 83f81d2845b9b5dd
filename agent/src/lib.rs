//! The coding agent: loop, tools, shell, memory, transcripts and settings.

mod folders;

pub use folders::Folders;
