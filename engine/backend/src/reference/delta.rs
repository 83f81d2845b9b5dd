//! Gated DeltaNet, a token at a time.

use inboard_models::DeltaShape;

use super::ops::{dot, rms_norm, sigmoid, silu};
use crate::Span;

const HEAD: usize = DeltaShape::HEAD_SIZE;
const TAPS: usize = DeltaShape::CONV_WIDTH;

pub struct DeltaWeights<'a> {
    pub conv: &'a [f32],
    pub decay: &'a [f32],
    pub dt_bias: &'a [f32],
    pub norm: &'a [f32],
    pub epsilon: f32,
}

pub struct DeltaInput<'a> {
    pub qkv: &'a [f32],
    pub z: &'a [f32],
    pub a: &'a [f32],
    pub b: &'a [f32],
}

#[derive(Clone)]
pub struct Slot {
    shape: DeltaShape,
    /// Each value head's matrix, indexed `[key, value]`, then the last three inputs, oldest first.
    pub committed: Vec<f32>,
    /// Here the log is simply the whole state after each row.
    log: Vec<Vec<f32>>,
}

impl Slot {
    pub fn new(shape: DeltaShape) -> Self {
        let len = shape.value_heads * HEAD * HEAD + (TAPS - 1) * shape.channels();
        Self { shape, committed: vec![0.0; len], log: Vec::new() }
    }

    pub fn settle(&mut self, replay: u32) {
        if let Some(last) = (replay as usize).checked_sub(1) {
            self.committed = self.log.swap_remove(last);
        }
        self.log.clear();
    }

    pub fn run<'a>(
        &mut self,
        span: &Span<'_>,
        weights: &DeltaWeights<'_>,
        inputs: impl Iterator<Item = DeltaInput<'a>>,
    ) -> Vec<Vec<f32>> {
        self.settle(span.replay);
        if span.position == 0 {
            self.committed.fill(0.0);
        }
        let mut state = self.committed.clone();
        let mut results = Vec::new();
        for input in inputs {
            results.push(advance(&self.shape, &mut state, weights, &input));
            if !span.commit {
                self.log.push(state.clone());
            }
        }
        if span.commit {
            self.committed = state;
        }
        results
    }
}

fn advance(
    shape: &DeltaShape,
    state: &mut [f32],
    weights: &DeltaWeights<'_>,
    input: &DeltaInput<'_>,
) -> Vec<f32> {
    let channels = shape.channels();
    let (matrices, window) = state.split_at_mut(shape.value_heads * HEAD * HEAD);
    let history = [window, input.qkv].concat();
    window.copy_from_slice(&history[channels..]);
    let convolve = |channel: usize| -> f32 {
        (0..TAPS).map(|tap| weights.conv[channel * TAPS + tap] * history[tap * channels + channel]).sum()
    };
    let convolved: Vec<f32> = (0..channels).map(|channel| silu(convolve(channel))).collect();
    let heads: Vec<&[f32]> = convolved.chunks(HEAD).collect();

    let mut result = Vec::new();
    for (head, matrix) in matrices.chunks_mut(HEAD * HEAD).enumerate() {
        let query = unit(heads[shape.key_head(head)], 1.0 / (HEAD as f32).sqrt());
        let key = unit(heads[shape.key_heads + shape.key_head(head)], 1.0);
        let value = heads[2 * shape.key_heads + head];
        let beta = sigmoid(input.b[head]);
        let retained = (weights.decay[head] * softplus(input.a[head] + weights.dt_bias[head])).exp();

        matrix.iter_mut().for_each(|entry| *entry *= retained);
        let recalled = recall(matrix, &key);
        for (row, key) in matrix.chunks_mut(HEAD).zip(&key) {
            for ((entry, value), recalled) in row.iter_mut().zip(value).zip(&recalled) {
                *entry += key * beta * (value - recalled);
            }
        }
        let output = rms_norm(&recall(matrix, &query), weights.norm, weights.epsilon);
        result.extend(output.iter().zip(&input.z[head * HEAD..]).map(|(output, z)| output * silu(*z)));
    }
    result
}

/// `S^T x`
fn recall(matrix: &[f32], x: &[f32]) -> Vec<f32> {
    let mut sums = vec![0.0; HEAD];
    for (row, x) in matrix.chunks(HEAD).zip(x) {
        sums.iter_mut().zip(row).for_each(|(sum, entry)| *sum += entry * x);
    }
    sums
}

fn unit(x: &[f32], length: f32) -> Vec<f32> {
    let scale = length / (dot(x, x) + 1e-6).sqrt();
    x.iter().map(|x| x * scale).collect()
}

fn softplus(x: f32) -> f32 {
    if x > 20.0 { x } else { x.exp().ln_1p() }
}
