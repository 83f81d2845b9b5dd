//! A program that drives the session with `--input-format stream-json`.

use serde_json::{Value, json};

use crate::support::{Home, Piped, ScriptedModel, call, shell, text, wait_until};

fn start(home: &Home, model: &ScriptedModel, args: &[&str]) -> Piped {
    let formats = ["--input-format", "stream-json", "-o", "stream-json", "--approval-mode", "default"];
    Piped::spawn(home.agent(model, &formats).args(args))
}

fn prompt(run: &mut Piped, text: &str) {
    run.send(
        json!({"type": "user", "message": {"role": "user", "content": [{"type": "text", "text": text}]}}),
    );
}

fn request(run: &mut Piped, request: Value) -> Value {
    run.send(json!({"type": "control_request", "request_id": "r", "request": request}));
    run.until("control_response")["response"].take()
}

fn answer(run: &mut Piped, response: Value) {
    let id = &run.until("control_request")["request_id"];
    run.send(json!({"type": "control_response", "response": {"subtype": "success", "request_id": id, "response": response}}));
}

#[test]
fn the_clients_input_is_what_runs_unless_a_rule_denies_it() {
    let home = Home::new();
    let model = ScriptedModel::new([shell("touch a"), shell("touch b"), shell("touch c"), text("Done.")]);
    let mut run = start(&home, &model, &["--exclude-tools", "Bash(mkdir *)"]);
    prompt(&mut run, "x");
    answer(&mut run, json!({"behavior": "allow", "updatedInput": {"command": "touch changed"}}));
    answer(&mut run, json!({"behavior": "allow", "updatedInput": {"command": "mkdir denied"}}));
    answer(&mut run, json!({"behavior": "deny", "message": "not that one"}));
    assert_eq!(run.until("result")["permission_denials"].as_array().unwrap().len(), 1);
    let made: Vec<_> =
        std::fs::read_dir(home.path("work")).unwrap().map(|file| file.unwrap().file_name()).collect();
    assert_eq!(made, ["changed"]);
    assert!(
        model.last_message(1).contains("touch changed") && model.last_message(3).contains("not that one")
    );
}

#[test]
fn silence_and_the_end_of_input_refuse() {
    let home = Home::new();
    let model = ScriptedModel::new([shell("touch a"), text("One."), shell("touch b"), text("Two.")]);
    let mut run = start(&home, &model, &[]);
    request(&mut run, json!({"subtype": "initialize", "timeout": {"canUseTool": 50}}));
    prompt(&mut run, "x");
    assert_eq!(run.until("result")["result"], "One.");
    request(&mut run, json!({"subtype": "initialize", "timeout": {"canUseTool": 600_000}}));
    prompt(&mut run, "y");
    run.until("control_request");
    run.close_input();
    assert_eq!(run.until("result")["result"], "Two.");
    assert!(run.wait().success() && !home.path("work/a").exists() && !home.path("work/b").exists());
}

#[test]
fn the_session_outlives_bad_lines_and_an_interruption() {
    let (home, model) = (Home::new(), ScriptedModel::new([json!({"delay_s": 600}), text("Again.")]));
    let mut run = start(&home, &model, &[]);
    ["not json", "[]", r#"{"type": "user"}"#, r#"{"type": "control_response"}"#]
        .iter()
        .for_each(|line| run.send(line));
    assert_eq!(
        request(&mut run, json!({"subtype": "set_permission_mode", "mode": "wild"}))["subtype"],
        "error"
    );
    prompt(&mut run, "slow");
    wait_until(|| model.requests().len() == 1);
    request(&mut run, json!({"subtype": "interrupt"}));
    assert_eq!(run.until("result")["is_error"], true);
    request(&mut run, json!({"subtype": "set_model", "model": "other"}));
    prompt(&mut run, "again");
    assert_eq!(run.until("system")["model"], "other");
    assert_eq!(run.until("result")["result"], "Again.");
    assert_eq!(model.requests()[1]["model"], "other");
}

#[test]
fn questions_and_plans_are_answered_as_approvals() {
    let home = Home::new();
    let question = call("ask_user_question", json!({"questions": [{"question": "Which?", "options": []}]}));
    let model =
        ScriptedModel::new([question, call("exit_plan_mode", json!({"plan": "Do it."})), text("Done.")]);
    let mut run = start(&home, &model, &[]);
    prompt(&mut run, "/plan the work");
    answer(&mut run, json!({"behavior": "allow", "updatedInput": {"answers": {"0": "The second"}}}));
    answer(&mut run, json!({"behavior": "allow"}));
    run.until("result");
    assert!(model.messages(0)[0].contains("Plan mode is on") && model.last_message(1).contains("The second"));
    assert!(model.last_message(2).contains("Plan mode is off"));
    prompt(&mut run, "/status");
    assert_eq!(run.until("system")["permission_mode"], "default");
}
