//! Reads a `tokenizer.json` in one pass. The library's own loader buffers the vocabulary several times over.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::{NormalizerWrapper, PreTokenizerWrapper};

use super::TokenizerError;

/// Far above any real vocabulary; it bounds what a damaged id can make us allocate.
const MAX_TOKENS: u32 = 1 << 22;

#[derive(Deserialize)]
pub struct TokenizerFile {
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    pub normalizer: Option<NormalizerWrapper>,
    pub pre_tokenizer: Option<PreTokenizerWrapper>,
    pub model: ModelSection,
}

#[derive(Deserialize)]
pub struct AddedToken {
    pub id: u32,
    pub content: String,
    #[serde(default)]
    pub special: bool,
}

#[derive(Deserialize)]
pub struct ModelSection {
    vocab: Vocab,
    merges: Vec<Merge>,
    #[serde(default)]
    ignore_merges: bool,
}

impl TokenizerFile {
    /// The bytes of every token, by id.
    pub fn token_bytes(&self) -> Result<Vec<Vec<u8>>, TokenizerError> {
        let ids = self.model.vocab.values().copied().chain(self.added_tokens.iter().map(|token| token.id));
        let last = ids.max().filter(|&id| id < MAX_TOKENS);
        let last = last.ok_or_else(|| TokenizerError::Damaged("its token ids are out of range".into()))?;
        let mut table = vec![Vec::new(); last as usize + 1];
        for (spelling, &id) in &self.model.vocab {
            table[id as usize] =
                spelling.chars().map(spelled_byte).collect::<Option<_>>().unwrap_or_default();
        }
        for token in &self.added_tokens {
            table[token.id as usize] = token.content.clone().into_bytes();
        }
        Ok(table)
    }
}

impl ModelSection {
    pub fn build(self) -> Result<BPE, TokenizerError> {
        // The builder panics on a merge that is longer than every token.
        let longest = self.vocab.keys().map(String::len).max().unwrap_or(0);
        if self.merges.iter().any(|Merge(left, right)| left.len() + right.len() > longest) {
            return Err(TokenizerError::Damaged(
                "a merge gives a token that is not in its vocabulary".into(),
            ));
        }
        let merges = self.merges.into_iter().map(|Merge(left, right)| (left, right)).collect();
        Ok(BPE::builder().vocab_and_merges(self.vocab, merges).ignore_merges(self.ignore_merges).build()?)
    }
}

pub fn is_byte_level(pre_tokenizer: &PreTokenizerWrapper) -> bool {
    match pre_tokenizer {
        PreTokenizerWrapper::ByteLevel(_) => true,
        PreTokenizerWrapper::Sequence(steps) => steps.as_ref().iter().any(is_byte_level),
        _ => false,
    }
}

/// How each byte is spelled, in order.
pub fn byte_spellings() -> impl Iterator<Item = char> {
    (0..=255).filter_map(|byte| ('!'..='\u{143}').find(|&letter| spelled_byte(letter) == Some(byte)))
}

/// Printable Latin-1 bytes are spelled as themselves, and the other 68 in order from U+0100.
fn spelled_byte(letter: char) -> Option<u8> {
    match u32::from(letter) {
        code @ (33..=126 | 161..=172 | 174..=255) => Some(code as u8),
        code @ 256..=288 => Some((code - 256) as u8),
        code @ 289..=322 => Some((code - 289 + 127) as u8),
        323 => Some(173),
        _ => None,
    }
}

/// Written as `"left right"` in older files and as a pair in newer ones.
struct Merge(String, String);

impl<'de> Deserialize<'de> for Merge {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor)
    }
}

struct MergeVisitor;

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = Merge;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a pair of tokens")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Merge, E> {
        let (left, right) = text.split_once(' ').ok_or_else(|| E::invalid_length(1, &self))?;
        Ok(Merge(left.into(), right.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> Result<Merge, A::Error> {
        let (left, right) = Deserialize::deserialize(de::value::SeqAccessDeserializer::new(pair))?;
        Ok(Merge(left, right))
    }
}
