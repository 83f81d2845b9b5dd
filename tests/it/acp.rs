//! `--acp` on the wire. `.ci/checks/acp-client` drives it with the official client.

use serde_json::{Value, json};

use crate::support::{Home, Piped, ScriptedModel, call, text};

fn request(run: &mut Piped, id: u32, method: &str, params: Value) {
    run.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
}

fn until(run: &mut Piped, wanted: impl Fn(&Value) -> bool) -> Value {
    std::iter::repeat_with(|| run.next()).find(wanted).unwrap()
}

#[test]
fn an_edit_is_shown_as_a_diff_and_a_refusal_holds() {
    let home = Home::new();
    let file = home.path("other/new.txt");
    home.write("other/a.txt", "");
    let model = ScriptedModel::new([
        call("write_file", json!({"file_path": file, "content": "hi\n"})),
        text("Done."),
    ]);
    let mut run = Piped::spawn(&mut home.agent(&model, &["--acp", "--approval-mode", "default"]));
    request(&mut run, 1, "initialize", json!({"protocolVersion": 1, "clientCapabilities": {}}));
    assert_eq!(run.next()["result"]["agentCapabilities"]["loadSession"], true);
    request(&mut run, 2, "session/prompt", json!({"sessionId": "absent", "prompt": []}));
    assert_eq!(run.next()["error"]["code"], -32602);
    request(&mut run, 3, "no/such", json!({"sessionId": "absent"}));
    assert_eq!(run.next()["error"]["code"], -32601);
    request(&mut run, 4, "session/new", json!({"cwd": home.path("other"), "mcpServers": []}));
    let id = run.next()["result"]["sessionId"].clone();

    request(
        &mut run,
        5,
        "session/prompt",
        json!({"sessionId": id, "prompt": [{"type": "text", "text": "go"}]}),
    );
    let asked = until(&mut run, |message| message["method"] == "session/request_permission");
    assert_eq!(
        asked["params"]["toolCall"]["content"][0],
        json!({"type": "diff", "path": file, "newText": "hi\n"})
    );
    let outcome = json!({"outcome": {"outcome": "selected", "optionId": "cancel"}});
    run.send(json!({"jsonrpc": "2.0", "id": asked["id"], "result": outcome}));
    assert_eq!(until(&mut run, |message| message["id"] == 5)["result"]["stopReason"], "end_turn");
    assert!(!file.exists());
    run.close_input();
    assert!(run.wait().success());
}
