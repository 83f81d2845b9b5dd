//! From a conversation to the tokens that the model reads.
//!
//! The template renders the conversation once. Replies whose tokens are known go through it as a
//! mark, and their turn is then replaced by those tokens, so the prompt extends what the model wrote.

mod described;
mod dialect;
mod journal;
mod marks;
mod memory;
mod messages;
mod python;
mod template;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use inboard_protocol::{AssistantMessage, Conversation, Message};
use serde_json::{Map, Value};

pub(super) use self::dialect::Dialect;
use self::dialect::message;
pub(super) use self::marks::Escaper;
use self::marks::{MarkedEncoder, REPLY};
pub use self::memory::{Lineage, ReplyMemory};
use self::messages::Normalizer;
pub use self::template::{Template, TemplateError};
use super::{Recent, THINK_CLOSE, THINK_OPEN, Tokenizer, TokenizerError};

#[derive(Debug, thiserror::Error)]
pub enum PromptError {
    #[error("there must be at least one message")]
    NoMessages,
    #[error("this model has no chat template; use an instruction-tuned model, or send a raw prompt")]
    NoTemplate,
    #[error("the model's chat template refused the conversation: {0}")]
    Template(#[from] TemplateError),
    #[error(transparent)]
    Tokenizer(#[from] TokenizerError),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prompt {
    pub tokens: Vec<u32>,
    /// Ascending offsets after each leading system message (the first includes the tools) and between turns.
    pub breakpoints: Vec<u32>,
    /// Where the reply's turn starts. The tokens from here on belong to [`inboard_protocol::ReplyTokens`].
    pub reply_start: usize,
    pub reasoning: Reasoning,
    /// `None` for an append-only conversation, whose replies carry their own tokens.
    pub lineage: Option<Lineage>,
}

/// How the prompt leaves the reasoning block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reasoning {
    /// Generation starts inside it.
    Open,
    /// The model opens it, if it wants to.
    Optional,
    /// Thinking is off, or the model cannot think.
    Closed,
}

/// A past reply that takes the place of its turn in the rendered text.
enum Known {
    Tokens(Arc<[u32]>),
    /// Its turn as the template renders it when nothing follows.
    Rendered(Arc<str>),
}

/// By the template's options and the reply. Every later prompt of a conversation needs them again.
pub(super) type RenderedTurns = Recent<String, Arc<str>>;

pub(super) struct PromptBuilder<'a> {
    pub tokenizer: &'a Tokenizer,
    pub dialect: &'a Dialect,
    pub escaper: &'a Escaper,
    pub rendered_turns: &'a RenderedTurns,
    pub format_name: &'a str,
    pub conversation: &'a Conversation,
}

