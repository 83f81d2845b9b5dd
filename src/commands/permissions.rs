//! `inboard permissions check`.

use std::io::Write;
use std::process::ExitCode;

use inboard_permissions::{Action, Decision, Effect, Gate, SHELL_TOOL, SandboxKind, Verdict, analyze};
use inboard_protocol::printable;
use serde_json::json;

use crate::cli::PolicyArgs;
use crate::folders::Folders;
use crate::setup::load_settings;

#[derive(clap::Subcommand)]
pub enum Args {
    /// Show what would be decided for a shell command, and why, without running it
    Check(Check),
}

#[derive(clap::Args)]
pub struct Check {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Decide as for a run with -p, where nobody can be asked
    #[arg(short = 'p', long)]
    headless: bool,
    /// The command, best given as one quoted argument
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn run(Args::Check(args): Args, folders: &Folders) -> anyhow::Result<ExitCode> {
    let settings = load_settings(folders, args.policy.trust)?;
    settings.warnings.iter().for_each(|warning| eprintln!("inboard: {}", printable(warning)));
    let gate = Gate::new(settings.gate_config(&args.policy.policy(), args.headless)?);
    let command = script(&args.command);
    let analysis = analyze(&command, &settings.cwd, &folders.home);
    let action = Action::Shell { command, directory: settings.cwd.clone(), leave_sandbox: false };

    let (verdict, reason) = match gate.decide(SHELL_TOOL, &action) {
        Decision::Allow(confinement) => {
            let place = match confinement.kind() {
                SandboxKind::None => "unconfined",
                SandboxKind::ReadOnly => "in the read-only sandbox",
                SandboxKind::Workspace => "in the workspace sandbox",
            };
            let naming: Vec<String> =
                gate.rules_naming(&analysis).iter().map(|rule| format!("the {rule}")).collect();
            let ground = match analysis.effect() {
                _ if !naming.is_empty() => format!("it is allowed by {}", naming.join(" and ")),
                Effect::ReadOnly => "it is proved read-only".to_owned(),
                _ => format!("{} mode and the rules about files permit its effects", gate.mode()),
            };
            (Verdict::Allow, format!("{ground}; it runs {place}"))
        }
        Decision::Ask(question) => (Verdict::Ask, question.reason),
        Decision::Deny(refusal) => (Verdict::Deny, refusal.to_string()),
    };
    let report = if args.json {
        let writes: Vec<_> = analysis.writes().into_iter().map(|path| path.to_string_lossy()).collect();
        let report = json!({
            "decision": verdict.to_string(), "effect": analysis.effect(), "writes": writes,
            "unknown_writes": analysis.has_unknown_writes(), "reason": reason,
        });
        report.to_string()
    } else {
        let effects: String = analysis.describe().iter().map(|effect| format!("\n- {effect}")).collect();
        printable(&format!("{verdict}\n{reason}{effects}")).into_owned()
    };
    writeln!(std::io::stdout(), "{report}")?;
    Ok(ExitCode::SUCCESS)
}

/// Several arguments are joined, and one with spaces stays one word.
fn script(arguments: &[String]) -> String {
    let word = |argument: &String| {
        let was_quoted =
            arguments.len() > 1 && (argument.is_empty() || argument.contains(char::is_whitespace));
        if was_quoted { format!("'{}'", argument.replace('\'', r"'\''")) } else { argument.clone() }
    };
    arguments.iter().map(word).collect::<Vec<_>>().join(" ")
}
