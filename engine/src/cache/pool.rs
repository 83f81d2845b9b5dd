//! Reference counts of KV pages.

#[derive(Clone, Copy)]
pub enum Holder {
    /// Its pages cannot be taken.
    Sequence,
    Checkpoint,
}

pub struct Pool {
    /// For each page, a count for each kind of holder.
    holders: Vec<[u32; 2]>,
    /// The page freed last is used next, so that host memory is touched no further than needed.
    free: Vec<u32>,
    active: usize,
}

impl Pool {
    pub fn new(pages: usize) -> Self {
        Self { holders: vec![[0; 2]; pages], free: (0..pages as u32).rev().collect(), active: 0 }
    }

    pub fn active(&self) -> usize {
        self.active
    }

    pub fn cached(&self) -> usize {
        self.obtainable() - self.free.len()
    }

    /// Pages that are free, or would be if checkpoints were evicted.
    pub fn obtainable(&self) -> usize {
        self.holders.len() - self.active
    }

    pub fn is_active(&self, page: u32) -> bool {
        self.holders[page as usize][Holder::Sequence as usize] > 0
    }

    /// Whether a single checkpoint is all that holds it.
    pub fn is_exclusive(&self, page: u32) -> bool {
        self.holders[page as usize] == [0, 1]
    }

    /// A free page, now held by a sequence.
    pub fn take(&mut self) -> Option<u32> {
        self.free.pop().inspect(|&page| self.hold(&[page], Holder::Sequence))
    }

    pub fn hold(&mut self, pages: &[u32], holder: Holder) {
        for &page in pages {
            self.active -= usize::from(self.is_active(page));
            self.holders[page as usize][holder as usize] += 1;
            self.active += usize::from(self.is_active(page));
        }
    }

    pub fn release(&mut self, pages: &[u32], holder: Holder) {
        for &page in pages {
            self.active -= usize::from(self.is_active(page));
            self.holders[page as usize][holder as usize] -= 1;
            self.active += usize::from(self.is_active(page));
            if self.holders[page as usize] == [0; 2] {
                self.free.push(page);
            }
        }
    }
}
