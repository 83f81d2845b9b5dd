//! Floating-point products, for unquantized weights and for attention.

use inboard_models::DType;

use crate::simd::{Simd, prefetch};

/// A matrix of `[depth][2 * LANES]` values.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    pub dtype: DType,
    pub bytes: &'a [u8],
    /// From each value to the one to fetch meanwhile, in bytes that wrap.
    pub ahead: usize,
}

/// `rows` rows on the left of a product and of its result, each a stride after the last.
pub struct Product<'a> {
    pub rows: usize,
    pub left: &'a [f32],
    pub left_stride: usize,
    pub out: &'a mut [f32],
    pub out_stride: usize,
    /// Whether to add to `out`.
    pub accumulate: bool,
}

const F32: u8 = 0;
const F16: u8 = 1;
const BF16: u8 = 2;

impl Product<'_> {
    /// Multiplies by strips of one type and depth, side by side. Two are for one or two rows, which alone
    /// have too few sums to keep the multipliers busy.
    ///
    /// Every sum runs in order of depth, so a row's bits do not depend on the other rows or strips.
    #[inline(never)]
    pub fn times<S: Simd, const STRIPS: usize>(&mut self, s: S, right: &[Strip<'_>; STRIPS]) {
        const { assert!(STRIPS == 1 || STRIPS == 2) };
        s.enter(
            #[inline(always)]
            || match right[0].dtype {
                DType::F16 => self.tiles::<S, F16, STRIPS>(s, right),
                DType::Bf16 => self.tiles::<S, BF16, STRIPS>(s, right),
                _ => self.tiles::<S, F32, STRIPS>(s, right),
            },
        );
    }

    #[inline(always)]
    fn tiles<S: Simd, const TYPE: u8, const STRIPS: usize>(&mut self, s: S, right: &[Strip<'_>; STRIPS]) {
        let mut row = 0;
        while row < self.rows {
            row += match self.rows - row {
                1 => self.tile::<S, TYPE, 1, STRIPS>(s, row, right),
                2 => self.tile::<S, TYPE, 2, STRIPS>(s, row, right),
                _ if const { STRIPS > 1 } => self.tile::<S, TYPE, 2, STRIPS>(s, row, right),
                3 | 5 => self.tile::<S, TYPE, 3, STRIPS>(s, row, right),
                4 | 7 | 8 => self.tile::<S, TYPE, 4, STRIPS>(s, row, right),
                _ => self.tile::<S, TYPE, 6, STRIPS>(s, row, right),
            };
        }
    }

    #[inline(always)]
    fn tile<S: Simd, const TYPE: u8, const ROWS: usize, const STRIPS: usize>(
        &mut self,
        s: S,
        first: usize,
        right: &[Strip<'_>; STRIPS],
    ) -> usize {
        let pair_bytes = 2 * S::LANES * if TYPE == F32 { 4 } else { 2 };
        let (depth, ahead) = (right[0].bytes.len() / pair_bytes, right[0].ahead);
        let mut left = [self.left; ROWS];
        let mut sums = [[[s.splat(0.0); 2]; STRIPS]; ROWS];
        for row in 0..ROWS {
            left[row] = &self.left[(first + row) * self.left_stride..][..depth];
            if self.accumulate {
                let out = &self.out[(first + row) * self.out_stride..][..2 * STRIPS * S::LANES];
                for (sum, out) in sums[row].as_flattened_mut().iter_mut().zip(out.chunks_exact(S::LANES)) {
                    *sum = s.load(out);
                }
            }
        }
        let [low, high] = [0, STRIPS - 1].map(|strip| right[strip].bytes.chunks_exact(pair_bytes));
        for (k, pairs) in (0..depth).zip(low.zip(high)) {
            for (strip, pair) in [pairs.0, pairs.1].into_iter().enumerate().take(STRIPS) {
                prefetch(pair, ahead, pair_bytes);
                let pair = [load::<S, TYPE>(s, pair), load::<S, TYPE>(s, &pair[pair_bytes / 2..])];
                for row in 0..ROWS {
                    let (x, sums) = (s.splat(left[row][k]), &mut sums[row][strip]);
                    *sums = [s.mul_add(x, pair[0], sums[0]), s.mul_add(x, pair[1], sums[1])];
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            let out = &mut self.out[(first + row) * self.out_stride..][..2 * STRIPS * S::LANES];
            for (&sum, out) in sums.as_flattened().iter().zip(out.chunks_exact_mut(S::LANES)) {
                s.store(sum, out);
            }
        }
        ROWS
    }
}

#[inline(always)]
fn load<S: Simd, const TYPE: u8>(s: S, from: &[u8]) -> S::Floats {
    match TYPE {
        F16 => s.load_f16(from),
        BF16 => s.as_floats(s.shift_left(s.load_u16(from), 16)),
        _ => s.as_floats(s.load_ints(from)),
    }
}

impl Strip<'_> {
    pub const EMPTY: Self = Self { dtype: DType::F32, bytes: &[], ahead: 0 };

    /// One column of the strip, which is one row of the matrix that it came from.
    pub fn lane(&self, lane: usize, width: usize, out: &mut [f32]) {
        let size = self.dtype.block_bytes();
        for (out, values) in out.iter_mut().zip(self.bytes.chunks_exact(width * size)) {
            let value = &values[lane * size..][..size];
            *out = match self.dtype {
                DType::F16 => bytemuck::pod_read_unaligned::<half::f16>(value).to_f32(),
                DType::Bf16 => bytemuck::pod_read_unaligned::<half::bf16>(value).to_f32(),
                _ => bytemuck::pod_read_unaligned(value),
            };
        }
    }
}
