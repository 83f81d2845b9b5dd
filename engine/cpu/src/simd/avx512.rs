//! AVX-512 with VNNI: Cascade Lake, Zen 4 and later.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;

use super::Simd;
use super::avx2::{Avx2, BYTE_PICKERS, intrinsics, rows_apart, transpose};

#[derive(Debug, Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        Avx2::detect().and(present.then_some(Self(())))
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn pinned(mut values: __m512i) -> __m512i {
    // SAFETY: there are no instructions.
    unsafe { asm!("/* {0} */", inout(zmm_reg) values, options(nomem, nostack, preserves_flags)) };
    values
}

impl Simd for Avx512 {
    const LANES: usize = 16;
    const NARROW: bool = false;

    type Floats = __m512;
    type Ints = __m512i;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `detect` saw these features, and AVX2, FMA and F16C, which they imply.
        unsafe { enabled(kernel) }
    }

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(from: &[f32]) -> __m512 { _mm512_loadu_ps(from[..16].as_ptr()) }
        fn store(values: __m512, to: &mut [f32]) { _mm512_storeu_ps(to[..16].as_mut_ptr(), values) }
        fn load_f16(from: &[u8]) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(from[..32].as_ptr().cast())) }
        fn store_f16(values: __m512, to: &mut [u8]) {
            _mm256_storeu_si256(to[..32].as_mut_ptr().cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values))
        }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn swap_pairs(values: __m512) -> __m512 { _mm512_permute_ps::<0b10_11_00_01>(values) }

        fn round(values: __m512) -> __m512i { _mm512_cvtps_epi32(values) }
        fn to_floats(values: __m512i) -> __m512 { _mm512_cvtepi32_ps(values) }
        fn as_floats(bits: __m512i) -> __m512 { _mm512_castsi512_ps(bits) }

        fn splat_int(value: i32) -> __m512i { _mm512_set1_epi32(value) }
        fn load_ints(from: &[u8]) -> __m512i { _mm512_loadu_si512(from[..64].as_ptr().cast()) }
        fn load_transposed(from: &[u8], stride: usize) -> [__m512i; 4] {
            let from = rows_apart::<16>(from, stride);
            macro_rules! rows {
                ($($row:literal)*) => { [$(_mm512_inserti64x4::<1>(
                    _mm512_castsi256_si512(_mm256_loadu2_m128i(from[$row + 4], from[$row])),
                    _mm256_loadu2_m128i(from[$row + 12], from[$row + 8]),
                )),*] };
            }
            transpose!(rows!(0 1 2 3), _mm512_unpacklo_epi32 _mm512_unpackhi_epi32 _mm512_unpacklo_epi64 _mm512_unpackhi_epi64)
        }
        fn store_ints(values: __m512i, to: &mut [u8]) { _mm512_storeu_si512(to[..64].as_mut_ptr().cast(), values) }
        fn load_i8(from: &[u8]) -> __m512i { _mm512_cvtepi8_epi32(_mm_loadu_si128(from[..16].as_ptr().cast())) }
        fn store_i8(values: __m512i, to: &mut [u8]) {
            _mm_storeu_si128(to[..16].as_mut_ptr().cast(), _mm512_cvtsepi32_epi8(values))
        }
        fn load_u16(from: &[u8]) -> __m512i { _mm512_cvtepu16_epi32(_mm256_loadu_si256(from[..32].as_ptr().cast())) }
        fn add_ints(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn byte(values: __m512i, index: usize) -> __m512i {
            _mm512_shuffle_epi8(values, _mm512_loadu_si512(BYTE_PICKERS[index].as_ptr().cast()))
        }
        fn shift_left(values: __m512i, bits: u32) -> __m512i {
            _mm512_sll_epi32(values, _mm_cvtsi32_si128(bits.cast_signed()))
        }
        fn shift_right(values: __m512i, bits: u32) -> __m512i {
            _mm512_srl_epi32(values, _mm_cvtsi32_si128(bits.cast_signed()))
        }
        fn look_up(table: &[u8; 16], indices: __m512i) -> __m512i {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast())), indices)
        }

        fn pin(values: __m512i) -> __m512i { pinned(values) }
        fn dot(sums: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(sums, unsigned, signed)
        }
    }

    #[inline(always)]
    fn widen(self, sums: __m512i) -> __m512i {
        sums
    }
}
