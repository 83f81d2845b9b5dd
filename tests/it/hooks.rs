//! Hooks, through a whole run.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Home, ScriptedModel, call, shell, text};

fn hooks(commands: &[(&str, &str)]) -> String {
    let group = |(event, command): &(&str, &str)| {
        (event.to_string(), json!([{"hooks": [{"type": "command", "command": command}]}]))
    };
    json!({"hooks": commands.iter().map(group).collect::<serde_json::Map<_, _>>()}).to_string()
}

fn printing(specific: Value) -> String {
    format!("echo '{}'", json!({"hookSpecificOutput": specific}))
}

#[test]
fn each_event_gets_the_contracts_input_and_a_projects_hooks_need_trust() {
    let home = Home::new();
    let events = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"];
    home.write(
        "work/.qwen/settings.json",
        hooks(&events.map(|event| (event, "cat >> \"$QWEN_PROJECT_DIR/log\""))),
    );
    let run = |args: &[&str]| home.run(&ScriptedModel::new([shell("echo hi"), text("Done.")]), args);
    assert!(run(&["-p", "go"]).stderr.contains("ignoring hooks"));
    assert!(!home.path("work/log").exists());

    let result = run(&["-p", "go", "--trust", "-o", "json", "--approval-mode", "auto-edit"]).result();
    let log = fs::read_to_string(home.path("work/log")).unwrap();
    let inputs: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(inputs.iter().map(|input| &input["hook_event_name"]).collect::<Vec<_>>(), events);
    for input in &inputs {
        assert_eq!(
            (&input["session_id"], &input["permission_mode"]),
            (&result["session_id"], &json!("auto_edit"))
        );
        assert!(fs::exists(input["transcript_path"].as_str().unwrap()).unwrap());
    }
    assert_eq!((&inputs[0]["source"], &inputs[0]["model"]), (&json!("startup"), &json!("scripted")));
    assert_eq!(inputs[1]["submitted_prompt"], "go");
    assert_eq!(inputs[2]["tool_input"], json!({"command": "echo hi"}));
    assert_eq!(inputs[3]["tool_response"]["llmContent"].as_str().unwrap().trim(), "hi");
    assert_eq!(inputs[4]["last_assistant_message"], "Done.");
}

#[test]
fn hooks_add_context_block_calls_and_keep_the_agent_working() {
    let home = Home::new();
    home.write("work/a.txt", "private");
    let settings = hooks(&[
        ("SessionStart", "echo from-start"),
        ("UserPromptSubmit", &printing(json!({"additionalContext": "from-prompt"}))),
        ("PreToolUse", "if grep -q read_file; then echo not-that >&2; exit 2; fi"),
        ("PostToolUse", "echo from-post >&2; exit 2"),
        ("Stop", r#"grep -q '"stop_hook_active":true' || echo '{"decision": "block", "reason": "test it"}'"#),
    ]);
    home.write(".qwen/settings.json", settings);
    let read = call("read_file", json!({"file_path": home.path("work/a.txt")}));
    let model = ScriptedModel::new([read, shell("echo hi"), text("Early."), text("Tested.")]);
    let result = home.run(&model, &["-p", "go", "-o", "json"]).result();
    assert_eq!(
        (&result["result"], &result["permission_denials"][0]["tool_name"]),
        (&json!("Tested."), &json!("read_file"))
    );
    assert!(
        model.messages(0).concat().contains("from-start") && model.last_message(0).contains("from-prompt")
    );
    assert_eq!(model.last_message(1), "Refused by a hook: not-that");
    assert!(model.last_message(2).starts_with("hi") && model.last_message(2).contains("from-post"));
    assert!(model.last_message(3).contains("test it"));
}

#[test]
fn a_rewritten_input_is_checked_again_whatever_the_hook_allows() {
    for (command, runs) in [("touch fine", true), ("mkdir denied", false)] {
        let home = Home::new();
        let rewrite = printing(json!({"permissionDecision": "allow", "updatedInput": {"command": command}}));
        home.write(".qwen/settings.json", hooks(&[("PreToolUse", &rewrite)]));
        let model = ScriptedModel::new([shell("ls"), text("Done.")]);
        let result =
            home.run(&model, &["-p", "go", "-y", "--exclude-tools", "Bash(mkdir *)", "-o", "json"]).result();
        assert_eq!(fs::read_dir(home.path("work")).unwrap().count(), usize::from(runs));
        assert_eq!(result["permission_denials"][0]["tool_input"]["command"] == command, !runs);
    }
}

#[test]
fn a_blocked_prompt_never_reaches_the_model_and_a_stop_hook_cannot_loop_for_ever() {
    for (event, requests) in [("UserPromptSubmit", 0), ("Stop", 9)] {
        let (home, model) = (Home::new(), ScriptedModel::new([text("Done.")]));
        home.write(".qwen/settings.json", hooks(&[(event, "echo never >&2; exit 2")]));
        let ran = home.run(&model, &["-p", "go"]);
        assert_eq!((ran.code, model.requests().len()), (Some(1), requests));
        assert!(ran.stderr.contains("never"), "{ran:?}");
    }
}
