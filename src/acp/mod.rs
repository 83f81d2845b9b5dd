//! The Agent Client Protocol, by which editors drive sessions.

mod convert;
mod view;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, CancelNotification, Implementation, InitializeRequest, InitializeResponse,
    LoadSessionRequest, LoadSessionResponse, McpCapabilities, McpServer, NewSessionRequest,
    NewSessionResponse, PromptCapabilities, PromptRequest, SessionId, SetSessionModeRequest,
    SetSessionModeResponse,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{
    Agent, Client, Error, ErrorCode, Lines, on_receive_notification, on_receive_request,
};
use anyhow::ensure;
use futures::TryStreamExt;
use inboard_agent::session::{self, Audience, OpenModel, SessionOptions};
use inboard_protocol::{ApprovalMode, ChatModel, SessionCommand};
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use self::view::{Open, View};
use crate::cli::RunArgs;
use crate::folders::Folders;
use crate::headless::stdin;
use crate::process::{self, Mode, Run};
use crate::{say, setup};

type Connection = ConnectionTo<Client>;

struct Sessions {
    args: RunArgs,
    folders: Folders,
    run: Run,
    open: Mutex<HashMap<SessionId, Open>>,
    /// One for all sessions, since two copies of a model do not fit.
    model: Arc<Mutex<Option<Arc<dyn ChatModel>>>>,
}

pub fn run(args: RunArgs, folders: Folders) -> anyhow::Result<ExitCode> {
    let mode = if args.model.standalone { Mode::Foreground } else { Mode::Headless };
    Ok(process::run(mode, async |run| {
        let cancelled = run.cancelled();
        let sessions = Sessions { args, folders, run, open: Mutex::default(), model: Arc::default() };
        let served = cancelled.run_until_cancelled(serve(&sessions)).await;
        let open = std::mem::take(&mut *sessions.open());
        futures::future::join_all(open.into_values().map(Open::close)).await;
        served.transpose().inspect_err(|error| say(error)).is_err().into()
    }))
}

