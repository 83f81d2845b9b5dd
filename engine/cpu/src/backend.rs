//! The backend's state, and its side of the seam.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use inboard_backend::{
    Backend, BackendError, Batch, Buffer, Capacity, DeviceInfo, Family, KvCache, KvFormat, Matrix, Op,
    Program, REGISTERS, Recurrent, Region, Result, Token, Vector,
};
use inboard_models::{AttentionShape, DeltaShape, Tensor};

use crate::compile::{self, Request, Resources, find};
use crate::kv::{Cache, MAX_HEAD_SIZE};
use crate::matmul::{BLOCK, Packed};
use crate::memory::{Arena, Memory, Rows};
use crate::pool::Pool;
use crate::recurrent::State;
use crate::simd::{InstructionSet, Isa};
use crate::stages::{Context, Table, refusal, require};
use crate::{bandwidth, host};

/// Goes up whenever results or the layout of pages or slots change.
const KERNEL_VERSION: u32 = 1;
/// Enough to hide the unpacking of weights, and few enough that the inputs stay in the second-level cache.
const PREFILL_ROWS: usize = 128;
const MAX_THREADS: usize = 1024;
/// For our scratch, the rest of the process and the system.
const RESERVED_BYTES: u64 = 512 << 20;

pub struct Cpu {
    set: InstructionSet,
    isa: Isa,
    pool: Pool,
    arena: Arena,
    resources: Resources,
    programs: Vec<compile::Program>,
    registers: [AtomicU32; REGISTERS],
    tokens: Vec<u32>,
}

/// Adds an item and returns its handle's number.
fn add<T>(items: &mut Vec<T>, item: T) -> usize {
    items.push(item);
    items.len() - 1
}

impl Cpu {
    /// Uses the fastest instruction set, and by default a thread for each physical core that we may use.
    pub fn new(threads: Option<usize>) -> Result<Self> {
        Self::with_instructions(threads, InstructionSet::available()[0])
    }

    pub fn with_instructions(threads: Option<usize>, set: InstructionSet) -> Result<Self> {
        let threads = threads.unwrap_or_else(host::cores);
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(BackendError::Unsupported(format!("--threads must be from 1 to {MAX_THREADS}")));
        }
        Ok(Self {
            set,
            isa: Isa::verified(set)?,
            pool: Pool::new(threads)?,
            arena: Arena::default(),
            resources: Resources::default(),
            programs: Vec::new(),
            registers: std::array::from_fn(|_| 0.into()),
            tokens: Vec::new(),
        })
    }

    /// The memory that a region is in, and its start and length there.
    fn locate(&self, region: Region) -> Result<(Memory<u8>, usize, usize)> {
        fn rows<T: bytemuck::Pod>(
            rows: &Rows<T>,
            first: u32,
            count: u32,
        ) -> Result<(Memory<u8>, usize, usize)> {
            let (first, count, bytes) = (first as usize, count as usize, rows.width * size_of::<T>());
            require(first + count <= rows.rows, "regions that exist")?;
            Ok((rows.memory.bytes(), first * bytes, count * bytes))
        }
        let resources = &self.resources;
        match region {
            Region::Page { cache, page } => rows(&find(&resources.caches, cache.0)?.pages, page, 1),
            Region::Slot { state, slot } => rows(&find(&resources.states, state.0)?.committed, slot, 1),
            Region::Rows { buffer, first, count } => rows(find(&resources.buffers, buffer.0)?, first, count),
        }
    }

    fn check_total(&self, regions: &[Region], bytes: usize) -> Result<()> {
        let total = regions.iter().map(|&region| Ok(self.locate(region)?.2)).sum::<Result<usize>>()?;
        require(total == bytes, "as many bytes as the regions have")
    }
}

/// The memory that this process may use.
pub fn ram() -> Result<host::Ram> {
    host::ram(Path::new("/")).ok_or_else(|| refusal("to read /proc/meminfo; mount /proc"))
}

impl Backend for Cpu {
    fn info(&self) -> Result<DeviceInfo> {
        let ram = ram()?;
        let threads = self.pool.threads();
        Ok(DeviceInfo {
            name: format!("CPU ({}, {threads} thread{})", self.set, if threads == 1 { "" } else { "s" }),
            kernel_version: format!("cpu {KERNEL_VERSION} {} {}", std::env::consts::ARCH, self.set),
            total_bytes: ram.total,
            free_bytes: ram.available - RESERVED_BYTES.min(ram.available / 4),
            prefill_rows: PREFILL_ROWS,
        })
    }

    fn matrix_bytes(&self, tensor: &Tensor) -> u64 {
        Packed::bytes_for(tensor) as u64
    }

    fn matrix(&mut self, tensor: &Tensor) -> Result<Matrix> {
        require(
            tensor.columns > 0 && tensor.columns.is_multiple_of(BLOCK),
            "matrices with a multiple of 32 columns",
        )?;
        let packed = Packed::new(tensor, self.isa, &mut self.arena, &mut self.pool)?;
        Ok(Matrix(add(&mut self.resources.matrices, Table::Packed(packed))))
    }

