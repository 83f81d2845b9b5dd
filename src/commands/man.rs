//! `inboard man`, which the release archive is made with.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;

use crate::cli::Cli;
use crate::folders::Folders;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write inboard.1 and a page for each subcommand
    folder: PathBuf,
}

pub fn run(Args { folder }: Args, _: &Folders) -> anyhow::Result<ExitCode> {
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
        .with_context(|| format!("cannot write the manual into {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
