//! Rotary positions, and softmax attention over pages.

use std::ops::Range;

use inboard_models::{AttentionShape, RopePairs};

use super::ops::dot;
use crate::PAGE_TOKENS;

pub fn rotate(mut head: Vec<f32>, frequencies: &[f32], pairs: RopePairs, position: usize) -> Vec<f32> {
    for (pair, frequency) in frequencies.iter().enumerate() {
        let (first, second) = match pairs {
            RopePairs::Halves => (pair, pair + frequencies.len()),
            RopePairs::Adjacent => (2 * pair, 2 * pair + 1),
        };
        let (sin, cos) = (position as f32 * frequency).sin_cos();
        let (x, y) = (head[first], head[second]);
        (head[first], head[second]) = (x * cos - y * sin, y * cos + x * sin);
    }
    head
}

/// For each position, all keys and then all values.
pub struct Pages {
    pub shape: AttentionShape,
    values: Vec<f32>,
}

impl Pages {
    pub fn new(shape: AttentionShape, pages: usize) -> Self {
        let mut empty = Self { shape, values: Vec::new() };
        empty.values = vec![0.0; pages * empty.page_len()];
        empty
    }

    fn width(&self) -> usize {
        self.shape.kv_heads * self.shape.head_size
    }

    pub fn page_len(&self) -> usize {
        PAGE_TOKENS * 2 * self.width()
    }

    pub fn page(&mut self, page: u32) -> &mut [f32] {
        let len = self.page_len();
        &mut self.values[page as usize * len..][..len]
    }

    fn offset(&self, pages: &[u32], position: usize) -> usize {
        (pages[position / PAGE_TOKENS] as usize * PAGE_TOKENS + position % PAGE_TOKENS) * 2 * self.width()
    }

    pub fn store(&mut self, pages: &[u32], position: usize, keys: &[f32], values: &[f32]) {
        let offset = self.offset(pages, position);
        self.values[offset..][..keys.len() + values.len()].copy_from_slice(&[keys, values].concat());
    }

    pub fn attend(
        &self,
        pages: &[u32],
        positions: Range<usize>,
        query_head: usize,
        query: &[f32],
    ) -> Vec<f32> {
        let AttentionShape { query_heads, kv_heads, head_size, .. } = self.shape;
        let head = query_head / (query_heads / kv_heads) * head_size;
        let key = |position| &self.values[self.offset(pages, position) + head..][..head_size];
        let value =
            |position| &self.values[self.offset(pages, position) + self.width() + head..][..head_size];

        let scale = 1.0 / (head_size as f32).sqrt();
        let scores: Vec<f32> = positions.clone().map(|position| dot(query, key(position)) * scale).collect();
        let best = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let total: f32 = scores.iter().map(|score| (score - best).exp()).sum();
        let mut mixed = vec![0.0; head_size];
        for (position, score) in positions.zip(scores) {
            let share = (score - best).exp() / total;
            mixed.iter_mut().zip(value(position)).for_each(|(sum, value)| *sum += share * value);
        }
        mixed
    }
}
