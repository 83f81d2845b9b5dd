//! Tiny seeded checkpoints for tests. Their text is noise, but every file of a real model is there.
//!
//! `make_goldens.py` beside this file runs transformers on them to make the goldens.

use std::path::Path;
use std::{fs, io};

use half::bf16;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use crate::layout::{Layout, Part, Size, Slot};
use crate::load::folder;
use crate::synthetic::random_vector;
use crate::text::CallSyntax;
use crate::{ChatAssets, DType, Tensor};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Qwen3.5: three DeltaNet layers with two value heads to a key head, attention, and an MTP head.
    Hybrid,
    /// Tied embeddings, and heads that are together wider than the model.
    Qwen3,
    /// With Llama 3's rope scaling.
    Llama,
}

/// The last few are padding.
const TOKEN_ROWS: usize = 288;

impl Kind {
    pub const ALL: [Self; 3] = [Self::Hybrid, Self::Qwen3, Self::Llama];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Hybrid => "hybrid",
            Self::Qwen3 => "qwen3",
            Self::Llama => "llama",
        }
    }

    const fn call_syntax(self) -> CallSyntax {
        match self {
            Self::Hybrid => CallSyntax::Xml,
            Self::Qwen3 => CallSyntax::Hermes,
            Self::Llama => CallSyntax::JsonList,
        }
    }

    fn config(self) -> Value {
        match self {
            Self::Hybrid => json!({
                "model_type": "qwen3_5", "tie_word_embeddings": false,
                "text_config": {
                    "model_type": "qwen3_5_text", "vocab_size": TOKEN_ROWS, "max_position_embeddings": 32768,
                    "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 4, "rms_norm_eps": 1e-6,
                    "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 256,
                    "linear_num_key_heads": 2, "linear_num_value_heads": 4, "mtp_num_hidden_layers": 1,
                    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
                },
            }),
            Self::Qwen3 => json!({
                "model_type": "qwen3", "tie_word_embeddings": true, "vocab_size": TOKEN_ROWS,
                "max_position_embeddings": 32768, "rope_theta": 1e6, "rms_norm_eps": 1e-6,
                "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2,
                "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128,
            }),
            Self::Llama => json!({
                "model_type": "llama", "tie_word_embeddings": false, "vocab_size": TOKEN_ROWS,
                "max_position_embeddings": 32768, "rope_theta": 5e5, "rms_norm_eps": 1e-5,
                "hidden_size": 192, "intermediate_size": 160, "num_hidden_layers": 2,
                "num_attention_heads": 3, "num_key_value_heads": 1,
                "rope_scaling": {
                    "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
                    "original_max_position_embeddings": 64,
                },
            }),
        }
    }
}

/// Writes the checkpoint's files into `folder`, which is created if need be.
pub fn write(kind: Kind, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let chat = ChatAssets::miniature(kind.call_syntax());
    let generation =
        json!({"eos_token_id": chat.stop_tokens, "temperature": 1.0, "top_k": 20, "top_p": 0.95});
    fs::write(folder.join("tokenizer.json"), chat.tokenizer_json)?;
    for (name, text) in [
        ("config.json", kind.config().to_string()),
        ("generation_config.json", generation.to_string()),
        ("tokenizer_config.json", json!({"eos_token": chat.eos_token}).to_string()),
        ("chat_template.jinja", chat.template.unwrap_or_default()),
    ] {
        fs::write(folder.join(name), text)?;
    }

    let mut layout = folder::config::read(&folder.join("config.json")).map_err(io::Error::other)?.layout;
    layout.mtp = kind == Kind::Hybrid;
    let trunk = if kind == Kind::Hybrid { "model.language_model." } else { "model." };
    let tensors: Vec<_> =
        (0..).zip(layout.slots()).map(|(seed, slot)| (slot, bf16_values(&layout, slot, seed))).collect();
    let views = tensors.iter().map(|(slot, data)| {
        Ok((
            layout.safetensors_name(trunk, *slot),
            TensorView::new(Dtype::BF16, layout.dimensions(slot.part), data)?,
        ))
    });
    let file = views.collect::<Result<Vec<_>, _>>().and_then(|views| safetensors::serialize(views, None));
    fs::write(folder.join(folder::shards::SINGLE), file.map_err(io::Error::other)?)
}

/// A sequence of tokens, and after each the logits that transformers gives in fp32, without padding.
pub fn golden(kind: Kind) -> (Vec<u32>, Vec<f32>) {
    let file =
        SafeTensors::deserialize(include_bytes!("goldens.safetensors")).expect("the goldens are built in");
    let data = |name| file.tensor(name).expect("the goldens cover every kind").data();
    (bytemuck::pod_collect_to_vec(data("ids")), bytemuck::pod_collect_to_vec(data(kind.name())))
}

fn bf16_values(layout: &Layout, slot: Slot, seed: u64) -> Vec<u8> {
    let len = match layout.size(slot.part) {
        Size::Vector(len) => len,
        Size::Matrix { rows, columns } => {
            // Doubled for the last matrix, so that the logits differ clearly.
            let gain = if matches!(slot.part, Part::Embedding | Part::Output) { 2.0 } else { 1.0 };
            let spread = gain / (columns as f32).sqrt();
            return Tensor::random_with_spread(DType::Bf16, rows, columns, spread, seed).bytes().to_vec();
        }
    };
    let stored = |value: f32| match slot.part {
        Part::Decay => (-value).ln(),
        part if layout.is_stored_less_one(part) => value - 1.0,
        _ => value,
    };
    let values = random_vector(slot.part, len, &mut fastrand::Rng::with_seed(seed));
    values.into_iter().flat_map(|value| bf16::from_f32(stored(value)).to_le_bytes()).collect()
}
