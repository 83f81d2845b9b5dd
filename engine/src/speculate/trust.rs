//! How often the MTP head is right. One request hands it on to the next, because a short reply
//! cannot afford to learn it anew.

use super::{LEARNING_RATE, learn};

const PRIOR: f64 = 0.7;
/// Deeper drafts come from the head's own output, and are right a little less often.
const DECAY: f64 = 0.96;
const DEPTH: usize = 7;
/// A head that has not drafted for this many tokens gets one draft as a trial.
const REST: u32 = 64;
/// What a passed trial restores, which is enough to keep it drafting.
const AFTER_TRIAL: f64 = 0.5;

#[derive(Debug, Clone, Copy)]
pub struct Trust {
    chance: f64,
    rested: u32,
}

impl Default for Trust {
    fn default() -> Self {
        Self { chance: PRIOR, rested: 0 }
    }
}

impl Trust {
    /// Other text may suit the head better, so it starts with a trial.
    pub fn for_next_request(self) -> Self {
        Self { rested: REST, ..self }
    }

    pub fn chance(&self) -> f64 {
        self.chance
    }

    /// Of each of up to `room` drafts being accepted, if those before it are.
    pub fn chances(&self, room: usize) -> Vec<f64> {
        let chance = |depth| match depth {
            0 if self.rested >= REST => self.chance.max(PRIOR),
            _ => self.chance * DECAY.powi(depth as i32),
        };
        (0..room.min(DEPTH)).map(chance).collect()
    }

    /// For each new token: whether the head had it right, if it had drafted one.
    pub fn observe(&mut self, right: Option<bool>) {
        let Some(right) = right else { return self.rested = self.rested.saturating_add(1) };
        learn(&mut self.chance, right, LEARNING_RATE);
        if right && self.rested >= REST {
            self.chance = self.chance.max(AFTER_TRIAL);
        }
        self.rested = 0;
    }
}
