//! `inboard bench`.

mod agent;
mod engine;

use std::process::ExitCode;

use crate::folders::Folders;

#[derive(clap::Subcommand)]
pub enum Args {
    /// Time prefill and decoding, beside the device's memory bandwidth
    Engine(engine::Args),
    /// Time whole headless jobs, and check that they were solved
    Agent(agent::Args),
}

pub fn run(args: Args, folders: &Folders) -> anyhow::Result<ExitCode> {
    match args {
        Args::Engine(args) => engine::run(args, folders),
        Args::Agent(args) => agent::run(&args, folders),
    }
}
