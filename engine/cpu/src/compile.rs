//! Turns ops into stages, checking every handle and size on the way.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use inboard_backend::{self as seam, Buffer, Capacity, Family, Matrix, Op, Result, STEP_ROWS, Vector};
use inboard_models::RopePairs;

use crate::kv::Cache;
use crate::matmul::{BLOCK, Input, Packed};
use crate::memory::{CACHE_LINE, Memory, Rows};
use crate::recurrent::{HEAD, Head, State, TAPS};
use crate::simd::{Simd, WithSimd};
use crate::stages::*;

/// What the handles refer to.
#[derive(Default)]
pub struct Resources {
    pub matrices: Vec<Table>,
    pub vectors: Vec<Memory<f32>>,
    pub buffers: Vec<Rows>,
    pub caches: Vec<Cache>,
    pub states: Vec<State>,
}

pub fn find<T>(items: &[T], handle: usize) -> Result<&T> {
    items.get(handle).ok_or_else(|| refusal("handles that it made itself"))
}

pub struct Program {
    pub stages: Vec<Box<dyn Stage>>,
    /// The most in a batch.
    pub rows: usize,
    /// Positions in a sequence, if the program attends to them.
    pub context: Option<usize>,
    /// A row for each thread.
    pub scratch: Rows,
}

pub struct Request<'a> {
    pub resources: &'a Resources,
    pub ops: &'a [Op],
    pub family: Family,
    pub capacity: Capacity,
    pub threads: usize,
}

impl WithSimd for Request<'_> {
    type Output = Result<Program>;

    fn with<S: Simd>(self, s: S) -> Result<Program> {
        let rows = match self.family {
            Family::Step => STEP_ROWS,
            Family::Prefill => self.capacity.prefill_rows,
        };
        let mut compiler = Compiler {
            s,
            resources: self.resources,
            context: self.capacity.context,
            rows,
            made: Made::default(),
        };
        for op in self.ops {
            compiler.made.named.clear();
            compiler.op(op)?;
        }
        let Made { stages, fewest_rows, attention, .. } = compiler.made;
        let scratch = stages.iter().map(|stage| stage.scratch(rows)).max().unwrap_or(0);
        Ok(Program {
            stages,
            rows: fewest_rows.map_or(rows, |fewest| fewest.min(rows)),
            context: (!attention.is_empty()).then_some(self.capacity.context),
            scratch: Rows::new(self.threads, scratch.next_multiple_of(CACHE_LINE))?,
        })
    }
}

/// The stages so far, and the intermediate results that their layers share.
#[derive(Default)]
struct Made {
    stages: Vec<Box<dyn Stage>>,
    /// By the current op.
    named: Vec<Buffer>,
    /// In any buffer that has a row for each of the batch's.
    fewest_rows: Option<usize>,
    /// By width.
    inputs: HashMap<usize, Input>,
    hidden_inputs: HashMap<usize, Input>,
    angles: HashMap<Vector, Rows>,
    /// Queries and their results, by the number and size of heads.
    attention: HashMap<(usize, usize), (Rows, Partials)>,
    /// By the number of heads.
    convolved: HashMap<usize, Rows<Head>>,
}

fn shared<K: Hash + Eq, T: Clone>(
    made: &mut HashMap<K, T>,
    key: K,
    make: impl FnOnce() -> Result<T>,
) -> Result<T> {
    Ok(match made.entry(key) {
        Entry::Occupied(entry) => entry.get().clone(),
        Entry::Vacant(entry) => entry.insert(make()?).clone(),
    })
}

struct Compiler<'a, S> {
    s: S,
    resources: &'a Resources,
    context: usize,
    rows: usize,
    made: Made,
}

