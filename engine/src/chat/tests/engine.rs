//! The same replies through the real engine, with tiny models whose text is noise.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt};
use inboard_models::tiny::{self, Kind};
use inboard_models::{Model, OpenOptions};
use inboard_protocol::{ChatModel, FinishReason, ResponseFormat, ToolChoice};

use super::*;
use crate::{ChatEngine, Device, Engine, EngineOptions};

fn start(kind: Kind) -> ChatEngine {
    let folder = tempfile::tempdir().unwrap();
    tiny::write(kind, folder.path()).unwrap();
    start_from(folder.path())
}

pub fn start_from(path: &Path) -> ChatEngine {
    start_cached(path, None)
}

fn start_cached(path: &Path, cache_dir: Option<PathBuf>) -> ChatEngine {
    let Model { weights, chat, name, small } = Model::open(path, &OpenOptions::default()).unwrap();
    let options = EngineOptions {
        device: Device::Cpu,
        context: Some(4096),
        threads: Some(1),
        cache_dir,
        ..Default::default()
    };
    ChatEngine::new(Engine::start(weights, options).unwrap(), ChatFormat::new(&chat).unwrap(), name, small)
}

pub async fn answer(model: &ChatEngine, request: &ChatRequest) -> (AssistantMessage, Finish) {
    let mut events: Vec<_> = model.chat(request.clone()).try_collect().await.unwrap();
    assert_eq!(events[0], ChatEvent::Accepted);
    gather(&mut events)
}

#[tokio::test]
async fn a_tool_conversation_reads_only_its_new_tokens() {
    for (kind, append_only) in Kind::ALL.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
        let model = start(kind);
        let mut request =
            ChatRequest { tool_choice: ToolChoice::Named("switch".into()), ..thinking(ask(vec![switch()])) };
        request.sampling.seed = Some(1);
        conversation(&mut request).append_only = append_only;
        conversation(&mut request).thinking.budget = Some(6);
        let mut known = 0;
        for turn in 0..if kind == Kind::Hybrid { 20 } else { 3 } {
            let (mut reply, Finish { reason, usage, tokens, .. }) = answer(&model, &request).await;
            assert_eq!(reason, FinishReason::ToolCalls);
            assert!(reply.tool_calls[0].arguments["on"].is_boolean());
            assert_eq!(
                usage.prompt_tokens,
                model.tokenize(request.input.clone()).await.unwrap().len() as u64
            );
            assert!(usage.cached_tokens >= known, "{kind:?}, turn {turn}: {usage:?} with {known} known");
            // The forced tokens that end a reply need no step, so they are still unread.
            known = usage.prompt_tokens + usage.reasoning_tokens;

            reply.reasoning.clear();
            reply.tokens = tokens.filter(|_| append_only);
            reply.tool_calls[0].arguments = format!("{:#}", reply.tool_calls[0].arguments).into();
            let result = Message::Tool { call_id: "other".into(), content: "ok".into() };
            conversation(&mut request).messages.extend([Message::Assistant(reply), result]);
        }
    }
}

#[tokio::test]
async fn a_client_that_sends_only_text_is_not_read_again_after_a_restart() {
    let (model, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    tiny::write(Kind::Hybrid, model.path()).unwrap();
    let mut request =
        ChatRequest { tool_choice: ToolChoice::Named("switch".into()), ..thinking(ask(vec![switch()])) };
    request.sampling.seed = Some(1);
    conversation(&mut request).append_only = false;
    conversation(&mut request).thinking.budget = Some(6);
    let mut known = 0;
    for turn in 0..3 {
        let restarted = start_cached(model.path(), Some(cache.path().to_owned()));
        let (reply, Finish { usage, .. }) = answer(&restarted, &request).await;
        drop(restarted);
        assert!(usage.cached_tokens >= known, "turn {turn}: {usage:?} with {known} known");
        known = usage.prompt_tokens + usage.reasoning_tokens;
        let reply = AssistantMessage { reasoning: String::new(), tokens: None, ..reply };
        let result = Message::Tool { call_id: "other".into(), content: "ok".into() };
        conversation(&mut request).messages.extend([Message::Assistant(reply), result]);

        // Half a record, as a crash would leave it, must not hide the records after it.
        let files = std::fs::read_dir(cache.path().join("checkpoints")).unwrap();
        let mut paths = files.map(|file| file.unwrap().path());
        let journal = paths.find(|path| path.extension().unwrap() == "replies").unwrap();
        assert_eq!(journal.metadata().unwrap().permissions().mode() & 0o077, 0);
        std::fs::write(&journal, [std::fs::read(&journal).unwrap(), vec![1; 90]].concat()).unwrap();
    }
}

#[tokio::test]
async fn sampled_noise_fits_the_response_schema() {
    let model = start(Kind::Hybrid);
    let schema = json!({"type": "array", "items": {"enum": ["yes", "no"]}, "minItems": 2, "maxItems": 4});
    for seed in 0..4 {
        let mut request =
            ChatRequest { response_format: ResponseFormat::JsonSchema(schema.clone()), ..ask(vec![]) };
        request.sampling.seed = Some(seed);
        let (reply, finish) = answer(&model, &request).await;
        let words: Vec<String> = serde_json::from_str(&reply.content).unwrap();
        assert!((2..=4).contains(&words.len()) && words.iter().all(|word| word == "yes" || word == "no"));
        assert_eq!(finish.reason, FinishReason::EndOfTurn);
    }
}

#[tokio::test]
async fn a_stream_that_is_not_read_stalls_nobody() {
    let model = start(Kind::Llama);
    let endless = ChatRequest { ignore_eos: true, max_tokens: None, ..ask(vec![]) };
    let mut unread = model.chat(endless.clone());
    assert_eq!(unread.next().await, Some(Ok(ChatEvent::Accepted)));
    let (_, finish) = answer(&model, &ChatRequest { max_tokens: Some(8), ..endless }).await;
    assert_eq!((finish.reason, finish.usage.completion_tokens), (FinishReason::Length, 8));
}

#[tokio::test]
async fn a_refusal_comes_in_place_of_acceptance() {
    let request = ChatRequest { tool_choice: ToolChoice::Required, ..ask(vec![]) };
    let events: Vec<_> = start(Kind::Llama).chat(request).collect().await;
    assert!(matches!(events[..], [Err(ChatError::InvalidRequest { .. })]));
}
