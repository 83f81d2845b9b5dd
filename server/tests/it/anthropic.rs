//! Anthropic's messages.

use inboard_protocol::*;
use serde_json::json;

use crate::support::*;

const MESSAGES: &str = "/v1/messages";

#[tokio::test]
async fn a_message_sent_back_is_the_same_conversation() {
    let mut api = Api::new(full_reply()).await;
    let whole = api.json(MESSAGES, &hello()).await;
    assert_eq!(whole["stop_reason"], "tool_use");
    assert_eq!(
        (&whole["usage"]["input_tokens"], &whole["usage"]["cache_read_input_tokens"]),
        (&json!(10), &json!(20))
    );
    assert_eq!(api.call().await.conversation().thinking.enabled, Some(false));

    let body = json!({
        "system": [{"type": "text", "text": "x-anthropic-billing-header: cch=1f"}, {"type": "text", "text": "Be brief."}],
        "messages": [
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "content": whole["content"]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "alpha"}]},
        ],
        "tools": [{"name": "read", "input_schema": {"type": "object"}}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": true},
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "output_config": {"effort": "max", "format": {"type": "json_schema", "schema": {"type": "object"}}},
        "stop_sequences": ["END"],
    });
    api.json(MESSAGES, &body).await;
    let call = api.call().await;
    let request = &call.request;
    assert_eq!(
        (&request.tool_choice, request.single_tool_call, request.stop.len()),
        (&ToolChoice::Required, true, 1)
    );
    assert_eq!(request.response_format, ResponseFormat::JsonSchema(json!({"type": "object"})));
    let conversation = call.conversation();
    assert_eq!(conversation.messages, replayed());
    assert_eq!(
        conversation.thinking,
        Thinking { enabled: Some(true), effort: Some(Effort::Max), budget: Some(1024) }
    );
    assert_eq!(api.json("/v1/messages/count_tokens", &body).await, json!({"input_tokens": 5}));
}

#[tokio::test]
async fn a_stream_opens_and_closes_each_block_in_turn() {
    let frames = Api::new(full_reply()).await.stream(MESSAGES, &hello()).await;
    let block = |deltas| {
        [vec!["content_block_start"], vec!["content_block_delta"; deltas], vec!["content_block_stop"]]
            .concat()
    };
    let expected = [
        vec!["message_start"],
        block(3),
        block(2),
        block(1),
        block(1),
        vec!["message_delta", "message_stop"],
    ];
    assert_eq!(kinds(&frames), expected.concat());
    assert_eq!(frames[0]["message"]["usage"]["input_tokens"], 10);
    let last_call = json!({"type": "input_json_delta", "partial_json": r#"{"path":"a.txt"}"#});
    assert_eq!((&frames[14]["index"], &frames[14]["delta"]), (&json!(3), &last_call));
}

#[tokio::test]
async fn refusals_have_anthropics_shape() {
    let too_long = ChatError::ContextLengthExceeded { prompt_tokens: 5000, context_tokens: 4096 };
    let api = Api::new(vec![Err(too_long)]).await;
    let error =
        json!({"type": "invalid_request_error", "message": "prompt is too long: 5000 tokens > 4096 maximum"});
    assert_eq!(answer(api.post(MESSAGES, &hello())).await, (400, json!({"type": "error", "error": error})));

    let in_result = json!([{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "image"}]}]);
    let cases = [
        (
            json!({"messages": [{"role": "user", "content": in_result}]}),
            "messages[0].content[0].content[0]: image",
        ),
        (json!({"messages": [{"role": "assistant", "content": "{"}]}), "prefilling"),
        (json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}), "tools[0]"),
        (json!({"thinking": {"type": "deep"}}), "thinking.type"),
        (
            json!({"context_management": {"edits": [{"type": "compact_20260112"}]}}),
            "context_management.edits[0]",
        ),
        (json!({"response_format": {"type": "json_object"}}), "output_config"),
    ];
    api.assert_refused(MESSAGES, &hello(), &cases).await;
}

#[tokio::test]
async fn claude_code_can_load_a_deferred_tool_and_keep_old_thinking() {
    let mut api = Api::new(full_reply()).await;
    let found = json!([{"type": "tool_reference", "tool_name": "Fetch"}]);
    let added = json!([{"type": "tool_addition", "tool": {"type": "tool_reference", "name": "Fetch"}}]);
    let definition = json!({"name": "Fetch", "description": "Newer.", "input_schema": {"type": "object"}});
    let defined =
        json!([{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}]);
    let body = json!({
        "messages": [
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": found}]},
            {"role": "system", "content": added},
            {"role": "system", "content": defined},
        ],
        "tools": [{"name": "Fetch", "input_schema": {"type": "object"}, "defer_loading": true}],
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    });
    api.json(MESSAGES, &body).await;
    let conversation = api.call().await.conversation();
    let news = "The tool Fetch is now available.";
    let result = Message::Tool { call_id: "c1".into(), content: news.into() };
    assert_eq!(conversation.messages, [result, Message::system(news), Message::system(news)]);
    assert_eq!((conversation.tools.len(), &*conversation.tools[0].description), (1, "Newer."));
    assert_eq!(conversation.template_options["preserve_thinking"], true);
}
