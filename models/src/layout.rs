//! Which tensors a model has, their sizes, and their names in each file format.

use crate::{Config, DType, DeltaShape, Fault};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    /// Also 3.6 and 3.8.
    Qwen35,
    Qwen3,
    Llama,
}

#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub family: Family,
    pub config: Config,
    /// For each layer, whether it is DeltaNet.
    pub recurrent: Vec<bool>,
    pub feed_forward: usize,
    /// Rows of the embedding, padding included.
    pub token_rows: usize,
    pub tied: bool,
    pub mtp: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Embedding,
    FinalNorm,
    Output,
    MixerNorm,
    FeedForwardNorm,
    Gate,
    Up,
    Down,
    Query,
    Key,
    Value,
    AttentionOutput,
    QueryNorm,
    KeyNorm,
    Qkv,
    Z,
    A,
    B,
    DeltaOutput,
    Conv,
    Decay,
    DtBias,
    DeltaNorm,
    MtpCombine,
    MtpEmbeddingNorm,
    MtpHiddenNorm,
    MtpNorm,
}

/// One tensor. The MTP head is the layer after the trunk's last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    pub layer: Option<usize>,
    pub part: Part,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Size {
    Matrix { rows: usize, columns: usize },
    Vector(usize),
}

pub(crate) const MAX_LAYERS: usize = 1024;
/// Far above any real model, and low enough that no product of three sizes overflows.
pub(crate) const MAX_WIDTH: usize = 1 << 20;

impl Part {
    /// The names in GGUF and in safetensors, without the layer's prefix.
    const fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Embedding => ("token_embd.weight", "embed_tokens.weight"),
            Self::FinalNorm => ("output_norm.weight", "norm.weight"),
            Self::Output => ("output.weight", "lm_head.weight"),
            Self::MixerNorm => ("attn_norm.weight", "input_layernorm.weight"),
            Self::FeedForwardNorm => ("ffn_norm.weight", "post_attention_layernorm.weight"),
            Self::Gate => ("ffn_gate.weight", "mlp.gate_proj.weight"),
            Self::Up => ("ffn_up.weight", "mlp.up_proj.weight"),
            Self::Down => ("ffn_down.weight", "mlp.down_proj.weight"),
            Self::Query => ("attn_q.weight", "self_attn.q_proj.weight"),
            Self::Key => ("attn_k.weight", "self_attn.k_proj.weight"),
            Self::Value => ("attn_v.weight", "self_attn.v_proj.weight"),
            Self::AttentionOutput => ("attn_output.weight", "self_attn.o_proj.weight"),
            Self::QueryNorm => ("attn_q_norm.weight", "self_attn.q_norm.weight"),
            Self::KeyNorm => ("attn_k_norm.weight", "self_attn.k_norm.weight"),
            Self::Qkv => ("attn_qkv.weight", "linear_attn.in_proj_qkv.weight"),
            Self::Z => ("attn_gate.weight", "linear_attn.in_proj_z.weight"),
            Self::A => ("ssm_alpha.weight", "linear_attn.in_proj_a.weight"),
            Self::B => ("ssm_beta.weight", "linear_attn.in_proj_b.weight"),
            Self::DeltaOutput => ("ssm_out.weight", "linear_attn.out_proj.weight"),
            Self::Conv => ("ssm_conv1d.weight", "linear_attn.conv1d.weight"),
            Self::Decay => ("ssm_a", "linear_attn.A_log"),
            Self::DtBias => ("ssm_dt.bias", "linear_attn.dt_bias"),
            Self::DeltaNorm => ("ssm_norm.weight", "linear_attn.norm.weight"),
            Self::MtpCombine => ("nextn.eh_proj.weight", "mtp.fc.weight"),
            Self::MtpEmbeddingNorm => ("nextn.enorm.weight", "mtp.pre_fc_norm_embedding.weight"),
            Self::MtpHiddenNorm => ("nextn.hnorm.weight", "mtp.pre_fc_norm_hidden.weight"),
            Self::MtpNorm => ("nextn.shared_head_norm.weight", "mtp.norm.weight"),
        }
    }
}

