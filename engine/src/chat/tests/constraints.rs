use inboard_protocol::{FinishReason, ResponseFormat, ToolChoice};

use super::*;

fn awkward() -> ToolSpec {
    let parameters = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "additionalProperties": false,
        "required": ["count"],
        "properties": {
            "to": {"type": "string", "pattern": "(?!\\.)\\w+"},
            "text": {"type": "string", "maxLength": 100_000},
            "level": {"enum": [1, 12, "top"]},
            "extra": true,
            "lost": {"type": "array", "items": {"$ref": "#/definitions/Missing"}},
            "tree": {"$ref": "#/definitions/Node"},
            "count": {"type": "integer"},
        },
        "definitions": {"Node": {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/definitions/Node"}}}}},
    });
    tool("send", parameters)
}

fn check_switch_calls(run: &Run) {
    assert!(!run.message.tool_calls.is_empty(), "{:?}", run.written);
    for call in &run.message.tool_calls {
        let is_valid = call.arguments["on"].is_boolean()
            && call.arguments["room"].as_str().is_some_and(|room| room.starts_with("hall"));
        assert!(
            call.name == "switch" && is_valid || call.name == "ping" && call.arguments == json!({}),
            "{:?}",
            run.written
        );
    }
}

fn check_well_formed_calls_pass(driver: &Driver) {
    let syntax = driver.format.call_syntax();
    let open = tool("open", json!({"type": "object", "additionalProperties": true}));
    let request = ask(vec![
        shell(),
        awkward(),
        tool("ping", Value::Null),
        tool("shell_2", json!({"properties": {}})),
        open,
    ]);
    for (name, arguments) in [
        ("shell", json!({"command": "ls"})),
        (
            "shell",
            json!({"quiet": true, "command": "a <b> </parameter>\n\n\"é\" </think>\n", "timeout": -12}),
        ),
        ("shell", json!({"command": "", "quiet": false})),
        ("shell_2", json!({})),
        ("ping", json!({})),
        ("open", json!({"anything": "goes"})),
        (
            "send",
            json!({"tree": {"kids": [{"kids": []}]}, "lost": [1], "level": 12, "count": 1, "to": "me", "extra": 2}),
        ),
    ] {
        let block = call(syntax, name, &arguments);
        let script = format!("Now.\n{block}\n{block}\nDone.{END}");
        let run = driver.script(&request, &script);
        assert_eq!((run.written.as_str(), run.refused), (script.as_str(), 0));
        assert_eq!((run.message.tool_calls.len(), &run.message.tool_calls[1].arguments), (2, &arguments));
    }
}

