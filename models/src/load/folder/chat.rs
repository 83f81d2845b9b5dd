//! Reads the tokenizer, chat template and sampling defaults of a model's folder.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use inboard_protocol::Sampling;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::json;
use crate::error::At;
use crate::load::{TURN_ENDINGS, added_token};
use crate::{ChatAssets, Fault, ModelError};

#[derive(Debug, Default, Deserialize)]
#[serde(untagged)]
pub(crate) enum TokenIds {
    #[default]
    None,
    One(u32),
    Many(Vec<u32>),
}

impl TokenIds {
    fn as_slice(&self) -> &[u32] {
        match self {
            Self::None => &[],
            Self::One(id) => std::slice::from_ref(id),
            Self::Many(ids) => ids,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GenerationConfig {
    eos_token_id: TokenIds,
    temperature: Option<f32>,
    top_k: Option<i64>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    presence_penalty: Option<f32>,
    repetition_penalty: Option<f32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenizerConfig {
    added_tokens_decoder: BTreeMap<u32, AddedToken>,
    /// A string, or a list of named templates.
    chat_template: Value,
    /// A string, or an object with the string as its `content`.
    bos_token: Value,
    eos_token: Value,
}

#[derive(Deserialize)]
struct AddedToken {
    #[serde(default)]
    id: u32,
    content: String,
    #[serde(default)]
    special: bool,
}

#[derive(Deserialize)]
struct TokenizerFile {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    model: TokenizerModel,
}

#[derive(Deserialize)]
struct TokenizerModel {
    #[serde(default)]
    byte_fallback: bool,
    #[serde(deserialize_with = "ids_in_use")]
    vocab: usize,
}

/// One more than the highest id, without keeping a quarter of a million strings.
fn ids_in_use<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    struct Count;
    impl<'de> Visitor<'de> for Count {
        type Value = usize;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a BPE vocabulary")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<usize, A::Error> {
            let mut count = 0;
            while let Some((IgnoredAny, id)) = map.next_entry::<_, u32>()? {
                count = count.max(id as usize + 1);
            }
            Ok(count)
        }
    }
    deserializer.deserialize_map(Count)
}

/// Also returns the number of tokens that have text.
pub(super) fn read(folder: &Path, end_tokens: &TokenIds) -> Result<(ChatAssets, usize), ModelError> {
    let generation: GenerationConfig =
        json::read(&folder.join("generation_config.json"))?.unwrap_or_default();
    let config: TokenizerConfig = json::read(&folder.join("tokenizer_config.json"))?.unwrap_or_default();
    let path = folder.join("tokenizer.json");
    let text =
        json::read_text(&path)?.ok_or_else(|| Fault::Damaged("this file is missing".into())).at(&path)?;
    let (tokenizer_json, added, vocabulary) =
        complete_tokenizer(text, config.added_tokens_decoder).at(&path)?;

    let token_text = |token: &Value| token.get("content").unwrap_or(token).as_str().map(str::to_owned);
    let eos_token = token_text(&config.eos_token);
    let ends_turn = |text: &str| TURN_ENDINGS.contains(&text) || eos_token.as_deref() == Some(text);
    let mut stop_tokens = [generation.eos_token_id.as_slice(), end_tokens.as_slice()].concat();
    stop_tokens.extend(added.iter().filter(|token| ends_turn(&token.content)).map(|token| token.id));
    let chat = ChatAssets {
        tokenizer_json: tokenizer_json.into_bytes(),
        template: template(folder, &config.chat_template)?,
        bos_token: token_text(&config.bos_token),
        eos_token,
        stop_tokens,
        sampling: Sampling {
            temperature: generation.temperature,
            // Some servers write "no limit" as -1.
            top_k: generation.top_k.map(|top_k| top_k.try_into().unwrap_or(0)),
            top_p: generation.top_p,
            min_p: generation.min_p,
            presence_penalty: generation.presence_penalty,
            repetition_penalty: generation.repetition_penalty,
            ..Sampling::default()
        },
    };
    Ok((chat, vocabulary))
}

/// Qwen3.5 and 3.6 list their last few added tokens only in `tokenizer_config.json`.
fn complete_tokenizer(
    text: String,
    listed: BTreeMap<u32, AddedToken>,
) -> Result<(String, Vec<AddedToken>, usize), Fault> {
    let TokenizerFile { added_tokens: mut added, model } = json::parse(&text)?;
    if model.byte_fallback {
        return Err(Fault::Unsupported("a SentencePiece tokenizer, which is not byte-level BPE,".into()));
    }
    let known = added.iter().map(|token| token.id as usize + 1).fold(model.vocab, usize::max);
    let later = listed.into_iter().filter(|(id, _)| *id as usize >= known);
    let later: Vec<_> = later.map(|(id, token)| AddedToken { id, ..token }).collect();
    let Some(vocabulary) = later.last().map(|last| last.id as usize + 1) else {
        return Ok((text, added, known));
    };

    let mut fields: BTreeMap<&str, &RawValue> = json::parse(&text)?;
    let mut entries: Vec<Value> = json::parse(fields.get("added_tokens").map_or("[]", |raw| raw.get()))?;
    entries.extend(later.iter().map(|token| added_token(token.id, &token.content, token.special)));
    let entries = to_raw_value(&entries).map_err(json::invalid)?;
    fields.insert("added_tokens", &entries);
    added.extend(later);
    Ok((serde_json::to_string(&fields).map_err(json::invalid)?, added, vocabulary))
}

fn template(folder: &Path, in_config: &Value) -> Result<Option<String>, ModelError> {
    if let Some(text) = json::read_text(&folder.join("chat_template.jinja"))? {
        // Jinja reads every line ending as "\n", so a file saved on Windows must give the same prompt.
        return Ok(Some(text.replace("\r\n", "\n")));
    }
    let default =
        in_config.as_array().and_then(|named| named.iter().find(|entry| entry["name"] == "default"));
    if let Some(text) = default.map_or(in_config, |entry| &entry["template"]).as_str() {
        return Ok(Some(text.to_owned()));
    }
    let file: Value = json::read(&folder.join("chat_template.json"))?.unwrap_or_default();
    Ok(file["chat_template"].as_str().map(str::to_owned))
}
