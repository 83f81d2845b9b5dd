//! Products of quantized weights and 8-bit inputs.

use inboard_backend::STEP_ROWS;

use super::dot::{Codes, Operands, Stored, Unpacked, add_block};
use super::geometry::{Geometry, PLANES, Place, RUNS};
use super::header::{Factors, Header, Reader, of_header, zero_factors};
use super::input::{Chunk, Input};
use super::layout::{BLOCK, CHUNK, CHUNK_BLOCKS, Layout, STEPS, block_bytes, block_groups};
use super::{BAND, Sums};
use crate::simd::{MAX_LANES, Simd, prefetch_ahead, prefetch_start};

const MAX_STRIPS: usize = BAND / 8;

/// Calls a kernel with the layout's width as a constant.
macro_rules! of_width {
    ($band:ident . $kernel:ident ($($argument:expr),*)) => {
        match $band.layout.bits {
            2 => $band.$kernel::<2, false>($($argument),*),
            3 => $band.$kernel::<3, false>($($argument),*),
            4 if $band.layout.table.is_some() => $band.$kernel::<4, true>($($argument),*),
            4 => $band.$kernel::<4, false>($($argument),*),
            5 => $band.$kernel::<5, false>($($argument),*),
            6 => $band.$kernel::<6, false>($($argument),*),
            _ => $band.$kernel::<8, false>($($argument),*),
        }
    };
}

