//! The rows that a matrix multiplies, as bytes with a scale for every 32.
#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use inboard_backend::Result;

use super::layout::{BLOCK, CHUNK, CHUNK_BLOCKS};
use crate::memory::{Memory, Rows};
use crate::simd::{Simd, math};

/// One row's share of a chunk.
pub type Chunk = [Block; CHUNK_BLOCKS];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    /// Signed bytes, four to a word.
    pub words: [i32; BLOCK / 4],
    pub scale: f32,
    /// Of the rounded values, to multiply a weight's offset by.
    pub sum: f32,
    pub half_sums: [f32; 2],
    /// Each half's dot product with weights of -32, which six-bit products start from.
    pub centres: [i32; 2],
}

/// The forms in which an op's matrices need their input.
#[derive(Debug, Clone, Copy, Default)]
pub struct Forms {
    pub floats: bool,
    pub bytes: bool,
    /// Whether any of the codes take all eight bits.
    pub wide_codes: bool,
}

#[derive(Clone)]
pub struct Input {
    floats: Rows,
    /// `[chunk][row][block]`, so that a chunk of every row is one run.
    blocks: Memory<Block>,
}

impl Input {
    pub fn new(rows: usize, columns: usize) -> Result<Self> {
        let shape = [columns.div_ceil(CHUNK), rows, CHUNK_BLOCKS];
        Ok(Self { floats: Rows::new(rows, columns)?, blocks: Memory::new(&shape)? })
    }

    #[inline]
    pub fn floats(&self, rows: usize) -> &[f32] {
        self.floats.part(0, 0, rows * self.floats.width)
    }

    /// One chunk of each row.
    #[inline]
    pub fn chunk(&self, chunk: usize, rows: usize) -> &[Chunk] {
        let len = rows * CHUNK_BLOCKS;
        self.blocks.part(chunk * len, len).as_chunks().0
    }

    /// Sets the block at `index` in `row`, which is one of `rows`.
    ///
    /// # Safety
    /// Nobody else may use that block meanwhile.
    #[inline(always)]
    pub unsafe fn set<S: Simd>(
        &self,
        s: S,
        forms: Forms,
        [row, rows]: [usize; 2],
        index: usize,
        values: &[f32; BLOCK],
    ) {
        if forms.floats {
            // SAFETY: the caller's promise.
            unsafe { self.floats.part_mut(row, index * BLOCK, BLOCK) }.copy_from_slice(values);
        }
        if forms.bytes {
            let chunk = index / CHUNK_BLOCKS * rows + row;
            // SAFETY: the caller's promise.
            let block = unsafe { self.blocks.part_mut(chunk * CHUNK_BLOCKS + index % CHUNK_BLOCKS, 1) };
            block[0] = quantize(s, values, S::NARROW && forms.wide_codes);
        }
    }
}

/// With `bound_pairs`, no two neighbours add up to more than 128, so a 16-bit sum of their products with
/// any two bytes cannot saturate. That costs a third of a bit, and saves a quarter of the instructions.
#[inline(always)]
fn quantize<S: Simd>(s: S, values: &[f32; BLOCK], bound_pairs: bool) -> Block {
    let mut largest = s.splat(0.0);
    for x in values.chunks_exact(S::LANES) {
        let x = s.load(x);
        largest = s.max(largest, math::abs(s, x));
        if bound_pairs {
            largest = s.max(largest, math::abs(s, s.add(x, s.swap_pairs(x))));
        }
    }
    // The floor keeps the inverse finite.
    let scale = math::largest(s, largest).max(1e-20) * (1.0 / 127.0);
    let inverse = s.splat(scale.recip());
    let mut bytes = [0; BLOCK];
    let mut totals = [s.splat_int(0); 2];
    for at in (0..BLOCK).step_by(S::LANES) {
        let rounded = s.round(s.mul(s.load(&values[at..]), inverse));
        s.store_i8(rounded, &mut bytes[at..]);
        totals[at / 16] = s.add_ints(totals[at / 16], rounded);
    }
    let (mut half_sums, mut centres) = ([0.0; 2], [0; 2]);
    for half in 0..2 {
        let mut lanes = [[0i32; 4]; 4];
        s.store_ints(totals[half], bytemuck::bytes_of_mut(&mut lanes));
        let mut by_byte = [0i32; 4];
        for lane in 0..S::LANES {
            by_byte[lane % 4] = by_byte[lane % 4].wrapping_add(lanes[lane / 4][lane % 4]);
        }
        let (low, high) = (by_byte[0].wrapping_add(by_byte[1]), by_byte[2].wrapping_add(by_byte[3]));
        let total = low.wrapping_add(high);
        half_sums[half] = scale * total as f32;
        centres[half] = if S::NARROW {
            low.wrapping_mul(-32) & 0xffff | high.wrapping_mul(-32) << 16
        } else {
            total.wrapping_mul(-32)
        };
    }
    Block { words: bytemuck::cast(bytes), scale, sum: half_sums[0] + half_sums[1], half_sums, centres }
}
