//! A session: commands in, events out, and the agent's loop in between.
//!
//! `serve` takes the commands and runs one turn at a time. `turn` is the loop. It hears the model
//! in `reply` and runs tools in `calls`. `conversation` decides what the model reads, and `toolset`
//! what it may call. `link` is the state that commands and tools share with a running turn.

mod asking;
mod calls;
mod conversation;
mod delegate;
mod extending;
mod hooking;
mod link;
#[cfg(test)]
mod long_tests;
mod options;
mod remembering;
mod repeats;
mod reply;
mod room;
mod serve;
mod slash;
mod structured;
#[cfg(test)]
mod tests;
mod toolset;
mod turn;

use std::sync::Arc;
use std::time::Instant;

use futures::channel::mpsc;
use inboard_protocol::{Event, SessionCommands, SessionHandle};

pub(crate) use self::asking::refusal;
pub use self::delegate::delegate;
pub use self::link::Link;
pub use self::options::{Audience, Limits, OpenModel, SessionOptions};
pub use self::remembering::MemoryOptions;
use self::remembering::Remembering;
pub use self::structured::{OutputSchema, SchemaError};
use self::toolset::Toolset;
use crate::prompt::ContextFiles;
use crate::transcript::{Entry, Record, Transcript};

/// Starts a session on the current runtime. It is ready for commands at once, even if the model is not.
pub fn start(options: SessionOptions, transcript: Transcript) -> SessionHandle {
    let (commands, inbox) = mpsc::unbounded();
    let (outbox, events) = mpsc::unbounded();
    let link = Arc::new(Link::new(&options, outbox));
    tokio::spawn(serve::serve(Agent::new(options, link, transcript), inbox));
    SessionHandle { commands: SessionCommands(commands), events }
}

/// What a turn has to itself.
struct Agent {
    options: SessionOptions,
    link: Arc<Link>,
    transcript: Transcript,
    tools: Toolset,
    context_files: ContextFiles,
    /// The model's own count of the context, and how many entries that covered.
    counted: Option<(u64, usize)>,
    remembering: Remembering,
    started: Instant,
    /// The `source` for `SessionStart` hooks that have yet to run.
    start_to_hook: Option<&'static str>,
}

impl Agent {
    fn new(options: SessionOptions, link: Arc<Link>, transcript: Transcript) -> Self {
        let tools = Toolset::new(&options, &link, transcript.id());
        let agent = Self {
            started: Instant::now(),
            start_to_hook: Some(if transcript.entries().is_empty() { "startup" } else { "resume" }),
            options,
            link,
            transcript,
            tools,
            context_files: ContextFiles::default(),
            counted: None,
            remembering: Remembering::default(),
        };
        agent.announce();
        if !agent.transcript.entries().is_empty() {
            agent.link.emit(Event::History(agent.transcript.past()));
        }
        if agent.options.delegation.is_none() {
            let warnings = agent.options.library.warnings.iter().chain(&agent.options.hooks.warnings);
            let misspelt = crate::tools::misspelt_rules(&agent.options.gate.rules());
            warnings.cloned().chain(misspelt).for_each(|warning| agent.link.warn(warning));
        }
        agent
    }

    /// Leaves this conversation, and whatever it has running, for another.
    async fn switch_to(&mut self, transcript: Transcript) {
        self.hook_end("clear").await;
        self.start_to_hook = Some(if transcript.entries().is_empty() { "clear" } else { "resume" });
        self.tools.shell.shutdown().await;
        self.tools = Toolset::new(&self.options, &self.link, transcript.id());
        self.transcript = transcript;
        self.counted = None;
        self.remembering.forget_what_was_said();
        self.announce();
        self.link.emit(Event::History(self.transcript.past()));
    }

    fn announce(&self) {
        self.place_file_changes();
        self.link.update_info(|info| {
            info.session_id = self.transcript.id().to_string();
            info.tools = self.tools.offered.names();
        });
        self.link.state().transcript_path = self.transcript.path().map(Into::into).unwrap_or_default();
        self.link.show_mcp();
        self.measure_context();
    }

    /// From now on, changes to files belong to the latest prompt. A sub-agent's belong to its parent's.
    fn place_file_changes(&self) {
        if self.options.parents_recorder.is_none() {
            let prompt = self.transcript.marks().last().map_or(0, |mark| mark.number);
            self.link.recorder.move_to(self.transcript.id(), prompt);
        }
    }

    /// A full disk or a read-only home costs the transcript, not the work in hand.
    fn record(&mut self, record: Record) {
        if let Err(error) = self.transcript.append(record) {
            self.link.warn(format!("{error}; this session may not be resumable"));
        }
    }

    fn note(&mut self, text: &str) {
        self.record(Record::Entry(Entry::Note { content: crate::prompt::reminder(text) }));
    }
}
