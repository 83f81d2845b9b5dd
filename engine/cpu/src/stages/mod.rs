//! The parts of a program between which threads wait for each other.
//!
//! The stages write through shared references. That is sound because the tasks of one stage write
//! disjoint ranges, read nothing that another of them writes, and end before the next stage begins.
//! `compile` sees to it that no op names a buffer twice, and `Context::check_slots` that no spans share a slot.
#![allow(unsafe_code)]

mod attention;
mod delta;
mod products;
mod rope;
mod rows;

use std::ops::Range;
use std::sync::atomic::AtomicU32;

use inboard_backend::{BackendError, Batch, MAX_SPANS, REGISTERS, Result, STEP_ROWS, Span};

use crate::pool::Tasks;
pub use attention::{Attend, Merge, Partials};
pub use delta::{Convolve, DeltaRule, Settle};
pub use products::{Gate, Multiply, Prepare};
pub use rope::{Angles, HeadEncoder, Queries, StoreKv};
pub use rows::{Accept, Embed, Gather, Norm, Normalize, Sample, Scatter, Table};

pub trait Stage: Sync {
    /// Refuses a batch that refers to something that is not there.
    fn check(&self, _: &Context<'_>) -> Result<()> {
        Ok(())
    }

    /// The values that each thread needs, for batches of up to `rows` rows.
    fn scratch(&self, _rows: usize) -> usize {
        0
    }

    fn tasks(&self, context: &Context<'_>) -> Tasks {
        Tasks::Even(context.rows())
    }

    fn run(&self, context: &Context<'_>, tasks: Range<usize>, scratch: &mut [f32]);
}

/// The error for a call that breaks the backend's contract.
pub fn refusal(needed: &str) -> BackendError {
    BackendError::Unsupported(format!("the CPU backend needs {needed}"))
}

pub fn require(condition: bool, needed: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(refusal(needed)) }
}

/// One run's batch.
pub struct Context<'a> {
    batch: Batch<'a>,
    /// Each row's, with registers looked up.
    tokens: &'a [u32],
    registers: &'a [AtomicU32; REGISTERS],
    /// Each span's first row.
    starts: [usize; MAX_SPANS],
}

impl<'a> Context<'a> {
    pub fn new(batch: Batch<'a>, tokens: &'a [u32], registers: &'a [AtomicU32; REGISTERS]) -> Result<Self> {
        let spans = batch.spans;
        require(spans.len() <= MAX_SPANS, "fewer spans in a batch")?;
        let rows = spans.iter().map(|span| span.rows as usize).sum::<usize>();
        require(rows == batch.rows.len(), "spans that add up to the batch's rows")?;
        let mut starts = [0; MAX_SPANS];
        for (start, (_, rows)) in starts.iter_mut().zip(batch.span_rows()) {
            *start = rows.start;
        }
        Ok(Self { batch, tokens, registers, starts })
    }

    fn rows(&self) -> usize {
        self.batch.rows.len()
    }

    fn spans(&self) -> usize {
        self.batch.spans.len()
    }

    fn span(&self, index: usize) -> (&'a Span<'a>, Range<usize>) {
        let span = &self.batch.spans[index];
        (span, self.starts[index]..self.starts[index] + span.rows as usize)
    }

    /// The span that a row is in, and how many of its rows come before that one.
    fn place(&self, row: usize) -> (&'a Span<'a>, usize) {
        let index = self.starts[..self.spans()].partition_point(|&start| start <= row) - 1;
        (&self.batch.spans[index], row - self.starts[index])
    }

    fn position(&self, row: usize) -> usize {
        let (span, offset) = self.place(row);
        span.position as usize + offset
    }

    fn check_registers(&self) -> Result<()> {
        require(self.batch.rows.iter().all(|row| (row.register as usize) < REGISTERS), "registers that exist")
    }

    fn check_slots(&self, slots: usize) -> Result<()> {
        self.batch.spans.iter().enumerate().try_for_each(|(index, span)| {
            let shared = self.batch.spans[..index].iter().any(|other| other.slot == span.slot);
            require((span.slot as usize) < slots && !shared, "a slot of its own for each span")?;
            let logged = if span.commit { 0 } else { span.rows };
            require(logged.max(span.replay) as usize <= STEP_ROWS, "no more logged rows than a step has")
        })
    }
}
