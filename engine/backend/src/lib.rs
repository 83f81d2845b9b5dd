//! The seam between the forward pass and a device.
//!
//! The engine describes a pass once, as a list of fused [`Op`]s over preallocated buffers. A
//! [`Backend`] compiles the list and then runs it on one [`Batch`] after another. Whatever changes
//! between steps is in the batch, so a GPU can replay one graph and a CPU can run the whole list in
//! one parallel region.

mod backend;
mod batch;
pub mod conformance;
mod op;
mod reference;
mod sample;

pub use backend::{
    Backend, BackendError, Capacity, DeviceInfo, Execution, KernelCost, KvFormat, Region, Result,
};
pub use batch::{Adjustment, Batch, Row, Sampler, Span, Token};
pub use op::{Buffer, Candidates, Family, KvCache, Matrix, Norm, Op, Program, Recurrent, Vector};
pub use reference::Reference;
pub use sample::sample;

/// Positions in one KV page.
pub const PAGE_TOKENS: usize = 64;
/// The most rows in a [`Family::Step`] batch.
pub const STEP_ROWS: usize = 16;
/// The most sequences in a batch.
pub const MAX_SPANS: usize = 8;
/// Token registers on each device: [`Op::Sample`] writes them, and [`Token::Register`] reads them.
pub const REGISTERS: usize = 64;
