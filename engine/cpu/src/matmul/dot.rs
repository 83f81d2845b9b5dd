//! The product of one block of weights and inputs. Every kernel adds blocks in order through
//! [`add_block`], so a row gets the same bits from all of them.

use super::header::Factor;
use super::input::Chunk;
use super::layout::{STEPS, block_groups, unpack};
use crate::simd::Simd;

/// One block of one strip.
pub trait Codes<S: Simd>: Copy {
    /// The width of the codes that are multiplied.
    const BITS: usize;

    fn step(self, s: S, step: usize) -> S::Ints;
}

/// As it lies in the matrix. Each vector is unpacked when it is needed, which keeps registers free.
#[derive(Clone, Copy)]
pub struct Stored<'a, const BITS: usize, const TABLE: bool> {
    pub bytes: &'a [u8],
    pub table: &'a [u8; 16],
}

impl<S: Simd, const BITS: usize, const TABLE: bool> Codes<S> for Stored<'_, BITS, TABLE> {
    const BITS: usize = if TABLE { 8 } else { BITS };

    #[inline(always)]
    fn step(self, s: S, step: usize) -> S::Ints {
        let codes = unpack::<S, BITS>(s, step, self.bytes);
        if TABLE { s.look_up(self.table, codes) } else { codes }
    }
}

#[derive(Clone, Copy)]
pub struct Unpacked<'a, S: Simd, const BITS: usize>(pub &'a [S::Ints; STEPS]);

impl<S: Simd, const BITS: usize> Codes<S> for Unpacked<'_, S, BITS> {
    const BITS: usize = BITS;

    #[inline(always)]
    fn step(self, _: S, step: usize) -> S::Ints {
        self.0[step]
    }
}

/// One block of two neighbouring strips and of some input rows.
pub struct Operands<'a, S: Simd, C, const ROWS: usize> {
    pub codes: [C; 2],
    pub factors: [&'a [Factor<S>; 2]; 2],
    pub rows: &'a [Chunk; ROWS],
    pub block: usize,
}

/// Adds the block's products to two vectors of each row of `sums`, from `column` on.
///
/// Narrow sums are widened as late as they safely can be: after all eight steps for four-bit codes, after
/// four for five-bit ones, and after each for bytes. Six-bit sums start from the input's product with -32.
/// They may wrap on the way, but end as a product with codes from -32 to 31, which fits.
#[inline(always)]
pub fn add_block<S: Simd, C: Codes<S>, const ROWS: usize>(
    s: S,
    operands: Operands<'_, S, C, ROWS>,
    sums: &mut [super::Sums; ROWS],
    column: usize,
) {
    let zero = [[s.splat_int(0); 2]; ROWS];
    let mut products = Products { s, operands, running: zero, totals: zero };
    products.half::<0>();
    if const { block_groups(C::BITS) == 2 } {
        products.scale(0, sums, column);
    }
    products.half::<1>();
    products.scale(block_groups(C::BITS) - 1, sums, column);
}

struct Products<'a, S: Simd, C, const ROWS: usize> {
    s: S,
    operands: Operands<'a, S, C, ROWS>,
    running: [[S::Ints; 2]; ROWS],
    /// Widened.
    totals: [[S::Ints; 2]; ROWS],
}

impl<S: Simd, C: Codes<S>, const ROWS: usize> Products<'_, S, C, ROWS> {
    #[inline(always)]
    fn half<const HALF: usize>(&mut self) {
        if C::BITS == 6 {
            for row in 0..ROWS {
                self.running[row] =
                    [self.s.splat_int(self.operands.rows[row][self.operands.block].centres[HALF]); 2];
            }
        }
        // The compiler would not unroll a loop.
        self.step(4 * HALF);
        self.step(4 * HALF + 1);
        self.step(4 * HALF + 2);
        self.step(4 * HALF + 3);
        if const { S::NARROW && C::BITS == 5 && HALF == 0 } {
            for row in 0..ROWS {
                for strip in 0..2 {
                    self.totals[row][strip] = self.s.pin(self.take(row, strip));
                }
            }
        }
    }

    #[inline(always)]
    fn step(&mut self, step: usize) {
        let (s, Operands { codes, rows, block, .. }) = (self.s, &self.operands);
        let codes = [codes[0].step(s, step), codes[1].step(s, step)];
        for row in 0..ROWS {
            let x = s.splat_int(rows[row][*block].words[step]);
            for (strip, codes) in codes.into_iter().enumerate() {
                let products = s.dot(self.running[row][strip], codes, x);
                if const { S::NARROW && C::BITS == 8 } {
                    self.totals[row][strip] = s.pin(s.add_ints(self.totals[row][strip], s.widen(products)));
                } else {
                    self.running[row][strip] = s.pin(products);
                }
            }
        }
    }

    /// The sum so far, which then starts again from zero.
    #[inline(always)]
    fn take(&mut self, row: usize, strip: usize) -> S::Ints {
        let (s, zero) = (self.s, self.s.splat_int(0));
        let total = s.add_ints(self.totals[row][strip], s.widen(self.running[row][strip]));
        (self.totals[row][strip], self.running[row][strip]) = (zero, zero);
        total
    }

    #[inline(always)]
    fn scale(&mut self, group: usize, sums: &mut [super::Sums; ROWS], column: usize) {
        let s = self.s;
        for (row, sums) in sums.iter_mut().enumerate() {
            let x = self.operands.rows[row][self.operands.block];
            for strip in 0..2 {
                let factor = &self.operands.factors[strip][group];
                let out = &mut sums[column + strip * S::LANES..];
                let mut sum = s.load(out);
                if C::BITS != 6 {
                    let inputs = if block_groups(C::BITS) == 1 { x.sum } else { x.half_sums[group] };
                    sum = s.mul_add(factor.offset, s.splat(inputs), sum);
                }
                let scale = s.mul(factor.scale, s.splat(x.scale));
                s.store(s.mul_add(s.to_floats(self.take(row, strip)), scale, sum), out);
            }
        }
    }
}
