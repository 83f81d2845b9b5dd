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
    assert_encodes_as_the_library(&json, [text]);
}

fn assert_encodes_as_the_library(json: &[u8], texts: impl IntoIterator<Item = String>) {
    let (ours, library) =
        (Tokenizer::from_json(json).unwrap(), tokenizers::Tokenizer::from_bytes(json).unwrap());
    for text in texts {
        let expected = library.encode_fast(text.as_str(), false).unwrap();
        assert_eq!(ours.encode(&text).unwrap(), expected.get_ids(), "{text:?}");
    }
}

/// Merges in any order, given twice, with several ways to one token, and a byte that has no token.
#[test]
fn any_merges_are_applied_as_the_library_applies_them() {
    let mut random = fastrand::Rng::with_seed(11);
    let mut file = miniature_tokenizer();
    file["added_tokens"] = json!([]);
    for round in 0..40 {
        let (mut tokens, mut merges) = (["a", "b", "\""].map(String::from).to_vec(), Vec::new());
        for _ in 0..30 {
            let [left, right] = [(); 2].map(|()| tokens[random.usize(..tokens.len().min(12))].clone());
            tokens.extend(Some(format!("{left}{right}")).filter(|token| !tokens.contains(token)));
            merges.push(if round % 2 == 0 { json!([left, right]) } else { json!(format!("{left} {right}")) });
        }
        random.shuffle(&mut merges);
        let vocabulary: Map<_, _> = tokens.into_iter().zip((0..).map(Value::from)).collect();
        file["model"] =
            json!({"type": "BPE", "vocab": vocabulary, "merges": merges, "ignore_merges": round % 3 == 0});
        let text = |index: usize| {
            let length = random.usize(..if index < 10 { 2000 } else { 30 });
            let letters: &[u8] = if index.is_multiple_of(2) { b"aaaabbbb\"\"x" } else { b"aab" };
            (0..length).map(|_| char::from(letters[random.usize(..letters.len())])).collect()
        };
        assert_encodes_as_the_library(file.to_string().as_bytes(), (0..100).map(text));
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn real_text_and_long_runs_are_encoded_as_the_library_encodes_them() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut texts = ["model/qwen-hybrid.md", "model/synth_gguf.py"].map(read_shared).to_vec();
    for letters in ['a'..='z', '0'..='9', ' '..=' ', '\0'..='\u{7f}', '\0'..='\u{2fff}', '一'..='龥'] {
        texts.push((0..20_000).map(|_| random.char(letters.clone())).collect());
    }
    texts.push((0..20_000).map(|_| QWEN.tokenizer().decode(&[random.u32(..248_000)])).collect());
    assert_encodes_as_the_library(&real_tokenizer(), texts);
}

fn miniature_tokenizer() -> Value {
    serde_json::from_slice(&ChatAssets::miniature(CallSyntax::Xml).tokenizer_json).unwrap()
}

#[test]
fn options_that_are_not_applied_are_refused_by_name() {
    let refusal =
        |file: &Value| Tokenizer::from_json(file.to_string().as_bytes()).err().map(|why| why.to_string());
    let whole = miniature_tokenizer();
    let mut lacking = whole.clone();
    lacking["model"]["vocab"].as_object_mut().unwrap().remove("~").unwrap();
    for (file, option, value, is_refused) in [
        (&whole, "type", json!("WordPiece"), true),
        (&whole, "dropout", json!(0.1), true),
        (&whole, "dropout", json!(0), false),
        (&whole, "continuing_subword_prefix", json!("##"), true),
        (&whole, "continuing_subword_prefix", json!(""), false),
        (&whole, "end_of_word_suffix", json!("</w>"), true),
        (&whole, "end_of_word_suffix", json!(null), false),
        (&lacking, "unk_token", json!("a"), true),
        (&whole, "unk_token", json!("a"), false),
        (&lacking, "byte_fallback", json!(true), true),
        (&whole, "byte_fallback", json!(true), false),
    ] {
        let mut file = file.clone();
        file["model"][option] = value;
        assert_eq!(refusal(&file).map(|why| why.contains(option)), is_refused.then_some(true), "{option}");
    }
    for flag in ["single_word", "lstrip", "rstrip"] {
        let mut file = whole.clone();
        file["added_tokens"][0][flag] = json!(true);
        assert!(refusal(&file).is_some_and(|why| why.contains(flag)), "{flag}");
    }
    let mut file = whole;
    file["added_tokens"][0]["normalized"] = json!(true);
    for (normalizer, is_refused) in [("NFC", false), ("Lowercase", true)] {
        file["normalizer"] = json!({"type": normalizer});
        assert_eq!(refusal(&file).is_some(), is_refused, "{normalizer}");
    }
}

#[test]
fn steps_that_see_past_a_word_get_long_text_whole() {
    let bytes = |splits| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": splits});
    let fixed = json!({"type": "FixedLength", "length": 7});
    for (normalizer, pre_tokenizer) in [
        (json!({"type": "Prepend", "prepend": "a"}), bytes(true)),
        (json!({"type": "Strip", "strip_left": true, "strip_right": true}), bytes(true)),
        (json!({"type": "Replace", "pattern": {"String": "e t"}, "content": "-"}), bytes(true)),
        (json!(null), json!({"type": "Sequence", "pretokenizers": [fixed, bytes(false)]})),
    ] {
        let mut file = miniature_tokenizer();
        (file["normalizer"], file["pre_tokenizer"]) = (normalizer, pre_tokenizer);
        assert_encodes_as_the_library(file.to_string().as_bytes(), [" the".repeat(4500)]);
    }
}

/// Transcripts store tokens under this name.
#[test]
#[ignore = "needs the shared folder"]
fn the_real_formats_name_stays_the_same() {
    assert_eq!(QWEN.name(), "1-17f90654c37f6681");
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
