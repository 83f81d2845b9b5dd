//! The calls of one reply. Those that only read run together, each as soon as it is whole; any
//! other waits for the reply and for the calls before it, and runs alone.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use inboard_permissions::{Action, Confinement, Decision, Gate, Question, analyze};
use inboard_protocol::{
    Answer, Approval, CallView, Denial, Event, RequestKind, ToolCall, ToolDisplay, ToolKind, ToolResult,
    ToolStats, TurnError,
};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use uuid::Uuid;

use super::Agent;
use super::turn::Turn;
use crate::hooks::{HookEvent, Permission};
use crate::prompt::reminder;
use crate::rewind::Writes;
use crate::settings::Settings;
use crate::tools::{PreparedCall, Registry, RunContext, ToolError, ToolOutput};
use crate::transcript::{Entry, Record};
use crate::{mcp, subagents};

const MAX_AT_ONCE: usize = 16;
/// Ends a runaway turn when the user has set no limit.
const DEFAULT_CALL_LIMIT: u32 = 1000;

#[derive(Default)]
pub(super) struct Calls {
    running: JoinSet<Done>,
    waiting: VecDeque<ToolCall>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Consent {
    /// The call never reached the gate.
    NotReached,
    /// Nor did this one, which named no tool or had the wrong arguments.
    Malformed,
    Automatic,
    Approved,
    /// Approved with other arguments.
    Changed,
    Refused,
    /// The user typed it.
    Own,
}

struct Done {
    call: ToolCall,
    output: ToolOutput,
    consent: Consent,
    /// The file that it read or changed.
    file: Option<PathBuf>,
    duration_ms: u64,
}

impl Done {
    fn unrun(call: ToolCall, consent: Consent, why: impl ToString) -> Self {
        Self { call, output: ToolOutput::error(why.to_string()), consent, file: None, duration_ms: 0 }
    }
}

fn view(call: &ToolCall, prepared: Option<&PreparedCall>) -> CallView {
    // An edit cannot be prepared while an earlier call has yet to make its file.
    let guess = || match call.arguments["file_path"].as_str() {
        Some(path) if call.name == "read_file" => (ToolKind::Read, path.to_owned()),
        Some(path) => (ToolKind::Edit, path.to_owned()),
        None => (ToolKind::Other, call.arguments["command"].as_str().unwrap_or_default().to_owned()),
    };
    let (kind, title) = prepared.map_or_else(guess, |prepared| (prepared.kind, prepared.title.clone()));
    CallView { call: call.clone(), kind, title }
}

/// A hook's `allow` does what an allow rule would: what no rule could grant still needs the user.
fn with_hooks(gate: &Gate, tool: &str, action: &Action, hooks_say: &Permission) -> Decision {
    match (gate.decide(tool, action), hooks_say) {
        (Decision::Ask(question), Permission::Allow) if !question.always.is_empty() => {
            Decision::Allow(gate.unconfined(action))
        }
        (Decision::Allow(_), Permission::Ask(why)) => Decision::Ask(Question {
            reason: format!("a hook asks first: {why}"),
            effects: Vec::new(),
            always: Vec::new(),
        }),
        (decision, _) => decision,
    }
}

impl Agent {
    /// Takes a call while the model is still writing.
    pub(super) fn receive_call(&self, call: ToolCall, calls: &mut Calls, turn: &mut Turn) {
        let call = mcp::unwrap_call(call);
        let prepared = self.prepare(&self.tools.offered, &call).ok();
        self.link.emit(Event::ToolCall(view(&call, prepared.as_ref())));
        if let Some(prepared) = prepared
            && calls.waiting.is_empty()
            && !self.options.hooks.watch(HookEvent::PreToolUse, &call.name)
            && calls.running.len() < MAX_AT_ONCE
            && turn.tool_calls < self.call_limit()
            && self.options.gate.is_read_only(&prepared.action)
            && let Decision::Allow(confinement) = self.options.gate.decide(&call.name, &prepared.action)
        {
            turn.tool_calls += 1;
            calls.running.spawn(self.launch(call, prepared, confinement, Consent::Automatic, turn));
        } else {
            calls.waiting.push_back(call);
        }
    }

