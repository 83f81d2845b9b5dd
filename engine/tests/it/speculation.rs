use inboard_engine::EngineOptions;
use inboard_models::tiny::Kind;
use inboard_protocol::{ChatError, Sampling};

use crate::support::*;

/// Steers the text onto a few tokens, so that it repeats itself and some drafts are right.
fn repetitive(sampling: Sampling) -> Request {
    let logit_bias = vec![(10, 14.0), (11, 13.0), (12, 12.0)];
    Request { sampling: Sampling { logit_bias, seed: Some(3), ..sampling }, ..greedy(&noise(1, 40), 70) }
}

#[test]
fn drafts_never_change_a_bit() {
    let plain = Sampling::default;
    let requests = [
        repetitive(Sampling { temperature: Some(0.0), ..plain() }),
        repetitive(Sampling { top_k: Some(20), top_p: Some(0.95), ..plain() }),
        repetitive(Sampling { frequency_penalty: Some(0.1), presence_penalty: Some(1.0), ..plain() }),
        Request { allowed: Some(vec![10, 12, 200]), forced: (9, noise(2, 20)), ..repetitive(plain()) },
    ];
    for weights in both_kinds() {
        for options in devices() {
            let drafting = start(&weights, &options);
            let stepping = start(&weights, &EngineOptions { speculate: false, ..options });
            for request in &requests {
                assert_eq!(request.clone().run(&drafting).bits(), request.clone().run(&stepping).bits());
            }
            let usage = when_idle(&drafting).usage;
            assert!(0 < usage.accepted_drafts && usage.accepted_drafts < usage.drafted_tokens, "{usage:?}");
            assert_eq!(when_idle(&stepping).usage.drafted_tokens, 0);
        }
    }
}

/// Accepting a draft too readily would show as too many repeats.
#[test]
fn sampled_text_keeps_the_models_distribution() {
    const DRAWS: u64 = 300;
    let engine = start(&tiny_weights(Kind::Hybrid), &fast_device());
    let prompt = [5, 6].repeat(6);
    // After the forced 5 the context suggests 6, one of two allowed tokens.
    let request =
        |seed| Request { forced: (0, vec![5]), allowed: Some(vec![5, 6]), ..sampled(&prompt, 3, seed) };
    let likelihood =
        |token| Request { forced: (0, vec![5, token]), ..greedy(&prompt, 2) }.run(&engine).logprobs[1].exp();
    let share = f64::from(likelihood(6) / (likelihood(5) + likelihood(6)));
    let repeats = (0..DRAWS).filter(|&seed| request(seed).run(&engine).tokens[1] == 6).count() as f64;
    let spread = (DRAWS as f64 * share * (1.0 - share)).sqrt();
    assert!(
        spread > 2.0 && (repeats - DRAWS as f64 * share).abs() < 4.0 * spread,
        "{repeats} for a share of {share}"
    );
    assert!(when_idle(&engine).usage.drafted_tokens > 0);
}

#[test]
fn constraints_are_obeyed_or_reported() {
    let engine = start(&tiny_weights(Kind::Hybrid), &fast_device());
    let reply =
        Request { allowed: Some(vec![3, 4]), forced: (2, vec![9; 20]), ..sampled(&[1], 25, 1) }.run(&engine);
    assert_eq!(reply.tokens[2..22], [9; 20]);
    assert!([&reply.tokens[..2], &reply.tokens[22..]].concat().iter().all(|token| [3, 4].contains(token)));
    let impossible = Request { allowed: Some(Vec::new()), ..greedy(&[1], 5) };
    assert!(matches!(impossible.submit(&engine).result(), Err(ChatError::Failed(_))));
}
