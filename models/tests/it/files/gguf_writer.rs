//! Writes a tiny checkpoint as a GGUF, with candle's writer.

use std::collections::BTreeMap;
use std::io::Cursor;

use candle_core::Device;
use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use inboard_models::tiny::Kind;
use inboard_models::{Layer, Mixer, Model, Tensor};

#[derive(Clone, Default)]
pub struct Gguf {
    pub values: BTreeMap<String, Value>,
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
}

impl Gguf {
    /// Also returns the checkpoint that it is made from.
    pub fn tiny(kind: Kind) -> (Self, Model) {
        let model = super::open(super::checkpoint(kind).path());
        let (weights, config) = (&model.weights, &model.weights.config);
        let (architecture, base, ffn_norm) = match kind {
            Kind::Hybrid => ("qwen35", 1e7, "post_attention_norm.weight"),
            Kind::Qwen3 => ("qwen3", 1e6, "ffn_norm.weight"),
            Kind::Llama => ("llama", 5e5, "ffn_norm.weight"),
        };
        let layers: Vec<_> = weights.layers.iter().chain(weights.mtp.iter().map(|mtp| &mtp.layer)).collect();
        let mut gguf = Self::default();
        gguf.set("general.architecture", Value::String(architecture.into()));
        for (key, count) in [
            ("block_count", layers.len()),
            ("nextn_predict_layers", layers.len() - weights.layers.len()),
            ("context_length", config.context),
            ("embedding_length", config.hidden),
            ("feed_forward_length", layers[0].feed_forward.up.rows),
            ("attention.head_count", config.attention.query_heads),
            ("attention.head_count_kv", config.attention.kv_heads),
            ("attention.key_length", config.attention.head_size),
            ("rope.dimension_count", 2 * config.rope.frequencies.len()),
            ("ssm.conv_kernel", 4),
            ("ssm.state_size", 128),
            ("ssm.group_count", 2),
            ("ssm.time_step_rank", 4),
        ] {
            gguf.set(&format!("{architecture}.{key}"), Value::U32(count as u32));
        }
        gguf.set(&format!("{architecture}.rope.freq_base"), Value::F32(base));
        gguf.set(
            &format!("{architecture}.attention.layer_norm_rms_epsilon"),
            Value::F32(config.norm_epsilon),
        );
        gguf.vocabulary(&model);

        gguf.matrices("", &[("token_embd", &weights.embedding)]);
        if !weights.output.same_data(&weights.embedding) {
            gguf.matrices("", &[("output", &weights.output)]);
        }
        gguf.vectors("", &[("output_norm.weight", &weights.norm)]);
        for (index, layer) in layers.into_iter().enumerate() {
            gguf.layer(&format!("blk.{index}."), ffn_norm, layer);
        }
        if let Some(mtp) = &weights.mtp {
            gguf.matrices("blk.4.nextn.", &[("eh_proj", &mtp.combine)]);
            gguf.vectors(
                "blk.4.nextn.",
                &[
                    ("enorm.weight", &mtp.embedding_norm),
                    ("hnorm.weight", &mtp.hidden_norm),
                    ("shared_head_norm.weight", &mtp.norm),
                ],
            );
        }
        (gguf, model)
    }

    pub fn set(&mut self, key: &str, value: Value) {
        self.values.insert(key.to_owned(), value);
    }

