//! [`Sampler`]'s rule on the host.

use crate::{Candidates, Sampler};

/// Logits are scanned in runs of this length, and most runs are dismissed by their maximum.
const RUN: usize = 64;
/// Noise lies between -2.9 and 16.7, so a token this far below the best cannot win.
const NOISE_REACH: f32 = 19.6;
/// A million tokens this far below the best add up to less than its rounding error.
const MASS_REACH: f32 = 30.0;

/// Draws the token at `position`, and leaves `logits` adjusted. `recent` are tokens that count as
/// seen besides those in the sampler's adjustments.
pub fn sample(
    logits: &mut [f32],
    candidates: Candidates,
    sampler: &Sampler<'_>,
    position: u32,
    recent: &[u32],
) -> u32 {
    let logits = &mut logits[..candidates.len as usize];
    adjust(logits, candidates, sampler, recent);
    let mut maxima: Vec<f32> = logits.chunks(RUN).map(maximum).collect();
    let best = maximum(&maxima);
    let temperature = sampler.temperature;
    let top_k = sampler.top_k as usize;

    let reach = if sampler.top_p < 1.0 { MASS_REACH } else { NOISE_REACH };
    let mut floor = best - reach * temperature;
    if (1..=maxima.len()).contains(&top_k) {
        floor = floor.max(kth_largest(&mut maxima.clone(), top_k));
    }
    let mut kept = Vec::new();
    for (run, _) in maxima.drain(..).enumerate().filter(|&(_, maximum)| maximum >= floor) {
        let columns = run * RUN..logits.len().min((run + 1) * RUN);
        kept.extend(
            columns.map(|column| (column as u32, logits[column])).filter(|&(_, logit)| logit >= floor),
        );
    }

    if temperature > 0.0 {
        kept.iter_mut().for_each(|(_, logit)| *logit = (*logit - best) / temperature);
        let cut = lowest_kept(kept.iter().map(|&(_, logit)| logit).collect(), sampler);
        kept.retain(|&(_, logit)| logit >= cut);
        for (column, logit) in &mut kept {
            *logit += sampler.noise(position, candidates.token(*column));
        }
    }
    let winner = kept.into_iter().reduce(|winner, next| if next.1 > winner.1 { next } else { winner });
    candidates.token(winner.map_or(0, |(column, _)| column))
}

fn adjust(logits: &mut [f32], candidates: Candidates, sampler: &Sampler<'_>, recent: &[u32]) {
    let mut apply = |token: u32, count: u32, bias: f32| {
        let Some(column) = candidates.column(token) else { return };
        let logit = &mut logits[column as usize];
        *logit += bias;
        let count = count + recent.iter().filter(|&&seen| seen == token).count() as u32;
        if count > 0 {
            let penalty = sampler.repetition_penalty;
            *logit = if *logit > 0.0 { *logit / penalty } else { *logit * penalty };
            *logit -= sampler.presence_penalty + count as f32 * sampler.frequency_penalty;
        }
    };
    for adjustment in sampler.adjustments {
        apply(adjustment.token, adjustment.count, adjustment.bias);
    }
    for (index, &token) in recent.iter().enumerate() {
        let listed = sampler.adjustments.binary_search_by_key(&token, |adjustment| adjustment.token).is_ok();
        if !listed && !recent[..index].contains(&token) {
            apply(token, 0, 0.0);
        }
    }
}

/// The lowest of `logits`, whose best is zero, that survives top-k, top-p and min-p.
fn lowest_kept(mut logits: Vec<f32>, sampler: &Sampler<'_>) -> f32 {
    let mut cut = -NOISE_REACH;
    if (1..logits.len()).contains(&(sampler.top_k as usize)) {
        let kth = kth_largest(&mut logits, sampler.top_k as usize);
        logits.retain(|&logit| logit >= kth);
        cut = cut.max(kth);
    }
    if sampler.top_p < 1.0 {
        let total: f64 = logits.iter().map(|logit| f64::from(logit.exp())).sum();
        let mut missing = total * f64::from(sampler.top_p);
        // Tokens below this share cannot be needed even all together, and need no sorting.
        let negligible = ((total - missing) / logits.len() as f64).ln().min(0.0) as f32;
        logits.retain(|&logit| logit >= negligible);
        logits.sort_unstable_by(|a, b| b.total_cmp(a));
        let last = logits.iter().find(|logit| {
            missing -= f64::from(logit.exp());
            missing <= 0.0
        });
        cut = cut.max(last.copied().unwrap_or(negligible));
    }
    cut.max(sampler.min_p.ln())
}

