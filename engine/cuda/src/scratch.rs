//! Working memory. Programs run one at a time, so they all share it.

use inboard_backend::Result;

use crate::device::Device;
use crate::driver::Address;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Area {
    Batch,
    /// A matmul's input, and the input that it writes for the next.
    Staged,
    OtherStaged,
    RowScales,
    Queries,
    /// What passes between the kernels of one op.
    Work,
    /// Counters for `last_to_arrive`, which are zero between launches.
    Arrivals,
}

/// Bytes for each area.
pub type Sizes = [usize; Area::Arrivals as usize + 1];

#[derive(Default)]
pub struct Scratch {
    addresses: [Address; Area::Arrivals as usize + 1],
    sizes: Sizes,
}

impl Scratch {
    pub fn address(&self, area: Area) -> Address {
        self.addresses[area as usize]
    }

    pub fn bytes(&self) -> u64 {
        self.sizes.iter().sum::<usize>() as u64
    }

    pub fn holds(&self, needs: &Sizes) -> bool {
        needs.iter().zip(&self.sizes).all(|(needed, size)| needed <= size)
    }

    /// An area that grows also moves.
    pub fn grow(&mut self, device: &mut Device, needs: &Sizes) -> Result<()> {
        for (area, &needed) in needs.iter().enumerate() {
            let (address, size) = (&mut self.addresses[area], &mut self.sizes[area]);
            if needed <= *size {
                continue;
            }
            if *size > 0 {
                device.free(*address, std::mem::take(size))?;
            }
            let counts = area == Area::Arrivals as usize;
            *address = if counts { device.allocate_zeroed(needed) } else { device.allocate(needed) }?;
            *size = needed;
        }
        Ok(())
    }
}
