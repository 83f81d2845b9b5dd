//! Limits, cancellation, keep-alives and draining.

use std::time::Duration;

use inboard_protocol::*;
use inboard_server::http::ApiConfig;
use serde_json::{Value, json};

use crate::support::*;

fn streaming() -> Value {
    with(&hello(), json!({"stream": true}))
}

#[tokio::test]
async fn a_client_that_leaves_cancels_its_request_and_frees_its_place() {
    let mut api = Api::with(accepted([]), ApiConfig { max_requests: 1, ..ApiConfig::default() }).await;
    for body in [hello(), streaming()] {
        let request = api.post(CHAT, &body);
        let client = tokio::spawn(async { request.send().await?.text().await });
        let call = api.call().await;
        assert_eq!(answer(api.post(CHAT, &hello())).await.0, 429);
        client.abort();
        call.reply.closed().await;
    }
}

#[tokio::test]
async fn a_reader_that_stops_stalls_nobody() {
    let mut api = Api::new(accepted([])).await;
    let _unread = api.post(CHAT, &streaming()).send().await.unwrap();
    let stalled = api.call().await;
    for _ in 0..16 {
        stalled.reply.send(text(&"x".repeat(1 << 19))).unwrap();
    }
    let other = tokio::spawn(answer(api.post(CHAT, &hello())));
    api.call().await.reply.send(finished(FinishReason::EndOfTurn)).unwrap();
    assert_eq!(other.await.unwrap().0, 200);
}

#[tokio::test]
async fn silence_is_filled_with_keep_alives() {
    let config = ApiConfig { keep_alive: Duration::from_millis(5), ..ApiConfig::default() };
    let api = Api::with(accepted([]), config).await;
    let body = with(&streaming(), json!({"input": "Hello"}));
    for (path, sign) in [
        (CHAT, "\n: keep-alive\n\n"),
        (CHAT, r#""delta":{},"#),
        ("/v1/messages", "event: ping\n"),
        ("/v1/responses", r#"data: {"type":"keepalive","sequence_number":3}"#),
    ] {
        let mut response = api.post(path, &body).send().await.unwrap();
        let mut seen = String::new();
        while !seen.contains(sign) {
            seen += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
        }
    }
}

#[tokio::test]
async fn progress_that_the_client_never_sees_does_not_put_a_keep_alive_off() {
    let config = ApiConfig { keep_alive: Duration::from_millis(50), ..ApiConfig::default() };
    let mut api = Api::with(accepted([]), config).await;
    let mut response = api.post(CHAT, &streaming()).send().await.unwrap();
    let call = api.call().await;
    tokio::spawn(async move {
        while call.reply.send(ChatEvent::Prefill { done: 1, cached: 0, total: 9 }).is_ok() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
    while !str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap().contains("keep-alive") {}
}

#[tokio::test]
async fn a_shutdown_lets_replies_finish() {
    let mut api = Api::new(accepted([])).await;
    let response = api.post(CHAT, &streaming()).send().await.unwrap();
    api.shutdown.cancel();
    while api.get("/health").send().await.is_ok() {}
    assert!(!api.serving.is_finished());
    api.call().await.reply.send(finished(FinishReason::EndOfTurn)).unwrap();
    assert!(response.text().await.unwrap().ends_with("data: [DONE]\n\n"));
    api.serving.await.unwrap().unwrap();
}

#[tokio::test]
async fn bodies_past_the_limits_are_refused_and_saved_files_are_not() {
    let api = Api::new(full_reply()).await;
    let nested = |depth| {
        format!(r#"{{"messages":[{{"role":"user"}}],"x":{}{}}}"#, "[".repeat(depth), "]".repeat(depth))
    };
    let brackets_in_text = json!({"messages": [{"role": "user", "content": "\\\"[".repeat(500)}]});
    for (body, expected) in [
        (" ".repeat((16 << 20) + 1), 413),
        (nested(100), 400),
        (nested(99), 200),
        (brackets_in_text.to_string(), 200),
        (format!("\u{feff}{}\r\n", hello()), 200),
        ("{\"messages\": [".to_owned(), 400),
        ("[]".to_owned(), 400),
    ] {
        let (status, answer) = answer(api.post(CHAT, &Value::Null).body(body)).await;
        assert_eq!((status, answer["error"]["message"].is_string()), (expected, expected != 200), "{answer}");
    }
}

#[tokio::test]
async fn the_models_refusal_is_a_status_even_for_a_stream() {
    for (error, expected, words) in [
        (
            ChatError::ContextLengthExceeded { prompt_tokens: 5000, context_tokens: 4096 },
            400,
            "context_length_exceeded",
        ),
        (ChatError::invalid("temperature", "must be from 0 to 2"), 400, "temperature: must be"),
        (ChatError::Overloaded, 429, "rate_limit_error"),
        (ChatError::Unavailable("gone".into()), 503, "server_error"),
    ] {
        let (status, answer) = answer(Api::new(vec![Err(error)]).await.post(CHAT, &streaming())).await;
        assert!(status == expected && answer.to_string().contains(words), "{status} {answer}");
    }
}

#[tokio::test]
async fn a_failure_midway_is_told_in_each_apis_way() {
    let mut events = accepted([text("Hel")]);
    events.push(Err(ChatError::Failed("the device is lost".into())));
    let api = Api::new(events).await;
    assert_eq!(answer(api.post(CHAT, &hello())).await.0, 500);
    assert_eq!(api.stream(CHAT, &hello()).await[2]["error"]["message"], "the device is lost");
    assert_eq!(api.stream("/v1/messages", &hello()).await.last().unwrap()["error"]["type"], "api_error");
    let frames = api.stream("/v1/responses", &json!({"input": "Hello"})).await;
    assert_eq!(kinds(&frames).last(), Some(&"failed"));
}