#[test]
fn well_formed_calls_pass_in_any_parameter_order() {
    for syntax in SYNTAXES {
        check_well_formed_calls_pass(&Driver::new(syntax));
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn constraints_hold_with_the_real_vocabulary_and_template() {
    let shared = std::env::var("INBOARD_SHARED")
        .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared").into());
    let real = std::path::Path::new(&shared).join("model/oracle/real");
    let unpacked =
        std::process::Command::new("xz").arg("-dc").arg(real.join("tokenizer.json.xz")).output().unwrap();
    let template = std::fs::read_to_string(real.join("templates/qwen3.8.jinja")).ok();
    let driver =
        Driver::with_assets(&ChatAssets { tokenizer_json: unpacked.stdout, template, ..Default::default() });
    check_well_formed_calls_pass(&driver);
    let request =
        ChatRequest { tool_choice: ToolChoice::Named("switch".into()), ..ask(vec![shell(), switch()]) };
    check_switch_calls(&driver.script(&request, ""));
}

#[test]
fn an_opened_call_cannot_go_wrong() {
    for syntax in SYNTAXES {
        let driver = Driver::new(syntax);
        for (name, arguments) in
            [("bash", json!({})), ("switch", json!({"on": true})), ("switch", json!({"room": "roof"}))]
        {
            let run = driver
                .script(&ask(vec![switch(), tool("ping", Value::Null)]), &call(syntax, name, &arguments));
            check_switch_calls(&run);
        }
    }
}

#[test]
fn an_awkward_parameter_loosens_only_itself() {
    for syntax in SYNTAXES {
        let script = call(syntax, "send", &json!({"lost": [1], "count": "many"}));
        let run = Driver::new(syntax).script(&ask(vec![awkward()]), &script);
        assert!(run.written.contains("[1]") && !run.written.contains("many"), "{}", run.written);
    }
}

#[test]
fn reasoning_prose_and_code_are_never_constrained() {
    let bad = call(CallSyntax::Xml, "bash", &json!({}));
    let script = format!("{bad} No.</think>Use the <tool_call> tag:\n```\n{bad}\n```{END}");
    let run = Driver::new(CallSyntax::Xml).script(&thinking(ask(vec![shell()])), &script);
    assert_eq!((run.written, run.refused, run.message.tool_calls), (script, 0, vec![]));
}

#[test]
fn even_a_random_model_makes_the_call_that_is_demanded() {
    for syntax in SYNTAXES {
        let driver = Driver::new(syntax);
        for seed in 0..12 {
            let mut request = ask(vec![switch(), tool("ping", Value::Null)]);
            let named = seed % 2 == 0;
            request.tool_choice =
                if named { ToolChoice::Named("switch".into()) } else { ToolChoice::Required };
            conversation(&mut request).thinking.enabled = Some(seed % 3 != 0);
            conversation(&mut request).thinking.budget = Some(20);
            let run = driver.drive(&request, seed, |_| None);
            check_switch_calls(&run);
            assert_eq!(run.message.content, "");
            assert!(
                !named
                    || run.finish.reason == FinishReason::ToolCalls
                        && run.message.tool_calls[0].name == "switch"
            );
        }
    }
}

#[test]
fn required_calls_end_when_the_model_is_done() {
    let request = ChatRequest { tool_choice: ToolChoice::Required, ..ask(vec![shell()]) };
    let block = call(CallSyntax::Xml, "shell", &json!({"command": "df"}));
    for (script, calls) in [(format!("{block}\n{block}"), 2), (block.replace("df\n", "df"), 1)] {
        let run = Driver::new(CallSyntax::Xml).script(&request, &(script + END));
        assert_eq!((run.refused, run.message.tool_calls.len()), (0, calls));
    }
}

#[test]
fn what_the_grammar_dictates_is_not_sampled() {
    for syntax in SYNTAXES {
        let request =
            ChatRequest { tool_choice: ToolChoice::Named("shell".into()), ..ask(vec![shell(), switch()]) };
        let script = call(syntax, "shell", &json!({"command": "df"}));
        let driver = Driver::new(syntax);
        let run = driver.script(&request, &script);
        assert_eq!(run.written, script);
        assert!(
            run.sampled < driver.format.tokenizer().encode(&script).unwrap().len() / 2,
            "{syntax:?}: {}",
            run.sampled
        );
    }
}

#[test]
fn tool_choice_none_yields_no_call() {
    for syntax in SYNTAXES {
        let request =
            ChatRequest { tool_choice: ToolChoice::None, max_tokens: Some(5), ..ask(vec![shell()]) };
        let run = Driver::new(syntax).script(&request, &call(syntax, "shell", &json!({"command": "df"})));
        assert!(run.refused > 0 && !run.written.starts_with('<') && run.message.tool_calls.is_empty());
    }
}

#[test]
fn a_schema_binds_the_content_and_not_the_reasoning() {
    let properties =
        json!({"ok": {"type": "boolean"}, "size": {"type": "integer", "minimum": 1, "maximum": 9}});
    let schema = json!({"type": "object", "properties": properties, "required": ["ok", "size"], "additionalProperties": false});
    let request =
        ChatRequest { response_format: ResponseFormat::JsonSchema(schema), ..thinking(ask(vec![])) };
    for (syntax, script) in [
        (CallSyntax::Xml, "Not JSON.</think>\n\nNor this."),
        (CallSyntax::Xml, "Not JSON.<|im_end|>"),
        (CallSyntax::Hermes, "<think>Not JSON.</think>"),
    ] {
        let run = Driver::new(syntax).script(&request, script);
        let answer: Value = serde_json::from_str(&run.message.content).unwrap();
        assert!(
            answer["ok"].is_boolean() && answer["size"].as_u64().is_some_and(|size| (1..=9).contains(&size))
        );
        assert_eq!(
            (run.message.reasoning.as_str(), run.finish.reason),
            ("Not JSON.", FinishReason::EndOfTurn)
        );
    }
}

#[test]
fn with_tools_and_a_json_format_the_reply_is_either() {
    let driver = Driver::new(CallSyntax::Xml);
    let request = ChatRequest { response_format: ResponseFormat::JsonObject, ..ask(vec![shell()]) };
    let answer = r#"{"tag": "<tool_call>{ opens a call"}"#;
    assert_eq!(driver.script(&request, answer).message.content, answer);
    let run = driver.script(&request, &(call(CallSyntax::Xml, "shell", &json!({"command": "df"})) + END));
    assert_eq!((run.refused, run.message.tool_calls.len()), (0, 1));
}

#[test]
fn a_budget_closes_the_reasoning_between_characters() {
    let driver = Driver::new(CallSyntax::Xml);
    let mut request = thinking(ask(vec![]));
    conversation(&mut request).thinking.budget = Some(3);
    let run = driver.script(&request, &format!("Hm完\n</think>\n\nYes.{END}"));
    assert_eq!(
        (run.message.reasoning.as_str(), run.message.content.as_str(), run.sampled),
        ("Hm完", "Yes.", 10)
    );
}

#[test]
fn padding_and_control_tokens_are_never_written() {
    let driver = Driver::new(CallSyntax::Xml);
    let start = driver.format.tokenizer().added_token("<|im_start|>").unwrap();
    for token in [start, driver.format.tokenizer().vocabulary_size() as u32] {
        let run = driver.drive(&ChatRequest { max_tokens: Some(1), ..ask(vec![]) }, 0, |_| Some(token));
        assert_eq!(run.refused, 1);
    }
}
