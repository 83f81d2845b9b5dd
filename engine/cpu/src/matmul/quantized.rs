//! Products of quantized weights and 8-bit inputs.
//!
//! Every kernel adds one block after another through [`add_block`], so a row gets the same bits from all.

use super::input::{Block, Input, TILE_ROWS};
use super::layout::{
    BLOCK, CHUNK, CHUNK_BLOCKS, Factor, Factors, Layout, STEPS, block_groups, read_header, unpack,
    zero_factors,
};
use super::{BAND, Sums};
use crate::memory::CACHE_LINE;
use crate::simd::{MAX_LANES, Simd, prefetch};

/// About what the memory system delivers while one request is under way.
const PREFETCH_BYTES: usize = 2048;
/// From this many rows on, it pays to unpack weights into the cache.
const TILED_FROM: usize = 17;
const MAX_STRIPS: usize = BAND / 8;

/// Calls a kernel with the layout's width as a constant.
macro_rules! of_width {
    ($band:ident . $kernel:ident $arguments:tt) => {
        match $band.layout.bits {
            2 => $band.$kernel::<2, false> $arguments,
            3 => $band.$kernel::<3, false> $arguments,
            4 if $band.layout.table.is_some() => $band.$kernel::<4, true> $arguments,
            4 => $band.$kernel::<4, false> $arguments,
            5 => $band.$kernel::<5, false> $arguments,
            6 => $band.$kernel::<6, false> $arguments,
            _ => $band.$kernel::<8, false> $arguments,
        }
    };
}

/// [`BAND`] rows of a matrix.
pub struct Band<'a, S> {
    pub s: S,
    pub layout: &'a Layout,
    pub columns: usize,
    pub bytes: &'a [u8],
}

/// One chunk of a strip, unpacked.
#[derive(Clone, Copy)]
struct Panel<S: Simd> {
    codes: [[S::Ints; STEPS]; CHUNK_BLOCKS],
    factors: Factors<S>,
}

impl<S: Simd> Panel<S> {
    #[inline(always)]
    fn new(s: S) -> Self {
        Self { codes: [[s.splat_int(0); STEPS]; CHUNK_BLOCKS], factors: zero_factors(s) }
    }
}

