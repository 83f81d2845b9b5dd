//! The remote client against canned answers in the styles of other servers.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::TryStreamExt;
use inboard_protocol::*;
use inboard_server::{RemoteConfig, RemoteModel};
use serde_json::{Value, json};

type Seen = Arc<Mutex<Vec<(HeaderMap, Value)>>>;

/// With no `listing`, the model list never answers.
async fn canned(listing: Option<Value>, answers: Vec<Response>) -> (RemoteConfig, Seen) {
    let seen = Seen::default();
    let (log, answers) = (seen.clone(), Arc::new(Mutex::new(VecDeque::from(answers))));
    let chat = async move |headers: HeaderMap, Json(body): Json<Value>| {
        log.lock().unwrap().push((headers, body));
        answers.lock().unwrap().pop_front().unwrap()
    };
    let models = async move || match listing {
        Some(listing) => Json(listing),
        None => std::future::pending().await,
    };
    let router = Router::new().route("/v1/chat/completions", post(chat)).route("/v1/models", get(models));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    let config = RemoteConfig::new(url);
    (RemoteConfig { model: Some("m".into()), first_pause: Duration::from_millis(1), ..config }, seen)
}

fn sse(deltas: &[Value], finish: Option<&str>) -> Response {
    let mut chunks: Vec<_> = deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]})).collect();
    chunks.extend(finish.map(|reason| json!({"choices": [{"delta": {}, "finish_reason": reason}]})));
    let text: String = chunks.iter().map(|chunk| format!(": ping\r\n\r\ndata: {chunk}\r\n\r\n")).collect();
    ([("content-type", "text/event-stream; charset=utf-8")], text).into_response()
}

fn hello() -> Response {
    sse(&[json!({"content": "Hello"})], Some("stop"))
}

fn refusal(status: u16, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(json!({"error": {"message": message}}))).into_response()
}

fn request(messages: Vec<Message>) -> ChatRequest {
    ChatRequest { input: Input::Chat(Conversation { messages, ..Default::default() }), ..Default::default() }
}

async fn ask(config: RemoteConfig) -> Result<Vec<ChatEvent>, ChatError> {
    RemoteModel::new(config).unwrap().chat(request(vec![Message::user("hi")])).try_collect().await
}

fn piece(index: usize, name: Option<&str>, arguments: &str) -> Value {
    json!({"tool_calls": [{"index": index, "id": name, "function": {"name": name, "arguments": arguments}}]})
}

fn call(name: &str, arguments: Value) -> ChatEvent {
    ChatEvent::ToolCall(ToolCall { id: name.into(), name: name.into(), arguments })
}

#[tokio::test]
async fn a_call_is_delivered_when_the_next_starts_and_a_cut_off_one_never() {
    let deltas = [
        json!({"reasoning": "hm"}),
        piece(0, Some("a"), "{\"x\":"),
        piece(0, None, "1}"),
        piece(1, Some("b"), "{\"y"),
    ];
    let started = |name: &str| ChatEvent::ToolCallStarted { name: name.into() };
    let (config, _) =
        canned(None, vec![sse(&deltas, Some("length")), sse(&deltas, Some("tool_calls"))]).await;

    let events = ask(config.clone()).await.unwrap();
    let expected = [
        ChatEvent::Accepted,
        ChatEvent::Reasoning("hm".into()),
        started("a"),
        call("a", json!({"x": 1})),
        started("b"),
    ];
    assert_eq!(events[..5], expected);
    assert!(matches!(&events[5], ChatEvent::Finished(finish) if finish.reason == FinishReason::Length));
    assert_eq!(ask(config).await.unwrap()[5], call("b", json!("{\"y")));
}

#[tokio::test]
async fn passing_failures_are_retried_until_output_has_been_seen() {
    let answers = vec![refusal(503, "loading"), refusal(429, "slow down"), sse(&[], None), hello()];
    let (config, seen) = canned(None, answers).await;
    assert_eq!(ask(config).await.unwrap()[1], ChatEvent::Text("Hello".into()));
    assert_eq!(seen.lock().unwrap().len(), 4);

    let (config, _) = canned(None, vec![sse(&[json!({"content": "Hel"})], None), hello()]).await;
    assert!(ask(config).await.unwrap_err().to_string().contains("before it was whole"));
}

#[tokio::test]
async fn a_refusal_names_the_server_and_the_remedy_but_no_secret() {
    let (mut config, seen) = canned(None, vec![refusal(401, "bad key")]).await;
    config.base_url += "/v1/?token=hunter2";
    config.api_key = Some("secret".into());
    config.headers = vec![("X-Team".into(), "ops".into())];
    let error = ask(config).await.unwrap_err().to_string();
    assert!(error.contains("/v1 answered 401 Unauthorized: bad key; check the key"), "{error}");
    assert!(!error.contains("hunter2"));
    let [(headers, _)] = &seen.lock().unwrap()[..] else { panic!("retried") };
    assert_eq!([&headers["authorization"], &headers["x-team"]], ["Bearer secret", "ops"]);
}

#[tokio::test]
async fn only_one_system_message_is_sent_and_it_comes_first() {
    let (config, seen) = canned(None, vec![hello()]).await;
    let messages = vec![Message::system("a"), Message::system("b"), Message::user("c"), Message::system("d")];
    RemoteModel::new(config).unwrap().chat(request(messages)).try_collect::<Vec<_>>().await.unwrap();
    let expected = json!({
        "model": "m",
        "messages": [
            {"role": "system", "content": "a\n\nb"}, {"role": "user", "content": "c"}, {"role": "user", "content": "d"},
        ],
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    assert_eq!(seen.lock().unwrap()[0].1, expected);
}

#[tokio::test]
async fn the_name_and_context_come_from_the_model_list() {
    for card in [json!({"id": "q", "max_model_len": 9000}), json!({"id": "q", "meta": {"n_ctx": 9000}})] {
        let (config, _) = canned(Some(json!({"data": [card]})), vec![]).await;
        let info = RemoteModel::new(RemoteConfig { model: None, ..config }).unwrap().info().await.unwrap();
        assert_eq!((info.name.as_str(), info.context_tokens), ("q", 9000));
    }
}

#[tokio::test]
async fn a_silent_model_list_stops_nothing_and_a_refusal_tells_the_context() {
    let too_long =
        || refusal(400, "The input (5000 tokens) is longer than the model's context length (4096 tokens).");
    let (config, seen) = canned(None, vec![too_long(), too_long()]).await;
    let model = RemoteModel::new(config).unwrap();
    let request = ChatRequest { max_tokens: Some(100), ..request(vec![Message::user("hi")]) };
    let error = model.chat(request).try_collect::<Vec<_>>().await.unwrap_err();
    assert_eq!(error, ChatError::ContextLengthExceeded { prompt_tokens: 5000, context_tokens: 4096 });
    assert_eq!(seen.lock().unwrap()[1].1.get("max_tokens"), None);
    assert_eq!(model.info().await.unwrap().context_tokens, 4096);
}

#[tokio::test]
async fn a_gateway_may_answer_all_at_once() {
    let whole = json!({
        "choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 4}},
    });
    let (config, _) = canned(None, vec![Json(whole).into_response()]).await;
    let events = ask(config).await.unwrap();
    assert_eq!(events[1], ChatEvent::Text("Hi".into()));
    assert!(matches!(&events[2], ChatEvent::Finished(finish) if finish.usage.cached_tokens == 4));
}
