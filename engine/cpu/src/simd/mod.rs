//! The few vector operations that every kernel is written in.
//!
//! Functions that are generic over [`Simd`] are `#[inline(always)]` and use no closures, so that they
//! end up inside [`Simd::enter`], where the compiler may use the set's instructions.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub mod math;
mod portable;
mod set;
#[cfg(target_arch = "x86_64")]
mod verify;

pub use set::{InstructionSet, Isa, WithSimd};

/// The most lanes in any set.
pub const MAX_LANES: usize = 16;

/// A value of this type proves that the processor has the set.
///
/// Loads and stores use the start of their slice, and panic if it is too short.
pub trait Simd: Copy + Send + Sync + 'static {
    /// Of 32 bits: 8 or 16.
    const LANES: usize;
    /// Whether [`dot`](Self::dot) keeps two 16-bit sums in a lane, and not one of 32 bits.
    const NARROW: bool;
    /// Whether a few rows get kernels of their own, which are most of the code.
    const STREAMS: bool = true;

    type Floats: Copy;
    type Ints: Copy;

    /// Calls `kernel`, which must be `#[inline(always)]`, with the set's instructions enabled.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, from: &[f32]) -> Self::Floats;
    fn store(self, values: Self::Floats, to: &mut [f32]);
    fn load_f16(self, from: &[u8]) -> Self::Floats;
    /// Rounds to the nearest.
    fn store_f16(self, values: Self::Floats, to: &mut [u8]);
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// `b` if either is NaN.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `b` if either is NaN.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// Exchanges lanes `2i` and `2i + 1`.
    fn swap_pairs(self, values: Self::Floats) -> Self::Floats;

    /// To the nearest, and to the even one of two.
    fn round(self, values: Self::Floats) -> Self::Ints;
    fn to_floats(self, values: Self::Ints) -> Self::Floats;
    fn as_floats(self, bits: Self::Ints) -> Self::Floats;

    fn splat_int(self, value: i32) -> Self::Ints;
    fn load_ints(self, from: &[u8]) -> Self::Ints;
    /// The first four words of rows that are `stride` bytes apart: a row to a lane, and a word to a vector.
    fn load_transposed(self, from: &[u8], stride: usize) -> [Self::Ints; 4];
    fn store_ints(self, values: Self::Ints, to: &mut [u8]);
    /// One signed byte a lane.
    fn load_i8(self, from: &[u8]) -> Self::Ints;
    /// One signed byte a lane, saturating.
    fn store_i8(self, values: Self::Ints, to: &mut [u8]);
    fn load_u16(self, from: &[u8]) -> Self::Ints;
    fn add_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn xor(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// One of each lane's four bytes, unsigned.
    fn byte(self, values: Self::Ints, index: usize) -> Self::Ints;
    fn shift_left(self, values: Self::Ints, bits: u32) -> Self::Ints;
    /// Shifts zeros in.
    fn shift_right(self, values: Self::Ints, bits: u32) -> Self::Ints;
    /// Replaces each byte, which is below 16, by its entry.
    fn look_up(self, table: &[u8; 16], indices: Self::Ints) -> Self::Ints;

    /// Adds the products of each lane's four bytes to `sums`. If [`NARROW`](Self::NARROW), each half of a
    /// lane takes two products, whose sum saturates, and then wraps as it is added.
    fn dot(self, sums: Self::Ints, unsigned: Self::Ints, signed: Self::Ints) -> Self::Ints;
    /// What [`dot`](Self::dot) summed, as one `i32` a lane.
    fn widen(self, sums: Self::Ints) -> Self::Ints;

    /// Returns `values`, but keeps the compiler from moving or regrouping the sums on either side. Left
    /// alone it finishes one sum before starting the next, which spills registers and halves the speed.
    #[inline(always)]
    fn pin(self, values: Self::Ints) -> Self::Ints {
        values
    }
}

/// About what memory delivers to a core while one request is under way.
pub const BYTES_IN_FLIGHT: usize = 3840;

/// For a loop that takes `len` bytes at a time from each of `RUNS` long runs: asks for those that it will
/// soon take from this one.
#[inline(always)]
pub fn prefetch_ahead<const RUNS: usize>(data: &[impl Sized], len: usize) {
    prefetch(data, BYTES_IN_FLIGHT / RUNS, len);
}

/// Asks for the start of a run, which [`prefetch_ahead`] passes over.
#[inline(always)]
pub fn prefetch_start<const RUNS: usize>(data: &[impl Sized]) {
    prefetch(data, 0, BYTES_IN_FLIGHT / RUNS);
}

/// Asks for `len` bytes from `offset` on, which wraps. They need not exist.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch<T>(data: &[T], offset: usize, len: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..len.div_ceil(crate::memory::CACHE_LINE) {
        let start = data.as_ptr().cast::<i8>().wrapping_add(offset);
        avx2::prefetch(start.wrapping_add(line * crate::memory::CACHE_LINE));
    }
}
