//! What has been read before: checkpoints over shared KV pages, in memory and on disk.
//!
//! A checkpoint is a token prefix, its pages and, for a stateful model, the recurrent state at its
//! end. Pages are only ever appended to, and a sequence that resumes copies the last, partly filled
//! one. So any number of sequences can branch from a checkpoint without disturbing it.

mod disk;
mod pool;

use std::rc::Rc;

use inboard_backend::{PAGE_TOKENS, Result};

pub use self::disk::Disk;
use self::pool::{Holder, Pool};
use crate::network::{Cursor, Network, Part};

/// Keeps lookups quick when states are small or absent.
const MOST_CHECKPOINTS: usize = 256;
/// A checkpoint that a later one extends serves only edits and branches, so it ages faster.
const SUPERSEDED_AGING: u64 = 4;

pub struct Cache {
    pool: Pool,
    checkpoints: Vec<Checkpoint>,
    stateful: bool,
    budget_bytes: u64,
    /// Counts uses.
    clock: u64,
    disk: Option<Disk>,
}

struct Checkpoint {
    tokens: Vec<u32>,
    pages: Vec<u32>,
    state: Rc<Vec<u8>>,
    /// It ends a part that many conversations share, so it is never superseded.
    anchor: bool,
    superseded: bool,
    used: u64,
    offered_to_disk: bool,
}

pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    // Whole pages compare as memory, which is many times faster than token by token.
    let same_pages = a.chunks_exact(PAGE_TOKENS).zip(b.chunks_exact(PAGE_TOKENS)).take_while(|(a, b)| a == b);
    let start = same_pages.count() * PAGE_TOKENS;
    start + a[start..].iter().zip(&b[start..]).take_while(|(a, b)| a == b).count()
}

impl Cache {
    pub fn new(network: &Network, budget_bytes: u64, disk: Option<Disk>) -> Self {
        let pool = Pool::new(network.plan.pages);
        Self { pool, checkpoints: Vec::new(), stateful: network.is_stateful(), budget_bytes, clock: 0, disk }
    }

    pub fn active_pages(&self) -> usize {
        self.pool.active()
    }

    pub fn cached_pages(&self) -> usize {
        self.pool.cached()
    }

    pub fn state_bytes(&self) -> u64 {
        self.checkpoints.iter().map(|checkpoint| checkpoint.state.len() as u64).sum()
    }

    /// How many of `tokens` a checkpoint spares reading.
    fn usable(&self, checkpoint: &Checkpoint, tokens: &[u32]) -> usize {
        let common = common_prefix(&checkpoint.tokens, tokens);
        if self.stateful && common < checkpoint.tokens.len() { 0 } else { common }
    }

    pub fn known(&self, tokens: &[u32]) -> usize {
        self.checkpoints.iter().map(|checkpoint| self.usable(checkpoint, tokens)).max().unwrap_or(0)
    }

    /// Places a sequence as far into `tokens` as is known, with pages for all of them. The last is
    /// always left to read, for its logits. `None` if that would not leave `spare` pages.
    pub fn resume(
        &mut self,
        network: &mut Network,
        slot: u32,
        tokens: &[u32],
        spare: usize,
    ) -> Result<Option<Cursor>> {
        let readable = &tokens[..tokens.len() - 1];
        let usable: Vec<usize> =
            self.checkpoints.iter().map(|checkpoint| self.usable(checkpoint, readable)).collect();
        let best =
            self.checkpoints.iter().zip(&usable).filter(|(_, len)| **len > 0).max_by_key(|(_, len)| **len);
        let (position, mut pages, state) = best.map_or_else(Default::default, |(checkpoint, &len)| {
            (len, checkpoint.pages[..len.div_ceil(PAGE_TOKENS)].to_vec(), checkpoint.state.clone())
        });

        self.pool.hold(&pages, Holder::Sequence);
        let whole_pages = position / PAGE_TOKENS;
        if self.pool.obtainable() < tokens.len().div_ceil(PAGE_TOKENS) - whole_pages + spare {
            self.pool.release(&pages, Holder::Sequence);
            return Ok(None);
        }
        self.clock += 1;
        for (checkpoint, len) in self.checkpoints.iter_mut().zip(usable) {
            if len > 0 && (len == position || checkpoint.anchor && len == checkpoint.tokens.len()) {
                checkpoint.used = self.clock;
                // Its file may have gone since it was saved.
                checkpoint.offered_to_disk &= !checkpoint.anchor;
            }
        }
        let partial = pages.split_off(whole_pages);
        let mut cursor = Cursor::new(slot, pages, position);
        self.reserve(&mut cursor, tokens.len());

        if let Some(disk) = &mut self.disk
            && disk.restore(network, &mut cursor, readable)?
        {
            self.checkpoint(network, &mut cursor, tokens, false)?;
        } else if position > 0 {
            partial.iter().try_for_each(|&page| network.copy_page(page, cursor.pages[whole_pages]))?;
            network.restore(Part::State(&cursor), &state)?;
        }
        self.pool.release(&partial, Holder::Sequence);
        Ok(Some(cursor))
    }

