use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use inboard_models::tiny::{self, Kind};
use inboard_models::{DType, Fault, Model, OpenOptions, Precision, memory_needed};
use serde_json::{Value, json};
use tempfile::tempdir;

use super::{assert_refused, checkpoint, encode, open, relative_error};

fn edit(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    change(&mut value);
    fs::write(path, value.to_string()).unwrap();
}

fn cached_copies(cache: &Path) -> Vec<PathBuf> {
    let inside = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    inside(cache.join("quantized")).flat_map(inside).filter(|path| !path.ends_with("lock")).collect()
}

fn caching_in(cache: &Path) -> OpenOptions {
    OpenOptions { cache_dir: Some(cache.to_owned()), ..OpenOptions::default() }
}

#[test]
fn the_tiny_checkpoints_open_and_have_goldens() {
    for kind in Kind::ALL {
        let Model { weights, chat, small, .. } = open(&checkpoint(kind).path().join("model.safetensors"));
        assert_eq!(weights.mtp.is_some(), kind == Kind::Hybrid);
        assert_eq!(weights.output.same_data(&weights.embedding), kind == Kind::Qwen3);
        assert_eq!(small, kind == Kind::Llama);
        assert_eq!((chat.stop_tokens.len(), chat.sampling.top_k), (2, Some(20)));
        let (ids, logits) = tiny::golden(kind);
        assert!(ids.len() > 64 && weights.config.vocabulary < weights.output.rows);
        assert_eq!(logits.len(), ids.len() * weights.config.vocabulary);
    }
}

#[test]
fn quantized_weights_stay_close_to_the_checkpoints() {
    for kind in Kind::ALL {
        let folder = checkpoint(kind);
        let exact = open(folder.path()).weights;
        for (precision, bits, tolerance) in [(Precision::Bits8, 8.5, 0.01), (Precision::Bits4, 6.5, 0.1)] {
            let weights = Model::open(folder.path(), &OpenOptions { precision, ..OpenOptions::default() })
                .unwrap()
                .weights;
            assert!(weights.bytes() as f64 <= exact.bytes() as f64 * bits / 16.0, "{kind:?}");
            assert!(
                exact
                    .matrices()
                    .iter()
                    .zip(weights.matrices())
                    .all(|(a, b)| relative_error(a, b) < tolerance)
            );
            assert_ne!(weights.fingerprint, exact.fingerprint);
        }
    }
}

#[test]
fn eight_bits_are_used_where_they_fit_and_four_otherwise() {
    let folder = checkpoint(Kind::Qwen3);
    let within =
        |memory_bytes| Model::open(folder.path(), &OpenOptions { memory_bytes, ..OpenOptions::default() });
    let enough = memory_needed(within(u64::MAX).unwrap().weights.bytes());
    assert_eq!(within(enough).unwrap().weights.layers[0].feed_forward.up.dtype, DType::Q8_0);
    assert_eq!(within(enough - 1).unwrap().weights.layers[0].feed_forward.up.dtype, DType::Q4K);
    assert!(matches!(within(1000).unwrap_err().fault, Fault::TooLarge { memory: 1000, .. }));
}

#[test]
fn the_quantized_copy_is_reused_until_it_or_the_checkpoint_changes() {
    let (folder, cache) = (checkpoint(Kind::Llama), tempdir().unwrap());
    let load = || Model::open(folder.path(), &caching_in(cache.path())).unwrap().weights;
    let copy = || <[PathBuf; 1]>::try_from(cached_copies(cache.path())).map(|[only]| only).unwrap();
    let (first, at_once) = std::thread::scope(|scope| {
        let other = scope.spawn(load);
        (load(), other.join().unwrap())
    });
    let (expected, inode) = (first.output.to_f32(), fs::metadata(copy()).unwrap().ino());
    assert_eq!((load().fingerprint, at_once.output.to_f32()), (first.fingerprint, expected.clone()));
    assert_eq!(fs::metadata(copy()).unwrap().ino(), inode);

    fs::write(copy(), b"cut").unwrap();
    assert_eq!(load().output.to_f32(), expected);

    let file = fs::File::options().write(true).open(folder.path().join("model.safetensors")).unwrap();
    file.write_all_at(&[0; 64], 10_000).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    let changed = load();
    assert!(changed.fingerprint != first.fingerprint && changed.output.to_f32() != expected);
    assert_eq!(cached_copies(cache.path()).len(), 1);
}