impl<S: Simd> Band<'_, S> {
    pub fn multiply(&self, input: &Input, out: &mut [Sums]) {
        out.fill([0.0; BAND]);
        match out.len() {
            0 => {}
            1 => of_width!(self.stream_one(input, out)),
            2..TILED_FROM => of_width!(self.stream_few(input, out)),
            _ => self.tiled(input, out),
        }
    }

    pub fn dequantize_row(&self, row: usize, out: &mut [f32]) {
        let (s, lane, mut panel) = (self.s, row % S::LANES, Panel::new(self.s));
        let group_len = BLOCK / block_groups(self.layout.bits);
        let centre = if self.layout.bits == 6 { self.layout.zero } else { 0 };
        let (mut bytes, mut scales, mut offsets) = ([0; 4 * MAX_LANES], [0.0; MAX_LANES], [0.0; MAX_LANES]);
        for (chunk, out) in out[..self.columns].chunks_mut(CHUNK).enumerate() {
            of_width!(self.unpack_panel(row / S::LANES, chunk, &mut panel));
            s.enter(
                #[inline(always)]
                || {
                    for (step, out) in out.chunks_exact_mut(4).enumerate() {
                        let factor = &panel.factors[step / STEPS][4 * step % BLOCK / group_len];
                        s.store_ints(panel.codes[step / STEPS][step % STEPS], &mut bytes);
                        s.store(factor.scale, &mut scales);
                        s.store(factor.offset, &mut offsets);
                        for (out, &code) in out.iter_mut().zip(&bytes[4 * lane..]) {
                            *out = scales[lane] * (f32::from(code) - f32::from(centre)) + offsets[lane];
                        }
                    }
                },
            );
        }
    }

    /// Decodes a chunk's header and returns its blocks.
    #[inline(always)]
    fn open<const BITS: usize>(&self, strip: usize, chunk: usize, factors: &mut Factors<S>) -> &[u8] {
        let header_bytes = S::LANES * self.layout.header_bytes();
        let start = strip * (self.bytes.len() / (BAND / S::LANES))
            + chunk * (header_bytes + S::LANES * CHUNK * BITS / 8);
        let (header, blocks) = self.bytes[start..].split_at(header_bytes);
        for line in header.chunks(CACHE_LINE) {
            prefetch(line, PREFETCH_BYTES);
        }
        read_header::<S, BITS>(self.s, self.layout, header, factors);
        &blocks[..S::LANES * CHUNK.min(self.columns - chunk * CHUNK) * BITS / 8]
    }

    #[inline(always)]
    fn codes<const BITS: usize, const TABLE: bool>(&self, block: &[u8]) -> [S::Ints; STEPS] {
        for line in 0..(4 * S::LANES * BITS).div_ceil(CACHE_LINE) {
            prefetch(block, PREFETCH_BYTES + line * CACHE_LINE);
        }
        let mut codes = unpack(self.s, BITS, STEPS, block);
        if TABLE {
            let table = self.layout.table.unwrap_or_default();
            for code in &mut codes {
                *code = self.s.look_up(&table, *code);
            }
        }
        codes
    }

    fn stream_one<const BITS: usize, const TABLE: bool>(&self, input: &Input, out: &mut [Sums]) {
        let s = self.s;
        s.enter(
            #[inline(always)]
            || {
                let mut factors = zero_factors(s);
                for strip in 0..BAND / S::LANES {
                    let mut sums = [[0.0; BAND]];
                    for chunk in 0..self.columns.div_ceil(CHUNK) {
                        let blocks =
                            self.open::<BITS>(strip, chunk, &mut factors).chunks_exact(4 * S::LANES * BITS);
                        for ((block, factors), x) in blocks.zip(&factors).zip(&input.chunk(chunk, 1)[0]) {
                            let codes = self.codes::<BITS, TABLE>(block);
                            add_block(
                                s,
                                if TABLE { 8 } else { BITS },
                                [(&codes, factors)],
                                [x],
                                &mut sums,
                                0,
                            );
                        }
                    }
                    s.store(s.load(&sums[0]), &mut out[0][strip * S::LANES..]);
                }
            },
        );
    }

    /// Holds each block in registers while every row passes by.
    fn stream_few<const BITS: usize, const TABLE: bool>(&self, input: &Input, out: &mut [Sums]) {
        let s = self.s;
        s.enter(
            #[inline(always)]
            || {
                let mut factors = zero_factors(s);
                for strip in 0..BAND / S::LANES {
                    for chunk in 0..self.columns.div_ceil(CHUNK) {
                        let blocks =
                            self.open::<BITS>(strip, chunk, &mut factors).chunks_exact(4 * S::LANES * BITS);
                        let rows = input.chunk(chunk, out.len());
                        for (index, block) in (0..CHUNK_BLOCKS).zip(blocks) {
                            let (codes, factors) = (self.codes::<BITS, TABLE>(block), factors[index]);
                            for (row, sums) in rows.iter().zip(out.as_chunks_mut().0) {
                                let bits = if TABLE { 8 } else { BITS };
                                add_block(s, bits, [(&codes, &factors)], [&row[index]], sums, strip);
                            }
                        }
                    }
                }
            },
        );
    }

    fn unpack_panel<const BITS: usize, const TABLE: bool>(
        &self,
        strip: usize,
        chunk: usize,
        panel: &mut Panel<S>,
    ) {
        self.s.enter(
            #[inline(always)]
            || {
                let blocks = self.open::<BITS>(strip, chunk, &mut panel.factors);
                for (block, codes) in blocks.chunks_exact(4 * S::LANES * BITS).zip(&mut panel.codes) {
                    *codes = self.codes::<BITS, TABLE>(block);
                }
            },
        );
    }

    /// Unpacks a chunk of the band once, and keeps it in the first-level cache for all rows.
    #[inline(never)]
    fn tiled(&self, input: &Input, out: &mut [Sums]) {
        let mut panels = [Panel::new(self.s); MAX_STRIPS];
        let kernel = match self.layout.code_bits() {
            2 | 3 => tiles::<S, 3>,
            4 => tiles::<S, 4>,
            5 => tiles::<S, 5>,
            6 => tiles::<S, 6>,
            _ => tiles::<S, 8>,
        };
        let (whole, rest) = out.as_chunks_mut();
        let mut last = [[[0.0; BAND]; TILE_ROWS]];
        for chunk in 0..self.columns.div_ceil(CHUNK) {
            for (strip, panel) in panels[..BAND / S::LANES].iter_mut().enumerate() {
                of_width!(self.unpack_panel(strip, chunk, panel));
            }
            let blocks = CHUNK.min(self.columns - chunk * CHUNK) / BLOCK;
            let rows = input.chunk(chunk, whole.len() * TILE_ROWS + rest.len()).as_chunks().0;
            kernel(self.s, &panels, blocks, rows, whole);
            kernel(self.s, &panels, blocks, &rows[whole.len()..], &mut last);
        }
        rest.copy_from_slice(&last[0][..rest.len()]);
    }
}

