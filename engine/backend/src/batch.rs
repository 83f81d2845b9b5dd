//! What changes from one run of a program to the next.

#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    /// The first span's rows, then the second's, and so on.
    pub rows: &'a [Row],
    pub spans: &'a [Span<'a>],
}

impl<'a> Batch<'a> {
    /// Each span with the batch rows that belong to it.
    pub fn span_rows(&self) -> impl Iterator<Item = (&'a Span<'a>, std::ops::Range<usize>)> + use<'a> {
        self.spans.iter().scan(0, |next, span| {
            let start = std::mem::replace(next, *next + span.rows as usize);
            Some((span, start..*next))
        })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Row {
    pub token: Token,
    /// For [`Op::Gather`](crate::Op::Gather).
    pub source: u32,
    /// For [`Op::Scatter`](crate::Op::Scatter).
    pub target: u32,
    /// For [`Op::Sample`](crate::Op::Sample). No row of the same batch reads it.
    pub register: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Token {
    Known(u32),
    /// Sampled by an earlier run, so that a draft needs no trip to the host.
    Register(u32),
}

impl Default for Token {
    fn default() -> Self {
        Self::Known(0)
    }
}

/// Consecutive positions of one sequence.
#[derive(Debug, Clone, Copy, Default)]
pub struct Span<'a> {
    pub rows: u32,
    /// Of the first row.
    pub position: u32,
    /// Page `i` holds positions `i * PAGE_TOKENS..`, up to the last row's. What a page holds past
    /// that row is arbitrary.
    pub pages: &'a [u32],
    /// Whose recurrent state to use. No two spans share one.
    pub slot: u32,
    /// How many of the rows last logged for this slot were accepted and must be committed first.
    pub replay: u32,
    /// Whether the rows advance the recurrent state. If not, they replace the slot's log.
    pub commit: bool,
    pub sampler: Sampler<'a>,
}

impl Span<'_> {
    /// Of the tokens of the span's rows up to some row, those that the sampler counts as seen.
    pub fn drafts<'t>(&self, tokens: &'t [u32]) -> &'t [u32] {
        if self.commit { &[] } else { &tokens[1..] }
    }
}

/// How a token is drawn. In order:
///
/// 1. Each token gets its bias. A token seen `n > 0` times then has its logit divided (if positive)
///    or multiplied by `repetition_penalty`, and loses `presence_penalty + n * frequency_penalty`.
///    `n` is its count in `adjustments`, plus how often it is the token of a draft up to and
///    including this row. The drafts are the rows after the first, in a span that does not commit.
/// 2. At temperature 0 the best token wins, the lowest id among equals.
/// 3. Logits are divided by the temperature. The best `top_k` are kept; of those, the fewest best
///    whose renormalised probabilities reach `top_p`; of those, the ones at least `min_p` times as
///    likely as the best. Each cut keeps whatever ties with its last token.
/// 4. The token with the largest sum of logit and [`noise`](Self::noise) wins.
///
/// The noise depends only on seed, position and token. So a draft is accepted exactly when it is the
/// token that would have been drawn anyway, and a drafter that uses the same noise guesses it often.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sampler<'a> {
    pub temperature: f32,
    /// Zero means no limit.
    pub top_k: u32,
    pub top_p: f32,
    pub min_p: f32,
    pub repetition_penalty: f32,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    pub seed: u64,
    /// In order of token, each at most once, and at most [`Self::MAX_ADJUSTMENTS`].
    pub adjustments: &'a [Adjustment],
}

impl Sampler<'_> {
    pub const MAX_ADJUSTMENTS: usize = 8192;

    /// Gumbel noise for `token` as the one at `position`. A row draws for its own position plus one,
    /// in the trunk and in the MTP head alike.
    pub fn noise(&self, position: u32, token: u32) -> f32 {
        // SplitMix64's finaliser, over a counter.
        let counter = u64::from(position) << 32 | u64::from(token);
        let mix = |mut z: u64| {
            z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            z ^ z >> 31
        };
        let bits = mix(mix(self.seed).wrapping_add(counter.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        let uniform = ((bits >> 41) as f32 + 0.5) / (1 << 23) as f32;
        -(-uniform.ln()).ln()
    }
}

/// Greedy.
impl Default for Sampler<'_> {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repetition_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            seed: 0,
            adjustments: &[],
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Adjustment {
    pub token: u32,
    pub count: u32,
    pub bias: f32,
}
