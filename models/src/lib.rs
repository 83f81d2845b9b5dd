//! What a model is: its files, weights, tokenizer, chat template and output format.

mod assemble;
mod chat_assets;
mod error;
mod hub;
mod layout;
mod load;
mod storage;
mod synthetic;
mod tensor;
pub mod text;
pub mod tiny;
mod weights;

pub use chat_assets::ChatAssets;
pub use error::{Fault, ModelError};
pub use hub::{Download, Hub, HubError, Listed, Machine, Resolved, list, look_up, pull, resolve};
pub use load::{Model, OpenOptions, Precision, memory_needed};
pub use storage::{Gigabytes, Progress};
pub use synthetic::{Mix, SyntheticError, SyntheticOptions, synthetic};
pub use tensor::{DType, IQ4_CODEBOOK, MappedFile, Tensor, iq3s_grid};
pub use text::{ChatFormat, ChatFormatError};
pub use weights::{
    Attention, AttentionShape, Config, DeltaNet, DeltaShape, FeedForward, HeadOrder, Layer, Mixer, Mtp, Rope,
    RopePairs, Weights,
};
