//! DeltaNet's state, and the rule that advances it.
//!
//! The columns of a head's matrix never mix, so it is kept as strips of `[key][2 * LANES]` values. A
//! strip stays in the first-level cache while all of a batch's rows pass over it.
#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use inboard_backend::{Result, STEP_ROWS};
use inboard_models::DeltaShape;

use crate::memory::Rows;
use crate::simd::{MAX_LANES, Simd, prefetch_ahead};

pub const HEAD: usize = DeltaShape::HEAD_SIZE;
pub const TAPS: usize = DeltaShape::CONV_WIDTH;
pub const MAX_STRIP: usize = HEAD * 2 * MAX_LANES;

pub type Head = [f32; HEAD];
/// A head's last inputs, oldest first.
pub type Window = [Head; TAPS - 1];

/// What one row did to one head: `S = retained * S + key * delta^T`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Update {
    pub key: Head,
    pub delta: Head,
    pub retained: f32,
}

/// Each member has a row for every slot.
#[derive(Clone)]
pub struct State {
    pub shape: DeltaShape,
    /// Every value head's matrix, then the window of every query, key and value head.
    pub committed: Rows,
    updates: Rows<Update>,
    inputs: Rows<Head>,
}

impl State {
    pub fn new(shape: DeltaShape, slots: usize) -> Result<Self> {
        Ok(Self {
            shape,
            committed: Rows::huge(slots, shape.value_heads * HEAD * HEAD + (TAPS - 1) * shape.channels())?,
            updates: Rows::new(slots, shape.value_heads * STEP_ROWS)?,
            inputs: Rows::new(slots, shape.channels() / HEAD * STEP_ROWS)?,
        })
    }

    /// A value head's matrix and its log.
    ///
    /// # Safety
    /// Nobody else may use that head of that slot meanwhile.
    #[expect(clippy::mut_from_ref, reason = "the caller vouches for exclusive access")]
    pub unsafe fn matrix(&self, slot: u32, head: usize) -> (&mut [f32], &mut [Update]) {
        // SAFETY: the caller's promise.
        unsafe {
            (
                self.committed.part_mut(slot as usize, head * HEAD * HEAD, HEAD * HEAD),
                self.updates.part_mut(slot as usize, head * STEP_ROWS, STEP_ROWS),
            )
        }
    }

    /// The window of one head's worth of channels, and its log.
    ///
    /// # Safety
    /// Nobody else may use those channels of that slot meanwhile.
    #[expect(clippy::mut_from_ref, reason = "the caller vouches for exclusive access")]
    pub unsafe fn window(&self, slot: u32, head: usize) -> (&mut Window, &mut [Head]) {
        let (matrices, len) = (self.shape.value_heads * HEAD * HEAD, (TAPS - 1) * HEAD);
        // SAFETY: the caller's promise.
        let (window, log) = unsafe {
            (
                self.committed.part_mut(slot as usize, matrices + head * len, len),
                self.inputs.part_mut(slot as usize, head * STEP_ROWS, STEP_ROWS),
            )
        };
        (&mut bytemuck::cast_slice_mut(window)[0], log)
    }
}

#[inline(always)]
pub fn slide(window: &mut Window, inputs: &[Head]) {
    for input in inputs {
        window.copy_within(1.., 0);
        window[TAPS - 2] = *input;
    }
}

/// Two vectors of neighbouring columns.
pub type Pair<S> = [<S as Simd>::Floats; 2];

#[inline(always)]
pub fn load_pair<S: Simd>(s: S, from: &[f32]) -> Pair<S> {
    [s.load(from), s.load(&from[S::LANES..])]
}

#[inline(always)]
pub fn store_pair<S: Simd>(s: S, pair: Pair<S>, to: &mut [f32]) {
    s.store(pair[0], to);
    s.store(pair[1], &mut to[S::LANES..]);
}

/// Applies logged updates to the strip that begins at `column`.
#[inline(always)]
pub fn replay<S: Simd>(s: S, strip: &mut [f32], column: usize, updates: &[Update]) {
    for update in updates {
        advance(s, strip, update.retained, &update.key, load_pair(s, &update.delta[column..]), []);
    }
}

/// `S^T probe`, with the bits that [`advance`] would have given.
#[inline(always)]
pub fn recall<S: Simd>(s: S, strip: &[f32], probe: &Head) -> Pair<S> {
    let mut sums = [s.splat(0.0); 2];
    for (row, &x) in strip.chunks_exact(2 * S::LANES).zip(probe) {
        prefetch_ahead::<1>(row, 2 * size_of::<S::Floats>());
        let (row, x) = (load_pair(s, row), s.splat(x));
        sums = [s.mul_add(row[0], x, sums[0]), s.mul_add(row[1], x, sums[1])];
    }
    sums
}

/// Applies an update and, in the same pass, recalls each probe from the new state.
#[inline(always)]
pub fn advance<S: Simd, const PROBES: usize>(
    s: S,
    strip: &mut [f32],
    retained: f32,
    key: &Head,
    delta: Pair<S>,
    probes: [&Head; PROBES],
) -> [Pair<S>; PROBES] {
    let (width, retained) = (2 * S::LANES, s.splat(retained));
    let mut sums = [[s.splat(0.0); 2]; PROBES];
    for (i, row) in (0..HEAD).zip(strip[..HEAD * width].chunks_exact_mut(width)) {
        let (key, mut values) = (s.splat(key[i]), load_pair(s, row));
        for half in 0..2 {
            values[half] = s.mul_add(key, delta[half], s.mul(retained, values[half]));
            for probe in 0..PROBES {
                sums[probe][half] = s.mul_add(values[half], s.splat(probes[probe][i]), sums[probe][half]);
            }
        }
        store_pair(s, values, row);
    }
    sums
}
