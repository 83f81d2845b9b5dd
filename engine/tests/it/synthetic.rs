//! A benchmark on weights whose activations overflow or vanish would time the wrong arithmetic.

use inboard_engine::{Device, EngineOptions, Workbench};
use inboard_models::{Mix, SyntheticOptions, synthetic};

fn assert_lively_logits(name: &str, layers: usize, mix: Mix) {
    let weights = synthetic(name, &SyntheticOptions { layers: Some(layers), mix, seed: 0 }).unwrap();
    let options = EngineOptions {
        device: Device::Cpu,
        context: Some(512),
        threads: Some(1),
        ..EngineOptions::default()
    };
    for row in Workbench::load(&weights, &options).unwrap().logits(&[1, 20, 300, 4], 4).unwrap() {
        let spread = (row.iter().map(|logit| logit * logit).sum::<f32>() / row.len() as f32).sqrt();
        assert!((0.5..2.0).contains(&spread), "{name} {mix:?}: {spread}");
    }
}

#[test]
fn synthetic_logits_stay_finite_through_64_layers() {
    for mix in [Mix::Q4KM, Mix::Q8_0, Mix::Dynamic] {
        assert_lively_logits("tiny", 64, mix);
    }
}

#[test]
#[ignore = "needs several gigabytes of memory"]
fn slow_synthetic_logits_stay_finite_at_the_27bs_widths() {
    assert_lively_logits("27b", 4, Mix::Dynamic);
}
