//! Copies to the device without waiting for it.

use std::ptr::NonNull;
use std::rc::Rc;

use cudarc::driver::result;
use inboard_backend::Result;
use rayon::prelude::*;

use super::{Address, Context, Event};

const SLOTS: usize = 8;
const SLOT_BYTES: usize = 8 << 20;
/// One thread cannot keep a PCIe link busy, least of all while it faults a mapped file in.
const THREAD_BYTES: usize = 512 << 10;

/// A ring of pinned buffers. Each is reused only once the device has read it.
pub struct Uploader {
    context: Rc<Context>,
    memory: NonNull<u8>,
    consumed: Vec<Event>,
    next: usize,
}

impl Uploader {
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
            if piece.len() <= THREAD_BYTES {
                pinned.copy_from_slice(piece);
            } else {
                let parts = pinned.par_chunks_mut(THREAD_BYTES).zip(piece.par_chunks(THREAD_BYTES));
                parts.for_each(|(to, from)| to.copy_from_slice(from));
            }
            let (target, stream) = (to + index * SLOT_BYTES, self.context.stream);
            // SAFETY: the slot is left alone until its event has passed.
            self.context.call(|| unsafe { result::memcpy_htod_async(target.0, pinned, stream) })?;
            self.consumed[slot].record()?;
        }
        Ok(())
    }
}
