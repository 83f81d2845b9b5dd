//! What a headless run prints, in each format.

use std::io::{self, IsTerminal, Write};

use inboard_protocol::{Event, SessionEvent, TurnResult, printable};
use serde_json::{Value, json};

use crate::cli::{OutputFormat, RunArgs};
use crate::say;
use crate::wire::{self, Encoder};

pub struct Printer {
    format: OutputFormat,
    /// Names each call on stderr, for someone who is watching.
    narrate: bool,
    encoder: Encoder,
    /// `init` names the model, so it waits for the first thing that a turn has to say.
    init_due: bool,
    /// For the one array of `-o json`.
    held: Vec<Value>,
    broken: bool,
    exit_code: u8,
}

impl Printer {
    pub fn new(args: &RunArgs, format: OutputFormat) -> Self {
        Self {
            format,
            narrate: args.debug || (format == OutputFormat::Text && io::stderr().is_terminal()),
            encoder: Encoder::new(args.include_partial_messages),
            init_due: false,
            held: Vec::new(),
            broken: false,
            exit_code: 0,
        }
    }

    /// Nobody reads the output any more.
    pub fn is_broken(&self) -> bool {
        self.broken
    }

    pub fn show(&mut self, event: &SessionEvent) {
        match &event.event {
            Event::TurnStarted { .. } => self.init_due = true,
            Event::ReplyStarted | Event::TurnFinished(_) if std::mem::take(&mut self.init_due) => {
                self.print(self.encoder.init());
            }
            Event::Notice { text, .. } => say(text),
            Event::ToolCall(view) if self.narrate => {
                say(format_args!("{}: {}", view.call.name, view.title.lines().next().unwrap_or_default()));
            }
            _ => {}
        }
        if self.format != OutputFormat::Text {
            let objects = self.encoder.encode(event);
            self.print(objects);
        }
    }

    pub fn print(&mut self, objects: impl IntoIterator<Item = Value>) {
        match self.format {
            OutputFormat::Text => {}
            OutputFormat::Json => self.held.extend(objects),
            OutputFormat::StreamJson => {
                objects.into_iter().for_each(|object| self.write(&wire::line(&object)))
            }
        }
    }

    pub fn conclude(&mut self, result: &TurnResult, exit_code: u8) {
        self.exit_code = exit_code;
        if self.format == OutputFormat::Text {
            result.denials.iter().for_each(|denial| say(&denial.reason));
        }
        match &result.outcome {
            Ok(answer) if self.format == OutputFormat::Text => {
                let text = result
                    .structured
                    .as_ref()
                    .map_or_else(|| printable(answer.trim_end()).into_owned() + "\n", wire::line);
                self.write(&text);
            }
            Err(error) if exit_code != 0 => self.complain(&error.to_string()),
            _ => {}
        }
    }

    /// For a failure that no turn reported.
    pub fn fail(&mut self, message: String, exit_code: u8) {
        self.exit_code = exit_code;
        self.complain(&message);
        self.print([wire::failure_result(message)]);
    }

    fn complain(&self, message: &str) {
        if self.format == OutputFormat::Json {
            let error = json!({"error": {"type": "Error", "message": message, "code": self.exit_code}});
            io::stderr().write_all(wire::line(&error).as_bytes()).ok();
        } else {
            say(message);
        }
    }

    /// The exit code.
    pub fn finish(mut self) -> u8 {
        if self.format == OutputFormat::Json {
            let array = std::mem::take(&mut self.held).into();
            self.write(&wire::line(&array));
        }
        self.exit_code.max(self.broken.into())
    }

    fn write(&mut self, text: &str) {
        if !self.broken
            && let Err(error) = io::stdout().write_all(text.as_bytes())
        {
            self.broken = true;
            if error.kind() != io::ErrorKind::BrokenPipe {
                say(format_args!("cannot write the output: {error}"));
            }
        }
    }
}
