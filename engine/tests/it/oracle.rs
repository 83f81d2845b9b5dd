//! Checkpoints in every file format, with logits from transformers.

use std::collections::HashMap;

use candle_core::{DType, Tensor};
use inboard_engine::{Device, EngineOptions, KvFormat, Workbench};
use inboard_models::{Model, OpenOptions, Weights};
use serde_json::Value;

use crate::goldens::check_logits;
use crate::support::{assert_close, devices, greedy, shared_folder, start, tolerance};

const PROMPT: usize = 159;

struct Oracle {
    weights: Weights,
    goldens: HashMap<String, Tensor>,
}

impl Oracle {
    fn open(path: &str) -> Self {
        let folder = shared_folder().join("model/oracle");
        let name = path.trim_start_matches("gguf/").trim_end_matches(".gguf");
        let goldens = folder.join(format!("goldens/{name}.safetensors"));
        Self {
            weights: Model::open(&folder.join(path), &OpenOptions::exact()).unwrap().weights,
            goldens: candle_core::safetensors::load(goldens, &candle_core::Device::Cpu).unwrap(),
        }
    }

    fn ids(&self, name: &str) -> Vec<u32> {
        self.goldens[name].to_dtype(DType::U32).unwrap().to_vec1().unwrap()
    }

    fn rows(&self, name: &str) -> Vec<Vec<f32>> {
        let tensor = &self.goldens[name];
        tensor.flatten_to(tensor.rank() - 2).unwrap().to_vec2().unwrap()
    }
}

fn check_file(path: &str) {
    let oracle = Oracle::open(path);
    for options in devices() {
        check_logits(&oracle.weights, &options, &oracle.ids("ids"), &oracle.rows("logits"), path);
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn safetensors_match() {
    ["tiny-dense", "tiny-fp8"].into_iter().for_each(check_file);
}

#[test]
#[ignore = "needs the shared folder"]
fn ggufs_match() {
    for name in ["Q8_0", "Q4_K_M", "mixed"] {
        check_file(&format!("gguf/tiny-dense-{name}.gguf"));
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn eight_bit_kv_matches() {
    let oracle = Oracle::open("tiny-dense");
    for options in devices().into_iter().filter(|options| options.device != Device::Reference) {
        let options = EngineOptions { kv: Some(KvFormat::Q8), ..options };
        check_logits(&oracle.weights, &options, &oracle.ids("ids"), &oracle.rows("logits"), "8-bit KV");
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn the_mtp_head_matches() {
    for path in ["tiny-dense", "tiny-fp8", "gguf/tiny-dense-mixed.gguf"] {
        let oracle = Oracle::open(path);
        let (ids, chained) = (oracle.ids("ids"), oracle.goldens.contains_key("mtp_chain_logits"));
        // Chains of three from the prompt's last row on, or single drafts from the last 32 rows.
        let (first, depth, expected) = match chained {
            true => (PROMPT, 3, oracle.rows("mtp_chain_logits")),
            false => (ids.len() - 32, 1, oracle.rows("mtp_logits_tail")),
        };
        for options in devices() {
            let mut workbench = Workbench::load(&oracle.weights, &options).unwrap();
            workbench.prefill(&ids[..first]).unwrap();
            let mut actual = Vec::new();
            for position in first..first + expected.len() / depth {
                actual.extend(workbench.draft_logits(&ids[position..][..depth]).unwrap());
                workbench.logits(&ids[position..][..1], 1).unwrap();
            }
            assert_close(
                &actual,
                &expected,
                tolerance(&options.device, &oracle.weights),
                &format!("{path} {:?}", options.device),
            );
        }
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn drafts_are_accepted_and_rejected_without_changing_the_text() {
    let oracle = Oracle::open("tiny-dense");
    let story = std::fs::read(shared_folder().join("model/oracle/goldens/tiny-dense.json")).unwrap();
    let story: Value = serde_json::from_slice(&story).unwrap();
    let request = greedy(&oracle.ids("ids")[..PROMPT], 40);
    for options in devices() {
        let drafted = request.clone().run(&start(&oracle.weights, &options));
        let plain = request
            .clone()
            .run(&start(&oracle.weights, &EngineOptions { speculate: false, ..options.clone() }));
        assert_eq!(drafted.bits(), plain.bits());
        if options.device == Device::Reference {
            assert_eq!(Value::from(drafted.tokens), story["greedy_ids"]);
        }
        assert!(drafted.outcome.usage.accepted_drafts > 0, "{:?}", drafted.outcome);
    }
}
