//! Continuous batching: which sequences hold the devices, and what they do next.

mod decoding;
mod reading;
mod sequence;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use inboard_backend::{PAGE_TOKENS, Result};
use inboard_protocol::{ChatError, Priority};

pub use self::sequence::{Ending, Sequence};
use crate::cache::{Cache, Restore, common_prefix};
use crate::engine::Shared;
use crate::network::{Cursor, Network};
use crate::speculate::{Costs, Trust};

pub struct Scheduler {
    network: Network,
    cache: Cache,
    costs: Costs,
    /// As the latest request left it.
    trust: Trust,
    shared: Arc<Shared>,
    /// Oldest first.
    running: Vec<Running>,
    /// Reading a chunk earns the other streams half as long again to decode.
    decode_time: Duration,
}

struct Running {
    sequence: Sequence,
    cursor: Cursor,
    /// Comes before any reading.
    restore: Option<Restore>,
    /// Where reading must pause for a checkpoint.
    stops: VecDeque<usize>,
    last_read: Option<Instant>,
}

impl Scheduler {
    pub fn new(network: Network, cache: Cache, costs: Costs, shared: Arc<Shared>) -> Self {
        Self {
            network,
            cache,
            costs,
            trust: Trust::default(),
            shared,
            running: Vec::new(),
            decode_time: Duration::ZERO,
        }
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub fn has_parked(&self) -> bool {
        self.cache.has_parked()
    }

    pub fn fetch_parked(&mut self) -> Result<()> {
        self.cache.fetch_parked(&mut self.network)
    }

    pub fn has_unsaved(&self) -> bool {
        self.cache.has_unsaved()
    }

    pub fn save(&mut self, interrupted: &dyn Fn() -> bool) -> Result<()> {
        self.cache.save(&mut self.network, interrupted)
    }

    /// Ends every running sequence, without touching the devices.
    pub fn abandon(self, error: &ChatError) {
        for running in self.running {
            running.sequence.finish(Ending::Failed(error.clone()));
        }
    }

    /// Does one step or reads one chunk.
    pub fn tick(&mut self, waiting: &mut VecDeque<Sequence>) -> Result<()> {
        waiting.retain(|sequence| !sequence.steer.cancelled());
        while let Some(index) = self.running.iter().position(|running| running.sequence.steer.cancelled()) {
            self.retire(index, None)?;
        }
        let present = waiting.iter().chain(self.running.iter().map(|running| &running.sequence));
        let served = present.map(|sequence| sequence.priority).min().unwrap_or_default();
        self.admit(waiting, served)?;
        self.make_room(waiting, served)?;
        self.publish(waiting);

        let (mut readers, mut ready) = (Vec::new(), Vec::new());
        for (index, running) in
            self.running.iter().enumerate().filter(|(_, running)| running.sequence.priority == served)
        {
            match running.reading_until() {
                Some(until) => readers.push((running.last_read, index, until)),
                None => ready.push(index),
            }
        }
        let started = Instant::now();
        match readers.into_iter().min() {
            Some((_, index, until)) if ready.is_empty() || self.decode_time.is_zero() => {
                match self.running[index].restore {
                    Some(restore) => self.restore_piece(index, restore)?,
                    None => self.read_chunk(index, until)?,
                }
                self.running[index].last_read = Some(Instant::now());
                self.decode_time = started.elapsed() / 2;
            }
            _ if !ready.is_empty() => {
                self.decode(&ready)?;
                self.decode_time = self.decode_time.saturating_sub(started.elapsed());
            }
            _ => {}
        }
        self.publish(waiting);
        Ok(())
    }

    /// Starts waiting sequences of the priority being served, in order, while there is room.
    fn admit(&mut self, waiting: &mut VecDeque<Sequence>, served: Priority) -> Result<()> {
        while let Some(next) =
            waiting.iter().position(|sequence| sequence.priority == served && !self.is_being_read(sequence))
        {
            // A page to spare for each running sequence, or admitting would soon mean preempting.
            let resumed = self.cache.resume(&mut self.network, &waiting[next].tokens, self.running.len())?;
            let Some((cursor, mut sequence)) =
                resumed.and_then(|cursor| Some((cursor, waiting.remove(next)?)))
            else {
                match self.running.iter().rposition(|running| running.sequence.priority > served) {
                    Some(background) => self.preempt(background, waiting)?,
                    None => break,
                }
                continue;
            };
            if let Some(trust) = sequence.trust() {
                *trust = self.trust.for_next_request();
            }
            let restore = self.cache.on_disk(&self.network, &cursor, &sequence.tokens);
            self.running.push(Running { sequence, cursor, restore, stops: VecDeque::new(), last_read: None });
            if restore.is_none() {
                self.start_reading(self.running.len() - 1);
            }
        }
        Ok(())
    }

    /// Whether a running sequence is about to leave a checkpoint that would spare this one some reading.
    fn is_being_read(&self, sequence: &Sequence) -> bool {
        let readable = &sequence.tokens[..sequence.tokens.len() - 1];
        let interactive =
            self.running.iter().filter(|running| running.sequence.priority == Priority::Interactive);
        let coming = interactive.filter_map(|running| {
            let ahead = running.reading_until()?;
            let common = common_prefix(&running.sequence.tokens, readable);
            if self.network.is_stateful() {
                running.stops.iter().copied().rfind(|&stop| stop <= common)
            } else {
                Some(common.min(ahead))
            }
        });
        coming.max().is_some_and(|len| len >= PAGE_TOKENS && len > self.cache.known(readable))
    }

    /// Gives each served sequence a page for its last token, at the cost of the youngest if need be.
    fn make_room(&mut self, waiting: &mut VecDeque<Sequence>, served: Priority) -> Result<()> {
        while self.running.iter_mut().any(|Running { sequence, cursor, .. }| {
            sequence.priority == served && !self.cache.reserve(cursor, sequence.tokens.len())
        }) {
            let victim = (0..self.running.len()).max_by_key(|&index| self.running[index].sequence.priority);
            self.preempt(victim.unwrap_or_default(), waiting)?;
        }
        Ok(())
    }

    /// The sequence goes back to the head of the queue, and later resumes from what the cache still has.
    fn preempt(&mut self, index: usize, waiting: &mut VecDeque<Sequence>) -> Result<()> {
        let Running { sequence, cursor, .. } = &mut self.running[index];
        self.cache.checkpoint(&mut self.network, cursor, &sequence.tokens, false)?;
        let Running { sequence, cursor, .. } = self.running.remove(index);
        self.cache.release(cursor);
        waiting.push_front(sequence);
        Ok(())
    }

    /// No ending means cancelled. The owner hears first, as keeping the state can take a while.
    fn retire(&mut self, index: usize, ending: Option<Ending>) -> Result<()> {
        let Running { mut sequence, mut cursor, .. } = self.running.remove(index);
        self.trust = sequence.trust().map_or(self.trust, |trust| *trust);
        self.shared.update(|status| {
            status.requests += 1;
            status.usage += sequence.usage;
            status.timings += sequence.timings();
        });
        let continues = sequence.priority == Priority::Interactive;
        let tokens = match ending {
            Some(ending) => sequence.finish(ending),
            None => sequence.tokens,
        };
        if continues {
            self.cache.checkpoint(&mut self.network, &mut cursor, &tokens, false)?;
        }
        self.cache.release(cursor);
        Ok(())
    }

    fn publish(&self, waiting: &VecDeque<Sequence>) {
        self.shared.update(|status| {
            (status.running, status.waiting) = (self.running.len() as u32, waiting.len() as u32);
            status.pages_active = self.cache.active_pages() as u32;
            status.pages_cached = self.cache.cached_pages() as u32;
            status.checkpoint_bytes = self.cache.state_bytes();
        });
    }
}
