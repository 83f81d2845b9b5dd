//! `inboard bench agent`.

mod check;
mod job;
mod runner;
mod sample;
mod scratch;
mod summary;
mod table;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use inboard_agent::settings::Settings;
use inboard_permissions::probe_sandboxes;
use inboard_protocol::{Effort, printable};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use self::job::{Job, JobName};
use self::runner::Runner;
use self::sample::Sample;
use self::scratch::Scratch;
use self::summary::Summary;
use crate::folders::Folders;
use crate::model::local::LocalOptions;
use crate::model::{ModelArgs, resident};
use crate::process::{self, Mode, Run};
use crate::reporter::Reporter;
use crate::{say, setup};

const INTERRUPTED: u8 = 130;

const REPLAY_NOTES: [&str; 3] = [
    "A replay cannot show whether the model solves a job, how long it thinks, or what effort changes.",
    "Nor can it show speculation: Inboard's own engine drafts nothing, and no model is shown the script.",
    "The model's own tokens are thrown away, so it reads each scripted reply again, which a live run does not.",
];
const REMOTE_NOTE: &str =
    "A server cannot be made cold from here. Cached and drafted tokens are those that it reports.";
const NO_WORKSPACE_SANDBOX: &str =
    "There is no workspace sandbox here, so the edit job cannot run its tests; see `inboard doctor`.";

