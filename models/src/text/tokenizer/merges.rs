//! Byte-pair encoding of one word. The tests hold it to the `tokenizers` library, whose own tables
//! take half a second to build for Qwen's vocabulary.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use foldhash::fast::RandomState;

pub type FastMap<K, V> = HashMap<K, V, RandomState>;

const NO_RANK: u32 = u32::MAX;
const LONG_WORD_BYTES: usize = 256;

pub struct Merges {
    /// A byte that has no token is dropped.
    pub byte_tokens: Vec<Option<u32>>,
    /// The pair with the lowest rank is joined first.
    pub ranks: FastMap<(u32, u32), u32>,
    /// The token that each rank's pair becomes.
    pub joined: Vec<u32>,
    /// Words that are one token whatever the merges would make of them.
    pub whole_words: FastMap<Box<[u8]>, u32>,
}

/// Working memory, kept from word to word.
#[derive(Default)]
pub struct Scratch {
    symbols: Vec<Symbol>,
    /// An entry is out of date if the symbol at its place now has another rank.
    queue: Queue,
}

/// Ranks and places, least first. One heap for a long word would miss the cache at every level, so
/// there the places of each rank wait in a list until that rank's turn.
#[derive(Default)]
struct Queue {
    /// The highest rank whose turn has come.
    turn: u32,
    /// The list of that rank, greatest first.
    listed: Vec<u32>,
    /// What arrived after its rank's turn had come.
    latecomers: BinaryHeap<Reverse<(u32, u32)>>,
    waiting_ranks: BinaryHeap<Reverse<u32>>,
    waiting: FastMap<u32, Vec<u32>>,
}

impl Queue {
    fn push(&mut self, rank: u32, at: u32) {
        if rank <= self.turn {
            return self.latecomers.push(Reverse((rank, at)));
        }
        let places = self.waiting.entry(rank).or_default();
        if places.is_empty() {
            self.waiting_ranks.push(Reverse(rank));
        }
        places.push(at);
    }

    fn pop(&mut self) -> Option<(u32, u32)> {
        if let Some(&Reverse(late)) = self.latecomers.peek()
            && self.listed.last().is_none_or(|&at| late < (self.turn, at))
        {
            return self.latecomers.pop().map(|_| late);
        }
        if self.listed.is_empty() {
            self.turn = self.waiting_ranks.pop()?.0;
            self.listed = self.waiting.remove(&self.turn)?;
            self.listed.sort_by_key(|&at| Reverse(at));
        }
        self.listed.pop().map(|at| (self.turn, at))
    }
}

/// The places of its neighbours are out of range at the ends of the word.
#[derive(Clone, Copy)]
struct Symbol {
    token: u32,
    before: u32,
    after: u32,
    /// Of the pair that it starts.
    rank: u32,
}

impl Merges {
    pub fn encode(&self, word: &[u8], scratch: &mut Scratch, ids: &mut Vec<u32>) {
        if let Some(&id) = self.whole_words.get(word) {
            return ids.push(id);
        }
        let tokens = word.iter().filter_map(|&byte| self.byte_tokens[usize::from(byte)]);
        let symbol = |(at, token): (u32, u32)| Symbol {
            token,
            before: at.wrapping_sub(1),
            after: at + 1,
            rank: NO_RANK,
        };
        scratch.queue.turn = if word.len() < LONG_WORD_BYTES { NO_RANK } else { 0 };
        scratch.symbols.clear();
        scratch.symbols.extend((0..).zip(tokens).map(symbol));
        (0..scratch.symbols.len() as u32).for_each(|at| self.rank_pair(at, scratch));

        while let Some((rank, at)) = scratch.queue.pop() {
            let symbols = &mut scratch.symbols;
            let left = symbols[at as usize];
            if left.rank != rank {
                continue;
            }
            let right = &mut symbols[left.after as usize];
            right.rank = NO_RANK;
            let after = right.after;
            symbols[at as usize] = Symbol { token: self.joined[rank as usize], after, ..left };
            if let Some(next) = symbols.get_mut(after as usize) {
                next.before = at;
            }
            self.rank_pair(left.before, scratch);
            self.rank_pair(at, scratch);
        }
        let symbols = &scratch.symbols;
        let remaining = std::iter::successors(symbols.first(), |symbol| symbols.get(symbol.after as usize));
        ids.extend(remaining.map(|symbol| symbol.token));
    }

    fn rank_pair(&self, at: u32, Scratch { symbols, queue }: &mut Scratch) {
        let Some(left) = symbols.get(at as usize) else { return };
        let right = symbols.get(left.after as usize);
        let rank = right.and_then(|right| self.ranks.get(&(left.token, right.token)).copied());
        symbols[at as usize].rank = rank.unwrap_or(NO_RANK);
        if let Some(rank) = rank {
            queue.push(rank, at);
        }
    }
}
