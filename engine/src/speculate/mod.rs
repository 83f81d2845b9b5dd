//! Guessing several tokens a step. A guess only decides which rows are computed: every token is
//! still the one that the sampler draws, so the text is the same with or without it.

mod costs;
mod lookup;
mod trust;

use inboard_backend::{Candidates, STEP_ROWS};

pub use self::costs::{Costs, Offer};
use self::lookup::{LONGEST_MATCH, Lookup};
pub use self::trust::Trust;

const LEARNING_RATE: f64 = 0.08;
/// With more of the recent tokens outside the narrow vocabulary, as in most languages but English,
/// the head drafts from the whole one.
const MOST_FOREIGN: f64 = 0.12;

/// What a drafter proposes. Another kind of drafter is another variant.
pub enum Draft {
    /// Known on the host.
    Tokens(Vec<u32>),
    /// Made on the device during the step.
    Head,
}

/// One sequence's drafters, and how well each has been doing on it.
pub struct Drafters {
    lookup: Lookup,
    /// The chance that a match of each length goes on. It is learnt from every token, drafted or not.
    lookup_chances: [f64; 4],
    /// Without an MTP head, none.
    pub trust: Option<Trust>,
    narrow: Option<Candidates>,
    foreign_share: f64,
}

fn match_class(len: usize) -> usize {
    [3, 5, LONGEST_MATCH / 2].partition_point(|&least| least <= len)
}

fn learn(estimate: &mut f64, happened: bool, rate: f64) {
    *estimate += rate * (f64::from(happened) - *estimate);
}

impl Drafters {
    pub fn new(tokens: &[u32], has_head: bool, narrow: Option<Candidates>) -> Self {
        Self {
            lookup: Lookup::new(tokens),
            lookup_chances: [0.3, 0.5, 0.7, 0.92],
            trust: has_head.then(Trust::default),
            narrow,
            foreign_share: 0.0,
        }
    }

    pub fn suits_narrow_drafts(&self) -> bool {
        self.foreign_share <= MOST_FOREIGN
    }

    /// The drafter that promises the most, within `room` rows.
    pub fn offer(&self, tokens: &[u32], room: usize) -> (Draft, Offer) {
        let room = room.min(STEP_ROWS - 1);
        let (mut copied, mut chances) = (Vec::new(), Vec::new());
        if let Some((matched, continuation)) = self.lookup.continuation(tokens) {
            copied.extend(continuation.take(room));
            chances.extend((matched..matched + room).map(|len| self.lookup_chances[match_class(len)]));
        }
        match self.trust {
            Some(trust) if chances.first().is_none_or(|&first| first < trust.chance().min(0.85)) => {
                (Draft::Head, Offer { chances: trust.chances(room), from_head: true })
            }
            _ => (Draft::Tokens(copied), Offer { chances, from_head: false }),
        }
    }

    /// The last of `tokens` is new. `head_guess` is what the head had drafted in its place.
    pub fn observe(&mut self, tokens: &[u32], head_guess: Option<u32>) {
        let Some((&token, before)) = tokens.split_last() else { return };
        if let Some((matched, mut continuation)) = self.lookup.continuation(before) {
            learn(
                &mut self.lookup_chances[match_class(matched)],
                continuation.next() == Some(token),
                LEARNING_RATE / 2.0,
            );
        }
        self.lookup.extend(tokens);
        if let Some(trust) = &mut self.trust {
            trust.observe(head_guess.map(|guess| guess == token));
        }
        let foreign = self.narrow.is_some_and(|narrow| narrow.column(token).is_none());
        learn(&mut self.foreign_share, foreign, LEARNING_RATE / 2.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLY_TOKENS: usize = 100;
    /// The time of a step by its rows, and of a pass of the head.
    type Machine = (fn(usize) -> f64, f64);
    const GPU: Machine = (|rows| 1.0 + 0.025 * (rows - 1) as f64, 0.06);
    const CPU: Machine = (|rows| (0.3 * rows as f64).max(0.9 + 0.1 * rows as f64), 0.06);
    const SMALL_MODEL: Machine = (|rows| 0.75 + 0.25 * rows as f64, 0.16);

    /// Tokens a unit of time, where plain decoding makes one, on a simulated machine. The head's
    /// accuracy goes by the number of the reply.
    fn speed((step_time, head_share): Machine, head_accuracy: fn(usize) -> f64, copying: bool) -> f64 {
        let mut random = fastrand::Rng::with_seed(5);
        let mut text: Vec<u32> = (0..6000).map(|_| random.u32(..50_000)).collect();
        if copying {
            text.copy_within(..3000, 3000);
        }
        let (mut len, mut time) = (3000, 0.0);
        let (mut drafters, mut costs) = (Drafters::new(&text[..len], true, None), Costs::new(head_share));
        while len + STEP_ROWS < text.len() {
            let (draft, offer) = drafters.offer(&text[..len], STEP_ROWS);
            let count = costs.choose(1, std::slice::from_ref(&offer))[0];
            let passes = if offer.from_head { count } else { 0 };
            let elapsed = step_time(1 + count) + passes as f64 * head_share;
            costs.observe(1 + count, passes, elapsed);
            time += elapsed;
            for index in 0..=count {
                let guess = (index < count).then(|| match &draft {
                    Draft::Tokens(tokens) => tokens[index],
                    Draft::Head => text[len] + u32::from(random.f64() >= head_accuracy(len / REPLY_TOKENS)),
                });
                len += 1;
                drafters.observe(&text[..len], guess.filter(|_| offer.from_head));
                if len % REPLY_TOKENS == 0 {
                    drafters.trust = drafters.trust.map(Trust::for_next_request);
                }
                if guess != Some(text[len - 1]) {
                    break;
                }
            }
        }
        (len - 3000) as f64 / time
    }

    #[test]
    fn unpredictable_text_loses_at_most_three_percent() {
        for machine in [GPU, CPU, SMALL_MODEL] {
            let speed = speed(machine, |_| 0.0, false);
            assert!(speed >= 0.97, "{speed}");
        }
    }

    #[test]
    fn depth_follows_acceptance_and_cost() {
        let speeds = [
            speed(GPU, |_| 0.8, false),
            speed(CPU, |_| 0.8, false),
            speed(GPU, |_| 0.5, true),
            speed(CPU, |_| 0.5, true),
        ];
        assert!(speeds.iter().zip([2.3, 1.6, 10.0, 3.0]).all(|(speed, least)| *speed >= least), "{speeds:?}");
    }

    #[test]
    fn a_reply_that_suits_the_head_wins_it_back_after_one_that_did_not() {
        // At the full rate in every other reply, it would be 1.4.
        let speed = speed(GPU, |reply| if reply % 2 == 0 { 0.0 } else { 0.8 }, false);
        assert!(speed >= 1.25, "{speed}");
    }

    #[test]
    fn another_language_widens_the_draft_vocabulary_for_a_while() {
        let mut tokens = vec![1];
        let mut drafters = Drafters::new(&tokens, true, Some(Candidates::first(100)));
        for (token, count, narrow) in [(500, 5, false), (7, 30, true)] {
            for _ in 0..count {
                tokens.push(token);
                drafters.observe(&tokens, None);
            }
            assert_eq!(drafters.suits_narrow_drafts(), narrow);
        }
    }
}
