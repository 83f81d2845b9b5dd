//! The operations, and the handles they work on. A handle counts from zero, in order of creation.

use inboard_models::{AttentionShape, DeltaShape, RopePairs};

/// Activations: rows of `f32`, zero at first. Unless an op says otherwise, batch row `r` is row `r`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Buffer(pub usize);

/// A weight matrix, in whatever layout suits the device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Matrix(pub usize);

/// Constant `f32` values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Vector(pub usize);

/// One attention layer's pages of keys and values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct KvCache(pub usize);

/// One DeltaNet layer's states, convolution windows and logs, one of each for every slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Recurrent(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Program(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Family {
    /// Up to [`STEP_ROWS`](crate::STEP_ROWS) rows of several sequences. A row's results have the
    /// same bits whatever else is in the batch, and whether the rows before it were in this batch,
    /// committed or replayed.
    Step,
    /// Up to [`Capacity::prefill_rows`](crate::Capacity) rows of one sequence, which commits and
    /// has nothing to replay. It never samples.
    Prefill,
}

/// `x / sqrt(mean(x^2) + epsilon) * weight`
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Norm {
    pub weight: Vector,
    pub epsilon: f32,
}

/// Which tokens a row of logits stands for: column `i` is token `i` below `head`, and token
/// `i + skipped` from there to `len`. Later columns are padding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Candidates {
    pub len: u32,
    pub head: u32,
    pub skipped: u32,
}

impl Candidates {
    pub const fn first(len: u32) -> Self {
        Self { len, head: len, skipped: 0 }
    }

    pub const fn token(&self, column: u32) -> u32 {
        if column < self.head { column } else { column + self.skipped }
    }

    pub fn column(&self, token: u32) -> Option<u32> {
        if token < self.head {
            return Some(token);
        }
        token.checked_sub(self.skipped).filter(|column| (self.head..self.len).contains(column))
    }
}

/// A buffer is exactly as wide as the op needs, and no op names one buffer twice.
#[derive(Debug, Clone, PartialEq)]
pub enum Op {
    /// `out[r] = table[token of r]`
    Embed { table: Matrix, out: Buffer },
    /// `out[r] = from[source of r]`
    Gather { from: Buffer, out: Buffer },
    /// `to[target of r] = input[r]`
    Scatter { input: Buffer, to: Buffer },
    /// Writes `norm(input)` into a possibly wider `out`, from `column` on.
    Normalize { input: Buffer, norm: Norm, out: Buffer, column: usize },
    /// `out = matrix * norm(input)` for each of up to four pairs, whose types may differ.
    Project { input: Buffer, norm: Option<Norm>, outputs: Vec<(Matrix, Buffer)> },
    /// `residual += matrix * input`
    Accumulate { input: Buffer, matrix: Matrix, residual: Buffer },
    /// With `y = norm(residual)`: `residual += down * (silu(gate * y) . (up * y))`
    FeedForward { residual: Buffer, norm: Norm, gate: Matrix, up: Matrix, down: Matrix },
    /// Stores `rope(norm(key))`, per head, and `value` at each row's position.
    StoreKv {
        cache: KvCache,
        key: Buffer,
        value: Buffer,
        norm: Option<Norm>,
        frequencies: Vector,
        pairs: RopePairs,
    },
    /// Attention of `rope(norm(query))` over the stored positions from `first_key` (0 or 1) to the
    /// row's own, times the sigmoid of the gate if there is one. With no such position, zero.
    Attend {
        cache: KvCache,
        shape: AttentionShape,
        query: Buffer,
        norm: Option<Norm>,
        frequencies: Vector,
        pairs: RopePairs,
        first_key: u32,
        out: Buffer,
    },
    /// Convolution, the gated delta rule and the gated output norm. It first does what
    /// [`Op::Settle`] does; a span at position 0 starts from zero instead. See [`Span::commit`].
    ///
    /// [`Span::commit`]: crate::Span::commit
    DeltaNet {
        state: Recurrent,
        shape: DeltaShape,
        qkv: Buffer,
        z: Buffer,
        a: Buffer,
        b: Buffer,
        conv: Vector,
        decay: Vector,
        dt_bias: Vector,
        norm: Norm,
        out: Buffer,
    },
    /// Commits the first [`Span::replay`](crate::Span::replay) logged rows of each span's slot.
    /// The spans of a program that only settles have no rows.
    Settle { state: Recurrent },
    /// Draws a token for each row, as [`Sampler`](crate::Sampler) describes, into the row's
    /// register. The logits are left as they are.
    Sample { logits: Buffer, candidates: Candidates },
    /// Judges drafts after [`Op::Sample`]. Register `verdicts + s` gets the number of span `s`'s rows
    /// that stand: the first, and each further one while its token is the one drawn before it.
    Accept { verdicts: u32 },
}
