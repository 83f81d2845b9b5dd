use inboard_engine::{Engine, EngineOptions};
use inboard_models::tiny::Kind;

use crate::support::*;

/// Messages of 30 tokens, each followed by a breakpoint, and 3 tokens that open the reply.
#[derive(Clone, Default)]
struct Conversation {
    tokens: Vec<u32>,
    breakpoints: Vec<usize>,
}

impl Conversation {
    fn say(&mut self, seed: u64) -> Request {
        self.tokens.extend(noise(seed, 30));
        self.breakpoints.push(self.tokens.len());
        self.tokens.extend([1, 2, 3]);
        Request { breakpoints: self.breakpoints.clone(), ..sampled(&self.tokens, 6, seed) }
    }

    fn turn(&mut self, engine: &Engine, seed: u64) -> Reply {
        let reply = self.say(seed).run(engine);
        self.tokens.extend(&reply.tokens);
        self.breakpoints.push(self.tokens.len());
        reply
    }
}

#[test]
fn twenty_turns_read_each_token_once_and_agree_with_a_fresh_read() {
    for (weights, options) in
        both_kinds().iter().flat_map(|weights| devices().into_iter().map(move |o| (weights, o)))
    {
        let (engine, mut conversation) = (start(weights, &options), Conversation::default());
        for turn in 0..20 {
            // The last token of a reply is drawn but not read.
            let known = conversation.tokens.len().saturating_sub(1);
            assert_eq!(conversation.turn(&engine, turn).cached(), known, "turn {turn}");
        }
        let request = Request { forced: (0, noise(1, 6)), ..conversation.say(20) };
        let [cached, fresh] =
            [&engine, &start(weights, &options)].map(|engine| request.clone().run(engine).logprobs);
        assert_close(&[cached], &[fresh], tolerance(&options.device, weights), "cached against fresh");
        assert_eq!(when_idle(&engine).pages_active, 0);
    }
}

#[test]
fn a_restored_checkpoint_gives_the_same_bits() {
    for options in devices() {
        let engine = start(&tiny_weights(Kind::Hybrid), &options);
        let request = Request { breakpoints: vec![100], ..sampled(&noise(1, 105), 12, 4) };
        let first = request.clone().run(&engine);
        sampled(&noise(2, 70), 5, 1).run(&engine);
        let again = request.run(&engine);
        assert_eq!((again.cached(), again.bits()), (100, first.bits()));
    }
}

#[test]
fn an_edit_restarts_at_the_boundary_before_it_and_the_original_lives_on() {
    for (weights, restart) in both_kinds().iter().zip([116, 125]) {
        let (engine, mut conversation) = (start(weights, &fast_device()), Conversation::default());
        (0..6).for_each(|turn| drop(conversation.turn(&engine, turn)));
        let mut edited = conversation.clone();
        edited.tokens[125] ^= 1;
        assert_eq!(edited.turn(&engine, 7).cached(), restart);
        let known = conversation.tokens.len() - 1;
        assert_eq!(conversation.turn(&engine, 8).cached(), known);
    }
}

#[test]
fn branches_share_a_partly_filled_page_without_disturbing_each_other() {
    for weights in both_kinds() {
        let run = |together: bool| {
            let (engine, mut trunk) = (start(&weights, &fast_device()), Conversation::default());
            (0..2).for_each(|turn| drop(trunk.turn(&engine, turn)));
            let branches = [5, 6, 7].map(|seed| trunk.clone().say(seed));
            let replies: Vec<Reply> = match together {
                true => submit_together(&engine, branches).into_iter().map(Pending::wait).collect(),
                false => branches.into_iter().rev().map(|branch| branch.run(&engine)).rev().collect(),
            };
            assert!(replies.iter().all(|reply| reply.cached() + 1 >= trunk.tokens.len()));
            replies.into_iter().map(|reply| reply.tokens).collect::<Vec<_>>()
        };
        assert_eq!(run(true), run(false));
    }
}

#[test]
fn twins_that_arrive_together_read_their_prefix_once() {
    for weights in both_kinds() {
        let engine = start(&weights, &fast_device());
        let twin =
            |seed| Request { breakpoints: vec![200], ..greedy(&[noise(0, 200), noise(seed, 9)].concat(), 2) };
        let cached: Vec<_> =
            submit_together(&engine, [1, 2, 3].map(twin)).into_iter().map(|p| p.wait().cached()).collect();
        assert_eq!(cached, [0, 200, 200]);
    }
}

#[test]
fn the_least_used_conversation_goes_first_and_the_budget_holds() {
    let weights = tiny_weights(Kind::Hybrid);
    let probe = start(&weights, &fast_device());
    greedy(&[1], 1).run(&probe);
    let budget = 3 * when_idle(&probe).checkpoint_bytes;
    let few_states = EngineOptions { checkpoint_bytes: Some(budget), ..fast_device() };
    let few_pages = EngineOptions { context: Some(128), kv_tokens: Some(192), ..fast_device() };
    for options in [few_states, few_pages] {
        let engine = start(&weights, &options);
        let ask = |seed, len| greedy(&noise(seed, len), 1).run(&engine).cached();
        assert_eq!([ask(1, 10), ask(2, 10), ask(1, 11), ask(3, 10), ask(4, 10)], [0, 0, 10, 0, 0]);
        assert_eq!([ask(1, 12), ask(2, 11)], [11, 0]);
        assert!(when_idle(&engine).checkpoint_bytes <= options.checkpoint_bytes.unwrap_or(u64::MAX));
    }
}

#[test]
fn a_conversation_that_must_make_room_loses_only_its_end() {
    for (weights, left) in both_kinds().iter().zip([280, 384]) {
        let nine_pages = EngineOptions { context: Some(512), kv_tokens: Some(512), ..fast_device() };
        let engine = start(weights, &nine_pages);
        let long = Request { breakpoints: vec![70, 150, 280, 400], ..greedy(&noise(1, 450), 1) };
        long.clone().run(&engine);
        greedy(&noise(2, 150), 1).run(&engine);
        assert_eq!(long.run(&engine).cached(), left);
    }
}

#[test]
fn a_history_read_at_once_restarts_at_each_of_its_boundaries_with_the_same_bits() {
    let engine = start(&tiny_weights(Kind::Hybrid), &fast_device());
    let breakpoints: Vec<usize> = (1..=12).map(|message| message * 20).collect();
    let history = |edited: Option<usize>| {
        let mut tokens = noise(1, 245);
        edited.into_iter().for_each(|at| tokens[at] ^= 1);
        Request { breakpoints: breakpoints.clone(), ..sampled(&tokens, 3, 1) }
    };
    history(None).run(&engine);
    // The last states are still on the device, and the earlier ones have moved to the host.
    for boundary in [240, 120, 60] {
        let edit = history(Some(boundary + 2));
        let (resumed, fresh) =
            (edit.clone().run(&engine), edit.run(&start(&tiny_weights(Kind::Hybrid), &fast_device())));
        assert_eq!((resumed.cached(), resumed.bits()), (boundary, fresh.bits()));
    }
}

#[test]
fn a_prompt_is_not_penalised_for_repeating_itself() {
    for options in devices() {
        let (engine, prompt) = (start(&tiny_weights(Kind::Llama), &options), noise(1, 9));
        let mut request = greedy(&prompt, 1);
        request.sampling.logit_bias = vec![(prompt[7], 50.0)];
        request.sampling.repetition_penalty = Some(100.0);
        assert_eq!(request.run(&engine).tokens, [prompt[7]]);
    }
}
