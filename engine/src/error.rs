//! Why an engine could not start.

use inboard_backend::BackendError;
use inboard_backend::conformance::Mismatch;

use crate::plan::Shortfall;

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error("no GPU can be used: {0}; --device cpu runs without one")]
    NoGpu(String),
    #[error("this check is for GPUs only; give --device cuda")]
    NeedsGpu,
    #[error("there is no usable cuda:{ordinal}; this machine has {found}")]
    NoSuchGpu { ordinal: usize, found: String },
    #[error(
        "the self-test failed on {device}: {mismatch}. This GPU would write wrong text, so it is not used. \
         Run with --device cpu, and report the output of `inboard doctor`"
    )]
    SelfTest { device: String, mismatch: Mismatch },
    #[error("{error}\nThe GPU is also held by {users}")]
    Held { users: String, error: Box<Self> },
    #[error("{0}")]
    DoesNotFit(Box<Shortfall>),
    #[error("--context {asked} is outside what this model supports: {least} to {most} tokens")]
    ContextOutOfRange { asked: usize, least: usize, most: usize },
    #[error("a model of {layers} layers cannot be split over {devices} devices; name fewer with --device")]
    TooManyDevices { layers: usize, devices: usize },
    #[error("the engine's thread could not run: {0}")]
    Thread(String),
}
