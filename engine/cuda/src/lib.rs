//! The CUDA backend. It needs only NVIDIA's driver: the kernels ship as PTX.
//!
//! [`plan`] turns a program's ops into launches of the kernels in `kernels/`, [`kernels`] checks and
//! enqueues them, and [`driver`] is all that talks to libcuda.

mod backend;
mod batch;
mod ceilings;
mod device;
mod discovery;
mod driver;
mod fault;
mod kernels;
mod layout;
mod plan;
mod ptx;
mod resources;
mod scratch;
mod sweep;
mod tuning;

pub use backend::Cuda;
pub use ceilings::Ceilings;
pub use discovery::{Gpu, devices};
pub use driver::Absent;
pub use fault::provoke_fault;
