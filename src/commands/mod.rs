//! The subcommands, one module each.

mod completions;

use std::process::ExitCode;

use crate::folders::Folders;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a script that completes this command in a shell
    Completions(completions::Args),
}

pub fn run(command: Command, folders: &Folders) -> anyhow::Result<ExitCode> {
    match command {
        Command::Completions(args) => completions::run(args, folders),
    }
}
