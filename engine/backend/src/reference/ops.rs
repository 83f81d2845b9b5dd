//! Runs one op, a row at a time.

use candle_core::{Device, Tensor};

use super::Reference;
use super::attention::rotate;
use super::delta::{DeltaInput, DeltaWeights};
use crate::{Batch, Buffer, Family, Matrix, Norm, Op, Result, Row, Span, Token, Vector, sample};

type Rows = Vec<Vec<f32>>;

pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

pub fn silu(x: f32) -> f32 {
    x * sigmoid(x)
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn rms_norm(x: &[f32], weight: &[f32], epsilon: f32) -> Vec<f32> {
    let scale = 1.0 / (dot(x, x) / x.len() as f32 + epsilon).sqrt();
    x.iter().zip(weight).map(|(x, weight)| x * scale * weight).collect()
}

/// Each row's index, span and position.
fn positions<'a>(batch: &Batch<'a>) -> impl Iterator<Item = (usize, &'a Span<'a>, usize)> + use<'a> {
    batch.span_rows().flat_map(|(span, rows)| {
        rows.zip(span.position as usize..).map(move |(row, position)| (row, span, position))
    })
}

impl Reference {
    pub(super) fn apply(&mut self, op: &Op, family: Family, batch: &Batch<'_>) -> Result<()> {
        let rows = batch.rows.len();
        match *op {
            Op::Embed { table, out } => {
                for (index, row) in batch.rows.iter().enumerate() {
                    let values = self.matrices[table.0].get(self.token(row) as usize)?.to_vec1()?;
                    self.row_mut(out, index).copy_from_slice(&values);
                }
            }
            Op::Gather { from, out } => {
                for (index, row) in batch.rows.iter().enumerate() {
                    self.copy_row(from, row.source as usize, out, index);
                }
            }
            Op::Scatter { input, to } => {
                for (index, row) in batch.rows.iter().enumerate() {
                    self.copy_row(input, index, to, row.target as usize);
                }
            }
            Op::Normalize { input, norm, out, column } => {
                for (index, row) in self.inputs(input, Some(norm), rows).iter().enumerate() {
                    self.row_mut(out, index)[column..][..row.len()].copy_from_slice(row);
                }
            }
            Op::Project { input, norm, ref outputs } => {
                let inputs = self.inputs(input, norm, rows);
                for &(matrix, out) in outputs {
                    for (index, row) in self.multiply(matrix, &inputs, family)?.iter().enumerate() {
                        self.row_mut(out, index).copy_from_slice(row);
                    }
                }
            }
            Op::Accumulate { input, matrix, residual } => {
                let products = self.multiply(matrix, &self.inputs(input, None, rows), family)?;
                self.add(residual, &products);
            }
            Op::FeedForward { residual, norm, gate, up, down } => {
                let inputs = self.inputs(residual, Some(norm), rows);
                let mut inner = self.multiply(up, &inputs, family)?;
                let gates = self.multiply(gate, &inputs, family)?;
                for (value, gate) in inner.iter_mut().flatten().zip(gates.iter().flatten()) {
                    *value *= silu(*gate);
                }
                let products = self.multiply(down, &inner, family)?;
                self.add(residual, &products);
            }
            Op::StoreKv { cache, key, value, norm, frequencies, pairs } => {
                let head_size = self.caches[cache.0].shape.head_size;
                for (row, span, position) in positions(batch) {
                    let heads = self.row(key, row).chunks(head_size);
                    let keys: Vec<f32> = heads
                        .flat_map(|head| {
                            rotate(self.norm(head, norm), self.values(frequencies), pairs, position)
                        })
                        .collect();
                    let values = self.row(value, row).to_vec();
                    self.caches[cache.0].store(span.pages, position, &keys, &values);
                }
            }
            Op::Attend { cache, shape, query, norm, frequencies, pairs, first_key, out } => {
                for (row, span, position) in positions(batch) {
                    let mut result = Vec::new();
                    let width = shape.head_size * if shape.gated { 2 } else { 1 };
                    for (head, values) in self.row(query, row).chunks(width).enumerate() {
                        let (query, gates) = values.split_at(shape.head_size);
                        let query = rotate(self.norm(query, norm), self.values(frequencies), pairs, position);
                        let keys = first_key as usize..position + 1;
                        let mut mixed = self.caches[cache.0].attend(span.pages, keys, head, &query);
                        mixed.iter_mut().zip(gates).for_each(|(value, gate)| *value *= sigmoid(*gate));
                        result.extend(mixed);
                    }
                    self.row_mut(out, row).copy_from_slice(&result);
                }
            }
            Op::DeltaNet { state, shape: _, qkv, z, a, b, conv, decay, dt_bias, norm, out } => {
                for (span, rows) in batch.span_rows() {
                    let mut slot = self.states[state.0][span.slot as usize].clone();
                    let weights = DeltaWeights {
                        conv: self.values(conv),
                        decay: self.values(decay),
                        dt_bias: self.values(dt_bias),
                        norm: self.values(norm.weight),
                        epsilon: norm.epsilon,
                    };
                    let inputs = rows.clone().map(|row| {
                        let [qkv, z, a, b] = [qkv, z, a, b].map(|buffer| self.row(buffer, row));
                        DeltaInput { qkv, z, a, b }
                    });
                    let results = slot.run(span, &weights, inputs);
                    self.states[state.0][span.slot as usize] = slot;
                    rows.zip(results)
                        .for_each(|(row, result)| self.row_mut(out, row).copy_from_slice(&result));
                }
            }
            Op::Settle { state } => {
                batch
                    .spans
                    .iter()
                    .for_each(|span| self.states[state.0][span.slot as usize].settle(span.replay));
            }
            Op::Sample { logits, candidates } => {
                for (span, rows) in batch.span_rows() {
                    let tokens: Vec<u32> =
                        batch.rows[rows.clone()].iter().map(|row| self.token(row)).collect();
                    for (offset, row) in rows.enumerate() {
                        let mut logits = self.row(logits, row).to_vec();
                        let position = span.position + offset as u32 + 1;
                        let drafts = span.drafts(&tokens[..=offset]);
                        self.registers[batch.rows[row].register as usize] =
                            sample(&mut logits, candidates, &span.sampler, position, drafts);
                    }
                }
            }
            Op::Accept { verdicts } => {
                for (verdict, (_, rows)) in (verdicts as usize..).zip(batch.span_rows()) {
                    let right =
                        |pair: &&[Row]| self.token(&pair[1]) == self.registers[pair[0].register as usize];
                    self.registers[verdict] =
                        1 + batch.rows[rows].windows(2).take_while(right).count() as u32;
                }
            }
        }
        Ok(())
    }

