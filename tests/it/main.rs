//! The `inboard` binary, run as users run it.

mod control;
mod dual;
mod headless;
mod memory;
mod permissions;
mod prompt;
mod recordings;
mod resident;
mod sessions;
mod support;
mod terminal;
