//! Floating-point products, for unquantized weights and for attention.

use inboard_models::DType;

use crate::simd::{Simd, prefetch_ahead};

/// A matrix of `[depth][2 * LANES]` values.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    pub dtype: DType,
    pub bytes: &'a [u8],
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
    /// Every sum runs in order of depth, so a row's bits do not depend on the other rows.
    #[inline(never)]
    pub fn times<S: Simd>(&mut self, s: S, right: &Strip<'_>) {
        s.enter(
            #[inline(always)]
            || match right.dtype {
                DType::F16 => self.tiles::<S, F16>(s, right.bytes),
                DType::Bf16 => self.tiles::<S, BF16>(s, right.bytes),
                _ => self.tiles::<S, F32>(s, right.bytes),
            },
        );
    }

    #[inline(always)]
    fn tiles<S: Simd, const TYPE: u8>(&mut self, s: S, right: &[u8]) {
        let mut row = 0;
        while row < self.rows {
            row += match self.rows - row {
                1 => self.tile::<S, TYPE, 1>(s, row, right),
                2 => self.tile::<S, TYPE, 2>(s, row, right),
                3 | 5 => self.tile::<S, TYPE, 3>(s, row, right),
                4 | 7 | 8 => self.tile::<S, TYPE, 4>(s, row, right),
                _ => self.tile::<S, TYPE, 6>(s, row, right),
            };
        }
    }

    #[inline(always)]
    fn tile<S: Simd, const TYPE: u8, const ROWS: usize>(
        &mut self,
        s: S,
        first: usize,
        right: &[u8],
    ) -> usize {
        let vector_bytes = S::LANES * if TYPE == F32 { 4 } else { 2 };
        let depth = right.len() / (2 * vector_bytes);
        let mut left = [self.left; ROWS];
        let mut sums = [[s.splat(0.0); 2]; ROWS];
        for row in 0..ROWS {
            left[row] = &self.left[(first + row) * self.left_stride..][..depth];
            if self.accumulate {
                let out = &self.out[(first + row) * self.out_stride..];
                sums[row] = [s.load(out), s.load(&out[S::LANES..])];
            }
        }
        for (k, pair) in (0..depth).zip(right.chunks_exact(2 * vector_bytes)) {
            prefetch_ahead::<1>(pair, 2 * vector_bytes);
            let pair = [load::<S, TYPE>(s, pair), load::<S, TYPE>(s, &pair[vector_bytes..])];
            for row in 0..ROWS {
                let x = s.splat(left[row][k]);
                sums[row] = [s.mul_add(x, pair[0], sums[row][0]), s.mul_add(x, pair[1], sums[row][1])];
            }
        }
        for (row, [low, high]) in sums.into_iter().enumerate() {
            let out = &mut self.out[(first + row) * self.out_stride..];
            s.store(low, out);
            s.store(high, &mut out[S::LANES..]);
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
