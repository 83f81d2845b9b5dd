//! `inboard bench engine`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::RangedU64ValueParser;
use inboard_engine::{
    Baseline, BenchPlan, BenchReport, EngineOptions, Timing, Work, Workbench, bench, crosscheck,
};
use inboard_models::{ChatFormat, Gigabytes, Mix, Model, SyntheticOptions, Weights, synthetic};
use inboard_protocol::printable;
use serde_json::{Value, json};

use crate::folders::Folders;
use crate::model::local::{LocalOptions, note_first_use};
use crate::reporter::Reporter;
use crate::setup;

/// llama.cpp's default, so that the figures compare.
const PERPLEXITY_WINDOW: usize = 512;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    local: LocalOptions,
    /// Seeded random weights in place of a model: tiny, 0.8b, 2b, 4b, 9b or 27b
    #[arg(long, value_name = "SIZE", conflicts_with = "model")]
    synthetic: Option<String>,
    /// Cut the synthetic model to this many layers
    #[arg(long, value_name = "N", requires = "synthetic")]
    layers: Option<usize>,
    /// The synthetic model's weight types: Q4_K_M, Q8_0 or dynamic
    #[arg(long, requires = "synthetic")]
    mix: Option<Mix>,
    /// Tokens of context before each measurement
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "0")]
    depth: Vec<usize>,
    /// Prompt lengths to time besides 512
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    prefill: Vec<usize>,
    /// How long to repeat each measurement
    #[arg(long, value_name = "MS", default_value_t = 1000)]
    repeat_for: u64,
    /// Measure the model's perplexity on this text instead of its speed
    #[arg(long, value_name = "FILE", conflicts_with = "synthetic")]
    perplexity: Option<PathBuf>,
    /// Also time a GPU's kernels one by one
    #[arg(long)]
    kernels: bool,
    /// Compare the model's results with these instead of timing it, and fail if they differ
    #[arg(long, conflicts_with_all = ["perplexity", "kernels"])]
    against: Option<Against>,
    /// Time a GPU's memory and its link to the host instead of a model
    #[arg(long, conflicts_with_all = ["model", "synthetic", "perplexity", "kernels", "against"])]
    ceilings: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Write that object to a file as well
    #[arg(long, value_name = "FILE")]
    json_file: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Against {
    /// The slow and exact backend's
    Reference,
    /// The CPU backend's
    Cpu,
    /// Its own, with no graph and no overlap of kernels
    Eager,
    /// Its own, without speculation
    Plain,
    /// Its own, after a GPU is made to fault. A clear refusal passes too
    Fault,
}

