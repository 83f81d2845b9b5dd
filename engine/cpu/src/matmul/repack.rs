//! Turns a tensor's rows into strips, without changing any weight.
//!
//! GGML keeps neighbouring columns in neighbouring bytes. So once the rows of a strip are transposed word by
//! word, shifts and masks move the codes of all of them at once.
#![allow(unsafe_code)]

use std::borrow::Cow;

use inboard_models::{DType, Tensor, iq3s_grid};

use super::BAND;
use super::geometry::Geometry;
use super::header::Header;
use super::layout::{CHUNK, Layout, STEPS, bit_field, block_bytes, pack};
use crate::memory::Memory;
use crate::simd::{MAX_LANES, Simd, prefetch_ahead};

/// Writes floating-point rows as strips of `[column][width]` values.
pub fn floats(tensor: &Tensor, width: usize, out: &mut [u8]) {
    fn transpose<const BYTES: usize>(row: &[u8], lane: usize, width: usize, strip: &mut [u8]) {
        for (value, column) in row.as_chunks::<BYTES>().0.iter().zip(strip.chunks_exact_mut(width * BYTES)) {
            column[lane * BYTES..][..BYTES].copy_from_slice(value);
        }
    }
    let strips = out.chunks_exact_mut(width * tensor.dtype.row_bytes(tensor.columns));
    for (strip, first) in strips.zip((0..).step_by(width)) {
        for (lane, row) in (first..tensor.rows.min(first + width)).enumerate() {
            match tensor.dtype.block_bytes() {
                2 => transpose::<2>(tensor.row(row), lane, width, strip),
                _ => transpose::<4>(tensor.row(row), lane, width, strip),
            }
        }
    }
}

/// Writes one band of a quantized tensor.
///
/// # Safety
/// Nobody else may use that band of `out` meanwhile.
pub unsafe fn quantized<S: Simd>(
    s: S,
    tensor: &Tensor,
    (layout, geometry): &(Layout, Geometry),
    band: usize,
    out: &Memory<u8>,
) {
    let (dtype, stride) = (tensor.dtype, tensor.dtype.row_bytes(tensor.columns));
    let (chunk_bytes, block_bytes) = (dtype.row_bytes(CHUNK), block_bytes::<S>(layout.bits));
    let rest = &tensor.bytes()[band * BAND * stride..];
    let mut rows = Cow::Borrowed(rest);
    if rest.len() < BAND * stride {
        // In every type, a block of zeros has a scale of zero.
        rows.to_mut().resize(BAND * stride, 0);
    }
    s.enter(
        #[inline(always)]
        || {
            for strip in 0..BAND / S::LANES {
                for chunk in 0..tensor.columns.div_ceil(CHUNK) {
                    let place = geometry.place(layout, S::LANES, band, chunk, strip);
                    let bytes = &rows[strip * S::LANES * stride + chunk * chunk_bytes..];
                    for lane in 0..S::LANES {
                        prefetch_ahead::<8>(&bytes[lane * stride..], chunk_bytes);
                    }
                    let source = Source { s, dtype, bytes, stride };
                    // SAFETY: the place is in the caller's band.
                    let header = unsafe { out.part_mut(place.header, S::LANES * layout.header_bytes) };
                    source.write_header(layout, place.blocks, header);
                    for block in 0..place.blocks {
                        // SAFETY: as above.
                        let to = unsafe { out.part_mut(place.block(block, block_bytes), block_bytes) };
                        pack(s, layout.bits, source.codes(block), to);
                    }
                }
            }
        },
    );
}

/// One chunk of a strip as the file has it. Offsets count from the start of each row's chunk.
#[derive(Clone, Copy)]
struct Source<'a, S> {
    s: S,
    dtype: DType,
    bytes: &'a [u8],
    stride: usize,
}

