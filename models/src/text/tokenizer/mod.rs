//! Byte-level BPE, with the choice of whether a control token's spelling counts.

mod file;
mod merges;
mod utf8;
mod words;

use std::collections::HashMap;
use std::sync::Arc;

use regex::Regex;

pub(super) use self::file::byte_spellings;
use self::file::{TokenBytes, TokenizerFile};
use self::merges::{Merges, Scratch};
pub use self::utf8::Utf8Stream;
use self::words::Words;
pub(crate) use self::words::{LLAMA3_SPLIT, QWEN2_SPLIT, QWEN35_SPLIT};
use super::Recent;

/// Long text is encoded in chunks of about this many bytes, which bounds the working memory.
const CHUNK_BYTES: usize = 16 << 10;
/// A chunk with no word end in this many bytes is cut anyway.
const MAX_CHUNK_BYTES: usize = 1 << 20;
/// Every turn of a conversation repeats all the text before it, so chunks are remembered.
const CACHE_BYTES: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TokenizerError {
    #[error("the model's tokenizer is damaged, or is not byte-level BPE: {0}")]
    Damaged(#[from] Box<dyn std::error::Error + Send + Sync>),
    #[error("the model's tokenizer is not byte-level BPE; use a Qwen, Llama 3 or SmolLM2 model")]
    NotByteLevel,
    #[error("the model's tokenizer uses {0}, which is not supported; use a Qwen, Llama 3 or SmolLM2 model")]
    Unsupported(&'static str),
    /// Past twice the limit, `tokens` is estimated from the part that was read.
    #[error("the text has {tokens} tokens, which is too many")]
    TooLong { tokens: usize },
}

pub struct Tokenizer {
    words: Words,
    merges: Merges,
    token_bytes: TokenBytes,
    added: HashMap<String, u32>,
    added_pattern: Option<Regex>,
    /// Sorted.
    special: Vec<u32>,
    chunks: Recent<Box<str>, Arc<[u32]>>,
}

/// A stretch of text as the tokenizer first cuts it.
pub(super) enum Span<'a> {
    Plain(&'a str),
    Added(u32),
}

impl Tokenizer {
    pub fn from_json(json: &[u8]) -> Result<Self, TokenizerError> {
        let file: TokenizerFile =
            serde_json::from_slice(json).map_err(|error| TokenizerError::Damaged(error.into()))?;
        let (token_bytes, merges) = file.tables()?;
        let words = Words::new(file.normalizer, file.pre_tokenizer)?;

        let mut added = file.added_tokens;
        added.retain(|token| !token.content.is_empty());
        added.sort_by_key(|token| std::cmp::Reverse(token.content.len()));
        let spellings: Vec<_> = added.iter().map(|token| regex::escape(&token.content)).collect();
        let added_pattern = (!added.is_empty()).then(|| Regex::new(&spellings.join("|"))).transpose();
        let mut special: Vec<_> = added.iter().filter(|token| token.special).map(|token| token.id).collect();
        special.sort_unstable();

        Ok(Self {
            words,
            merges,
            token_bytes,
            added: added.into_iter().map(|token| (token.content, token.id)).collect(),
            added_pattern: added_pattern.map_err(|error| TokenizerError::Damaged(error.into()))?,
            special,
            chunks: Recent::new(CACHE_BYTES),
        })
    }

    /// A model's rows past this are padding.
    pub fn vocabulary_size(&self) -> usize {
        self.token_bytes.count()
    }

    /// Empty for an id that is no token.
    pub fn bytes(&self, id: u32) -> &[u8] {
        self.token_bytes.of(id)
    }

    /// Whether the token structures a conversation and is never part of a reply's text.
    pub fn is_special(&self, id: u32) -> bool {
        self.special.binary_search(&id).is_ok()
    }

    /// The id of a control token or tag, such as `</think>`.
    pub fn added_token(&self, spelling: &str) -> Option<u32> {
        self.added.get(spelling).copied()
    }

    pub fn decode(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.bytes(id)).copied().collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Control tokens count.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, TokenizerError> {
        self.encode_within(text, usize::MAX)
    }

    /// Like [`encode`](Self::encode), but gives up early on text that is far longer than `limit` tokens.
    pub fn encode_within(&self, text: &str, limit: usize) -> Result<Vec<u32>, TokenizerError> {
        let mut encoder = Encoder::new(self, limit, text.len());
        for span in self.spans(text) {
            match span {
                Span::Plain(text) => encoder.plain(text)?,
                Span::Added(id) => encoder.ids.push(id),
            }
        }
        Ok(encoder.ids)
    }

    pub(super) fn added_spellings(&self) -> impl Iterator<Item = &str> {
        self.added.keys().map(String::as_str)
    }

    pub(super) fn spans<'a>(&self, text: &'a str) -> Vec<Span<'a>> {
        let mut spans = Vec::new();
        let mut start = 0;
        for found in self.added_pattern.iter().flat_map(|pattern| pattern.find_iter(text)) {
            spans.push(Span::Plain(&text[start..found.start()]));
            spans.extend(self.added_token(found.as_str()).map(Span::Added));
            start = found.end();
        }
        spans.push(Span::Plain(&text[start..]));
        spans
    }

    fn encode_chunk(&self, chunk: &str) -> Result<Arc<[u32]>, TokenizerError> {
        if let Some(ids) = self.chunks.get(chunk) {
            return Ok(ids);
        }
        let (mut ids, mut scratch) = (Vec::new(), Scratch::default());
        self.words.for_each(chunk, |word| self.merges.encode(word, &mut scratch, &mut ids))?;
        let ids: Arc<[u32]> = ids.into();
        self.chunks.insert(chunk.into(), ids.clone(), chunk.len() + size_of_val(&*ids) + 64);
        Ok(ids)
    }
}

/// Collects the tokens of one text, and stops early if they are far too many.
pub(super) struct Encoder<'a> {
    pub ids: Vec<u32>,
    tokenizer: &'a Tokenizer,
    limit: usize,
    total_bytes: usize,
    read_bytes: usize,
}

impl<'a> Encoder<'a> {
    pub fn new(tokenizer: &'a Tokenizer, limit: usize, total_bytes: usize) -> Self {
        Self { ids: Vec::new(), tokenizer, limit, total_bytes, read_bytes: 0 }
    }

    /// Adds text in which no control token counts.
    pub fn plain(&mut self, mut text: &str) -> Result<(), TokenizerError> {
        while !text.is_empty() {
            if self.ids.len() / 2 > self.limit && self.read_bytes > CHUNK_BYTES {
                let scale = (self.total_bytes as f64 / self.read_bytes as f64).max(1.0);
                return Err(TokenizerError::TooLong { tokens: (self.ids.len() as f64 * scale) as usize });
            }
            let least = if self.tokenizer.words.is_cuttable { CHUNK_BYTES } else { MAX_CHUNK_BYTES };
            let (chunk, rest) = text.split_at(chunk_end(text, least));
            self.ids.extend_from_slice(&self.tokenizer.encode_chunk(chunk)?);
            self.read_bytes += chunk.len();
            text = rest;
        }
        Ok(())
    }
}

/// Between a letter and a space, if there is such a place after `least` bytes.
fn chunk_end(text: &str, least: usize) -> usize {
    let (start, end) = (text.floor_char_boundary(least), text.floor_char_boundary(MAX_CHUNK_BYTES));
    let mut spaces = text[start..end].match_indices(' ').map(|(at, _)| start + at);
    spaces.find(|&at| text[..at].ends_with(|letter: char| letter.is_ascii_alphabetic())).unwrap_or(end)
}
