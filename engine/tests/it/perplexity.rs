use inboard_engine::Workbench;
use inboard_models::tiny;

use crate::support::{devices, noise, tiny_weights};

/// llama.cpp reads each whole window alone, and scores the predictions made from its middle to its last
/// token but one.
#[test]
fn perplexity_scores_what_llama_cpp_scores() {
    const WINDOW: usize = 48;
    let (weights, tokens) = (tiny_weights(tiny::Kind::Llama), noise(7, 2 * WINDOW + 30));
    for options in devices() {
        let mut workbench = Workbench::load(&weights, &options).unwrap();
        let mut surprises = Vec::new();
        for window in [&tokens[..WINDOW], &tokens[WINDOW..2 * WINDOW]] {
            workbench.reset();
            let rows = workbench.logits(window, 16).unwrap();
            for at in WINDOW / 2..WINDOW - 1 {
                let logits = &rows[at][..weights.config.vocabulary];
                let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
                surprises.push(total.ln() - f64::from(logits[window[at + 1] as usize]));
            }
        }
        let expected = (surprises.iter().sum::<f64>() / surprises.len() as f64).exp();
        let actual = workbench.perplexity(&tokens, WINDOW).unwrap();
        assert!((actual / expected - 1.0).abs() < 0.01, "{:?}: {actual}, not {expected}", options.device);
    }
}
