//! The points of a session at which hooks run.

use futures::FutureExt;
use inboard_protocol::{Event, NoticeLevel, ToolCall, TurnError};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Agent;
use super::turn::Turn;
use crate::child::Surroundings;
use crate::hooks::{HookEvent, Outcome};
use crate::prompt::reminder;
use crate::tools::ToolOutput;

/// How often in one turn `Stop` hooks may send the model back to work.
const MAX_STOP_BLOCKS: u32 = 8;

/// What hooks have done to a turn so far.
#[derive(Default)]
pub(super) struct Hooked {
    /// Context that the model has yet to be told.
    context: Vec<String>,
    /// Why the turn must end.
    halted: Option<String>,
    stop_blocks: u32,
}

impl Hooked {
    fn absorb(&mut self, outcome: &mut Outcome) {
        self.context.append(&mut outcome.context);
        if outcome.halted {
            self.halted.clone_from(&outcome.blocked);
        }
    }
}

fn with_context(text: String, context: &[String]) -> String {
    context.iter().fold(text, |text, addition| format!("{text}\n\n{}", reminder(addition)))
}

impl Agent {
    /// A sub-agent's tool calls are hooked like its parent's; the other events are the parent's alone.
    async fn fire(
        &self,
        event: HookEvent,
        subject: &str,
        fields: impl FnOnce() -> Value,
        cancel: &CancellationToken,
    ) -> Outcome {
        let (hooks, delegation) = (&self.options.hooks, self.options.delegation.as_ref());
        let about_tool = matches!(event, HookEvent::PreToolUse | HookEvent::PostToolUse);
        if !hooks.watch(event, subject) || (delegation.is_some() && !about_tool) {
            return Outcome::default();
        }
        let mut input = fields();
        {
            let session = delegation.map_or(&self.link, |delegation| &delegation.parent).state();
            input["session_id"] = json!(session.info.session_id);
            input["transcript_path"] = json!(session.transcript_path.to_string_lossy());
            input["cwd"] = json!(session.info.cwd.to_string_lossy());
        }
        input["hook_event_name"] = json!(event.name());
        input["timestamp"] = json!(format!("{:.3}", jiff::Timestamp::now()));
        input["permission_mode"] = json!(self.link.mode().to_string().replace('-', "_"));
        if let Some(delegation) = delegation {
            input["agent_id"] = json!(format!("{}-{}", delegation.role.name, delegation.call_id));
        }
        let place =
            Surroundings { directory: &self.options.settings.cwd, environment: &self.options.environment };
        let mut outcome =
            cancel.run_until_cancelled(hooks.fire(event, subject, input, place)).await.unwrap_or_default();
        for text in outcome.messages.drain(..) {
            self.link.emit(Event::Notice { level: NoticeLevel::Warning, text });
        }
        for text in outcome.context.iter_mut().chain(&mut outcome.blocked) {
            *text = self.fit_result(text);
        }
        outcome
    }

    /// Once the model is known, for a conversation that has started, come back or been summarised.
    pub(super) async fn hook_start(&mut self, turn: &Turn) {
        let Some(source) = self.start_to_hook.take() else { return };
        let model = self.link.status().info.model.map(|model| model.name);
        let fields = || json!({"source": source, "model": model});
        let outcome = self.fire(HookEvent::SessionStart, source, fields, &turn.cancel).await;
        outcome.context.iter().for_each(|text| self.note(text));
    }

    /// Gives the text for the model, with what the hooks add.
    pub(super) async fn hook_prompt(
        &self,
        typed: &str,
        text: String,
        turn: &Turn,
    ) -> Result<String, TurnError> {
        let fields = || json!({"prompt": text, "submitted_prompt": typed});
        let outcome = self.fire(HookEvent::UserPromptSubmit, "", fields, &turn.cancel).await;
        match outcome.blocked {
            _ if turn.cancel.is_cancelled() => Err(TurnError::Cancelled),
            Some(why) => Err(TurnError::Failed(format!("a UserPromptSubmit hook blocked the prompt: {why}"))),
            None => Ok(with_context(text, &outcome.context)),
        }
    }