    /// Gives every call a result, whatever happens to the turn.
    pub(super) async fn run_calls(&mut self, mut calls: Calls, turn: &mut Turn) -> Result<(), TurnError> {
        let mut outcome = Ok(());
        while let Some(mut call) = calls.waiting.pop_front() {
            let hooked = self.hook_call(&mut call, turn).await;
            let only_reads = |prepared: PreparedCall| self.options.gate.is_read_only(&prepared.action);
            let alongside = call.name == subagents::TOOL
                || self.prepare(&self.tools.offered, &call).is_ok_and(only_reads);
            self.wait_until(if alongside { MAX_AT_ONCE - 1 } else { 0 }, &mut calls, turn).await;
            if turn.cancel.is_cancelled() {
                self.finish(Done::unrun(call, Consent::NotReached, "Not run: the turn ended first."), turn);
            } else if turn.tool_calls >= self.call_limit() {
                outcome = Err(TurnError::ToolCallLimit(self.call_limit()));
                self.finish(
                    Done::unrun(call, Consent::NotReached, "Not run: the limit on tool calls is reached."),
                    turn,
                );
            } else if let Some(why) = hooked.blocked {
                turn.tool_calls += 1;
                let reason = format!("Refused by a hook: {why}");
                turn.denials.push(Denial { call: call.clone(), reason: reason.clone() });
                self.finish(Done::unrun(call, Consent::Refused, reason), turn);
            } else {
                turn.tool_calls += 1;
                match self.admit(&self.tools.offered, &call, &hooked.permission, turn).await {
                    Ok((prepared, confinement, consent)) => {
                        calls.running.spawn(self.launch(call, prepared, confinement, consent, turn));
                        if !alongside || consent == Consent::Changed {
                            self.wait_until(0, &mut calls, turn).await;
                        }
                    }
                    Err((consent, why)) => self.finish(Done::unrun(call, consent, why), turn),
                }
            }
        }
        self.wait_until(0, &mut calls, turn).await;
        if turn.cancel.is_cancelled() {
            return Err(TurnError::Cancelled);
        }
        outcome.and(turn.repeats.check())
    }

    fn call_limit(&self) -> u32 {
        self.options.limits.tool_calls.unwrap_or(DEFAULT_CALL_LIMIT)
    }

    fn prepare(&self, tools: &Registry, call: &ToolCall) -> Result<PreparedCall, ToolError> {
        if !self.options.permits(&call.name) {
            Err(ToolError::NotPermitted(call.name.clone()))
        } else if call.name.starts_with(mcp::PREFIX) {
            self.link.mcp.mcp.prepare(&call.name, call.arguments.clone())
        } else {
            tools.prepare(&call.name, call.arguments.clone())
        }
    }

    async fn wait_until(&mut self, still_running: usize, calls: &mut Calls, turn: &mut Turn) {
        while calls.running.len() > still_running {
            if let Some(Ok(mut done)) = calls.running.join_next().await {
                self.hook_result(&done.call, &mut done.output, done.duration_ms, turn).await;
                self.finish(done, turn);
            }
        }
    }

    /// Puts a call before the gate and, if need be, before the user.
    async fn admit(
        &self,
        tools: &Registry,
        call: &ToolCall,
        hooks_say: &Permission,
        turn: &mut Turn,
    ) -> Result<(PreparedCall, Confinement, Consent), (Consent, String)> {
        let mut judge = |call: &ToolCall| {
            let mut deny = |reason: String| {
                turn.denials.push(Denial { call: call.clone(), reason: reason.clone() });
                (Consent::Refused, reason)
            };
            // A tool that a rule hides is refused by that rule, rather than unknown.
            let hidden = self.options.gate.hides(&call.name);
            let prepared = self.prepare(if hidden { &self.tools.built_in } else { tools }, call);
            let prepared = prepared.map_err(|error| {
                let malformed = matches!(error, ToolError::UnknownTool { .. } | ToolError::Arguments(_));
                (if malformed { Consent::Malformed } else { Consent::NotReached }, error.to_string())
            })?;
            match with_hooks(&self.options.gate, &call.name, &prepared.action, hooks_say) {
                Decision::Deny(refusal) => Err(deny(refusal.to_string())),
                Decision::Ask(question) if !self.options.attended() => {
                    Err(deny(format!("Refused, because nobody can be asked: {}", question.reason)))
                }
                Decision::Ask(question) => Ok((prepared, Err(question))),
                Decision::Allow(confinement) => Ok((prepared, Ok(confinement))),
            }
        };
        let (prepared, Question { reason, effects, always }) = match judge(call)? {
            (prepared, Ok(confinement)) => return Ok((prepared, confinement, Consent::Automatic)),
            (prepared, Err(question)) => (prepared, question),
        };
        let approval = Approval { reason, diff: prepared.preview.clone(), effects, rules: always.clone() };
        match self.link.ask(view(call, Some(&prepared)), RequestKind::Approval(approval), &turn.cancel).await
        {
            Answer::Refuse { comment } => {
                return Err((Consent::Refused, super::asking::refusal("call", &comment)));
            }
            Answer::AllowChanged(arguments) if arguments != call.arguments => {
                let (changed, _) = judge(&ToolCall { arguments, ..call.clone() })?;
                let confinement = self.options.gate.unconfined(&changed.action);
                return Ok((changed, confinement, Consent::Changed));
            }
            Answer::AllowAlways(scope) => self.link.allow_always(&self.options.settings, &always, scope),
            Answer::AllowInMode(mode) => self.link.set_mode(mode),
            Answer::Allow | Answer::AllowChanged(_) | Answer::Replies(_) => {}
        }
        let confinement = self.options.gate.unconfined(&prepared.action);
        Ok((prepared, confinement, Consent::Approved))
    }