impl Layout {
    /// Refuses sizes that contradict each other or that the kernels are not written for.
    pub fn validate(&self) -> Result<(), Fault> {
        let Config { hidden, vocabulary, context, norm_epsilon, attention, rope, delta } = &self.config;
        let (key_heads, value_heads) = delta.map_or((1, 1), |delta| (delta.key_heads, delta.value_heads));
        for (name, value, limit) in [
            ("layer count", self.recurrent.len(), MAX_LAYERS),
            ("hidden size", *hidden, MAX_WIDTH),
            ("feed-forward size", self.feed_forward, MAX_WIDTH),
            ("number of embeddings", self.token_rows, MAX_WIDTH),
            ("vocabulary size", *vocabulary, self.token_rows),
            ("context length", *context, 1 << 30),
            ("number of attention heads", attention.query_heads, 1024),
            ("number of key-value heads", attention.kv_heads, attention.query_heads),
            ("number of DeltaNet value heads", value_heads, 1024),
            ("number of DeltaNet key heads", key_heads, value_heads),
        ] {
            if !(1..=limit).contains(&value) {
                return Err(Fault::Damaged(format!("its {name} is {value}, outside 1 to {limit}")));
            }
        }
        if attention.query_heads % attention.kv_heads != 0 || value_heads % key_heads != 0 {
            return Err(Fault::Damaged("its heads do not divide into equal groups".into()));
        }
        if ![64, 128, 256].contains(&attention.head_size) {
            return Err(Fault::Unsupported(format!("an attention head size of {}", attention.head_size)));
        }
        if let Some(width) = [*hidden, self.feed_forward].into_iter().find(|width| width % 32 != 0) {
            return Err(Fault::Unsupported(format!("a layer width of {width}, not a multiple of 32,")));
        }
        let positive = |value: &f32| value.is_finite() && *value > 0.0;
        if !(1..=attention.head_size / 2).contains(&rope.frequencies.len())
            || !rope.frequencies.iter().all(positive)
        {
            return Err(Fault::Damaged("its rope settings are out of range".into()));
        }
        if !positive(norm_epsilon) {
            return Err(Fault::Damaged(format!("its norm epsilon is {norm_epsilon}")));
        }
        if delta.is_none() && self.recurrent.contains(&true) {
            return Err(Fault::Damaged("it has DeltaNet layers but does not give their sizes".into()));
        }
        Ok(())
    }

    pub fn mtp_layer(&self) -> usize {
        self.recurrent.len()
    }

    pub fn is_recurrent(&self, layer: usize) -> bool {
        self.recurrent.get(layer) == Some(&true)
    }

    /// Every tensor, in the order of the forward pass.
    pub fn slots(&self) -> Vec<Slot> {
        use Part::*;
        let mut slots = vec![Slot { layer: None, part: Embedding }];
        for layer in 0..self.recurrent.len() + usize::from(self.mtp) {
            let head: &[Part] = if layer == self.mtp_layer() {
                &[MtpEmbeddingNorm, MtpHiddenNorm, MtpCombine, MtpNorm]
            } else {
                &[]
            };
            let mixer: &[Part] = match self.family {
                _ if self.is_recurrent(layer) => &[Qkv, Z, A, B, Conv, Decay, DtBias, DeltaNorm, DeltaOutput],
                Family::Llama => &[Query, Key, Value, AttentionOutput],
                Family::Qwen3 | Family::Qwen35 => &[Query, Key, Value, QueryNorm, KeyNorm, AttentionOutput],
            };
            let parts = [head, &[MixerNorm], mixer, &[FeedForwardNorm, Gate, Up, Down]].concat();
            slots.extend(parts.into_iter().map(|part| Slot { layer: Some(layer), part }));
        }
        slots.push(Slot { layer: None, part: FinalNorm });
        slots.extend((!self.tied).then_some(Slot { layer: None, part: Output }));
        slots
    }

    pub fn size(&self, part: Part) -> Size {
        use Part::*;
        let Config { hidden, attention, delta, .. } = self.config;
        let queries = attention.query_heads * attention.head_size;
        let (channels, value_heads) = delta.map_or((0, 0), |delta| (delta.channels(), delta.value_heads));
        let values = value_heads * DeltaShape::HEAD_SIZE;
        let (rows, columns) = match part {
            Embedding | Output => (self.token_rows, hidden),
            Gate | Up => (self.feed_forward, hidden),
            Down => (hidden, self.feed_forward),
            Query => (if attention.gated { 2 * queries } else { queries }, hidden),
            Key | Value => (attention.kv_heads * attention.head_size, hidden),
            AttentionOutput => (hidden, queries),
            Qkv => (channels, hidden),
            Z => (values, hidden),
            A | B => (value_heads, hidden),
            DeltaOutput => (hidden, values),
            MtpCombine => (hidden, 2 * hidden),
            FinalNorm | MixerNorm | FeedForwardNorm | MtpEmbeddingNorm | MtpHiddenNorm | MtpNorm => {
                return Size::Vector(hidden);
            }
            QueryNorm | KeyNorm => return Size::Vector(attention.head_size),
            Conv => return Size::Vector(channels * DeltaShape::CONV_WIDTH),
            Decay | DtBias => return Size::Vector(value_heads),
            DeltaNorm => return Size::Vector(DeltaShape::HEAD_SIZE),
        };
        Size::Matrix { rows, columns }
    }

