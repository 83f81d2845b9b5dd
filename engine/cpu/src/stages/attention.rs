//! Attention over pages, with a running softmax.
//!
//! A task takes a tile of the queries that share a key-value head, so each page is read once for all of
//! them. A batch of few rows has too few tiles to share out, so its keys are also cut into segments,
//! which a second stage merges. Segment `i` has `i + 1` pages: where the cuts fall depends on nothing in
//! the batch, and a long context still has few of them.

use std::ops::Range;

use inboard_backend::{PAGE_TOKENS, Result, STEP_ROWS, Span};
use inboard_models::AttentionShape;

use super::rope::{check_pages, query_column};
use super::{Context, Stage};
use crate::kv::{Cache, STRIP_SCRATCH, Visit};
use crate::matmul::floats::{Product, Strip};
use crate::memory::Rows;
use crate::pool::Tasks;
use crate::simd::{MAX_LANES, Simd, math};

const TILE_QUERIES: usize = 48;

/// How many segments hold the positions before `end`.
fn segments(batch_rows: usize, end: usize) -> usize {
    match end.div_ceil(PAGE_TOKENS) {
        0 => 0,
        _ if batch_rows > STEP_ROWS => 1,
        pages => (8 * pages - 7).isqrt().div_ceil(2),
    }
}

fn segment_pages(batch_rows: usize, segment: usize) -> Range<usize> {
    let first = segment * (segment + 1) / 2;
    if batch_rows > STEP_ROWS { 0..usize::MAX } else { first..first + segment + 1 }
}

/// For each segment and query: the weighted sum of values, the best score and the sum of weights.
#[derive(Clone)]
pub struct Partials(Rows);

impl Partials {
    pub fn new(shape: &AttentionShape, rows: usize, context: usize) -> Result<Self> {
        let rows = rows.max(rows.min(STEP_ROWS) * segments(1, context));
        Ok(Self(Rows::new(rows * shape.query_heads, shape.head_size + MAX_LANES)?))
    }
}

pub struct Attend<S> {
    pub s: S,
    pub cache: Cache,
    pub shape: AttentionShape,
    /// As [`Queries`](super::Queries) leaves them.
    pub queries: Rows,
    pub first_key: usize,
    pub partials: Partials,
}

/// One task.
struct Tile<'a> {
    span: &'a Span<'a>,
    head: usize,
    segment: usize,
    /// Among the head's queries in the span.
    queries: Range<usize>,
    /// Where those begin among all queries.
    base: usize,
}

impl<S: Simd> Attend<S> {
    fn group(&self) -> usize {
        self.shape.query_heads / self.shape.kv_heads
    }

    fn span_tiles(&self, span: &Span<'_>) -> usize {
        (span.rows as usize * self.group()).div_ceil(TILE_QUERIES)
    }

    fn span_tasks(&self, context: &Context<'_>, span: &Span<'_>) -> usize {
        let end = span.position as usize + span.rows as usize;
        segments(context.rows(), end) * self.span_tiles(span) * self.shape.kv_heads
    }

    fn tile<'a>(&self, context: &Context<'a>, mut task: usize) -> Option<Tile<'a>> {
        for (span, rows) in context.batch.span_rows() {
            let tasks = self.span_tasks(context, span);
            if task >= tasks {
                task -= tasks;
                continue;
            }
            // Late segments and late rows are the most work, so they go first.
            let (index, tiles, heads) = (tasks - 1 - task, self.span_tiles(span), self.shape.kv_heads);
            let (head, first) = (index % heads, index / heads % tiles * TILE_QUERIES);
            return Some(Tile {
                span,
                head,
                segment: index / heads / tiles,
                queries: first..(first + TILE_QUERIES).min(rows.len() * self.group()),
                base: (head * context.rows() + rows.start) * self.group(),
            });
        }
        None
    }

    #[inline(always)]
    fn attend<const STRIPS: usize>(&self, context: &Context<'_>, tile: &Tile<'_>, scratch: &mut [f32]) {
        let (s, size, width, group) = (self.s, self.shape.head_size, 2 * S::LANES, self.group());
        let (rows, first, stride) =
            (tile.queries.len(), tile.base + tile.queries.start, self.partials.0.width);
        let (scores, strip_scratch) = scratch.split_at_mut(TILE_QUERIES * PAGE_TOKENS);
        let queries = self.queries.part(first, 0, rows * size);
        let partial = tile.segment * context.rows() * self.shape.query_heads + first;
        // SAFETY: these queries' results for this segment are this task's.
        let partials = unsafe { self.partials.0.part_mut(partial, 0, rows * stride) };
        partials.fill(0.0);
        for partial in partials.chunks_exact_mut(stride) {
            partial[size] = f32::NEG_INFINITY;
        }

        let end_of = |query: usize| tile.span.position as usize + query / group + 1;
        let end = end_of(tile.queries.end - 1);
        let pages = segment_pages(context.rows(), tile.segment);
        let known = &tile.span.pages[..pages.end.min(end.div_ceil(PAGE_TOKENS))];
        for (index, &page) in known.iter().enumerate().skip(pages.start) {
            let visit = Visit { head: tile.head, page, next_page: known.get(index + 1).copied() };
            let start = index * PAGE_TOKENS;
            let within = |position: usize| position.saturating_sub(start).min(PAGE_TOKENS);
            let visible = within(self.first_key)..within(end);
            for strip in (0..visible.end.div_ceil(width)).step_by(STRIPS) {
                let mut keys = [Strip::EMPTY; STRIPS];
                for (at, scratch) in strip_scratch.chunks_exact_mut(STRIP_SCRATCH).take(STRIPS).enumerate() {
                    keys[at] = self.cache.keys(s, visit, strip + at, scratch);
                }
                let out = &mut scores[strip * width..];
                Product {
                    rows,
                    left: queries,
                    left_stride: size,
                    out,
                    out_stride: PAGE_TOKENS,
                    accumulate: false,
                }
                .times(s, &keys);
            }
            let each = scores.as_chunks_mut().0.iter_mut().zip(partials.chunks_exact_mut(stride));
            for ((scores, partial), query) in each.zip(tile.queries.clone()) {
                weigh(s, scores, visible.start..within(end_of(query)), partial, size);
            }
            for strip in (0..size / width).step_by(STRIPS) {
                let mut values = [Strip::EMPTY; STRIPS];
                for (at, scratch) in strip_scratch.chunks_exact_mut(STRIP_SCRATCH).take(STRIPS).enumerate() {
                    values[at] = self.cache.values(s, visit, strip + at, &visible, scratch);
                }
                let (left, out) = (&scores[visible.start..], &mut partials[strip * width..]);
                Product { rows, left, left_stride: PAGE_TOKENS, out, out_stride: stride, accumulate: true }
                    .times(s, &values);
            }
        }
    }
}