    fn table(&mut self, tensor: &Tensor) -> Result<Matrix> {
        Ok(Matrix(add(&mut self.resources.matrices, Table::Mapped(tensor.clone()))))
    }

    fn vector(&mut self, values: &[f32]) -> Result<Vector> {
        Ok(Vector(add(&mut self.resources.vectors, Memory::from_slice(values)?)))
    }

    fn buffer(&mut self, rows: usize, width: usize) -> Result<Buffer> {
        Ok(Buffer(add(&mut self.resources.buffers, Rows::new(rows, width)?)))
    }

    fn kv_cache(&mut self, shape: &AttentionShape, format: KvFormat, pages: usize) -> Result<KvCache> {
        let known = shape.kv_heads > 0 && matches!(shape.head_size, 64 | 128 | MAX_HEAD_SIZE);
        require(known, "attention heads of 64, 128 or 256 values")?;
        Ok(KvCache(add(&mut self.resources.caches, Cache::new(*shape, format, pages)?)))
    }

    fn recurrent(&mut self, shape: &DeltaShape, slots: usize) -> Result<Recurrent> {
        let even = shape.value_heads > 0 && shape.value_heads.is_multiple_of(shape.key_heads);
        require(even, "equally many value heads for each key head")?;
        Ok(Recurrent(add(&mut self.resources.states, State::new(*shape, slots)?)))
    }

    fn compile(&mut self, ops: &[Op], family: Family, capacity: Capacity) -> Result<Program> {
        let threads = self.pool.threads();
        let program =
            self.isa.dispatch(Request { resources: &self.resources, ops, family, capacity, threads })?;
        self.pool.reserve(program.stages.len());
        self.tokens.reserve(program.rows);
        Ok(Program(add(&mut self.programs, program)))
    }

    fn run(&mut self, program: Program, batch: &Batch<'_>) -> Result<()> {
        let program = find(&self.programs, program.0)?;
        require(batch.rows.len() <= program.rows, "no more rows than the program and its buffers have")?;
        let end = batch.spans.iter().map(|span| span.position as usize + span.rows as usize).max();
        require(program.context.is_none() || end <= program.context, "positions within the context")?;
        self.tokens.clear();
        for row in batch.rows {
            self.tokens.push(match row.token {
                Token::Known(token) => token,
                Token::Register(register) => find(&self.registers, register as usize)?.load(Relaxed),
            });
        }
        let context = Context::new(*batch, &self.tokens, &self.registers)?;
        program.stages.iter().try_for_each(|stage| stage.check(&context))?;
        self.pool.run(program.stages.iter().map(|stage| stage.tasks(&context)), &|stage, tasks, thread| {
            // SAFETY: each thread has its own row.
            let scratch = unsafe { program.scratch.part_mut(thread, 0, program.scratch.width) };
            program.stages[stage].run(&context, tasks, scratch);
        })
    }

    fn registers(&mut self) -> Result<[u32; REGISTERS]> {
        Ok(self.registers.each_ref().map(|register| register.load(Relaxed)))
    }

    fn region_bytes(&self, region: Region) -> usize {
        self.locate(region).map_or(0, |(_, _, len)| len)
    }

    fn read(&mut self, regions: &[Region], out: &mut [u8]) -> Result<()> {
        self.check_total(regions, out.len())?;
        let mut done = 0;
        for &region in regions {
            let (memory, start, len) = self.locate(region)?;
            out[done..][..len].copy_from_slice(memory.part(start, len));
            done += len;
        }
        Ok(())
    }

    fn write(&mut self, regions: &[Region], bytes: &[u8]) -> Result<()> {
        self.check_total(regions, bytes.len())?;
        let mut done = 0;
        for &region in regions {
            let (memory, start, len) = self.locate(region)?;
            // SAFETY: no program is running.
            unsafe { memory.part_mut(start, len) }.copy_from_slice(&bytes[done..][..len]);
            done += len;
        }
        Ok(())
    }

    fn copy(&mut self, from: Region, to: Region) -> Result<()> {
        let ((source, from, len), (target, to, room)) = (self.locate(from)?, self.locate(to)?);
        let source = source.part(from, len);
        let apart = source.as_ptr().addr().abs_diff(target.part(to, room).as_ptr().addr()) >= len;
        require(len == room && apart, "regions of one size that do not overlap")?;
        // SAFETY: no program is running, and the two regions do not overlap.
        unsafe { target.part_mut(to, len) }.copy_from_slice(source);
        Ok(())
    }

    fn bandwidth(&mut self) -> Result<f64> {
        let free_bytes = self.info()?.free_bytes as usize;
        bandwidth::measure(&mut self.pool, free_bytes / 2)
    }
}

#[cfg(test)]
mod tests;
