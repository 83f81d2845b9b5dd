//! Compares a set's operations with their portable definitions, on the processor that will run them.

use std::array::from_fn;
use std::hint::black_box;

use super::{MAX_LANES, Simd};

type Bytes = [u8; 4 * MAX_LANES];

/// The first operation in which the two differ.
pub fn mismatch(simd: impl Simd, twin: impl Simd) -> Option<&'static str> {
    results(simd)
        .into_iter()
        .zip(results(twin))
        .find(|(ours, twins)| ours != twins)
        .map(|((name, _), _)| name)
}

#[inline(always)]
fn floats<S: Simd>(s: S, values: S::Floats) -> Bytes {
    let mut lanes = [0.0; MAX_LANES];
    s.store(values, &mut lanes);
    bytemuck::cast(lanes)
}

#[inline(always)]
fn ints<S: Simd>(s: S, values: S::Ints) -> Bytes {
    let mut bytes = [0; _];
    s.store_ints(values, &mut bytes);
    bytes
}

fn results<S: Simd>(s: S) -> Vec<(&'static str, Bytes)> {
    // Products of these are exact, so fused and unfused sums agree. The first has ties to round.
    let reals: [[f32; MAX_LANES]; 2] =
        black_box([from_fn(|i| 37.25 * i as f32 - 150.0), from_fn(|i| 5.5 - 1.5 * i as f32)]);
    let bytes: [Bytes; 2] = black_box([from_fn(|i| (i * 223 + 255) as u8), from_fn(|i| (i * 5 + 120) as u8)]);
    s.enter(
        #[inline(always)]
        || {
            let (x, y) = (s.load(&reals[0]), s.load(&reals[1]));
            let (a, b) = (s.load_ints(&bytes[0]), s.load_ints(&bytes[1]));
            let (mut halves, mut narrowed) = ([0; _], [0; _]);
            s.store_f16(s.div(x, y), &mut halves);
            s.store_i8(s.round(x), &mut narrowed);
            let table = bytemuck::cast::<_, [[u8; 16]; 4]>(bytes[0])[1];
            let columns = s.load_transposed(&bytes[0], 3);
            vec![
                ("load", floats(s, x)),
                ("load_ints", ints(s, a)),
                ("splat", floats(s, s.splat(reals[1][0]))),
                ("splat_int", ints(s, s.splat_int(-2))),
                ("add", floats(s, s.add(x, y))),
                ("sub", floats(s, s.sub(x, y))),
                ("mul", floats(s, s.mul(x, y))),
                ("div", floats(s, s.div(x, y))),
                ("mul_add", floats(s, s.mul_add(x, y, x))),
                ("max", floats(s, s.max(s.splat(f32::NAN), s.max(x, y)))),
                ("min", floats(s, s.min(s.splat(f32::NAN), s.min(x, y)))),
                ("swap_pairs", floats(s, s.swap_pairs(x))),
                ("store_f16", halves),
                ("load_f16", floats(s, s.load_f16(&halves))),
                ("round", ints(s, s.round(x))),
                ("to_floats", floats(s, s.to_floats(a))),
                ("as_floats", floats(s, s.as_floats(a))),
                ("store_i8", narrowed),
                ("load_i8", ints(s, s.load_i8(&bytes[0]))),
                ("load_u16", ints(s, s.load_u16(&bytes[0]))),
                ("add_ints", ints(s, s.add_ints(a, b))),
                ("and", ints(s, s.and(a, b))),
                ("or", ints(s, s.or(a, b))),
                ("xor", ints(s, s.xor(a, b))),
                ("byte", ints(s, s.byte(a, 0))),
                ("byte", ints(s, s.byte(a, 3))),
                ("load_transposed", ints(s, columns[0])),
                ("load_transposed", ints(s, columns[1])),
                ("load_transposed", ints(s, columns[2])),
                ("load_transposed", ints(s, columns[3])),
                ("shift_left", ints(s, s.shift_left(a, 23))),
                ("shift_right", ints(s, s.shift_right(a, 3))),
                ("look_up", ints(s, s.look_up(&table, s.and(b, s.splat_int(0x0f0f_0f0f))))),
                ("dot", ints(s, s.dot(a, a, b))),
                ("pin", ints(s, s.pin(a))),
                ("widen", ints(s, s.widen(a))),
            ]
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::portable::Portable;

    #[test]
    fn a_difference_is_named() {
        assert_eq!(mismatch(Portable::<8, true>, Portable::<8, true>), None);
        assert_eq!(mismatch(Portable::<8, true>, Portable::<8, false>), Some("dot"));
    }
}