impl<S: Simd> Source<'_, S> {
    #[inline(always)]
    fn words(self, at: usize) -> [S::Ints; 4] {
        self.s.load_transposed(&self.bytes[at..], self.stride)
    }

    /// The `n`th field of `bits` bits in each of 32 bytes.
    #[inline(always)]
    fn fields(self, at: usize, bits: usize, n: usize) -> [S::Ints; STEPS] {
        let ([a, b, c, d], [e, f, g, h]) = (self.words(at), self.words(at + 16));
        let mut codes = [a, b, c, d, e, f, g, h];
        for code in &mut codes {
            *code = bit_field(self.s, *code, bits * n, bits);
        }
        codes
    }

    /// The low halves of 16 bytes, and then their high halves.
    #[inline(always)]
    fn nibbles(self, at: usize) -> [S::Ints; STEPS] {
        let [a, b, c, d] = self.words(at);
        let mut codes = [a, b, c, d, a, b, c, d];
        for (step, code) in codes.iter_mut().enumerate() {
            *code = bit_field(self.s, *code, step / 4 * 4, 4);
        }
        codes
    }

    /// One block of 256 two-bit fields.
    #[inline(always)]
    fn two_bits(self, at: usize, block: usize) -> [S::Ints; STEPS] {
        self.fields(at + 32 * (block / 4), 2, block % 4)
    }

    /// A word of 32 single bits, as a byte each.
    #[inline(always)]
    fn spread_bits(self, at: usize) -> [S::Ints; STEPS] {
        let s = self.s;
        let mut bits = [self.words(at)[0]; STEPS];
        for (step, bits) in bits.iter_mut().enumerate() {
            let four = s.and(s.shift_right(*bits, 4 * step as u32), s.splat_int(15));
            let twice = s.or(four, s.shift_left(four, 7));
            *bits = bit_field(s, s.or(twice, s.shift_left(twice, 14)), 0, 1);
        }
        bits
    }

    #[inline(always)]
    fn join(self, mut low: [S::Ints; STEPS], low_bits: u32, high: [S::Ints; STEPS]) -> [S::Ints; STEPS] {
        for (low, high) in low.iter_mut().zip(high) {
            *low = self.s.or(*low, self.s.shift_left(high, low_bits));
        }
        low
    }

    /// As the layout stores them: unsigned, or as indices into its table.
    #[inline(always)]
    fn codes(self, block: usize) -> [S::Ints; STEPS] {
        let (s, start) = (self.s, block * self.dtype.block_bytes());
        match self.dtype {
            DType::Q8_0 => {
                let mut codes = self.fields(start + 2, 8, 0);
                for code in &mut codes {
                    *code = s.xor(*code, s.splat_int(i32::from_le_bytes([0x80; 4])));
                }
                codes
            }
            DType::Q4_0 | DType::Q4_1 | DType::Iq4Nl => self.nibbles(start + self.dtype.block_bytes() - 16),
            DType::Q5_0 | DType::Q5_1 => {
                let low = start + self.dtype.block_bytes() - 16;
                self.join(self.nibbles(low), 4, self.spread_bits(low - 4))
            }
            DType::Q2K => self.two_bits(16, block),
            DType::Q3K => self.join(self.two_bits(32, block), 2, self.fields(0, 1, block)),
            DType::Q4K => self.fields(16 + 32 * (block / 2), 4, block % 2),
            DType::Q5K => {
                self.join(self.fields(48 + 32 * (block / 2), 4, block % 2), 4, self.fields(16, 1, block))
            }
            DType::Q6K => {
                let low = self.fields(64 * (block / 4) + 32 * (block % 2), 4, block / 2 % 2);
                self.join(low, 4, self.two_bits(128, block))
            }
            DType::Iq4Xs => self.nibbles(8 + 16 * block),
            DType::Iq3S => {
                let mut codes = [s.splat_int(0); STEPS];
                for (step, code) in codes.iter_mut().enumerate() {
                    let mut words = [[0; 4]; MAX_LANES];
                    for (lane, word) in words[..S::LANES].iter_mut().enumerate() {
                        *word = iq3s_indices(&self.bytes[lane * self.stride..], block * STEPS + step);
                    }
                    *code = s.load_ints(words.as_flattened());
                }
                codes
            }
            DType::F32 | DType::F16 | DType::Bf16 => unreachable!("floating-point types have no layout"),
        }
    }

    /// Copies each row's f16, with its sign flipped if `negate`.
    #[inline(always)]
    fn copy_halves(self, at: usize, negate: bool, out: &mut [u8]) {
        for (lane, out) in out.as_chunks_mut().0[..S::LANES].iter_mut().enumerate() {
            let half = u16::from_le_bytes(self.bytes[lane * self.stride + at..][..2].as_chunks().0[0]);
            *out = (half ^ u16::from(negate) << 15).to_le_bytes();
        }
    }

    #[inline(always)]
    fn write_header(self, layout: &Layout, blocks: usize, out: &mut [u8]) {
        let (s, fields, paired) = (self.s, layout.header.fields(), layout.header == Header::PairedMultiples);
        let halves = fields * if layout.header.has_units() { 1 } else { blocks };
        let (units, multiples) = out.split_at_mut(2 * S::LANES * halves);
        for (block, units) in units.chunks_exact_mut(2 * S::LANES * fields).enumerate() {
            let at = block * self.dtype.block_bytes() + layout.unit_at;
            self.copy_halves(at, false, units);
            if fields == 2 {
                // The K types subtract their minimums.
                self.copy_halves(at + 2, paired, &mut units[2 * S::LANES..]);
            }
        }
        if paired {
            // They lie in the chunk's first 16 bytes, and end with them.
            let vectors = multiples.chunks_exact_mut(4 * S::LANES);
            for (out, words) in vectors.rev().zip(self.words(0).into_iter().rev()) {
                s.store_ints(words, out);
            }
        } else if layout.header == Header::Multiples {
            self.write_multiples(multiples);
        }
    }

    #[inline(always)]
    fn write_multiples(self, out: &mut [u8]) {
        let s = self.s;
        let words = self.words(match self.dtype {
            DType::Q6K => 192,
            DType::Iq4Xs => 0,
            _ => self.dtype.block_bytes() - 16,
        });
        for (group, out) in out.chunks_exact_mut(S::LANES).enumerate() {
            let (unsigned, zero) = match self.dtype {
                DType::Q6K => (s.xor(self.bits(&words, 8 * group, 8), s.splat_int(0x80)), 0x80),
                DType::Iq3S => (s.shift_left(self.bits(&words, 96 + 4 * group, 4), 1), -1),
                _ => {
                    let (low, high) = match self.dtype {
                        DType::Iq4Xs => (32 + 4 * group, 16 + 2 * group),
                        _ => (16 + group % 8 * 8 + group / 8 * 4, 80 + group % 4 * 8 + group / 4 * 2),
                    };
                    (s.or(self.bits(&words, low, 4), s.shift_left(self.bits(&words, high, 2), 4)), 32)
                }
            };
            s.store_i8(s.add_ints(unsigned, s.splat_int(-zero)), out);
        }
    }

    /// `len` of each row's 128 bits, from the `first` on.
    #[inline(always)]
    fn bits(self, words: &[S::Ints; 4], first: usize, len: usize) -> S::Ints {
        self.s.and(self.s.shift_right(words[first / 32], first as u32 % 32), self.s.splat_int((1 << len) - 1))
    }
}

/// The `n`th four weights of an IQ3_S block, as indices among the odd numbers from -15 to 15.
#[inline]
fn iq3s_indices(block: &[u8], n: usize) -> [u8; 4] {
    let magnitudes =
        iq3s_grid(usize::from(block[2 + n]) | usize::from(block[66 + n / 8] >> (n % 8) & 1) << 8);
    let signs = block[74 + n / 2] >> (4 * (n % 2));
    std::array::from_fn(|i| (magnitudes[i].cast_unsigned() / 2 + 8) ^ (15 * (signs >> i & 1)))
}