    fn token(&self, row: &Row) -> u32 {
        match row.token {
            Token::Known(token) => token,
            Token::Register(register) => self.registers[register as usize],
        }
    }

    fn values(&self, vector: Vector) -> &[f32] {
        &self.vectors[vector.0]
    }

    fn row(&self, buffer: Buffer, row: usize) -> &[f32] {
        let rows = &self.buffers[buffer.0];
        &rows.values[rows.range(row, 1)]
    }

    fn row_mut(&mut self, buffer: Buffer, row: usize) -> &mut [f32] {
        let rows = &mut self.buffers[buffer.0];
        let range = rows.range(row, 1);
        &mut rows.values[range]
    }

    fn copy_row(&mut self, from: Buffer, source: usize, to: Buffer, target: usize) {
        let values = self.row(from, source).to_vec();
        self.row_mut(to, target).copy_from_slice(&values);
    }

    fn norm(&self, x: &[f32], norm: Option<Norm>) -> Vec<f32> {
        norm.map_or_else(|| x.to_vec(), |norm| rms_norm(x, self.values(norm.weight), norm.epsilon))
    }

    fn inputs(&self, buffer: Buffer, norm: Option<Norm>, rows: usize) -> Rows {
        (0..rows).map(|row| self.norm(self.row(buffer, row), norm)).collect()
    }

    fn add(&mut self, residual: Buffer, rows: &Rows) {
        let sums = self.buffers[residual.0].values.iter_mut();
        sums.zip(rows.iter().flatten()).for_each(|(sum, value)| *sum += value);
    }

    fn multiply(&self, matrix: Matrix, inputs: &Rows, family: Family) -> Result<Rows> {
        let transposed = self.matrices[matrix.0].t()?;
        // A library orders its sums by the shape, and a step's rows must not depend on each other.
        let together = if family == Family::Step { 1 } else { inputs.len() };
        let mut products = Vec::new();
        for rows in inputs.chunks(together) {
            let rows = Tensor::from_vec(rows.concat(), (rows.len(), rows[0].len()), &Device::Cpu)?;
            products.extend(rows.matmul(&transposed)?.to_vec2()?);
        }
        Ok(products)
    }
}