/// [`BAND`] rows of a matrix.
#[derive(Clone, Copy)]
pub struct Band<'a, S> {
    pub s: S,
    pub layout: Layout,
    pub geometry: Geometry,
    pub band: usize,
    /// The whole matrix.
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
            1 if const { S::STREAMS } => of_width!(self.single(input, &mut out[0])),
            ..=STEP_ROWS if const { S::STREAMS } => of_width!(self.stream(input, out)),
            _ => self.tiled(input, out),
        }
    }

    /// Asks for the bytes that the kernels would have asked for while on the band before.
    pub fn warm(&self) {
        let place = self.geometry.place(&self.layout, S::LANES, self.band, 0, 0);
        for start in (0..PLANES).map(|block| place.block(block, 0)).chain([place.header]) {
            prefetch_start::<RUNS>(&self.bytes[start..]);
        }
    }

    pub fn dequantize_row(&self, row: usize, out: &mut [f32]) {
        let (s, lane, mut panel) = (self.s, row % S::LANES, Panel::new(self.s));
        let group_len = BLOCK / block_groups(self.layout.bits);
        let centre = if self.layout.bits == 6 { self.layout.zero } else { 0 };
        let (mut bytes, mut scales, mut offsets) = ([0; 4 * MAX_LANES], [0.0; MAX_LANES], [0.0; MAX_LANES]);
        for (chunk, out) in out[..self.geometry.columns].chunks_mut(CHUNK).enumerate() {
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

    /// Decodes the header of one strip's chunk.
    #[inline(always)]
    fn open<const BITS: usize>(&self, strip: usize, chunk: usize, factors: &mut Factors<S>) -> Place {
        let place = self.geometry.place(&self.layout, S::LANES, self.band, chunk, strip);
        of_header!(self.layout, BITS, header => self.reader::<BITS>(header, place.header).read(factors));
        place
    }

    #[inline(always)]
    fn reader<const BITS: usize>(&self, header: Header, at: usize) -> Reader<'_, S, BITS> {
        Reader::new(self.s, header, self.layout.zero, &self.bytes[at..])
    }

    /// One block of the strip at `place`, and of the next if `STRIPS` is two.
    #[inline(always)]
    fn stored<const BITS: usize, const TABLE: bool, const STRIPS: usize>(
        &self,
        place: &Place,
        block: usize,
    ) -> [Stored<'_, BITS, TABLE>; STRIPS] {
        let len = block_bytes::<S>(BITS);
        let bytes = &self.bytes[place.block(block, len)..][..STRIPS * len];
        prefetch_ahead::<RUNS>(bytes, STRIPS * len);
        let table = self.layout.table.as_ref().unwrap_or(&[0; 16]);
        std::array::from_fn(|strip| Stored { bytes: &bytes[strip * len..], table })
    }

    /// For one row, the scales are a third of the work. So they are decoded as they are needed, and
    /// neither they nor the sums leave the registers.
    fn single<const BITS: usize, const TABLE: bool>(&self, input: &Input, out: &mut Sums) {
        self.s.enter(
            #[inline(always)]
            || of_header!(self.layout, BITS, header => self.add_row::<BITS, TABLE>(header, input, out)),
        );
    }

    #[inline(always)]
    fn add_row<const BITS: usize, const TABLE: bool>(self, header: Header, input: &Input, out: &mut Sums) {
        for chunk in 0..self.geometry.columns.div_ceil(CHUNK) {
            let rows = &input.chunk(chunk, 1).as_chunks::<1>().0[0];
            for (pair, out) in out.chunks_exact_mut(2 * S::LANES).enumerate() {
                let place = self.geometry.place(&self.layout, S::LANES, self.band, chunk, 2 * pair);
                let a = self.reader::<BITS>(header, place.header);
                let b = self.reader::<BITS>(header, place.header + S::LANES * header.bytes(BITS));
                let mut sums = [[0.0; BAND]];
                sums[0][..out.len()].copy_from_slice(out);
                for block in 0..place.blocks.min(CHUNK_BLOCKS) {
                    let codes = self.stored::<BITS, TABLE, 2>(&place, block);
                    let factors = [&a.block(block), &b.block(block)];
                    add_block(self.s, Operands { codes, factors, rows, block }, &mut sums, 0);
                }
                out.copy_from_slice(&sums[0][..out.len()]);
            }
        }
    }

    /// Unpacks weights only into registers, again for every four rows. With so few rows that costs no more
    /// than a panel, and it spreads the reads from memory evenly over the arithmetic.
    fn stream<const BITS: usize, const TABLE: bool>(&self, input: &Input, out: &mut [Sums]) {
        self.s.enter(
            #[inline(always)]
            || {
                // Unlike what the closure points to, copies need not be read again after each store.
                let (band, out) = (*self, out);
                let mut factors = [zero_factors(band.s); 2];
                for chunk in 0..band.geometry.columns.div_ceil(CHUNK) {
                    let rows = input.chunk(chunk, out.len());
                    for first in (0..BAND / S::LANES).step_by(2) {
                        let place = band.open::<BITS>(first, chunk, &mut factors[0]);
                        band.open::<BITS>(first + 1, chunk, &mut factors[1]);
                        for (rows, out) in rows.chunks(4).zip(out.chunks_mut(4)) {
                            match rows.len() {
                                1 => band.add_chunk::<BITS, TABLE, 1>(place, &factors, first, rows, out),
                                2 => band.add_chunk::<BITS, TABLE, 2>(place, &factors, first, rows, out),
                                3 => band.add_chunk::<BITS, TABLE, 3>(place, &factors, first, rows, out),
                                _ => band.add_chunk::<BITS, TABLE, 4>(place, &factors, first, rows, out),
                            }
                        }
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn add_chunk<const BITS: usize, const TABLE: bool, const ROWS: usize>(
        &self,
        place: Place,
        [a, b]: &[Factors<S>; 2],
        first_strip: usize,
        rows: &[Chunk],
        out: &mut [Sums],
    ) {
        let (rows, out) = (&rows.as_chunks::<ROWS>().0[0], &mut out.as_chunks_mut().0[0]);
        for block in 0..place.blocks.min(CHUNK_BLOCKS) {
            let codes = self.stored::<BITS, TABLE, 2>(&place, block);
            let factors = [&a[block], &b[block]];
            add_block(self.s, Operands { codes, factors, rows, block }, out, first_strip * S::LANES);
        }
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
                let (band, panel) = (*self, panel);
                let place = band.open::<BITS>(strip, chunk, &mut panel.factors);
                for (block, codes) in panel.codes.iter_mut().enumerate().take(place.blocks) {
                    let [stored] = band.stored::<BITS, TABLE, 1>(&place, block);
                    macro_rules! steps {
                        ($($step:literal)*) => { [$(stored.step(band.s, $step)),*] };
                    }
                    *codes = steps!(0 1 2 3 4 5 6 7);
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
        for chunk in 0..self.geometry.columns.div_ceil(CHUNK) {
            for (strip, panel) in panels[..BAND / S::LANES].iter_mut().enumerate() {
                of_width!(self.unpack_panel(strip, chunk, panel));
            }
            kernel(self.s, &panels, self.geometry.blocks(chunk), input.chunk(chunk, out.len()), out);
        }
    }
}

/// Takes rows four at a time, and then the rest singly.
fn tiles<S: Simd, const BITS: usize>(
    s: S,
    panels: &[Panel<S>; MAX_STRIPS],
    blocks: usize,
    rows: &[Chunk],
    out: &mut [Sums],
) {
    #[inline(always)]
    fn of_height<S: Simd, const BITS: usize, const ROWS: usize>(
        s: S,
        panels: &[Panel<S>; MAX_STRIPS],
        blocks: usize,
        rows: &[[Chunk; ROWS]],
        out: &mut [[Sums; ROWS]],
    ) {
        for (rows, sums) in rows.iter().zip(out) {
            for (pair, [a, b]) in panels[..BAND / S::LANES].as_chunks().0.iter().enumerate() {
                for block in 0..blocks.min(CHUNK_BLOCKS) {
                    // A wide input does not fit the second-level cache.
                    let (share, inputs) = (
                        ROWS * 2 * S::LANES * size_of::<Chunk>() / CHUNK,
                        bytemuck::cast_slice::<_, u8>(rows),
                    );
                    prefetch_ahead::<2>(&inputs[(pair * CHUNK_BLOCKS + block) * share..], share);
                    let codes = [Unpacked::<S, BITS>(&a.codes[block]), Unpacked(&b.codes[block])];
                    let factors = [&a.factors[block], &b.factors[block]];
                    add_block(s, Operands { codes, factors, rows, block }, sums, 2 * pair * S::LANES);
                }
            }
        }
    }
    s.enter(
        #[inline(always)]
        || {
            let ((rows, last_rows), (out, last_out)) = (rows.as_chunks(), out.as_chunks_mut());
            of_height::<S, BITS, 4>(s, panels, blocks, rows, out);
            of_height::<S, BITS, 1>(s, panels, blocks, last_rows.as_chunks().0, last_out.as_chunks_mut().0);
        },
    );
}
