//! Turns a GGUF's vocabulary into the `tokenizer.json` that it was made from.

use inboard_protocol::Sampling;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::header::{Header, Value};
use crate::error::quoted;
use crate::load::TURN_ENDINGS;
use crate::text::{LLAMA3_SPLIT, QWEN2_SPLIT, QWEN35_SPLIT};
use crate::{ChatAssets, Fault};

const CONTROL: usize = 3;
const USER_DEFINED: usize = 4;
const PADDING: usize = 5;

pub(super) struct Vocabulary<'a> {
    /// Without the padding at the end.
    pub tokens: Vec<&'a str>,
    /// With it.
    pub rows: usize,
    kinds: Vec<usize>,
}

#[derive(Serialize)]
struct TokenizerFile<'a> {
    version: &'a str,
    added_tokens: Vec<serde_json::Value>,
    normalizer: Option<serde_json::Value>,
    pre_tokenizer: serde_json::Value,
    decoder: serde_json::Value,
    model: Bpe<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "BPE")]
struct Bpe<'a> {
    ignore_merges: bool,
    #[serde(serialize_with = "numbered")]
    vocab: &'a [&'a str],
    merges: Vec<&'a str>,
}

fn numbered<S: Serializer>(tokens: &[&str], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(tokens.iter().zip(0u32..))
}

impl<'a> Vocabulary<'a> {
    pub fn read(header: &Header<'a>) -> Result<Self, Fault> {
        let kind = header.require("tokenizer.ggml.model", Value::text)?;
        if kind != "gpt2" {
            return Err(Fault::Unsupported(format!(
                "the tokenizer {}, which is not byte-level BPE,",
                quoted(kind)
            )));
        }
        let mut tokens = header.require("tokenizer.ggml.tokens", |value| value.list(Value::text))?;
        let kinds = header.require("tokenizer.ggml.token_type", |value| value.list(Value::count))?;
        let rows = tokens.len();
        if kinds.len() != rows {
            return Err(Fault::Damaged(format!("it has {rows} tokens but {} token types", kinds.len())));
        }
        tokens.truncate(kinds.iter().rposition(|kind| *kind != PADDING).map_or(0, |last| last + 1));
        Ok(Self { tokens, rows, kinds })
    }

    fn added(&self) -> impl Iterator<Item = (u32, &'a str, usize)> {
        let all = (0..).zip(&self.tokens).zip(&self.kinds).map(|((id, text), kind)| (id, *text, *kind));
        all.filter(|(_, _, kind)| [CONTROL, USER_DEFINED].contains(kind))
    }

    pub fn chat_assets(&self, header: &Header<'a>) -> Result<ChatAssets, Fault> {
        let id = |name| {
            header.get(&format!("tokenizer.ggml.{name}_token_id"), |value| u32::try_from(value.count()?).ok())
        };
        let text = |id: Option<u32>| Some((*self.tokens.get(id? as usize)?).to_owned());
        let endings = self.added().filter(|(_, text, _)| TURN_ENDINGS.contains(text)).map(|(id, ..)| id);
        let sampling =
            |name| header.get(&format!("general.sampling.{name}"), |value| Some(value.float()? as f32));
        Ok(ChatAssets {
            tokenizer_json: self.tokenizer_json(header)?,
            template: header.get("tokenizer.chat_template", Value::text)?.map(str::to_owned),
            bos_token: text(id("bos")?),
            eos_token: text(id("eos")?),
            stop_tokens: [id("eos")?, id("eot")?, id("eom")?].into_iter().flatten().chain(endings).collect(),
            sampling: Sampling {
                temperature: sampling("temp")?,
                top_k: sampling("top_k")?.map(|top_k| top_k as u32),
                top_p: sampling("top_p")?,
                min_p: sampling("min_p")?,
                repetition_penalty: sampling("penalty_repeat")?,
                ..Sampling::default()
            },
        })
    }

    fn tokenizer_json(&self, header: &Header<'a>) -> Result<Vec<u8>, Fault> {
        let bytes = |splits| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": splits});
        let split = |pattern| {
            [
                json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false}),
                bytes(false),
            ]
        };
        let nfc = Some(json!({"type": "NFC"}));
        let (normalizer, steps, ignore_merges) = match header
            .get("tokenizer.ggml.pre", Value::text)?
            .unwrap_or("default")
        {
            "qwen35" => (nfc, split(QWEN35_SPLIT), false),
            "qwen2" | "deepseek-r1-qwen" => (nfc, split(QWEN2_SPLIT), false),
            "llama-bpe" | "llama3" | "llama-v3" => (None, split(LLAMA3_SPLIT), true),
            "smollm" => (None, [json!({"type": "Digits", "individual_digits": true}), bytes(true)], false),
            other => return Err(Fault::Unsupported(format!("the pre-tokenizer {}", quoted(other)))),
        };
        let merges = header.require("tokenizer.ggml.merges", |value| value.list(Value::text))?;
        let file = TokenizerFile {
            version: "1.0",
            added_tokens: self
                .added()
                .map(|(id, text, kind)| crate::load::added_token(id, text, kind == CONTROL))
                .collect(),
            normalizer,
            pre_tokenizer: json!({"type": "Sequence", "pretokenizers": steps}),
            decoder: bytes(false),
            model: Bpe { ignore_merges, vocab: &self.tokens, merges },
        };
        Ok(serde_json::to_vec(&file).map_err(std::io::Error::from)?)
    }
}
