//! Elementary functions and reductions. Slices are whole numbers of vectors.

use super::{MAX_LANES, Simd};

#[inline(always)]
pub fn abs<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    s.max(x, s.sub(s.splat(0.0), x))
}

/// Within three units in the last place. Exactly zero from -88 down, and finite however large `x` is.
#[inline(always)]
pub fn exp<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    // ln 2 in two parts, of which the first has few enough bits to multiply exactly.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let x = s.min(s.splat(88.0), s.max(s.splat(-88.0), x));
    let power = s.round(s.mul(x, s.splat(std::f32::consts::LOG2_E)));
    let n = s.to_floats(power);
    let rest = s.mul_add(n, s.splat(-LN_2[1]), s.mul_add(n, s.splat(-LN_2[0]), x));
    let mut series = s.splat(1.0 / 720.0);
    for factorial in [120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = s.mul_add(series, rest, s.splat(1.0 / factorial));
    }
    s.mul(series, s.as_floats(s.shift_left(s.add_ints(power, s.splat_int(127)), 23)))
}

/// `value * sigmoid(gate)`
#[inline(always)]
pub fn gated<S: Simd>(s: S, value: S::Floats, gate: S::Floats) -> S::Floats {
    s.div(value, s.add(s.splat(1.0), exp(s, s.sub(s.splat(0.0), gate))))
}

#[inline(always)]
pub fn silu<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    gated(s, x, x)
}

/// Folds a vector in half until one lane is left.
#[inline(always)]
fn reduce<S: Simd>(s: S, values: S::Floats, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [0.0; MAX_LANES];
    s.store(values, &mut lanes);
    for half in [8, 4, 2, 1] {
        if half < S::LANES {
            for i in 0..half {
                lanes[i] = combine(lanes[i], lanes[i + half]);
            }
        }
    }
    lanes[0]
}

#[inline(always)]
pub fn sum<S: Simd>(s: S, values: S::Floats) -> f32 {
    reduce(s, values, |a, b| a + b)
}

#[inline(always)]
pub fn largest<S: Simd>(s: S, values: S::Floats) -> f32 {
    reduce(s, values, |a, b| if a > b { a } else { b })
}

#[inline(always)]
pub fn sum_of_squares<S: Simd>(s: S, values: &[f32]) -> f32 {
    let mut squares = s.splat(0.0);
    for x in values.chunks_exact(S::LANES) {
        squares = s.mul_add(s.load(x), s.load(x), squares);
    }
    sum(s, squares)
}

#[inline(always)]
pub fn scale(values: &mut [f32], factor: f32) {
    for value in values {
        *value *= factor;
    }
}

#[inline(always)]
pub fn rms_norm<S: Simd>(s: S, values: &mut [f32], weight: &[f32], epsilon: f32) {
    let factor = (sum_of_squares(s, values) / values.len() as f32 + epsilon).sqrt().recip();
    for (value, weight) in values.iter_mut().zip(weight) {
        *value = *value * factor * weight;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{Isa, WithSimd};

    struct Exp(f32);

    impl WithSimd for Exp {
        type Output = f32;

        fn with<S: Simd>(self, s: S) -> f32 {
            largest(s, exp(s, s.splat(self.0)))
        }
    }

    #[test]
    fn exp_is_accurate_and_safe_at_its_ends() {
        for isa in Isa::testable() {
            for x in (-8600..8600).map(|i| i as f32 / 100.0) {
                let error = f64::from(isa.dispatch(Exp(x))) / f64::from(x).exp() - 1.0;
                assert!(error.abs() < 3.0 * f64::from(f32::EPSILON), "{isa:?}: exp({x}) is off by {error}");
            }
            assert_eq!(isa.dispatch(Exp(0.0)), 1.0);
            assert_eq!(isa.dispatch(Exp(f32::NEG_INFINITY)), 0.0);
            assert!(isa.dispatch(Exp(1e9)).is_finite());
        }
    }
}
