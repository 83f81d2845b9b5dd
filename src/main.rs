//! The `inboard` command: arguments, wiring, and the views that need no screen.

mod cli;
mod commands;
mod folders;
mod model;
mod process;

use std::process::ExitCode;

use clap::Parser;
use inboard_protocol::printable;

use crate::cli::Cli;

/// Starts no thread: a run that stays behind has to fork first.
fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            error.print().ok();
            // Scripts written for Qwen Code expect 1 from a usage error, where clap gives 2.
            return if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    run(cli).unwrap_or_else(|error| {
        eprintln!("inboard: {}", printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    let folders = folders::find()?;
    commands::run(cli.command, &folders)
}
