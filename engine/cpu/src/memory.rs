//! Zeroed, aligned memory that the tasks of a stage divide among themselves.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use inboard_backend::{BackendError, Result};
use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::pool::{Pool, Tasks};

pub const CACHE_LINE: usize = 64;
pub const HUGE_PAGE: usize = 2 << 20;

/// Pages are committed when first touched. Clones share the values, and every access is checked
/// against the length.
#[derive(Clone)]
pub struct Memory<T> {
    map: Arc<MmapRaw>,
    /// In bytes, and a multiple of the cache line.
    offset: usize,
    len: usize,
    values: PhantomData<T>,
}

fn no_room(bytes: usize) -> BackendError {
    BackendError::OutOfMemory { device: "CPU".into(), bytes: bytes as u64 }
}

impl<T: Pod> Memory<T> {
    /// As many values as the product of `shape`.
    pub fn new(shape: &[usize]) -> Result<Self> {
        Self::map(shape, CACHE_LINE)
    }

    /// On huge pages where the kernel has them: faster to stream, but committed 2 MiB at a time.
    pub fn huge(shape: &[usize]) -> Result<Self> {
        let memory = Self::map(shape, HUGE_PAGE)?;
        // Only advice: a kernel without huge pages refuses it.
        memory.map.advise_range(Advice::HugePage, memory.offset, memory.len * size_of::<T>()).ok();
        Ok(memory)
    }

    fn map(shape: &[usize], alignment: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        let bytes = shape.iter().fold(size_of::<T>(), |bytes, &side| bytes.saturating_mul(side));
        let map =
            MmapOptions::new().len(bytes.saturating_add(alignment)).map_anon().map_err(|_| no_room(bytes))?;
        let offset = map.as_ptr().addr().wrapping_neg() % alignment;
        Ok(Self { map: Arc::new(map.into()), offset, len: bytes / size_of::<T>(), values: PhantomData })
    }

    pub fn from_slice(values: &[T]) -> Result<Self> {
        let memory = Self::new(&[values.len()])?;
        // SAFETY: nobody else has the memory yet.
        unsafe { memory.part_mut(0, values.len()) }.copy_from_slice(values);
        Ok(memory)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> Memory<u8> {
        Memory {
            map: self.map.clone(),
            offset: self.offset,
            len: self.len * size_of::<T>(),
            values: PhantomData,
        }
    }

    #[inline]
    fn pointer(&self, start: usize, len: usize) -> *mut T {
        assert!(start <= self.len && len <= self.len - start, "access outside an allocation");
        self.map.as_mut_ptr().wrapping_add(self.offset).cast::<T>().wrapping_add(start)
    }

    #[inline]
    pub fn part(&self, start: usize, len: usize) -> &[T] {
        // SAFETY: the range is inside the mapping and aligned, any bits are a `T`, and callers of
        // `part_mut` promise not to overlap with this.
        unsafe { std::slice::from_raw_parts(self.pointer(start, len), len) }
    }

    #[inline]
    pub fn all(&self) -> &[T] {
        self.part(0, self.len)
    }

    /// # Safety
    /// Nothing else may refer to these values while the result lives.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the caller vouches for exclusive access")]
    pub unsafe fn part_mut(&self, start: usize, len: usize) -> &mut [T] {
        // SAFETY: as in `part`, and the caller has the range to itself.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(start, len), len) }
    }
}

impl Memory<u8> {
    /// Has each huge page that begins in new memory committed by one thread. Threads that touch one
    /// together each clear a page for it.
    pub fn commit(&self, pool: &mut Pool) -> Result<()> {
        let first = self.all().as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        pool.run([Tasks::Even(self.len.saturating_sub(first).div_ceil(HUGE_PAGE))], &|_, pages, _| {
            for page in pages {
                let start = self.offset + first + page * HUGE_PAGE;
                // Only advice: where it is refused, pages are committed as they are written.
                self.map.advise_range(Advice::PopulateWrite, start, 1).ok();
            }
        })
    }
}

/// Rows of one width.
#[derive(Clone)]
pub struct Rows<T = f32> {
    pub memory: Memory<T>,
    pub rows: usize,
    pub width: usize,
}

impl<T: Pod> Rows<T> {
    pub fn new(rows: usize, width: usize) -> Result<Self> {
        Ok(Self { memory: Memory::new(&[rows, width])?, rows, width })
    }

    pub fn huge(rows: usize, width: usize) -> Result<Self> {
        Ok(Self { memory: Memory::huge(&[rows, width])?, rows, width })
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[T] {
        self.part(row, 0, self.width)
    }

    #[inline]
    pub fn part(&self, row: usize, column: usize, len: usize) -> &[T] {
        self.memory.part(row * self.width + column, len)
    }

    /// # Safety
    /// As for [`Memory::part_mut`].
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the caller vouches for exclusive access")]
    pub unsafe fn part_mut(&self, row: usize, column: usize, len: usize) -> &mut [T] {
        // SAFETY: the caller's promise.
        unsafe { self.memory.part_mut(row * self.width + column, len) }
    }
}

/// Lays matrices end to end, so that even small ones lie on huge pages.
#[derive(Default)]
pub struct Arena {
    unused: Option<Memory<u8>>,
}

impl Arena {
    const SLAB: usize = 256 << 20;

    pub fn take(&mut self, bytes: usize) -> Result<Memory<u8>> {
        let padded = bytes.checked_next_multiple_of(CACHE_LINE).ok_or_else(|| no_room(bytes))?;
        let slab = match self.unused.take() {
            Some(slab) if slab.len >= padded => slab,
            _ => Memory::huge(&[padded.max(Self::SLAB)]).or_else(|_| Memory::huge(&[padded]))?,
        };
        self.unused = Some(Memory { offset: slab.offset + padded, len: slab.len - padded, ..slab.clone() });
        Ok(Memory { len: bytes, ..slab })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn impossible_sizes_are_errors() {
        for shape in [[usize::MAX, 2], [1 << 40, 1 << 20]] {
            assert!(matches!(Memory::<f32>::new(&shape), Err(BackendError::OutOfMemory { .. })));
        }
    }

    #[test]
    #[should_panic = "outside an allocation"]
    fn a_neighbour_in_the_arena_is_out_of_reach() {
        Arena::default().take(100).unwrap().part(90, 11);
    }
}