    /// Gives the sequence pages for `len` tokens, evicting if need be. False if others hold too many.
    pub fn reserve(&mut self, cursor: &mut Cursor, len: usize) -> bool {
        while cursor.pages.len() * PAGE_TOKENS < len {
            match self.pool.take() {
                Some(page) => cursor.pages.push(page),
                None if self.evict_for_pages() => {}
                None => return false,
            }
        }
        true
    }

    pub fn release(&mut self, cursor: Cursor) {
        self.pool.release(&cursor.pages, Holder::Sequence);
    }

    /// Remembers the part of `tokens` that the sequence has read.
    pub fn checkpoint(
        &mut self,
        network: &mut Network,
        cursor: &mut Cursor,
        tokens: &[u32],
        anchor: bool,
    ) -> Result<()> {
        let tokens = &tokens[..cursor.position];
        self.clock += 1;
        if let Some(same) = self.checkpoints.iter_mut().find(|checkpoint| checkpoint.tokens == tokens) {
            (same.used, same.anchor) = (self.clock, same.anchor || anchor);
            return Ok(());
        }
        let bytes = network.bytes(Part::State(cursor)) as u64;
        if tokens.is_empty() || bytes > self.budget_bytes {
            return Ok(());
        }

        for earlier in &mut self.checkpoints {
            earlier.superseded |= !earlier.anchor && tokens.starts_with(&earlier.tokens);
        }
        if !self.stateful {
            for earlier in self.checkpoints.extract_if(.., |earlier| earlier.superseded && !earlier.anchor) {
                self.pool.release(&earlier.pages, Holder::Checkpoint);
            }
        }
        while self.checkpoints.len() >= MOST_CHECKPOINTS || self.state_bytes() + bytes > self.budget_bytes {
            self.evict((0..self.checkpoints.len()).collect());
        }

        network.settle(cursor)?;
        let state = Rc::new(network.save(Part::State(cursor))?);
        let pages = cursor.pages[..tokens.len().div_ceil(PAGE_TOKENS)].to_vec();
        self.pool.hold(&pages, Holder::Checkpoint);
        let (tokens, used) = (tokens.to_vec(), self.clock);
        self.checkpoints.push(Checkpoint {
            tokens,
            pages,
            state,
            anchor,
            superseded: false,
            used,
            offered_to_disk: false,
        });
        Ok(())
    }

    /// A conversation gives up its pages from the end. Dropping an earlier checkpoint would free none,
    /// and leave nothing to resume from once the end has gone too.
    fn evict_for_pages(&mut self) -> bool {
        let mut holders: Vec<_> = self.checkpoints.iter().enumerate().collect();
        holders.retain(|(_, holder)| holder.pages.iter().rev().any(|&page| !self.pool.is_active(page)));
        let helps = |checkpoint: &Checkpoint| {
            checkpoint.pages.last().is_some_and(|&page| self.pool.is_exclusive(page))
                || !holders.iter().any(|(_, later)| later.builds_on(checkpoint))
        };
        let candidates =
            holders.iter().filter(|(_, holder)| helps(holder)).map(|&(index, _)| index).collect();
        self.evict(candidates)
    }

    /// Drops the stalest of these checkpoints. False if there is none.
    fn evict(&mut self, candidates: Vec<usize>) -> bool {
        let age = |checkpoint: &Checkpoint| {
            let age = self.clock - checkpoint.used;
            match checkpoint {
                Checkpoint { anchor: true, .. } => age / SUPERSEDED_AGING,
                Checkpoint { superseded: true, .. } => age * SUPERSEDED_AGING,
                _ => age,
            }
        };
        let Some(stalest) = candidates.into_iter().max_by_key(|&index| age(&self.checkpoints[index])) else {
            return false;
        };
        self.pool.release(&self.checkpoints.swap_remove(stalest).pages, Holder::Checkpoint);
        true
    }

    pub fn has_unsaved(&self) -> bool {
        self.disk.is_some() && self.checkpoints.iter().any(Checkpoint::is_unsaved)
    }

    /// Writes anchors and the ends of conversations to disk, oldest first, until `interrupted`.
    pub fn save(&mut self, network: &mut Network, interrupted: &dyn Fn() -> bool) -> Result<()> {
        let Some(disk) = &mut self.disk else { return Ok(()) };
        self.checkpoints.sort_by_key(|checkpoint| (checkpoint.anchor, checkpoint.used));
        for checkpoint in self.checkpoints.iter_mut().filter(|checkpoint| checkpoint.is_unsaved()) {
            disk.save(network, checkpoint, interrupted)?;
            if interrupted() {
                break;
            }
            checkpoint.offered_to_disk = true;
        }
        Ok(())
    }
}

impl Checkpoint {
    /// Whether it is longer, and shares all of `earlier`'s whole pages.
    fn builds_on(&self, earlier: &Self) -> bool {
        let last_whole = (earlier.tokens.len() / PAGE_TOKENS).checked_sub(1);
        self.tokens.len() > earlier.tokens.len()
            && last_whole.is_some_and(|page| self.pages[page] == earlier.pages[page])
    }

    fn is_unsaved(&self) -> bool {
        !self.offered_to_disk && (self.anchor || !self.superseded)
    }
}
