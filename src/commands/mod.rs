//! The subcommands, one module each.

mod bench;
mod completions;
mod doctor;
mod man;
mod mcp;
mod memory;
mod models;
mod permissions;
pub mod serve;
mod status;
mod stop;
pub mod trust;

use std::process::ExitCode;

use crate::folders::Folders;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve the model over OpenAI's and Anthropic's APIs
    Serve(Box<serve::Args>),
    /// Show the resident: its model, memory, sessions and rates
    Status(status::Args),
    /// End the resident once its work is done
    Stop(stop::Args),
    /// List the models that fit this machine and those that are downloaded
    Models(models::Args),
    /// Download a model, or update and verify it
    Pull(models::PullArgs),
    /// Explain what the agent may run
    #[command(subcommand)]
    Permissions(permissions::Args),
    /// Let a project's settings grant permissions and start hooks and MCP servers
    Trust(trust::Args),
    /// Measure speed
    #[command(subcommand)]
    Bench(Box<bench::Args>),
    /// List, show and forget what is remembered about this project
    Memory(memory::Args),
    /// Check the hardware, the GPU's kernels, the sandbox and the settings
    Doctor,
    /// Add, list and remove MCP servers
    #[command(subcommand)]
    Mcp(Box<mcp::Args>),
    /// Print a script that completes this command in a shell
    Completions(completions::Args),
    /// Write the manual pages
    #[command(hide = true)]
    Man(man::Args),
}

pub fn run(command: Command, folders: &Folders) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(args) => serve::run(&args, folders),
        Command::Status(args) => status::run(args, folders),
        Command::Stop(args) => stop::run(args, folders),
        Command::Models(args) => models::run(args, folders),
        Command::Pull(args) => models::pull(args, folders),
        Command::Permissions(args) => permissions::run(args, folders),
        Command::Trust(args) => trust::run(args, folders),
        Command::Bench(args) => bench::run(*args, folders),
        Command::Memory(args) => memory::run(args, folders),
        Command::Doctor => doctor::run(folders),
        Command::Mcp(args) => mcp::run(*args, folders),
        Command::Completions(args) => completions::run(args, folders),
        Command::Man(args) => man::run(args, folders),
    }
}
