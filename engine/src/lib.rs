//! Tokens in, tokens out: forward pass, cache, scheduler, speculation and constraints.

mod bench;
mod cache;
mod chat;
mod crosscheck;
mod devices;
mod engine;
mod error;
mod job;
mod network;
mod options;
mod plan;
mod sampling;
mod scheduler;
mod speculate;
mod workbench;
mod worker;

pub use bench::{BenchPlan, BenchReport, KernelTime, Timing, Work, bench};
pub use chat::{ChatEngine, Language};
pub use crosscheck::{Baseline, Verdict, crosscheck};
pub use devices::{ceilings, gpu_trouble, gpus, host, is_first_use, machine, self_test};
pub use engine::Engine;
pub use error::EngineError;
pub use inboard_backend::{KvFormat, STEP_ROWS, Sampler};
pub use inboard_cuda::Gpu;
pub use job::{Job, Logprobs, Outcome, Steer};
pub use options::{BadDevice, Device, EngineOptions};
pub use plan::{Footprint, Plan, Shortfall, StagePlan};
pub use workbench::Workbench;
