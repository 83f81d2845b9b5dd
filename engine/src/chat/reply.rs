//! Follows one reply on the engine's thread, and sends its events.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures::channel::mpsc::UnboundedSender;
use inboard_models::ChatFormat;
use inboard_models::text::{Lineage, Piece, ReplyMemory};
use inboard_protocol::{
    AssistantMessage, ChatError, ChatEvent, Finish, FinishReason, ReplyTokens, TokenChoice, TokenLogprobs,
    ToolCall,
};

use super::guide::{Guide, reasoning_end};
use super::reader::Reader;
use crate::{Logprobs, Outcome, Steer};

/// What stays the same throughout a reply.
pub struct Terms {
    pub format: Arc<ChatFormat>,
    /// Unbounded, so that a slow reader never holds up the engine. `max_tokens` bounds what it can hold.
    pub events: UnboundedSender<Result<ChatEvent, ChatError>>,
    pub memory: Option<(Arc<ReplyMemory>, Lineage)>,
    pub ignore_eos: bool,
    pub single_tool_call: bool,
    pub logprobs: bool,
    /// Content that does not start with a call is JSON, in whose strings nothing is a call.
    pub json_content: bool,
}

pub struct Reply {
    terms: Terms,
    reader: Reader,
    guide: Guide,
    message: AssistantMessage,
    /// The turn's tokens from its opening on, while they can stand for `message`.
    turn: Option<Vec<u32>>,
    reasoning_tokens: u64,
    stop_string: Option<String>,
    call_cut_off: bool,
    failure: Option<ChatError>,
}

impl Reply {
    pub fn new(terms: Terms, reader: Reader, guide: Guide, opening: Option<Vec<u32>>) -> Self {
        Self {
            terms,
            reader,
            guide,
            message: AssistantMessage::default(),
            turn: opening,
            reasoning_tokens: 0,
            stop_string: None,
            call_cut_off: false,
            failure: None,
        }
    }

    fn send(&self, event: Result<ChatEvent, ChatError>) {
        // The engine learns from `cancelled` that nobody is listening.
        let _ = self.terms.events.unbounded_send(event);
    }

    fn has_all_calls(&self) -> bool {
        self.terms.single_tool_call && !self.message.tool_calls.is_empty()
    }

    fn publish(&mut self, pieces: Vec<Piece>) {
        for piece in pieces {
            let event = match piece {
                _ if self.stop_string.is_some() => continue,
                _ if self.has_all_calls() => {
                    self.turn = None;
                    continue;
                }
                Piece::Reasoning(text) => {
                    self.message.reasoning.push_str(&text);
                    ChatEvent::Reasoning(text)
                }
                Piece::Text(text) => {
                    if self.terms.json_content && self.message.content.is_empty() {
                        self.reader.ignore_calls();
                    }
                    self.message.content.push_str(&text);
                    ChatEvent::Text(text)
                }
                Piece::CallStarted(name) => ChatEvent::ToolCallStarted { name },
                Piece::Call { name, arguments } => {
                    let call = ToolCall { id: format!("call_{:016x}", fastrand::u64(..)), name, arguments };
                    self.message.tool_calls.push(call.clone());
                    ChatEvent::ToolCall(call)
                }
                Piece::CallCutOff => {
                    self.call_cut_off = true;
                    continue;
                }
                Piece::Stopped(stop) => {
                    (self.stop_string, self.turn) = (Some(stop), None);
                    continue;
                }
            };
            self.send(Ok(event));
        }
    }

    /// A forced token has no measured probability; it was certain.
    fn publish_logprobs(&self, token: u32, logprobs: Option<Logprobs>) {
        let Logprobs { chosen, top } = logprobs.unwrap_or(Logprobs { chosen: 0.0, top: Vec::new() });
        let choice = |(id, logprob)| TokenChoice {
            id,
            bytes: self.terms.format.tokenizer().bytes(id).to_vec(),
            logprob,
        };
        let top = top.into_iter().map(choice).collect();
        self.send(Ok(ChatEvent::Logprobs(TokenLogprobs { chosen: choice((token, chosen)), top })));
    }

    fn conclude(&mut self, outcome: Outcome) -> Finish {
        if let Some(turn) = self.turn.as_mut().filter(|_| self.reader.place(false).in_reasoning) {
            turn.extend(reasoning_end(&self.terms.format));
        }
        let pieces = self.reader.finish(!outcome.out_of_tokens);
        self.publish(pieces);
        // A client never saw the call that was cut off, so what it replays does not stand for these tokens.
        if let (Some((memory, lineage)), Some(turn), false) =
            (&self.terms.memory, &self.turn, self.call_cut_off)
        {
            memory.remember(*lineage, &self.message, turn);
        }
        Finish {
            reason: match self.stop_string.take() {
                Some(stop) => FinishReason::StopString(stop),
                None if outcome.out_of_tokens || self.call_cut_off => FinishReason::Length,
                None if self.message.tool_calls.is_empty() => FinishReason::EndOfTurn,
                None => FinishReason::ToolCalls,
            },
            usage: inboard_protocol::Usage { reasoning_tokens: self.reasoning_tokens, ..outcome.usage },
            timings: outcome.timings,
            tokens: self
                .turn
                .take()
                .map(|ids| ReplyTokens { format: self.terms.format.name().to_owned(), ids }),
        }
    }
}

impl Steer for Reply {
    fn cancelled(&self) -> bool {
        self.terms.events.is_closed()
    }

    fn progress(&mut self, done: usize, cached: usize, total: usize) {
        self.send(Ok(ChatEvent::Prefill { done: done as u32, cached: cached as u32, total: total as u32 }));
    }

    fn forced(&mut self) -> Vec<u32> {
        self.guide.forced()
    }

    fn allows(&mut self, token: u32) -> bool {
        self.guide.allows(token)
    }

    fn mask(&mut self) -> Vec<u32> {
        self.guide.mask()
    }

    fn accept(&mut self, token: u32, logprobs: Option<Logprobs>) -> ControlFlow<()> {
        let is_stop = self.terms.format.stop_tokens().contains(&token);
        if is_stop && !self.terms.ignore_eos {
            return ControlFlow::Break(());
        }
        if self.terms.logprobs {
            self.publish_logprobs(token, logprobs);
        }
        if is_stop {
            self.turn = None;
            return ControlFlow::Continue(());
        }
        if let Some(turn) = &mut self.turn {
            turn.push(token);
        }

        let was_reasoning = self.reader.place(false).in_reasoning;
        let pieces = self.reader.push(token);
        self.publish(pieces);
        let place = self.reader.place(!self.message.content.is_empty());
        self.reasoning_tokens += u64::from(was_reasoning || place.in_reasoning);
        let is_complete = self.guide.accept(token, place).unwrap_or_else(|error| {
            self.failure = Some(ChatError::invalid(
                "response_format",
                format!("the schema is too complex to enforce: {error}"),
            ));
            true
        });
        let is_over =
            is_complete || self.stop_string.is_some() || self.has_all_calls() && !place.in_call_block;
        if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn finish(mut self: Box<Self>, outcome: Result<Outcome, ChatError>) {
        let outcome = self.failure.take().map_or(outcome, Err);
        let last = outcome.map(|outcome| ChatEvent::Finished(self.conclude(outcome)));
        self.send(last);
        self.terms.events.close_channel();
    }
}

/// A stream never just ends: if the engine drops a job without finishing it, the reader is told.
impl Drop for Reply {
    fn drop(&mut self) {
        self.send(Err(ChatError::Failed("the engine stopped before the reply was finished".into())));
    }
}
