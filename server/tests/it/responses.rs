//! OpenAI's responses.

use inboard_protocol::*;
use serde_json::{Value, json};

use crate::support::*;

const RESPONSES: &str = "/v1/responses";

#[tokio::test]
async fn a_response_sent_back_is_the_same_conversation() {
    let mut api = Api::new(full_reply()).await;
    let tools = json!([
        {"type": "function", "name": "read", "parameters": {"type": "object"}},
        {"type": "namespace", "name": "fs", "tools": [{"type": "function", "name": "stat"}]},
    ]);
    let whole = api.json(RESPONSES, &json!({"input": "Hello", "tools": tools, "store": false})).await;
    assert_eq!(
        (&whole["status"], &whole["usage"]["input_tokens_details"]["cached_tokens"]),
        (&json!("completed"), &json!(20))
    );
    assert_eq!(
        (&whole["output"][3]["namespace"], &whole["output"][3]["name"]),
        (&json!("fs"), &json!("stat"))
    );
    assert_eq!(api.call().await.conversation().tools[1].name, "fs__stat");

    let mut input = vec![json!({"role": "user", "content": [{"type": "input_text", "text": "Hello"}]})];
    input.extend(whole["output"].as_array().unwrap().clone());
    input.push(json!({"type": "function_call_output", "call_id": "c1", "output": "alpha"}));
    let body = json!({"instructions": "Be brief.", "input": input, "reasoning": {"effort": "low"}, "max_output_tokens": 5});
    api.json(RESPONSES, &body).await;
    let call = api.call().await;
    assert_eq!(call.request.max_tokens, Some(5));
    let conversation = call.conversation();
    assert_eq!((conversation.messages, conversation.thinking.effort), (replayed(), Some(Effort::Low)));
}

#[tokio::test]
async fn a_stream_is_numbered_and_says_when_it_was_cut_short() {
    let api = Api::new(accepted([text("Hel"), text("lo"), finished(FinishReason::Length)])).await;
    let frames = api.stream(RESPONSES, &json!({"input": "Hello"})).await;
    let expected = "created in_progress output_item.added content_part.added output_text.delta output_text.delta \
        output_text.done content_part.done output_item.done incomplete";
    assert_eq!(kinds(&frames).join(" "), expected);
    assert!(frames.iter().enumerate().all(|(index, frame)| frame["sequence_number"] == index));
    let response: &Value = &frames[9]["response"];
    assert_eq!(response["incomplete_details"]["reason"], "max_output_tokens");
    assert_eq!(response["output"][0]["content"][0]["text"], "Hello");
}

#[tokio::test]
async fn state_and_hosted_tools_are_refused_by_name() {
    let cases = [
        (json!({"previous_response_id": "resp_1"}), "previous_response_id"),
        (json!({"input": [{"type": "item_reference", "id": "msg_1"}]}), "input[0]"),
        (json!({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}), "input_image"),
        (json!({"tools": [{"type": "web_search"}]}), "web_search"),
        (json!({"truncation": "auto"}), "truncation"),
        (json!({"input": null}), "input"),
    ];
    Api::new(full_reply()).await.assert_refused(RESPONSES, &json!({"input": "Hello"}), &cases).await;
}
