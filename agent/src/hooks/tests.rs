use serde_json::json;

use super::*;
use crate::testing::Home;

fn load(home: &Home, groups: Value) -> Result<Hooks, crate::settings::SettingsError> {
    home.write(".qwen/settings.json", json!({"hooks": {"PreToolUse": groups}}).to_string());
    Hooks::load(&home.settings())
}

async fn fire(home: &Home, hooks: Value, input: Value) -> Outcome {
    let hooks = load(home, json!([{"hooks": hooks}])).unwrap();
    let place = Surroundings {
        directory: &home.path("work"),
        environment: &[("PATH".into(), "/usr/bin:/bin".into())],
    };
    hooks.fire(HookEvent::PreToolUse, "edit", json!({"tool_input": input}), place).await
}

fn printing(specific: Value) -> Value {
    json!({"command": format!("echo '{}'", json!({"hookSpecificOutput": specific}))})
}

#[test]
fn matchers_are_names_aliases_lists_or_patterns() {
    let home = Home::new();
    let tools = ["read_file", "write_file", "run_shell_command"];
    for (matcher, expected) in [
        ("", [true; 3]),
        ("*", [true; 3]),
        ("Bash", [false, false, true]),
        ("Write | read_file |", [true, true, false]),
        ("^(Write|Bash)$", [false, true, true]),
        ("_file$", [true, true, false]),
        ("^(?!write_file).*$", [true, false, true]),
    ] {
        let hooks = load(&home, json!([{"matcher": matcher, "hooks": [{"command": "true"}]}])).unwrap();
        assert_eq!(tools.map(|tool| hooks.watch(HookEvent::PreToolUse, tool)), expected, "{matcher}");
    }
    let error = load(&home, json!([{"matcher": "(", "hooks": []}])).err().unwrap().to_string();
    assert!(error.contains("settings.json: `hooks.PreToolUse`: the matcher"), "{error}");
}

#[tokio::test]
async fn only_exit_2_blocks() {
    let hooks = json!([
        {"command": "exit 1"},
        {"command": "sleep 600", "timeout": 0.05},
        {"command": "echo '{oops'"},
        {"command": "echo \"$WHY\" >&2; exit 2", "env": {"WHY": "no", "LEVEL": 2}},
        {"command": "echo never"},
    ]);
    let outcome = fire(&Home::new(), hooks, json!({"content": "x".repeat(1 << 20)})).await;
    assert_eq!(outcome.blocked.as_deref(), Some("no"));
    assert_eq!(outcome.messages.len(), 3);
    assert!(outcome.messages[1].ends_with("`sleep 600` was stopped after 0.05 s"));
}

#[tokio::test]
async fn a_rewrite_reaches_later_hooks_and_voids_an_earlier_allow() {
    let home = Home::new();
    let hooks = json!([
        printing(json!({"permissionDecision": "allow"})),
        printing(json!({"updatedInput": {"a": 2}})),
        {"command": "cat > \"$QWEN_PROJECT_DIR/seen\""},
    ]);
    let outcome = fire(&home, hooks, json!({"a": 1})).await;
    assert_eq!(outcome, Outcome { updated_input: Some(json!({"a": 2})), ..Outcome::default() });
    assert_eq!(std::fs::read_to_string(home.path("work/seen")).unwrap(), "{\"tool_input\":{\"a\":2}}\n");
}

#[tokio::test]
async fn what_a_hook_leaves_running_does_not_hold_it_up() {
    let home = Home::new();
    let hooks = json!([{"command": "(while [ -d \"$PWD\" ]; do sleep 0.1; done) & echo no >&2; exit 2"}]);
    assert_eq!(fire(&home, hooks, json!({})).await.blocked.as_deref(), Some("no"));
}