#[test]
fn a_full_disk_is_named_and_leaves_nothing_behind() {
    let (folder, cache) = (checkpoint(Kind::Llama), tempdir().unwrap());
    Model::open(folder.path(), &caching_in(cache.path())).unwrap();
    let copy = cached_copies(cache.path()).remove(0);
    fs::remove_file(&copy).unwrap();
    std::os::unix::fs::symlink("/dev/full", copy.with_file_name("partial")).unwrap();
    let error = Model::open(folder.path(), &caching_in(cache.path())).unwrap_err();
    assert!(matches!(error.fault, Fault::DiskFull { .. }) && error.path.starts_with(cache.path()), "{error}");
    assert_eq!(cached_copies(cache.path()), [] as [PathBuf; 0]);
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    let folder = checkpoint(Kind::Qwen3);
    let path = folder.path().join("config.json");
    let original = fs::read(&path).unwrap();
    for (key, value, expected) in [
        ("model_type", json!("qwen3_5_moe"), "(MoE) architecture \"qwen3_5_moe\""),
        ("model_type", json!("gemma3"), "\"gemma3\" is not supported"),
        ("quantization_config", json!({"quant_method": "awq"}), "\"AWQ\" quantization"),
        ("quantization_config", json!({"quant_method": "gptq"}), "\"GPTQ\" quantization"),
        (
            "quantization_config",
            json!({"quant_method": "modelopt", "quant_algo": "NVFP4"}),
            "\"NVFP4\" quantization",
        ),
        ("quantization", json!({"bits": 4}), "MLX"),
        ("attention_bias", json!(true), "attention_bias = true"),
        ("rope_scaling", json!({"type": "dynamic"}), "rope scaling \"dynamic\""),
        ("num_hidden_layers", json!(3), "model.layers.2."),
        ("num_hidden_layers", json!(u64::MAX), "num_hidden_layers"),
        ("num_attention_heads", json!(8), "q_proj.weight has the shape"),
        ("head_dim", json!(u64::MAX), "head size"),
        ("vocab_size", json!(100), "vocabulary size"),
        ("tie_word_embeddings", json!(false), "lm_head.weight is missing"),
        ("hidden_size", Value::Null, "hidden_size"),
    ] {
        edit(&path, |config| config[key] = value);
        assert_refused(folder.path(), expected);
        fs::write(&path, &original).unwrap();
    }
}

#[test]
fn damaged_files_are_named() {
    let folder = checkpoint(Kind::Llama);
    let path = folder.path().join("model.safetensors");
    let mut bytes = fs::read(&path).unwrap();
    bytes[10_000..10_002].fill(0xff);
    fs::write(&path, &bytes).unwrap();
    assert_refused(folder.path(), "lm_head.weight holds values that are not finite");
    fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
    assert_refused(folder.path(), "model.safetensors: the file is cut short");
    fs::write(&path, "<!DOCTYPE html>").unwrap();
    assert_refused(folder.path(), "not a safetensors file");
    fs::write(folder.path().join("model.safetensors.index.json"), r#"{"weight_map": {"a": "../b"}}"#)
        .unwrap();
    assert_refused(folder.path(), "outside its folder");
    assert_refused(tempdir().unwrap().path(), "config.json: there is no such file");
}

#[test]
fn files_saved_on_windows_give_the_same_model() {
    let folder = checkpoint(Kind::Hybrid);
    let clean = open(folder.path());
    for name in [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "chat_template.jinja",
    ] {
        let path = folder.path().join(name);
        fs::write(&path, format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n")))
            .unwrap();
    }
    let saved = open(folder.path());
    assert_eq!(
        format!("{:?} {:?}", saved.chat, saved.weights.config),
        format!("{:?} {:?}", clean.chat, clean.weights.config)
    );
}

#[test]
fn tokens_listed_only_in_the_tokenizers_config_are_added() {
    let folder = checkpoint(Kind::Hybrid);
    let next = open(folder.path()).weights.config.vocabulary;
    edit(&folder.path().join("tokenizer_config.json"), |config| {
        config["added_tokens_decoder"] =
            json!({next.to_string(): {"content": "<|audio_pad|>", "special": true}});
    });
    let model = open(folder.path());
    assert_eq!(
        (model.weights.config.vocabulary, encode(&model, "<|audio_pad|>")),
        (next + 1, vec![next as u32])
    );
}

#[test]
fn qwens_yarn_setting_leaves_the_model_at_its_own_length() {
    let folder = checkpoint(Kind::Qwen3);
    let plain = open(folder.path()).weights.config;
    edit(&folder.path().join("config.json"), |config| {
        config["max_position_embeddings"] = json!(131_072);
        config["rope_scaling"] =
            json!({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768});
    });
    assert_eq!(open(folder.path()).weights.config, plain);
}
