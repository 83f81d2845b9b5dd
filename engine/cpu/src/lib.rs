//! The CPU backend.
//!
//! Compiling turns each op into one or more *stages* of independent tasks, and a pool of threads works
//! through them. Every kernel is written once, over the vector operations of `simd`.

mod backend;
mod bandwidth;
mod compile;
mod host;
mod kv;
mod matmul;
mod memory;
mod normalizer;
mod pool;
mod recurrent;
mod simd;
mod stages;

pub use backend::{Cpu, ram};
pub use host::Ram;
pub use normalizer::log_sum_exp;
pub use simd::InstructionSet;