fn tiles<S: Simd, const BITS: usize>(
    s: S,
    panels: &[Panel<S>; MAX_STRIPS],
    blocks: usize,
    rows: &[[[Block; CHUNK_BLOCKS]; TILE_ROWS]],
    out: &mut [[Sums; TILE_ROWS]],
) {
    s.enter(
        #[inline(always)]
        || {
            for ([w, x, y, z], sums) in rows.iter().zip(out) {
                for strip in (0..BAND / S::LANES).step_by(2) {
                    let (a, b) = (&panels[strip], &panels[strip + 1]);
                    for i in 0..blocks.min(CHUNK_BLOCKS) {
                        let weights = [(&a.codes[i], &a.factors[i]), (&b.codes[i], &b.factors[i])];
                        add_block(s, BITS, weights, [&w[i], &x[i], &y[i], &z[i]], sums, strip);
                    }
                }
            }
        },
    );
}

type Weights<'a, S> = (&'a [<S as Simd>::Ints; STEPS], &'a [Factor<S>; 2]);

/// Adds the products of one block of `STRIPS` strips and of `ROWS` input rows to `sums`.
///
/// Narrow sums are widened as late as they safely can be: after all eight steps for four-bit codes, after
/// four for five-bit ones, and after each for bytes. Six-bit sums start from the input's product with -32.
/// They may wrap on the way, but end as a product with codes from -32 to 31, which fits.
#[inline(always)]
fn add_block<S: Simd, const STRIPS: usize, const ROWS: usize>(
    s: S,
    bits: usize,
    weights: [Weights<'_, S>; STRIPS],
    rows: [&Block; ROWS],
    sums: &mut [Sums; ROWS],
    first_strip: usize,
) {
    let groups = block_groups(bits);
    let steps = STEPS / groups;
    let run = match bits {
        5 if S::NARROW => 4,
        8 if S::NARROW => 1,
        _ => steps,
    };
    for group in 0..groups {
        let mut totals = [[s.splat_int(0); STRIPS]; ROWS];
        let mut running = totals;
        if bits == 6 {
            for row in 0..ROWS {
                running[row] = [s.splat_int(rows[row].centres[group]); STRIPS];
            }
        }
        for step in group * steps..(group + 1) * steps {
            for row in 0..ROWS {
                let x = s.splat_int(rows[row].words[step]);
                for strip in 0..STRIPS {
                    running[row][strip] = s.dot(running[row][strip], weights[strip].0[step], x);
                    if (step + 1) % run == 0 {
                        totals[row][strip] = s.add_ints(totals[row][strip], s.widen(running[row][strip]));
                        running[row][strip] = s.splat_int(0);
                    }
                }
            }
        }
        for row in 0..ROWS {
            let x = rows[row];
            for strip in 0..STRIPS {
                let factor = &weights[strip].1[group];
                let out = &mut sums[row][(first_strip + strip) * S::LANES..];
                let mut sum = s.load(out);
                if bits != 6 {
                    sum = s.mul_add(
                        factor.offset,
                        s.splat(if groups == 1 { x.sum } else { x.half_sums[group] }),
                        sum,
                    );
                }
                let scale = s.mul(factor.scale, s.splat(x.scale));
                s.store(s.mul_add(s.to_floats(totals[row][strip]), scale, sum), out);
            }
        }
    }
}
