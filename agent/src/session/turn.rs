//! The loop: ask the model, run its calls, and go round until it answers.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use inboard_protocol::{
    ChatError, ChatModel, Denial, Event, FinishReason, ToolChoice, TurnError, TurnResult,
};
use tokio_util::sync::CancellationToken;

use super::calls::Calls;
use super::conversation::skip_thinking;
use super::hooking::Hooked;
use super::repeats::Repeats;
use super::{Agent, slash, structured};
use crate::transcript::{Entry, Record};

/// How many replies in a row may be cut off before the turn is given up.
const MAX_CUT_OFFS: u32 = 3;
/// How often in a row room is made for a prompt that the model finds too long.
const MAX_REFUSALS: u32 = 3;

const CALL_CUT_OFF: &str =
    "Your reply was cut off inside a tool call, which was not run. Make that call again in smaller pieces.";
const TEXT_CUT_OFF: &str =
    "Your reply was cut off. Continue from exactly where it stopped, repeating nothing.";
const EMPTY: &str = "Your reply had no answer and no tool call. Give one now.";
const UNSTRUCTURED: &str = "Give your final answer by calling structured_output.";

pub(super) enum Job {
    Prompt(String),
    Shell(String),
    Retry,
}

impl Job {
    pub fn label(&self) -> String {
        match self {
            Self::Prompt(text) => text.clone(),
            Self::Shell(command) => format!("!{command}"),
            Self::Retry => String::new(),
        }
    }
}

#[derive(Default)]
pub(super) struct Turn {
    pub cancel: CancellationToken,
    pub requests: u32,
    pub tool_calls: u32,
    pub denials: Vec<Denial>,
    pub repeats: Repeats,
    pub hooked: Hooked,
}

