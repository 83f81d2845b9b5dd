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
        (json!({"tools": [{"type": "web_search"}]}), r#"web_search = "disabled""#),
        (json!({"response_format": {"type": "json_object"}}), "text.format"),
        (json!({"truncation": "auto"}), "truncation"),
        (json!({"input": null}), "input"),
    ];
    Api::new(full_reply()).await.assert_refused(RESPONSES, &json!({"input": "Hello"}), &cases).await;
}

#[tokio::test]
async fn codexs_free_form_tool_is_a_function_to_the_model_and_text_to_codex() {
    let arguments = json!({"input": "text(\"hi\")\n"});
    let call = ToolCall { id: "c1".into(), name: "functions__exec".into(), arguments };
    let reply = [ChatEvent::ToolCall(call.clone()), finished(FinishReason::ToolCalls)];
    let mut api = Api::new(accepted(reply)).await;
    let format = json!({"type": "grammar", "syntax": "lark", "definition": "start: SOURCE"});
    let exec = json!({"type": "custom", "name": "exec", "format": format});
    let tools = json!([{"type": "namespace", "name": "functions", "tools": [exec]}]);
    let mut input = vec![
        json!({"type": "additional_tools", "role": "developer", "tools": tools}),
        json!({"role": "user", "content": "Hello"}),
    ];
    let frames = api.stream(RESPONSES, &json!({"input": input})).await;
    assert_eq!(kinds(&frames)[3..5], ["custom_tool_call_input.delta", "custom_tool_call_input.done"]);
    let item = &frames[5]["item"];
    assert_eq!([&item["type"], &item["namespace"], &item["name"]], ["custom_tool_call", "functions", "exec"]);
    assert_eq!(item["input"], call.arguments["input"]);
    let offered = api.call().await.conversation().tools.remove(0);
    assert_eq!((&offered.name, &offered.parameters["required"]), (&call.name, &json!(["input"])));
    assert!(offered.parameters.to_string().contains("start: SOURCE"));

    input.extend([item.clone(), json!({"type": "custom_tool_call_output", "call_id": "c1", "output": "hi"})]);
    api.json(RESPONSES, &json!({"input": input, "reasoning": {"context": "all_turns"}})).await;
    let conversation = api.call().await.conversation();
    let reply = AssistantMessage { tool_calls: vec![call], ..AssistantMessage::default() };
    let result = Message::Tool { call_id: "c1".into(), content: "hi".into() };
    assert_eq!(conversation.messages, [Message::user("Hello"), Message::Assistant(reply), result]);
    assert_eq!(conversation.template_options["preserve_thinking"], true);
}
