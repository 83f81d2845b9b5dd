//! Decides which tokens a reply may have next. Reasoning is free but for its budget.

use std::sync::{Arc, LazyLock};

use inboard_models::ChatFormat;
use inboard_models::text::{CALL_OPEN, Reasoning, THINK_CLOSE, THINK_OPEN};
use llguidance::Matcher;

use super::grammar::Grammars;

/// Compiled while the prompt is being read.
pub type PendingGrammar =
    Arc<LazyLock<Option<Arc<Matcher>>, Box<dyn FnOnce() -> Option<Arc<Matcher>> + Send>>>;

/// What the content must be.
pub enum Rule {
    /// A raw completion: any token will do.
    Raw,
    Text,
    /// Text, although the prompt offers tools.
    NoCalls,
    /// Text in which a call follows this grammar once it has opened.
    Calls(PendingGrammar),
    /// All of the content follows this grammar. Unless `exact`, it is dropped if it proves too complex.
    Grammar {
        grammar: Arc<Matcher>,
        exact: bool,
    },
}

/// Where the reply stands after a token.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    pub in_reasoning: bool,
    pub in_call_block: bool,
    pub opened_call_block: Option<&'a str>,
    pub has_content: bool,
    pub inside_character: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The first token may open the reasoning.
    Undecided,
    Reasoning,
    /// The blank line after the reasoning is yet to come.
    AfterReasoning,
    Content,
}

pub struct Guide {
    format: Arc<ChatFormat>,
    rule: Rule,
    stage: Stage,
    matcher: Option<Matcher>,
    /// The call block that is now open has been noticed.
    block_seen: bool,
    has_content: bool,
    inside_character: bool,
    /// Reasoning tokens left.
    budget: Option<u32>,
    /// Forced tokens still to come that are no part of the grammar.
    framing: usize,
    wanted_to_stop: bool,
    think_open: Option<u32>,
    think_close: Option<u32>,
    call_open: Option<u32>,
}

/// What ends a reasoning block that the model did not end itself.
pub fn reasoning_end(format: &ChatFormat) -> Vec<u32> {
    format.tokenizer().encode(&format!("\n{THINK_CLOSE}\n\n")).unwrap_or_default()
}

impl Guide {
    pub fn new(format: Arc<ChatFormat>, rule: Rule, reasoning: Reasoning, budget: Option<u32>) -> Self {
        let [think_open, think_close, call_open] =
            [THINK_OPEN, THINK_CLOSE, CALL_OPEN].map(|tag| format.tokenizer().added_token(tag));
        Self {
            stage: match reasoning {
                Reasoning::Open => Stage::Reasoning,
                Reasoning::Optional => Stage::Undecided,
                Reasoning::Closed => Stage::Content,
            },
            matcher: if let Rule::Grammar { grammar, .. } = &rule {
                Some(grammar.deep_clone())
            } else {
                None
            },
            format,
            rule,
            block_seen: false,
            has_content: false,
            inside_character: false,
            budget,
            framing: 0,
            wanted_to_stop: false,
            think_open,
            think_close,
            call_open,
        }
    }

    pub fn forced(&mut self) -> Vec<u32> {
        let framing = match (self.stage, &mut self.matcher) {
            (Stage::Reasoning, _) if self.budget == Some(0) && !self.inside_character => {
                reasoning_end(&self.format)
            }
            (Stage::AfterReasoning, Some(_)) => self.format.tokenizer().encode("\n\n").unwrap_or_default(),
            (Stage::Content, Some(matcher)) if !matcher.is_stopped() => return matcher.compute_ff_tokens(),
            _ => Vec::new(),
        };
        self.framing = framing.len();
        framing
    }

    pub fn allows(&mut self, token: u32) -> bool {
        self.wanted_to_stop = self.is_stop(token);
        let may_open_reasoning = self.stage == Stage::Undecided && Some(token) == self.think_open;
        let (is_stop, is_permitted) = (self.wanted_to_stop, self.permits(token));
        match self.content_matcher().filter(|_| is_permitted && !may_open_reasoning) {
            Some(matcher) if is_stop => matcher.is_accepting().unwrap_or(true),
            // A matcher that failed allows anything, and `accept` then deals with it.
            Some(matcher) => matcher.validate_tokens(&[token]).map_or(true, |valid| valid == 1),
            None => is_permitted,
        }
    }

