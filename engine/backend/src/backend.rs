//! What a device must offer.

use inboard_models::{AttentionShape, DeltaShape, Tensor};

use crate::{Batch, Buffer, Family, KvCache, Matrix, Op, PAGE_TOKENS, Program, REGISTERS, Recurrent, Vector};

pub type Result<T> = std::result::Result<T, BackendError>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BackendError {
    #[error("{device} has no room for another {bytes} bytes; lower --context or choose a smaller model")]
    OutOfMemory { device: String, bytes: u64 },
    #[error("{0}")]
    Unsupported(String),
    /// The backend is unusable from here on.
    #[error("{device} failed: {message}")]
    Device { device: String, message: String },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeviceInfo {
    /// For people: `CPU (AVX2, 8 threads)`, `cuda:0 (NVIDIA GeForce RTX 4090)`.
    pub name: String,
    /// Changes whenever results or the bytes of a [`Region`] might. It keys checkpoints on disk.
    pub kernel_version: String,
    pub total_bytes: u64,
    /// What may be allocated now, less the backend's own scratch and a safety margin.
    pub free_bytes: u64,
    /// The prefill chunk that keeps the device busy without stalling other streams for long.
    pub prefill_rows: usize,
}

/// The largest batches that a program will be given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capacity {
    pub prefill_rows: usize,
    /// Positions in one sequence.
    pub context: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum KvFormat {
    F16,
    /// `i8` values with scales, in at most 8.5 bits a value.
    Q8,
}

impl KvFormat {
    /// The most that a fast backend needs for one layer's page.
    pub const fn page_bytes(self, shape: &AttentionShape) -> usize {
        let values = 2 * PAGE_TOKENS * shape.kv_heads * shape.head_size;
        match self {
            Self::F16 => values * 2,
            Self::Q8 => values * 17 / 16,
        }
    }
}

/// State that can leave the device and come back. Its bytes mean something only to the backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Region {
    Page {
        cache: KvCache,
        page: u32,
    },
    /// The committed state and window, without the log.
    Slot {
        state: Recurrent,
        slot: u32,
    },
    Rows {
        buffer: Buffer,
        first: u32,
        count: u32,
    },
}

/// How a backend with kernels runs a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Execution {
    Fastest,
    /// One kernel strictly after another, with no graph.
    Eager,
    /// The same, timing each kernel.
    Timed,
}

/// All launches of one kernel on one shape.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct KernelCost {
    pub name: String,
    pub launches: u64,
    /// Of weights, keys, values and recurrent state.
    pub bytes: u64,
    pub seconds: f64,
}

/// One device. It is made, used and dropped on one thread.
///
/// Calls take effect in order. Those that return no data may return before the device has finished,
/// so a failure may surface in a later call. Only loading and compiling allocate.
pub trait Backend {
    fn info(&self) -> Result<DeviceInfo>;

    /// What [`matrix`](Self::matrix) would take.
    fn matrix_bytes(&self, tensor: &Tensor) -> u64;

    /// Any number of rows. The one handle serves lookups and products alike.
    fn matrix(&mut self, tensor: &Tensor) -> Result<Matrix>;

    /// A matrix that only [`Op::Embed`] uses, which a backend may leave as it is.
    fn table(&mut self, tensor: &Tensor) -> Result<Matrix> {
        self.matrix(tensor)
    }

    fn vector(&mut self, values: &[f32]) -> Result<Vector>;

    fn buffer(&mut self, rows: usize, width: usize) -> Result<Buffer>;

    /// Host memory is only committed as pages are first used.
    fn kv_cache(&mut self, shape: &AttentionShape, format: KvFormat, pages: usize) -> Result<KvCache>;

    fn recurrent(&mut self, shape: &DeltaShape, slots: usize) -> Result<Recurrent>;

    fn compile(&mut self, ops: &[Op], family: Family, capacity: Capacity) -> Result<Program>;

    fn run(&mut self, program: Program, batch: &Batch<'_>) -> Result<()>;

    /// Waits for everything before it.
    fn registers(&mut self) -> Result<[u32; REGISTERS]>;

    fn region_bytes(&self, region: Region) -> usize;

    /// Copies the regions out, end to end. [`Region::Rows`] are native `f32`s on every backend.
    fn read(&mut self, regions: &[Region], out: &mut [u8]) -> Result<()>;

    fn write(&mut self, regions: &[Region], bytes: &[u8]) -> Result<()>;

    /// Within the device, between regions of one size that do not overlap.
    fn copy(&mut self, from: Region, to: Region) -> Result<()>;

    /// Measures how many bytes a second the device can read from its memory.
    fn bandwidth(&mut self) -> Result<f64>;

    /// For checks and benchmarks. Results have the same bits either way.
    fn set_execution(&mut self, _execution: Execution) {}

    /// What ran as [`Execution::Timed`] since the last call. Empty if the backend cannot tell.
    fn take_kernel_costs(&mut self) -> Vec<KernelCost> {
        Vec::new()
    }
}
