//! libcuda, loaded at run time. cudarc declares the calls; these modules make them safe.
#![allow(unsafe_code)]

mod card;
mod context;
mod execution;
mod transfer;

use std::ffi::CStr;

pub use card::{Absent, Card, cards, is_wsl};
pub use context::{Address, Context};
use cudarc::driver::{DriverError, sys};
pub use execution::{Event, Function, Geometry, Graph};
pub use transfer::Transfers;

/// Runs a driver call that returns a value through its first parameter.
fn fetch<T>(mut value: T, call: impl FnOnce(*mut T) -> sys::CUresult) -> Result<T, DriverError> {
    call(&raw mut value).result().map(|()| value)
}

fn describe(error: DriverError) -> String {
    let text = error.error_string().map_or("unknown error".into(), CStr::to_string_lossy);
    format!("{text} (CUDA error {})", error.0 as u32)
}