pub fn run(mut args: Args, folders: &Folders) -> anyhow::Result<ExitCode> {
    args.local = setup::local_options(&args.local, &setup::load_settings(folders, false)?)?;
    let args = &args;
    let options = args.local.engine(folders)?;
    note_first_use(&options, &Reporter::Stderr);
    let (json, text) = match (&args.perplexity, args.against) {
        (Some(file), _) => perplexity(file, &args.local.open(folders, &Reporter::Stderr)?, options)?,
        (None, Some(against)) => compare(args, folders, &options, against)?,
        (None, None) if args.ceilings => ceilings(&options)?,
        (None, None) => speed(args, folders, &options)?,
    };
    writeln!(io::stdout(), "{}", if args.json { json.to_string() } else { printable(&text).into_owned() })?;
    if let Some(file) = &args.json_file {
        std::fs::write(file, format!("{json}\n"))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(if json["passed"] == false { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn named_weights(args: &Args, folders: &Folders) -> anyhow::Result<(String, Weights)> {
    let Some(size) = &args.synthetic else {
        return args.local.open(folders, &Reporter::Stderr).map(|model| (model.name, model.weights));
    };
    let shape = SyntheticOptions { layers: args.layers, mix: args.mix.unwrap_or_default(), seed: 0 };
    Ok((format!("synthetic {size}"), synthetic(size, &shape)?))
}

fn compare(
    args: &Args,
    folders: &Folders,
    options: &EngineOptions,
    against: Against,
) -> anyhow::Result<(Value, String)> {
    let (name, weights) = named_weights(args, folders)?;
    let baseline = match against {
        Against::Reference => Baseline::Reference,
        Against::Cpu => Baseline::Cpu,
        Against::Eager => Baseline::Eager,
        Against::Plain => Baseline::Plain,
        Against::Fault => Baseline::Fault,
    };
    let verdict = crosscheck(&weights, options, baseline)?;
    let text = format!("{name} {}: {}", if verdict.passed { "agrees" } else { "DIFFERS" }, verdict.detail);
    Ok((json!({"model": name, "passed": verdict.passed, "detail": verdict.detail}), text))
}

fn ceilings(options: &EngineOptions) -> anyhow::Result<(Value, String)> {
    let (device, rates) = inboard_engine::ceilings(&options.device)?;
    let text = format!(
        "{device} reads {:.0} GB/s and copies {:.0} GB/s (read and written).\n\
         It sends {:.1} GB/s to the host and takes {:.1} GB/s from it.",
        rates.read_gb_s, rates.copy_gb_s, rates.to_host_gb_s, rates.from_host_gb_s
    );
    Ok((serde_json::to_value(rates)?, text))
}

fn speed(args: &Args, folders: &Folders, options: &EngineOptions) -> anyhow::Result<(Value, String)> {
    let (name, weights) = named_weights(args, folders)?;
    let time_per_figure = Duration::from_millis(args.repeat_for);
    let plan = BenchPlan {
        depths: args.depth.clone(),
        prefills: args.prefill.clone(),
        time_per_figure,
        kernels: args.kernels,
    };
    let (report, _) = bench(&weights, options, &plan)?;
    let mut json = serde_json::to_value(&report)?;
    json["model"] = name.as_str().into();
    Ok((json, table(&name, &report)))
}

fn table(name: &str, report: &BenchReport) -> String {
    let mut text = format!("{name} on {}, loaded in {:.1} s\n\n", report.device, report.load_s);
    text += &format!("{:<30}{:>6}{:>12}{:>12}\n", "", "depth", "ms", "tokens/s");
    for timing in &report.timings {
        let work = label(timing);
        text += &format!("{work:<30}{:>6}{:>12.2}{:>12.1}\n", timing.depth, timing.ms, timing.tok_s);
    }
    // The JSON has the kernels of the other steps too.
    let shown =
        |timing: &&Timing| !timing.kernels.is_empty() && (timing.rows == 1 || timing.work == Work::Prefill);
    text.extend(report.timings.iter().filter(shown).map(kernel_table));
    text + &format!(
        "\nDecoding reads {} of weights a token: {:.0}% of the {:.1} GB/s that this device can read.",
        Gigabytes(report.weight_bytes_per_token),
        100.0 * report.bandwidth_share,
        report.bandwidth_gb_s,
    )
}

fn label(timing: &Timing) -> String {
    match (timing.work, timing.rows) {
        (Work::Prefill, rows) => format!("prefill of {rows}"),
        (Work::Step, 1) => "decode".to_owned(),
        (Work::Step, rows) => format!("step of {rows} rows"),
        (Work::MtpRound, rows) => format!("MTP round, if all {} are right", rows - 1),
    }
}

fn kernel_table(timing: &Timing) -> String {
    let (launches, bytes) =
        timing.kernels.iter().fold((0, 0), |sums, kernel| (sums.0 + kernel.launches, sums.1 + kernel.bytes));
    let title =
        format!("{} at depth {}: {launches} launches, {}", label(timing), timing.depth, Gigabytes(bytes));
    let width = timing.kernels.iter().map(|kernel| kernel.name.len()).fold(title.len(), usize::max);
    let mut text = format!("\n{title:<width$}{:>10}{:>10}{:>8}\n", "launches", "ms", "GB/s");
    for kernel in &timing.kernels {
        let rate = if kernel.bytes > 0 { format!("{:>8.0}", kernel.gb_s) } else { String::new() };
        text += &format!("{:<width$}{:>10}{:>10.3}{rate}\n", kernel.name, kernel.launches, kernel.ms);
    }
    text
}

fn perplexity(file: &Path, model: &Model, options: EngineOptions) -> anyhow::Result<(Value, String)> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let tokens = ChatFormat::new(&model.chat)?.tokenizer().encode(&text)?;
    let windows = tokens.len() / PERPLEXITY_WINDOW;
    ensure!(
        windows > 0,
        "{} has {} tokens; give a text of {PERPLEXITY_WINDOW} or more",
        file.display(),
        tokens.len()
    );
    let context = Some(PERPLEXITY_WINDOW);
    let options = EngineOptions { context, kv_tokens: context, speculate: false, ..options };
    let value = Workbench::load(&model.weights, &options)?.perplexity(&tokens, PERPLEXITY_WINDOW)?;
    let text = format!(
        "{} has a perplexity of {value:.4} over {windows} windows of {PERPLEXITY_WINDOW} tokens",
        model.name
    );
    Ok((json!({"model": model.name, "perplexity": value, "windows": windows}), text))
}
