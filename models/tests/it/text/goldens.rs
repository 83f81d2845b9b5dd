//! Agreement with transformers and with the tokenizers library's own pipeline.

use inboard_models::text::{Template, Tokenizer, TokenizerError};
use serde_json::Map;

use super::*;

fn ids(value: &Value) -> Vec<u32> {
    serde_json::from_value(value.clone()).unwrap()
}

fn expected<'a>(row: &'a Value, template: &str) -> &'a Value {
    &row["expected"][template.trim_end_matches("-2026-11")]
}

/// The row as an API client's request would arrive.
fn as_conversation(row: &Value) -> Conversation {
    let message = |message: &Value| {
        let parts = message["content"].as_array().into_iter().flatten().map(|part| &part["text"]);
        let content: String = parts.chain([&message["content"]]).filter_map(Value::as_str).collect();
        let call = |call: &Value| ToolCall {
            id: call["id"].as_str().unwrap().into(),
            name: call["function"]["name"].as_str().unwrap().into(),
            arguments: call["function"]["arguments"].clone(),
        };
        match message["role"].as_str().unwrap() {
            "user" => Message::user(content),
            "tool" => result(&content),
            "assistant" => Message::Assistant(AssistantMessage {
                reasoning: message["reasoning_content"].as_str().unwrap_or("").into(),
                content,
                tool_calls: message["tool_calls"].as_array().into_iter().flatten().map(call).collect(),
                tokens: None,
            }),
            _ => Message::system(content),
        }
    };
    Conversation {
        tools: tools_of(row),
        template_options: row["options"].as_object().unwrap().clone(),
        ..conversation(row["messages"].as_array().unwrap().iter().map(message).collect())
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn tokenizer_goldens() {
    let tiny = Tokenizer::from_json(&real_assets("qwen3.8").tokenizer_json).unwrap();
    for row in rows("model/oracle/goldens/tokenizer.jsonl") {
        let text = row["text"].as_str().unwrap();
        assert_eq!(QWEN.tokenizer().encode(text).unwrap(), ids(&row["ids"]), "{text:?}");
        assert_eq!(tiny.encode(text).unwrap(), ids(&row["tiny_ids"]), "{text:?}");
        assert_eq!(QWEN.tokenizer().decode(&ids(&row["ids"])), row["decoded"]);
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn templates_render_and_refuse_as_transformers_does() {
    for name in REAL_TEMPLATES {
        let template = Template::new(&real_assets(name).template.unwrap()).unwrap();
        for row in rows("model/oracle/goldens/chat.jsonl") {
            let mut variables: Map<_, _> = row["options"].as_object().unwrap().clone();
            variables.extend(["messages", "tools"].map(|key| (key.to_owned(), row[key].clone())));
            let expected = expected(&row, name);
            match template.render(&variables) {
                Ok(text) => assert_eq!(text, expected["text"], "{name}, {}", row["name"]),
                // This one is Jinja's own error, in its own words.
                Err(_) if row["name"] == "arguments_as_string" => assert!(expected["error"].is_string()),
                Err(error) => assert_eq!(error.to_string(), expected["error"], "{name}, {}", row["name"]),
            }
        }
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn prompts_match_the_goldens_and_none_is_refused() {
    let mut rows = rows("model/oracle/goldens/chat.jsonl");
    rows.retain(|row| row["name"] != "image_part" && row["name"] != "no_generation_prompt");
    for name in REAL_TEMPLATES {
        let format = ChatFormat::new(&real_assets(name)).unwrap();
        assert_eq!(format.call_syntax(), CallSyntax::Xml);
        for row in &rows {
            let tokens = prompt(&format, &as_conversation(row)).tokens;
            if let Some(text) = expected(row, name)["text"].as_str() {
                assert_eq!(tokens, format.tokenizer().encode(text).unwrap(), "{name}, {}", row["name"]);
            }
        }
    }
    for row in rows.iter().filter(|row| expected(row, "qwen3.8")["ids"].is_array()) {
        assert_eq!(prompt(&QWEN, &as_conversation(row)).tokens, ids(&expected(row, "qwen3.8")["ids"]));
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn high_effort_becomes_the_nearest_level() {
    let with_effort = |effort: &str| {
        let mut conversation = conversation(vec![Message::user("Hi")]);
        conversation.template_options.insert("reasoning_effort".into(), effort.into());
        prompt_text(&QWEN, &conversation)
    };
    assert_eq!(with_effort("high"), with_effort("xhigh"));
    assert_eq!(with_effort("minimal"), with_effort("low"));
    assert_ne!(with_effort("low"), with_effort("xhigh"));
}

#[test]
fn long_text_is_encoded_as_the_library_encodes_it_whole() {
    let json = ChatAssets::miniature(CallSyntax::Xml).tokenizer_json;
    let words = ["the", " ", "  ", "\n", "\n\n", ".", "e\u{301}", "完", "name", "</", "<think>", "12"];
    let mut random = fastrand::Rng::with_seed(7);
    let mut text: String = (0..2000).map(|_| words[random.usize(..words.len())]).collect();
    text += &text.replace("<think>", "").repeat(12);
    let whole = tokenizers::Tokenizer::from_bytes(&json).unwrap().encode_fast(text.as_str(), false).unwrap();
    assert_eq!(Tokenizer::from_json(&json).unwrap().encode(&text).unwrap(), whole.get_ids());
}

#[test]
fn text_far_past_the_limit_is_refused_with_an_estimate() {
    let format = miniature(CallSyntax::Xml);
    let error = format.raw_prompt(&" the".repeat(1_000_000), 1000).unwrap_err();
    assert!(matches!(error, TokenizerError::TooLong { tokens: 990_000..=1_010_000 }), "{error}");
}

#[test]
fn a_damaged_tokenizer_is_an_error() {
    let json = String::from_utf8(ChatAssets::miniature(CallSyntax::Xml).tokenizer_json).unwrap();
    for damaged in [
        &json[..json.len() / 2],
        &json.replace("\"am e\"", "\"ame ame ame\""),
        &json.replace("\"id\":276", "\"id\":4000000000"),
        &json.replace("ByteLevel", "Whitespace"),
    ] {
        assert!(Tokenizer::from_json(damaged.as_bytes()).is_err());
    }
}
