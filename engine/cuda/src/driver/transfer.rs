//! Copies between the host and the device, through pinned memory.

use std::ptr::NonNull;
use std::rc::Rc;

use cudarc::driver::{result, sys};
use inboard_backend::{BackendError, Result};
use rayon::prelude::*;

use super::{Address, Context, Event};

const SLOTS: usize = 8;
const SLOT_BYTES: usize = 8 << 20;
/// One thread cannot keep a PCIe link busy, least of all while it faults a mapped file in.
const THREAD_BYTES: usize = 512 << 10;

/// A ring of pinned buffers. Each is reused only once the device has read it.
pub struct Transfers {
    context: Rc<Context>,
    memory: NonNull<u8>,
    consumed: Vec<Event>,
    next: usize,
}

impl Transfers {
    pub fn new(context: &Rc<Context>) -> Result<Self> {
        // SAFETY: the memory is only ever written before it is read. The context frees it.
        let memory = context.call(|| unsafe { result::malloc_host(SLOTS * SLOT_BYTES, 0) })?;
        let memory = NonNull::new(memory.cast()).ok_or_else(|| context.failure("no pinned memory".into()))?;
        let consumed = (0..SLOTS).map(|_| Event::new(context)).collect::<Result<_>>()?;
        Ok(Self { context: Rc::clone(context), memory, consumed, next: 0 })
    }

    pub fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        for (index, piece) in bytes.chunks(SLOT_BYTES).enumerate() {
            let slot = self.next;
            self.next = (slot + 1) % SLOTS;
            self.consumed[slot].wait()?;
            // SAFETY: the slot lies within the allocation, and the device has finished with it.
            let pinned = unsafe {
                std::slice::from_raw_parts_mut(self.memory.add(slot * SLOT_BYTES).as_ptr(), piece.len())
            };
            copy(pinned, piece);
            let (target, stream) = (to + index * SLOT_BYTES, self.context.stream);
            // SAFETY: the slot is left alone until its event has passed.
            self.context.call(|| unsafe { result::memcpy_htod_async(target.0, pinned, stream) })?;
            self.consumed[slot].record()?;
        }
        Ok(())
    }

    /// Fills `out` from the sources, end to end, and waits for everything before it.
    pub fn download(&mut self, sources: &[(Address, usize)], out: &mut [u8]) -> Result<()> {
        if sources.iter().map(|(_, len)| len).sum::<usize>() != out.len() {
            return Err(BackendError::Unsupported("the regions and their bytes differ in length".into()));
        }
        let (mut sources, mut from, mut left) = (sources.iter(), Address::default(), 0);
        for out in out.chunks_mut(SLOTS * SLOT_BYTES) {
            let mut filled = 0;
            while filled < out.len() {
                if left == 0 {
                    (from, left) = sources.next().copied().unwrap_or_default();
                    continue;
                }
                let len = left.min(out.len() - filled);
                // SAFETY: the target lies within the allocation, and the stream runs earlier uploads first.
                self.context.call(|| unsafe {
                    let to = self.memory.add(filled).as_ptr().cast();
                    sys::cuMemcpyDtoHAsync_v2(to, from.0, len, self.context.stream).result()
                })?;
                (from, left, filled) = (from + len, left - len, filled + len);
            }
            self.context.finish()?;
            // SAFETY: the device has just written these bytes, and is idle.
            copy(out, unsafe { std::slice::from_raw_parts(self.memory.as_ptr(), filled) });
        }
        Ok(())
    }
}

fn copy(to: &mut [u8], from: &[u8]) {
    if from.len() <= THREAD_BYTES {
        return to.copy_from_slice(from);
    }
    let parts = to.par_chunks_mut(THREAD_BYTES).zip(from.par_chunks(THREAD_BYTES));
    parts.for_each(|(to, from)| to.copy_from_slice(from));
}
