//! An open card: its context, its kernels, and an account of its memory.

use std::rc::Rc;

use inboard_backend::{BackendError, Result};

use crate::driver::{self, Address, Card, Context, Event, Transfers};
use crate::kernels::{Kernels, Launch};

/// The driver rounds larger allocations up to whole pages of this size.
const PAGE_BYTES: u64 = 2 << 20;
/// What Windows may want for its own windows later on.
const WSL_MARGIN: u64 = 512 << 20;

pub struct Device {
    pub card: Card,
    pub context: Rc<Context>,
    pub kernels: Kernels,
    transfers: Transfers,
    /// What we may still allocate. Under WSL2 the driver would go on into system memory, at a
    /// twentieth of the speed, instead of failing.
    budget: u64,
    marks: Vec<Event>,
}

/// The memory that an allocation really takes.
pub fn footprint(bytes: usize) -> u64 {
    let bytes = bytes as u64;
    bytes.next_multiple_of(if bytes > PAGE_BYTES / 2 { PAGE_BYTES } else { 512 })
}

pub fn available_bytes(context: &Context) -> Result<u64> {
    Ok(context.free_bytes()?.saturating_sub(if driver::is_wsl() { WSL_MARGIN } else { 0 }))
}

impl Device {
    pub fn open(card: Card) -> Result<Self> {
        let context = Rc::new(Context::new(&card)?);
        let (kernels, transfers) = (Kernels::load(&context, &card)?, Transfers::new(&context)?);
        Ok(Self { budget: available_bytes(&context)?, card, context, kernels, transfers, marks: Vec::new() })
    }

    pub fn free_bytes(&self) -> Result<u64> {
        Ok(self.budget.min(self.context.free_bytes()?))
    }

    /// Its contents are arbitrary.
    pub fn allocate(&mut self, bytes: usize) -> Result<Address> {
        let full = || BackendError::OutOfMemory { device: self.context.name.clone(), bytes: bytes as u64 };
        let left = self.budget.checked_sub(footprint(bytes)).ok_or_else(full)?;
        let address = self.context.allocate(bytes.max(1))?.ok_or_else(full)?;
        self.budget = left;
        Ok(address)
    }

    pub fn allocate_zeroed(&mut self, bytes: usize) -> Result<Address> {
        let address = self.allocate(bytes)?;
        self.context.zero(address, bytes).map(|()| address)
    }

    pub fn allocate_with(&mut self, bytes: &[u8]) -> Result<Address> {
        let address = self.allocate(bytes.len())?;
        self.upload(address, bytes).map(|()| address)
    }

    pub fn free(&mut self, address: Address, bytes: usize) -> Result<()> {
        self.budget += footprint(bytes);
        self.context.free(address)
    }

    pub fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        self.transfers.upload(to, bytes)
    }

    pub fn download(&mut self, sources: &[(Address, usize)], out: &mut [u8]) -> Result<()> {
        self.transfers.download(sources, out)
    }

    /// Runs the groups of launches one after another, and gives the seconds that each took.
    pub fn time(&mut self, groups: &[&[Launch]]) -> Result<Vec<f64>> {
        while self.marks.len() <= groups.len() {
            self.marks.push(Event::new(&self.context)?);
        }
        self.marks[0].record()?;
        for (launches, end) in groups.iter().zip(&self.marks[1..]) {
            self.kernels.enqueue(launches, true)?;
            end.record()?;
        }
        self.marks.windows(2).take(groups.len()).map(|marks| marks[1].seconds_since(&marks[0])).collect()
    }

    /// Far more than the L2 cache holds, if there is room.
    pub fn uncached_bytes(&self) -> Result<usize> {
        Ok((32 * self.card.l2_bytes).min(self.free_bytes()? / 4 * 3) as usize / 512 * 512)
    }

    /// Bytes read in a second.
    pub fn bandwidth(&mut self) -> Result<f64> {
        const THREADS: u32 = 512;
        let bytes = self.uncached_bytes()?;
        let memory = self.allocate(bytes)?;
        let read = Launch::new("read_memory", [self.card.processors * 8], THREADS);
        let read = [read.with(memory).with((bytes / 16) as u32).with(memory)];
        let seconds = self.time(&[&read[..]; 8]);
        self.free(memory, bytes)?;
        Ok(bytes as f64 / seconds?.into_iter().fold(f64::INFINITY, f64::min))
    }
}