async fn serve(sessions: &Sessions) -> Result<(), Error> {
    Agent
        .v1()
        .name("inboard")
        .on_receive_request(
            async |_: InitializeRequest, responder: Responder<InitializeResponse>, _: Connection| {
                responder.respond(introduction())
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: NewSessionRequest,
                   responder: Responder<NewSessionResponse>,
                   connection: Connection| {
                let NewSessionRequest { cwd, additional_directories, mcp_servers, .. } = request;
                let options = sessions.options(&cwd, additional_directories, mcp_servers);
                match options.and_then(|options| start(options, None, connection)) {
                    Ok(view) => {
                        responder.respond(NewSessionResponse::new(view.id.clone()).modes(view.modes()))?;
                        // Only now, so that no update names a session which the editor does not know.
                        sessions.open().insert(view.id.clone(), view.spawn());
                        Ok(())
                    }
                    Err(error) => responder.respond_with_error(failure(&error)),
                }
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: LoadSessionRequest,
                   responder: Responder<LoadSessionResponse>,
                   connection: Connection| {
                responder.respond_with_result(
                    sessions.load(request, connection).await.map_err(|error| failure(&error)),
                )
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: PromptRequest, responder: view::PromptResponder, _: Connection| match sessions
                .open()
                .get(&request.session_id)
            {
                Some(open) => open.prompt(convert::prompt_text(request.prompt), responder),
                None => responder.respond_with_error(unknown(&request.session_id)),
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: SetSessionModeRequest,
                   responder: Responder<SetSessionModeResponse>,
                   _: Connection| {
                let mode = request.mode_id.0.parse::<ApprovalMode>();
                let mode = mode.map_err(|error| Error::new(ErrorCode::INVALID_PARAMS, error.to_string()));
                let sent =
                    mode.and_then(|mode| sessions.send(&request.session_id, SessionCommand::SetMode(mode)));
                responder.respond_with_result(sent.map(|()| SetSessionModeResponse::new()))
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async |cancel: CancelNotification, _: Connection| {
                sessions.send(&cancel.session_id, SessionCommand::Interrupt).ok();
                Ok(())
            },
            on_receive_notification!(),
        )
        .connect_to(standard_streams().map_err(Error::into_internal_error)?)
        .await
}

fn standard_streams() -> io::Result<impl agent_client_protocol::ConnectTo<Agent>> {
    let outgoing = futures::sink::unfold(tokio::io::stdout(), |mut stdout, line: String| async move {
        stdout.write_all((line + "\n").as_bytes()).await?;
        stdout.flush().await.map(|()| stdout)
    });
    let incoming = futures::stream::unfold(stdin::Lines::start()?, |mut lines| async move {
        let line = lines.next().await?.map(|line| String::from_utf8_lossy(&line).trim_end().to_owned());
        Some((line, lines))
    });
    Ok(Lines::new(outgoing, incoming.try_filter(|line| std::future::ready(!line.is_empty()))))
}

fn introduction() -> InitializeResponse {
    let capabilities = AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(PromptCapabilities::new().embedded_context(true))
        .mcp_capabilities(McpCapabilities::new().http(true));
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .agent_info(Implementation::new("inboard", env!("CARGO_PKG_VERSION")).title("Inboard"))
}

fn failure(error: &anyhow::Error) -> Error {
    Error::new(ErrorCode::INTERNAL_ERROR, format!("{error:#}"))
}

fn unknown(id: &SessionId) -> Error {
    Error::new(ErrorCode::INVALID_PARAMS, format!("no session {id} is open"))
}

/// A new session, or an earlier one with its conversation sent to the editor.
fn start(
    options: SessionOptions,
    earlier: Option<SessionId>,
    connection: Connection,
) -> anyhow::Result<View> {
    let transcript = match &earlier {
        Some(id) => options.store.resume(&id.0)?,
        None => options.store.create(Uuid::new_v4())?,
    };
    let id = earlier.unwrap_or_else(|| transcript.id().to_string().into());
    let (past, mode, warnings) = (transcript.past(), options.gate.mode(), options.settings.warnings.clone());
    let view = View::new(id, connection, session::start(options, transcript), mode, warnings);
    past.into_iter().flat_map(convert::past).for_each(|update| view.send(update));
    Ok(view)
}

impl Sessions {
    fn open(&self) -> MutexGuard<'_, HashMap<SessionId, Open>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send(&self, id: &SessionId, command: SessionCommand) -> Result<(), Error> {
        self.open().get(id).map(|open| open.commands.send(command)).ok_or_else(|| unknown(id))
    }

    fn options(
        &self,
        cwd: &Path,
        roots: Vec<PathBuf>,
        servers: Vec<McpServer>,
    ) -> anyhow::Result<SessionOptions> {
        ensure!(cwd.is_absolute() && cwd.is_dir(), "cwd must be the absolute path of a folder, not {cwd:?}");
        let mut args = self.args.clone();
        args.policy.include_directories.extend(roots);
        let settings = setup::load_settings_in(&cwd.canonicalize()?, &self.folders, args.policy.trust)?;
        let mut options = setup::session_options(&args, settings, Audience::Program, &self.run)?;
        options.mcp.add(servers.into_iter().filter_map(convert::server).collect());
        options.model = self.sharing(options.model);
        Ok(options)
    }

    fn sharing(&self, open: OpenModel) -> OpenModel {
        let shared = self.model.clone();
        Arc::new(move |name| match (name, &mut *shared.lock().unwrap_or_else(PoisonError::into_inner)) {
            (Some(_), _) => open(name),
            (None, Some(model)) => Ok(model.clone()),
            (None, empty) => Ok(empty.insert(open(None)?).clone()),
        })
    }

    async fn load(
        &self,
        request: LoadSessionRequest,
        connection: Connection,
    ) -> anyhow::Result<LoadSessionResponse> {
        let options = self.options(&request.cwd, request.additional_directories, request.mcp_servers)?;
        // A transcript has one writer.
        let already_open = self.open().remove(&request.session_id);
        if let Some(open) = already_open {
            open.close().await;
        }
        let view = start(options, Some(request.session_id), connection)?;
        let response = LoadSessionResponse::new().modes(view.modes());
        self.open().insert(view.id.clone(), view.spawn());
        Ok(response)
    }
}
