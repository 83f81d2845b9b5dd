//! Weight matrices, and their products with a batch.
#![allow(unsafe_code)]

mod dot;
pub mod floats;
mod geometry;
mod header;
mod input;
pub mod layout;
mod quantized;
mod repack;

use std::ops::Range;

use inboard_backend::Result;
use inboard_models::{DType, Tensor};

use crate::memory::{Arena, Memory};
use crate::pool::{Pool, Tasks};
use crate::simd::{BYTES_IN_FLIGHT, Isa, Simd, WithSimd};
use floats::{Product, Strip};
use geometry::Geometry;
pub use input::{Forms, Input};
pub use layout::BLOCK;
use layout::Layout;
use quantized::Band;

/// The matrix rows in one task. Their results make one block of the next product's input.
pub const BAND: usize = BLOCK;

/// A band's results for one row of the batch.
pub type Sums = [f32; BAND];

/// How much of a mapped file is resident at a time while it is repacked.
pub const LOAD_BYTES: usize = 4 << 20;

/// A matrix in strips, with rows of zeros up to a whole number of bands.
#[derive(Clone)]
pub struct Packed {
    pub rows: usize,
    pub columns: usize,
    dtype: DType,
    /// Floating-point strips simply follow each other.
    quantized: Option<(Layout, Geometry)>,
    data: Memory<u8>,
}

fn arrange(tensor: &Tensor) -> Option<(Layout, Geometry)> {
    Layout::of(tensor.dtype).map(|layout| (layout, Geometry::new(&layout, tensor.rows, tensor.columns)))
}

fn select_bands(tensor: &Tensor, bands: Range<usize>) -> Tensor {
    tensor.select_rows(std::slice::from_ref(&(bands.start * BAND..tensor.rows.min(bands.end * BAND))))
}

/// The task that fills one band of a matrix that nobody reads yet. Each band has only one.
struct Repack<'a> {
    matrix: &'a Packed,
    tensor: &'a Tensor,
    band: usize,
}

impl WithSimd for Repack<'_> {
    type Output = ();

    fn with<S: Simd>(self, s: S) {
        let Self { matrix, tensor, band } = self;
        if let Some(arrangement) = &matrix.quantized {
            // SAFETY: the band is this task's.
            return unsafe { repack::quantized(s, tensor, arrangement, band, &matrix.data) };
        }
        let len = BAND * tensor.dtype.row_bytes(tensor.columns);
        // SAFETY: as above.
        let out = unsafe { matrix.data.part_mut(band * len, len) };
        repack::floats(&select_bands(tensor, band..band + 1), 2 * S::LANES, out);
    }
}

impl Packed {
    pub fn bytes_for(tensor: &Tensor) -> usize {
        let unquantized = tensor.rows.next_multiple_of(BAND) * tensor.dtype.row_bytes(tensor.columns);
        arrange(tensor).map_or(unquantized, |(_, geometry)| geometry.bytes())
    }

    pub fn new(tensor: &Tensor, isa: Isa, arena: &mut Arena, pool: &mut Pool) -> Result<Self> {
        let &Tensor { dtype, rows, columns, .. } = tensor;
        let matrix = Self {
            rows,
            columns,
            dtype,
            quantized: arrange(tensor),
            data: arena.take(Self::bytes_for(tensor))?,
        };
        matrix.data.commit(pool)?;
        let band_bytes = BAND * dtype.row_bytes(columns);
        let at_once = (LOAD_BYTES / band_bytes).max(pool.threads());
        for first in (0..matrix.bands()).step_by(at_once) {
            let count = at_once.min(matrix.bands() - first);
            pool.run([Tasks::Even(count)], &|_, tasks, _| {
                for band in tasks {
                    isa.dispatch(Repack { matrix: &matrix, tensor, band: first + band });
                }
            })?;
            select_bands(tensor, first..first + count).release();
        }
        Ok(matrix)
    }

    pub fn bands(&self) -> usize {
        self.rows.div_ceil(BAND)
    }

    /// What an input must hold to serve all of these.
    pub fn forms<'a>(matrices: impl IntoIterator<Item = &'a Self>) -> Forms {
        matrices.into_iter().fold(Forms::default(), |forms, matrix| match &matrix.quantized {
            Some((layout, _)) => {
                Forms { bytes: true, wide_codes: forms.wide_codes || layout.code_bits() == 8, ..forms }
            }
            None => Forms { floats: true, ..forms },
        })
    }

    fn quantized_band<S: Simd>(&self, s: S, band: usize) -> Option<Band<'_, S>> {
        let (layout, geometry) = self.quantized?;
        Some(Band { s, layout, geometry, band, bytes: self.data.all() })
    }

    fn float_strip<S: Simd>(&self, row: usize) -> Strip<'_> {
        let (width, row_bytes) = (2 * S::LANES, self.dtype.row_bytes(self.columns));
        Strip {
            dtype: self.dtype,
            bytes: self.data.part(row / width * width * row_bytes, width * row_bytes),
            ahead: BYTES_IN_FLIGHT,
        }
    }

    /// Starts fetching a band that does not follow the last one that this thread multiplied.
    pub fn warm<S: Simd>(&self, s: S, band: usize) {
        if let Some(band) = self.quantized_band(s, band) {
            band.warm();
        }
    }

    /// One band's product with as many rows of `input` as `out` has.
    #[inline(never)]
    pub fn multiply<S: Simd>(&self, s: S, band: usize, input: &Input, out: &mut [Sums]) {
        if let Some(band) = self.quantized_band(s, band) {
            return band.multiply(input, out);
        }
        let rows = out.len();
        for lane in (0..BAND).step_by(2 * S::LANES) {
            let (left, out) = (input.floats(rows), &mut out.as_flattened_mut()[lane..]);
            Product { rows, left, left_stride: self.columns, out, out_stride: BAND, accumulate: false }
                .times(s, &[self.float_strip::<S>(band * BAND + lane)]);
        }
    }

    pub fn dequantize_row<S: Simd>(&self, s: S, row: usize, out: &mut [f32]) {
        match self.quantized_band(s, row / BAND) {
            Some(band) => band.dequantize_row(row % BAND, out),
            None => self.float_strip::<S>(row).lane(row % (2 * S::LANES), 2 * S::LANES, out),
        }
    }
}
