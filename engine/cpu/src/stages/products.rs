//! The stages of projections and feed-forward layers.

use std::ops::Range;

use super::{Context, Norm, Stage};
use crate::matmul::{BAND, Forms, Input, Packed};
use crate::memory::Rows;
use crate::pool::Tasks;
use crate::simd::{Simd, math};

/// Normalises and quantizes the input of a product.
pub struct Prepare<S> {
    pub s: S,
    pub from: Rows,
    pub norm: Option<Norm>,
    pub forms: Forms,
    pub input: Input,
}

impl<S: Simd> Stage for Prepare<S> {
    fn scratch(&self, _: usize) -> usize {
        self.from.width
    }

    fn run(&self, context: &Context<'_>, rows: Range<usize>, scratch: &mut [f32]) {
        self.s.enter(
            #[inline(always)]
            || {
                for row in rows {
                    let mut values = self.from.row(row);
                    if let Some(norm) = &self.norm {
                        let copy = &mut scratch[..values.len()];
                        copy.copy_from_slice(values);
                        norm.apply(self.s, copy);
                        values = copy;
                    }
                    for (index, block) in values.as_chunks().0.iter().enumerate() {
                        // SAFETY: the row is this task's.
                        unsafe { self.input.set(self.s, self.forms, [row, context.rows()], index, block) };
                    }
                }
            },
        );
    }
}

/// Multiplies one input by several matrices. A task is a band of one of them.
pub struct Multiply<S> {
    pub s: S,
    pub input: Input,
    pub outputs: Vec<(Packed, Rows)>,
    /// Whether to add to the outputs.
    pub accumulate: bool,
}

impl<S: Simd> Stage for Multiply<S> {
    fn scratch(&self, rows: usize) -> usize {
        rows * BAND
    }

    fn tasks(&self, _: &Context<'_>) -> Tasks {
        Tasks::Even(self.outputs.iter().map(|(matrix, _)| matrix.bands()).sum())
    }

    fn run(&self, context: &Context<'_>, mut tasks: Range<usize>, scratch: &mut [f32]) {
        let sums = &mut scratch.as_chunks_mut().0[..context.rows()];
        for (matrix, out) in &self.outputs {
            for band in tasks.start..tasks.end.min(matrix.bands()) {
                if band == tasks.start {
                    matrix.warm(self.s, band);
                }
                matrix.multiply(self.s, band, &self.input, sums);
                let len = BAND.min(matrix.rows - band * BAND);
                for (row, sums) in sums.iter().enumerate() {
                    // SAFETY: the band's columns are this task's.
                    let out = unsafe { out.part_mut(row, band * BAND, len) };
                    if self.accumulate {
                        out.iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
                    } else {
                        out.copy_from_slice(&sums[..len]);
                    }
                }
            }
            tasks = tasks.start.saturating_sub(matrix.bands())..tasks.end.saturating_sub(matrix.bands());
        }
    }
}

/// `silu(gate * input) . (up * input)`, written straight into the down projection's input.
pub struct Gate<S> {
    pub s: S,
    pub input: Input,
    pub gate: Packed,
    pub up: Packed,
    pub forms: Forms,
    pub hidden: Input,
}

impl<S: Simd> Stage for Gate<S> {
    fn scratch(&self, rows: usize) -> usize {
        2 * rows * BAND
    }

    fn tasks(&self, _: &Context<'_>) -> Tasks {
        Tasks::Even(self.gate.bands())
    }

    fn run(&self, context: &Context<'_>, bands: Range<usize>, scratch: &mut [f32]) {
        let (s, rows) = (self.s, context.rows());
        let (gates, ups) = scratch.as_chunks_mut().0[..2 * rows].split_at_mut(rows);
        self.gate.warm(s, bands.start);
        self.up.warm(s, bands.start);
        for band in bands {
            self.gate.multiply(s, band, &self.input, gates);
            self.up.multiply(s, band, &self.input, ups);
            s.enter(
                #[inline(always)]
                || {
                    for (gate, up) in gates
                        .as_flattened()
                        .chunks_exact(S::LANES)
                        .zip(ups.as_flattened_mut().chunks_exact_mut(S::LANES))
                    {
                        s.store(s.mul(math::silu(s, s.load(gate)), s.load(up)), up);
                    }
                    for (row, block) in ups.iter().enumerate() {
                        // SAFETY: the band's block of each row is this task's.
                        unsafe { self.hidden.set(s, self.forms, [row, rows], band, block) };
                    }
                },
            );
        }
    }
}
