//! Notices a model that goes round in circles.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use inboard_protocol::{ToolCall, TurnError};

const WARN_AT: u32 = 3;
const STOP_AT: u32 = 5;

/// Counts the same call with the same result, also in a cycle with others. Anything new is
/// progress and starts the count again, so a test that fails alike between edits is no repeat.
#[derive(Default)]
pub(super) struct Repeats {
    seen: HashSet<u64>,
    since_progress: HashMap<u64, u32>,
    stuck_on: Option<String>,
}

impl Repeats {
    /// What to tell the model, if anything.
    pub fn observe(&mut self, call: &ToolCall, result: &str) -> Option<String> {
        let mut hasher = DefaultHasher::new();
        (&call.name, &call.arguments, result).hash(&mut hasher);
        let step = hasher.finish();
        if self.seen.insert(step) {
            self.since_progress.clear();
        }
        let count = self.since_progress.entry(step).or_default();
        *count += 1;
        if *count >= STOP_AT {
            self.stuck_on = Some(call.name.clone());
        }
        (*count >= WARN_AT).then(|| {
            format!("This call has now given the same result {count} times. Do something else, or give your answer.")
        })
    }

    pub fn check(&self) -> Result<(), TurnError> {
        self.stuck_on.as_ref().map_or(Ok(()), |tool| {
            Err(TurnError::Failed(format!(
                "stopped because the same {tool} call gave the same result {STOP_AT} times; send another prompt to go on"
            )))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many steps it takes to be stopped.
    fn stops_after(steps: impl Iterator<Item = (u32, u32)>) -> Option<usize> {
        let mut repeats = Repeats::default();
        let stopped = |(arguments, result): (u32, u32)| {
            let call = ToolCall { id: String::new(), name: "tool".into(), arguments: arguments.into() };
            repeats.observe(&call, &result.to_string());
            repeats.check().is_err()
        };
        steps.map(stopped).position(|stopped| stopped).map(|at| at + 1)
    }

    #[test]
    fn circles_stop_and_progress_does_not() {
        assert_eq!(stops_after((0..100).map(|_| (0, 0))), Some(5));
        assert_eq!(stops_after((0..100).map(|step| (step % 2, 0))), Some(10));
        assert_eq!(stops_after((0..100).map(|step| (0, step))), None);
        assert_eq!(stops_after((0..100).map(|step| (step * (step % 2), 0))), None);
    }
}
