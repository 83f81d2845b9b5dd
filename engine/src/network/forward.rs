//! The forward pass, written once for every architecture and backend, as lists of ops.

use inboard_backend::{
    Backend, Buffer, Candidates, Capacity, Family, KvCache, MAX_SPANS, Matrix, Norm, Op, Program, Recurrent,
    Result, STEP_ROWS, Vector,
};
use inboard_models::{Attention, Config, DeltaNet, DeltaShape, Layer, Mixer, Mtp, Tensor, Weights};

use super::{VERDICTS, hidden_store};
use crate::plan::Plan;

/// One device's share of the model.
pub struct Stage {
    pub backend: Box<dyn Backend>,
    pub residual: Buffer,
    pub prefill: Program,
    pub step: Program,
    pub settle: Option<Program>,
    pub caches: Vec<KvCache>,
    pub states: Vec<Recurrent>,
}

/// What the last stage has besides its layers.
pub struct Head {
    pub logits: Buffer,
    pub drafter: Option<Drafter>,
}

pub struct Drafter {
    /// See [`hidden_store`].
    pub store: Buffer,
    pub full: Program,
    /// Drafts only among [`draft_vocabulary`], which reads a quarter of the output matrix.
    pub narrow: Option<(Program, Candidates)>,
}

/// BPE numbers tokens roughly by frequency in English and code, and adds control tokens last.
pub fn draft_vocabulary(vocabulary: usize) -> Option<Candidates> {
    const CONTROL: u32 = 64;
    let head = (vocabulary as u32 / 4).next_multiple_of(64);
    let len = head + CONTROL;
    (2 * len <= vocabulary as u32).then(|| Candidates { len, head, skipped: vocabulary as u32 - len })
}

/// The widths of the buffers that every stage has.
pub struct Widths {
    residual: usize,
    /// Query, key, value and output.
    attention: [usize; 4],
    /// Qkv, z, a, b and output.
    delta: Option<[usize; 5]>,
}

impl Widths {
    pub fn of(config: &Config) -> Self {
        let shape = config.attention;
        let (out, kv) = (shape.query_heads * shape.head_size, shape.kv_heads * shape.head_size);
        let delta = config.delta.map(|shape| {
            let (heads, values) = (shape.value_heads, shape.value_heads * DeltaShape::HEAD_SIZE);
            [shape.channels(), values, heads, heads, values]
        });
        Self {
            residual: config.hidden,
            attention: [if shape.gated { 2 * out } else { out }, kv, kv, out],
            delta,
        }
    }

    pub fn total(&self) -> usize {
        self.residual + self.attention.iter().chain(self.delta.iter().flatten()).sum::<usize>()
    }
}

struct LayerOps {
    whole: Vec<Op>,
    /// Only what later positions need, for rows whose result nobody reads.
    remember: Vec<Op>,
}

/// Loads stage `index` of the plan. The last one comes with the head.
pub fn load_stage(
    weights: &Weights,
    plan: &Plan,
    index: usize,
    backend: Box<dyn Backend>,
) -> Result<(Stage, Option<Head>)> {
    let mut loader = Loader::new(weights, plan, backend)?;
    let (first, last) = (index == 0, index + 1 == plan.stages.len());
    let mtp = weights.mtp.as_ref().filter(|_| last && plan.drafts);
    let output = last.then(|| loader.matrix(&weights.output)).transpose()?;
    let table = match output.filter(|_| weights.embedding.same_data(&weights.output)) {
        None if first || mtp.is_some() => Some(loader.table(&weights.embedding)?),
        tied => tied,
    };

    let residual = loader.residual;
    let mut step: Vec<Op> =
        table.filter(|_| first).map(|table| Op::Embed { table, out: residual }).into_iter().collect();
    let mut prefill = step.clone();
    for layer in plan.stages[index].layers.clone() {
        let ops = loader.layer(&weights.layers[layer], 0)?;
        let unread = layer + 1 == weights.layers.len() && mtp.is_none();
        prefill.extend(if unread { ops.remember } else { ops.whole.clone() });
        step.extend(ops.whole);
    }

    let mut head = None;
    if let Some(output) = output {
        let logits = loader.backend.buffer(STEP_ROWS, weights.output.rows)?;
        let norm = loader.norm(&weights.norm)?;
        // A norm fused into the projection would round otherwise, and so differ from a run that drafts.
        let rows = if mtp.is_some() { loader.plan.prefill_rows } else { STEP_ROWS };
        let hidden = loader.backend.buffer(rows, weights.config.hidden)?;
        let normalize = Op::Normalize { input: residual, norm, out: hidden, column: 0 };
        step.push(normalize.clone());
        let mut drafter = None;
        if let Some((mtp, table)) = mtp.zip(table) {
            let (absorb, loaded) = loader.drafter(mtp, table, (output, logits), hidden)?;
            prefill.push(normalize);
            prefill.extend(absorb.clone());
            step.extend(absorb);
            drafter = Some(loaded);
        }
        step.push(Op::Project { input: hidden, norm: None, outputs: vec![(output, logits)] });
        step.push(Op::Sample { logits, candidates: Candidates::first(weights.config.vocabulary as u32) });
        step.push(Op::Accept { verdicts: VERDICTS as u32 });
        head = Some(Head { logits, drafter });
    }

    let settle: Vec<Op> = loader.states.iter().map(|&state| Op::Settle { state }).collect();
    let stage = Stage {
        residual,
        prefill: loader.compile(&prefill, Family::Prefill)?,
        step: loader.compile(&step, Family::Step)?,
        settle: (!settle.is_empty()).then(|| loader.compile(&settle, Family::Step)).transpose()?,
        backend: loader.backend,
        caches: loader.caches,
        states: loader.states,
    };
    Ok((stage, head))
}

