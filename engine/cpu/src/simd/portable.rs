//! Plain Rust on arrays, for any processor. It also defines what the other sets must do.

use std::array::from_fn;

use half::f16;

use super::Simd;

/// `Portable<8, true>` behaves like AVX2, and `Portable<16, false>` like AVX-512 VNNI.
#[derive(Debug, Clone, Copy)]
pub struct Portable<const LANES: usize, const NARROW: bool>;

/// Defines methods of [`Simd`] by the value of lane `i`.
macro_rules! lanewise {
    ($i:ident, $inline:meta; $(fn $name:ident($($argument:ident: $kind:ty),*) -> $lane:ty $body:block)*) => {$(
        #[$inline]
        fn $name(self, $($argument: $kind),*) -> [$lane; N] {
            from_fn(|$i| $body)
        }
    )*};
}

/// The first `N` items of `BYTES` bytes.
#[inline]
fn items<const BYTES: usize, const N: usize>(bytes: &[u8]) -> &[[u8; BYTES]] {
    &bytes.as_chunks().0[..N]
}

#[inline]
fn put<const BYTES: usize, const N: usize>(items: [[u8; BYTES]; N], to: &mut [u8]) {
    to[..N * BYTES].copy_from_slice(items.as_flattened());
}

#[inline]
fn dot_lane<const NARROW: bool>(sum: i32, unsigned: i32, signed: i32) -> i32 {
    let product = |byte: u32| (unsigned >> (8 * byte) & 0xff) * (signed << (24 - 8 * byte) >> 24);
    let pairs = [product(0) + product(1), product(2) + product(3)];
    if NARROW {
        let [low, high] = pairs.map(|pair| pair.clamp(i16::MIN.into(), i16::MAX.into()));
        sum.wrapping_add(low) & 0xffff | ((sum >> 16) + high) << 16
    } else {
        sum.wrapping_add(pairs[0] + pairs[1])
    }
}

impl<const N: usize, const NARROW: bool> Simd for Portable<N, NARROW> {
    const LANES: usize = N;
    const NARROW: bool = NARROW;
    // They gain nothing here, so only the stand-in for AVX-512 has them.
    const STREAMS: bool = N == 16;

    type Floats = [f32; N];
    type Ints = [i32; N];

    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    lanewise! { i, inline;
        fn load(from: &[f32]) -> f32 { from[..N][i] }
        fn add(a: [f32; N], b: [f32; N]) -> f32 { a[i] + b[i] }
        fn sub(a: [f32; N], b: [f32; N]) -> f32 { a[i] - b[i] }
        fn mul(a: [f32; N], b: [f32; N]) -> f32 { a[i] * b[i] }
        fn div(a: [f32; N], b: [f32; N]) -> f32 { a[i] / b[i] }
        fn mul_add(a: [f32; N], b: [f32; N], c: [f32; N]) -> f32 {
            // Where the instruction is optional, fusing would be a library call.
            if cfg!(target_arch = "aarch64") { a[i].mul_add(b[i], c[i]) } else { a[i] * b[i] + c[i] }
        }
        fn max(a: [f32; N], b: [f32; N]) -> f32 { if a[i] > b[i] { a[i] } else { b[i] } }
        fn min(a: [f32; N], b: [f32; N]) -> f32 { if a[i] < b[i] { a[i] } else { b[i] } }
        fn swap_pairs(values: [f32; N]) -> f32 { values[i ^ 1] }

        fn to_floats(values: [i32; N]) -> f32 { values[i] as f32 }
        fn as_floats(bits: [i32; N]) -> f32 { f32::from_bits(bits[i].cast_unsigned()) }

        fn load_ints(from: &[u8]) -> i32 { i32::from_le_bytes(items::<4, N>(from)[i]) }
        fn load_i8(from: &[u8]) -> i32 { from[..N][i].cast_signed().into() }
        fn load_u16(from: &[u8]) -> i32 { u16::from_le_bytes(items::<2, N>(from)[i]).into() }
        fn add_ints(a: [i32; N], b: [i32; N]) -> i32 { a[i].wrapping_add(b[i]) }
        fn and(a: [i32; N], b: [i32; N]) -> i32 { a[i] & b[i] }
        fn or(a: [i32; N], b: [i32; N]) -> i32 { a[i] | b[i] }
        fn xor(a: [i32; N], b: [i32; N]) -> i32 { a[i] ^ b[i] }
        fn byte(values: [i32; N], index: usize) -> i32 { values[i] >> (8 * index) & 0xff }
        fn shift_left(values: [i32; N], bits: u32) -> i32 { values[i] << bits }
        fn shift_right(values: [i32; N], bits: u32) -> i32 { (values[i].cast_unsigned() >> bits).cast_signed() }

        fn widen(sums: [i32; N]) -> i32 { if NARROW { (sums[i] << 16 >> 16) + (sums[i] >> 16) } else { sums[i] } }
    }

    // These are long, and unrolled kernels full of them take minutes to compile.
    lanewise! { i, inline(never);
        fn load_f16(from: &[u8]) -> f32 { f16::from_le_bytes(items::<2, N>(from)[i]).to_f32() }
        fn round(values: [f32; N]) -> i32 { values[i].round_ties_even() as i32 }
        fn look_up(table: &[u8; 16], indices: [i32; N]) -> i32 {
            i32::from_le_bytes(indices[i].to_le_bytes().map(|index| table[usize::from(index & 15)]))
        }
        fn dot(sums: [i32; N], unsigned: [i32; N], signed: [i32; N]) -> i32 {
            dot_lane::<NARROW>(sums[i], unsigned[i], signed[i])
        }
    }

    #[inline(never)]
    fn load_transposed(self, from: &[u8], stride: usize) -> [[i32; N]; 4] {
        from_fn(|word| from_fn(|row| i32::from_le_bytes(items::<4, 4>(&from[row * stride..])[word])))
    }

    #[inline]
    fn splat(self, value: f32) -> [f32; N] {
        [value; N]
    }

    #[inline]
    fn splat_int(self, value: i32) -> [i32; N] {
        [value; N]
    }

    #[inline]
    fn store(self, values: [f32; N], to: &mut [f32]) {
        to[..N].copy_from_slice(&values);
    }

    #[inline(never)]
    fn store_f16(self, values: [f32; N], to: &mut [u8]) {
        put(values.map(|value| f16::from_f32(value).to_le_bytes()), to);
    }

    #[inline]
    fn store_ints(self, values: [i32; N], to: &mut [u8]) {
        put(values.map(i32::to_le_bytes), to);
    }

    #[inline]
    fn store_i8(self, values: [i32; N], to: &mut [u8]) {
        put(values.map(|value| [value.clamp(-128, 127) as u8]), to);
    }
}
