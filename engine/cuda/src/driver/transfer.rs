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
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A ring of pinned buffers. Each is reused only once the device has finished with it.
pub struct Transfers {
    context: Rc<Context>,
    memory: NonNull<u8>,
    finished: Vec<Event>,
    next: usize,
}

impl Transfers {
    pub fn new(context: &Rc<Context>) -> Result<Self> {
        // SAFETY: the memory is only ever written before it is read. The context frees it.
        let memory = context.call(|| unsafe { result::malloc_host(SLOTS * SLOT_BYTES, 0) })?;
        let memory = NonNull::new(memory.cast()).ok_or_else(|| context.failure("no pinned memory".into()))?;
        let finished = (0..SLOTS).map(|_| Event::new(context)).collect::<Result<_>>()?;
        Ok(Self { context: Rc::clone(context), memory, finished, next: 0 })
    }

    pub fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        for (index, piece) in bytes.chunks(SLOT_BYTES).enumerate() {
            let slot = self.next;
            self.next = (slot + 1) % SLOTS;
            self.finished[slot].wait()?;
            // SAFETY: the slot lies within the allocation, and the device has finished with it.
            let pinned = unsafe { std::slice::from_raw_parts_mut(self.slot(slot), piece.len()) };
            copy(pinned, piece);
            let (target, stream) = (to + index * SLOT_BYTES, self.context.stream);
            // SAFETY: the slot is left alone until its event has passed.
            self.context.call(|| unsafe { result::memcpy_htod_async(target.0, pinned, stream) })?;
            self.finished[slot].record()?;
        }
        Ok(())
    }

    /// Fills `out` from the sources, end to end, and waits for everything before it.
    pub fn download(&mut self, sources: &[(Address, usize)], out: &mut [u8]) -> Result<()> {
        if sources.iter().map(|(_, len)| len).sum::<usize>() != out.len() {
            return Err(BackendError::Unsupported("the regions and their bytes differ in length".into()));
        }
        let mut sources = Sources { rest: sources, from: Address::default(), left: 0 };
        // The device fills the later slots while the host empties the earlier ones.
        let pieces = out.len().div_ceil(SLOT_BYTES);
        (0..pieces.min(SLOTS)).try_for_each(|slot| self.start_download(&mut sources, slot))?;
        map_pages(out);
        for (index, piece) in out.chunks_mut(SLOT_BYTES).enumerate() {
            let slot = index % SLOTS;
            self.finished[slot].wait()?;
            // SAFETY: the device has just written these bytes, and leaves them alone until the call below.
            copy(piece, unsafe { std::slice::from_raw_parts(self.slot(slot), piece.len()) });
            if index + SLOTS < pieces {
                self.start_download(&mut sources, slot)?;
            }
        }
        if out.is_empty() { self.context.finish() } else { Ok(()) }
    }

    fn start_download(&self, sources: &mut Sources<'_>, slot: usize) -> Result<()> {
        let mut filled = 0;
        while let Some((from, bytes)) = sources.take(SLOT_BYTES - filled) {
            // SAFETY: the target lies within the slot, and the stream runs earlier uploads from it first.
            self.context.call(|| unsafe {
                let to = self.slot(slot).add(filled).cast();
                sys::cuMemcpyDtoHAsync_v2(to, from.0, bytes, self.context.stream).result()
            })?;
            filled += bytes;
        }
        self.finished[slot].record()
    }

    fn slot(&self, slot: usize) -> *mut u8 {
        self.memory.as_ptr().wrapping_add(slot * SLOT_BYTES)
    }
}

/// What a download has still to read.
struct Sources<'a> {
    rest: &'a [(Address, usize)],
    from: Address,
    left: usize,
}

impl Sources<'_> {
    /// The next stretch of at most `most` bytes.
    fn take(&mut self, most: usize) -> Option<(Address, usize)> {
        while self.left == 0 {
            (self.from, self.left) = *self.rest.split_off_first()?;
        }
        let (from, len) = (self.from, self.left.min(most));
        (self.from, self.left) = (from + len, self.left - len);
        (len > 0).then_some((from, len))
    }
}

/// A checkpoint goes to fresh memory, whose page faults would take several times as long as the copy. Huge
/// pages make them few, and all threads take them at once.
fn map_pages(out: &mut [u8]) {
    if out.len() <= SLOT_BYTES {
        return;
    }
    let start = out.as_ptr().align_offset(HUGE_PAGE_BYTES);
    let aligned = &mut out[start..];
    let len = aligned.len() / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    // SAFETY: the advice changes no contents, and covers only memory that we hold. A refusal costs only time.
    unsafe { libc::madvise(aligned.as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE) };
    aligned.par_chunks_mut(HUGE_PAGE_BYTES).for_each(|page| page[0] = 0);
}

fn copy(to: &mut [u8], from: &[u8]) {
    if from.len() <= THREAD_BYTES {
        return to.copy_from_slice(from);
    }
    let parts = to.par_chunks_mut(THREAD_BYTES).zip(from.par_chunks(THREAD_BYTES));
    parts.for_each(|(to, from)| to.copy_from_slice(from));
}
