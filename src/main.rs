//! The `inboard` command: arguments, wiring, and the views that need no screen.

mod acp;
mod cli;
mod commands;
mod dual;
mod folders;
mod headless;
mod model;
mod process;
mod qwen_flags;
mod reporter;
mod setup;
mod terminal;
mod wire;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use inboard_protocol::printable;

use crate::cli::Cli;

/// Starts no thread: a run that stays behind has to fork first.
fn main() -> ExitCode {
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(error) => {
            error.print().ok();
            // Scripts written for Qwen Code expect 1 from a usage error, where clap gives 2.
            return if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    run(cli).unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    if cli.version {
        writeln!(io::stdout(), "{}", env!("CARGO_PKG_VERSION"))?;
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(proxy) = &cli.run.proxy {
        process::set_variables(&["HTTP_PROXY", "HTTPS_PROXY"], proxy)?;
    }
    let folders = folders::find()?;
    match cli.command {
        Some(command) => commands::run(command, &folders),
        None if cli.run.acp => acp::run(cli.run, folders),
        None if terminal::is_wanted(&cli.run) => terminal::run(cli.run, &folders),
        None => headless::run(cli.run, &folders),
    }
}

/// A line on stderr, safe for a terminal whoever wrote the text.
fn say(text: impl Display) {
    writeln!(io::stderr(), "inboard: {}", printable(&text.to_string())).ok();
}
