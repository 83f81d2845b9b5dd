//! How a prefill's matmul is cut into blocks. The cut changes no bits, since no sum crosses blocks.

use super::matmul::Matmul;
use crate::driver::Card;
use crate::ptx;
use crate::tuning::Variant;

/// A kernel, and the rows of the batch that one of its blocks takes.
type Kernel = (&'static str, u32);

const WARP_KERNELS: [Kernel; 3] =
    [("tiled_matmul_32", 32), ("tiled_matmul_64", 64), ("tiled_matmul_128", 128)];
const WARPGROUP_KERNELS: [Kernel; 5] = [
    ("warpgroup_matmul_32", 32),
    ("warpgroup_matmul_64", 64),
    ("warpgroup_matmul_96", 96),
    ("warpgroup_matmul_128", 128),
    ("warpgroup_matmul_160", LARGEST_TILE),
];
pub const LARGEST_TILE: u32 = 160;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tile {
    pub kernel: &'static str,
    pub rows: u32,
    pub warps: u32,
}

/// Each bounds the blocks of a matmul. The first is the choice without a sweep.
pub fn variants(card: &Card) -> Vec<Variant> {
    let bounds: &[_] = match card.capability {
        ptx::WARPGROUPS => &[(8, LARGEST_TILE), (4, 128)],
        _ => &[(8, 128), (4, 128), (8, 64), (4, 64)],
    };
    bounds.iter().map(|&(warps, size)| Variant { warps, size }).collect()
}

impl Tile {
    pub fn choose(card: &Card, matmul: &Matmul, rows: u32, variant: Variant) -> Self {
        let warpgroups = card.capability == ptx::WARPGROUPS;
        let kernels: &[Kernel] = if warpgroups { &WARPGROUP_KERNELS } else { &WARP_KERNELS };
        let sized = |&(kernel, rows): &Kernel, warps| Self { kernel, rows, warps };
        let allowed = &kernels[..kernels.partition_point(|&(_, tile)| tile <= variant.size)];
        let fitting = allowed.partition_point(|&(_, tile)| tile < rows).min(allowed.len() - 1);
        let largest = sized(&allowed[fitting], variant.warps);
        // Small matmuls keep theirs, so that the self-test runs the tiles that real models use.
        if matmul.is_small() {
            return largest;
        }
        let blocks = |tile: &Self| rows.div_ceil(tile.rows) * matmul.blocks(tile.warps);
        let narrow = allowed[..=fitting].iter().rev().map(|kernel| sized(kernel, 4));
        if warpgroups {
            let wide = allowed[..=fitting].iter().rev().map(|kernel| sized(kernel, variant.warps));
            let time = |tile: &Self| tile.warpgroup_time(blocks(tile).div_ceil(card.processors));
            return wide.chain(narrow).min_by_key(time).unwrap_or(largest);
        }
        // The variant suits a full chunk. A smaller one gets smaller blocks, until they occupy the card.
        let occupies = |tile: &Self| 4 * blocks(tile) >= 3 * card.processors;
        [largest].into_iter().chain(narrow).find(occupies).unwrap_or(sized(&allowed[0], 4))
    }

    /// An estimate of what a processor takes for `blocks` of these, in the time of one row.
    fn warpgroup_time(&self, blocks: u32) -> u32 {
        const STARTING_AND_ENDING: u32 = 24;
        /// A group of four warps that is a block by itself shares its inputs with no other.
        const OWN_INPUTS: u32 = 8;
        /// With no second group, the tensor cores idle while the weights are expanded.
        const RUNNING_ALONE: u32 = 48;
        let groups = blocks * self.warps / 4;
        let unshared = if self.warps == 4 { groups * OWN_INPUTS } else { 0 };
        groups * (self.rows + STARTING_AND_ENDING) + unshared + groups % 2 * RUNNING_ALONE
    }
}
