//! `inboard mcp`, and servers that do not work. `.ci/checks/mcp-sdk` covers those that do.

use std::fs;

use serde_json::json;

use crate::support::{Home, Ran, ScriptedModel, call, text, wait_until};

#[test]
fn servers_are_added_listed_and_removed_without_losing_comments() {
    let home = Home::new();
    let original = "{\n  // Mine.\n  \"mcpServers\": {}\n}\n";
    let file = home.write(".config/inboard/settings.json", original);
    home.write(
        ".qwen/settings.json",
        r#"{"mcpServers": {"old": {"command": "x"}}, "mcp": {"excluded": ["old"]}}"#,
    );
    let mcp = |args: &[&str]| Ran::of(home.inboard().arg("mcp").args(args));

    assert_eq!(mcp(&["add", "new", "-e", "WHY=no key", "bash", "-c", "echo $WHY >&2"]).code, Some(0));
    let listed = mcp(&["list"]).stdout;
    assert!(
        listed.starts_with("new (bash): failed: ") && listed.contains("it last wrote: no key"),
        "{listed}"
    );
    assert!(listed.contains("old (x): left out"));

    assert!(mcp(&["remove", "old"]).stderr.contains(".qwen/settings.json"));
    assert_eq!(mcp(&["remove", "new"]).code, Some(0));
    let left = fs::read_to_string(file).unwrap();
    assert!(left.contains("// Mine.") && !left.contains("new"), "{left}");
}

#[test]
fn a_server_that_never_answers_costs_one_error_and_is_killed() {
    let home = Home::new();
    let server = json!({"command": "bash", "args": ["-c", "echo $$ >> pids; exec sleep 600"], "discoveryTimeoutMs": 1000, "trust": true});
    let config = json!({"mcpServers": {"mute": server}}).to_string();
    let model = ScriptedModel::new([
        call("tool_call", json!({"name": "mcp__mute__x", "arguments": {}})),
        text("Done."),
    ]);
    let ran = home.run(&model, &["-p", "go", "--mcp-config", &config]);
    assert_eq!(ran.stdout, "Done.\n");
    assert_eq!(
        model.last_message(1),
        "The MCP server mute failed: it did not start within 1 s (discoveryTimeoutMs)"
    );
    let runs =
        |pid: &str| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(b"sleep"));
    wait_until(|| !fs::read_to_string(home.path("work/pids")).unwrap_or_default().lines().any(runs));
}

#[test]
fn a_search_does_not_wait_for_a_hung_server_when_another_has_a_match() {
    const ANSWERS: &str = r#"while read -r line; do
        [[ $line =~ \"id\":([0-9]+) ]] && echo '{"jsonrpc": "2.0", "id": '${BASH_REMATCH[1]}', "result": '"$(
            case $line in
                *'"tools/list"'*) echo '{"tools": [{"name": "add", "inputSchema": {"type": "object"}}]}';;
                *) echo '{"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "a", "version": "1"}}';;
            esac)}"
        done"#;
    let home = Home::new();
    let config = json!({"mcpServers": {
        "mute": {"command": "sleep", "args": ["600"], "discoveryTimeoutMs": 500_000},
        "sums": {"command": "bash", "args": [home.write("server", ANSWERS)]},
    }});
    let model = ScriptedModel::new([call("tool_search", json!({"query": "add"})), text("Done.")]);
    home.run(&model, &["-p", "go", "--mcp-config", &config.to_string()]);
    let found = model.last_message(1);
    assert!(found.contains("mcp__sums__add") && found.contains("mute is still starting"), "{found}");
}

#[test]
fn a_projects_server_starts_only_with_trust() {
    let home = Home::new();
    home.write(
        "work/.qwen/settings.json",
        r#"{"mcpServers": {"a": {"command": "touch", "args": ["started"]}}}"#,
    );
    for (args, started) in [(&["-p", "/mcp"][..], false), (&["-p", "/mcp", "--trust"], true)] {
        Ran::of(home.inboard().args(args));
        assert_eq!(home.path("work/started").exists(), started);
    }
}
