//! Read-only file mappings.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::{Mmap, UncheckedAdvice};

/// A whole file in memory. Clones share the mapping.
#[derive(Clone)]
pub struct MappedFile(Arc<Mmap>);

impl MappedFile {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the file must not change while it is mapped. Downloads and converted models are
        // put in place by renaming and never rewritten; the same is asked of a user's own files.
        unsafe { Mmap::map(file) }.map(|map| Self(Arc::new(map)))
    }

    pub(super) fn slice(&self, range: Range<usize>) -> Option<Bytes> {
        self.get(range.clone())?;
        Some(Bytes::from_owner(self.clone()).slice(range))
    }

    /// Drops the pages under `part`, a slice of this mapping, from the process.
    pub(super) fn release(&self, part: &[u8]) {
        if part.is_empty() {
            return;
        }
        let offset = part.as_ptr().addr() - self.as_ptr().addr();
        // SAFETY: the mapping is read-only and backed by a file, so dropped pages come back unchanged.
        let advised = unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, part.len()) };
        if let Err(error) = advised {
            tracing::debug!(%error, "mapped weights stay resident");
        }
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
