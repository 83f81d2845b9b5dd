//! Reads a model's layout from `config.json`.

use std::f64::consts::TAU;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::chat::TokenIds;
use super::json;
use crate::error::{At, quoted};
use crate::layout::{Family, Layout, MAX_LAYERS, hybrid_layers, rope_frequencies};
use crate::load::{unscaled_context, unsupported_architecture};
use crate::{AttentionShape, Config, DeltaShape, Fault, HeadOrder, ModelError, Rope, RopePairs};

pub(crate) struct Described {
    /// Its vocabulary, and whether it has an MTP head, are still to be learnt from the other files.
    pub layout: Layout,
    pub end_tokens: TokenIds,
    /// The rows and columns that share a scale in an FP8 matrix.
    pub fp8_tile: [usize; 2],
}

#[derive(Deserialize)]
struct Settings {
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    vocab_size: usize,
    max_position_embeddings: usize,
    rms_norm_eps: f32,
    #[serde(default)]
    tie_word_embeddings: bool,
    #[serde(default)]
    eos_token_id: TokenIds,
    layer_types: Option<Vec<String>>,
    full_attention_interval: Option<usize>,
    linear_num_key_heads: Option<usize>,
    linear_num_value_heads: Option<usize>,
    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    rope_type: Option<String>,
    factor: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    original_max_position_embeddings: Option<usize>,
}

pub(crate) fn read(path: &Path) -> Result<Described, ModelError> {
    let missing = || Fault::Foreign("there is no such file".into());
    json::read(path)?.ok_or_else(missing).and_then(describe).at(path)
}

fn describe(mut fields: Map<String, Value>) -> Result<Described, Fault> {
    let family = match fields.get("model_type").and_then(Value::as_str) {
        Some("qwen3_5" | "qwen3_5_text") => Family::Qwen35,
        Some("qwen3") => Family::Qwen3,
        Some("llama") => Family::Llama,
        Some(other) => return Err(unsupported_architecture(other)),
        None => return Err(Fault::Foreign("this file has no model_type".into())),
    };
    // Releases and re-exports nest the same fields differently, so all are brought to one level.
    for nested in ["text_config", "rope_parameters", "rope_scaling"] {
        if let Some(Value::Object(inner)) = fields.remove(nested) {
            let tied = fields.remove("tie_word_embeddings");
            let inner = inner
                .into_iter()
                .map(|(key, value)| (if key == "type" { "rope_type".into() } else { key }, value));
            fields.extend(inner.chain(tied.map(|tied| ("tie_word_embeddings".into(), tied))));
        }
    }
    fields.retain(|_, value| !value.is_null());
    let fp8_tile = fp8_tile(&fields)?;
    refuse_variants(&fields)?;
    let settings: Settings = serde_json::from_value(Value::Object(fields)).map_err(json::invalid)?;
    let layout = settings.layout(family)?;
    layout.validate()?;
    Ok(Described { layout, end_tokens: settings.eos_token_id, fp8_tile })
}

fn fp8_tile(fields: &Map<String, Value>) -> Result<[usize; 2], Fault> {
    if fields.contains_key("quantization") {
        return Err(Fault::Unsupported("MLX quantization".into()));
    }
    let Some(quantization) = fields.get("quantization_config") else { return Ok([128, 128]) };
    let method = quantization["quant_method"].as_str().unwrap_or("unnamed");
    if method == "fp8" {
        let tile = <[usize; 2]>::deserialize(&quantization["weight_block_size"])
            .ok()
            .filter(|tile| !tile.contains(&0));
        return tile.ok_or_else(|| Fault::Unsupported("FP8 without a weight_block_size".into()));
    }
    // Containers such as compressed-tensors and ModelOpt name the number format further in.
    let format =
        if quantization.to_string().to_ascii_uppercase().contains("NVFP4") { "NVFP4" } else { method };
    Err(Fault::Unsupported(format!("{} quantization", quoted(&format.to_ascii_uppercase()))))
}

/// Settings that would change the arithmetic if they had any other value.
fn refuse_variants(fields: &Map<String, Value>) -> Result<(), Fault> {
    let silu = [Value::from("silu"), Value::from("swish")];
    let fixed: [(&str, &[Value]); 10] = [
        ("hidden_act", &silu),
        ("output_gate_type", &silu),
        ("attn_output_gate", &[true.into()]),
        ("attention_bias", &[false.into()]),
        ("mlp_bias", &[false.into()]),
        ("use_sliding_window", &[false.into()]),
        ("rope_interleaved", &[false.into()]),
        ("linear_key_head_dim", &[DeltaShape::HEAD_SIZE.into()]),
        ("linear_value_head_dim", &[DeltaShape::HEAD_SIZE.into()]),
        ("linear_conv_kernel_dim", &[DeltaShape::CONV_WIDTH.into()]),
    ];
    for (key, supported) in fixed {
        if let Some(value) = fields.get(key).filter(|value| !supported.contains(value)) {
            return Err(Fault::Unsupported(format!("a model with {key} = {:.80}", value.to_string())));
        }
    }
    Ok(())
}