    /// Moves the tensors whose names begin with `prefix` into a file of their own.
    pub fn split_off(&mut self, prefix: &str) -> Self {
        Self {
            values: BTreeMap::new(),
            tensors: self.tensors.extract_if(.., |name, _| name.starts_with(prefix)).collect(),
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let quantize = |(dimensions, values): &(Vec<usize>, Vec<f32>)| {
            let dtype = if dimensions.get(1).is_some_and(|columns| columns % 32 == 0) {
                GgmlDType::Q8_0
            } else {
                GgmlDType::F32
            };
            QTensor::quantize(
                &candle_core::Tensor::from_slice(values, &dimensions[..], &Device::Cpu).unwrap(),
                dtype,
            )
            .unwrap()
        };
        let tensors: Vec<_> = self.tensors.values().map(quantize).collect();
        let tensors: Vec<_> = self.tensors.keys().map(String::as_str).zip(&tensors).collect();
        let values: Vec<_> = self.values.iter().map(|(key, value)| (key.as_str(), value)).collect();
        let mut file = Cursor::new(Vec::new());
        gguf_file::write(&mut file, &values, &tensors).unwrap();
        file.into_inner()
    }

    fn vocabulary(&mut self, model: &Model) {
        let file: serde_json::Value = serde_json::from_slice(&model.chat.tokenizer_json).unwrap();
        let text = |value: &serde_json::Value| Value::String(value.as_str().unwrap().to_owned());
        let words = file["model"]["vocab"]
            .as_object()
            .unwrap()
            .keys()
            .map(|word| (Value::String(word.clone()), Value::I32(1)));
        let added = file["added_tokens"].as_array().unwrap().iter();
        let added = added
            .map(|token| (text(&token["content"]), Value::I32(if token["special"] == true { 3 } else { 4 })));
        let padding = std::iter::repeat((Value::String("[PAD]".into()), Value::I32(5)));
        let (tokens, kinds) = words.chain(added).chain(padding).take(model.weights.embedding.rows).unzip();
        self.set("tokenizer.ggml.model", Value::String("gpt2".into()));
        self.set("tokenizer.ggml.pre", Value::String("qwen35".into()));
        self.set("tokenizer.ggml.tokens", Value::Array(tokens));
        self.set("tokenizer.ggml.token_type", Value::Array(kinds));
        self.set(
            "tokenizer.ggml.merges",
            Value::Array(file["model"]["merges"].as_array().unwrap().iter().map(text).collect()),
        );
    }

    fn matrices(&mut self, prefix: &str, matrices: &[(&str, &Tensor)]) {
        for (name, matrix) in matrices {
            self.tensors.insert(
                format!("{prefix}{name}.weight"),
                (vec![matrix.rows, matrix.columns], matrix.to_f32()),
            );
        }
    }

    fn vectors(&mut self, prefix: &str, vectors: &[(&str, &[f32])]) {
        for (name, values) in vectors {
            self.tensors.insert(format!("{prefix}{name}"), (vec![values.len()], values.to_vec()));
        }
    }

    fn layer(&mut self, prefix: &str, ffn_norm: &str, layer: &Layer) {
        let ffn = &layer.feed_forward;
        self.matrices(prefix, &[("ffn_gate", &ffn.gate), ("ffn_up", &ffn.up), ("ffn_down", &ffn.down)]);
        self.vectors(
            prefix,
            &[("attn_norm.weight", &layer.mixer_norm), (ffn_norm, &layer.feed_forward_norm)],
        );
        match &layer.mixer {
            Mixer::Attention(it) => {
                self.matrices(
                    prefix,
                    &[
                        ("attn_q", &it.query),
                        ("attn_k", &it.key),
                        ("attn_v", &it.value),
                        ("attn_output", &it.output),
                    ],
                );
                if let (Some(query), Some(key)) = (&it.query_norm, &it.key_norm) {
                    self.vectors(prefix, &[("attn_q_norm.weight", query), ("attn_k_norm.weight", key)]);
                }
            }
            Mixer::DeltaNet(it) => {
                self.matrices(
                    prefix,
                    &[("attn_qkv", &it.qkv), ("attn_gate", &it.z), ("ssm_out", &it.output)],
                );
                self.matrices(prefix, &[("ssm_alpha", &it.a), ("ssm_beta", &it.b)]);
                self.vectors(
                    prefix,
                    &[("ssm_a", &it.decay), ("ssm_dt.bias", &it.dt_bias), ("ssm_norm.weight", &it.norm)],
                );
                self.tensors.insert(
                    format!("{prefix}ssm_conv1d.weight"),
                    (vec![it.conv.len() / 4, 4], it.conv.clone()),
                );
            }
        }
    }
}
