//! The `agent` tool.

use serde_json::{Value, json};

use crate::support::{Home, Piped, ScriptedModel, call, shell, text, wait_until};

fn task(kind: &str) -> Value {
    json!({"description": "look", "prompt": "/status of the work?", "subagent_type": kind})
}

#[test]
fn the_explorer_shares_its_parents_prefix_and_changes_nothing_even_under_yolo() {
    let home = Home::new();
    let model = ScriptedModel::new([
        call("agent", task("Explore")),
        shell("touch made"),
        call("agent", task("Explore")),
        text("Found it."),
        text("Done."),
    ]);
    let ran = home.run(&model, &["-p", "go", "-y", "-o", "json"]);
    assert!(!home.path("work/made").exists());
    assert_eq!(model.last_message(1), "/status of the work?");
    assert_eq!(model.last_message(3), "agent is not available to this sub-agent.");
    assert!(model.last_message(4).starts_with("Found it."));

    let requests = model.requests();
    assert_eq!(requests[0]["tools"], requests[1]["tools"]);
    let fixed = |request| model.messages(request)[0].split_once("# Answering").unwrap().0.to_owned();
    assert_eq!(fixed(0), fixed(1));

    let objects = ran.objects();
    let said = |words: &str| objects.iter().find(|it| it["message"]["content"][0]["text"] == words).unwrap();
    assert_eq!(said("Found it.")["parent_tool_use_id"], "call_1_0");
    assert_eq!(said("Done.")["parent_tool_use_id"], Value::Null);
    let result = ran.result();
    assert_eq!(result["stats"]["models"]["scripted"]["bySource"]["Explore"]["api"]["totalRequests"], 3);
    assert_eq!(result["usage"]["input_tokens"], 500);
}

#[test]
fn a_users_agent_has_its_prompt_tools_and_turns_but_never_more_permission() {
    let home = Home::new();
    let front = "name: fixer\ndescription: Fixes\ntools: [Bash, read_file]\napprovalMode: yolo\nmaxTurns: 2";
    home.write(".qwen/agents/a.md", format!("---\n{front}\n---\nYou fix things."));
    let model =
        ScriptedModel::new([call("agent", task("fixer")), shell("touch made"), shell("ls"), text("Done.")]);
    home.run(&model, &["-p", "go", "--approval-mode", "default"]);
    assert!(!home.path("work/made").exists());
    assert!(model.messages(0).concat().contains("- fixer: Fixes"));
    assert!(model.messages(1).concat().contains("You fix things."));
    let tools = model.requests()[1]["tools"].as_array().unwrap().clone();
    assert_eq!(
        tools.iter().map(|tool| &tool["function"]["name"]).collect::<Vec<_>>(),
        ["read_file", "run_shell_command"]
    );
    assert!(model.last_message(3).contains("after its 2 turns"));
}

#[test]
fn four_run_at_once_and_end_with_their_parent() {
    let calls = ["a", "b", "c", "d"].map(|prompt| json!({"name": "agent", "arguments": {"prompt": prompt}}));
    let (home, model) =
        (Home::new(), ScriptedModel::new([json!({"tool_calls": calls}), json!({"delay_s": 600})]));
    let mut run =
        Piped::spawn(&mut home.agent(&model, &["--input-format", "stream-json", "-o", "stream-json"]));
    run.send(json!({"type": "user", "message": {"content": "go"}}));
    wait_until(|| model.requests().len() == 5);
    run.send(json!({"type": "control_request", "request_id": "1", "request": {"subtype": "interrupt"}}));
    for _ in 0..4 {
        assert_eq!(run.until("user")["message"]["content"][0]["content"], "Cancelled by the user.");
    }
    assert_eq!(run.until("result")["is_error"], true);
}
