//! A run in the terminal interface.

mod trust;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::{env, fs};

use anyhow::{Context, ensure};
use futures::channel::mpsc;
use futures::{FutureExt, StreamExt, stream};
use inboard_agent::session::{self, Audience, SessionOptions};
use inboard_agent::settings::{Settings, SettingsError};
use inboard_protocol::{ChatModel, NoticeLevel, SessionCommand};
use inboard_tui::{Host, HostEvent, Modes, Terminal};

use crate::cli::{InputFormat, RunArgs};
use crate::commands::serve::BesideTerminal;
use crate::dual::{Dual, Manner};
use crate::folders::Folders;
use crate::headless::{BAD_SETTINGS, FAILED};
use crate::process::{self, Mode, Run};
use crate::reporter::Reporter;
use crate::{say, setup};

fn is_present() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

pub fn is_wanted(args: &RunArgs) -> bool {
    let for_a_program = args.output_format.is_some() || args.input_format != InputFormat::Text;
    args.prompt_interactive.is_some() || (is_present() && !args.has_prompt() && !for_a_program)
}

pub fn run(args: RunArgs, folders: &Folders) -> anyhow::Result<ExitCode> {
    ensure!(is_present(), "-i needs a terminal; use -p for a run without one");
    ensure!(
        env::var_os("TERM").is_none_or(|term| term != "dumb"),
        "this terminal cannot move its cursor (TERM=dumb); give a prompt with -p"
    );
    let modes = Modes::save()?;
    let mode = if args.model.standalone { Mode::Foreground } else { Mode::Terminal };
    let job = async |run: Run| match show(args, folders, &run).await {
        Ok(()) => 0,
        Err(error) => {
            say(format_args!("{error:#}"));
            if error.is::<SettingsError>() { BAD_SETTINGS } else { FAILED }
        }
    };
    Ok(process::run_and_tidy(mode, || modes.repair(), job))
}

async fn show(mut args: RunArgs, folders: &Folders, run: &Run) -> anyhow::Result<()> {
    let settings = setup::load_settings(folders, args.policy.trust)?;
    let color = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut terminal = Terminal::open(color).context("cannot use the terminal")?;
    let settled = run.cancelled().run_until_cancelled_owned(trust::settle(&mut terminal, settings)).await;
    let Some(settings) = settled.transpose()?.flatten() else { return Ok(()) };

    let (notices, reports) = mpsc::unbounded();
    run.report_to(Reporter::Interface(notices.clone()));
    for text in settings.warnings.clone() {
        notices.unbounded_send(HostEvent::Notice { level: NoticeLevel::Warning, text }).ok();
    }
    if args.debug {
        log_to_file(folders, run)?;
    }
    let dual = Dual::open(&args.dual.or_settings(&settings)?);
    dual.guard(&mut args.policy);

    let api = BesideTerminal::bind(&args.api, &mut args.model, run).await?;
    let (columns, rows) = inboard_tui::command_size();
    let mut options = setup::session_options(&args, settings, Audience::Person { columns, rows }, run)?;
    let transcript = setup::open_transcript(&args.session, &options.store)?;
    let model = open_early(&mut options);
    if let Some((api, model)) = api.zip(model.clone()) {
        api.serve(model, run);
    }
    let (settings, store) = (options.settings.clone(), options.store.clone());
    let remembered = settings.get("general.chatRecording")?.unwrap_or(true);
    let editor = editor(&settings)?;

    let session = session::start(options, transcript);
    let picker = (args.session.resume.as_deref() == Some("")).then(|| "/resume".to_owned());
    let first = picker.or(args.prompt_interactive).filter(|prompt| !prompt.trim().is_empty());
    let manner = Manner { watched: true, starts_busy: first.is_some(), ends_when_idle: false };
    first.into_iter().for_each(|prompt| session.commands.send(SessionCommand::Submit(prompt)));
    let (session, quit) = dual.attach(session, manner);

    let endings =
        [quit, run.cancelled()].map(|token| token.cancelled_owned().map(|()| HostEvent::Quit).boxed());
    let suspender = run.clone();
    let host = Host {
        home: folders.home.clone(),
        history_file: remembered.then(|| folders.project_data(&settings.cwd).join("history.jsonl")),
        editor,
        model,
        events: stream::select(reports, stream::FuturesUnordered::from_iter(endings)).boxed(),
        suspend: Box::new(move || {
            let run = suspender.clone();
            async move { run.suspend().await }.boxed()
        }),
    };
    let session_id = inboard_tui::run(&mut terminal, session, host).await?;
    drop(terminal);
    if let Some(id) = session_id.and_then(|id| id.parse().ok()).filter(|&id| store.title(id).is_some()) {
        writeln!(io::stdout(), "\nTo go on with this conversation:\n  inboard --resume {id}")?;
    }
    Ok(())
}

/// So that the session, the status line and the API share one model. The session reports a failure.
fn open_early(options: &mut SessionOptions) -> Option<Arc<dyn ChatModel>> {
    let open = options.model.clone();
    let model = open(None).ok()?;
    let shared = model.clone();
    options.model = Arc::new(move |other| if other.is_some() { open(other) } else { Ok(shared.clone()) });
    Some(model)
}

fn editor(settings: &Settings) -> Result<OsString, SettingsError> {
    let variable = |name: &str| settings.env.get(name).filter(|value| !value.is_empty()).cloned();
    // Qwen Code's setting names a product, and one with a window of its own returns at once unless told to wait.
    let preferred = settings.get::<String>("general.preferredEditor")?.and_then(|name| match name.as_str() {
        "" => None,
        "neovim" => Some("nvim".into()),
        "vscode" => Some("code --wait".into()),
        "vscodium" => Some("codium --wait".into()),
        "cursor" | "windsurf" | "zed" | "trae" => Some(format!("{name} --wait")),
        _ => Some(name),
    });
    Ok(preferred.or_else(|| variable("VISUAL")).or_else(|| variable("EDITOR")).unwrap_or("vi".into()).into())
}

/// On stderr it would run through the interface.
fn log_to_file(folders: &Folders, run: &Run) -> anyhow::Result<()> {
    let path = folders.state.join("debug.log");
    let open = || fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
    let file = fs::create_dir_all(&folders.state).and_then(|()| open());
    let file = file.with_context(|| format!("cannot write {}", path.display()))?;
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(Mutex::new(file)).init();
    run.note(&format!("logging to {}", path.display()));
    Ok(())
}
