//! AVX2 with FMA and F16C: Haswell, Zen and later.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;

use super::{MAX_LANES, Simd};

#[derive(Debug, Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }
}

#[inline(always)]
pub fn prefetch(address: *const i8) {
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

/// Defines methods of [`Simd`] whose bodies are intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $kind),*) $(-> $result)? {
            // SAFETY: `self` exists only if the processor has these instructions. Every pointer comes
            // from a slice that was just cut to the length that is read or written.
            unsafe { $body }
        }
    )*};
}
pub(super) use intrinsics;

/// Where each of `N` rows of 16 bytes begins. Panics unless all of them are inside `bytes`.
#[inline(always)]
pub fn rows_apart<const N: usize>(bytes: &[u8], stride: usize) -> [*const __m128i; N] {
    let bytes = &bytes[..stride.saturating_mul(N - 1).saturating_add(16)];
    std::array::from_fn(|row| bytes.as_ptr().wrapping_add(row * stride).cast())
}

/// Transposes four vectors' words within each 128 bits, given the instructions that interleave words and pairs.
macro_rules! transpose {
    ($rows:expr, $low:ident $high:ident $low_pairs:ident $high_pairs:ident) => {{
        let [a, b, c, d] = $rows;
        let [a, b, c, d] = [$low(a, b), $low(c, d), $high(a, b), $high(c, d)];
        [$low_pairs(a, b), $high_pairs(a, b), $low_pairs(c, d), $high_pairs(c, d)]
    }};
}
pub(super) use transpose;

/// For each byte of a word, the shuffle that moves it to the bottom and clears the rest.
pub static BYTE_PICKERS: [[u32; MAX_LANES]; 4] = {
    let mut pickers = [[0; MAX_LANES]; 4];
    let mut at = 0;
    while at < 4 * MAX_LANES {
        pickers[at % 4][at / 4] = 0x8080_8000 | (at % 16) as u32;
        at += 1;
    }
    pickers
};

#[inline]
#[target_feature(enable = "avx2")]
fn pinned(mut values: __m256i) -> __m256i {
    // SAFETY: there are no instructions.
    unsafe { asm!("/* {0} */", inout(ymm_reg) values, options(nomem, nostack, preserves_flags)) };
    values
}

impl Simd for Avx2 {
    const LANES: usize = 8;
    const NARROW: bool = true;

    type Floats = __m256;
    type Ints = __m256i;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `detect` saw these features.
        unsafe { enabled(kernel) }
    }

    intrinsics! {
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn load(from: &[f32]) -> __m256 { _mm256_loadu_ps(from[..8].as_ptr()) }
        fn store(values: __m256, to: &mut [f32]) { _mm256_storeu_ps(to[..8].as_mut_ptr(), values) }
        fn load_f16(from: &[u8]) -> __m256 { _mm256_cvtph_ps(_mm_loadu_si128(from[..16].as_ptr().cast())) }
        fn store_f16(values: __m256, to: &mut [u8]) {
            _mm_storeu_si128(to[..16].as_mut_ptr().cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values))
        }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn sub(a: __m256, b: __m256) -> __m256 { _mm256_sub_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn max(a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
        fn min(a: __m256, b: __m256) -> __m256 { _mm256_min_ps(a, b) }
        fn swap_pairs(values: __m256) -> __m256 { _mm256_permute_ps::<0b10_11_00_01>(values) }

        fn round(values: __m256) -> __m256i { _mm256_cvtps_epi32(values) }
        fn to_floats(values: __m256i) -> __m256 { _mm256_cvtepi32_ps(values) }
        fn as_floats(bits: __m256i) -> __m256 { _mm256_castsi256_ps(bits) }

        fn splat_int(value: i32) -> __m256i { _mm256_set1_epi32(value) }
        fn load_ints(from: &[u8]) -> __m256i { _mm256_loadu_si256(from[..32].as_ptr().cast()) }
        fn load_transposed(from: &[u8], stride: usize) -> [__m256i; 4] {
            let from = rows_apart::<8>(from, stride);
            macro_rules! rows {
                ($($row:literal)*) => { [$(_mm256_loadu2_m128i(from[$row + 4], from[$row])),*] };
            }
            transpose!(rows!(0 1 2 3), _mm256_unpacklo_epi32 _mm256_unpackhi_epi32 _mm256_unpacklo_epi64 _mm256_unpackhi_epi64)
        }
        fn store_ints(values: __m256i, to: &mut [u8]) { _mm256_storeu_si256(to[..32].as_mut_ptr().cast(), values) }
        fn load_i8(from: &[u8]) -> __m256i { _mm256_cvtepi8_epi32(_mm_loadl_epi64(from[..8].as_ptr().cast())) }
        fn store_i8(values: __m256i, to: &mut [u8]) {
            let words = _mm_packs_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256::<1>(values));
            _mm_storel_epi64(to[..8].as_mut_ptr().cast(), _mm_packs_epi16(words, words))
        }
        fn load_u16(from: &[u8]) -> __m256i { _mm256_cvtepu16_epi32(_mm_loadu_si128(from[..16].as_ptr().cast())) }
        fn add_ints(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
        fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn xor(a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn byte(values: __m256i, index: usize) -> __m256i {
            _mm256_shuffle_epi8(values, _mm256_loadu_si256(BYTE_PICKERS[index].as_ptr().cast()))
        }
        fn shift_left(values: __m256i, bits: u32) -> __m256i {
            _mm256_sll_epi32(values, _mm_cvtsi32_si128(bits.cast_signed()))
        }
        fn shift_right(values: __m256i, bits: u32) -> __m256i {
            _mm256_srl_epi32(values, _mm_cvtsi32_si128(bits.cast_signed()))
        }
        fn look_up(table: &[u8; 16], indices: __m256i) -> __m256i {
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast())), indices)
        }

        fn pin(values: __m256i) -> __m256i { pinned(values) }
        fn dot(sums: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
            _mm256_add_epi16(sums, _mm256_maddubs_epi16(unsigned, signed))
        }
        fn widen(sums: __m256i) -> __m256i { _mm256_madd_epi16(sums, _mm256_set1_epi16(1)) }
    }
}