    pub fn mask(&mut self) -> Vec<u32> {
        let size = self.format.tokenizer().vocabulary_size() as u32;
        let by_grammar = self
            .content_matcher()
            .and_then(|matcher| Some((matcher.compute_mask().ok()?, matcher.is_accepting().ok()?)));
        let mut words = vec![0; size.div_ceil(32) as usize];
        let mut singles = Vec::from_iter(self.think_open.filter(|_| self.stage == Stage::Undecided));
        match by_grammar {
            Some((mut mask, may_stop)) => {
                // The grammar's own end token, which no model has.
                mask.disallow_token(size);
                words.iter_mut().zip(mask.as_slice()).for_each(|(word, allowed)| *word = *allowed);
                singles.extend(self.format.stop_tokens().iter().filter(|_| may_stop));
            }
            // A model that wants to stop without the answer it owes is done thinking.
            None if self.stage == Stage::Reasoning && self.wanted_to_stop && self.think_close.is_some() => {
                singles.extend(self.think_close)
            }
            None => singles.extend((0..size).filter(|&token| self.permits(token))),
        }
        singles.into_iter().for_each(|token| words[token as usize / 32] |= 1 << (token % 32));
        words
    }

    /// Returns whether the content is complete, so that nothing but a stop token could follow.
    pub fn accept(&mut self, token: u32, place: Place) -> Result<bool, String> {
        (self.has_content, self.inside_character) = (place.has_content, place.inside_character);
        let is_framing = self.framing > 0;
        self.framing = self.framing.saturating_sub(1);
        if place.in_reasoning {
            self.budget = self.budget.map(|left| left.saturating_sub(1));
            self.stage = Stage::Reasoning;
        } else if self.stage == Stage::Reasoning && !is_framing {
            self.stage = Stage::AfterReasoning;
        } else {
            self.stage = Stage::Content;
            if !is_framing {
                return self.accept_content(token, place);
            }
        }
        Ok(false)
    }

    fn accept_content(&mut self, token: u32, place: Place) -> Result<bool, String> {
        let failure = self.matcher.as_mut().and_then(|matcher| matcher.consume_token(token).err());
        if let Some(error) = failure {
            if matches!(self.rule, Rule::Grammar { exact: true, .. }) {
                return Err(error.to_string());
            }
            tracing::warn!("a tool's schema is too complex to enforce, so this call is unconstrained");
            self.matcher = None;
        }
        let is_complete = self.matcher.as_ref().is_some_and(Matcher::is_stopped);
        let Rule::Calls(grammar) = &self.rule else {
            // The parser takes looser closing tags than the grammar, which would then wait for them in vain.
            let left_block =
                std::mem::replace(&mut self.block_seen, place.in_call_block) && !place.in_call_block;
            let is_stuck = |matcher: &mut Matcher| !matcher.is_accepting().unwrap_or(false);
            return Ok(is_complete
                || left_block && !place.has_content && self.matcher.as_mut().is_some_and(is_stuck));
        };

        if is_complete || !place.in_call_block {
            (self.matcher, self.block_seen) = (None, false);
        } else if let Some(opening) = place.opened_call_block.filter(|_| !self.block_seen) {
            self.block_seen = true;
            self.matcher = grammar.as_deref().map(Matcher::deep_clone);
            self.matcher.take_if(|matcher| !Grammars::catch_up(matcher, opening));
        }
        Ok(false)
    }

    fn content_matcher(&mut self) -> Option<&mut Matcher> {
        self.matcher.as_mut().filter(|_| self.stage != Stage::Reasoning)
    }

    fn is_stop(&self, token: u32) -> bool {
        self.format.stop_tokens().contains(&token)
    }

    /// What holds whatever a grammar says.
    fn permits(&self, token: u32) -> bool {
        let tokenizer = self.format.tokenizer();
        let bytes = tokenizer.bytes(token);
        match self.rule {
            Rule::Raw => !bytes.is_empty(),
            Rule::Grammar { .. } if self.is_stop(token) => self.stage != Stage::Reasoning,
            _ if self.is_stop(token) => true,
            _ if bytes.is_empty() || tokenizer.is_special(token) => false,
            Rule::NoCalls if self.stage != Stage::Reasoning => match self.call_open {
                Some(call_open) => token != call_open,
                // A model that spells the tag out does so at the start of its reply.
                None => self.has_content || !bytes.trim_ascii_start().starts_with(b"<"),
            },
            _ => true,
        }
    }
}
