//! Ops that take one row at a time.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use inboard_backend::{Candidates, REGISTERS, Result, sample};
use inboard_models::Tensor;

use super::{Context, Stage, require};
use crate::matmul::Packed;
use crate::memory::{Memory, Rows};
use crate::pool::Tasks;
use crate::simd::{Simd, math};

#[derive(Clone)]
pub struct Norm {
    pub weight: Memory<f32>,
    pub epsilon: f32,
}

impl Norm {
    #[inline(always)]
    pub fn apply<S: Simd>(&self, s: S, values: &mut [f32]) {
        math::rms_norm(s, values, self.weight.all(), self.epsilon);
    }
}

#[derive(Clone)]
pub enum Table {
    Packed(Packed),
    /// Left in the file, so that only the rows that are looked up become resident.
    Mapped(Tensor),
}

impl Table {
    pub fn rows_and_columns(&self) -> (usize, usize) {
        match self {
            Self::Packed(matrix) => (matrix.rows, matrix.columns),
            Self::Mapped(tensor) => (tensor.rows, tensor.columns),
        }
    }
}

pub struct Embed<S> {
    pub s: S,
    pub table: Table,
    pub out: Rows,
}

impl<S: Simd> Stage for Embed<S> {
    fn check(&self, context: &Context<'_>) -> Result<()> {
        let (rows, _) = self.table.rows_and_columns();
        require(context.tokens.iter().all(|&token| (token as usize) < rows), "tokens from the vocabulary")
    }

    fn run(&self, context: &Context<'_>, rows: Range<usize>, _: &mut [f32]) {
        for row in rows {
            // SAFETY: the row is this task's.
            let out = unsafe { self.out.part_mut(row, 0, self.out.width) };
            let token = context.tokens[row] as usize;
            match &self.table {
                Table::Packed(matrix) => matrix.dequantize_row(self.s, token, out),
                Table::Mapped(tensor) => tensor.dequantize_row(token, out),
            }
        }
    }
}

pub struct Gather {
    pub from: Rows,
    pub out: Rows,
}

impl Stage for Gather {
    fn check(&self, context: &Context<'_>) -> Result<()> {
        require(
            context.batch.rows.iter().all(|row| (row.source as usize) < self.from.rows),
            "sources that exist",
        )
    }

    fn run(&self, context: &Context<'_>, rows: Range<usize>, _: &mut [f32]) {
        for row in rows {
            let source = self.from.row(context.batch.rows[row].source as usize);
            // SAFETY: the row is this task's.
            unsafe { self.out.part_mut(row, 0, source.len()) }.copy_from_slice(source);
        }
    }
}

pub struct Scatter {
    pub input: Rows,
    pub to: Rows,
}

impl Stage for Scatter {
    fn check(&self, context: &Context<'_>) -> Result<()> {
        require(
            context.batch.rows.iter().all(|row| (row.target as usize) < self.to.rows),
            "targets that exist",
        )
    }

    fn tasks(&self, _: &Context<'_>) -> Tasks {
        Tasks::Even(1)
    }

    fn run(&self, context: &Context<'_>, _: Range<usize>, _: &mut [f32]) {
        for (index, row) in context.batch.rows.iter().enumerate() {
            // SAFETY: there is only one task, because rows may have the same target.
            unsafe { self.to.part_mut(row.target as usize, 0, self.to.width) }
                .copy_from_slice(self.input.row(index));
        }
    }
}

pub struct Normalize<S> {
    pub s: S,
    pub input: Rows,
    pub norm: Norm,
    pub out: Rows,
    pub column: usize,
}

impl<S: Simd> Stage for Normalize<S> {
    fn run(&self, _: &Context<'_>, rows: Range<usize>, _: &mut [f32]) {
        self.s.enter(
            #[inline(always)]
            || {
                for row in rows {
                    // SAFETY: the row is this task's.
                    let out = unsafe { self.out.part_mut(row, self.column, self.input.width) };
                    out.copy_from_slice(self.input.row(row));
                    self.norm.apply(self.s, out);
                }
            },
        );
    }
}

pub struct Sample {
    pub logits: Rows,
    pub candidates: Candidates,
}

impl Stage for Sample {
    fn check(&self, context: &Context<'_>) -> Result<()> {
        context.check_registers()
    }

    fn scratch(&self, _: usize) -> usize {
        self.candidates.len as usize
    }

    fn run(&self, context: &Context<'_>, rows: Range<usize>, scratch: &mut [f32]) {
        let logits = &mut scratch[..self.candidates.len as usize];
        for row in rows {
            logits.copy_from_slice(self.logits.part(row, 0, logits.len()));
            let (span, offset) = context.place(row);
            let recent = span.drafts(&context.tokens[row - offset..=row]);
            let token =
                sample(logits, self.candidates, &span.sampler, context.position(row) as u32 + 1, recent);
            context.registers[context.batch.rows[row].register as usize].store(token, Relaxed);
        }
    }
}

pub struct Accept {
    pub verdicts: usize,
}

impl Stage for Accept {
    fn check(&self, context: &Context<'_>) -> Result<()> {
        require(self.verdicts + context.spans() <= REGISTERS, "a register for each verdict")?;
        context.check_registers()
    }

    fn tasks(&self, _: &Context<'_>) -> Tasks {
        Tasks::Even(1)
    }

    fn run(&self, context: &Context<'_>, _: Range<usize>, _: &mut [f32]) {
        let drawn = |row: usize| context.registers[context.batch.rows[row].register as usize].load(Relaxed);
        for (verdict, (_, rows)) in context.registers[self.verdicts..].iter().zip(context.batch.span_rows()) {
            let right = rows.skip(1).take_while(|&row| context.tokens[row] == drawn(row - 1));
            verdict.store(1 + right.count() as u32, Relaxed);
        }
    }
}
