//! `inboard doctor`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use inboard_agent::session::{Audience, SessionOptions};
use inboard_agent::settings::Policy;
use inboard_engine::{Device, EngineError, Gpu};
use inboard_models::Gigabytes;
use inboard_protocol::{ChatError, printable};

use crate::folders::Folders;

/// What was found, or what the user must mend.
type Finding = Result<String, String>;

pub fn run(folders: &Folders) -> anyhow::Result<ExitCode> {
    let mut healthy = true;
    let mut report = |subject: &str, finding: Finding| {
        healthy &= finding.is_ok();
        let text = finding.unwrap_or_else(|fault| format!("FAILED: {fault}"));
        writeln!(io::stdout(), "{subject:<10}{}", printable(text.trim_end()).replace('\n', "\n          "))
    };
    report("Inboard", Ok(env!("CARGO_PKG_VERSION").to_owned()))?;
    report("Host", host().map_err(|error| error.to_string()))?;
    match inboard_engine::gpus(&Device::Cuda(Vec::new())) {
        Ok(gpus) => {
            for gpu in &gpus {
                report("GPU", Ok(describe(gpu)))?;
                report("Kernels", self_test(gpu, folders).map_err(|error| error.to_string()))?;
            }
        }
        Err(EngineError::NoGpu(why)) => report("GPU", Ok(format!("none, so models run on the CPU: {why}")))?,
        Err(error) => report("GPU", Err(error.to_string()))?,
    }
    report("Sandbox", Ok(inboard_permissions::probe_sandboxes().to_string()))?;
    report("Settings", settings(folders).map_err(|error| format!("{error:#}")))?;
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn settings(folders: &Folders) -> anyhow::Result<String> {
    let settings = crate::setup::load_settings(folders, false)?;
    let survey = inboard_agent::settings::survey(&settings);
    // Reads every key that a session would, so that a wrong value is found here.
    let no_model = Arc::new(|_: Option<&str>| Err(ChatError::Unsupported("doctor loads no model".into())));
    SessionOptions::new(settings, &Policy::default(), Audience::Nobody, no_model)?;
    Ok(survey)
}

fn host() -> Result<String, EngineError> {
    let host = inboard_engine::host()?;
    Ok(format!("{}, {} free of {}", host.name, Gigabytes(host.free_bytes), Gigabytes(host.total_bytes)))
}

fn describe(gpu: &Gpu) -> String {
    let free_bytes = gpu.free_bytes();
    let (free, total) = (Gigabytes(free_bytes), Gigabytes(gpu.total_bytes));
    let users: String =
        gpu.other_users(free_bytes).iter().map(|user| format!("\nalso used by {user}")).collect();
    format!("cuda:{} ({}), {free} free of {total}\n{}{users}", gpu.ordinal, gpu.name, gpu.identity)
}

fn self_test(gpu: &Gpu, folders: &Folders) -> Result<String, EngineError> {
    crate::say("testing the kernels; if the driver must compile them first, that can take a minute or two");
    let started = Instant::now();
    let cases = inboard_engine::self_test(gpu, Some(&folders.cache))?;
    Ok(format!("all {cases} cases agree with the reference ({:.1} s)", started.elapsed().as_secs_f64()))
}
