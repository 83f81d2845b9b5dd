//! `inboard bench engine`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::RangedU64ValueParser;
use inboard_engine::{BenchPlan, BenchReport, EngineOptions, Work, Workbench, bench};
use inboard_models::{ChatFormat, Gigabytes, Mix, Model, SyntheticOptions, synthetic};
use inboard_protocol::printable;
use serde_json::{Value, json};

use crate::folders::Folders;
use crate::model::local::LocalOptions;
use crate::reporter::Reporter;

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
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, folders: &Folders) -> anyhow::Result<ExitCode> {
    let options = args.local.engine(folders)?;
    let (json, text) = match &args.perplexity {
        Some(file) => perplexity(file, &args.local.open(folders, &Reporter::Stderr)?, options)?,
        None => speed(args, folders, &options)?,
    };
    writeln!(io::stdout(), "{}", if args.json { json.to_string() } else { printable(&text).into_owned() })?;
    Ok(ExitCode::SUCCESS)
}

fn speed(args: &Args, folders: &Folders, options: &EngineOptions) -> anyhow::Result<(Value, String)> {
    let (name, weights) = match &args.synthetic {
        Some(size) => {
            let shape = SyntheticOptions { layers: args.layers, mix: args.mix.unwrap_or_default(), seed: 0 };
            (format!("synthetic {size}"), synthetic(size, &shape)?)
        }
        None => args.local.open(folders, &Reporter::Stderr).map(|model| (model.name, model.weights))?,
    };
    let time_per_figure = Duration::from_millis(args.repeat_for);
    let plan = BenchPlan { depths: args.depth.clone(), prefills: args.prefill.clone(), time_per_figure };
    let (report, _) = bench(&weights, options, &plan)?;
    let mut json = serde_json::to_value(&report)?;
    json["model"] = name.as_str().into();
    Ok((json, table(&name, &report)))
}

fn table(name: &str, report: &BenchReport) -> String {
    let mut text = format!("{name} on {}, loaded in {:.1} s\n\n", report.device, report.load_s);
    text += &format!("{:<30}{:>6}{:>12}{:>12}\n", "", "depth", "ms", "tokens/s");
    for timing in &report.timings {
        let work = match (timing.work, timing.rows) {
            (Work::Prefill, rows) => format!("prefill of {rows}"),
            (Work::Step, 1) => "decode".to_owned(),
            (Work::Step, rows) => format!("step of {rows} rows"),
            (Work::MtpRound, rows) => format!("MTP round, if all {} are right", rows - 1),
        };
        text += &format!("{work:<30}{:>6}{:>12.2}{:>12.1}\n", timing.depth, timing.ms, timing.tok_s);
    }
    text + &format!(
        "\nDecoding reads {} of weights a token: {:.0}% of the {:.1} GB/s that this device can read.",
        Gigabytes(report.weight_bytes_per_token),
        100.0 * report.bandwidth_share,
        report.bandwidth_gb_s,
    )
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
