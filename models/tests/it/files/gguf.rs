use std::fs;
use std::path::PathBuf;

use candle_core::quantized::gguf_file::Value;
use inboard_models::tiny::Kind;
use inboard_models::{HeadOrder, Model, OpenOptions, RopePairs};
use tempfile::{TempDir, tempdir};

use super::gguf_writer::Gguf;
use super::{assert_refused, encode, open, relative_error};

fn save(folder: &TempDir, name: &str, bytes: &[u8]) -> PathBuf {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path
}

#[track_caller]
fn assert_same_weights(source: &Model, read: &Model) {
    let (source, read) = (source.weights.matrices(), read.weights.matrices());
    assert_eq!(source.len(), read.len());
    assert!(source.iter().zip(read).all(|(source, read)| relative_error(source, read) < 0.01));
}

#[test]
fn a_gguf_gives_the_model_that_it_was_made_from() {
    let (folder, (mut gguf, source)) = (tempdir().unwrap(), Gguf::tiny(Kind::Hybrid));
    gguf.set("general.sampling.top_k", Value::I32(20));
    save(&folder, "mmproj-F16.gguf", b"");
    save(&folder, "tiny-Q8_0.gguf", &gguf.bytes());
    let model = open(folder.path());
    assert_same_weights(&source, &model);
    let mut config = source.weights.config.clone();
    config.delta.as_mut().unwrap().order = HeadOrder::Tiled;
    assert_eq!((model.name.as_str(), &model.weights.config), ("tiny-Q8_0", &config));
    assert_eq!((&model.chat.stop_tokens, model.chat.sampling.top_k), (&source.chat.stop_tokens, Some(20)));
    let text = "<|im_start|>user\nin the cafe\u{301}<think><|im_end|>";
    assert_eq!(encode(&model, text), encode(&source, text));
}

#[test]
fn a_qwen3_gguf_ties_its_output_to_the_embedding() {
    let (folder, (gguf, source)) = (tempdir().unwrap(), Gguf::tiny(Kind::Qwen3));
    let model = open(&save(&folder, "tiny.gguf", &gguf.bytes()));
    assert_same_weights(&source, &model);
    assert_eq!(model.weights.config, source.weights.config);
}

#[test]
fn a_llama_gguf_rotates_adjacent_pairs_at_scaled_frequencies() {
    let (folder, (mut gguf, source)) = (tempdir().unwrap(), Gguf::tiny(Kind::Llama));
    let plain = open(&save(&folder, "plain.gguf", &gguf.bytes())).weights.config.rope.frequencies;
    gguf.tensors.insert("rope_freqs.weight".into(), (vec![32], vec![8.0; 32]));
    let model = open(&save(&folder, "scaled.gguf", &gguf.bytes()));
    assert_same_weights(&source, &model);
    let (rope, llama3) = (model.weights.config.rope, source.weights.config.rope.frequencies);
    assert_eq!((rope.pairs, plain[0], rope.frequencies[31]), (RopePairs::Adjacent, llama3[0], llama3[31]));
}

#[test]
fn a_split_gguf_opens_from_any_part_and_names_a_missing_one() {
    let (folder, (mut first, source)) = (tempdir().unwrap(), Gguf::tiny(Kind::Hybrid));
    let second = save(&folder, "tiny-00002-of-00002.gguf", &first.split_off("blk.2.").bytes());
    assert_refused(&second, "tiny-00001-of-00002.gguf: No such file");
    first.set("split.count", Value::U16(2));
    save(&folder, "tiny-00001-of-00002.gguf", &first.bytes());
    assert_same_weights(&source, &open(&second));
    assert_refused(&save(&folder, "renamed.gguf", &first.bytes()), "one of 2 parts");
}

