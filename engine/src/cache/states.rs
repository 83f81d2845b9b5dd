//! Where the recurrent states of checkpoints are kept.
//!
//! Crossing to the host takes longer than a step, and a turn would wait for it three times. So the
//! latest states are parked in slots that no sequence uses, and fetched when the engine is idle or
//! the slot is needed.

use std::rc::Rc;

use inboard_backend::{MAX_SPANS, Result};

use super::Cache;
use crate::network::{Cursor, Network, Part};

/// Two turns' worth. A slot that is never used takes no host memory.
const MOST_PARKED: usize = 4;

#[derive(Clone)]
pub enum State {
    Parked(u32),
    /// With the slot that still has it too.
    Fetched(Rc<Vec<u8>>, Option<u32>),
}

impl State {
    fn slot(&self) -> Option<u32> {
        match *self {
            Self::Parked(slot) => Some(slot),
            Self::Fetched(_, slot) => slot,
        }
    }

    pub fn fetch(&mut self, network: &mut Network) -> Result<Rc<Vec<u8>>> {
        let bytes = match self {
            Self::Parked(slot) => Rc::new(network.save(Part::State(&Cursor::of_slot(*slot)))?),
            Self::Fetched(bytes, _) => bytes.clone(),
        };
        *self = Self::Fetched(bytes.clone(), self.slot());
        Ok(bytes)
    }

    pub fn restore(&self, network: &mut Network, cursor: &Cursor) -> Result<()> {
        match self {
            Self::Parked(slot) | Self::Fetched(_, Some(slot)) => {
                network.copy(Part::State(&Cursor::of_slot(*slot)), Part::State(cursor))
            }
            Self::Fetched(bytes, None) => network.restore(Part::State(cursor), bytes),
        }
    }
}

impl Cache {
    pub fn has_parked(&self) -> bool {
        self.checkpoints.iter().any(|checkpoint| matches!(checkpoint.state, State::Parked(_)))
    }

    /// Fetches one state, so that a request need not wait for more.
    pub fn fetch_parked(&mut self, network: &mut Network) -> Result<()> {
        let parked =
            self.checkpoints.iter_mut().filter(|checkpoint| matches!(checkpoint.state, State::Parked(_)));
        let stalest = parked.min_by_key(|checkpoint| checkpoint.used);
        stalest.map_or(Ok(()), |checkpoint| checkpoint.state.fetch(network).map(drop))
    }

    /// The state of a settled sequence, for a checkpoint.
    pub(super) fn keep_state(&mut self, network: &mut Network, cursor: &Cursor) -> Result<State> {
        let slot = if self.state_size > 0 { self.vacant_slot(network, MOST_PARKED - 1)? } else { None };
        Ok(match slot {
            Some(slot) => {
                network.copy(Part::State(cursor), Part::State(&Cursor::of_slot(slot)))?;
                State::Parked(slot)
            }
            None => State::Fetched(Rc::new(network.save(Part::State(cursor))?), None),
        })
    }

    /// A slot that nothing uses, with at most `most_parked` states left in the others. `None` if
    /// sequences have them all.
    pub(super) fn vacant_slot(&mut self, network: &mut Network, most_parked: usize) -> Result<Option<u32>> {
        let parked: Vec<u32> =
            self.checkpoints.iter().filter_map(|checkpoint| checkpoint.state.slot()).collect();
        let vacant =
            (0..MAX_SPANS as u32).find(|slot| !self.running[*slot as usize] && !parked.contains(slot));
        if vacant.is_some() && parked.len() <= most_parked {
            return Ok(vacant);
        }
        let holders = self.checkpoints.iter_mut().filter(|checkpoint| checkpoint.state.slot().is_some());
        let Some(stalest) = holders.min_by_key(|checkpoint| checkpoint.used) else { return Ok(None) };
        let slot = stalest.state.slot();
        stalest.state = State::Fetched(stalest.state.fetch(network)?, None);
        Ok(slot)
    }
}
