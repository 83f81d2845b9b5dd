//! A real fault on purpose, to learn what this driver lets a process do after one.

use std::cell::Cell;

use inboard_backend::Result;

use crate::device::Device;
use crate::driver::Address;
use crate::kernels::Launch;

thread_local! {
    static ASKED: Cell<bool> = const { Cell::new(false) };
}

/// The next program that this thread runs on a GPU first reads from a null address, which costs its context.
pub fn provoke_fault() {
    ASKED.set(true);
}

pub fn inject_if_asked(device: &Device) -> Result<()> {
    if !ASKED.take() {
        return Ok(());
    }
    let null = Address::default();
    device.kernels.enqueue(&[Launch::new("read_memory", [1], 32).with(null).with(1u32).with(null)], false)
}