/// Turns a page's scores into weights, which are zero outside `visible`, and rescales what came before.
#[inline(always)]
fn weigh<S: Simd>(
    s: S,
    scores: &mut [f32; PAGE_TOKENS],
    visible: Range<usize>,
    partial: &mut [f32],
    size: usize,
) {
    if visible.is_empty() {
        return scores.fill(0.0);
    }
    if visible.len() < PAGE_TOKENS {
        scores[..visible.start].fill(f32::NEG_INFINITY);
        scores[visible.end..].fill(f32::NEG_INFINITY);
    }
    let mut best = s.splat(partial[size]);
    for scores in scores.chunks_exact(S::LANES) {
        best = s.max(best, s.load(scores));
    }
    let best = math::largest(s, best);
    if best > partial[size] {
        let factor = (partial[size] - best).exp();
        math::scale(partial, factor);
        partial[size] = best;
    }
    let mut total = s.splat(0.0);
    for scores in scores.chunks_exact_mut(S::LANES) {
        let weights = math::exp(s, s.sub(s.load(scores), s.splat(best)));
        total = s.add(total, weights);
        s.store(weights, scores);
    }
    partial[size + 1] += math::sum(s, total);
}

impl<S: Simd> Stage for Attend<S> {
    fn check(&self, context: &Context<'_>) -> Result<()> {
        check_pages(context, &self.cache)
    }

    fn scratch(&self, _: usize) -> usize {
        TILE_QUERIES * PAGE_TOKENS + 2 * STRIP_SCRATCH
    }

    fn tasks(&self, context: &Context<'_>) -> Tasks {
        Tasks::Uneven(context.batch.spans.iter().map(|span| self.span_tasks(context, span)).sum())
    }

    fn run(&self, context: &Context<'_>, tasks: Range<usize>, scratch: &mut [f32]) {
        for tile in tasks.filter_map(|task| self.tile(context, task)) {
            self.s.enter(
                #[inline(always)]
                || match tile.queries.len() {
                    ..=2 => self.attend::<2>(context, &tile, scratch),
                    _ => self.attend::<1>(context, &tile, scratch),
                },
            );
        }
    }
}

/// Joins the segments and applies the gate. A task is one head of one row.
pub struct Merge<S> {
    pub s: S,
    pub shape: AttentionShape,
    pub partials: Partials,
    pub query: Rows,
    pub out: Rows,
}

impl<S: Simd> Merge<S> {
    #[inline(always)]
    fn merge(&self, context: &Context<'_>, row: usize, head: usize) {
        let (s, size, group) = (self.s, self.shape.head_size, self.shape.query_heads / self.shape.kv_heads);
        let query = (head / group * context.rows() + row) * group + head % group;
        let partials = (0..segments(context.rows(), context.position(row) + 1))
            .map(|segment| self.partials.0.row(segment * context.rows() * self.shape.query_heads + query));
        let best = partials.clone().fold(f32::MIN, |best, partial| best.max(partial[size]));
        // SAFETY: this head of this row is this task's.
        let out = unsafe { self.out.part_mut(row, head * size, size) };
        out.fill(0.0);
        let mut total = 0.0;
        for partial in partials {
            let factor = (partial[size] - best).exp();
            total += factor * partial[size + 1];
            for (out, value) in out.iter_mut().zip(partial) {
                *out += factor * value;
            }
        }
        if total > 0.0 {
            math::scale(out, total.recip());
        }
        if self.shape.gated {
            let gates = self.query.part(row, query_column(&self.shape, head) + size, size);
            for (out, gate) in out.chunks_exact_mut(S::LANES).zip(gates.chunks_exact(S::LANES)) {
                s.store(math::gated(s, s.load(out), s.load(gate)), out);
            }
        }
    }
}

impl<S: Simd> Stage for Merge<S> {
    fn tasks(&self, context: &Context<'_>) -> Tasks {
        Tasks::Even(context.rows() * self.shape.query_heads)
    }

    fn run(&self, context: &Context<'_>, tasks: Range<usize>, _: &mut [f32]) {
        self.s.enter(
            #[inline(always)]
            || {
                for task in tasks {
                    self.merge(context, task / self.shape.query_heads, task % self.shape.query_heads);
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_segment_holds_the_last_page() {
        for page in 0..5000 {
            for end in [page * PAGE_TOKENS + 1, (page + 1) * PAGE_TOKENS] {
                assert!(segment_pages(1, segments(1, end) - 1).contains(&page), "{end} positions");
            }
        }
    }
}
