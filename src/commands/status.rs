//! `inboard status`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use inboard_protocol::{EngineStatus, printable};
use inboard_server::lend::Greeting;
use indicatif::{HumanBytes, HumanCount, HumanDuration};
use serde_json::json;

use crate::folders::Folders;
use crate::model::resident::{contact, describe_runs, socket};

/// What init scripts and `systemctl status` return for a service that is not running.
const NOT_RUNNING: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, folders: &Folders) -> anyhow::Result<ExitCode> {
    let mut out = std::io::stdout();
    let Some(contact) = contact(&socket(folders)).await? else {
        writeln!(out, "{}", if args.json { r#"{"running":false}"# } else { "No resident is running." })?;
        return Ok(NOT_RUNNING.into());
    };
    let resident = contact.greeting.clone();
    let engine = contact.status().await;
    let memory = resident_memory(resident.pid);
    let report = if args.json {
        let report = json!({
            "running": true, "pid": resident.pid, "version": resident.build.version,
            "uptime_seconds": resident.uptime_seconds, "idle_limit_seconds": resident.idle_limit_seconds,
            "model": resident.model, "sessions": resident.sessions, "host_memory_bytes": memory, "engine": engine,
        });
        format!("{report}\n")
    } else {
        let rows = resident_rows(&resident, memory).into_iter().chain(engine.iter().flat_map(engine_rows));
        rows.map(|(label, text)| format!("{label:<10}{}\n", printable(&text))).collect()
    };
    out.write_all(report.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn resident_memory(pid: u32) -> Option<u64> {
    let pages: u64 =
        std::fs::read_to_string(format!("/proc/{pid}/statm")).ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

fn resident_rows(resident: &Greeting, memory: Option<u64>) -> Vec<(&'static str, String)> {
    let seconds = |count| HumanDuration(Duration::from_secs(count));
    let urls: Vec<_> = resident.apis().map(|api| &*api.url).collect();
    let lifetime = match resident.idle_limit_seconds {
        _ if !urls.is_empty() => format!("serving {}", urls.join(" and ")),
        Some(limit) => format!("leaves after {} idle", seconds(limit)),
        None => "stays until stopped".to_owned(),
    };
    let (pid, version, uptime) = (resident.pid, &resident.build.version, seconds(resident.uptime_seconds));
    let runs = resident.runs();
    let model = match &resident.model {
        Some(info) => format!("{}, context of {} tokens", info.name, HumanCount(info.context_tokens.into())),
        None => format!("loading {}", resident.wish.model.as_deref().unwrap_or("the default model")),
    };
    let mut rows = vec![
        ("Resident", format!("pid {pid}, version {version}, up {uptime}, {lifetime}")),
        ("Model", model),
        ("Sessions", if runs.is_empty() { "none".to_owned() } else { describe_runs(runs) }),
    ];
    rows.extend(memory.map(|bytes| ("Memory", format!("{} of host memory", HumanBytes(bytes)))));
    rows
}

fn engine_rows(engine: &EngineStatus) -> Vec<(&'static str, String)> {
    let EngineStatus { usage, timings, .. } = engine;
    let ratio = |part: u64, whole: f64| if whole > 0.0 { part as f64 / whole } else { 0.0 };
    let percent = |part, whole: u64| 100.0 * ratio(part, whole as f64);
    let devices = engine.devices.iter().map(|device| {
        (
            "Device",
            format!(
                "{}, {} of {}",
                device.name,
                HumanBytes(device.planned_bytes),
                HumanBytes(device.total_bytes)
            ),
        )
    });
    let requests =
        format!("{} running, {} waiting, {} so far", engine.running, engine.waiting, engine.requests);
    let cache = format!(
        "{:.0}% of {} prompt tokens were hits; {} pages in use and {} reusable of {}; {} of checkpoints",
        percent(usage.cached_tokens, usage.prompt_tokens),
        HumanCount(usage.prompt_tokens),
        engine.pages_active,
        engine.pages_cached,
        engine.pages_total,
        HumanBytes(engine.checkpoint_bytes),
    );
    let mut rates = format!(
        "prefill {:.0} and decode {:.1} tokens/s for each request",
        ratio(usage.prompt_tokens.saturating_sub(usage.cached_tokens), timings.prefill_ms / 1e3),
        ratio(usage.completion_tokens, timings.decode_ms / 1e3),
    );
    if usage.drafted_tokens > 0 {
        rates +=
            &format!("; {:.0}% of drafts accepted", percent(usage.accepted_drafts, usage.drafted_tokens));
    }
    devices.chain([("Requests", requests), ("Cache", cache), ("Rates", rates)]).collect()
}