    fn run_context(&self, tool: &str, action: &Action, confinement: Confinement, turn: &Turn) -> RunContext {
        let mut filter = self.options.gate.read_filter(tool);
        if let Action::Read { path } = action {
            filter = filter.starting_at(path);
        }
        RunContext {
            call_id: String::new(),
            cancel: turn.cancel.child_token(),
            confinement,
            readable: Arc::new(move |path, is_symlink| filter.allows_entry(path, is_symlink)),
            progress: Arc::new(|_| ()),
        }
    }

    fn launch(
        &self,
        call: ToolCall,
        prepared: PreparedCall,
        confinement: Confinement,
        consent: Consent,
        turn: &Turn,
    ) -> impl Future<Output = Done> + use<> {
        self.link.emit(Event::ToolStarted { call_id: call.id.clone() });
        let (link, call_id) = (self.link.clone(), call.id.clone());
        let progress = move |display| link.emit(Event::ToolProgress { call_id: call_id.clone(), display });
        let context = RunContext {
            call_id: call.id.clone(),
            progress: Arc::new(progress),
            ..self.run_context(&call.name, &prepared.action, confinement, turn)
        };
        let file = match &prepared.action {
            Action::Read { path } | Action::Edit { path } => Some(path.clone()),
            _ => None,
        };
        let Settings { cwd, folders, .. } = &*self.options.settings;
        let writes = match &prepared.action {
            Action::Edit { path } => Some(Writes::File(path.clone())),
            action if self.options.gate.is_read_only(action) => None,
            Action::Internal { .. } => None,
            Action::Shell { command, directory, .. } => {
                Some(Writes::of_command(&analyze(command, directory, &folders.home), cwd))
            }
            _ => Some(Writes::Unknown(Vec::new())),
        };
        // What the user runs with `!` is their own change.
        let (writes, link) = (writes.filter(|_| consent != Consent::Own), self.link.clone());
        async move {
            let cancel = context.cancel.clone();
            if let Some(writes) = writes.clone()
                && let Some(Err(error)) =
                    context.cancel.run_until_cancelled(link.recorder.before_write(writes)).await
            {
                link.warn(error.to_string());
            }
            let (started, title) = (Instant::now(), prepared.title.clone());
            let output = AssertUnwindSafe(prepared.run(context)).catch_unwind().await;
            if let Some(writes) = writes {
                cancel.run_until_cancelled(link.recorder.after_write(writes)).await;
            }
            let mut output =
                output.unwrap_or_else(|_| ToolOutput::error("The tool failed because of a bug."));
            if consent == Consent::Changed {
                output.text = format!("The user changed this call ({title}) before it ran.\n{}", output.text);
            }
            Done { call, output, consent, file, duration_ms: started.elapsed().as_millis() as u64 }
        }
    }

