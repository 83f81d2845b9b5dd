//! The stages of Gated DeltaNet. A task is one head of one span.

use std::ops::Range;

use inboard_backend::{Result, Span};

use super::{Context, Norm, Stage};
use crate::memory::{Memory, Rows};
use crate::pool::Tasks;
use crate::recurrent::{
    HEAD, Head, MAX_STRIP, State, TAPS, advance, load_pair, recall, replay, slide, store_pair,
};
use crate::simd::{Simd, math};

const UNIT_EPSILON: f32 = 1e-6;

#[inline(always)]
fn head_of(rows: &Rows, row: usize, head: usize) -> &Head {
    &rows.part(row, head * HEAD, HEAD).as_chunks().0[0]
}

/// The convolution and its SiLU, and scaling queries and keys to their lengths.
pub struct Convolve<S> {
    pub s: S,
    pub state: State,
    pub qkv: Rows,
    /// `[head][tap]`
    pub taps: Memory<Head>,
    /// `[head][row]`, which keeps a head's rows together in the cache.
    pub out: Rows<Head>,
}

impl<S: Simd> Convolve<S> {
    #[inline(always)]
    fn convolve(&self, span: &Span<'_>, rows: Range<usize>, head: usize) {
        let (s, taps, key_heads) = (self.s, self.taps.part(head * TAPS, TAPS), self.state.shape.key_heads);
        // SAFETY: this head of the span's slot and rows is this task's.
        let ((window, log), out) =
            unsafe { (self.state.window(span.slot, head), self.out.part_mut(head, rows.start, rows.len())) };
        slide(window, &log[..span.replay as usize]);
        if span.position == 0 {
            window.fill([0.0; HEAD]);
        }
        let mut inputs = [&window[0], &window[0], &window[1], &window[2]];
        for (index, (row, out)) in rows.zip(out).enumerate() {
            inputs = [inputs[1], inputs[2], inputs[3], head_of(&self.qkv, row, head)];
            for at in (0..HEAD).step_by(S::LANES) {
                let mut sum = s.splat(0.0);
                for (tap, input) in taps.iter().zip(inputs) {
                    sum = s.mul_add(s.load(&tap[at..]), s.load(&input[at..]), sum);
                }
                s.store(math::silu(s, sum), &mut out[at..]);
            }
            if head < 2 * key_heads {
                let length = if head < key_heads { (HEAD as f32).sqrt().recip() } else { 1.0 };
                let factor = length / (math::sum_of_squares(s, out) + UNIT_EPSILON).sqrt();
                math::scale(out, factor);
            }
            if !span.commit {
                log[index] = *inputs[3];
            }
        }
        if span.commit {
            *window = [*inputs[1], *inputs[2], *inputs[3]];
        }
    }
}

impl<S: Simd> Stage for Convolve<S> {
    fn check(&self, context: &Context<'_>) -> Result<()> {
        context.check_slots(self.state.committed.rows)
    }

    fn tasks(&self, context: &Context<'_>) -> Tasks {
        Tasks::Even(context.spans() * self.out.rows)
    }

    fn run(&self, context: &Context<'_>, tasks: Range<usize>, _: &mut [f32]) {
        self.s.enter(
            #[inline(always)]
            || {
                for task in tasks {
                    let (span, rows) = context.span(task / self.out.rows);
                    self.convolve(span, rows, task % self.out.rows);
                }
            },
        );
    }
}

/// The delta rule and the gated norm. It follows a [`Convolve`], which has checked the slots.
pub struct DeltaRule<S> {
    pub s: S,
    pub state: State,
    /// As [`Convolve`] leaves them.
    pub heads: Rows<Head>,
    pub z: Rows,
    pub a: Rows,
    pub b: Rows,
    pub decay: Memory<f32>,
    pub dt_bias: Memory<f32>,
    pub norm: Norm,
    pub out: Rows,
}

impl<S: Simd> DeltaRule<S> {
    /// How much of the state a row retains, and how much of the error it corrects.
    fn gates(&self, row: usize, head: usize) -> [f32; 2] {
        let time = self.a.row(row)[head] + self.dt_bias.all()[head];
        let softplus = if time > 20.0 { time } else { time.exp().ln_1p() };
        [(self.decay.all()[head] * softplus).exp(), (1.0 + (-self.b.row(row)[head]).exp()).recip()]
    }

