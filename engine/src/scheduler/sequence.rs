//! A job in progress.

use std::collections::VecDeque;
use std::time::Instant;

use inboard_backend::{Result, STEP_ROWS};
use inboard_protocol::{ChatError, Priority, Timings, Usage};

use crate::engine::Capabilities;
use crate::network::Network;
use crate::sampling::{SamplingState, logprobs};
use crate::speculate::{Draft, Drafters, Offer, Trust};
use crate::{Job, Outcome, Steer};

pub struct Sequence {
    /// The prompt, and the reply so far. The last token has never been read.
    pub tokens: Vec<u32>,
    pub prompt_len: usize,
    pub breakpoints: Vec<usize>,
    pub priority: Priority,
    pub sampling: SamplingState,
    pub steer: Box<dyn Steer>,
    pub usage: Usage,
    drafters: Option<Drafters>,
    longest: usize,
    logprobs: Option<u8>,
    forced: VecDeque<u32>,
    submitted: Instant,
    started: Option<Instant>,
    first_token: Option<Instant>,
}

pub enum Ending {
    Stopped,
    OutOfTokens,
    Failed(ChatError),
}

impl Sequence {
    pub fn new(job: Job, engine: &Capabilities) -> std::result::Result<Self, ChatError> {
        let Job { prompt, breakpoints, sampling, max_tokens, logprobs, priority, steer } = job;
        let (context, vocabulary) = (engine.plan.context, engine.vocabulary);
        if prompt.is_empty() {
            return Err(ChatError::invalid("prompt", "the prompt is empty"));
        }
        if prompt.len() >= context {
            let prompt_tokens = prompt.len().try_into().unwrap_or(u32::MAX);
            return Err(ChatError::ContextLengthExceeded { prompt_tokens, context_tokens: context as u32 });
        }
        if let Some(token) = prompt.iter().find(|&&token| token as usize >= vocabulary) {
            let message = format!("the prompt has token {token}, but the vocabulary has {vocabulary}");
            return Err(ChatError::invalid("prompt", message));
        }
        Ok(Self {
            sampling: SamplingState::new(&sampling, vocabulary)?,
            drafters: engine
                .speculate
                .then(|| Drafters::new(&prompt, engine.plan.drafts, engine.narrow_drafts)),
            longest: context.min(prompt.len().saturating_add(max_tokens.max(1))),
            usage: Usage { prompt_tokens: prompt.len() as u64, ..Usage::default() },
            prompt_len: prompt.len(),
            tokens: prompt,
            breakpoints,
            priority,
            steer,
            logprobs,
            forced: VecDeque::new(),
            submitted: Instant::now(),
            started: None,
            first_token: None,
        })
    }

    /// Notes that the sequence got a slot, with `position` tokens known. A preempted one does so again.
    pub fn start(&mut self, position: usize) {
        if self.started.is_none() {
            self.started = Some(Instant::now());
            self.usage.cached_tokens = position as u64;
        }
        self.report_progress(position);
    }

    pub fn report_progress(&mut self, position: usize) {
        if self.first_token.is_none() {
            let cached = self.usage.cached_tokens as usize;
            self.steer.progress(position.clamp(cached, self.prompt_len), cached, self.prompt_len);
        }
    }

    pub fn trust(&mut self) -> Option<&mut Trust> {
        self.drafters.as_mut()?.trust.as_mut()
    }

    pub fn suits_narrow_drafts(&self) -> bool {
        self.drafters.as_ref().is_none_or(Drafters::suits_narrow_drafts)
    }

    /// Forced tokens are drafts that cannot be wrong.
    pub fn offer(&self) -> (Draft, Offer) {
        let room = (self.longest - self.tokens.len() - 1).min(STEP_ROWS - 1);
        let room = if self.sampling.can_count(STEP_ROWS) { room } else { 0 };
        match &self.drafters {
            Some(drafters) if self.forced.is_empty() => drafters.offer(&self.tokens, room),
            _ => {
                let tokens: Vec<u32> = self.forced.iter().copied().take(room).collect();
                let offer = Offer { chances: vec![1.0; tokens.len()], from_head: false };
                (Draft::Tokens(tokens), offer)
            }
        }
    }

    pub fn is_forced(&self) -> bool {
        !self.forced.is_empty()
    }

    /// Adds the token that follows step row `row`: a forced one, the one `drawn` there, or if the
    /// steer refuses that, one drawn again under its mask.
    pub fn emit(
        &mut self,
        network: &mut Network,
        row: usize,
        drawn: u32,
        head_guess: Option<u32>,
    ) -> Result<Option<Ending>> {
        if self.first_token.is_none() {
            self.report_progress(self.prompt_len);
            self.first_token = Some(Instant::now());
            self.forced = self.steer.forced().into();
        }
        let mut token = self.forced.pop_front().or_else(|| self.steer.allows(drawn).then_some(drawn));
        let mut logits = Vec::new();
        if token.is_none() || self.logprobs.is_some() {
            logits = network.logits(row)?;
            logits.truncate(network.vocabulary);
        }
        if token.is_none() {
            let logits = if self.logprobs.is_some() { logits.clone() } else { std::mem::take(&mut logits) };
            token = self.sampling.draw_masked(logits, &self.steer.mask(), self.tokens.len());
        }
        let Some(token) = token.filter(|&token| (token as usize) < network.vocabulary) else {
            let message = "no token satisfies the request's constraints; loosen its schema";
            return Ok(Some(Ending::Failed(ChatError::Failed(message.to_owned()))));
        };

        self.tokens.push(token);
        self.usage.completion_tokens += 1;
        self.sampling.count(token);
        if let Some(drafters) = &mut self.drafters {
            drafters.observe(&self.tokens, head_guess);
        }
        let logprobs = self.logprobs.map(|alternatives| logprobs(&logits, token, alternatives.into()));
        if self.steer.accept(token, logprobs).is_break() {
            return Ok(Some(Ending::Stopped));
        }
        if self.forced.is_empty() {
            self.forced = self.steer.forced().into();
        }
        Ok((self.tokens.len() == self.longest).then_some(Ending::OutOfTokens))
    }

    pub fn timings(&self) -> Timings {
        let now = Instant::now();
        let (started, first_token) = (self.started.unwrap_or(now), self.first_token.unwrap_or(now));
        let milliseconds = |from: Instant, to: Instant| (to - from).as_secs_f64() * 1e3;
        Timings {
            queue_ms: milliseconds(self.submitted, started),
            prefill_ms: milliseconds(started, first_token),
            decode_ms: milliseconds(first_token, now),
        }
    }

    /// Tells the steer, and returns the tokens.
    pub fn finish(self, ending: Ending) -> Vec<u32> {
        let outcome = Outcome { out_of_tokens: false, usage: self.usage, timings: self.timings() };
        self.steer.finish(match ending {
            Ending::Stopped => Ok(outcome),
            Ending::OutOfTokens => Ok(Outcome { out_of_tokens: true, ..outcome }),
            Ending::Failed(error) => Err(error),
        });
        self.tokens
    }
}
