//! Pages of keys and values, laid out as the right-hand sides of attention's two products.
//!
//! A page holds one head after another, keys before values, both in strips of two vectors' width:
//! keys as `[positions / width][dimension][width]`, values as `[dimensions / width][position][width]`.
//! In the 8-bit format each is followed by f16 scales, as `[dimension / 32][position]`.

use half::f16;
use inboard_backend::{KvFormat, PAGE_TOKENS, Result};
use inboard_models::{AttentionShape, DType};

use crate::matmul::floats::Strip;
use crate::memory::{HUGE_PAGE, Rows};
use crate::simd::{MAX_LANES, Simd, math, prefetch};

pub const MAX_HEAD_SIZE: usize = 256;
/// Room for any strip as `f32`.
pub const STRIP_SCRATCH: usize = MAX_HEAD_SIZE * 2 * MAX_LANES;

/// Dimensions that share an 8-bit scale.
const GROUP: usize = 32;

/// One head's part of a page, and of the page that is read after it.
#[derive(Clone, Copy)]
pub struct Visit {
    pub head: usize,
    pub page: u32,
    pub next_page: Option<u32>,
}

#[derive(Clone)]
pub struct Cache {
    pub shape: AttentionShape,
    format: KvFormat,
    pub pages: Rows<u8>,
}

impl Cache {
    pub fn new(shape: AttentionShape, format: KvFormat, pages: usize) -> Result<Self> {
        let bytes = format.page_bytes(&shape);
        // A huge page must not commit memory for more than about a thousand unused positions.
        let pages = if 32 * bytes > HUGE_PAGE { Rows::huge(pages, bytes) } else { Rows::new(pages, bytes) }?;
        Ok(Self { shape, format, pages })
    }

    /// One head's keys and values in one page.
    pub fn head_bytes(&self) -> usize {
        self.pages.width / self.shape.kv_heads
    }

    /// `head` is that part of a page, and `index` the position in it.
    #[inline(always)]
    pub fn store<S: Simd>(&self, s: S, head: &mut [u8], index: usize, key: &[f32], value: &[f32]) {
        let (keys, values) = head.split_at_mut(head.len() / 2);
        let (width, size) = (2 * S::LANES, key.len());
        let first_key = index / width * size * width + index % width;
        let mut row = [0; 2 * MAX_HEAD_SIZE];
        let bytes = self.encode(s, key, &mut row, keys, index);
        match self.format {
            KvFormat::F16 => spread::<2>(&row[..2 * size], &mut keys[2 * first_key..], width),
            KvFormat::Q8 => spread::<1>(&row[..size], &mut keys[first_key..], width),
        }
        self.encode(s, value, &mut row, values, index);
        for (strip, part) in row[..bytes * size].chunks_exact(bytes * width).enumerate() {
            values[(strip * PAGE_TOKENS + index) * part.len()..][..part.len()].copy_from_slice(part);
        }
    }

    /// Rounds `values` into `row`, puts any scales into `half_page`, and returns the bytes in a value.
    #[inline(always)]
    fn encode<S: Simd>(
        &self,
        s: S,
        values: &[f32],
        row: &mut [u8],
        half_page: &mut [u8],
        index: usize,
    ) -> usize {
        if self.format == KvFormat::F16 {
            for (x, to) in values.chunks_exact(S::LANES).zip(row.chunks_exact_mut(2 * S::LANES)) {
                s.store_f16(s.load(x), to);
            }
            return 2;
        }
        let scales = half_page[values.len() * PAGE_TOKENS..].as_chunks_mut().0;
        for (group, (values, row)) in values.chunks_exact(GROUP).zip(row.chunks_exact_mut(GROUP)).enumerate()
        {
            let mut largest = s.splat(0.0);
            for x in values.chunks_exact(S::LANES) {
                largest = s.max(largest, math::abs(s, s.load(x)));
            }
            let scale = f16::from_f32(math::largest(s, largest) / 127.0).max(f16::MIN_POSITIVE_SUBNORMAL);
            scales[group * PAGE_TOKENS + index] = scale.to_le_bytes();
            let inverse = s.splat(scale.to_f32().recip());
            for (x, to) in values.chunks_exact(S::LANES).zip(row.chunks_exact_mut(S::LANES)) {
                s.store_i8(s.round(s.mul(s.load(x), inverse)), to);
            }
        }
        1
    }

