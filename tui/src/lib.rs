//! The terminal interface: a view of a session's events.
//!
//! `app` holds the state, turns keys into commands and makes frames, all without touching a terminal.
//! `view` draws the pieces of a frame, and `input` has the things that are typed into. `terminal` reads
//! keys and paints frames, and `run` is the loop that joins them.

mod app;
mod host;
mod input;
mod run;
mod terminal;
mod view;

pub use host::{Host, HostEvent, Progress};
pub use run::{Question, ask, run};
pub use terminal::{Modes, Terminal, command_size, is_in_background};