fn kth_largest(values: &mut [f32], k: usize) -> f32 {
    *values.select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1
}

/// Ignores NaN, in a form that the compiler vectorises.
fn maximum(values: &[f32]) -> f32 {
    let larger = |a: f32, b: f32| if b > a { b } else { a };
    let (groups, rest) = values.as_chunks::<8>();
    let lanes = groups.iter().fold([f32::NEG_INFINITY; 8], |lanes, group| {
        std::array::from_fn(|lane| larger(lanes[lane], group[lane]))
    });
    lanes.iter().chain(rest).copied().fold(f32::NEG_INFINITY, larger)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Adjustment;

    const PROBABILITIES: [f32; 5] = [0.1, 0.4, 0.05, 0.3, 0.15];

    fn draw(logits: &[f32], sampler: &Sampler<'_>, position: u32, recent: &[u32]) -> u32 {
        sample(&mut logits.to_vec(), Candidates::first(logits.len() as u32), sampler, position, recent)
    }

    fn assert_distribution(sampler: Sampler<'_>, weights: [f32; 5]) {
        const DRAWS: u32 = 20_000;
        let logits = PROBABILITIES.map(f32::ln);
        let mut counts = [0.0f32; 5];
        (0..DRAWS).for_each(|position| counts[draw(&logits, &sampler, position, &[]) as usize] += 1.0);
        for (count, weight) in counts.into_iter().zip(weights) {
            let expected = DRAWS as f32 * weight / weights.iter().sum::<f32>();
            assert!((count - expected).abs() <= 4.0 * expected.sqrt(), "{counts:?} for {sampler:?}");
        }
    }

    #[test]
    fn draws_follow_the_truncated_distribution() {
        let plain = Sampler { temperature: 1.0, seed: 7, ..Sampler::default() };
        assert_distribution(plain, PROBABILITIES);
        assert_distribution(Sampler { temperature: 0.5, ..plain }, PROBABILITIES.map(|p| p * p));
        assert_distribution(Sampler { top_k: 2, ..plain }, [0.0, 0.4, 0.0, 0.3, 0.0]);
        assert_distribution(Sampler { top_p: 0.8, ..plain }, [0.0, 0.4, 0.0, 0.3, 0.15]);
        assert_distribution(Sampler { top_p: 0.0, ..plain }, [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_distribution(Sampler { top_k: 3, top_p: 0.8, ..plain }, [0.0, 0.4, 0.0, 0.3, 0.0]);
        assert_distribution(Sampler { min_p: 0.2, ..plain }, [0.1, 0.4, 0.0, 0.3, 0.15]);
    }

    #[test]
    fn greedy_takes_the_first_of_equals_and_ignores_nan() {
        assert_eq!(draw(&[f32::NAN, 2.0, 1.0, 2.0], &Sampler::default(), 0, &[]), 1);
    }

    #[test]
    fn listed_and_recent_tokens_are_penalised_once_with_their_joint_count() {
        let adjustments = [Adjustment { token: 0, count: 1, bias: 1.0 }];
        let sampler = Sampler {
            repetition_penalty: 2.0,
            presence_penalty: 0.5,
            frequency_penalty: 0.25,
            adjustments: &adjustments,
            ..Sampler::default()
        };
        let mut logits = [3.0, -1.0, 1.5];
        assert_eq!(sample(&mut logits, Candidates::first(3), &sampler, 0, &[1, 0, 1]), 2);
        assert_eq!(logits, [1.0, -3.0, 1.5]);
    }

    #[test]
    fn skipped_tokens_and_padding_are_never_drawn() {
        let candidates = Candidates { len: 3, head: 2, skipped: 100 };
        assert_eq!(sample(&mut [0.0, 0.0, 1.0, 9.0], candidates, &Sampler::default(), 0, &[]), 102);
    }
}
