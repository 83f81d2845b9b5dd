//! The command line.

use clap::Parser;

use crate::commands::Command;

#[derive(Parser)]
#[command(name = "inboard", version, about)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}
