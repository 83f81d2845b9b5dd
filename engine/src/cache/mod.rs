//! What has been read before: checkpoints over shared KV pages, in memory and on disk.
//!
//! A checkpoint is a token prefix, its pages and, for a stateful model, the recurrent state at its
//! end. Pages are only ever appended to, and a sequence that resumes copies the last, partly filled
//! one. So any number of sequences can branch from a checkpoint without disturbing it.

mod disk;
mod pool;
mod states;

use inboard_backend::{MAX_SPANS, PAGE_TOKENS, Result};

pub use self::disk::{Disk, Restore};
use self::pool::{Holder, Pool};
use self::states::State;
use crate::network::{Cursor, Network, Part};

/// Keeps lookups quick when states are small or absent.
const MOST_CHECKPOINTS: usize = 256;
/// A checkpoint that a later one extends serves only edits and branches, so it ages faster.
const SUPERSEDED_AGING: u64 = 4;

pub struct Cache {
    pool: Pool,
    checkpoints: Vec<Checkpoint>,
    /// By slot.
    running: [bool; MAX_SPANS],
    /// In bytes. Without state, a sequence can resume at any token.
    state_size: u64,
    budget_bytes: u64,
    /// Counts uses.
    clock: u64,
    disk: Option<Disk>,
}

