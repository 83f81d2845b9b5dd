//! Byte-pair encoding of one word. The tests hold it to the `tokenizers` library, whose own tables
//! take half a second to build for Qwen's vocabulary.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use foldhash::fast::RandomState;

pub type FastMap<K, V> = HashMap<K, V, RandomState>;

const NO_RANK: u32 = u32::MAX;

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
    /// Ranks and places. An entry is out of date if the symbol there now has another rank.
    queue: BinaryHeap<Reverse<(u32, u32)>>,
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
        scratch.symbols.clear();
        scratch.symbols.extend((0..).zip(tokens).map(symbol));
        (0..scratch.symbols.len() as u32).for_each(|at| self.rank_pair(at, scratch));

        while let Some(Reverse((rank, at))) = scratch.queue.pop() {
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
        queue.extend(rank.map(|rank| Reverse((rank, at))));
    }
}
