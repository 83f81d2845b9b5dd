//! Where the chunks of a quantized matrix lie.
//!
//! A core reads memory much faster from several places at once than from one, because each run gets a
//! hardware prefetcher of its own. So the blocks are dealt in turn into four *planes*, and the headers
//! make a fifth. Each is in the order in which the kernels read it: by band, chunk, pair of strips and block.

use super::BAND;
use super::layout::{BLOCK, CHUNK, CHUNK_BLOCKS, Layout};

pub const PLANES: usize = 4;
/// Those and the headers.
pub const RUNS: usize = PLANES + 1;
/// Keeps the planes from being a power of two apart, where they would compete for the same cache sets.
const SKEW: usize = 19 * crate::memory::CACHE_LINE;

#[derive(Debug, Clone, Copy)]
pub struct Geometry {
    pub columns: usize,
    bands: usize,
    /// One band's share of each plane of codes.
    code_bytes: usize,
    /// One band's headers.
    header_bytes: usize,
}

/// The offsets of one strip's chunk.
#[derive(Clone, Copy)]
pub struct Place {
    pub header: usize,
    /// How many it has.
    pub blocks: usize,
    first_block: usize,
    plane_bytes: usize,
}

impl Place {
    /// The block of an odd strip directly follows that of the strip before it.
    #[inline(always)]
    pub fn block(&self, block: usize, block_bytes: usize) -> usize {
        self.first_block + block % PLANES * self.plane_bytes + block / PLANES * 2 * block_bytes
    }
}

impl Geometry {
    pub fn new(layout: &Layout, rows: usize, columns: usize) -> Self {
        Self {
            columns,
            bands: rows.div_ceil(BAND),
            code_bytes: BAND * columns.div_ceil(PLANES * BLOCK) * BLOCK * layout.bits / 8,
            header_bytes: BAND * columns.div_ceil(CHUNK) * layout.header_bytes,
        }
    }

    pub fn bytes(&self) -> usize {
        PLANES * self.plane_bytes() + self.bands * self.header_bytes
    }

    #[inline(always)]
    fn plane_bytes(&self) -> usize {
        self.bands * self.code_bytes + SKEW
    }

    #[inline(always)]
    pub fn blocks(&self, chunk: usize) -> usize {
        CHUNK_BLOCKS.min(self.columns / BLOCK - chunk * CHUNK_BLOCKS)
    }

    #[inline(always)]
    pub fn place(&self, layout: &Layout, lanes: usize, band: usize, chunk: usize, strip: usize) -> Place {
        let (blocks, plane_bytes) = (self.blocks(chunk), self.plane_bytes());
        let blocks_before = chunk * BAND * (CHUNK_BLOCKS / PLANES)
            + (strip / 2 * 2 * blocks.div_ceil(PLANES) + strip % 2) * lanes;
        let headers_before = chunk * BAND + strip * lanes;
        Place {
            header: PLANES * plane_bytes + band * self.header_bytes + headers_before * layout.header_bytes,
            blocks,
            first_block: band * self.code_bytes + blocks_before * (BLOCK / 8 * layout.bits),
            plane_bytes,
        }
    }
}
