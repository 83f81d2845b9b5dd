//! Everything about text that one model needs, built once from its files.

use inboard_protocol::{Conversation, Sampling};
use xxhash_rust::xxh3::Xxh3;

use super::prompt::{Dialect, Escaper, PromptBuilder, RenderedTurns};
use super::{Prompt, PromptError, Reasoning, ReplyMemory, TemplateError, Tokenizer, TokenizerError};
use crate::ChatAssets;

const RENDERED_TURN_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ChatFormatError {
    #[error(transparent)]
    Tokenizer(#[from] TokenizerError),
    #[error("the model's chat template does not work: {0}")]
    Template(#[from] TemplateError),
}

/// How a model writes a call between `<tool_call>` and `</tool_call>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallSyntax {
    /// `<function=NAME><parameter=KEY>VALUE</parameter></function>`: Qwen3.5 and later.
    Xml,
    /// `{"name": NAME, "arguments": {...}}`: Qwen3.
    Hermes,
    /// A list of such objects: SmolLM2, and every model whose template knows no tools.
    JsonList,
}

pub struct ChatFormat {
    name: String,
    tokenizer: Tokenizer,
    escaper: Escaper,
    dialect: Option<Dialect>,
    rendered_turns: RenderedTurns,
    stop_tokens: Vec<u32>,
    /// What every text starts with, for a model that was trained with such a token.
    start_token: Option<u32>,
    sampling: Sampling,
}

impl ChatFormat {
    pub fn new(assets: &ChatAssets) -> Result<Self, ChatFormatError> {
        let tokenizer = Tokenizer::from_json(&assets.tokenizer_json)?;
        let source = assets.template.as_deref();
        let dialect = source.map(|source| Dialect::new(source, assets)).transpose()?;
        let id_of = |spelling: &Option<String>| tokenizer.added_token(spelling.as_deref()?);

        // Some files name only the end of a document, and not the token that the template ends turns with.
        let ending = tokenizer.encode(dialect.as_ref().map_or("", |dialect| &dialect.ending))?;
        let mut stop_tokens = assets.stop_tokens.clone();
        stop_tokens.extend(id_of(&assets.eos_token));
        stop_tokens.extend(ending.into_iter().find(|&id| tokenizer.is_special(id)));
        stop_tokens.retain(|&id| (id as usize) < tokenizer.vocabulary_size());
        stop_tokens.sort_unstable();
        stop_tokens.dedup();

        Ok(Self {
            name: fingerprint(&tokenizer, source.unwrap_or("")),
            escaper: Escaper::new(&tokenizer),
            start_token: id_of(&assets.bos_token)
                .filter(|_| source.is_some_and(|text| text.contains("bos_token"))),
            tokenizer,
            dialect,
            rendered_turns: RenderedTurns::new(RENDERED_TURN_BYTES),
            stop_tokens,
            sampling: assets.sampling.clone(),
        })
    }

    /// For [`inboard_protocol::ReplyTokens::format`]. Every quantization of a model has the same.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    pub fn stop_tokens(&self) -> &[u32] {
        &self.stop_tokens
    }

    pub fn call_syntax(&self) -> CallSyntax {
        self.dialect.as_ref().map_or(CallSyntax::JsonList, |dialect| dialect.syntax)
    }

    /// Gives up early on a conversation that is far longer than `limit` tokens.
    pub fn prompt(
        &self,
        conversation: &Conversation,
        memory: &ReplyMemory,
        limit: usize,
    ) -> Result<Prompt, PromptError> {
        let builder = PromptBuilder {
            tokenizer: &self.tokenizer,
            dialect: self.dialect.as_ref().ok_or(PromptError::NoTemplate)?,
            escaper: &self.escaper,
            rendered_turns: &self.rendered_turns,
            format_name: &self.name,
            conversation,
        };
        builder.build(memory, limit)
    }

    /// Text for the model to continue, in which control tokens count.
    pub fn raw_prompt(&self, text: &str, limit: usize) -> Result<Vec<u32>, TokenizerError> {
        let mut ids = self.tokenizer.encode_within(text, limit)?;
        if let Some(start) = self.start_token.filter(|start| ids.first() != Some(start)) {
            ids.insert(0, start);
        }
        Ok(ids)
    }

    /// What the model's files say, completed from its makers' advice. Qwen's files describe thinking,
    /// so its advice for replies without thinking comes before them.
    pub fn default_sampling(&self, reasoning: Reasoning) -> Sampling {
        let thinks = self.dialect.as_ref().is_some_and(|dialect| dialect.thinks);
        let mut sampling = self.sampling.clone();
        if thinks && reasoning == Reasoning::Closed {
            (sampling.temperature, sampling.top_p) = (Some(0.7), Some(0.8));
            if self.call_syntax() == CallSyntax::Xml {
                sampling.presence_penalty = Some(1.5);
            }
        }
        let (temperature, top_p, top_k) = match self.call_syntax() {
            CallSyntax::Xml => (1.0, 0.95, 20),
            CallSyntax::Hermes => (0.6, 0.95, 20),
            CallSyntax::JsonList => (0.2, 0.9, 50),
        };
        sampling.temperature.get_or_insert(temperature);
        sampling.top_p.get_or_insert(top_p);
        sampling.top_k.get_or_insert(top_k);
        sampling
    }
}

fn fingerprint(tokenizer: &Tokenizer, template: &str) -> String {
    let mut hash = Xxh3::new();
    for id in 0..tokenizer.vocabulary_size() as u32 {
        hash.update(tokenizer.bytes(id));
        hash.update(&[0xff]);
    }
    hash.update(template.as_bytes());
    format!("1-{:016x}", hash.digest())
}
