//! Reads a `tokenizer.json` in one pass, without a copy of each of its half a million strings.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use tokenizers::{NormalizerWrapper, PreTokenizerWrapper};

use super::TokenizerError;
use super::merges::{FastMap, Merges};
use super::words::only_composes;

/// Far above any real vocabulary; it bounds what a damaged id can make us allocate.
const MAX_TOKENS: u32 = 1 << 22;

#[derive(Deserialize)]
pub struct TokenizerFile<'a> {
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    pub normalizer: Option<NormalizerWrapper>,
    pub pre_tokenizer: Option<PreTokenizerWrapper>,
    #[serde(borrow)]
    model: ModelSection<'a>,
}

#[derive(Deserialize)]
pub struct AddedToken {
    pub id: u32,
    pub content: String,
    #[serde(default)]
    pub special: bool,
    #[serde(default)]
    single_word: bool,
    #[serde(default)]
    lstrip: bool,
    #[serde(default)]
    rstrip: bool,
    #[serde(default)]
    normalized: bool,
}

#[derive(Deserialize)]
struct ModelSection<'a> {
    #[serde(borrow, deserialize_with = "entries")]
    vocab: Vec<(Spelling<'a>, u32)>,
    merges: Vec<Merge<'a>>,
    #[serde(default)]
    ignore_merges: bool,
    #[serde(rename = "type")]
    kind: Option<String>,
    dropout: Option<f64>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    unk_token: Option<String>,
    #[serde(default)]
    byte_fallback: bool,
}

#[derive(Deserialize)]
struct Spelling<'a>(#[serde(borrow)] Cow<'a, str>);

/// The bytes of every token, end to end.
pub struct TokenBytes {
    bytes: Vec<u8>,
    /// Where each token starts, and where the last ends.
    starts: Vec<usize>,
}

impl TokenBytes {
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn of(&self, id: u32) -> &[u8] {
        self.starts.get(id as usize..id as usize + 2).map_or(&[], |ends| &self.bytes[ends[0]..ends[1]])
    }
}

impl TokenizerFile<'_> {
    pub fn tables(&self) -> Result<(TokenBytes, Merges), TokenizerError> {
        let vocabulary = &self.model.vocab;
        let ids = vocabulary.iter().map(|&(_, id)| id).chain(self.added_tokens.iter().map(|token| token.id));
        let last = ids.max().filter(|&id| id < MAX_TOKENS);
        let last = last.ok_or_else(|| TokenizerError::Damaged("its token ids are out of range".into()))?;

        let mut spellings = vec![""; last as usize + 1];
        let mut ids = FastMap::with_capacity_and_hasher(vocabulary.len(), Default::default());
        for (Spelling(spelling), id) in vocabulary {
            if let Some(replaced) = ids.insert(&**spelling, *id) {
                spellings[replaced as usize] = "";
            }
            spellings[*id as usize] = spelling;
        }
        if let Some(option) = self.unsupported_option(&ids) {
            return Err(TokenizerError::Unsupported(option));
        }
        Ok((self.token_bytes(&spellings), self.model.merges(&ids, &spellings)?))
    }

    /// One that would change some text's tokens, and that we do not apply.
    fn unsupported_option(&self, ids: &FastMap<&str, u32>) -> Option<&'static str> {
        let model = &self.model;
        let is_set = |affix: &Option<String>| affix.as_ref().is_some_and(|affix| !affix.is_empty());
        let any_added = |flag: fn(&AddedToken) -> bool| self.added_tokens.iter().any(flag);
        // Some vocabularies leave out the bytes that UTF-8 never has.
        let lacks_byte = (0..=u8::MAX).zip(byte_spellings()).any(|(byte, letter)| {
            !matches!(byte, 0xc0 | 0xc1 | 0xf5..) && !ids.contains_key(&*letter.to_string())
        });
        let rewrites = !self.normalizer.as_ref().is_none_or(only_composes);
        let options = [
            ("a model type other than BPE", model.kind.as_ref().is_some_and(|kind| kind != "BPE")),
            ("`dropout`", model.dropout.is_some_and(|share| share != 0.0)),
            ("`continuing_subword_prefix`", is_set(&model.continuing_subword_prefix)),
            ("`end_of_word_suffix`", is_set(&model.end_of_word_suffix)),
            ("`unk_token`", lacks_byte && model.unk_token.is_some()),
            ("`byte_fallback`", lacks_byte && model.byte_fallback),
            ("`single_word` on an added token", any_added(|token| token.single_word)),
            ("`lstrip` on an added token", any_added(|token| token.lstrip)),
            ("`rstrip` on an added token", any_added(|token| token.rstrip)),
            ("`normalized` on an added token", rewrites && any_added(|token| token.normalized)),
        ];
        options.into_iter().find_map(|(name, is_used)| is_used.then_some(name))
    }

    fn token_bytes(&self, spellings: &[&str]) -> TokenBytes {
        let added: FastMap<_, _> = self.added_tokens.iter().map(|token| (token.id, &token.content)).collect();
        let (mut bytes, mut starts) = (Vec::new(), vec![0]);
        for (id, spelling) in (0..).zip(spellings) {
            match added.get(&id) {
                Some(content) => bytes.extend(content.as_bytes()),
                None if is_spelled(spelling) => bytes.extend(spelled_bytes(spelling).flatten()),
                None => {}
            }
            starts.push(bytes.len());
        }
        TokenBytes { bytes, starts }
    }
}

