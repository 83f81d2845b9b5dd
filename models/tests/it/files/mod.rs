mod folders;
mod gguf;
pub mod gguf_writer;
mod oracle;

use std::path::Path;

use inboard_models::tiny::{self, Kind};
use inboard_models::{Model, OpenOptions, Tensor};
use tempfile::TempDir;

pub fn checkpoint(kind: Kind) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    tiny::write(kind, folder.path()).unwrap();
    folder
}

pub fn open(path: &Path) -> Model {
    Model::open(path, &OpenOptions::exact()).unwrap()
}

#[track_caller]
fn assert_refused(path: &Path, expected: &str) {
    let message = Model::open(path, &OpenOptions::default()).map(|_| ()).unwrap_err().to_string();
    assert!(message.contains(expected) && !message.contains(char::is_control), "{message}");
}

/// The size of the difference between two matrices, as a share of the first's.
fn relative_error(exact: &Tensor, other: &Tensor) -> f32 {
    let (exact, other) = (exact.to_f32(), other.to_f32());
    let error: f32 = exact.iter().zip(&other).map(|(a, b)| (a - b).powi(2)).sum();
    (error / exact.iter().map(|a| a * a).sum::<f32>()).sqrt()
}

fn encode(model: &Model, text: &str) -> Vec<u32> {
    let tokenizer = tokenizers::Tokenizer::from_bytes(&model.chat.tokenizer_json).unwrap();
    tokenizer.encode(text, false).unwrap().get_ids().to_vec()
}
