//! A context with one stream, and its memory.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{DriverError, result};
use inboard_backend::{BackendError, Result};

use super::{Card, describe, fetch};

/// A place in a device's memory. The default is null.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Address(pub(super) u64);

impl std::ops::Add<usize> for Address {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

/// Not the device's primary context: ours can be destroyed whoever else uses the device, and that frees all
/// its memory, modules and events. After a kernel's fault the driver may still refuse the process a new one.
pub struct Context {
    handle: sys::CUcontext,
    pub(super) stream: sys::CUstream,
    /// `cuda:0 (NVIDIA GeForce RTX 4090)`
    pub name: String,
}

impl Context {
    pub fn new(card: &Card) -> Result<Self> {
        let name = format!("cuda:{} ({})", card.ordinal, card.name);
        // SAFETY: the card's handle is the driver's.
        let handle = fetch(null_mut(), |context| unsafe { sys::cuCtxCreate_v2(context, 0, card.handle) })
            .map_err(|error| BackendError::Device { device: name.clone(), message: describe(error) })?;
        let mut context = Self { handle, stream: null_mut(), name };
        context.stream = context.call(|| result::stream::create(result::stream::StreamKind::NonBlocking))?;
        Ok(context)
    }

    /// Every call goes through here, because one thread may drive several devices.
    pub(super) fn call<T>(&self, call: impl FnOnce() -> std::result::Result<T, DriverError>) -> Result<T> {
        // SAFETY: the context lives as long as `self`.
        let entered = unsafe { result::ctx::set_current(self.handle) };
        entered.and_then(|()| call()).map_err(|error| self.failure(describe(error)))
    }

    pub fn failure(&self, message: String) -> BackendError {
        BackendError::Device { device: self.name.clone(), message }
    }

    pub fn free_bytes(&self) -> Result<u64> {
        self.call(result::mem_get_info).map(|(free, _)| free as u64)
    }

    /// Gives nothing if there is no room.
    pub fn allocate(&self, bytes: usize) -> Result<Option<Address>> {
        // SAFETY: the host never dereferences device memory.
        self.call(|| match unsafe { result::malloc_sync(bytes) } {
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
            allocated => allocated.map(|address| Some(Address(address))),
        })
    }

    pub fn free(&self, address: Address) -> Result<()> {
        self.finish()?;
        // SAFETY: the driver refuses an address that it did not allocate, and nothing is running.
        self.call(|| unsafe { result::free_sync(address.0) })
    }

    pub fn zero(&self, to: Address, bytes: usize) -> Result<()> {
        // SAFETY: it touches only device memory, whose bounds the driver checks.
        self.call(|| unsafe { result::memset_d8_async(to.0, 0, bytes, self.stream) })
    }

    pub fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: it touches only device memory, whose bounds the driver checks.
        self.call(|| unsafe { result::memcpy_dtod_async(to.0, from.0, bytes, self.stream) })
    }

    pub fn finish(&self) -> Result<()> {
        // SAFETY: the stream lives as long as the context.
        self.call(|| unsafe { result::stream::synchronize(self.stream) })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // A context that has faulted reports that here again, and is destroyed all the same.
        let _ = self.finish();
        // SAFETY: whatever holds a handle from this context also keeps the context alive.
        unsafe { sys::cuCtxDestroy_v2(self.handle) };
    }
}