    /// The dimensions that a safetensors file gives this part, outermost first.
    pub fn dimensions(&self, part: Part) -> Vec<usize> {
        match self.size(part) {
            Size::Matrix { rows, columns } => vec![rows, columns],
            Size::Vector(len) if part == Part::Conv => {
                vec![len / DeltaShape::CONV_WIDTH, 1, DeltaShape::CONV_WIDTH]
            }
            Size::Vector(len) => vec![len],
        }
    }

    /// Every matrix, with its rows and columns.
    pub fn matrices(&self) -> impl Iterator<Item = (Slot, usize, usize)> {
        self.slots().into_iter().filter_map(|slot| match self.size(slot.part) {
            Size::Matrix { rows, columns } => Some((slot, rows, columns)),
            Size::Vector(_) => None,
        })
    }

    pub fn gguf_name(&self, slot: Slot) -> String {
        let name = match (self.family, slot.part) {
            (Family::Qwen35, Part::FeedForwardNorm) => "post_attention_norm.weight",
            _ => slot.part.names().0,
        };
        slot.layer.map_or_else(|| name.to_owned(), |layer| format!("blk.{layer}.{name}"))
    }

    /// `trunk` is the prefix of the language model's tensors, such as `model.`.
    pub fn safetensors_name(&self, trunk: &str, slot: Slot) -> String {
        let name = slot.part.names().1;
        match slot.layer {
            _ if slot.part == Part::Output || name.starts_with("mtp.") => name.to_owned(),
            None => format!("{trunk}{name}"),
            Some(layer) if layer == self.mtp_layer() => format!("mtp.layers.0.{name}"),
            Some(layer) => format!("{trunk}layers.{layer}.{name}"),
        }
    }

    /// Whether a safetensors file holds this norm's weight less one.
    pub fn is_stored_less_one(&self, part: Part) -> bool {
        use Part::*;
        self.family == Family::Qwen35
            && matches!(
                part,
                FinalNorm
                    | MixerNorm
                    | FeedForwardNorm
                    | QueryNorm
                    | KeyNorm
                    | MtpEmbeddingNorm
                    | MtpHiddenNorm
                    | MtpNorm
            )
    }

    /// The type that the Q4_K_M recipe gives a matrix: six bits for the most sensitive, else four.
    pub fn q4_k_m(&self, slot: Slot, columns: usize) -> DType {
        let layers = self.recurrent.len() + usize::from(self.mtp);
        let six_bits = match (slot.part, slot.layer) {
            (Part::Output, _) => true,
            (Part::Embedding, _) => self.tied,
            (Part::Qkv | Part::Value | Part::Down, Some(layer)) => {
                layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2
            }
            _ => false,
        };
        match (six_bits, columns.is_multiple_of(DType::Q4K.block_len())) {
            (true, true) => DType::Q6K,
            (false, true) => DType::Q4K,
            (true, false) => DType::Q8_0,
            (false, false) => DType::Q5_0,
        }
    }

    pub fn q4_k_m_bytes(&self) -> u64 {
        self.matrices()
            .map(|(slot, rows, columns)| (rows * self.q4_k_m(slot, columns).row_bytes(columns)) as u64)
            .sum()
    }
}

/// Marks all layers but the last of every `interval` as DeltaNet.
pub(crate) fn hybrid_layers(layers: usize, interval: usize) -> Vec<bool> {
    (1..=layers).map(|count| !count.is_multiple_of(interval)).collect()
}

/// Radians per position for each pair of the `width` values that rotate.
pub(crate) fn rope_frequencies(base: f64, width: usize) -> Vec<f32> {
    (0..width.min(MAX_WIDTH) / 2).map(|pair| base.powf(-2.0 * pair as f64 / width as f64) as f32).collect()
}