struct Loader<'a> {
    weights: &'a Weights,
    plan: &'a Plan,
    backend: Box<dyn Backend>,
    residual: Buffer,
    attention: [Buffer; 4],
    delta: Option<(DeltaShape, [Buffer; 5])>,
    frequencies: Vector,
    caches: Vec<KvCache>,
    states: Vec<Recurrent>,
}

fn buffers<const N: usize>(
    backend: &mut dyn Backend,
    rows: usize,
    widths: [usize; N],
) -> Result<[Buffer; N]> {
    let mut buffers = [Buffer(0); N];
    for (buffer, width) in buffers.iter_mut().zip(widths) {
        *buffer = backend.buffer(rows, width)?;
    }
    Ok(buffers)
}

impl<'a> Loader<'a> {
    fn new(weights: &'a Weights, plan: &'a Plan, mut backend: Box<dyn Backend>) -> Result<Self> {
        let (widths, rows) = (Widths::of(&weights.config), plan.prefill_rows);
        let delta = widths.delta.map(|widths| buffers(&mut *backend, rows, widths)).transpose()?;
        Ok(Self {
            weights,
            plan,
            residual: backend.buffer(rows, widths.residual)?,
            attention: buffers(&mut *backend, rows, widths.attention)?,
            delta: weights.config.delta.zip(delta),
            frequencies: backend.vector(&weights.config.rope.frequencies)?,
            backend,
            caches: Vec::new(),
            states: Vec::new(),
        })
    }

    fn buffer(&mut self, width: usize) -> Result<Buffer> {
        self.backend.buffer(self.plan.prefill_rows, width)
    }

    fn matrix(&mut self, tensor: &Tensor) -> Result<Matrix> {
        self.backend.matrix(tensor).inspect(|_| tensor.release())
    }

    fn table(&mut self, tensor: &Tensor) -> Result<Matrix> {
        self.backend.table(tensor).inspect(|_| tensor.release())
    }

    fn norm(&mut self, weight: &[f32]) -> Result<Norm> {
        Ok(Norm { weight: self.backend.vector(weight)?, epsilon: self.weights.config.norm_epsilon })
    }

    fn compile(&mut self, ops: &[Op], family: Family) -> Result<Program> {
        let capacity = Capacity { prefill_rows: self.plan.prefill_rows, context: self.plan.context };
        self.backend.compile(ops, family, capacity)
    }

    fn layer(&mut self, layer: &Layer, first_key: u32) -> Result<LayerOps> {
        let norm = self.norm(&layer.mixer_norm)?;
        let mut ops = match &layer.mixer {
            Mixer::Attention(attention) => self.attention(attention, norm, first_key)?,
            Mixer::DeltaNet(delta) => self.delta_net(delta, norm)?,
        };
        ops.whole.push(Op::FeedForward {
            residual: self.residual,
            norm: self.norm(&layer.feed_forward_norm)?,
            gate: self.matrix(&layer.feed_forward.gate)?,
            up: self.matrix(&layer.feed_forward.up)?,
            down: self.matrix(&layer.feed_forward.down)?,
        });
        Ok(ops)
    }

