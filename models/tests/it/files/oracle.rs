use std::collections::BTreeSet;
use std::fs;

use inboard_models::{DType, Mixer};

use super::{assert_refused, encode, open, relative_error};
use crate::oracle;

#[test]
#[ignore = "needs the shared folder"]
fn llama_cpps_conversions_hold_the_checkpoints_weights() {
    let source = open(&oracle().join("tiny-dense"));
    let mut types = BTreeSet::new();
    for (label, tolerance) in [("Q8_0", 0.01), ("Q4_K_M", 0.1), ("mixed", 0.4)] {
        let model = open(&oracle().join(format!("gguf/tiny-dense-{label}.gguf")));
        assert_eq!((model.weights.config.vocabulary, &model.chat.stop_tokens), (737, &vec![704, 706]));
        assert_eq!(model.weights.config.rope, source.weights.config.rope);
        assert_eq!(
            (&model.chat.template, &model.weights.norm),
            (&source.chat.template, &source.weights.norm)
        );
        types.extend(model.weights.matrices().iter().map(|matrix| matrix.dtype));
        let layers = [&source, &model]
            .map(|model| model.weights.layers.iter().chain(model.weights.mtp.iter().map(|mtp| &mtp.layer)));
        let [expected, found] = layers.map(Vec::from_iter);
        assert_eq!((expected.len(), found.len()), (9, 9));
        for (expected, found) in expected.into_iter().zip(found) {
            assert_eq!(expected.mixer_norm, found.mixer_norm);
            if let (Mixer::DeltaNet(expected), Mixer::DeltaNet(found)) = (&expected.mixer, &found.mixer) {
                // Of six value heads in groups of three, the second is stored third.
                assert!((expected.decay[1] / found.decay[2] - 1.0).abs() < 1e-5);
                assert_eq!(expected.norm, found.norm);
            } else {
                assert!(
                    expected.matrices().zip(found.matrices()).all(|(a, b)| relative_error(a, b) < tolerance)
                );
            }
        }
    }
    assert_eq!(Vec::from_iter(types), DType::ALL[1..]);
}

#[test]
#[ignore = "needs the shared folder"]
fn a_ggufs_vocabulary_encodes_as_the_original_tokenizer_does() {
    let model = open(&oracle().join("gguf/tiny-dense-Q8_0.gguf"));
    for line in fs::read_to_string(oracle().join("goldens/tokenizer.jsonl")).unwrap().lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!(
            serde_json::json!(encode(&model, case["text"].as_str().unwrap())),
            case["tiny_ids"],
            "{line}"
        );
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn fp8_weights_are_candles_codes_times_their_tiles_scale() {
    let folder = oracle().join("tiny-fp8");
    let stored =
        candle_core::safetensors::load(folder.join("layers-0.safetensors"), &candle_core::Device::Cpu)
            .unwrap();
    let read = |suffix| {
        let tensor = &stored[&format!("model.language_model.layers.0.mlp.up_proj.weight{suffix}")];
        tensor.to_dtype(candle_core::DType::F32).unwrap().to_vec2::<f32>().unwrap()
    };
    let (codes, scales) = (read(""), read("_scale_inv"));
    let expected: Vec<_> = (0..256 * 384)
        .map(|e| (e / 384, e % 384))
        .map(|(r, c)| codes[r][c] * scales[r / 128][c / 128])
        .collect();
    assert_eq!(open(&folder).weights.layers[0].feed_forward.up.to_f32(), expected);
}

#[test]
#[ignore = "needs the shared folder"]
fn mixtures_of_experts_are_refused() {
    assert_refused(&oracle().join("tiny-moe"), "MoE");
    assert_refused(&oracle().join("gguf/tiny-moe-Q8_0.gguf"), "MoE");
}
