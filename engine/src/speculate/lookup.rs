//! Drafts from the context: what followed the longest earlier match of the latest tokens.

const TABLE_BITS: u32 = 16;
/// Earlier occurrences tried for each token, latest first.
const CANDIDATES: usize = 24;
/// Longer matches are no more telling.
pub const LONGEST_MATCH: usize = 24;

/// Chains together the positions that follow the same two tokens. Zero ends a chain.
pub struct Lookup {
    latest: Vec<u32>,
    earlier: Vec<u32>,
    /// Where the expected next token stands, and how many tokens before it match.
    found: Option<(usize, usize)>,
}

impl Lookup {
    pub fn new(tokens: &[u32]) -> Self {
        let mut lookup = Self { latest: vec![0; 1 << TABLE_BITS], earlier: vec![0; 2], found: None };
        lookup.extend(tokens);
        lookup
    }

    /// `tokens` is the whole sequence, of which the last few are new.
    pub fn extend(&mut self, tokens: &[u32]) {
        for end in self.earlier.len()..=tokens.len() {
            let pair = u64::from(tokens[end - 2]) << 32 | u64::from(tokens[end - 1]);
            let bucket = (pair.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TABLE_BITS)) as usize;
            self.earlier.push(std::mem::replace(&mut self.latest[bucket], end as u32));
        }
        let matching = |source: usize| {
            let pairs = tokens[..source].iter().rev().zip(tokens.iter().rev());
            pairs.take(LONGEST_MATCH).take_while(|(a, b)| a == b).count()
        };
        let chain =
            std::iter::successors(Some(tokens.len()), |&end| self.earlier.get(end).map(|&end| end as usize));
        // A copy under way keeps its source unless another matches better.
        let continued = self.found.map(|(source, _)| source + 1);
        let sources = continued.into_iter().chain(chain.skip(1).take_while(|&end| end > 0).take(CANDIDATES));
        let best =
            sources.map(|source| (source, matching(source))).min_by_key(|&(_, len)| std::cmp::Reverse(len));
        self.found = best.filter(|&(_, len)| len >= 2);
    }

    /// The length of the match, and what follows it: over and over, if it runs into the present.
    pub fn continuation<'a>(
        &self,
        tokens: &'a [u32],
    ) -> Option<(usize, impl Iterator<Item = u32> + use<'a>)> {
        self.found.map(|(source, len)| (len, tokens[source..].iter().copied().cycle()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guess(tokens: &[u32]) -> Option<(usize, Vec<u32>)> {
        Lookup::new(tokens).continuation(tokens).map(|(len, rest)| (len, rest.take(4).collect()))
    }

    #[test]
    fn the_longest_match_wins_over_the_latest() {
        assert_eq!(guess(&[1, 2, 3, 4, 5, 9, 2, 3, 7, 1, 2, 3]), Some((3, vec![4, 5, 9, 2])));
        assert_eq!(guess(&[8, 1, 2, 1, 2]), Some((2, vec![1, 2, 1, 2])));
        assert_eq!(guess(&[1, 2, 3, 2]), None);
        assert_eq!(guess(&[1]), None);
    }

    #[test]
    fn a_copy_keeps_its_source_through_a_common_pair() {
        let mut tokens = vec![5, 6, 1, 2, 7];
        tokens.extend((100..200).flat_map(|token| [1, 2, token]));
        let mut lookup = Lookup::new(&tokens);
        for token in [5, 6, 1, 2] {
            tokens.push(token);
            lookup.extend(&tokens);
        }
        assert_eq!(lookup.continuation(&tokens).and_then(|(_, mut rest)| rest.next()), Some(7));
    }
}