    /// The keys or the values, and how far ahead of them to fetch. The next page may be anywhere, so the
    /// processor cannot guess it.
    #[inline(always)]
    fn half_page(&self, Visit { head, page, next_page }: Visit, half: usize) -> (&[u8], usize) {
        let len = self.head_bytes() / 2;
        let ahead = match next_page {
            _ if half == 0 => len,
            Some(next) => {
                (next as usize).wrapping_sub(page as usize).wrapping_mul(self.pages.width).wrapping_sub(len)
            }
            None => 0,
        };
        (self.pages.part(page as usize, (2 * head + half) * len, len), ahead)
    }

    /// Every dimension of the keys at the positions of one strip.
    #[inline(always)]
    pub fn keys<'a, S: Simd>(
        &'a self,
        s: S,
        visit: Visit,
        strip: usize,
        scratch: &'a mut [f32],
    ) -> Strip<'a> {
        let ((keys, ahead), width) = (self.half_page(visit, 0), 2 * S::LANES);
        let len = self.shape.head_size * width;
        if self.format == KvFormat::F16 {
            return Strip { dtype: DType::F16, bytes: &keys[2 * strip * len..][..2 * len], ahead };
        }
        let scales = &keys[self.shape.head_size * PAGE_TOKENS + 2 * strip * width..];
        let groups = keys[strip * len..][..len]
            .chunks_exact(GROUP * width)
            .zip(scratch.chunks_exact_mut(GROUP * width));
        for ((bytes, out), scales) in groups.zip(scales.chunks(2 * PAGE_TOKENS)) {
            let scales = [s.load_f16(scales), s.load_f16(&scales[width..])];
            for (bytes, out) in bytes.chunks_exact(width).zip(out.chunks_exact_mut(width)) {
                dequantize_pair(s, bytes, ahead, scales, out);
            }
        }
        Strip { dtype: DType::F32, bytes: bytemuck::cast_slice(&scratch[..len]), ahead: 0 }
    }

    /// The dimensions of one strip of the values at `positions`.
    #[inline(always)]
    pub fn values<'a, S: Simd>(
        &'a self,
        s: S,
        visit: Visit,
        strip: usize,
        positions: &std::ops::Range<usize>,
        scratch: &'a mut [f32],
    ) -> Strip<'a> {
        let ((values, ahead), width) = (self.half_page(visit, 1), 2 * S::LANES);
        let (start, len) = ((strip * PAGE_TOKENS + positions.start) * width, positions.len() * width);
        if self.format == KvFormat::F16 {
            return Strip { dtype: DType::F16, bytes: &values[2 * start..][..2 * len], ahead };
        }
        let halves = &values[(self.shape.head_size + strip * width / GROUP * 2) * PAGE_TOKENS..];
        let mut scales = [0.0; PAGE_TOKENS];
        for (to, from) in scales.chunks_exact_mut(S::LANES).zip(halves.chunks_exact(2 * S::LANES)) {
            s.store(s.load_f16(from), to);
        }
        let rows = values[start..][..len].chunks_exact(width).zip(scratch.chunks_exact_mut(width));
        for ((bytes, out), &scale) in rows.zip(&scales[positions.start..]) {
            dequantize_pair(s, bytes, ahead, [s.splat(scale); 2], out);
        }
        Strip { dtype: DType::F32, bytes: bytemuck::cast_slice(&scratch[..len]), ahead: 0 }
    }
}

#[inline(always)]
fn dequantize_pair<S: Simd>(s: S, bytes: &[u8], ahead: usize, scales: [S::Floats; 2], out: &mut [f32]) {
    prefetch(bytes, ahead, 2 * S::LANES);
    for (at, scale) in [(0, scales[0]), (S::LANES, scales[1])] {
        s.store(s.mul(s.to_floats(s.load_i8(&bytes[at..])), scale), &mut out[at..]);
    }
}

/// Copies values of `BYTES` bytes to every `stride`th place.
#[inline(always)]
fn spread<const BYTES: usize>(from: &[u8], to: &mut [u8], stride: usize) {
    for (from, to) in from.as_chunks::<BYTES>().0.iter().zip(to.as_chunks_mut().0.iter_mut().step_by(stride))
    {
        *to = *from;
    }
}