impl ModelSection<'_> {
    fn merges(&self, ids: &FastMap<&str, u32>, spellings: &[&str]) -> Result<Merges, TokenizerError> {
        let id = |spelling: &str| ids.get(spelling).copied();
        let mut ranks = FastMap::with_capacity_and_hasher(self.merges.len(), Default::default());
        let (mut joined, mut spelling) = (Vec::with_capacity(self.merges.len()), String::new());
        for (rank, Merge(left, right)) in (0..).zip(&self.merges) {
            spelling.clear();
            spelling.extend([&**left, &**right]);
            // Tokens are mostly numbered in the order of their merges, which saves a search of the table.
            let next = joined.last().map(|&last: &u32| last + 1);
            let next = next.filter(|&next| spellings.get(next as usize) == Some(&spelling.as_str()));
            let (Some(left), Some(right), Some(both)) = (id(left), id(right), next.or_else(|| id(&spelling)))
            else {
                return Err(TokenizerError::Damaged(
                    "a merge has a token that is not in its vocabulary".into(),
                ));
            };
            ranks.insert((left, right), rank);
            joined.push(both);
        }
        let whole_words = ids.iter().filter(|(spelling, _)| self.ignore_merges && is_spelled(spelling));
        Ok(Merges {
            byte_tokens: byte_spellings().map(|letter| id(&letter.to_string())).collect(),
            whole_words: whole_words
                .map(|(word, &id)| (spelled_bytes(word).flatten().collect(), id))
                .collect(),
            ranks,
            joined,
        })
    }
}

/// How each byte is spelled, in order.
pub fn byte_spellings() -> impl Iterator<Item = char> {
    (0..=255).filter_map(|byte| ('!'..='\u{143}').find(|&letter| spelled_byte(letter) == Some(byte)))
}

pub fn spelled_bytes(spelling: &str) -> impl Iterator<Item = Option<u8>> {
    spelling.chars().map(spelled_byte)
}

fn is_spelled(spelling: &str) -> bool {
    spelled_bytes(spelling).all(|byte| byte.is_some())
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

/// As a list, so that the table can be made at its final size.
fn entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(Spelling<'de>, u32)>, D::Error> {
    struct Entries;
    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(Spelling<'de>, u32)>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a BPE vocabulary")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    deserializer.deserialize_map(Entries)
}

/// Written as `"left right"` in older files and as a pair in newer ones.
struct Merge<'a>(Cow<'a, str>, Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Merge<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor)
    }
}

struct MergeVisitor;

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = Merge<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a pair of tokens")
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Self::Value, E> {
        let (left, right) = text.split_once(' ').ok_or_else(|| E::invalid_length(1, &self))?;
        Ok(Merge(left.into(), right.into()))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        let Merge(left, right) = MergeVisitor.visit_borrowed_str(text)?;
        Ok(Merge(left.into_owned().into(), right.into_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> Result<Self::Value, A::Error> {
        let (Spelling(left), Spelling(right)) =
            Deserialize::deserialize(de::value::SeqAccessDeserializer::new(pair))?;
        Ok(Merge(left, right))
    }
}
