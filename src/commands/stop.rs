//! `inboard stop`.

use std::process::ExitCode;

use rustix::process::{Pid, Signal, kill_process};

use crate::folders::Folders;
use crate::model::resident::{contact, describe_runs, socket};

#[derive(clap::Args)]
pub struct Args {
    /// Do not wait for the runs that use the model
    #[arg(long)]
    force: bool,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, folders: &Folders) -> anyhow::Result<ExitCode> {
    let socket = socket(folders);
    let Some(mut resident) = contact(&socket).await? else {
        println!("No resident is running.");
        return Ok(ExitCode::SUCCESS);
    };
    resident.ask_to_stop().await;
    let pid = resident.greeting.pid;
    let runs = resident.greeting.runs();
    if args.force {
        if let Some(pid) = resident.process_id().and_then(Pid::from_raw) {
            // It may have left already.
            kill_process(pid, Signal::TERM).ok();
        }
    } else if !runs.is_empty() {
        eprintln!("inboard: waiting for {} to end; --force does not wait", describe_runs(runs));
    }
    resident.exited().await;
    println!("Stopped the resident (pid {pid}).");
    Ok(ExitCode::SUCCESS)
}
