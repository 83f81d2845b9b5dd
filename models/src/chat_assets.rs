//! What a model's files say about text, in the same form whichever format they came in.

use inboard_protocol::Sampling;

#[derive(Debug, Clone, Default)]
pub struct ChatAssets {
    /// A `tokenizer.json`, read from the folder or made from a GGUF's vocabulary.
    pub tokenizer_json: Vec<u8>,
    /// Jinja source.
    pub template: Option<String>,
    pub bos_token: Option<String>,
    pub eos_token: Option<String>,
    /// Every token that ends a turn.
    pub stop_tokens: Vec<u32>,
    pub sampling: Sampling,
}
