//! The specification of every [`Op`], in plain fp32. It is slow, and keeps KV at full precision.

mod attention;
mod delta;
mod ops;

use std::ops::Range;
use std::rc::Rc;

use candle_core::Device;
use inboard_models::{AttentionShape, DeltaShape, Tensor};

use self::attention::Pages;
use self::delta::Slot;
use crate::{
    Backend, BackendError, Batch, Buffer, Capacity, DeviceInfo, Family, KvCache, KvFormat, Matrix, Op,
    Program, REGISTERS, Recurrent, Region, Result, Vector,
};

const NAME: &str = "the fp32 reference";

pub struct Reference {
    matrices: Vec<candle_core::Tensor>,
    vectors: Vec<Vec<f32>>,
    buffers: Vec<Rows>,
    caches: Vec<Pages>,
    states: Vec<Vec<Slot>>,
    programs: Vec<(Rc<[Op]>, Family)>,
    registers: [u32; REGISTERS],
}

struct Rows {
    width: usize,
    values: Vec<f32>,
}

impl Rows {
    fn range(&self, first: usize, count: usize) -> Range<usize> {
        first * self.width..(first + count) * self.width
    }
}

impl From<candle_core::Error> for BackendError {
    fn from(error: candle_core::Error) -> Self {
        Self::Device { device: NAME.to_owned(), message: error.to_string() }
    }
}

impl Default for Reference {
    fn default() -> Self {
        Self::new()
    }
}

impl Reference {
    pub fn new() -> Self {
        Self {
            matrices: Vec::new(),
            vectors: Vec::new(),
            buffers: Vec::new(),
            caches: Vec::new(),
            states: Vec::new(),
            programs: Vec::new(),
            registers: [0; REGISTERS],
        }
    }

    fn region(&mut self, region: Region) -> &mut [f32] {
        match region {
            Region::Page { cache, page } => self.caches[cache.0].page(page),
            Region::Slot { state, slot } => &mut self.states[state.0][slot as usize].committed,
            Region::Rows { buffer, first, count } => {
                let rows = &mut self.buffers[buffer.0];
                let range = rows.range(first as usize, count as usize);
                &mut rows.values[range]
            }
        }
    }
}

fn push<T>(items: &mut Vec<T>, item: T) -> usize {
    items.push(item);
    items.len() - 1
}

impl Backend for Reference {
    fn info(&self) -> Result<DeviceInfo> {
        // It serves small models only, so it claims a fixed amount.
        let bytes = 16 << 30;
        Ok(DeviceInfo {
            name: NAME.to_owned(),
            kernel_version: "reference 1".to_owned(),
            total_bytes: bytes,
            free_bytes: bytes,
            prefill_rows: 64,
        })
    }

    fn matrix_bytes(&self, tensor: &Tensor) -> u64 {
        (tensor.rows * tensor.columns * size_of::<f32>()) as u64
    }

    fn matrix(&mut self, tensor: &Tensor) -> Result<Matrix> {
        let mut values = vec![0.0; tensor.rows * tensor.columns];
        for (row, out) in values.chunks_mut(tensor.columns).enumerate() {
            tensor.dequantize_row(row, out);
        }
        let matrix = candle_core::Tensor::from_vec(values, (tensor.rows, tensor.columns), &Device::Cpu)?;
        Ok(Matrix(push(&mut self.matrices, matrix)))
    }

    fn vector(&mut self, values: &[f32]) -> Result<Vector> {
        Ok(Vector(push(&mut self.vectors, values.to_vec())))
    }

    fn buffer(&mut self, rows: usize, width: usize) -> Result<Buffer> {
        Ok(Buffer(push(&mut self.buffers, Rows { width, values: vec![0.0; rows * width] })))
    }

    fn kv_cache(&mut self, shape: &AttentionShape, _: KvFormat, pages: usize) -> Result<KvCache> {
        Ok(KvCache(push(&mut self.caches, Pages::new(*shape, pages))))
    }

    fn recurrent(&mut self, shape: &DeltaShape, slots: usize) -> Result<Recurrent> {
        Ok(Recurrent(push(&mut self.states, (0..slots).map(|_| Slot::new(*shape)).collect())))
    }

    fn compile(&mut self, ops: &[Op], family: Family, _: Capacity) -> Result<Program> {
        Ok(Program(push(&mut self.programs, (ops.into(), family))))
    }

    fn run(&mut self, program: Program, batch: &Batch<'_>) -> Result<()> {
        let (ops, family) = self.programs[program.0].clone();
        ops.iter().try_for_each(|op| self.apply(op, family, batch))
    }

    fn registers(&mut self) -> Result<[u32; REGISTERS]> {
        Ok(self.registers)
    }

    fn region_bytes(&self, region: Region) -> usize {
        let values = match region {
            Region::Page { cache, .. } => self.caches[cache.0].page_len(),
            Region::Slot { state, slot } => self.states[state.0][slot as usize].committed.len(),
            Region::Rows { buffer, count, .. } => self.buffers[buffer.0].width * count as usize,
        };
        values * size_of::<f32>()
    }

    fn read(&mut self, regions: &[Region], mut out: &mut [u8]) -> Result<()> {
        for &region in regions {
            let source: &[u8] = bytemuck::cast_slice(self.region(region));
            let (part, rest) = out.split_at_mut(source.len());
            part.copy_from_slice(source);
            out = rest;
        }
        Ok(())
    }

    fn write(&mut self, regions: &[Region], mut bytes: &[u8]) -> Result<()> {
        for &region in regions {
            let target: &mut [u8] = bytemuck::cast_slice_mut(self.region(region));
            let (part, rest) = bytes.split_at(target.len());
            target.copy_from_slice(part);
            bytes = rest;
        }
        Ok(())
    }

    fn copy(&mut self, from: Region, to: Region) -> Result<()> {
        let values = self.region(from).to_vec();
        self.region(to).copy_from_slice(&values);
        Ok(())
    }

    fn bandwidth(&mut self) -> Result<f64> {
        Err(BackendError::Unsupported(format!("{NAME} is not for timing; choose the CPU or a GPU")))
    }
}
