//! The coding agent: loop, tools, shell, memory, transcripts and settings.
