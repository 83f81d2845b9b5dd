//! Cuts text into the words that merges work within.

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};
use tokenizers::pre_tokenizers::split::SplitPattern;
use tokenizers::{
    NormalizedString, Normalizer, NormalizerWrapper, OffsetReferential, OffsetType, PreTokenizedString,
    PreTokenizer, PreTokenizerWrapper, SplitDelimiterBehavior,
};
use unicode_normalization_alignments::is_nfc;

use super::TokenizerError;
use super::file::spelled_bytes;

pub const QWEN35_SPLIT: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
pub const QWEN2_SPLIT: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
pub const LLAMA3_SPLIT: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// The end of each of them, and the only part that looks ahead.
const SPACES: &str = r"|\s+(?!\S)|\s+";

pub struct Words {
    normalizer: Option<NormalizerWrapper>,
    splitter: Splitter,
    /// Whether a cut between a letter and a space is known to change no word. Other steps may
    /// treat the ends of a text specially, or join words.
    pub is_cuttable: bool,
}

enum Splitter {
    /// One of the patterns above, with its run of spaces as a second pattern. The library
    /// backtracks and tracks every byte's origin, which is ten times slower.
    Automaton(Regex),
    Library(PreTokenizerWrapper),
}

impl Words {
    pub fn new(
        normalizer: Option<NormalizerWrapper>,
        pre_tokenizer: Option<PreTokenizerWrapper>,
    ) -> Result<Self, TokenizerError> {
        let pre_tokenizer = pre_tokenizer.filter(is_byte_level).ok_or(TokenizerError::NotByteLevel)?;
        let automaton = automaton(&pre_tokenizer);
        let is_cuttable = normalizer.as_ref().is_none_or(only_composes)
            && (automaton.is_some() || splits_as_gpt2(&pre_tokenizer));
        let splitter = automaton.map_or(Splitter::Library(pre_tokenizer), Splitter::Automaton);
        Ok(Self { normalizer, splitter, is_cuttable })
    }

    pub fn for_each(&self, text: &str, mut take: impl FnMut(&[u8])) -> Result<(), TokenizerError> {
        let mut normalized;
        let text = match &self.normalizer {
            None => text,
            Some(NormalizerWrapper::NFC(_)) if is_nfc(text) => text,
            Some(normalizer) => {
                normalized = NormalizedString::from(text);
                normalizer.normalize(&mut normalized)?;
                normalized.get()
            }
        };
        match &self.splitter {
            Splitter::Automaton(regex) => {
                let mut start = 0;
                while let Some(end) = word_end(regex, text, start) {
                    take(&text.as_bytes()[start..end]);
                    start = end;
                }
            }
            Splitter::Library(pre_tokenizer) => {
                let mut words = PreTokenizedString::from(text);
                pre_tokenizer.pre_tokenize(&mut words)?;
                for (word, ..) in words.get_splits(OffsetReferential::Normalized, OffsetType::None) {
                    let bytes: Option<Vec<_>> = spelled_bytes(word).collect();
                    take(&bytes.ok_or(TokenizerError::NotByteLevel)?);
                }
            }
        }
        Ok(())
    }
}

/// Some pattern matches at every character, so this is `None` only at the end of the text.
fn word_end(regex: &Regex, text: &str, start: usize) -> Option<usize> {
    let found = regex.search_half(&Input::new(text).range(start..).anchored(Anchored::Yes))?;
    let end = found.offset();
    // A run of spaces leaves its last one to the word that follows.
    let last = text.floor_char_boundary(end - 1);
    Some(if found.pattern().as_usize() == 1 && end < text.len() && last > start { last } else { end })
}

fn automaton(pre_tokenizer: &PreTokenizerWrapper) -> Option<Regex> {
    use PreTokenizerWrapper::{ByteLevel, Sequence, Split};
    let Sequence(steps) = pre_tokenizer else { return None };
    let [Split(split), ByteLevel(bytes)] = steps.as_ref() else { return None };
    let SplitPattern::Regex(pattern) = &split.pattern else { return None };
    let is_known = [QWEN35_SPLIT, QWEN2_SPLIT, LLAMA3_SPLIT].contains(&pattern.as_str())
        && split.behavior == SplitDelimiterBehavior::Isolated
        && !(split.invert || bytes.add_prefix_space || bytes.use_regex);
    Regex::new_many(&[pattern.strip_suffix(SPACES).filter(|_| is_known)?, r"\s+"]).ok()
}

pub fn only_composes(normalizer: &NormalizerWrapper) -> bool {
    match normalizer {
        NormalizerWrapper::NFC(_) => true,
        NormalizerWrapper::Sequence(steps) => steps.as_ref().iter().all(only_composes),
        _ => false,
    }
}

/// With or without SmolLM2's step for digits.
fn splits_as_gpt2(pre_tokenizer: &PreTokenizerWrapper) -> bool {
    use PreTokenizerWrapper::{ByteLevel, Digits, Sequence};
    match pre_tokenizer {
        ByteLevel(bytes) => bytes.use_regex,
        Sequence(steps) => matches!(steps.as_ref(), [Digits(_), ByteLevel(bytes)] if bytes.use_regex),
        _ => false,
    }
}

fn is_byte_level(pre_tokenizer: &PreTokenizerWrapper) -> bool {
    match pre_tokenizer {
        PreTokenizerWrapper::ByteLevel(_) => true,
        PreTokenizerWrapper::Sequence(steps) => steps.as_ref().iter().any(is_byte_level),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn cut(words: &Words, text: &str) -> Vec<Vec<u8>> {
        let mut all = Vec::new();
        words.for_each(text, |word| all.push(word.to_vec())).unwrap();
        all
    }

    #[test]
    fn the_automaton_cuts_where_the_library_does() {
        let parts = [
            "a", "Word", "é", "e\u{301}", "\u{301}", "完", "١", "7", "2027", "½", " ", "  ", "\t", "\u{a0}",
            "\u{3000}", "\u{85}", "\n", "\r\n", "'", "'S", "'ll", "'ſ", ".", "</", "🎉", "\0", "\u{200d}",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        for pattern in [QWEN35_SPLIT, QWEN2_SPLIT, LLAMA3_SPLIT] {
            let steps = json!({"type": "Sequence", "pretokenizers": [
                {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false},
                {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false},
            ]});
            let steps: PreTokenizerWrapper = serde_json::from_value(steps).unwrap();
            let fast = Words::new(None, Some(steps.clone())).unwrap();
            assert!(matches!(fast.splitter, Splitter::Automaton(_)));
            let library = Words { normalizer: None, splitter: Splitter::Library(steps), is_cuttable: true };
            for _ in 0..3000 {
                let text: String =
                    (0..random.usize(..10)).map(|_| parts[random.usize(..parts.len())]).collect();
                assert_eq!(cut(&fast, &text), cut(&library, &text), "{text:?}");
            }
        }
    }
}
