//! Weight matrices, and their products with a batch.
#![allow(unsafe_code)]

pub mod floats;
mod input;
pub mod layout;
mod quantized;
mod repack;

use inboard_backend::Result;
use inboard_models::{DType, Tensor};

use crate::memory::{Arena, Memory};
use crate::pool::{Pool, Tasks};
use crate::simd::Simd;
use floats::{Product, Strip};
pub use input::{Forms, Input};
pub use layout::BLOCK;
use layout::Layout;
use quantized::Band;

/// The matrix rows in one task. Their results make one block of the next product's input.
pub const BAND: usize = BLOCK;

/// A band's results for one row of the batch.
pub type Sums = [f32; BAND];

/// How much of a mapped file is resident at a time while it is repacked.
const LOAD_BYTES: usize = 16 << 20;

/// A matrix in strips, with rows of zeros up to a whole number of bands.
#[derive(Clone)]
pub struct Packed {
    pub rows: usize,
    pub columns: usize,
    dtype: DType,
    layout: Option<Layout>,
    band_bytes: usize,
    data: Memory<u8>,
}

fn band_bytes(tensor: &Tensor) -> usize {
    let (dtype, columns) = (tensor.dtype, tensor.columns);
    BAND * Layout::of(dtype).map_or(dtype.row_bytes(columns), |layout| layout.row_bytes(columns))
}

impl Packed {
    pub fn bytes_for(tensor: &Tensor) -> usize {
        tensor.rows.div_ceil(BAND) * band_bytes(tensor)
    }

    pub fn new(tensor: &Tensor, lanes: usize, arena: &mut Arena, pool: &mut Pool) -> Result<Self> {
        let &Tensor { dtype, rows, columns, .. } = tensor;
        let (layout, band_bytes) = (Layout::of(dtype), band_bytes(tensor));
        let data = arena.take(Self::bytes_for(tensor))?;
        let rows_at_once = BAND * (LOAD_BYTES / band_bytes).max(pool.threads());
        for first in (0..rows).step_by(rows_at_once) {
            let part = tensor.select_rows(std::slice::from_ref(&(first..rows.min(first + rows_at_once))));
            pool.run([Tasks::Even(part.rows.div_ceil(BAND))], &|_, bands, _| {
                // SAFETY: each band is one task's.
                let out = unsafe {
                    data.part_mut((first / BAND + bands.start) * band_bytes, bands.len() * band_bytes)
                };
                match &layout {
                    Some(layout) => repack::quantized(&part, layout, bands.start * BAND, lanes, out),
                    None => repack::floats(&part, bands.start * BAND, 2 * lanes, out),
                }
            })?;
            part.release();
        }
        Ok(Self { rows, columns, dtype, layout, band_bytes, data })
    }

    pub fn bands(&self) -> usize {
        self.rows.div_ceil(BAND)
    }

    /// What an input must hold to serve all of these.
    pub fn forms<'a>(matrices: impl IntoIterator<Item = &'a Self>) -> Forms {
        matrices.into_iter().fold(Forms::default(), |forms, matrix| match &matrix.layout {
            Some(layout) => {
                Forms { bytes: true, wide_codes: forms.wide_codes || layout.code_bits() == 8, ..forms }
            }
            None => Forms { floats: true, ..forms },
        })
    }

    fn band(&self, band: usize) -> &[u8] {
        self.data.part(band * self.band_bytes, self.band_bytes)
    }

    fn float_strip<S: Simd>(&self, row: usize) -> Strip<'_> {
        let (width, row_bytes) = (2 * S::LANES, self.band_bytes / BAND);
        Strip { dtype: self.dtype, bytes: self.data.part(row / width * width * row_bytes, width * row_bytes) }
    }

    /// One band's product with as many rows of `input` as `out` has.
    #[inline(never)]
    pub fn multiply<S: Simd>(&self, s: S, band: usize, input: &Input, out: &mut [Sums]) {
        if let Some(layout) = &self.layout {
            return Band { s, layout, columns: self.columns, bytes: self.band(band) }.multiply(input, out);
        }
        let rows = out.len();
        for lane in (0..BAND).step_by(2 * S::LANES) {
            let (left, out) = (input.floats(rows), &mut out.as_flattened_mut()[lane..]);
            Product { rows, left, left_stride: self.columns, out, out_stride: BAND, accumulate: false }
                .times(s, self.float_strip::<S>(band * BAND + lane));
        }
    }

    pub fn dequantize_row<S: Simd>(&self, s: S, row: usize, out: &mut [f32]) {
        match &self.layout {
            Some(layout) => Band { s, layout, columns: self.columns, bytes: self.band(row / BAND) }
                .dequantize_row(row % BAND, out),
            None => self.float_strip::<S>(row).lane(row % (2 * S::LANES), 2 * S::LANES, out),
        }
    }
}
