//! A model's arithmetic, in one form for every architecture and file format.
//!
//! Norm weights are plain multipliers: the loader has already added Qwen3.5's `1 +`.

use crate::Tensor;

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub hidden: usize,
    /// Tokens that have text. The embedding and output matrices may have padding rows after them.
    pub vocabulary: usize,
    /// The longest context that the model was trained for.
    pub context: usize,
    pub norm_epsilon: f32,
    pub attention: AttentionShape,
    pub rope: Rope,
    /// Present in hybrid models.
    pub delta: Option<DeltaShape>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AttentionShape {
    pub query_heads: usize,
    pub kv_heads: usize,
    /// 64, 128 or 256.
    pub head_size: usize,
    /// Each query head is followed by as many values that gate its output.
    pub gated: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rope {
    /// Radians per position, one for each pair. Only a head's first `2 * len` values rotate.
    pub frequencies: Vec<f32>,
    pub pairs: RopePairs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RopePairs {
    /// `(i, i + frequencies.len())`
    Halves,
    /// `(2i, 2i + 1)`, as in a Llama GGUF.
    Adjacent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeltaShape {
    pub key_heads: usize,
    pub value_heads: usize,
    pub order: HeadOrder,
}

impl DeltaShape {
    pub const HEAD_SIZE: usize = 128;
    pub const CONV_WIDTH: usize = 4;

    /// All query heads, then all key heads, then all value heads.
    pub const fn channels(&self) -> usize {
        (2 * self.key_heads + self.value_heads) * Self::HEAD_SIZE
    }

    pub const fn key_head(&self, value_head: usize) -> usize {
        match self.order {
            HeadOrder::Grouped => value_head / (self.value_heads / self.key_heads),
            HeadOrder::Tiled => value_head % self.key_heads,
        }
    }
}

/// Which key head a value head uses. A GGUF's order cannot be undone without splitting blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HeadOrder {
    /// As in safetensors.
    Grouped,
    /// As in GGUF.
    Tiled,
}

#[derive(Debug, Clone)]
pub struct Weights {
    pub config: Config,
    pub embedding: Tensor,
    pub layers: Vec<Layer>,
    pub norm: Vec<f32>,
    /// Shares the embedding's data when the two are tied.
    pub output: Tensor,
    pub mtp: Option<Mtp>,
    /// Differs whenever the values do. It keys what is kept on disk.
    pub fingerprint: u128,
}

#[derive(Debug, Clone)]
pub struct Layer {
    pub mixer_norm: Vec<f32>,
    pub mixer: Mixer,
    pub feed_forward_norm: Vec<f32>,
    pub feed_forward: FeedForward,
}

#[derive(Debug, Clone)]
pub enum Mixer {
    Attention(Attention),
    DeltaNet(DeltaNet),
}

#[derive(Debug, Clone)]
pub struct Attention {
    pub query: Tensor,
    pub key: Tensor,
    pub value: Tensor,
    pub output: Tensor,
    pub query_norm: Option<Vec<f32>>,
    pub key_norm: Option<Vec<f32>>,
}

#[derive(Debug, Clone)]
pub struct DeltaNet {
    pub qkv: Tensor,
    pub z: Tensor,
    pub a: Tensor,
    pub b: Tensor,
    pub output: Tensor,
    /// `[channels, CONV_WIDTH]`, oldest tap first.
    pub conv: Vec<f32>,
    /// `-exp(A_log)`, one for each value head.
    pub decay: Vec<f32>,
    pub dt_bias: Vec<f32>,
    pub norm: Vec<f32>,
}

#[derive(Debug, Clone)]
pub struct FeedForward {
    pub gate: Tensor,
    pub up: Tensor,
    pub down: Tensor,
}

/// The head that drafts the token after next. It shares the trunk's embedding and output matrix.
#[derive(Debug, Clone)]
pub struct Mtp {
    pub embedding_norm: Vec<f32>,
    pub hidden_norm: Vec<f32>,
    /// `[hidden, 2 * hidden]`, the embedding's half first.
    pub combine: Tensor,
    /// Always an attention layer.
    pub layer: Layer,
    pub norm: Vec<f32>,
}

impl Weights {
    /// Every matrix, a tied output matrix only as the embedding.
    pub fn matrices(&self) -> Vec<&Tensor> {
        let mut matrices = vec![&self.embedding];
        matrices.extend(self.layers.iter().flat_map(Layer::matrices));
        matrices.extend(Some(&self.output).filter(|output| !output.same_data(&self.embedding)));
        matrices.extend(self.mtp.iter().flat_map(|mtp| mtp.layer.matrices().chain([&mtp.combine])));
        matrices
    }

    pub fn bytes(&self) -> u64 {
        total_bytes(self.matrices())
    }

    /// What decoding one token reads: the trunk's layers and the output matrix.
    pub fn bytes_per_token(&self) -> u64 {
        total_bytes(self.layers.iter().flat_map(Layer::matrices).chain([&self.output]))
    }
}

fn total_bytes<'a>(matrices: impl IntoIterator<Item = &'a Tensor>) -> u64 {
    matrices.into_iter().map(|matrix| matrix.bytes().len() as u64).sum()
}

impl Layer {
    pub fn matrices(&self) -> impl Iterator<Item = &Tensor> {
        let mixer = match &self.mixer {
            Mixer::Attention(Attention { query, key, value, output, .. }) => vec![query, key, value, output],
            Mixer::DeltaNet(DeltaNet { qkv, z, a, b, output, .. }) => vec![qkv, z, a, b, output],
        };
        let FeedForward { gate, up, down } = &self.feed_forward;
        mixer.into_iter().chain([gate, up, down])
    }
}
