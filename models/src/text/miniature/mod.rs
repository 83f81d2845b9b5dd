//! A tokenizer and chat templates small enough for test models.

use serde_json::{Map, Value, json};

use super::tokenizer::byte_spellings;
use super::{CALL_CLOSE, CALL_OPEN, CallSyntax, THINK_CLOSE, THINK_OPEN};
use crate::ChatAssets;

const MERGES: [&str; 20] = [
    "Ċ Ċ", "Ġ t", "h e", "Ġt he", "i n", "e r", "o n", "Ġ a", "r e", "a t", "< /", "> Ċ", "\" :", "Ġ \"",
    "\" ,", "{ \"", ". ĊĊ", "> [", "a m", "am e",
];
const SPECIAL: [&str; 3] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
const TAGS: [&str; 6] =
    [THINK_OPEN, THINK_CLOSE, CALL_OPEN, CALL_CLOSE, "<tool_response>", "</tool_response>"];
const PATTERN: &str = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

impl ChatAssets {
    /// At most 288 tokens, of which the first 256 are the bytes, and a template in the manner of
    /// the models that use `syntax`.
    pub fn miniature(syntax: CallSyntax) -> Self {
        let words = byte_spellings().map(String::from).chain(MERGES.map(|merge| merge.replace(' ', "")));
        let vocabulary: Map<String, Value> = words.zip(0..).map(|(word, id)| (word, id.into())).collect();
        let first_added = vocabulary.len() as u32;
        let tags = if syntax == CallSyntax::JsonList { &[][..] } else { &TAGS };
        let added = SPECIAL.iter().chain(tags).zip(first_added..).map(|(content, id)| {
            json!({"id": id, "content": content, "special": SPECIAL.contains(content),
                   "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
        });
        let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
        let split =
            json!({"type": "Split", "pattern": {"Regex": PATTERN}, "behavior": "Isolated", "invert": false});
        let tokenizer = json!({
            "added_tokens": added.collect::<Value>(),
            "normalizer": {"type": "NFC"},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": MERGES},
        });
        let template = match syntax {
            CallSyntax::Xml => concat!("{%- set xml = true %}", include_str!("thinking.jinja")),
            CallSyntax::Hermes => include_str!("thinking.jinja"),
            CallSyntax::JsonList => include_str!("plain.jinja"),
        };
        Self {
            tokenizer_json: tokenizer.to_string().into_bytes(),
            template: Some(template.to_owned()),
            eos_token: Some(SPECIAL[2].to_owned()),
            stop_tokens: vec![first_added, first_added + 2],
            ..Self::default()
        }
    }
}
