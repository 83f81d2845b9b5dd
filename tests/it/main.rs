//! The `inboard` binary, run as users run it.

mod acp;
mod bench;
mod compatibility;
mod control;
mod dual;
mod extensions;
mod headless;
mod hooks;
mod mcp;
mod memory;
mod permissions;
mod prompt;
mod recordings;
mod resident;
mod sessions;
mod subagents;
mod support;
mod terminal;
mod tmux;
mod web_fetch;
