//! A run without a screen: one prompt, or as many as a program sends.

mod client;
mod printer;
mod producer;
pub mod stdin;

use std::process::ExitCode;

use anyhow::{bail, ensure};
use futures::StreamExt;
use inboard_agent::session::{self, Audience};
use inboard_agent::settings::{Settings, SettingsError};
use inboard_protocol::{ApprovalMode, Event, SessionCommand, SessionHandle, TurnError};

use self::client::Client;
use self::printer::Printer;
use crate::cli::{InputFormat, OutputFormat, RunArgs};
use crate::dual::{Dual, Manner};
use crate::folders::Folders;
use crate::process::{self, Mode, Run};
use crate::{say, setup};

pub const FAILED: u8 = 1;
pub const BAD_SETTINGS: u8 = 52;
const REQUEST_LIMIT: u8 = 53;
const BUDGET_SPENT: u8 = 55;

const NO_PROMPT: &str = "there is no prompt; give one with -p, or pipe it in";

/// Who sends further prompts and answers requests.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Driver {
    Nobody,
    Stdin,
    InputFile,
}

pub fn run(args: RunArgs, folders: &Folders) -> anyhow::Result<ExitCode> {
    ensure!(
        args.api.port.is_none(),
        "--port serves beside the terminal interface; without one, use `inboard serve`"
    );
    let loaded = setup::load_settings(folders, args.policy.trust).and_then(|settings| {
        let format = settings.get("output.format")?;
        Ok((settings, args.output_format.or(format).unwrap_or_default()))
    });
    let (settings, format) = match loaded {
        Ok(loaded) => loaded,
        Err(error) => {
            return Ok(fail(Printer::new(&args, args.output_format.unwrap_or_default()), &error).into());
        }
    };
    let driven = args.input_format == InputFormat::StreamJson;
    if format != OutputFormat::StreamJson {
        ensure!(!driven, "--input-format stream-json needs --output-format stream-json");
        ensure!(
            !args.include_partial_messages,
            "--include-partial-messages needs --output-format stream-json"
        );
    }
    let prompt = if args.session.resume.as_deref() == Some("") {
        ensure!(
            args.prompt().is_none() && !driven,
            "--resume needs an ID here; `inboard --resume` alone lists them"
        );
        Some("/resume".to_owned())
    } else if driven || (args.dual.input_file.is_some() && !args.has_prompt()) {
        args.prompt()
    } else {
        match stdin::prompt(args.prompt()) {
            Ok(None) => bail!(NO_PROMPT),
            Ok(prompt) => prompt,
            Err(error) => {
                let mut printer = Printer::new(&args, format);
                printer.fail(format!("{error:#}"), FAILED);
                return Ok(printer.finish().into());
            }
        }
    };
    if args.debug {
        tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(std::io::stderr).init();
    }
    settings.warnings.iter().for_each(say);

    let mode = if args.model.standalone { Mode::Foreground } else { Mode::Headless };
    Ok(process::run(mode, async |run| {
        let printer = Printer::new(&args, format);
        let dual = Dual::open(&args.dual);
        let driver = match (driven, dual.has_input()) {
            (true, _) => Driver::Stdin,
            (false, true) => Driver::InputFile,
            (false, false) => Driver::Nobody,
        };
        let mut args = args;
        dual.guard(&mut args.policy);
        match start(&args, settings, driver, &run) {
            Ok(session) => show(session, dual, prompt, driver, printer, &run).await,
            Err(error) => fail(printer, &error),
        }
    }))
}

fn start(args: &RunArgs, settings: Settings, driver: Driver, run: &Run) -> anyhow::Result<SessionHandle> {
    let audience = if driver == Driver::Nobody { Audience::Nobody } else { Audience::Program };
    let options = setup::session_options(args, settings, audience, run)?;
    let transcript = setup::open_transcript(&args.session, &options.store)?;
    if options.gate.mode() == ApprovalMode::Yolo
        && !options.settings.env.contains_key("QWEN_CODE_SUPPRESS_YOLO_WARNING")
    {
        say(
            "yolo mode: every command runs unconfined and unasked (QWEN_CODE_SUPPRESS_YOLO_WARNING=1 hides this)",
        );
    }
    Ok(session::start(options, transcript))
}

/// Bad settings give a result like any other failure. A bad argument is only a usage error.
fn fail(mut printer: Printer, error: &anyhow::Error) -> u8 {
    let message = format!("{error:#}");
    if !error.is::<SettingsError>() {
        say(message);
        return FAILED;
    }
    printer.fail(message, BAD_SETTINGS);
    printer.finish()
}

async fn show(
    session: SessionHandle,
    dual: Dual,
    prompt: Option<String>,
    driver: Driver,
    mut printer: Printer,
    run: &Run,
) -> u8 {
    let (driven, prompted) = (driver == Driver::Stdin, prompt.is_some());
    let manner = Manner { watched: driven, starts_busy: prompted, ends_when_idle: prompted && !driven };
    let (SessionHandle { commands, mut events }, quit) = dual.attach(session, manner);
    let mut client = Client::new(commands.clone(), driven);
    prompt.into_iter().for_each(|prompt| client.submit(prompt));
    let cancelled = run.cancelled();
    let mut closing = false;
    loop {
        let done = quit.is_cancelled() || (client.is_done() && driver != Driver::InputFile);
        if !closing && (done || cancelled.is_cancelled() || printer.is_broken()) {
            closing = true;
            commands.send(SessionCommand::Close);
        }
        tokio::select! {
            biased;
            event = events.next() => {
                let Some(event) = event else { break };
                printer.show(&event);
                if driver != Driver::InputFile {
                    printer.print(client.observe(&event.event));
                }
                if let Event::TurnFinished(result) = &event.event {
                    printer.conclude(result, exit_code(result.outcome.as_ref().err(), driven));
                }
            }
            () = cancelled.cancelled(), if !closing => {}
            () = quit.cancelled(), if !closing => {}
            line = client.next_line(), if !closing => printer.print(client.take(line).await),
        }
    }
    if !closing {
        printer.fail("the session ended unexpectedly".into(), FAILED);
    } else if !prompted && driver == Driver::Nobody {
        printer.fail(NO_PROMPT.into(), FAILED);
    }
    printer.finish()
}

fn exit_code(error: Option<&TurnError>, driven: bool) -> u8 {
    match error {
        None => 0,
        // The program asked for that.
        Some(TurnError::Cancelled) if driven => 0,
        Some(TurnError::RequestLimit(_)) => REQUEST_LIMIT,
        Some(TurnError::ToolCallLimit(_) | TurnError::TimeLimit(_)) => BUDGET_SPENT,
        Some(TurnError::Cancelled | TurnError::Model(_) | TurnError::Failed(_)) => FAILED,
    }
}
