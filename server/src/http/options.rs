//! The options that the routes share, from their wire form to a [`ChatRequest`].

use inboard_protocol::{
    ChatRequest, Conversation, Effort, Input, ResponseFormat, Sampling, Thinking, ToolChoice,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::ApiError;
use super::body::JsonBody;
use super::content::Field;
use crate::wire::Options;

/// Replies that one request may ask for.
const MAX_CHOICES: usize = 128;
/// Each reply gets its own copy of the request.
const MAX_COPIED_BYTES: usize = 128 << 20;

/// Options of other servers that would change the reply, and so cannot be passed over.
const FOREIGN_CONSTRAINTS: &[&str] = &[
    "grammar",
    "json_schema",
    "regex",
    "ebnf",
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
];
const FOREIGN_OPTIONS: &[&str] = &[
    "allowed_token_ids",
    "bad_words",
    "chat_template",
    "continue_final_message",
    "custom_logit_processor",
    "documents",
    "dry_multiplier",
    "dynatemp_range",
    "include_stop_str_in_output",
    "logits_processors",
    "lora",
    "min_tokens",
    "mirostat",
    "n_probs",
    "prompt_logprobs",
    "return_token_ids",
    "stop_token_ids",
    "truncate_prompt_tokens",
    "use_beam_search",
    "xtc_probability",
];

#[derive(Deserialize)]
struct Synonyms {
    max_completion_tokens: Option<i64>,
    max_output_tokens: Option<i64>,
    n_predict: Option<i64>,
    stop_sequences: Option<Vec<String>>,
}

#[derive(Clone, Copy)]
pub struct Delivery {
    pub stream: bool,
    pub include_usage: bool,
}

pub fn read(body: &JsonBody, input: Input) -> Result<(ChatRequest, Delivery), ApiError> {
    body.refuse(FOREIGN_CONSTRAINTS, "not supported; use response_format")?;
    body.refuse(FOREIGN_OPTIONS, "not supported")?;
    body.allow_only("typical_p", &json!(1))?;
    body.allow_only("best_of", &json!(1))?;
    let options: Options = body.part()?;
    let synonyms: Synonyms = body.part()?;

    let limits = [
        ("max_completion_tokens", synonyms.max_completion_tokens),
        ("max_output_tokens", synonyms.max_output_tokens),
        ("max_tokens", options.max_tokens),
        ("n_predict", synonyms.n_predict),
    ];
    // -1 is llama.cpp's way to set no limit and no seed.
    let max_tokens = match limits.into_iter().find_map(|(name, limit)| Some((name, limit?))) {
        None => None,
        Some((_, -1)) => Some(u32::MAX),
        Some((_, limit @ 1..)) => Some(u32::try_from(limit).unwrap_or(u32::MAX)),
        Some((name, _)) => return Err(ApiError::invalid(name, "must be at least 1")),
    };
    let seed = match options.seed.map(|seed| seed.as_u64().or(seed.as_i64().map(i64::cast_unsigned))) {
        Some(None) => return Err(ApiError::invalid("seed", "must be an integer")),
        seed => seed.flatten().filter(|&seed| seed != u64::MAX),
    };
    let top_k = match options.top_k {
        Some(..-1) => return Err(ApiError::invalid("top_k", "must be at least 1, or 0 or -1 for no limit")),
        top_k => top_k.map(|k| u32::try_from(k).unwrap_or(0)),
    };
    let mut stop = match options.stop {
        None => synonyms.stop_sequences.unwrap_or_default(),
        Some(Value::String(one)) => vec![one],
        Some(many) => serde_json::from_value(many)
            .map_err(|_| ApiError::invalid("stop", "must be a string or a list of strings"))?,
    };
    stop.retain(|text| !text.is_empty());

    let sampling = Sampling {
        temperature: options.temperature,
        top_k,
        top_p: options.top_p,
        min_p: options.min_p,
        presence_penalty: options.presence_penalty,
        frequency_penalty: options.frequency_penalty,
        repetition_penalty: options.repetition_penalty.or(options.repeat_penalty),
        seed,
        logit_bias: options.logit_bias.into_iter().flatten().collect(),
    };
    let ignore_eos = options.ignore_eos.unwrap_or(false);
    let delivery = Delivery {
        stream: options.stream.unwrap_or(false),
        include_usage: options.stream_options.and_then(|options| options.include_usage).unwrap_or(false),
    };
    Ok((ChatRequest { input, sampling, max_tokens, stop, ignore_eos, ..ChatRequest::default() }, delivery))
}

/// How many replies each of `prompts` prompts gets.
pub fn choices(body: &JsonBody, prompts: usize) -> Result<usize, ApiError> {
    #[derive(Deserialize)]
    struct Choices {
        n: Option<usize>,
    }
    let n = body.part::<Choices>()?.n.unwrap_or(1);
    if n.saturating_mul(body.bytes()) > MAX_COPIED_BYTES {
        Err(ApiError::invalid(
            "n",
            format!("n times the body's size must stay under {} MiB", MAX_COPIED_BYTES >> 20),
        ))
    } else if (1..=MAX_CHOICES).contains(&n.saturating_mul(prompts)) {
        Ok(n)
    } else {
        Err(ApiError::invalid("n", format!("n times the number of prompts must be from 1 to {MAX_CHOICES}")))
    }
}

/// `n` requests that differ in their seed.
pub fn repeated(request: &ChatRequest, n: usize) -> impl Iterator<Item = ChatRequest> {
    (0..n as u64).map(|index| {
        let mut request = request.clone();
        request.sampling.seed = request.sampling.seed.map(|seed| seed.wrapping_add(index));
        request
    })
}

pub fn alternatives(count: u32, name: &str) -> Result<u8, ApiError> {
    u8::try_from(count)
        .ok()
        .filter(|&count| count <= 20)
        .ok_or_else(|| ApiError::invalid(name, "must be from 0 to 20"))
}

pub fn thinking(effort: &Field) -> Result<Thinking, ApiError> {
    let Some(level) = effort.optional_string()?.map(str::to_lowercase) else {
        return Ok(Thinking::default());
    };
    if level == "none" {
        return Ok(Thinking { enabled: Some(false), ..Thinking::default() });
    }
    let effort: Effort = serde_json::from_value(level.into())
        .map_err(|_| effort.invalid("must be none, minimal, low, medium, high, xhigh or max"))?;
    Ok(Thinking { effort: Some(effort), ..Thinking::default() })
}

/// Asks the template to show the thinking of earlier turns, which also keeps them in the cache.
pub fn keep_old_thinking(conversation: &mut Conversation) {
    conversation.template_options.entry("preserve_thinking").or_insert(true.into());
}

/// As chat completions, responses or Anthropic's messages spell it.
pub fn tool_choice(choice: &Field) -> Result<ToolChoice, ApiError> {
    if choice.value.is_null() {
        return Ok(ToolChoice::Auto);
    }
    match choice.value.as_str().or(choice.value["type"].as_str()) {
        Some("auto") => Ok(ToolChoice::Auto),
        Some("none") => Ok(ToolChoice::None),
        Some("required" | "any") => Ok(ToolChoice::Required),
        Some("function" | "tool") => {
            let named =
                if choice.value["function"].is_null() { choice.clone() } else { choice.get("function") };
            Ok(ToolChoice::Named(named.get("name").string()?.to_owned()))
        }
        _ => Err(choice.invalid("must be auto, none, required or one named function")),
    }
}

/// The schema lies under `json_schema` in chat completions, and beside the type elsewhere.
pub fn response_format(format: &Field) -> Result<ResponseFormat, ApiError> {
    if format.value.is_null() {
        return Ok(ResponseFormat::Text);
    }
    let holder =
        if format.value["json_schema"].is_null() { format.clone() } else { format.get("json_schema") };
    let schema = holder.get("schema");
    match (format.get("type").string()?, schema.value) {
        ("text", _) => Ok(ResponseFormat::Text),
        ("json_object", Value::Null) => Ok(ResponseFormat::JsonObject),
        ("json_schema", Value::Null) => Err(schema.invalid("is missing")),
        ("json_object" | "json_schema", schema) => Ok(ResponseFormat::JsonSchema(schema.clone())),
        _ => Err(format.get("type").invalid("must be text, json_object or json_schema")),
    }
}