    #[inline(always)]
    fn apply(&self, span: &Span<'_>, rows: Range<usize>, head: usize, scratch: &mut [f32]) {
        let (s, shape, width) = (self.s, &self.state.shape, 2 * S::LANES);
        let (key_head, count) = (shape.key_head(head), rows.len());
        let [queries, keys, values] = [key_head, shape.key_heads + key_head, 2 * shape.key_heads + head]
            .map(|head| self.heads.part(head, rows.start, count));
        let (copy, rest) = scratch.split_at_mut(HEAD * width);
        let (outputs, gates) = rest.split_at_mut(count * HEAD);
        let (outputs, gates) = (outputs.as_chunks_mut::<HEAD>().0, &mut gates.as_chunks_mut().0[..count]);
        for (gates, row) in gates.iter_mut().zip(rows.clone()) {
            *gates = self.gates(row, head);
        }

        // SAFETY: this head of the span's slot is this task's.
        let (matrix, log) = unsafe { self.state.matrix(span.slot, head) };
        for (mut strip, column) in matrix.chunks_exact_mut(HEAD * width).zip((0..).step_by(width)) {
            replay(s, strip, column, &log[..span.replay as usize]);
            if span.position == 0 {
                strip.fill(0.0);
            }
            let Some(first_key) = keys.first() else { continue };
            let mut recalled = recall(s, strip, first_key);
            if !span.commit {
                copy.copy_from_slice(strip);
                strip = copy;
            }
            for (row, &[retained, beta]) in gates.iter().enumerate() {
                let mut delta = load_pair(s, &values[row][column..]);
                for half in 0..2 {
                    delta[half] =
                        s.mul(s.splat(beta), s.mul_add(s.splat(-retained), recalled[half], delta[half]));
                }
                let output;
                if let Some(next_key) = keys.get(row + 1) {
                    [output, recalled] =
                        advance(s, strip, retained, &keys[row], delta, [&queries[row], next_key]);
                } else {
                    [output] = advance(s, strip, retained, &keys[row], delta, [&queries[row]]);
                }
                store_pair(s, output, &mut outputs[row][column..]);
                if !span.commit {
                    store_pair(s, delta, &mut log[row].delta[column..]);
                }
            }
        }

        for (index, (row, output)) in rows.zip(outputs).enumerate() {
            if !span.commit {
                (log[index].key, log[index].retained) = (keys[index], gates[index][0]);
            }
            self.norm.apply(s, output);
            // SAFETY: this head of the span's rows is this task's.
            let out = unsafe { self.out.part_mut(row, head * HEAD, HEAD) };
            let z = head_of(&self.z, row, head);
            for at in (0..HEAD).step_by(S::LANES) {
                s.store(s.mul(s.load(&output[at..]), math::silu(s, s.load(&z[at..]))), &mut out[at..]);
            }
        }
    }
}

impl<S: Simd> Stage for DeltaRule<S> {
    fn scratch(&self, rows: usize) -> usize {
        MAX_STRIP + rows * (HEAD + 2)
    }

    fn tasks(&self, context: &Context<'_>) -> Tasks {
        Tasks::Even(context.spans() * self.state.shape.value_heads)
    }

    fn run(&self, context: &Context<'_>, tasks: Range<usize>, scratch: &mut [f32]) {
        self.s.enter(
            #[inline(always)]
            || {
                for task in tasks {
                    let (span, rows) = context.span(task / self.state.shape.value_heads);
                    self.apply(span, rows, task % self.state.shape.value_heads, scratch);
                }
            },
        );
    }
}

/// Commits logged rows. The task of a query or key head has only a window to slide.
pub struct Settle<S> {
    pub s: S,
    pub state: State,
}

impl<S: Simd> Stage for Settle<S> {
    fn check(&self, context: &Context<'_>) -> Result<()> {
        context.check_slots(self.state.committed.rows)
    }

    fn tasks(&self, context: &Context<'_>) -> Tasks {
        Tasks::Uneven(context.spans() * self.state.shape.channels() / HEAD)
    }

    fn run(&self, context: &Context<'_>, tasks: Range<usize>, _: &mut [f32]) {
        let (heads, width) = (self.state.shape.channels() / HEAD, 2 * S::LANES);
        self.s.enter(
            #[inline(always)]
            || {
                for task in tasks {
                    let ((span, _), head) = (context.span(task / heads), task % heads);
                    // SAFETY: this head of the span's slot is this task's.
                    let (window, log) = unsafe { self.state.window(span.slot, head) };
                    slide(window, &log[..span.replay as usize]);
                    let Some(head) = head.checked_sub(2 * self.state.shape.key_heads) else { continue };
                    // SAFETY: as above.
                    let (matrix, log) = unsafe { self.state.matrix(span.slot, head) };
                    for (strip, column) in matrix.chunks_exact_mut(HEAD * width).zip((0..).step_by(width)) {
                        replay(self.s, strip, column, &log[..span.replay as usize]);
                    }
                }
            },
        );
    }
}
