//! Writes the tiny hybrid checkpoint as a GGUF, with candle's writer.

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
    pub fn tiny() -> (Self, Model) {
        let model = super::open(super::checkpoint(Kind::Hybrid).path());
        let weights = &model.weights;
        let mut gguf = Self::default();
        gguf.set("general.architecture", Value::String("qwen35".into()));
        for (key, count) in [
            ("block_count", 5),
            ("nextn_predict_layers", 1),
            ("context_length", 32768),
            ("embedding_length", 128),
            ("feed_forward_length", 256),
            ("attention.head_count", 2),
            ("attention.head_count_kv", 1),
            ("attention.key_length", 256),
            ("rope.dimension_count", 64),
            ("ssm.conv_kernel", 4),
            ("ssm.state_size", 128),
            ("ssm.group_count", 2),
            ("ssm.time_step_rank", 4),
        ] {
            gguf.set(&format!("qwen35.{key}"), Value::U32(count));
        }
        gguf.set("qwen35.rope.freq_base", Value::F32(1e7));
        gguf.set("qwen35.attention.layer_norm_rms_epsilon", Value::F32(1e-6));
        gguf.vocabulary(&model);

        gguf.matrices("", &[("token_embd", &weights.embedding), ("output", &weights.output)]);
        gguf.vectors("", &[("output_norm.weight", &weights.norm)]);
        let mtp = weights.mtp.as_ref().unwrap();
        for (index, layer) in weights.layers.iter().chain([&mtp.layer]).enumerate() {
            gguf.layer(&format!("blk.{index}."), layer);
        }
        gguf.matrices("blk.4.nextn.", &[("eh_proj", &mtp.combine)]);
        gguf.vectors(
            "blk.4.nextn.",
            &[
                ("enorm.weight", &mtp.embedding_norm),
                ("hnorm.weight", &mtp.hidden_norm),
                ("shared_head_norm.weight", &mtp.norm),
            ],
        );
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

    fn layer(&mut self, prefix: &str, layer: &Layer) {
        let ffn = &layer.feed_forward;
        self.matrices(prefix, &[("ffn_gate", &ffn.gate), ("ffn_up", &ffn.up), ("ffn_down", &ffn.down)]);
        self.vectors(
            prefix,
            &[
                ("attn_norm.weight", &layer.mixer_norm),
                ("post_attention_norm.weight", &layer.feed_forward_norm),
            ],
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
                let [query, key] = [&it.query_norm, &it.key_norm].map(|norm| norm.as_deref().unwrap());
                self.vectors(prefix, &[("attn_q_norm.weight", query), ("attn_k_norm.weight", key)]);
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
