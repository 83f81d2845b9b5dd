//! What a bash command would do, worked out from its text and the disk without running anything.
//!
//! The analysis errs one way only: whatever it cannot follow is opaque, and never read-only.

mod arithmetic;
mod braces;
mod builtins;
mod effects;
mod expand;
mod find;
mod git;
mod glob;
mod invoke;
mod operands;
mod options;
mod scripts;
mod state;
mod syntax;
mod table;
mod walk;

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

pub(crate) use effects::{Access, Part, Reach};
pub use effects::{Analysis, Effect};
pub(crate) use git::Repository;
pub(crate) use table::naming_words;

/// Linux refuses a longer argument, so `bash -c` could not be given more.
pub(crate) const MAX_COMMAND_BYTES: usize = 128 * 1024 - 1;

/// The parser recurses. Only the pages it touches are ever allocated.
const STACK_BYTES: usize = 64 << 20;

/// The last resort, for a stalled disk or input that makes the parser backtrack past the limits' foresight.
const PATIENCE: Duration = Duration::from_secs(20);

/// The effects of `bash -c command` run in `directory`.
pub fn analyze(command: &str, directory: &Path, home: &Path) -> Analysis {
    if command.len() > MAX_COMMAND_BYTES {
        return Analysis::unreadable("", format!("it is longer than {MAX_COMMAND_BYTES} bytes"));
    }
    let (sender, receiver) = mpsc::channel();
    let (text, directory, home) = (command.to_owned(), crate::paths::resolve(directory), home.to_owned());
    std::thread::Builder::new()
        .name("shell-analysis".into())
        .stack_size(STACK_BYTES)
        .spawn(move || sender.send(walk::Walker::analyze(&text, directory, &home)).is_ok())
        .ok()
        .and_then(|_| receiver.recv_timeout(PATIENCE).ok())
        .unwrap_or_else(|| Analysis::unreadable(command, "its analysis did not finish".into()))
}
