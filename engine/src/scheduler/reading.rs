//! Prefill: how a prompt is cut into chunks, and where it leaves checkpoints.

use std::collections::VecDeque;
use std::ops::Range;

use inboard_backend::{Result, STEP_ROWS};
use inboard_protocol::Priority;

use super::{Running, Scheduler};
use crate::cache::Restore;

/// A stop this close to the last checkpoint would cost more than reading those tokens again.
const LEAST_STOP_GAP: usize = 4;
/// When boundaries must be thinned, this many at a prompt's start and at its end are spared.
const SPARED_BOUNDARIES: (usize, usize) = (2, 4);
/// Only a step gives logits, and its pass over the weights reads this many rows for little more than one.
const LAST_STEP_ROWS: usize = 4;
/// Background work reads in chunks this much smaller, so that it gives way sooner.
const BACKGROUND_DIVISOR: usize = 8;

/// The positions within `unread` at which to stop for a checkpoint: every boundary, or if the cache
/// has no `room` for so many, that many spread over the tokens.
fn stops(breakpoints: &[usize], unread: Range<usize>, room: usize) -> VecDeque<usize> {
    let (first, last) = SPARED_BOUNDARIES;
    let crowded = breakpoints.iter().filter(|&breakpoint| unread.contains(breakpoint)).count() > room;
    let thinned_gap = if crowded { unread.len() / (room.saturating_sub(first + last) + 1) } else { 0 };
    let mut stops = VecDeque::new();
    for (index, &breakpoint) in breakpoints.iter().enumerate() {
        let spared = index < first || index + last >= breakpoints.len();
        let least_gap = LEAST_STOP_GAP.max(if spared { 0 } else { thinned_gap });
        if breakpoint < unread.end && breakpoint >= stops.back().unwrap_or(&unread.start) + least_gap {
            stops.push_back(breakpoint);
        }
    }
    stops
}

impl Running {
    /// Where the next prefill must stop, or `None` if the rest fits a step. That depends on this
    /// sequence alone, so its bits do not depend on what else is running.
    pub fn reading_until(&self) -> Option<usize> {
        let len = self.sequence.tokens.len();
        let stop = self.restore.map(|restore| restore.len).or(self.stops.front().copied());
        stop.or((len - self.cursor.position > STEP_ROWS).then(|| len - LAST_STEP_ROWS))
    }
}

impl Scheduler {
    pub(super) fn restore_piece(&mut self, index: usize, piece: Restore) -> Result<()> {
        let Running { sequence, cursor, restore, .. } = &mut self.running[index];
        *restore = self.cache.restore(&mut self.network, cursor, &sequence.tokens, piece)?;
        if restore.is_none() {
            let anchor = sequence.breakpoints.first() == Some(&cursor.position);
            self.cache.checkpoint(&mut self.network, cursor, &sequence.tokens, anchor)?;
            self.start_reading(index);
        }
        Ok(())
    }

    /// The sequence stands as far in as any cache could put it.
    pub(super) fn start_reading(&mut self, index: usize) {
        let running = &mut self.running[index];
        let Running { sequence, cursor, .. } = running;
        sequence.start(cursor.position);
        let worthwhile = match sequence.priority {
            // Background work branches off a conversation, and nothing ever continues it.
            Priority::Background => 0,
            Priority::Interactive if self.network.is_stateful() => sequence.breakpoints.len(),
            // Without state, a checkpoint serves every prefix, and only the fixed prompt needs marking.
            Priority::Interactive => sequence.breakpoints.len().min(1),
        };
        let (breakpoints, unread) =
            (&sequence.breakpoints[..worthwhile], cursor.position..sequence.tokens.len());
        running.stops = stops(breakpoints, unread, self.cache.room_for_one_prompt());
    }

    pub(super) fn read_chunk(&mut self, index: usize, until: usize) -> Result<()> {
        let Running { sequence, cursor, stops, .. } = &mut self.running[index];
        let chunk = match sequence.priority {
            Priority::Interactive => self.network.plan.prefill_rows,
            Priority::Background => (self.network.plan.prefill_rows / BACKGROUND_DIVISOR).max(STEP_ROWS),
        };
        // Even chunks, so that no short one is left over.
        let unread = until - cursor.position;
        let rows = unread.div_ceil(unread.div_ceil(chunk)).next_multiple_of(STEP_ROWS).min(chunk).min(unread);
        self.network.prefill(cursor, &sequence.tokens[cursor.position..][..rows])?;
        sequence.report_progress(cursor.position);

        // A checkpoint without state is free, and lets a waiting twin of this prompt start.
        let stopped = stops.pop_front_if(|stop| *stop == cursor.position).is_some();
        if stopped || !self.network.is_stateful() && sequence.priority == Priority::Interactive {
            let anchor = sequence.breakpoints.first() == Some(&cursor.position);
            self.cache.checkpoint(&mut self.network, cursor, &sequence.tokens, anchor)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_is_thinned_only_when_the_cache_is_short_of_room() {
        let breakpoints: Vec<usize> = (1..=20).map(|message| message * 30).collect();
        assert_eq!(stops(&breakpoints, 0..605, 20), breakpoints);
        assert_eq!(stops(&breakpoints, 0..605, 8), [30, 60, 270, 480, 510, 540, 570, 600]);
        assert_eq!(stops(&breakpoints, 0..605, 0), [30, 60, 510, 540, 570, 600]);
        assert_eq!(stops(&breakpoints, 569..605, 8), [600]);
    }
}
