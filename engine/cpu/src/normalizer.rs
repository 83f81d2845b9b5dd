//! The denominator of a softmax over a whole vocabulary, which the host needs on every backend.

use crate::simd::{Isa, MAX_LANES, Simd, WithSimd, math};

/// Sums stay in `f32` for only this many terms.
const RUN: usize = 64 * MAX_LANES;

struct LogSumExp<'a>(&'a [f32]);

impl WithSimd for LogSumExp<'_> {
    type Output = f32;

    fn with<S: Simd>(self, s: S) -> f32 {
        let (whole, rest) = self.0.split_at(self.0.len() / MAX_LANES * MAX_LANES);
        let mut padded = [f32::NEG_INFINITY; MAX_LANES];
        padded[..rest.len()].copy_from_slice(rest);
        let runs = || whole.chunks(RUN).chain([&padded[..]]);
        s.enter(
            #[inline(always)]
            || {
                let mut best = s.splat(f32::NEG_INFINITY);
                for run in runs() {
                    for values in run.chunks_exact(S::LANES) {
                        best = s.max(s.load(values), best);
                    }
                }
                let (best, mut total) = (math::largest(s, best), 0.0);
                for run in runs() {
                    let mut sums = s.splat(0.0);
                    for values in run.chunks_exact(S::LANES) {
                        sums = s.add(sums, math::exp(s, s.sub(s.load(values), s.splat(best))));
                    }
                    total += f64::from(math::sum(s, sums));
                }
                best + total.ln() as f32
            },
        )
    }
}

pub fn log_sum_exp(values: &[f32]) -> f32 {
    Isa::fastest().dispatch(LogSumExp(values))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_double_precision_at_any_length() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in [1, 17, RUN, 248_077] {
            let values: Vec<f32> = (0..len).map(|_| 100.0 + 20.0 * random.f32()).collect();
            let expected = values.iter().map(|&value| f64::from(value).exp()).sum::<f64>().ln();
            for isa in Isa::testable() {
                let found = f64::from(isa.dispatch(LogSumExp(&values)));
                assert!((found - expected).abs() < 2e-5, "{isa:?}, {len}: {found} for {expected}");
            }
        }
    }
}
