//! The state that a running turn shares with its tools and with the commands that arrive meanwhile.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::channel::{mpsc, oneshot};
use inboard_permissions::{Gate, Origin, Rule, Verdict};
use inboard_protocol::{
    Answer, ApprovalMode, CallView, ChatError, ChatModel, ContextUsage, Event, ModelInfo, NoticeLevel,
    Request, RequestKind, RuleScope, SessionEvent, SessionInfo, SessionStatus, Stats, Usage,
};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{OpenModel, SessionOptions, extending};
use crate::mcp::Visible;
use crate::rewind::Recorder;
use crate::settings::Settings;
use crate::shell::Shell;

pub struct Link {
    events: mpsc::UnboundedSender<SessionEvent>,
    gate: Arc<Gate>,
    open_model: OpenModel,
    state: Mutex<State>,
    pub(super) recorder: Recorder,
    pub(super) mcp: Visible,
}

pub(super) struct State {
    pub info: SessionInfo,
    pub context: ContextUsage,
    pub turn_stats: Stats,
    /// What sub-agents have spent in this turn.
    pub delegated_usage: Usage,
    /// Empty when nothing is recorded.
    pub transcript_path: PathBuf,
    pub steering: Vec<String>,
    /// Set by a valid `structured_output` call.
    pub structured: Option<Value>,
    pub shell: Option<Arc<Shell>>,
    /// Where an approved plan leads.
    pub mode_before_plan: ApprovalMode,
    stats: Stats,
    mode_chosen: bool,
    model: Option<Arc<dyn ChatModel>>,
    requests: HashMap<String, oneshot::Sender<Answer>>,
    warned: HashSet<String>,
}

impl Link {
    pub(super) fn new(options: &SessionOptions, events: mpsc::UnboundedSender<SessionEvent>) -> Self {
        let info = SessionInfo {
            session_id: String::new(),
            cwd: options.settings.cwd.clone(),
            model: None,
            mode: options.gate.mode(),
            effort: options.effort,
            tools: Vec::new(),
            slash_commands: extending::slash_commands(&options.library),
            mcp_servers: Vec::new(),
            agents: options.library.roles.keys().cloned().collect(),
        };
        let state = State {
            info,
            context: ContextUsage::default(),
            turn_stats: Stats::default(),
            delegated_usage: Usage::default(),
            transcript_path: PathBuf::new(),
            steering: Vec::new(),
            structured: None,
            shell: None,
            mode_before_plan: ApprovalMode::Default,
            stats: Stats::default(),
            mode_chosen: options.mode_chosen,
            model: None,
            requests: HashMap::new(),
            warned: HashSet::new(),
        };
        Self {
            events,
            gate: options.gate.clone(),
            open_model: options.model.clone(),
            state: Mutex::new(state),
            recorder: options.recorder(),
            mcp: options.start_mcp(),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn emit(&self, event: Event) {
        self.forward(SessionEvent { parent_tool_use_id: None, event });
    }

    pub(super) fn forward(&self, event: SessionEvent) {
        self.events.unbounded_send(event).ok();
    }

    /// Ends the events, however many tools still hold this link.
    pub(super) fn close(&self) {
        self.events.close_channel();
    }

    /// Says each thing once.
    pub fn warn(&self, text: String) {
        if self.state().warned.insert(text.clone()) {
            self.emit(Event::Notice { level: NoticeLevel::Warning, text });
        }
    }

    pub fn update_info(&self, change: impl FnOnce(&mut SessionInfo)) {
        let mut state = self.state();
        let before = state.info.clone();
        change(&mut state.info);
        if state.info != before {
            self.emit(Event::Info(state.info.clone()));
        }
    }

    /// Counts towards both the turn and the session.
    pub fn count(&self, add: impl Fn(&mut Stats)) {
        let mut state = self.state();
        add(&mut state.turn_stats);
        add(&mut state.stats);
    }

    pub fn status(&self) -> SessionStatus {
        let state = self.state();
        let window = state.info.model.as_ref().map_or(0, |model| model.context_tokens.into());
        SessionStatus {
            info: state.info.clone(),
            context: ContextUsage { window, ..state.context },
            stats: state.stats.clone(),
        }
    }

    pub fn mode(&self) -> ApprovalMode {
        self.gate.mode()
    }

    pub fn set_mode(&self, mode: ApprovalMode) {
        {
            let mut state = self.state();
            state.mode_chosen = true;
            if self.mode() != ApprovalMode::Plan {
                state.mode_before_plan = self.mode();
            }
        }
        self.gate.set_mode(mode);
        self.update_info(|info| info.mode = self.mode());
    }

    /// Waits until the model is ready.
    pub async fn model(&self) -> Result<(Arc<dyn ChatModel>, ModelInfo), ChatError> {
        let model = match &mut self.state().model {
            Some(model) => model.clone(),
            empty => empty.insert((self.open_model)(None)?).clone(),
        };
        let info = model.info().await?;
        if info.small && !self.state().mode_chosen {
            self.set_mode(ApprovalMode::Default);
        }
        // Another model may have been chosen in the meantime.
        if self.state().model.as_ref().is_some_and(|current| Arc::ptr_eq(current, &model)) {
            self.update_info(|session| session.model = Some(info.clone()));
        }
        Ok((model, info))
    }

    pub(super) fn set_model(&self, name: &str) -> Result<(), ChatError> {
        self.state().model = Some((self.open_model)(Some(name))?);
        Ok(())
    }

    /// Puts a request to whoever watches. A cancellation counts as a refusal.
    pub async fn ask(&self, call: CallView, kind: RequestKind, cancel: &CancellationToken) -> Answer {
        let id = Uuid::new_v4().to_string();
        let (sender, receiver) = oneshot::channel();
        self.state().requests.insert(id.clone(), sender);
        self.emit(Event::Asked(Request { id: id.clone(), call, kind }));
        let answer = cancel.run_until_cancelled(receiver).await.and_then(Result::ok);
        let answer = answer.unwrap_or(Answer::Refuse { comment: String::new() });
        self.state().requests.remove(&id);
        self.emit(Event::Answered { request_id: id, answer: answer.clone() });
        answer
    }

    /// Acts on an "always" answer.
    pub(crate) fn allow_always(&self, settings: &Settings, rules: &[String], scope: RuleScope) {
        for text in rules {
            let allow = || -> Result<(), Box<dyn std::error::Error>> {
                self.gate.add_rule(Rule::parse(Verdict::Allow, text, Origin::Session)?);
                Ok(settings.save_approval(scope, text)?)
            };
            if let Err(error) = allow() {
                self.warn(format!("the rule {text} was not saved: {error}"));
            }
        }
    }

    pub(super) fn answer(&self, request_id: &str, answer: Answer) {
        if let Some(waiting) = self.state().requests.remove(request_id) {
            waiting.send(answer).ok();
        }
    }
}