#[test]
fn an_mtp_head_is_taken_from_the_file_beside_the_model() {
    let (folder, (mut trunk, source)) = (tempdir().unwrap(), Gguf::tiny(Kind::Hybrid));
    let head = Gguf { values: trunk.values.clone(), ..trunk.split_off("blk.4.") };
    let path = save(&folder, "tiny-Q8_0.gguf", &trunk.bytes());
    save(&folder, "mtp-another-Q4_0.gguf", &head.bytes());
    let alone = open(&path);
    assert!(alone.weights.mtp.is_none());
    assert_refused(&save(&folder, "MTP/mtp-tiny-Q4_0.gguf", &head.bytes()), "only an MTP head");
    assert_same_weights(&source, &open(&path));
    assert_ne!(open(&path).weights.fingerprint, alone.weights.fingerprint);
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    let (folder, (gguf, _)) = (tempdir().unwrap(), Gguf::tiny(Kind::Hybrid));
    let text = |text: &str| Value::String(text.into());
    for (key, value, expected) in [
        ("general.architecture", text("qwen35moe"), "(MoE) architecture \"qwen35moe\" is not supported"),
        ("general.architecture", text("gemma\x1b[2J"), "One that works: --model unsloth/"),
        ("qwen35.expert_count", Value::U32(8), "mixture of experts"),
        ("tokenizer.ggml.pre", text("tekken"), "\"tekken\" is not supported"),
        ("tokenizer.ggml.model", text("llama"), "not byte-level BPE"),
        ("qwen35.rope.scaling.type", text("longrope"), "\"longrope\" is not supported"),
        ("qwen35.attention.key_length", Value::U32(96), "head size of 96"),
        (
            "qwen35.feed_forward_length",
            Value::U32(512),
            "has the shape [256, 128] where its settings call for [512, 128]",
        ),
        ("qwen35.block_count", Value::U64(u64::MAX), "it claims"),
        ("qwen35.attention.head_count_kv", Value::U32(0), "key-value heads is 0"),
        ("qwen35.embedding_length", text("128"), "of the wrong kind"),
        ("qwen35.rope.freq_base", Value::F32(f32::NAN), "rope settings"),
    ] {
        let mut changed = gguf.clone();
        changed.set(key, value);
        assert_refused(&save(&folder, "changed.gguf", &changed.bytes()), expected);
    }
}

#[test]
fn an_unknown_tensor_type_is_named() {
    let (folder, mut bytes) = (tempdir().unwrap(), Gguf::tiny(Kind::Hybrid).0.bytes());
    let name = b"token_embd.weight";
    let type_at = memchr::memmem::find(&bytes, name).unwrap() + name.len() + 4 + 2 * 8;
    for (id, expected) in [(19, "type IQ1_S, used by \"token_embd.weight\""), (200, "tensor type 200")] {
        bytes[type_at] = id;
        assert_refused(&save(&folder, "odd.gguf", &bytes), expected);
    }
}

#[test]
fn cut_and_foreign_files_get_one_clear_message() {
    let (folder, bytes) = (tempdir().unwrap(), Gguf::tiny(Kind::Hybrid).0.bytes());
    for len in [0, 3, 20, 500, 9000, bytes.len() / 2, bytes.len() - 64] {
        assert_refused(&save(&folder, "cut.gguf", &bytes[..len]), "cut short");
    }
    assert_refused(&save(&folder, "page.gguf", b"<!DOCTYPE html>"), "not a GGUF file");
    assert_refused(
        &save(&folder, "lfs.gguf", b"version https://git-lfs.github.com/spec/v1\n"),
        "git lfs pull",
    );
    assert_refused(folder.path(), "several models");
    let pipe = folder.path().join("pipe.gguf");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    assert_refused(&pipe, "not a regular file");
}

#[test]
fn a_scrambled_header_is_refused_or_gives_a_consistent_model() {
    let (folder, (gguf, source)) = (tempdir().unwrap(), Gguf::tiny(Kind::Hybrid));
    let bytes = gguf.bytes();
    let path = save(&folder, "scrambled.gguf", &bytes);
    let file = fs::File::options().write(true).open(&path).unwrap();
    let header_len = memchr::memmem::find(&bytes, b"token_embd.weight").unwrap() + 50;
    let shapes = |model: &Model| {
        model
            .weights
            .layers
            .iter()
            .flat_map(|layer| layer.matrices())
            .map(|m| (m.rows, m.columns))
            .collect::<Vec<_>>()
    };
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..1000 {
        use std::os::unix::fs::FileExt;
        let at = rng.usize(..header_len);
        file.write_all_at(&[[0, 1, 0x7f, 0xff, rng.u8(..)][rng.usize(..5)]], at as u64).unwrap();
        match Model::open(&path, &OpenOptions::default()) {
            Ok(model) => assert!(shapes(&source).starts_with(&shapes(&model)), "byte {at}"),
            Err(_) => refused += 1,
        }
        file.write_all_at(&bytes[at..=at], at as u64).unwrap();
    }
    assert!(refused > 300, "{refused}");
}
