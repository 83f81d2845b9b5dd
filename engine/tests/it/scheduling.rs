use std::sync::{Arc, Mutex};

use inboard_engine::EngineOptions;
use inboard_models::tiny::Kind;
use inboard_protocol::{ChatError, Priority};

use crate::support::*;

fn plain() -> EngineOptions {
    EngineOptions { speculate: false, ..fast_device() }
}

/// Runs the requests together, lettered from `a`, and returns the order of their work.
fn journal(options: &EngineOptions, requests: Vec<Request>) -> String {
    let (engine, journal) = (start(&tiny_weights(Kind::Hybrid), options), Arc::new(Mutex::default()));
    let lettered = requests
        .into_iter()
        .zip('a'..)
        .map(|(request, letter)| Request { journal: Some((letter, journal.clone())), ..request });
    submit_together(&engine, lettered).into_iter().for_each(|pending| drop(pending.wait()));
    journal.lock().unwrap().clone()
}

#[test]
fn a_batch_gives_each_sequence_the_bits_it_gets_alone() {
    // More than fit one batch, with prompts that end in a step and in a prefill.
    let requests = || {
        (0..11).map(|seed| sampled(&[vec![seed as u32], noise(seed, 7 * seed as usize)].concat(), 10, seed))
    };
    for weights in both_kinds() {
        for options in devices() {
            let batched = start(&weights, &options);
            let pending = submit_together(&batched, requests());
            let alone = start(&weights, &EngineOptions { speculate: false, ..options });
            for (pending, request) in pending.into_iter().zip(requests()) {
                assert_eq!(pending.wait().bits(), request.run(&alone).bits());
            }
        }
    }
}

#[test]
fn a_long_prompt_does_not_stall_a_stream() {
    let options = EngineOptions { context: Some(4096), ..plain() };
    let order = journal(&options, vec![greedy(&[1], 40), greedy(&noise(1, 2100), 1)]);
    // Being admitted and reading a chunk are each a `B`.
    let while_streaming = &order[..order.rfind('a').unwrap()];
    assert!(order.matches('B').count() > 3 && !while_streaming.contains("BBB"), "{order}");
}

#[test]
fn background_work_gives_way_at_once_and_then_finishes() {
    // Eight of them, so that one must also give up its slot.
    let background = |seed| Request { priority: Priority::Background, ..greedy(&noise(seed, 3), 5) };
    let order = journal(&plain(), (0..8).map(background).chain([greedy(&[1, 2], 6)]).collect());
    let before = &order[..order.find('I').unwrap()];
    assert!(order.contains("IIiiiiii") && before.matches('a').count() <= 1, "{order}");
    assert!(('a'..='h').all(|letter| order.matches(letter).count() == 5), "{order}");
}

#[test]
fn cancelling_frees_everything_within_a_step() {
    let engine = start(&tiny_weights(Kind::Hybrid), &EngineOptions { context: Some(4096), ..plain() });
    let (gate, journal) = (Arc::new(Mutex::new(())), Arc::new(Mutex::new(String::new())));
    let closed = gate.lock().unwrap();
    let watched =
        |request| Request { gate: Some(gate.clone()), journal: Some(('a', journal.clone())), ..request };
    let reading = watched(greedy(&noise(1, 3000), 900)).submit(&engine);
    wait_until(|| *journal.lock().unwrap() == "A");
    let queued = watched(greedy(&[1], 900)).submit(&engine);
    [reading, queued].iter().for_each(Pending::cancel);
    drop(closed);
    wait_until(|| engine.status().requests == 1);
    assert_eq!((when_idle(&engine).pages_active, journal.lock().unwrap().as_str()), (0, "AA"));

    let decoding = watched(greedy(&[1], 4000)).submit(&engine);
    wait_until(|| journal.lock().unwrap().contains('a'));
    let written = {
        let journal = journal.lock().unwrap();
        decoding.cancel();
        journal.len()
    };
    assert_eq!(when_idle(&engine).pages_active, 0);
    assert!(journal.lock().unwrap().len() <= written + 1);
}

#[test]
fn with_too_few_pages_sequences_take_turns_and_none_is_corrupted() {
    // Forced text, so that the runs stay comparable when a preempted one is read again.
    let request = |seed| Request { forced: (0, noise(seed + 10, 130)), ..greedy(&noise(seed, 50), 130) };
    for weights in both_kinds() {
        let options = fast_device();
        let cramped =
            start(&weights, &EngineOptions { context: Some(192), kv_tokens: Some(320), ..options.clone() });
        let roomy = start(&weights, &options);
        for (pending, seed) in submit_together(&cramped, (0..4).map(request)).into_iter().zip(0..) {
            let (actual, expected) = (pending.wait().logprobs, request(seed).run(&roomy).logprobs);
            assert_close(
                &[actual],
                &[expected],
                tolerance(&options.device, &weights),
                "preempted against alone",
            );
        }
        assert_eq!(when_idle(&cramped).pages_active, 0);
    }
}

#[test]
fn the_context_is_a_firm_limit() {
    let engine = start(&tiny_weights(Kind::Hybrid), &EngineOptions { context: Some(64), ..fast_device() });
    let reply = greedy(&[7; 50], 1000).run(&engine);
    assert_eq!((reply.tokens.len(), reply.outcome.out_of_tokens), (14, true));
    let refusal = |prompt: &[u32]| greedy(prompt, 1).try_submit(&engine).err();
    assert_eq!(
        refusal(&[7; 64]),
        Some(ChatError::ContextLengthExceeded { prompt_tokens: 64, context_tokens: 64 })
    );
    assert!(
        [&[][..], &[9999]]
            .iter()
            .all(|prompt| matches!(refusal(prompt), Some(ChatError::InvalidRequest { .. })))
    );
}

#[test]
fn a_full_queue_refuses() {
    let (engine, gate) = (start(&tiny_weights(Kind::Llama), &plain()), Arc::new(Mutex::new(())));
    let closed = gate.lock().unwrap();
    let submit = |_| Request { gate: Some(gate.clone()), ..greedy(&[1], 1) }.try_submit(&engine);
    let results: Vec<_> = (0..300).map(submit).collect();
    results.iter().flatten().for_each(Pending::cancel);
    drop(closed);
    assert!(matches!((&results[255], &results[299]), (Ok(_), Err(ChatError::Overloaded))));
}