impl PromptBuilder<'_> {
    pub fn build(&self, memory: &ReplyMemory, limit: usize) -> Result<Prompt, PromptError> {
        if self.conversation.messages.is_empty() {
            return Err(PromptError::NoMessages);
        }
        let normalizer =
            Normalizer { dialect: self.dialect, escaper: self.escaper, conversation: self.conversation };
        let mut options = normalizer.options();
        let (mut known, lineage) = if self.conversation.append_only {
            (self.frozen_replies(&normalizer, &options), None)
        } else {
            let (known, lineage) = self.recalled_replies(memory, &options);
            (known, Some(lineage))
        };

        options.extend(normalizer.native_tools().map(|tools| ("tools".to_owned(), tools)));
        let mut text =
            self.dialect.render(normalizer.messages(|index| known.contains_key(&index)), &options, true)?;
        if text.matches(REPLY).count() != known.len() {
            // The template drops or repeats replies, so only its own rendering can be trusted.
            known.clear();
            text = self.dialect.render(normalizer.messages(|_| false), &options, true)?;
        }

        let (history, opening) = self.split_at_header(&text);
        let mut encoder = MarkedEncoder::new(self.tokenizer, limit, text.len());
        let mut replies = known.values();
        for stretch in history.split(REPLY) {
            let Some(reply) = replies.next() else {
                encoder.text(stretch)?;
                break;
            };
            encoder.text(self.split_at_header(stretch).0)?;
            match reply {
                Known::Tokens(ids) => encoder.tokens(ids),
                Known::Rendered(turn) => {
                    // The prompt that this reply answered ended with the opening, so no token may straddle its end.
                    let (opening, rest) =
                        turn.split_at(if turn.starts_with(opening) { opening.len() } else { 0 });
                    encoder.text(opening)?;
                    encoder.text(rest)?;
                }
            }
        }
        let reply_start = encoder.position();
        let (opening, reasoning) = self.opening(opening);
        encoder.text(&opening)?;

        let (tokens, mut breakpoints) = encoder.finish();
        breakpoints.extend(self.turn_starts(&tokens, reply_start));
        breakpoints.retain(|&at| at > 0 && (at as usize) < tokens.len());
        breakpoints.sort_unstable();
        breakpoints.dedup();
        Ok(Prompt { tokens, breakpoints, reply_start, reasoning, lineage })
    }

    /// Cuts before the last start of a reply's turn.
    fn split_at_header<'t>(&self, text: &'t str) -> (&'t str, &'t str) {
        text.split_at(text.rfind(&self.dialect.header).unwrap_or(text.len()))
    }

    fn opening(&self, rendered: &str) -> (String, Reasoning) {
        let before_block = rendered.trim_end().strip_suffix(THINK_OPEN);
        if !self.dialect.thinks || rendered.contains(THINK_CLOSE) {
            (rendered.to_owned(), Reasoning::Closed)
        } else if self.conversation.thinking.budget == Some(0)
            || self.conversation.thinking.enabled == Some(false)
        {
            (
                format!("{}{THINK_OPEN}\n\n{THINK_CLOSE}\n\n", before_block.unwrap_or(rendered)),
                Reasoning::Closed,
            )
        } else {
            (rendered.to_owned(), if before_block.is_some() { Reasoning::Open } else { Reasoning::Optional })
        }
    }

    /// Every turn starts with the control token that the reply's starts with.
    fn turn_starts<'t>(&self, tokens: &'t [u32], reply_start: usize) -> impl Iterator<Item = u32> + 't {
        let marker = tokens.get(reply_start).copied().filter(|&id| self.tokenizer.is_special(id));
        (0..)
            .zip(tokens)
            .filter(move |&(at, &id)| Some(id) == marker || at as usize == reply_start)
            .map(|(at, _)| at)
    }

    fn carried_tokens(&self, reply: &AssistantMessage) -> Option<Arc<[u32]>> {
        let tokens = reply.tokens.as_ref().filter(|tokens| tokens.format == self.format_name)?;
        let in_range = tokens.ids.iter().all(|&id| (id as usize) < self.tokenizer.vocabulary_size());
        (in_range && !tokens.ids.is_empty()).then(|| tokens.ids.as_slice().into())
    }

    /// Every reply in a form that does not depend on what follows it.
    fn frozen_replies(
        &self,
        normalizer: &Normalizer,
        options: &Map<String, Value>,
    ) -> BTreeMap<usize, Known> {
        let spelled_options = Value::from(options.clone()).to_string();
        let render_alone = |reply: &AssistantMessage| {
            let reply = normalizer.reply(reply);
            let key = format!("{spelled_options}{reply}");
            if let Some(turn) = self.rendered_turns.get(&key) {
                return Some(Known::Rendered(turn));
            }
            let text = self.dialect.render(vec![message("user", "Hi"), reply], options, false).ok()?;
            let turn = self.split_at_header(&text).1.strip_suffix(&self.dialect.ending);
            let turn = Arc::<str>::from(turn.filter(|turn| !turn.is_empty())?);
            let weight = key.len() + turn.len() + 64;
            self.rendered_turns.insert(key, turn.clone(), weight);
            Some(Known::Rendered(turn))
        };
        let freeze = |(index, message): (usize, &Message)| match message {
            Message::Assistant(reply) => {
                Some((index, self.carried_tokens(reply).map(Known::Tokens).or_else(|| render_alone(reply))?))
            }
            _ => None,
        };
        self.conversation.messages.iter().enumerate().filter_map(freeze).collect()
    }

    /// The replies whose tokens are known, except where the template would drop their reasoning.
    fn recalled_replies(
        &self,
        memory: &ReplyMemory,
        options: &Map<String, Value>,
    ) -> (BTreeMap<usize, Known>, Lineage) {
        let mut known = BTreeMap::new();
        let mut lineage = Lineage::default();
        for (index, message) in self.conversation.messages.iter().enumerate() {
            lineage = lineage.then(message);
            if let Message::Assistant(reply) = message
                && let Some(ids) =
                    self.carried_tokens(reply).or_else(|| memory.recall(lineage, &reply.reasoning))
            {
                known.insert(index, Known::Tokens(ids));
            }
        }
        if self.dialect.thinks && !known.is_empty() {
            let kept = self.replies_that_keep_reasoning(options);
            known.retain(|index, _| kept.contains(index));
        }
        (known, lineage)
    }

    /// Renders the conversation's outline, with each reply's index as its reasoning. Late system
    /// messages are left out: they are shown as the user's, but ask no new question.
    fn replies_that_keep_reasoning(&self, options: &Map<String, Value>) -> HashSet<usize> {
        let outline =
            self.conversation.messages.iter().enumerate().filter_map(|(index, entry)| match entry {
                Message::System { .. } => None,
                Message::User { .. } => Some(message("user", "Hi")),
                Message::Tool { .. } => Some(message("tool", "Hi")),
                Message::Assistant(_) => {
                    let mut reply = message("assistant", "Hi");
                    reply["reasoning_content"] = format!("{REPLY}{index}{REPLY}").into();
                    Some(reply)
                }
            });
        let outline = std::iter::once(message("user", "Hi")).chain(outline).collect();
        let text = self.dialect.render(outline, options, true).unwrap_or_default();
        text.split(REPLY).filter_map(|index| index.parse().ok()).collect()
    }
}
