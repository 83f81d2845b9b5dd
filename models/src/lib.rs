//! What a model is: its files, weights, tokenizer, chat template and output format.

mod chat_assets;
mod tensor;
pub mod text;
mod weights;

pub use chat_assets::ChatAssets;
pub use tensor::{DType, IQ4_CODEBOOK, MappedFile, Tensor, iq3s_grid};
pub use text::{ChatFormat, ChatFormatError};
pub use weights::{
    Attention, AttentionShape, Config, DeltaNet, DeltaShape, FeedForward, HeadOrder, Layer, Mixer, Mtp, Rope,
    RopePairs, Weights,
};