impl Agent {
    pub(super) async fn run_turn(&mut self, job: Job, cancel: CancellationToken) {
        let started = Instant::now();
        self.link.emit(Event::TurnStarted { prompt: job.label() });
        let mut turn = Turn { cancel: cancel.clone(), ..Turn::default() };
        let limit = self.options.limits.time.unwrap_or(Duration::MAX);
        let outcome = {
            let mut work = pin!(self.work(job, &mut turn));
            match tokio::time::timeout(limit, &mut work).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    cancel.cancel();
                    work.await.and(Err(TurnError::Cancelled)).map_err(|_| TurnError::TimeLimit(limit))
                }
            }
        };
        if self.options.parents_recorder.is_none() {
            let link = self.link.clone();
            self.link.recorder.finish_turn(move |error| link.warn(error.to_string())).await;
        }
        let delegated = std::mem::take(&mut self.link.state().delegated_usage);
        if delegated != Default::default() {
            self.record(Record::Usage(delegated));
        }
        self.measure_context();
        let mut state = self.link.state();
        self.link.emit(Event::TurnFinished(Box::new(TurnResult {
            structured: state.structured.take().filter(|_| outcome.is_ok()),
            outcome,
            duration_ms: started.elapsed().as_millis() as u64,
            requests: turn.requests,
            denials: turn.denials,
            stats: std::mem::take(&mut state.turn_stats),
            total_usage: self.transcript.usage(),
        })));
    }

    async fn work(&mut self, job: Job, turn: &mut Turn) -> Result<String, TurnError> {
        self.close_unanswered_calls();
        let prompt = match job {
            Job::Shell(command) => return self.run_users_command(command, turn).await,
            Job::Retry => None,
            Job::Prompt(typed) => match self.slash(&typed, turn).await.map_err(TurnError::Failed)? {
                slash::Outcome::Done(report) => return Ok(report),
                slash::Outcome::Prompt(text) => Some((typed, text)),
            },
        };
        self.refresh_notes();
        if self.options.is_likely_to_write() {
            self.link.recorder.look_ahead();
        }
        let model = self.ready_model(turn).await?;
        self.read_context_files()?;
        self.give_mcp_a_moment(turn).await;
        self.hook_start(turn).await;
        match (prompt, self.transcript.entries().last()) {
            (Some((typed, text)), _) => {
                let text = self.hook_prompt(&typed, text, turn).await?;
                self.add_prompt(typed, text, turn).await;
            }
            (None, None) => return Err(TurnError::Failed("there is nothing to retry".into())),
            (None, Some(Entry::Reply(_))) => self.note("Continue."),
            (None, Some(_)) => {}
        }
        let _running = self.begin_remembered_turn(&model);
        let answer = self.converse(&*model, turn).await;
        if matches!(answer, Ok(_) | Err(TurnError::Failed(_))) {
            self.queue_memory_job(&model);
        }
        self.end_aside();
        answer
    }

    pub(super) async fn ready_model(&mut self, turn: &Turn) -> Result<Arc<dyn ChatModel>, TurnError> {
        let ready = turn.cancel.run_until_cancelled(self.link.model()).await;
        let (model, info) = ready.ok_or(TurnError::Cancelled)??;
        if self.tools.fit(&self.options, &self.link, info.small) {
            self.announce();
        }
        Ok(model)
    }

    async fn converse(&mut self, model: &dyn ChatModel, turn: &mut Turn) -> Result<String, TurnError> {
        // The start of an answer that was cut off.
        let mut answer = String::new();
        let (mut cut_offs, mut was_empty, mut was_unstructured) = (0, false, false);
        let mut refusals = 0;
        loop {
            if let Some(limit) = self.options.limits.requests.filter(|limit| turn.requests >= *limit) {
                return Err(TurnError::RequestLimit(limit));
            }
            self.catch_up(turn).await;
            self.make_room(model, None, turn).await?;
            self.hook_start(turn).await;
            let mut request = self.request();
            if was_empty {
                skip_thinking(&mut request);
            }
            if was_unstructured {
                request.tool_choice = ToolChoice::Named(structured::NAME.into());
            }

            turn.requests += 1;
            let mut calls = Calls::default();
            let reply = self.hear(model, request, &mut calls, turn).await;
            if let Err(TurnError::Model(ChatError::ContextLengthExceeded { prompt_tokens, context_tokens })) =
                reply
                && refusals < MAX_REFUSALS
                && self.make_room(model, Some((prompt_tokens, context_tokens)), turn).await?
            {
                refusals += 1;
                continue;
            }
            refusals = 0;
            if reply.is_err() {
                turn.cancel.cancel();
            }
            let memory_work = self.work_during_calls();
            let ran = self.run_calls(calls, turn).await;
            drop(memory_work);
            let reply = reply?;
            ran?;
            self.heed_hooks(turn)?;
            if let Some(structured) = &self.link.state().structured {
                return Ok(structured.to_string());
            }

            let cut_off = reply.reason == FinishReason::Length;
            cut_offs = if cut_off { cut_offs + 1 } else { 0 };
            if cut_offs > MAX_CUT_OFFS {
                return Err(TurnError::Failed(format!(
                    "the model's reply was cut off {cut_offs} times in a row; raise max_tokens or --context"
                )));
            }
            let empty = !reply.called && !reply.unfinished_call && reply.text.trim().is_empty();
            if reply.unfinished_call || reply.called {
                answer.clear();
                if reply.unfinished_call {
                    self.note(CALL_CUT_OFF);
                }
            } else if empty && answer.is_empty() {
                if was_empty {
                    return Err(TurnError::Failed("the model gave an empty answer twice".into()));
                }
                self.note(EMPTY);
            } else if cut_off {
                answer.push_str(&reply.text);
                self.note(TEXT_CUT_OFF);
            } else if !self.link.state().steering.is_empty() {
                answer.clear();
            } else if self.options.output_schema.is_none() {
                let answer = std::mem::take(&mut answer) + &reply.text;
                if !self.hook_stop(&answer, turn).await? {
                    return Ok(answer);
                }
            } else if std::mem::replace(&mut was_unstructured, true) {
                return Err(TurnError::Failed("the model answered without calling structured_output".into()));
            } else {
                self.note(UNSTRUCTURED);
            }
            was_empty = empty;
        }
    }
}