impl<S: Simd> Compiler<'_, S> {
    fn push(&mut self, stage: impl Stage + 'static) {
        self.made.stages.push(Box::new(stage));
    }

    fn width(&self, buffer: Buffer) -> Result<usize> {
        Ok(find(&self.resources.buffers, buffer.0)?.width)
    }

    /// A buffer whose rows the batch picks.
    fn any_rows(&mut self, buffer: Buffer, width: usize) -> Result<Rows> {
        require(self.width(buffer)? == width, "buffers as wide as their ops")?;
        require(!self.made.named.contains(&buffer), "ops that name each buffer once")?;
        self.made.named.push(buffer);
        Ok(self.resources.buffers[buffer.0].clone())
    }

    fn buffer(&mut self, buffer: Buffer, width: usize) -> Result<Rows> {
        let rows = self.any_rows(buffer, width)?;
        self.made.fewest_rows = Some(self.made.fewest_rows.map_or(rows.rows, |fewest| fewest.min(rows.rows)));
        Ok(rows)
    }

    fn vector(&self, vector: Vector, len: usize) -> Result<Memory<f32>> {
        let values = find(&self.resources.vectors, vector.0)?;
        require(values.len() == len, "vectors as long as their ops")?;
        Ok(values.clone())
    }

    fn norm(&self, norm: seam::Norm, len: usize) -> Result<Norm> {
        require(len.is_multiple_of(BLOCK), "norms over multiples of 32 values")?;
        Ok(Norm { weight: self.vector(norm.weight, len)?, epsilon: norm.epsilon })
    }

    fn matrix(&self, matrix: Matrix, columns: usize) -> Result<Packed> {
        match find(&self.resources.matrices, matrix.0)? {
            Table::Packed(matrix) if matrix.columns == columns => Ok(matrix.clone()),
            _ => Err(refusal("matrices, not tables, that are as wide as their inputs")),
        }
    }

    fn prepare<'m>(
        &mut self,
        from: Rows,
        norm: Option<seam::Norm>,
        matrices: impl IntoIterator<Item = &'m Packed>,
    ) -> Result<Input> {
        let input = shared(&mut self.made.inputs, from.width, || Input::new(self.rows, from.width))?;
        let norm = norm.map(|norm| self.norm(norm, from.width)).transpose()?;
        self.push(Prepare { s: self.s, from, norm, forms: Packed::forms(matrices), input: input.clone() });
        Ok(input)
    }

    fn project(
        &mut self,
        input: Buffer,
        norm: Option<seam::Norm>,
        pairs: &[(Matrix, Buffer)],
        accumulate: bool,
    ) -> Result<()> {
        let from = self.buffer(input, self.width(input)?)?;
        let mut outputs = Vec::new();
        for &(matrix, out) in pairs {
            let matrix = self.matrix(matrix, from.width)?;
            let out = self.buffer(out, matrix.rows)?;
            outputs.push((matrix, out));
        }
        let input = self.prepare(from, norm, outputs.iter().map(|(matrix, _)| matrix))?;
        self.push(Multiply { s: self.s, input, outputs, accumulate });
        Ok(())
    }

    fn feed_forward(
        &mut self,
        residual: Buffer,
        norm: seam::Norm,
        [gate, up, down]: [Matrix; 3],
    ) -> Result<()> {
        let residual = self.buffer(residual, self.width(residual)?)?;
        let (gate, up) = (self.matrix(gate, residual.width)?, self.matrix(up, residual.width)?);
        let down = self.matrix(down, gate.rows)?;
        require(
            up.rows == gate.rows && down.rows == residual.width,
            "feed-forward matrices that fit together",
        )?;
        let input = self.prepare(residual.clone(), Some(norm), [&gate, &up])?;
        let hidden = shared(&mut self.made.hidden_inputs, gate.rows, || Input::new(self.rows, gate.rows))?;
        self.push(Gate { s: self.s, input, gate, up, forms: Packed::forms([&down]), hidden: hidden.clone() });
        self.push(Multiply { s: self.s, input: hidden, outputs: vec![(down, residual)], accumulate: true });
        Ok(())
    }

    fn encoder(
        &mut self,
        cache: &Cache,
        norm: Option<seam::Norm>,
        frequencies: Vector,
        pairs: RopePairs,
    ) -> Result<HeadEncoder> {
        let size = cache.shape.head_size;
        let values = find(&self.resources.vectors, frequencies.0)?.clone();
        require(2 * values.len() <= size, "no more rotated values than a head has")?;
        let angles = shared(&mut self.made.angles, frequencies, || {
            let out = Rows::new(self.rows, 2 * values.len())?;
            self.made.stages.push(Box::new(Angles { frequencies: values, out: out.clone() }));
            Ok(out)
        })?;
        Ok(HeadEncoder { norm: norm.map(|norm| self.norm(norm, size)).transpose()?, angles, pairs })
    }

    /// Turns `[channel][tap]` into `[head][tap][channel]`.
    fn taps(&self, conv: Vector, channels: usize) -> Result<Memory<Head>> {
        let conv = self.vector(conv, channels * TAPS)?;
        let heads = conv.all().chunks(HEAD * TAPS);
        let taps = heads.flat_map(|head| (0..TAPS).map(|tap| std::array::from_fn(|i| head[i * TAPS + tap])));
        Memory::from_slice(&taps.collect::<Vec<Head>>())
    }

    fn op(&mut self, op: &Op) -> Result<()> {
        let (s, resources) = (self.s, self.resources);
        match *op {
            Op::Embed { table, out } => {
                let table = find(&resources.matrices, table.0)?.clone();
                let out = self.buffer(out, table.rows_and_columns().1)?;
                self.push(Embed { s, table, out });
            }
            Op::Gather { from, out } => {
                let width = self.width(from)?;
                let stage = Gather { from: self.any_rows(from, width)?, out: self.buffer(out, width)? };
                self.push(stage);
            }
            Op::Scatter { input, to } => {
                let width = self.width(input)?;
                let stage = Scatter { input: self.buffer(input, width)?, to: self.any_rows(to, width)? };
                self.push(stage);
            }
            Op::Normalize { input, norm, out, column } => {
                let (input, out) =
                    (self.buffer(input, self.width(input)?)?, self.buffer(out, self.width(out)?)?);
                require(column.saturating_add(input.width) <= out.width, "room for a norm's result")?;
                self.push(Normalize { s, norm: self.norm(norm, input.width)?, input, out, column });
            }
            Op::Project { input, norm, ref outputs } => self.project(input, norm, outputs, false)?,
            Op::Accumulate { input, matrix, residual } => {
                self.project(input, None, &[(matrix, residual)], true)?
            }
            Op::FeedForward { residual, norm, gate, up, down } => {
                self.feed_forward(residual, norm, [gate, up, down])?
            }
            Op::StoreKv { cache, key, value, norm, frequencies, pairs } => {
                let cache = find(&resources.caches, cache.0)?.clone();
                let width = cache.shape.kv_heads * cache.shape.head_size;
                let (key, value) = (self.buffer(key, width)?, self.buffer(value, width)?);
                let encoder = self.encoder(&cache, norm, frequencies, pairs)?;
                self.push(StoreKv { s, cache, key, value, encoder });
            }
            Op::Attend { cache, shape, query, norm, frequencies, pairs, first_key, out } => {
                let cache = find(&resources.caches, cache.0)?.clone();
                let (heads, size) = (shape.query_heads, shape.head_size);
                let same_keys = (shape.kv_heads, size) == (cache.shape.kv_heads, cache.shape.head_size);
                require(
                    same_keys && heads > 0 && heads.is_multiple_of(shape.kv_heads),
                    "heads that fit their cache",
                )?;
                require(first_key <= 1, "a first key of 0 or 1")?;
                let query = self.buffer(query, heads * size * (1 + usize::from(shape.gated)))?;
                let out = self.buffer(out, heads * size)?;
                let encoder = self.encoder(&cache, norm, frequencies, pairs)?;
                let (queries, partials) = shared(&mut self.made.attention, (heads, size), || {
                    Ok((Rows::new(self.rows * heads, size)?, Partials::new(&shape, self.rows, self.context)?))
                })?;
                self.push(Queries { s, shape, query: query.clone(), encoder, out: queries.clone() });
                self.push(Attend {
                    s,
                    cache,
                    shape,
                    queries,
                    first_key: first_key as usize,
                    partials: partials.clone(),
                });
                self.push(Merge { s, shape, partials, query, out });
            }
            Op::DeltaNet { state, shape, qkv, z, a, b, conv, decay, dt_bias, norm, out } => {
                let state = find(&resources.states, state.0)?.clone();
                require(state.shape == shape, "heads that fit their state")?;
                let (channels, values) = (shape.channels(), shape.value_heads);
                let heads = shared(&mut self.made.convolved, channels / HEAD, || {
                    Rows::new(channels / HEAD, self.rows)
                })?;
                let (qkv, taps) = (self.buffer(qkv, channels)?, self.taps(conv, channels)?);
                self.push(Convolve { s, state: state.clone(), qkv, taps, out: heads.clone() });
                let stage = DeltaRule {
                    s,
                    state,
                    heads,
                    z: self.buffer(z, values * HEAD)?,
                    a: self.buffer(a, values)?,
                    b: self.buffer(b, values)?,
                    decay: self.vector(decay, values)?,
                    dt_bias: self.vector(dt_bias, values)?,
                    norm: self.norm(norm, HEAD)?,
                    out: self.buffer(out, values * HEAD)?,
                };
                self.push(stage);
            }
            Op::Settle { state } => self.push(Settle { s, state: find(&resources.states, state.0)?.clone() }),
            Op::Sample { logits, candidates } => {
                let logits = self.buffer(logits, self.width(logits)?)?;
                require(
                    (1..=logits.width).contains(&(candidates.len as usize)),
                    "a logit for each candidate",
                )?;
                self.push(Sample { logits, candidates });
            }
            Op::Accept { verdicts } => self.push(Accept { verdicts: verdicts as usize }),
        }
        Ok(())
    }
}
