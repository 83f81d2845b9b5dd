//! Chat completions, text completions and the routes about the model.

use futures::TryStreamExt;
use inboard_protocol::*;
use inboard_server::http::ApiConfig;
use inboard_server::{RemoteConfig, RemoteModel};
use serde_json::{Value, json};

use crate::support::*;

fn logprobs(token: &str) -> ChatEvent {
    let choice = |logprob| TokenChoice { id: 5, bytes: token.into(), logprob };
    ChatEvent::Logprobs(TokenLogprobs { chosen: choice(-0.5), top: vec![choice(f32::NEG_INFINITY)] })
}

#[tokio::test]
async fn a_reply_sent_back_is_the_same_conversation() {
    let mut api = Api::new(full_reply()).await;
    let whole = api.json(CHAT, &hello()).await;
    assert_eq!((&whole["object"], &whole["model"]), (&json!("chat.completion"), &json!("qwen")));
    assert_eq!(whole["choices"][0]["finish_reason"], "tool_calls");
    assert_eq!(whole["usage"]["prompt_tokens_details"]["cached_tokens"], 20);
    let reply = &whole["choices"][0]["message"];
    assert_eq!(reply["tool_calls"][0]["function"]["arguments"], r#"{"path":"a.txt"}"#);

    let messages = json!([
        {"role": "developer", "content": [{"type": "text", "text": "Be brief.", "cache_control": {}}]},
        {"role": "user", "content": "Hello", "name": null},
        reply,
        {"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "alpha"}]},
    ]);
    api.json(CHAT, &json!({"messages": messages, "tools": [], "user": "x", "stop": null, "grammar": ""}))
        .await;
    api.call().await;
    assert_eq!(api.call().await.conversation().messages, replayed());
}

#[tokio::test]
async fn a_stream_ends_with_the_reason_then_usage_if_asked_then_done() {
    let api = Api::new(full_reply()).await;
    let frames = api.stream(CHAT, &with(&hello(), json!({"stream_options": {"include_usage": true}}))).await;
    let [first, .., call, reason, usage, done] = &frames[..] else { panic!("{frames:?}") };
    assert_eq!(first["choices"][0]["delta"]["role"], "assistant");
    assert_eq!(call["choices"][0]["delta"]["tool_calls"][0]["index"], 1);
    assert_eq!(reason["choices"][0]["finish_reason"], "tool_calls");
    assert_eq!(
        (&usage["choices"], &usage["usage"]["total_tokens"], done),
        (&json!([]), &json!(39), &json!("[DONE]"))
    );
    assert_eq!(api.stream(CHAT, &hello()).await.len(), frames.len() - 1);
}

#[tokio::test]
async fn another_inboard_gets_the_very_request_and_gives_the_very_reply() {
    let mut api = Api::new(full_reply()).await;
    let mut messages = replayed();
    messages.insert(0, Message::system("Fixed.\n\nNaïve."));
    let conversation = Conversation {
        messages,
        tools: vec![ToolSpec {
            name: "read".into(),
            description: "Reads.".into(),
            parameters: json!({"type": "object"}),
        }],
        thinking: Thinking { enabled: None, effort: Some(Effort::Xhigh), budget: Some(0) },
        template_options: json!({"x": 1}).as_object().unwrap().clone(),
        append_only: true,
    };
    let sampling = Sampling {
        temperature: Some(0.7),
        top_k: Some(0),
        top_p: Some(0.9),
        min_p: Some(0.1),
        presence_penalty: Some(1.5),
        frequency_penalty: Some(0.5),
        repetition_penalty: Some(1.1),
        seed: Some(u64::MAX - 1),
        logit_bias: vec![(3, -100.0)],
    };
    let request = ChatRequest {
        input: Input::Chat(conversation),
        sampling,
        max_tokens: Some(50),
        stop: vec!["END".into()],
        ignore_eos: true,
        tool_choice: ToolChoice::Named("read".into()),
        single_tool_call: true,
        response_format: ResponseFormat::JsonSchema(json!({"type": "object"})),
        logprobs: Some(3),
        priority: Priority::Background,
    };
    let remote = RemoteModel::new(RemoteConfig::new(&api.root)).unwrap();
    let events: Vec<_> = remote.chat(request.clone()).try_collect().await.unwrap();
    assert_eq!(api.call().await.request, request);
    let expected =
        full_reply().into_iter().flatten().filter(|event| !matches!(event, ChatEvent::Prefill { .. }));
    assert_eq!(events, expected.collect::<Vec<_>>());
    assert_eq!(remote.info().await.unwrap(), ModelInfo { device: format!("{}/v1", api.root), ..info() });
}

#[tokio::test]
async fn broken_history_and_other_names_for_options_are_understood() {
    let mut api = Api::new(full_reply()).await;
    let call = json!({"id": "c", "function": {"name": "read", "arguments": "{\"path\": \"a.t"}});
    let body = json!({
        "messages": [{"role": "assistant", "content": null, "reasoning": "Hm.", "tool_calls": [call]}],
        "max_tokens": 5, "max_completion_tokens": 9, "stop": "\n", "seed": -1, "reasoning_effort": "none",
    });
    api.json(CHAT, &body).await;
    let call = api.call().await;
    let request = &call.request;
    assert_eq!(
        (request.max_tokens, &request.stop[..], request.sampling.seed),
        (Some(9), &["\n".to_owned()][..], None)
    );
    let conversation = call.conversation();
    assert_eq!(conversation.thinking.enabled, Some(false));
    let Message::Assistant(reply) = &conversation.messages[0] else { panic!() };
    assert_eq!(
        (reply.reasoning.as_str(), &reply.tool_calls[0].arguments),
        ("Hm.", &json!("{\"path\": \"a.t"))
    );
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_by_name() {
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:"}}]}]);
    let cases = [
        (json!({"messages": [], "stream": true}), "messages"),
        (
            json!({"messages": [{"role": "narrator", "content": ""}]}),
            "messages[0].role: there is no role \"narrator\"",
        ),
        (json!({"messages": image}), "messages[0].content[0]: image_url"),
        (json!({"max_tokens": "many"}), "max_tokens: invalid type"),
        (json!({"max_tokens": 0}), "max_tokens"),
        (json!({"n": 0}), "n: "),
        (json!({"n": 129}), "n: "),
        (json!({"seed": 1.5}), "seed"),
        (json!({"stop": [1]}), "stop"),
        (json!({"logit_bias": {"word": 1}}), "logit_bias"),
        (json!({"top_logprobs": 2}), "top_logprobs"),
        (json!({"logprobs": true, "top_logprobs": 21}), "top_logprobs"),
        (json!({"reasoning_effort": "huge"}), "reasoning_effort"),
        (json!({"tool_choice": "sometimes"}), "tool_choice"),
        (json!({"tools": [{"type": "custom", "custom": {}}]}), "tools[0]"),
        (
            json!({"response_format": {"type": "json_schema", "json_schema": {}}}),
            "response_format.json_schema.schema",
        ),
        (json!({"grammar": "root ::= \"a\""}), "grammar"),
        (json!({"modalities": ["text", "audio"]}), "modalities"),
        (json!({"functions": [{"name": "f"}]}), "functions"),
    ];
    Api::new(full_reply()).await.assert_refused(CHAT, &hello(), &cases).await;
}

#[tokio::test]
async fn choices_get_their_own_seeds_and_logprobs_and_share_one_prompt() {
    let mut api = Api::new(accepted([logprobs("Hi"), text("Hi"), finished(FinishReason::Length)])).await;
    let whole = api.json(CHAT, &with(&hello(), json!({"n": 2, "seed": 7, "logprobs": true}))).await;
    assert_eq!(
        [api.call().await, api.call().await].map(|call| call.request.sampling.seed),
        [Some(7), Some(8)]
    );
    assert_eq!(
        (&whole["usage"]["prompt_tokens"], &whole["usage"]["completion_tokens"]),
        (&json!(30), &json!(18))
    );
    let token = &whole["choices"][1]["logprobs"]["content"][0];
    assert_eq!((&token["token"], &token["top_logprobs"][0]["logprob"]), (&json!("Hi"), &json!(-9999.0)));
}

#[tokio::test]
async fn text_completions_take_raw_prompts() {
    let reply = [logprobs("é"), text("é"), logprobs("!"), text("!"), finished(FinishReason::EndOfTurn)];
    let mut api = Api::new(accepted(reply)).await;
    let whole = api.json("/v1/completions", &json!({"prompt": ["one", [1, 2]], "logprobs": 1})).await;
    let inputs = [api.call().await, api.call().await].map(|call| call.request.input);
    assert_eq!(inputs, [Input::Text("one".into()), Input::Tokens(vec![1, 2])]);
    assert_eq!(whole["usage"]["prompt_tokens"], 60);
    assert_eq!(whole["choices"][1]["logprobs"]["text_offset"], json!([0, 1]));

    let frames = api.stream("/v1/completions", &json!({"prompt": "one", "echo": true})).await;
    assert_eq!(
        frames.iter().filter_map(|frame| frame["choices"][0]["text"].as_str()).collect::<String>(),
        "oneé!"
    );
    let cases = [
        (json!({"suffix": "x"}), "suffix"),
        (json!({"prompt": []}), "prompt"),
        (json!({"best_of": 2}), "best_of"),
    ];
    api.assert_refused("/v1/completions", &json!({"prompt": "a"}), &cases).await;
}

#[tokio::test]
async fn the_model_is_described_under_its_served_name() {
    let config = ApiConfig { model_names: vec!["team/coder".into()], ..ApiConfig::default() };
    let api = Api::with(full_reply(), config).await;
    let card = answer(api.get("/v1/models")).await.1["data"][0].clone();
    assert_eq!((&card["id"], &card["max_model_len"]), (&json!("team/coder"), &json!(4096)));
    assert_eq!(answer(api.get("/v1/models/team/coder")).await, (200, card));
    assert_eq!(api.json(CHAT, &hello()).await["model"], "team/coder");
    assert_eq!(api.json("/tokenize", &json!({"content": "AB"})).await["tokens"], json!([65, 66]));
    assert_eq!(api.json("/tokenize", &hello()).await["count"], 1);

    let (status, missing): (_, Value) = answer(api.post("/v1/v1/chat/completions", &hello())).await;
    assert_eq!(status, 404);
    assert!(missing["error"]["message"].as_str().unwrap().contains("/v1/v1/chat/completions"));
    assert_eq!(answer(api.get(CHAT)).await.0, 405);

    let metrics = api.get("/metrics").send().await.unwrap().text().await.unwrap();
    for line in [
        r#"inboard_http_requests_total{route="/v1/chat/completions",status="200"} 1"#,
        r#"inboard_http_requests_total{route="other",status="404"} 1"#,
        "inboard_time_to_first_token_seconds_count 1",
        "inboard_cached_tokens_total 20",
        "inboard_cache_pages 64",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} in {metrics}");
    }
}

#[tokio::test]
async fn thinking_is_switched_and_limited_in_other_providers_words_too() {
    let mut api = Api::new(full_reply()).await;
    for (change, enabled, budget) in [
        (json!({"thinking": {"type": "disabled"}}), Some(false), None),
        (json!({"thinking": {"type": "enabled", "budget_tokens": 64}}), Some(true), Some(64)),
        (json!({"reasoning": {"max_tokens": 32}}), None, Some(32)),
    ] {
        api.json(CHAT, &with(&hello(), change)).await;
        assert_eq!(api.call().await.conversation().thinking, Thinking { enabled, effort: None, budget });
    }
}
