//! What comes before attention: rotating queries and keys, and storing keys and values.

use std::ops::Range;

use inboard_backend::{PAGE_TOKENS, Result};
use inboard_models::{AttentionShape, RopePairs};

use super::{Context, Norm, Stage, require};
use crate::kv::Cache;
use crate::memory::{Memory, Rows};
use crate::pool::Tasks;
use crate::simd::{Simd, math};

/// Each row's cosines and then its sines, worked out once for all layers.
pub struct Angles {
    pub frequencies: Memory<f32>,
    pub out: Rows,
}

impl Stage for Angles {
    fn run(&self, context: &Context<'_>, rows: Range<usize>, _: &mut [f32]) {
        for row in rows {
            // SAFETY: the row is this task's.
            let (cosines, sines) =
                unsafe { self.out.part_mut(row, 0, self.out.width) }.split_at_mut(self.out.width / 2);
            let position = context.position(row) as f32;
            for ((cos, sin), frequency) in cosines.iter_mut().zip(sines).zip(self.frequencies.all()) {
                (*sin, *cos) = (position * frequency).sin_cos();
            }
        }
    }
}

/// `rope(norm(head))`
pub struct HeadEncoder {
    pub norm: Option<Norm>,
    pub angles: Rows,
    pub pairs: RopePairs,
}

impl HeadEncoder {
    #[inline(always)]
    fn encode<S: Simd>(&self, s: S, row: usize, from: &[f32], head: &mut [f32]) {
        head.copy_from_slice(from);
        if let Some(norm) = &self.norm {
            norm.apply(s, head);
        }
        let (cosines, sines) = self.angles.row(row).split_at(self.angles.width / 2);
        let angles = cosines.iter().zip(sines);
        let rotate = |x: &mut f32, y: &mut f32, (cos, sin): (&f32, &f32)| {
            (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
        };
        match self.pairs {
            RopePairs::Halves => {
                let (low, high) = head.split_at_mut(cosines.len());
                for ((x, y), angle) in low.iter_mut().zip(high).zip(angles) {
                    rotate(x, y, angle);
                }
            }
            RopePairs::Adjacent => {
                for ([x, y], angle) in head.as_chunks_mut().0.iter_mut().zip(angles) {
                    rotate(x, y, angle);
                }
            }
        }
    }
}

pub fn check_pages(context: &Context<'_>, cache: &Cache) -> Result<()> {
    let exist = context.batch.spans.iter().filter(|span| span.rows > 0).all(|span| {
        let used = span.pages.get(..(span.position as usize + span.rows as usize).div_ceil(PAGE_TOKENS));
        used.is_some_and(|pages| (pages.iter().fold(0, |a, &b| b.max(a)) as usize) < cache.pages.rows)
    });
    require(exist, "a page for every position")
}

/// A task is one key-value head.
pub struct StoreKv<S> {
    pub s: S,
    pub cache: Cache,
    pub key: Rows,
    pub value: Rows,
    pub encoder: HeadEncoder,
}

impl<S: Simd> Stage for StoreKv<S> {
    fn check(&self, context: &Context<'_>) -> Result<()> {
        check_pages(context, &self.cache)
    }

    fn scratch(&self, _: usize) -> usize {
        self.cache.shape.head_size
    }

    fn tasks(&self, _: &Context<'_>) -> Tasks {
        Tasks::Even(self.cache.shape.kv_heads)
    }

    fn run(&self, context: &Context<'_>, heads: Range<usize>, scratch: &mut [f32]) {
        let (size, bytes) = (self.cache.shape.head_size, self.cache.head_bytes());
        let key = &mut scratch[..size];
        self.s.enter(
            #[inline(always)]
            || {
                for head in heads {
                    for (span, rows) in context.batch.span_rows() {
                        for (row, position) in rows.zip(span.position as usize..) {
                            self.encoder.encode(self.s, row, self.key.part(row, head * size, size), key);
                            let page = span.pages[position / PAGE_TOKENS] as usize;
                            // SAFETY: the head's part of every page is this task's.
                            let part = unsafe { self.cache.pages.part_mut(page, head * bytes, bytes) };
                            let value = self.value.part(row, head * size, size);
                            self.cache.store(self.s, part, position % PAGE_TOKENS, key, value);
                        }
                    }
                }
            },
        );
    }
}

/// Where a head's query, and after it any gate, begins in a row of the query projection.
pub fn query_column(shape: &AttentionShape, head: usize) -> usize {
    head * shape.head_size * (1 + usize::from(shape.gated))
}

/// Rotates and scales the queries, and puts those that share keys side by side: `out` has a row for
/// each key-value head, batch row and member of the group, in that order.
pub struct Queries<S> {
    pub s: S,
    pub shape: AttentionShape,
    pub query: Rows,
    pub encoder: HeadEncoder,
    pub out: Rows,
}

impl<S: Simd> Stage for Queries<S> {
    fn run(&self, context: &Context<'_>, rows: Range<usize>, _: &mut [f32]) {
        let (size, group) = (self.shape.head_size, self.shape.query_heads / self.shape.kv_heads);
        self.s.enter(
            #[inline(always)]
            || {
                for row in rows {
                    for head in 0..self.shape.query_heads {
                        let index = (head / group * context.rows() + row) * group + head % group;
                        // SAFETY: the batch row's queries are this task's.
                        let out = unsafe { self.out.part_mut(index, 0, size) };
                        self.encoder.encode(
                            self.s,
                            row,
                            self.query.part(row, query_column(&self.shape, head), size),
                            out,
                        );
                        math::scale(out, (size as f32).sqrt().recip());
                    }
                }
            },
        );
    }
}
