//! A request at the level of tokens, and the hooks through which its owner follows and steers it.

use std::ops::ControlFlow;

use inboard_protocol::{ChatError, Priority, Sampling, Timings, Usage};

pub struct Job {
    pub prompt: Vec<u32>,
    /// Prompt lengths at which a later prompt may well diverge, ascending: the message boundaries.
    /// The first ends the part that many conversations share, and is kept the longest.
    pub breakpoints: Vec<usize>,
    /// With the model's defaults filled in. What is still `None` has no effect, or for the
    /// temperature is 1 and for the seed is random.
    pub sampling: Sampling,
    /// At least one. The engine lowers it to the room left in the context.
    pub max_tokens: usize,
    /// How many alternatives to report with each token's log probability.
    pub logprobs: Option<u8>,
    pub priority: Priority,
    pub steer: Box<dyn Steer>,
}

/// Called on the engine's thread between steps, so nothing here may block.
///
/// For each token of the reply the engine takes the next forced one if any is left. Otherwise it
/// asks [`forced`](Self::forced), and failing that samples, asks [`allows`](Self::allows), and if
/// refused samples again under the [`mask`](Self::mask). Then it calls [`accept`](Self::accept).
/// Drafts never show here, so nothing has to be rolled back.
pub trait Steer: Send {
    /// Polled before every step, also in the queue.
    fn cancelled(&self) -> bool;

    /// `done` of the prompt's `total` tokens are known, `cached` of them without reading.
    fn progress(&mut self, _done: usize, _cached: usize, _total: usize) {}

    /// Tokens that must come next. They are all accepted in turn, and cost one step together.
    fn forced(&mut self) -> Vec<u32> {
        Vec::new()
    }

    fn allows(&mut self, _token: u32) -> bool {
        true
    }

    /// The tokens allowed next: bit `t % 32` of word `t / 32`. Missing words allow nothing, and if
    /// nothing is allowed the job fails.
    fn mask(&mut self) -> Vec<u32> {
        Vec::new()
    }

    /// The reply's next token. The engine knows no stop token: breaking here ends the reply.
    fn accept(&mut self, token: u32, logprobs: Option<Logprobs>) -> ControlFlow<()>;

    /// Called once at the end, unless the job was cancelled.
    fn finish(self: Box<Self>, outcome: Result<Outcome, ChatError>);
}

/// Of the model's own distribution, before temperature, penalties and constraints.
#[derive(Debug, Clone, PartialEq)]
pub struct Logprobs {
    pub chosen: f32,
    /// Best first.
    pub top: Vec<(u32, f32)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Outcome {
    /// `max_tokens` or the context ended the reply, and not [`Steer::accept`].
    pub out_of_tokens: bool,
    /// All but `reasoning_tokens`, of which the engine knows nothing.
    pub usage: Usage,
    pub timings: Timings,
}
