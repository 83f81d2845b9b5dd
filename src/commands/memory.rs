//! `inboard memory`: the notes of the project in the working directory.

use std::io::{self, Write};
use std::process::ExitCode;

use inboard_agent::memory::{Forgotten, Memory};
use inboard_protocol::printable;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use crate::folders::Folders;
use crate::setup::load_settings;

const SHOWN_JOBS: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the notes, pinned and newest first
    List,
    /// Print a note, or all of them
    Show {
        /// Its id or name, or words that only it has
        note: Vec<String>,
    },
    /// Remove a note
    Forget {
        /// Its id or name, or words that only it has
        #[arg(required = true)]
        note: Vec<String>,
    },
    /// Show each job's tokens, time and outcome, and the jobs that wait
    Log {
        /// Print the whole log as JSON
        #[arg(long)]
        json: bool,
    },
    /// Take back the last automatic rewriting or removal of notes
    Undo,
}

pub fn run(args: Args, folders: &Folders) -> anyhow::Result<ExitCode> {
    let memory = Memory::configured(&load_settings(folders, false)?)?;
    let lines = match args.action.unwrap_or(Action::List) {
        Action::List => list(&memory),
        Action::Show { note } => {
            let notes = if note.is_empty() { memory.notes() } else { vec![memory.find(&note.join(" "))?] };
            notes.iter().map(|note| format!("{}\n{}\n", note.path.display(), note.body)).collect()
        }
        Action::Forget { note } => {
            let Forgotten { id, description } = memory.forget(&note.join(" "))?;
            vec![format!("Forgot {}: {description}", id.as_deref().unwrap_or("a waiting fact"))]
        }
        Action::Log { json: true } => {
            vec![json!({"jobs": memory.log(), "waiting": memory.waiting()}).to_string()]
        }
        Action::Log { json: false } => log(&memory),
        Action::Undo => memory.undo()?.iter().map(|id| format!("Restored {id}")).collect(),
    };
    match lines.iter().try_for_each(|line| writeln!(io::stdout(), "{}", printable(line))) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn list(memory: &Memory) -> Vec<String> {
    let waiting = memory.waiting_facts().into_iter().map(|fact| ("(waiting)".to_owned(), fact));
    let rows: Vec<_> =
        waiting.chain(memory.notes().into_iter().map(|note| (note.id, note.description))).collect();
    if rows.is_empty() {
        eprintln!("No notes yet. They will be kept in {}.", memory.folder().display());
    }
    let width = rows.iter().map(|(id, _)| id.chars().count()).max().unwrap_or(0);
    rows.iter().map(|(id, description)| format!("{id:width$}  {description}")).collect()
}

fn log(memory: &Memory) -> Vec<String> {
    let row = |time: &str, job: &str, figures: [String; 4], outcome: &str| {
        let [read, cached, written, seconds] = figures;
        format!("{time:19}  {job:7}  {read:>6}  {cached:>6}  {written:>7}  {seconds:>7}  {outcome}")
    };
    let local = |time: Timestamp| time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string();
    let (done, waiting) = (memory.log(), memory.waiting());
    if done.is_empty() && waiting.is_empty() {
        return vec!["No memory job has run in this project.".into()];
    }
    let mut lines =
        vec![row("TIME", "JOB", ["READ", "CACHED", "WRITTEN", "SECONDS"].map(String::from), "OUTCOME")];
    for entry in &done[done.len().saturating_sub(SHOWN_JOBS)..] {
        let [read, cached, written] =
            [entry.read_tokens, entry.cached_tokens, entry.written_tokens].map(|count| count.to_string());
        let seconds = format!("{:.1}", entry.duration_ms as f64 / 1000.0);
        lines.push(row(&local(entry.time), &entry.job, [read, cached, written, seconds], &entry.outcome));
    }
    for job in waiting {
        let place = match job.server {
            _ if job.any_server => "on this machine or any server".into(),
            Some(server) => format!("at {server}"),
            None => "on this machine".into(),
        };
        let outcome = format!(
            "waiting on disk for the next chance: a run here with {} {place}, at the latest one without --standalone",
            job.model
        );
        lines.push(row(&local(job.queued), "extract", Default::default(), &outcome));
    }
    lines
}