    fn attention(&mut self, weights: &Attention, norm: Norm, first_key: u32) -> Result<LayerOps> {
        let (shape, pairs) = (self.weights.config.attention, self.weights.config.rope.pairs);
        let (residual, frequencies, [query, key, value, out]) =
            (self.residual, self.frequencies, self.attention);
        let cache = self.backend.kv_cache(&shape, self.plan.kv, self.plan.pages)?;
        self.caches.push(cache);
        let mut head_norm =
            |weight: &Option<Vec<f32>>| weight.as_ref().map(|weight| self.norm(weight)).transpose();
        let (query_norm, key_norm) = (head_norm(&weights.query_norm)?, head_norm(&weights.key_norm)?);
        let outputs = [
            (self.matrix(&weights.query)?, query),
            (self.matrix(&weights.key)?, key),
            (self.matrix(&weights.value)?, value),
        ];
        let project =
            |outputs: &[_]| Op::Project { input: residual, norm: Some(norm), outputs: outputs.to_vec() };
        let store = Op::StoreKv { cache, key, value, norm: key_norm, frequencies, pairs };
        Ok(LayerOps {
            remember: vec![project(&outputs[1..]), store.clone()],
            whole: vec![
                project(&outputs),
                store,
                Op::Attend { cache, shape, query, norm: query_norm, frequencies, pairs, first_key, out },
                Op::Accumulate { input: out, matrix: self.matrix(&weights.output)?, residual },
            ],
        })
    }

    fn delta_net(&mut self, weights: &DeltaNet, norm: Norm) -> Result<LayerOps> {
        let (shape, [qkv, z, a, b, out]) = self.delta.expect("a model with DeltaNet layers has their shape");
        let state = self.backend.recurrent(&shape, MAX_SPANS)?;
        self.states.push(state);
        let outputs = vec![
            (self.matrix(&weights.qkv)?, qkv),
            (self.matrix(&weights.z)?, z),
            (self.matrix(&weights.a)?, a),
            (self.matrix(&weights.b)?, b),
        ];
        let remember = vec![
            Op::Project { input: self.residual, norm: Some(norm), outputs },
            Op::DeltaNet {
                state,
                shape,
                qkv,
                z,
                a,
                b,
                conv: self.backend.vector(&weights.conv)?,
                decay: self.backend.vector(&weights.decay)?,
                dt_bias: self.backend.vector(&weights.dt_bias)?,
                norm: self.norm(&weights.norm)?,
                out,
            },
        ];
        let accumulate =
            Op::Accumulate { input: out, matrix: self.matrix(&weights.output)?, residual: self.residual };
        Ok(LayerOps { whole: [&remember[..], &[accumulate]].concat(), remember })
    }

    /// Also returns the ops that keep the head's KV in step with the trunk's `hidden`.
    ///
    /// The pair (hidden before, token) is stored at the token's position, one later than the model
    /// numbers it. Rope sees only distances, and this way a page depends on no token after it, so it
    /// can be shared. Position 0 has no pair and is never attended to.
    fn drafter(
        &mut self,
        mtp: &Mtp,
        table: Matrix,
        (output, logits): (Matrix, Buffer),
        hidden: Buffer,
    ) -> Result<(Vec<Op>, Drafter)> {
        let Config { hidden: width, vocabulary, .. } = self.weights.config;
        let (residual, before, pair) = (self.residual, self.buffer(width)?, self.buffer(2 * width)?);
        let store = self.backend.buffer(hidden_store::rows(self.plan.prefill_rows), width)?;
        let keep = [Op::Scatter { input: hidden, to: store }];
        let combine = [
            Op::Gather { from: store, out: before },
            Op::Embed { table, out: residual },
            Op::Normalize { input: residual, norm: self.norm(&mtp.embedding_norm)?, out: pair, column: 0 },
            Op::Normalize { input: before, norm: self.norm(&mtp.hidden_norm)?, out: pair, column: width },
            Op::Project { input: pair, norm: None, outputs: vec![(self.matrix(&mtp.combine)?, residual)] },
        ];
        let layer = self.layer(&mtp.layer, 1)?;
        let finish = [Op::Normalize { input: residual, norm: self.norm(&mtp.norm)?, out: hidden, column: 0 }];
        let draft = |output, logits, candidates| {
            let project = Op::Project { input: hidden, norm: None, outputs: vec![(output, logits)] };
            [&combine[..], &layer.whole, &finish, &keep, &[project, Op::Sample { logits, candidates }]]
                .concat()
        };

        let full =
            self.compile(&draft(output, logits, Candidates::first(vocabulary as u32)), Family::Step)?;
        let mut narrow = None;
        if let Some(candidates @ Candidates { len, head, .. }) = draft_vocabulary(vocabulary) {
            let rows = [0..head as usize, candidates.token(head) as usize..vocabulary];
            let output = self.matrix(&self.weights.output.select_rows(&rows))?;
            self.weights.output.release();
            let logits = self.backend.buffer(STEP_ROWS, len as usize)?;
            narrow = Some((self.compile(&draft(output, logits, candidates), Family::Step)?, candidates));
        }
        Ok(([&keep[..], &combine, &layer.remember].concat(), Drafter { store, full, narrow }))
    }
}
