//! The sizes of a matrix in the layout that `kernels/formats.cuh` describes.

use inboard_models::{DType, Tensor};

use crate::driver::Address;
use crate::kernels::argument;

pub const PANEL_ROWS: u32 = 32;
pub const GROUP_COLUMNS: u32 = 32;
const CHUNK_COLUMNS: u32 = 256;

argument! {
    pub struct Matrix {
        codes: Address,
        headers: Address,
        format: u32,
        pub rows: u32,
        pub groups: u32,
        pub chunks: u32,
    }
}

/// Bits in a weight's code, and words in a row's header for one chunk.
const fn sizes(dtype: DType) -> (usize, usize) {
    match dtype {
        DType::F32 => (32, 0),
        DType::F16 | DType::Bf16 => (16, 0),
        DType::Q8_0 => (8, 4),
        DType::Q4_0 | DType::Q4K | DType::Iq4Nl => (4, 4),
        DType::Q4_1 => (4, 8),
        DType::Q5_0 | DType::Q5K => (5, 4),
        DType::Q5_1 => (5, 8),
        DType::Q2K => (2, 5),
        DType::Q3K => (3, 4),
        DType::Q6K => (6, 5),
        DType::Iq4Xs | DType::Iq3S => (4, 2),
    }
}

impl Matrix {
    /// It has no memory yet.
    pub fn shaped_like(tensor: &Tensor) -> Self {
        let columns = tensor.columns as u32;
        let (groups, chunks) = (columns / GROUP_COLUMNS, columns.div_ceil(CHUNK_COLUMNS));
        Self { format: tensor.dtype as u32, rows: tensor.rows as u32, groups, chunks, ..Self::default() }
    }

    pub fn placed_at(self, memory: Address) -> Self {
        Self { codes: memory, headers: memory + self.code_bytes(), ..self }
    }

    pub fn dtype(&self) -> DType {
        DType::ALL[self.format as usize]
    }

    pub fn columns(&self) -> u32 {
        self.groups * GROUP_COLUMNS
    }

    pub fn panels(&self) -> u32 {
        self.rows.div_ceil(PANEL_ROWS)
    }

    pub fn bytes(&self) -> usize {
        self.code_bytes() + self.padded_rows() * self.chunks as usize * sizes(self.dtype()).1 * 4
    }

    /// The shared memory that a warp streams it through.
    pub fn stream_bytes(&self) -> u32 {
        if self.dtype() == DType::F32 { 8192 } else { 6144 }
    }

    fn padded_rows(&self) -> usize {
        (self.panels() * PANEL_ROWS) as usize
    }

    fn code_bytes(&self) -> usize {
        self.padded_rows() * self.columns() as usize * sizes(self.dtype()).0 / 8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matrix_takes_about_the_bytes_of_its_file() {
        for dtype in DType::ALL {
            let tensor = Tensor::random(dtype, 32, 512, 0);
            let matrix = Matrix::shaped_like(&tensor);
            let allowed = match dtype {
                DType::Iq3S => 1.24,
                DType::Q3K | DType::Q6K => 1.02,
                _ => 1.0,
            };
            assert_eq!(matrix.dtype(), dtype);
            assert!(
                (1.0..=allowed).contains(&(matrix.bytes() as f64 / tensor.bytes().len() as f64)),
                "{dtype:?}"
            );
        }
    }
}