fn required<T>(value: Option<T>, key: &str) -> Result<T, Fault> {
    value.ok_or_else(|| Fault::Damaged(format!("{key} is missing")))
}

impl Settings {
    fn layout(&self, family: Family) -> Result<Layout, Fault> {
        let hybrid = family == Family::Qwen35;
        let attention = AttentionShape {
            query_heads: self.num_attention_heads,
            kv_heads: self.num_key_value_heads.unwrap_or(self.num_attention_heads),
            head_size: self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads.max(1)),
            gated: hybrid,
        };
        let (frequencies, context) = self.rope_and_context(family, attention.head_size)?;
        let config = Config {
            hidden: self.hidden_size,
            vocabulary: self.vocab_size,
            context,
            norm_epsilon: self.rms_norm_eps,
            attention,
            rope: Rope { frequencies, pairs: RopePairs::Halves },
            delta: hybrid.then(|| self.delta()).transpose()?,
        };
        Ok(Layout {
            family,
            config,
            recurrent: self.recurrent_layers(hybrid)?,
            feed_forward: self.intermediate_size,
            token_rows: self.vocab_size,
            tied: self.tie_word_embeddings,
            mtp: false,
        })
    }

    fn delta(&self) -> Result<DeltaShape, Fault> {
        Ok(DeltaShape {
            key_heads: required(self.linear_num_key_heads, "linear_num_key_heads")?,
            value_heads: required(self.linear_num_value_heads, "linear_num_value_heads")?,
            order: HeadOrder::Grouped,
        })
    }

    fn recurrent_layers(&self, hybrid: bool) -> Result<Vec<bool>, Fault> {
        let layers = self.num_hidden_layers;
        if layers > MAX_LAYERS || self.layer_types.as_ref().is_some_and(|types| types.len() != layers) {
            return Err(Fault::Damaged(format!("num_hidden_layers cannot be {layers}")));
        }
        let Some(types) = &self.layer_types else {
            return Ok(hybrid_layers(
                layers,
                if hybrid { self.full_attention_interval.unwrap_or(4) } else { 1 },
            ));
        };
        let is_recurrent = |kind: &String| match kind.as_str() {
            "linear_attention" => Ok(true),
            "full_attention" => Ok(false),
            other => Err(Fault::Unsupported(format!("the layer type {}", quoted(other)))),
        };
        types.iter().map(is_recurrent).collect()
    }

    fn rope_and_context(&self, family: Family, head_size: usize) -> Result<(Vec<f32>, usize), Fault> {
        let share = self.partial_rotary_factor.unwrap_or(if family == Family::Qwen35 { 0.25 } else { 1.0 });
        let mut frequencies =
            rope_frequencies(self.rope_theta.unwrap_or(10_000.0), (head_size as f64 * share) as usize);
        let mut context = self.max_position_embeddings;
        match self.rope_type.as_deref().unwrap_or("default") {
            "default" => {}
            "linear" => {
                let factor = required(self.factor, "the rope's factor")? as f32;
                frequencies.iter_mut().for_each(|frequency| *frequency /= factor);
            }
            "llama3" => self.stretch_long_waves(&mut frequencies)?,
            other => context = unscaled_context(family, other, self.original_max_position_embeddings)?,
        }
        Ok((frequencies, context))
    }

    /// Llama 3 slows the pairs that turn rarely in the original context, and blends those in between.
    fn stretch_long_waves(&self, frequencies: &mut [f32]) -> Result<(), Fault> {
        let factor = required(self.factor, "the rope's factor")?;
        let low = required(self.low_freq_factor, "low_freq_factor")?;
        let high = required(self.high_freq_factor, "high_freq_factor")?;
        let original = required(self.original_max_position_embeddings, "original_max_position_embeddings")?;
        for frequency in frequencies {
            let turns = f64::from(*frequency) * original as f64 / TAU;
            let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
            *frequency *= (kept + (1.0 - kept) / factor) as f32;
        }
        Ok(())
    }
}
