//! Everything at once: more requests than slots and pages, branches, cancellations and restarts.

use fastrand::Rng;
use inboard_engine::EngineOptions;
use inboard_protocol::Priority;

use crate::disk::on_disk;
use crate::support::*;

const CONTEXT: usize = 256;

/// Continues or edits an earlier request and its reply.
fn branch(random: &mut Rng, histories: &[Request]) -> Request {
    let parent = &histories[random.usize(..histories.len())];
    let kept = if random.u8(..4) > 0 { parent.prompt.len() } else { random.usize(..=parent.prompt.len()) };
    let mut prompt = parent.prompt[..kept.min(CONTEXT - 80)].to_vec();
    let mut breakpoints: Vec<usize> =
        parent.breakpoints.iter().copied().filter(|&at| at <= prompt.len()).collect();
    prompt.extend(noise(random.u64(..), random.usize(1..40)));
    breakpoints.push(prompt.len());
    prompt.extend([1, 2, 3]);
    let max_tokens = random.usize(1..30);
    let request = if random.bool() { greedy(&prompt, max_tokens) } else { sampled(&prompt, max_tokens, 1) };
    Request {
        breakpoints,
        priority: if random.u8(..4) == 0 { Priority::Background } else { Priority::Interactive },
        forced: (random.usize(..30), noise(random.u64(..), 5)),
        // With so few tokens the text repeats itself, and is drafted.
        allowed: random.bool().then(|| vec![4, 5]),
        ..request
    }
}

#[test]
fn under_churn_every_reply_is_the_one_it_would_be_alone() {
    let mut random = Rng::with_seed(1);
    for weights in both_kinds() {
        let folder = tempfile::tempdir().unwrap();
        let roomy = EngineOptions { context: Some(CONTEXT), ..on_disk(folder.path()) };
        let forgetful = EngineOptions { checkpoint_bytes: Some(0), disk_bytes: 0, ..roomy.clone() };
        let mut histories = vec![Request { breakpoints: vec![70], ..greedy(&noise(1, 70), 1) }];
        let (mut replies, mut cached) = (Vec::new(), 0);
        for (contexts, checkpoint_bytes) in [(8, None), (3, None), (1, None), (8, Some(4 << 20))] {
            let options =
                EngineOptions { kv_tokens: Some(contexts * CONTEXT), checkpoint_bytes, ..roomy.clone() };
            let engine = start(&weights, &options);
            for _ in 0..2 {
                let requests: Vec<_> = (0..12).map(|_| branch(&mut random, &histories)).collect();
                for (pending, request) in submit_together(&engine, requests.clone()).into_iter().zip(requests)
                {
                    if random.u8(..6) == 0 {
                        pending.cancel();
                        continue;
                    }
                    let reply = pending.wait();
                    cached += reply.cached();
                    let prompt = [&request.prompt[..], &reply.tokens].concat();
                    histories.push(Request { prompt, ..request.clone() });
                    replies.push((request.prompt, reply));
                }
            }
            assert_eq!(when_idle(&engine).pages_active, 0);
        }
        assert!(cached > 20 * replies.len(), "only {cached} tokens came from the cache");

        let alone = start(&weights, &forgetful);
        let (mut actual, mut expected) = (Vec::new(), Vec::new());
        for (prompt, reply) in replies {
            let request = greedy(&prompt, reply.tokens.len());
            expected.push(Request { forced: (0, reply.tokens), ..request }.run(&alone).logprobs);
            actual.push(reply.logprobs);
        }
        assert_close(&actual, &expected, tolerance(&roomy.device, &weights), "churned against alone");
    }
}

#[test]
fn a_prompt_that_needs_every_page_still_starts_from_a_checkpoint() {
    for weights in both_kinds() {
        let options = EngineOptions { context: Some(CONTEXT), kv_tokens: Some(CONTEXT), ..fast_device() };
        let (engine, prompt) = (start(&weights, &options), noise(1, CONTEXT - 5));
        greedy(&prompt[..100], 1).run(&engine);
        assert_eq!(greedy(&prompt, 5).run(&engine).cached(), 100);
    }
}
