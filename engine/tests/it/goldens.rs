//! The project's own tiny models against logits from transformers.

use inboard_engine::{EngineOptions, Workbench};
use inboard_models::{Weights, tiny};

use crate::support::{assert_close, devices, tiny_weights, tolerance};

/// Reads `ids` with the prefill cut at each place in turn, and in steps of several sizes.
pub fn check_logits(
    weights: &Weights,
    options: &EngineOptions,
    ids: &[u32],
    expected: &[Vec<f32>],
    name: &str,
) {
    let mut workbench = Workbench::load(weights, options).unwrap();
    let tail = ids.len() - 9;
    for (cuts, rows) in [(&[][..], 16), (&[1, 3, tail / 2, tail], 1), (&[tail], 5)] {
        workbench.reset();
        let mut read = 0;
        for &cut in cuts {
            workbench.prefill(&ids[std::mem::replace(&mut read, cut)..cut]).unwrap();
        }
        let actual = workbench.logits(&ids[read..], rows).unwrap();
        let what = format!("{name} on {:?}, cut at {cuts:?}", options.device);
        assert_close(&actual, &expected[read..], tolerance(&options.device, weights), &what);
    }
}

#[test]
fn every_architecture_matches_transformers() {
    for kind in tiny::Kind::ALL {
        let (weights, (ids, logits)) = (tiny_weights(kind), tiny::golden(kind));
        let expected: Vec<_> = logits.chunks(logits.len() / ids.len()).map(<[f32]>::to_vec).collect();
        devices().iter().for_each(|options| check_logits(&weights, options, &ids, &expected, kind.name()));
    }
}