struct Checkpoint {
    tokens: Vec<u32>,
    pages: Vec<u32>,
    state: State,
    /// It ends a part that many conversations share, so it is never superseded.
    anchor: bool,
    superseded: bool,
    /// The latest request on its line resumed here. That may have been a side question, and then
    /// this is still where the conversation goes on.
    fork: bool,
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
        Self {
            pool: Pool::new(network.plan.pages),
            checkpoints: Vec::new(),
            running: [false; MAX_SPANS],
            state_size: network.bytes(Part::State(&Cursor::of_slot(0))) as u64,
            budget_bytes,
            clock: 0,
            disk,
        }
    }

    pub fn active_pages(&self) -> usize {
        self.pool.active()
    }

    pub fn cached_pages(&self) -> usize {
        self.pool.cached()
    }

    pub fn state_bytes(&self) -> u64 {
        self.checkpoints.len() as u64 * self.state_size
    }

    /// How many checkpoints fit.
    fn capacity(&self) -> usize {
        self.budget_bytes
            .checked_div(self.state_size)
            .map_or(MOST_CHECKPOINTS, |fit| MOST_CHECKPOINTS.min(fit as usize))
    }

    /// How many checkpoints the reading of one prompt may leave, so that other conversations survive it.
    pub fn room_for_one_prompt(&self) -> usize {
        self.capacity() / 2
    }

    /// How many of `tokens` a checkpoint spares reading.
    fn usable(&self, checkpoint: &Checkpoint, tokens: &[u32]) -> usize {
        let common = common_prefix(&checkpoint.tokens, tokens);
        if self.state_size > 0 && common < checkpoint.tokens.len() { 0 } else { common }
    }

    pub fn known(&self, tokens: &[u32]) -> usize {
        self.checkpoints.iter().map(|checkpoint| self.usable(checkpoint, tokens)).max().unwrap_or(0)
    }

    /// Places a sequence as far into `tokens` as memory knows, with pages for all of them. The last is
    /// always left to read, for its logits. `None` if there is no slot, or that would not leave `spare` pages.
    pub fn resume(&mut self, network: &mut Network, tokens: &[u32], spare: usize) -> Result<Option<Cursor>> {
        let Some(slot) = self.vacant_slot(network, MAX_SPANS)? else { return Ok(None) };
        let readable = &tokens[..tokens.len() - 1];
        let usable: Vec<usize> =
            self.checkpoints.iter().map(|checkpoint| self.usable(checkpoint, readable)).collect();
        let best =
            self.checkpoints.iter().zip(&usable).filter(|(_, len)| **len > 0).max_by_key(|(_, len)| **len);
        let (position, mut pages, state) = best.map_or_else(Default::default, |(checkpoint, &len)| {
            (len, checkpoint.pages[..len.div_ceil(PAGE_TOKENS)].to_vec(), Some(checkpoint.state.clone()))
        });

        self.pool.hold(&pages, Holder::Sequence);
        let whole_pages = position / PAGE_TOKENS;
        if self.pool.obtainable() < tokens.len().div_ceil(PAGE_TOKENS) - whole_pages + spare {
            self.pool.release(&pages, Holder::Sequence);
            return Ok(None);
        }
        self.clock += 1;
        for (checkpoint, len) in self.checkpoints.iter_mut().zip(usable) {
            if len == checkpoint.tokens.len() {
                checkpoint.fork = len == position;
            }
            if len > 0 && (len == position || checkpoint.anchor && len == checkpoint.tokens.len()) {
                checkpoint.used = self.clock;
                // Its file may have gone since it was saved.
                checkpoint.offered_to_disk &= !checkpoint.anchor;
            }
        }
        let partial = pages.split_off(whole_pages);
        let mut cursor = Cursor::new(slot, pages, position);
        self.running[slot as usize] = true;
        self.reserve(&mut cursor, tokens.len());

        if let Some(state) = state {
            for &page in &partial {
                network.copy(Part::Page(page), Part::Page(cursor.pages[whole_pages]))?;
            }
            state.restore(network, &cursor)?;
        }
        self.pool.release(&partial, Holder::Sequence);
        Ok(Some(cursor))
    }

    /// What the disk can add to a sequence that has just resumed.
    pub fn on_disk(&self, network: &Network, cursor: &Cursor, tokens: &[u32]) -> Option<Restore> {
        self.disk.as_ref()?.find(network, cursor, &tokens[..tokens.len() - 1])
    }

    /// Does a piece of `restore`, and returns the rest.
    pub fn restore(
        &mut self,
        network: &mut Network,
        cursor: &mut Cursor,
        tokens: &[u32],
        restore: Restore,
    ) -> Result<Option<Restore>> {
        self.disk.as_mut().map_or(Ok(None), |disk| disk.restore(network, cursor, tokens, restore))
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
        self.running[cursor.slot as usize] = false;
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
        if tokens.is_empty() || self.capacity() == 0 {
            return Ok(());
        }

        for earlier in &mut self.checkpoints {
            earlier.superseded |= !earlier.anchor && tokens.starts_with(&earlier.tokens);
        }
        if self.state_size == 0 {
            for earlier in self.checkpoints.extract_if(.., |earlier| earlier.superseded && !earlier.anchor) {
                self.pool.release(&earlier.pages, Holder::Checkpoint);
            }
        }
        if self.checkpoints.len() >= self.capacity()
            && let Some(stalest) = self.stalest(0..self.checkpoints.len())
        {
            self.evict(stalest);
        }

        network.settle(cursor)?;
        let state = self.keep_state(network, cursor)?;
        let pages = cursor.pages[..tokens.len().div_ceil(PAGE_TOKENS)].to_vec();
        self.pool.hold(&pages, Holder::Checkpoint);
        let (tokens, used) = (tokens.to_vec(), self.clock);
        self.checkpoints.push(Checkpoint {
            tokens,
            pages,
            state,
            anchor,
            superseded: false,
            fork: false,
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
        let candidates = holders.iter().filter(|(_, holder)| helps(holder)).map(|&(index, _)| index);
        let Some(stalest) = self.stalest(candidates) else { return false };
        let Checkpoint { tokens, pages, .. } = &mut self.checkpoints[stalest];
        if self.state_size == 0 && pages.len() > 1 {
            self.pool.release(&pages.split_off(pages.len() - 1), Holder::Checkpoint);
            tokens.truncate(pages.len() * PAGE_TOKENS);
        } else {
            self.evict(stalest);
        }
        true
    }

    fn stalest(&self, candidates: impl Iterator<Item = usize>) -> Option<usize> {
        let age = |checkpoint: &Checkpoint| {
            let age = self.clock - checkpoint.used;
            match checkpoint {
                Checkpoint { anchor: true, .. } => age / SUPERSEDED_AGING,
                Checkpoint { superseded: true, fork: false, .. } => age * SUPERSEDED_AGING,
                _ => age,
            }
        };
        candidates.max_by_key(|&index| age(&self.checkpoints[index]))
    }

    fn evict(&mut self, index: usize) {
        self.pool.release(&self.checkpoints.swap_remove(index).pages, Holder::Checkpoint);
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
        !self.offered_to_disk && (self.anchor || self.fork || !self.superseded)
    }
}
