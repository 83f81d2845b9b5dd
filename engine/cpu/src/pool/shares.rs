//! Handing out a stage's tasks.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Debug, Clone, Copy)]
pub enum Tasks {
    /// Of equal cost. Each thread works through a share of neighbours, so that its reads run on without a
    /// break, and then takes from the ends of the others' shares.
    Even(usize),
    /// Taken one at a time, in order.
    Uneven(usize),
}

impl Tasks {
    pub fn count(self) -> usize {
        let (Self::Even(count) | Self::Uneven(count)) = self;
        count
    }
}

const FIELD_BITS: u32 = 21;
/// More stages than this, or tasks in one, cannot be counted.
pub const LIMIT: usize = (1 << FIELD_BITS) - 1;

/// The stage that was last taken from, counted from one, and the range of its tasks that is left.
/// For a later stage the share is still whole, so nobody has to refill it in between.
#[derive(Default)]
#[repr(align(128))]
struct Share(AtomicU64);

/// One for each thread.
#[derive(Default)]
pub struct Shares(Vec<Share>);

impl Shares {
    pub fn new(threads: usize) -> Self {
        Self((0..threads).map(|_| Share::default()).collect())
    }

    pub fn threads(&self) -> usize {
        self.0.len()
    }

    pub fn reset(&self) {
        self.0.iter().for_each(|share| share.0.store(0, Relaxed));
    }

    /// Some tasks that nobody else gets, or `None` once all have been taken.
    pub fn take(&self, stage: usize, tasks: Tasks, thread: usize) -> Option<Range<usize>> {
        match tasks {
            Tasks::Uneven(count) => self.0[0].take(stage, 0..count, |left| left.start + 1, true),
            Tasks::Even(count) => {
                let owners = self.threads().min(count);
                (0..owners).map(|step| (thread + step) % owners).find_map(|owner| {
                    let whole = owner * count / owners..(owner + 1) * count / owners;
                    let share = &self.0[owner];
                    if owner == thread {
                        share.take(stage, whole, |left| left.start + left.len().div_ceil(4), true)
                    } else {
                        share.take(stage, whole, |left| left.end - left.len().div_ceil(3), false)
                    }
                })
            }
        }
    }
}

impl Share {
    /// Cuts what is left in two, and takes the front or the back.
    fn take(
        &self,
        stage: usize,
        whole: Range<usize>,
        cut: fn(&Range<usize>) -> usize,
        front: bool,
    ) -> Option<Range<usize>> {
        let mut taken = 0..0;
        let update = |bits: u64| {
            let [last_stage, start, end] =
                [0, 1, 2].map(|field| (bits >> (field * FIELD_BITS)) as usize & LIMIT);
            let left = if last_stage <= stage { whole.clone() } else { start..end };
            if last_stage > stage + 1 || left.is_empty() {
                return None;
            }
            let (before, after) = (left.start..cut(&left), cut(&left)..left.end);
            let kept;
            (taken, kept) = if front { (before, after) } else { (after, before) };
            Some(
                [kept.end, kept.start, stage + 1]
                    .into_iter()
                    .fold(0, |bits, field| bits << FIELD_BITS | field as u64),
            )
        };
        self.0.fetch_update(Relaxed, Relaxed, update).ok().map(|_| taken)
    }
}