#[derive(clap::Args)]
#[group(id = "bench agent")]
pub struct Args {
    /// The jobs to run [default: all]
    #[arg(value_name = "JOB", value_delimiter = ',', ignore_case = true)]
    jobs: Vec<JobName>,
    /// Script the replies while the model does their work, so that any weights serve
    #[arg(long)]
    replay: bool,
    /// How often to run each case
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// The starts to compare [default: both; warm for a server]
    #[arg(long, value_name = "START,...", value_delimiter = ',', ignore_case = true)]
    start: Vec<Start>,
    /// With memory or without [default: both]
    #[arg(long, value_name = "SWITCH,...", value_delimiter = ',', ignore_case = true)]
    memory: Vec<Switch>,
    /// The effort levels to compare, from minimal to max [default: the settings', or medium]
    #[arg(long, value_name = "LEVEL,...", value_delimiter = ',', conflicts_with = "replay")]
    effort: Vec<Effort>,
    /// A prompt that takes longer fails its job
    #[arg(long, value_name = "SECONDS", default_value_t = 900, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Model")]
    local: LocalOptions,
    /// Load the model although the resident holds one; both must fit in memory
    #[arg(long)]
    beside_resident: bool,
    /// Use the model of an OpenAI-compatible server, such as http://gpu-box:8080/v1
    #[arg(long, visible_alias = "url", value_name = "URL")]
    openai_base_url: Option<String>,
    /// That server's key [default: $OPENAI_API_KEY]
    #[arg(long, value_name = "KEY")]
    openai_api_key: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Start {
    /// No model is loaded, and none has read anything
    Cold,
    /// The model is loaded and has read the fixed prompt; the folder is new
    Warm,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
struct Case {
    job: JobName,
    effort: Effort,
    memory: Switch,
    start: Start,
}

#[derive(Serialize)]
struct Report {
    model: String,
    device: String,
    mode: &'static str,
    /// False when it was interrupted, or the model was lost.
    complete: bool,
    results: Vec<Summary>,
    notes: Vec<&'static str>,
}

fn word(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// Those of `all` that were asked for, in that order, or else the `usual` ones.
fn chosen<T: Copy + PartialEq>(asked: &[T], usual: &[T], all: &[T]) -> Vec<T> {
    let wanted = if asked.is_empty() { usual } else { asked };
    all.iter().copied().filter(|value| wanted.contains(value)).collect()
}

impl Args {
    fn cases(&self, settings: &Settings, remote: bool) -> anyhow::Result<Vec<Case>> {
        ensure!(
            !remote || !self.start.contains(&Start::Cold),
            "a server cannot be made cold from here; leave out --start"
        );
        let effort: Option<String> = settings.get("model.reasoningEffort")?;
        let effort =
            effort.map_or(Ok(Effort::Medium), |level| level.parse()).context("model.reasoningEffort")?;
        let (jobs, switches, starts) =
            (JobName::value_variants(), Switch::value_variants(), Start::value_variants());
        let usual_starts = if remote { &[Start::Warm] } else { starts };
        let mut cases = Vec::new();
        for job in chosen(&self.jobs, jobs, jobs) {
            for effort in chosen(&self.effort, &[effort], &Effort::ALL) {
                for memory in chosen(&self.memory, switches, switches) {
                    let starts = chosen(&self.start, usual_starts, starts);
                    cases.extend(starts.into_iter().map(|start| Case { job, effort, memory, start }));
                }
            }
        }
        Ok(cases)
    }

    /// Downloads and quantizes it now if need be, into the user's own caches, so that no run does.
    fn ready_local_model(&self, local: &mut LocalOptions, folders: &Folders) -> anyhow::Result<String> {
        ensure!(
            self.beside_resident || !resident::socket(folders).is_open(),
            "the resident holds a model, and a second may not fit; end it with `inboard stop`, \
             or add --beside-resident if both fit in memory"
        );
        let (model, path) = local.open_with_path(folders, &Reporter::Stderr)?;
        local.model = Some(std::path::absolute(path)?.display().to_string());
        Ok(model.name)
    }
}

pub fn run(args: &Args, folders: &Folders) -> anyhow::Result<ExitCode> {
    let settings = setup::load_settings(folders, false)?;
    let mut model = ModelArgs {
        local: args.local.clone(),
        openai_base_url: args.openai_base_url.clone(),
        openai_api_key: args.openai_api_key.clone(),
        ..ModelArgs::default()
    };
    let remote = setup::complete_model_args(&mut model, &settings)?;
    let cases = args.cases(&settings, remote)?;
    let name = if remote { None } else { Some(args.ready_local_model(&mut model.local, folders)?) };

    let mut notes = Vec::from_iter(REPLAY_NOTES.into_iter().filter(|_| args.replay));
    notes.extend(remote.then_some(REMOTE_NOTE));
    let edits = cases.iter().any(|case| case.job == JobName::Edit);
    notes.extend((edits && probe_sandboxes().workspace.is_err()).then_some(NO_WORKSPACE_SANDBOX));

    Ok(process::run(Mode::Service, async |run| {
        let work = async {
            let scratch = Scratch::new(&settings)?;
            check::sandbox(&scratch, &scratch.folder("work")?, !args.replay)?;
            let time_limit = Duration::from_secs(args.timeout.into());
            let mut runner = Runner::new(scratch, model.flags(), !args.replay, time_limit);
            let mut samples = vec![Vec::new(); cases.len()];
            let ended = measure_all(&mut runner, &cases, args.runs, &mut samples, &run).await;
            let device = if remote { Some("a server".to_owned()) } else { runner.scratch.device().await };
            runner.scratch.stop_resident().await?;
            let results =
                cases.iter().zip(samples).filter_map(|(case, samples)| Summary::new(*case, samples));
            let report = Report {
                model: name.unwrap_or(runner.model_name),
                device: device.unwrap_or_else(|| "this machine".to_owned()),
                mode: if args.replay { "replay" } else { "live" },
                complete: matches!(ended, Some(Ok(()))),
                results: results.collect(),
                notes,
            };
            if !report.results.is_empty() {
                let text = if args.json {
                    serde_json::to_string(&report)?
                } else {
                    printable(&table::text(&report)).into_owned()
                };
                writeln!(io::stdout(), "{text}")?;
            }
            // A live model may fail a job, but a script must not.
            let is_sound = !args.replay || report.results.iter().all(|row| row.solved == row.runs);
            ended.map_or(Ok(INTERRUPTED), |ended| ended.map(|()| u8::from(!is_sound)))
        };
        work.await.unwrap_or_else(|error: anyhow::Error| {
            say(format_args!("{error:#}"));
            1
        })
    }))
}

/// The cases take turns, so that a drift in the machine's speed favours none. `None` if interrupted.
async fn measure_all(
    runner: &mut Runner,
    cases: &[Case],
    runs: u16,
    samples: &mut [Vec<Sample>],
    run: &Run,
) -> Option<anyhow::Result<()>> {
    let progress = ProgressBar::new(u64::from(runs) * cases.len() as u64);
    let rounds = async {
        progress.set_style(ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}")?);
        progress.enable_steady_tick(Duration::from_secs(1));
        for _ in 0..runs {
            for (case, samples) in cases.iter().zip(&mut *samples) {
                let job = Job::named(case.job)?;
                progress.set_message(format!(
                    "{} ({}, memory {})",
                    job.summary,
                    word(case.start),
                    word(case.memory)
                ));
                samples.push(runner.measure(*case, &job).await?);
                progress.inc(1);
            }
        }
        Ok(())
    };
    let cancelled = run.cancelled();
    let ended = cancelled.run_until_cancelled(rounds).await;
    progress.finish_and_clear();
    ended.filter(|_| !cancelled.is_cancelled())
}