    /// May change the call's arguments, so the gate must come after this.
    pub(super) async fn hook_call(&self, call: &mut ToolCall, turn: &mut Turn) -> Outcome {
        if let Some(why) = &turn.hooked.halted {
            return Outcome { blocked: Some(why.clone()), ..Outcome::default() };
        }
        let mut outcome = self.fire(HookEvent::PreToolUse, &call.name, || about(call), &turn.cancel).await;
        turn.hooked.absorb(&mut outcome);
        if let Some(arguments) = outcome.updated_input.take().filter(|updated| *updated != call.arguments) {
            let told = self.fit_result(&arguments.to_string());
            turn.hooked
                .context
                .push(format!("A hook changed the arguments of your {} call to {told}", call.name));
            call.arguments = arguments;
        }
        outcome
    }

    pub(super) async fn hook_result(
        &self,
        call: &ToolCall,
        output: &mut ToolOutput,
        duration_ms: u64,
        turn: &mut Turn,
    ) {
        if output.is_error {
            return;
        }
        let fields = || {
            let mut fields = about(call);
            fields["tool_response"] =
                json!({"llmContent": output.text, "returnDisplay": output.display.plain_text()});
            fields["duration_ms"] = json!(duration_ms);
            fields
        };
        let mut outcome = self.fire(HookEvent::PostToolUse, &call.name, fields, &turn.cancel).await;
        let mut additions = std::mem::take(&mut outcome.context);
        turn.hooked.absorb(&mut outcome);
        additions.extend(
            outcome.blocked.map(|why| format!("The call ran, but a PostToolUse hook objects: {why}")),
        );
        output.text = with_context(std::mem::take(&mut output.text), &additions);
    }

    /// After a reply's calls, since nothing may come between their results.
    pub(super) fn heed_hooks(&mut self, turn: &mut Turn) -> Result<(), TurnError> {
        std::mem::take(&mut turn.hooked.context).iter().for_each(|text| self.note(text));
        turn.hooked
            .halted
            .take()
            .map_or(Ok(()), |why| Err(TurnError::Failed(format!("a hook ended the turn: {why}"))))
    }

    /// Whether a hook has sent the model back to work.
    pub(super) async fn hook_stop(&mut self, answer: &str, turn: &mut Turn) -> Result<bool, TurnError> {
        let context = self.link.status().context;
        let fields = || {
            json!({
                "stop_hook_active": turn.hooked.stop_blocks > 0,
                "last_assistant_message": answer,
                "context_usage": context.total as f64 / context.window.max(1) as f64,
                "context_limit": context.window,
                "input_tokens": context.total,
            })
        };
        let Outcome { blocked, halted, .. } = self.fire(HookEvent::Stop, "", fields, &turn.cancel).await;
        let Some(why) = blocked.filter(|_| !halted) else { return Ok(false) };
        if turn.hooked.stop_blocks == MAX_STOP_BLOCKS {
            return Err(TurnError::Failed(format!(
                "a Stop hook still objects after {MAX_STOP_BLOCKS} tries: {why}"
            )));
        }
        turn.hooked.stop_blocks += 1;
        let text = format!("A Stop hook says that the work is not finished: {why}");
        self.note(&text);
        self.link.emit(Event::Notice { level: NoticeLevel::Info, text });
        Ok(true)
    }

    pub(super) async fn hook_end(&self, reason: &str) {
        self.fire(HookEvent::SessionEnd, reason, || json!({"reason": reason}), &CancellationToken::new())
            .await;
    }

    /// The command does not wait for `async` hooks, but the process does.
    pub(super) fn hand_over_hooks(&self) {
        let running = self.options.hooks.background.clone();
        if let Some(afterwards) = self.options.memory.afterwards.as_ref().filter(|_| !running.is_empty()) {
            running.close();
            afterwards(async move { running.wait().await }.boxed());
        }
    }
}

fn about(call: &ToolCall) -> Value {
    json!({"tool_name": call.name, "tool_input": call.arguments, "tool_use_id": call.id})
}
