//! One session as an editor sees it.

use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandsUpdate, CurrentModeUpdate, PermissionOption, PermissionOptionKind,
    PromptResponse, RequestPermissionOutcome, RequestPermissionRequest, SessionId, SessionMode,
    SessionModeState, SessionNotification, SessionUpdate, StopReason, ToolCallStatus, ToolCallUpdate,
    UsageUpdate,
};
use agent_client_protocol::{Error, ErrorCode};
use futures::StreamExt;
use inboard_protocol::{
    Answer, ApprovalMode, Event, MenuChoice, NoticeLevel, Request, RequestKind, RuleScope, SessionCommand,
    SessionCommands, SessionEvent, SessionHandle, SessionInfo, SlashCommand, TurnError,
};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::{Connection, convert};

pub type PromptResponder = Responder<PromptResponse>;

/// A session that is being shown.
pub struct Open {
    pub commands: SessionCommands,
    /// One for each turn that has yet to finish, in order.
    prompts: mpsc::UnboundedSender<PromptResponder>,
    showing: JoinHandle<()>,
}

/// The editor would go on using this session's id, and later load the wrong conversation.
fn changes_conversation(command: &str) -> bool {
    matches!(SlashCommand::meant_by(command), "clear" | "resume")
}

impl Open {
    pub fn prompt(&self, text: String, responder: PromptResponder) -> Result<(), Error> {
        let command = text.split_whitespace().next().and_then(|word| word.strip_prefix('/'));
        if command.is_some_and(changes_conversation) {
            let advice = "an editor's session is one conversation; start or load another from the editor";
            return responder.respond_with_error(Error::new(ErrorCode::INTERNAL_ERROR, advice));
        }
        match self.prompts.send(responder) {
            Ok(()) => self.commands.send(SessionCommand::Submit(text)),
            Err(unsent) => {
                unsent.0.respond_with_error(Error::new(ErrorCode::INTERNAL_ERROR, "the session has ended"))?
            }
        }
        Ok(())
    }

    pub async fn close(self) {
        self.commands.send(SessionCommand::Close);
        self.showing.await.ok();
    }
}

pub struct View {
    pub id: SessionId,
    connection: Connection,
    session: SessionHandle,
    mode: ApprovalMode,
    commands: Vec<SlashCommand>,
    window: u64,
    /// Editors show messages only within a turn, so these wait for one.
    warnings: Vec<String>,
    in_turn: bool,
}

impl View {
    pub fn new(
        id: SessionId,
        connection: Connection,
        session: SessionHandle,
        mode: ApprovalMode,
        warnings: Vec<String>,
    ) -> Self {
        Self { id, connection, session, mode, commands: Vec::new(), window: 0, warnings, in_turn: false }
    }

    pub fn modes(&self) -> SessionModeState {
        let mode = |mode: ApprovalMode| {
            let (name, description) = match mode {
                ApprovalMode::Plan => ("Plan", "Reads, and changes nothing"),
                ApprovalMode::Default => ("Default", "Asks before edits and commands"),
                ApprovalMode::AutoEdit => ("Auto-edit", "Edits the workspace, and asks before commands"),
                ApprovalMode::Auto => ("Auto", "Edits the workspace, and runs commands in a sandbox"),
                ApprovalMode::Yolo => ("Yolo", "Runs everything unconfined and unasked"),
            };
            SessionMode::new(mode.to_string(), name).description(description)
        };
        SessionModeState::new(self.mode.to_string(), ApprovalMode::ALL.map(mode).into())
    }

    /// If the editor has gone, the end of its input closes the session.
    pub fn send(&self, update: SessionUpdate) {
        self.connection.send_notification(SessionNotification::new(self.id.clone(), update)).ok();
    }

    pub fn spawn(mut self) -> Open {
        let (prompts, mut waiting) = mpsc::unbounded_channel::<PromptResponder>();
        let commands = self.session.commands.clone();
        let showing = tokio::spawn(async move {
            while let Some(event) = self.session.events.next().await {
                if let Some(ending) = self.show(event)
                    && let Ok(responder) = waiting.try_recv()
                {
                    responder.respond_with_result(ending.map(PromptResponse::new)).ok();
                }
            }
            waiting.close();
            while let Some(responder) = waiting.recv().await {
                responder.respond(PromptResponse::new(StopReason::Cancelled)).ok();
            }
        });
        Open { commands, prompts, showing }
    }

    fn say(&self, text: String) {
        self.send(SessionUpdate::AgentMessageChunk(convert::chunk(text)));
    }

