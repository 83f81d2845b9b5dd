//! A weight matrix, in GGML's block formats.

mod codebooks;
mod mapped;
mod random;
mod unpack;

use std::ops::Range;

use bytes::Bytes;
use half::{bf16, f16};

pub use codebooks::{IQ4_CODEBOOK, iq3s_grid};
pub use mapped::MappedFile;

/// Weights that share a scale and an offset once unpacked.
const GROUP: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    F32,
    F16,
    Bf16,
    Q8_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
    Iq4Nl,
    Iq4Xs,
    Iq3S,
}

impl DType {
    pub const ALL: [Self; 16] = [
        Self::F32,
        Self::F16,
        Self::Bf16,
        Self::Q8_0,
        Self::Q4_0,
        Self::Q4_1,
        Self::Q5_0,
        Self::Q5_1,
        Self::Q2K,
        Self::Q3K,
        Self::Q4K,
        Self::Q5K,
        Self::Q6K,
        Self::Iq4Nl,
        Self::Iq4Xs,
        Self::Iq3S,
    ];

    /// As GGML spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "F32",
            Self::F16 => "F16",
            Self::Bf16 => "BF16",
            Self::Q8_0 => "Q8_0",
            Self::Q4_0 => "Q4_0",
            Self::Q4_1 => "Q4_1",
            Self::Q5_0 => "Q5_0",
            Self::Q5_1 => "Q5_1",
            Self::Q2K => "Q2_K",
            Self::Q3K => "Q3_K",
            Self::Q4K => "Q4_K",
            Self::Q5K => "Q5_K",
            Self::Q6K => "Q6_K",
            Self::Iq4Nl => "IQ4_NL",
            Self::Iq4Xs => "IQ4_XS",
            Self::Iq3S => "IQ3_S",
        }
    }

    pub const fn is_quantized(self) -> bool {
        self.block_len() > 1
    }

    /// Weights in one block.
    pub const fn block_len(self) -> usize {
        match self {
            Self::F32 | Self::F16 | Self::Bf16 => 1,
            Self::Q8_0 | Self::Q4_0 | Self::Q4_1 | Self::Q5_0 | Self::Q5_1 | Self::Iq4Nl => 32,
            Self::Q2K | Self::Q3K | Self::Q4K | Self::Q5K | Self::Q6K | Self::Iq4Xs | Self::Iq3S => 256,
        }
    }

    pub const fn block_bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::Q8_0 => 34,
            Self::Q4_0 | Self::Iq4Nl => 18,
            Self::Q4_1 => 20,
            Self::Q5_0 => 22,
            Self::Q5_1 => 24,
            Self::Q2K => 84,
            Self::Q3K | Self::Iq3S => 110,
            Self::Q4K => 144,
            Self::Q5K => 176,
            Self::Q6K => 210,
            Self::Iq4Xs => 136,
        }
    }

    pub const fn row_bytes(self, columns: usize) -> usize {
        columns / self.block_len() * self.block_bytes()
    }
}

/// A matrix stored `[rows, columns]`, with blocks along each row. Clones share the data.
#[derive(Clone)]
pub struct Tensor {
    pub dtype: DType,
    pub rows: usize,
    /// A multiple of 32 and of the block length.
    pub columns: usize,
    data: Bytes,
    /// Where `data` lies, unless it is on the heap.
    file: Option<MappedFile>,
}

impl Tensor {
    pub fn new(dtype: DType, rows: usize, columns: usize, data: impl Into<Bytes>) -> Self {
        let data = data.into();
        assert_eq!(data.len(), rows * dtype.row_bytes(columns), "{dtype:?} [{rows}, {columns}]");
        Self { dtype, rows, columns, data, file: None }
    }

    /// The matrix at `offset` in a file, or `None` if the file ends before it does.
    pub fn mapped(
        dtype: DType,
        rows: usize,
        columns: usize,
        file: &MappedFile,
        offset: usize,
    ) -> Option<Self> {
        let len = (columns / dtype.block_len()).checked_mul(dtype.block_bytes())?.checked_mul(rows)?;
        let data = file.slice(offset..offset.checked_add(len)?)?;
        Some(Self { dtype, rows, columns, data, file: Some(file.clone()) })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.data
    }

    pub fn row(&self, row: usize) -> &[u8] {
        let len = self.dtype.row_bytes(self.columns);
        &self.data[row * len..][..len]
    }

    pub fn dequantize_row(&self, row: usize, out: &mut [f32]) {
        let (data, out) = (self.row(row), &mut out[..self.columns]);
        match self.dtype {
            DType::F32 => widen(data, out, f32::from_le_bytes),
            DType::F16 => widen(data, out, |bytes| f16::from_le_bytes(bytes).to_f32()),
            DType::Bf16 => widen(data, out, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            dtype => {
                const RUN: usize = 256;
                let (mut quants, mut scales, mut offsets) =
                    ([0; RUN], [0.0; RUN / GROUP], [0.0; RUN / GROUP]);
                for (data, out) in data.chunks(dtype.row_bytes(RUN)).zip(out.chunks_mut(RUN)) {
                    unpack::blocks(dtype, data, &mut quants, &mut scales, &mut offsets);
                    for (e, out) in out.iter_mut().enumerate() {
                        *out = scales[e / GROUP] * f32::from(quants[e]) + offsets[e / GROUP];
                    }
                }
            }
        }
    }

    /// Every weight, row after row.
    pub fn to_f32(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows * self.columns];
        for row in 0..self.rows {
            self.dequantize_row(row, &mut values[row * self.columns..]);
        }
        values
    }

    /// The given rows, in order. A single range shares the data; several are copied.
    pub fn select_rows(&self, ranges: &[Range<usize>]) -> Self {
        let len = self.dtype.row_bytes(self.columns);
        let part = |rows: &Range<usize>| self.data.slice(rows.start * len..rows.end * len);
        let rows = ranges.iter().map(Range::len).sum();
        match ranges {
            [only] => Self { rows, data: part(only), ..self.clone() },
            _ => Self::new(
                self.dtype,
                rows,
                self.columns,
                ranges.iter().map(part).collect::<Vec<_>>().concat(),
            ),
        }
    }

    /// Whether the two are the same matrix in the same memory, as a tied embedding and output are.
    pub fn same_data(&self, other: &Self) -> bool {
        std::ptr::eq(self.bytes(), other.bytes()) && (self.dtype, self.rows) == (other.dtype, other.rows)
    }

    /// Gives back the pages of a mapped matrix, which are read from the file again if they are needed.
    pub fn release(&self) {
        if let Some(file) = &self.file {
            file.release(&self.data);
        }
    }
}

fn widen<const N: usize>(data: &[u8], out: &mut [f32], value: impl Fn([u8; N]) -> f32) {
    for (out, bytes) in out.iter_mut().zip(data.as_chunks().0) {
        *out = value(*bytes);
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}[{}, {}]", self.dtype, self.rows, self.columns)
    }
}