    fn finish(&mut self, done: Done, turn: &mut Turn) {
        let Done { call, output: ToolOutput { mut text, display, is_error }, consent, file, duration_ms } =
            done;
        let mut reminders = Vec::from_iter(turn.repeats.observe(&call, &text));
        text = self.fit_result(&text);
        reminders.extend(file.map(|file| self.new_rules_for(&file)).unwrap_or_default());
        for addition in reminders {
            text = format!("{text}\n\n{}", reminder(&addition));
        }
        self.record(Record::Entry(Entry::ToolResult {
            call_id: call.id.clone(),
            content: text.clone(),
            is_error,
        }));
        self.link.count(|stats| {
            *stats.tools.entry(call.name.clone()).or_default() += ToolStats {
                succeeded: (!is_error).into(),
                failed: is_error.into(),
                malformed: (consent == Consent::Malformed).into(),
                duration_ms,
                automatic: (consent == Consent::Automatic).into(),
                approved: (consent == Consent::Approved).into(),
                changed: (consent == Consent::Changed).into(),
                refused: (consent == Consent::Refused).into(),
            };
            if let ToolDisplay::Diff(diff) = &display {
                stats.lines_added += u64::from(diff.added);
                stats.lines_removed += u64::from(diff.removed);
            }
        });
        self.link.emit(Event::ToolFinished(ToolResult {
            call_id: call.id,
            text,
            display,
            is_error,
            duration_ms,
        }));
    }

    /// After a crash, the last reply may have calls that nothing answers.
    pub(super) fn close_unanswered_calls(&mut self) {
        for call in self.transcript.unanswered() {
            let content =
                "The session ended before this call returned. It may or may not have taken effect.".into();
            self.record(Record::Entry(Entry::ToolResult { call_id: call.id, content, is_error: true }));
        }
    }

    /// Runs a built-in tool for the program's own ends, if the gate allows that without asking.
    pub(super) async fn run_quietly(
        &self,
        tool: &str,
        arguments: Value,
        turn: &Turn,
    ) -> Result<String, String> {
        let prepared = self.tools.built_in.prepare(tool, arguments).map_err(|error| error.to_string())?;
        let confinement = match self.options.gate.decide(tool, &prepared.action) {
            Decision::Allow(confinement) => confinement,
            Decision::Ask(question) => return Err(question.reason),
            Decision::Deny(refusal) => return Err(refusal.to_string()),
        };
        let context = self.run_context(tool, &prepared.action, confinement, turn);
        let output = prepared.run(context).await;
        if output.is_error { Err(output.text) } else { Ok(output.text) }
    }

    /// Runs a built-in tool for a custom command, asking the user if the gate wants that.
    pub(super) async fn run_gated(
        &self,
        tool: &str,
        arguments: Value,
        turn: &mut Turn,
    ) -> Result<ToolOutput, String> {
        let call =
            ToolCall { id: format!("command_{}", Uuid::new_v4().simple()), name: tool.into(), arguments };
        let admitted = self.admit(&self.tools.built_in, &call, &Permission::Unsaid, turn).await;
        let (prepared, confinement, _) = admitted.map_err(|(_, why)| why)?;
        let context = self.run_context(tool, &prepared.action, confinement, turn);
        Ok(prepared.run(context).await)
    }

    /// The gate is for the model; what users type runs as it would in their own shell.
    pub(super) async fn run_users_command(
        &mut self,
        command: String,
        turn: &Turn,
    ) -> Result<String, TurnError> {
        let id = format!("user_{}", Uuid::new_v4().simple());
        let call = ToolCall {
            id,
            name: "run_shell_command".into(),
            arguments: json!({"command": command, "timeout": u32::MAX}),
        };
        let prepared = self.tools.built_in.prepare(&call.name, call.arguments.clone());
        let prepared = prepared.map_err(|error| TurnError::Failed(error.to_string()))?;
        self.link.emit(Event::ToolCall(view(&call, Some(&prepared))));
        let Done { call, output: ToolOutput { text, display, is_error }, duration_ms, .. } =
            self.launch(call, prepared, Confinement::none(), Consent::Own, turn).await;
        // Not a reminder: the output is data, and must not speak with the program's voice.
        let content = format!(
            "I ran this command myself:\n{command}\n\nIts output, as a JSON string:\n{}",
            json!(self.fit_result(&text))
        );
        self.record(Record::Entry(Entry::Note { content }));
        self.link.emit(Event::ToolFinished(ToolResult {
            call_id: call.id,
            text: text.clone(),
            display,
            is_error,
            duration_ms,
        }));
        Ok(text)
    }
}
