//! What a decision and each sandbox add to a command, run in an empty workspace.

use std::error::Error;
use std::process::Command;
use std::time::{Duration, Instant};

use inboard_permissions::{Action, Confinement, Decision, Gate, GateConfig, SHELL_TOOL};

const ROUNDS: usize = 51;

fn main() -> Result<(), Box<dyn Error>> {
    let workspace = tempfile::tempdir()?;
    let home = std::env::home_dir().ok_or("there is no home folder")?;
    let gate = Gate::new(GateConfig { workspace: workspace.path().into(), home, ..GateConfig::default() });
    let start = |confinement: &Confinement| -> Result<(), Box<dyn Error>> {
        let mut command = Command::new("true");
        let _guard = confinement.apply(command.current_dir(&workspace))?;
        Ok(command.status().map(drop)?)
    };
    report("start unconfined", || start(&Confinement::none()))?;
    for command in ["df -hT / 2>&1 | head -5", "make"] {
        let action = Action::Shell { command: command.into(), directory: ".".into(), leave_sandbox: false };
        let decide = || match gate.decide(SHELL_TOOL, &action) {
            Decision::Allow(confinement) => Ok(confinement),
            _ => Err(format!("`{command}` has no sandbox here").into()),
        };
        report(&format!("decide `{command}`"), || decide().map(drop))?;
        let confinement = decide()?;
        report(&format!("start in {:?}", confinement.kind()), || start(&confinement))?;
    }
    Ok(())
}

fn report(name: &str, job: impl Fn() -> Result<(), Box<dyn Error>>) -> Result<(), Box<dyn Error>> {
    let time = |_| {
        let started = Instant::now();
        job().map(|()| started.elapsed())
    };
    let mut times: Vec<Duration> = (0..ROUNDS).map(time).collect::<Result<_, _>>()?;
    let first = times[0];
    times.sort();
    println!("{name:<36} first {first:>9.2?}  median {:>9.2?}", times[ROUNDS / 2]);
    Ok(())
}
