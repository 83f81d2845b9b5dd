//! Prefill: how a prompt is cut into chunks, and where it leaves checkpoints.

use std::collections::VecDeque;

use inboard_backend::{Result, STEP_ROWS};
use inboard_protocol::Priority;

use super::{Running, Scheduler};

/// A stop this close to the last checkpoint would cost more than reading those tokens again.
const LEAST_STOP_GAP: usize = 4;
/// This many of a prompt's last boundaries always get a checkpoint. Earlier ones are thinned.
const RECENT_BOUNDARIES: usize = 4;
/// Background work reads in chunks this much smaller, so that it gives way sooner.
const BACKGROUND_DIVISOR: usize = 8;

/// The positions after `position` at which to stop for a checkpoint. Each stop splits a chunk and
/// copies the state, so a long unread history gets about one stop a chunk.
pub fn stops(
    breakpoints: &[usize],
    position: usize,
    len: usize,
    chunk: usize,
    stateful: bool,
) -> VecDeque<usize> {
    let mut stops = VecDeque::new();
    // Without state, a checkpoint serves every prefix, and only the first boundary is worth marking.
    let count = if stateful { breakpoints.len() } else { 1 };
    for (index, &breakpoint) in breakpoints.iter().enumerate().take(count) {
        let wanted = index < 2 || index + RECENT_BOUNDARIES >= breakpoints.len();
        let least_gap = if wanted { LEAST_STOP_GAP } else { chunk };
        if breakpoint < len && breakpoint >= stops.back().unwrap_or(&position) + least_gap {
            stops.push_back(breakpoint);
        }
    }
    stops
}

impl Running {
    /// Where the next prefill must stop, or `None` if the rest fits a step. That depends on this
    /// sequence alone, so its bits do not depend on what else is running.
    pub fn reading_until(&self) -> Option<usize> {
        let last = self.sequence.tokens.len() - 1;
        // A step would count the prompt's rows as repetitions.
        let step_rows = if self.sequence.sampling.penalises() { 1 } else { STEP_ROWS };
        self.stops.front().copied().or((last - self.cursor.position >= step_rows).then_some(last))
    }
}

impl Scheduler {
    pub(super) fn read_chunk(&mut self, index: usize, until: usize) -> Result<()> {
        let Running { sequence, cursor, stops, last_read } = &mut self.running[index];
        let chunk = match sequence.priority {
            Priority::Interactive => self.network.plan.prefill_rows,
            Priority::Background => (self.network.plan.prefill_rows / BACKGROUND_DIVISOR).max(STEP_ROWS),
        };
        // Even chunks, so that no short one is left over.
        let unread = until - cursor.position;
        let rows = unread.div_ceil(unread.div_ceil(chunk)).next_multiple_of(STEP_ROWS).min(chunk).min(unread);
        self.network.prefill(cursor, &sequence.tokens[cursor.position..][..rows])?;
        *last_read = Some(std::time::Instant::now());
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
    fn a_long_history_is_thinned_but_its_start_and_end_are_not() {
        let breakpoints: Vec<usize> = (1..=20).map(|message| message * 30).collect();
        assert_eq!(stops(&breakpoints, 0, 605, 200, true), [30, 60, 270, 480, 510, 540, 570, 600]);
        assert_eq!(stops(&breakpoints, 569, 605, 200, true), [600]);
        assert_eq!(stops(&breakpoints, 0, 605, 200, false), [30]);
    }
}
