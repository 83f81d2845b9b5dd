//! One step for every sequence that is past its prompt.

use std::time::Instant;

use inboard_backend::{Result, STEP_ROWS};

use super::{Ending, Running, Scheduler};
use crate::network::{Drawn, Lane, Round};
use crate::speculate::{Draft, Offer};

/// One sequence's part in a step.
struct Share {
    index: usize,
    /// Tokens of the sequence that are still unread, then those drafted on the host.
    tokens: Vec<u32>,
    unread: usize,
    head_drafts: usize,
}

impl Share {
    fn rows(&self) -> usize {
        self.tokens.len() + self.head_drafts
    }

    fn commits(&self) -> bool {
        self.rows() == self.unread
    }
}

impl Scheduler {
    /// `ready` is ascending, and each of them has a page for its last token.
    pub(super) fn decode(&mut self, ready: &[usize]) -> Result<()> {
        let shares = self.share_rows(ready);
        let lanes: Vec<Lane<'_>> = shares
            .iter()
            .map(|share| Lane {
                cursor: &self.running[share.index].cursor,
                tokens: &share.tokens,
                head_drafts: share.head_drafts,
                commit: share.commits(),
                sampler: self.running[share.index].sequence.sampling.sampler(),
            })
            .collect();
        let mut drafting = shares.iter().filter(|share| share.head_drafts > 0);
        let narrow = drafting.all(|share| self.running[share.index].sequence.suits_narrow_drafts());

        let started = Instant::now();
        let Round { rows: drawn, verdicts } = self.network.step(&lanes, narrow)?;
        let head_passes = shares.iter().map(|share| share.head_drafts).max().unwrap_or(0);
        self.costs.observe(drawn.len(), head_passes, started.elapsed().as_secs_f64());

        let (mut endings, mut first_row) = (Vec::new(), 0);
        for (share, verdict) in shares.iter().zip(verdicts) {
            let ending = self.emit(share, first_row, &drawn[first_row..][..share.rows()], verdict)?;
            endings.extend(ending.map(|ending| (share.index, ending)));
            first_row += share.rows();
        }
        endings.into_iter().rev().try_for_each(|(index, ending)| self.retire(index, Some(ending)))
    }

    /// Every sequence gets a row. The rest go to the ends of prompts, and then to drafts.
    fn share_rows(&mut self, ready: &[usize]) -> Vec<Share> {
        let mut spare = STEP_ROWS - ready.len();
        let (mut shares, mut drafts, mut offers) = (Vec::new(), Vec::new(), Vec::new());
        for &index in ready {
            let Running { sequence, cursor, .. } = &self.running[index];
            let pending = &sequence.tokens[cursor.position..];
            let (mut draft, mut offer) = (Draft::Tokens(Vec::new()), Offer::default());
            if sequence.tokens.len() > sequence.prompt_len && pending.len() == 1 {
                (draft, offer) = sequence.offer();
            }
            let unread = pending.len().min(1 + spare);
            spare -= unread - 1;
            shares.push(Share { index, tokens: pending[..unread].to_vec(), unread, head_drafts: 0 });
            drafts.push(draft);
            offers.push(offer);
        }

        let mut counts = self.costs.choose(STEP_ROWS - spare, &offers);
        spare -= counts.iter().sum::<usize>();
        for (((share, draft), offer), count) in shares.iter_mut().zip(drafts).zip(&offers).zip(&mut counts) {
            let Running { sequence, cursor, .. } = &mut self.running[share.index];
            if sequence.is_forced() {
                let more = (offer.chances.len() - *count).min(spare);
                (*count, spare) = (*count + more, spare - more);
            }
            if !self.cache.reserve(cursor, sequence.tokens.len() + *count) {
                continue;
            }
            match draft {
                Draft::Tokens(tokens) => share.tokens.extend(&tokens[..*count]),
                Draft::Head => share.head_drafts = *count,
            }
        }
        shares
    }

    /// Emits a token for each row that the device accepted, and keeps those rows. A constraint that
    /// replaces a drawn token cuts them short, and forced rows stand whatever was drawn.
    fn emit(
        &mut self,
        share: &Share,
        first_row: usize,
        drawn: &[Drawn],
        verdict: usize,
    ) -> Result<Option<Ending>> {
        let Running { sequence, cursor, .. } = &mut self.running[share.index];
        let (mut kept, mut ending) = (share.unread, None);
        if cursor.position + kept == sequence.tokens.len() {
            let guessed = !sequence.is_forced();
            let standing = if guessed { verdict } else { share.rows() };
            loop {
                let head_guess = drawn.get(kept).filter(|_| share.head_drafts > 0).map(|row| row.input);
                let token = drawn[kept - 1].next;
                ending = sequence.emit(&mut self.network, first_row + kept - 1, token, head_guess)?;
                let replaced = guessed && sequence.tokens.last() != Some(&token);
                if ending.is_some() || replaced || kept >= standing {
                    break;
                }
                kept += 1;
            }
            if guessed {
                sequence.usage.drafted_tokens += (share.rows() - share.unread) as u64;
                sequence.usage.accepted_drafts += (kept - share.unread) as u64;
            }
        }
        cursor.advance(kept, share.commits());
        Ok(ending)
    }
}