    /// Tells how the turn ended, if it has. Of a sub-agent, only the tool calls are shown.
    fn show(
        &mut self,
        SessionEvent { parent_tool_use_id, event }: SessionEvent,
    ) -> Option<Result<StopReason, Error>> {
        match event {
            Event::ToolCall(view) => self.send(SessionUpdate::ToolCall(convert::call(view))),
            Event::ToolStarted { call_id } => {
                self.send(convert::progress(call_id, ToolCallStatus::InProgress, None))
            }
            Event::ToolProgress { call_id, display } => {
                self.send(convert::progress(call_id, ToolCallStatus::InProgress, Some(&display)));
            }
            Event::ToolFinished(result) => {
                convert::plan(&result.display)
                    .filter(|_| parent_tool_use_id.is_none())
                    .into_iter()
                    .for_each(|plan| self.send(plan));
                self.send(convert::progress(
                    result.call_id,
                    convert::status(result.is_error),
                    Some(&result.display),
                ));
            }
            Event::Notice { level: NoticeLevel::Warning, text } => self.warnings.push(text),
            _ if parent_tool_use_id.is_some() => {}
            Event::Info(info) => self.describe(info),
            Event::TurnStarted { .. } => self.in_turn = true,
            Event::Reasoning(text) => self.send(SessionUpdate::AgentThoughtChunk(convert::chunk(text))),
            Event::Text(text) | Event::Report(text) => self.say(text),
            Event::Menu { title, choices } => {
                let line = |MenuChoice { label, detail, command }: &MenuChoice| {
                    format!("\n- `{command}`: {label} {detail}")
                };
                self.say(title + &choices.iter().map(line).collect::<String>());
            }
            Event::ReplyFinished { usage, .. } => {
                let used = usage.prompt_tokens + usage.completion_tokens;
                self.send(SessionUpdate::UsageUpdate(UsageUpdate::new(used, self.window)));
            }
            Event::Asked(request) => {
                let asker = Asker { id: self.id.clone(), connection: self.connection.clone() };
                let (commands, request_id) = (self.session.commands.clone(), request.id.clone());
                tokio::spawn(async move {
                    let answer =
                        asker.ask(request).await.unwrap_or(Answer::Refuse { comment: String::new() });
                    commands.send(SessionCommand::Answer { request_id, answer });
                });
            }
            Event::TurnFinished(result) => {
                self.in_turn = false;
                return Some(match result.outcome {
                    Ok(_) => Ok(StopReason::EndTurn),
                    Err(TurnError::Cancelled) => Ok(StopReason::Cancelled),
                    Err(TurnError::RequestLimit(_)) => Ok(StopReason::MaxTurnRequests),
                    Err(error) => Err(Error::new(ErrorCode::INTERNAL_ERROR, error.to_string())),
                });
            }
            _ => {}
        }
        if self.in_turn {
            std::mem::take(&mut self.warnings)
                .into_iter()
                .for_each(|text| self.say(format!("> Warning: {text}\n\n")));
        }
        None
    }

    fn describe(&mut self, info: SessionInfo) {
        self.window = info.model.map_or(0, |model| model.context_tokens.into());
        if std::mem::replace(&mut self.mode, info.mode) != info.mode {
            self.send(SessionUpdate::CurrentModeUpdate(CurrentModeUpdate::new(info.mode.to_string())));
        }
        if self.commands != info.slash_commands {
            self.commands = info.slash_commands;
            let listed = self
                .commands
                .iter()
                .filter(|command| !changes_conversation(&command.name))
                .map(|command| AvailableCommand::new(&command.name, &command.description));
            self.send(SessionUpdate::AvailableCommandsUpdate(AvailableCommandsUpdate::new(listed.collect())));
        }
    }
}

/// Puts a session's requests to the editor. A permission request is the only kind that all editors show.
struct Asker {
    id: SessionId,
    connection: Connection,
}

impl Asker {
    /// `None` is a refusal.
    async fn ask(&self, Request { call, kind, .. }: Request) -> Option<Answer> {
        let mut call = convert::call(call);
        let once = |name: &str| {
            (PermissionOption::new("proceed_once", name, PermissionOptionKind::AllowOnce), Answer::Allow)
        };
        match kind {
            RequestKind::Approval(approval) => {
                call.content = convert::approval(&approval);
                let always = |id: &'static str, whom: &str, scope| {
                    let name = format!("Always allow {} {whom}", approval.rules.join(", "));
                    (
                        PermissionOption::new(id, name, PermissionOptionKind::AllowAlways),
                        Answer::AllowAlways(scope),
                    )
                };
                let mut choices = vec![once("Allow")];
                if !approval.rules.is_empty() {
                    choices.push(always("proceed_always_project", "in this project", RuleScope::Project));
                    choices.push(always("proceed_always_user", "everywhere", RuleScope::User));
                }
                self.choose(call.into(), choices).await
            }
            RequestKind::Plan(plan) => {
                call.content = vec![plan.into()];
                self.choose(call.into(), vec![once("Carry it out")]).await
            }
            RequestKind::Questions(questions) => {
                let mut replies = Vec::new();
                for question in questions {
                    call.title = question.question;
                    let choices = question.options.into_iter().enumerate().map(|(index, option)| {
                        let id = format!("option_{index}");
                        (
                            PermissionOption::new(id, &option.label, PermissionOptionKind::AllowOnce),
                            option.label,
                        )
                    });
                    replies.push(self.choose(call.clone().into(), choices.collect()).await?);
                }
                Some(Answer::Replies(replies))
            }
        }
    }

    async fn choose<T>(&self, call: ToolCallUpdate, choices: Vec<(PermissionOption, T)>) -> Option<T> {
        let refuse = PermissionOption::new("cancel", "Refuse", PermissionOptionKind::RejectOnce);
        let options = choices.iter().map(|(option, _)| option.clone()).chain([refuse]).collect();
        let request =
            self.connection.send_request(RequestPermissionRequest::new(self.id.clone(), call, options));
        let RequestPermissionOutcome::Selected(chosen) = request.block_task().await.ok()?.outcome else {
            return None;
        };
        choices.into_iter().find(|(option, _)| option.option_id == chosen.option_id).map(|(_, value)| value)
    }
}
