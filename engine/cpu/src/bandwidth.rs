//! How fast the threads can read memory, which bounds decoding.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::time::Instant;

use inboard_backend::Result;

use crate::memory::{CACHE_LINE, Rows};
use crate::pool::{Pool, Tasks};
use crate::simd::prefetch_ahead;

const PIECE: usize = 1 << 20;
const PASSES: usize = 15;

/// In bytes a second. Like a step's time, it is a median.
pub fn measure(pool: &mut Pool, most_bytes: usize) -> Result<f64> {
    // Far more than any cache, which grows with the number of cores.
    let pieces = (32 * pool.threads()).clamp(512, 4096).min(most_bytes / PIECE).max(1);
    let memory = Rows::<u8>::huge(pieces, PIECE)?;
    pool.run([Tasks::Even(pieces)], &|_, pieces, _| {
        // SAFETY: the pieces are this task's.
        unsafe { memory.part_mut(pieces.start, 0, pieces.len() * PIECE) }.fill(1);
    })?;
    let mut seconds = [0.0; PASSES];
    for seconds in &mut seconds {
        let start = Instant::now();
        pool.run([Tasks::Even(pieces)], &|_, pieces, _| {
            black_box(read(memory.part(pieces.start, 0, pieces.len() * PIECE)));
        })?;
        *seconds = start.elapsed().as_secs_f64();
    }
    seconds.sort_by(f64::total_cmp);
    Ok((pieces * PIECE) as f64 / seconds[PASSES / 2])
}

/// The xor of all words. Reading whole lines, one from each of several runs in turn, is the fastest way
/// that we know: touching one byte of several lines at a time can be a fifth slower than decoding itself.
fn read(bytes: &[u8]) -> u64 {
    const RUNS: usize = 7;
    let lines = bytes.as_chunks::<CACHE_LINE>().0;
    let (mut sums, run) = ([0; CACHE_LINE / 8], lines.len().div_ceil(RUNS));
    for at in 0..run {
        for line in (0..RUNS).filter_map(|index| lines.get(index * run + at)) {
            prefetch_ahead::<RUNS>(line, CACHE_LINE);
            for (sum, word) in sums.iter_mut().zip(line.as_chunks().0) {
                *sum ^= u64::from_le_bytes(*word);
            }
        }
    }
    sums.into_iter().fold(0, |all, sum| all ^ sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_is_read_once() {
        let mut bytes = vec![0; 64 * CACHE_LINE];
        for word in (0..bytes.len()).step_by(8) {
            bytes[word] = 1;
            assert_eq!(read(&bytes), 1, "byte {word}");
            bytes[word] = 0;
        }
    }
}
