//! A trained model against an independent implementation.

use candle_core::{DType, Tensor};
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use inboard_engine::{Device, EngineOptions, Workbench};
use inboard_models::{ChatFormat, Hub, Machine, Model, OpenOptions, resolve};

use crate::support::assert_close;

#[test]
#[ignore = "downloads SmolLM2-135M"]
fn smollm2_agrees_with_candle_transformers() {
    let hub = Hub::from_variables(|name| std::env::var(name).ok(), env!("CARGO_TARGET_TMPDIR").as_ref());
    let machine = Machine { gpu_bytes: None, ram_bytes: 8 << 30 };
    let folder =
        resolve(Some("HuggingFaceTB/SmolLM2-135M-Instruct"), &machine, &hub, &mut |_| true).unwrap().path;
    let model = Model::open(&folder, &OpenOptions::exact()).unwrap();
    let text = "The lighthouse keeper counted the ships, and wrote each name in a small blue book.";
    let ids = ChatFormat::new(&model.chat).unwrap().tokenizer().encode(text).unwrap();
    let split = ids.len() - 4;

    let cpu = &candle_core::Device::Cpu;
    let config: LlamaConfig =
        serde_json::from_slice(&std::fs::read(folder.join("config.json")).unwrap()).unwrap();
    let config = config.into_config(false);
    let tensors = candle_core::safetensors::load(folder.join("model.safetensors"), cpu).unwrap();
    let peer = Llama::load(candle_nn::VarBuilder::from_tensors(tensors, DType::F32, cpu), &config).unwrap();
    let mut cache = Cache::new(true, DType::F32, &config, cpu).unwrap();
    let mut forward = |start: usize, len: usize| -> Vec<f32> {
        let input = Tensor::new(&ids[start..][..len], cpu).unwrap().unsqueeze(0).unwrap();
        peer.forward(&input, start, &mut cache).unwrap().flatten_all().unwrap().to_vec1().unwrap()
    };
    forward(0, split);
    let expected: Vec<_> = (split..ids.len()).map(|position| forward(position, 1)).collect();

    for (device, tolerance) in [(Device::Reference, (1e-3, 1e-4)), (Device::Cpu, (0.03, 0.005))] {
        let options =
            EngineOptions { device, context: Some(64), kv_tokens: Some(64), ..EngineOptions::default() };
        let mut workbench = Workbench::load(&model.weights, &options).unwrap();
        workbench.prefill(&ids[..split]).unwrap();
        assert_close(&workbench.logits(&ids[split..], 1).unwrap(), &expected, tolerance, "SmolLM2-135M");
    }
}
