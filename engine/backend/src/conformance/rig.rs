//! Seeded inputs on the backend under test.

use std::ops::Range;

use inboard_models::{DType, Tensor};

use crate::{
    Backend, Batch, Buffer, Capacity, Family, Matrix, Norm, Op, Program, Region, Result, Row, Span, Vector,
};

/// More than one tile or chunk, and a multiple of none.
pub const PREFILL_ROWS: usize = 150;
const CAPACITY: Capacity = Capacity { prefill_rows: PREFILL_ROWS, context: 1024 };

pub struct Rig<'a> {
    pub backend: &'a mut dyn Backend,
    pub random: fastrand::Rng,
    /// Says when results that must have the same bits did not.
    pub unstable: Option<&'static str>,
}

impl<'a> Rig<'a> {
    pub fn new(backend: &'a mut dyn Backend) -> Self {
        Self { backend, random: fastrand::Rng::with_seed(1), unstable: None }
    }

    pub fn uniform(&mut self, len: usize, range: Range<f32>) -> Vec<f32> {
        (0..len).map(|_| range.start + (range.end - range.start) * self.random.f32()).collect()
    }

    pub fn vector(&mut self, len: usize, range: Range<f32>) -> Result<Vector> {
        let values = self.uniform(len, range);
        self.backend.vector(&values)
    }

    pub fn norm(&mut self, width: usize) -> Result<Norm> {
        Ok(Norm { weight: self.vector(width, 0.5..1.5)?, epsilon: 1e-6 })
    }

    pub fn tensor(&mut self, dtype: DType, rows: usize, columns: usize) -> Tensor {
        Tensor::random(dtype, rows, columns, self.random.u64(..))
    }

    pub fn matrix(&mut self, dtype: DType, rows: usize, columns: usize) -> Result<Matrix> {
        let tensor = self.tensor(dtype, rows, columns);
        self.backend.matrix(&tensor)
    }

    pub fn buffer(&mut self, width: usize) -> Result<Buffer> {
        self.backend.buffer(PREFILL_ROWS, width)
    }

    pub fn write(&mut self, buffer: Buffer, rows: &[Vec<f32>]) -> Result<()> {
        let region = Region::Rows { buffer, first: 0, count: rows.len() as u32 };
        self.backend.write(&[region], bytemuck::cast_slice(&rows.concat()))
    }

    pub fn rows(&mut self, count: usize, width: usize, spread: f32) -> Vec<Vec<f32>> {
        (0..count).map(|_| self.uniform(width, -spread..spread)).collect()
    }

    pub fn read(&mut self, buffer: Buffer, rows: Range<usize>) -> Result<Vec<f32>> {
        let region = Region::Rows { buffer, first: rows.start as u32, count: rows.len() as u32 };
        Ok(bytemuck::pod_collect_to_vec(&self.save(region)?))
    }

    pub fn save(&mut self, region: Region) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.backend.region_bytes(region)];
        self.backend.read(&[region], &mut bytes)?;
        Ok(bytes)
    }

    pub fn compile(&mut self, ops: &[Op], family: Family) -> Result<Program> {
        self.backend.compile(ops, family, CAPACITY)
    }

    /// For ops that read nothing from a [`Row`].
    pub fn run(&mut self, program: Program, spans: &[Span<'_>]) -> Result<()> {
        let rows = vec![Row::default(); spans.iter().map(|span| span.rows as usize).sum()];
        self.backend.run(program, &Batch { rows: &rows, spans })
    }

    pub fn expect_same_bits(&mut self, a: &[f32], b: &[f32], when: &'static str) {
        if bytemuck::cast_slice::<_, u32>(a) != bytemuck::cast_slice::<_, u32>(b) {
            self.unstable.get_or_insert(when);
        }
    }
}

/// The start of a sequence whose pages are of no interest.
pub fn opening(rows: usize) -> Span<'static> {
    let pages = &[0, 1, 2][..rows.div_ceil(crate::PAGE_TOKENS)];
    Span { rows: rows as u32, pages, commit: true, ..Span::default() }
}
