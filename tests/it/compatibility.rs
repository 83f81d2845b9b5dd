//! Scripts and settings that were written for Qwen Code.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Home, Ran, ScriptedModel, call, shell, text};

fn with_settings(settings: Value) -> Home {
    let home = Home::new();
    home.write(".qwen/settings.json", settings.to_string());
    home
}

/// Runs `script` in bash, where `"$@"` is the agent.
fn in_script(script: &str, agent: &Command) -> Ran {
    let mut bash = Command::new("bash");
    bash.args(["-c", script, "bash"]).arg(agent.get_program()).args(agent.get_args());
    bash.env_clear().envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Ran::of(bash.current_dir(agent.get_current_dir().unwrap()))
}

#[test]
fn a_slow_command_in_the_pipeline_is_waited_for() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Done.")]));
    let ran = in_script(r#"(sleep 5; echo late) | "$@""#, &home.agent(&model, &["-p", "explain"]));
    assert_eq!((&*model.last_message(0), &*ran.stderr), ("late\n\n\nexplain", ""));
}

#[test]
fn a_command_that_only_holds_the_pipe_open_is_not() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Done.")]));
    let script = r#"exec 3< <(exec sleep 120 2>&-); "$@" <&3; kill $!"#;
    let ran = in_script(script, &home.agent(&model, &["-p", "x"]));
    assert!(ran.code == Some(0) && ran.stderr.contains("open but silent"), "{ran:?}");
}

#[test]
fn input_that_cannot_be_used_still_gives_a_result() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Done.")]));
    let ran = in_script(r#"printf 'a\0b' | "$@""#, &home.agent(&model, &["x", "-o", "json"]));
    assert_eq!((ran.code, &ran.result()["is_error"]), (Some(1), &json!(true)));
}

#[test]
fn settings_limit_the_time_and_output_of_tools() {
    let home =
        with_settings(json!({"tools": {"truncateToolOutputLines": 4, "truncateToolOutputThreshold": 400}}));
    home.write("work/lines", "a\nb\nc\nd\ne\nf\n");
    home.write("work/wide", "x".repeat(1000));
    let read = |arguments| call("read_file", arguments);
    let model = ScriptedModel::new([
        read(json!({"file_path": "lines", "offset": "1", "limit": 9.0})),
        read(json!({"file_path": "wide"})),
        shell("cat lines"),
        shell("cat wide"),
        text("Done."),
    ]);
    home.run(&model, &["x"]);
    assert!(model.last_message(1).starts_with("[Lines 2-5 of 6."), "{}", model.last_message(1));
    assert!(model.last_message(2).contains("cut after 400 bytes"));
    let cut = model.last_message(3);
    assert!(cut.starts_with("a\n[") && cut.ends_with("]\nd\ne\nf"), "{cut}");
    assert!(model.last_message(4).contains("600 of 1000 bytes left out"));

    let home = with_settings(json!({"tools": {"shell": {"defaultTimeoutMs": 100}}}));
    let model = ScriptedModel::new([shell("sleep 60"), text("Done.")]);
    home.run(&model, &["x"]);
    assert!(model.last_message(1).contains("Timed out after 0.1 s"));
}

#[test]
fn each_ignore_file_holds_until_the_user_turns_it_off() {
    let off = json!({"context": {"fileFiltering": {"respectGitIgnore": false, "respectQwenIgnore": false}}});
    for (file, shown) in [("unused.json", 0), ("work/.qwen/settings.json", 1), (".qwen/settings.json", 4)] {
        let home = Home::new();
        home.write(file, off.to_string());
        for name in ["git", "qwen", "agent", "ai", "inboard"] {
            home.write(&format!("work/.{name}ignore"), format!("{name}.txt\r\n"));
            home.write(&format!("work/{name}.txt"), "needle");
        }
        let search = call("grep_search", json!({"pattern": "needle"}));
        let model =
            ScriptedModel::new([search, call("read_file", json!({"file_path": "ai.txt"})), text("Done.")]);
        home.run(&model, &["x"]);
        assert_eq!(model.last_message(1).matches("needle").count(), shown, "{file}");
        assert_eq!(model.last_message(2) == "needle", shown == 4, "{file}");
    }
}

#[test]
fn the_generation_config_shapes_requests_to_a_server() {
    let extra = json!({"top_k": 7, "chat_template_kwargs": {"enable_thinking": false}});
    let home = with_settings(json!({"model": {"generationConfig": {"extra_body": extra, "maxRetries": 0}}}));
    let model = ScriptedModel::new([json!({"status": 500, "error": "down"})]);
    assert_eq!(home.run(&model, &["x"]).code, Some(1));
    let [request] = &model.requests()[..] else { panic!("it was tried again") };
    assert_eq!(request["top_k"], 7);
    assert_eq!(request["chat_template_kwargs"], json!({"preserve_thinking": true, "enable_thinking": false}));

    let home = with_settings(json!({"model": {"generationConfig": {"timeout": 200, "maxRetries": 0}}}));
    let ran = home.run(&ScriptedModel::new([json!({"delay_s": 100, "text": "Late."})]), &["x"]);
    assert!(ran.code == Some(1) && ran.stderr.contains("timed out"), "{ran:?}");
}

#[test]
fn a_bare_run_drops_additions_and_keeps_restrictions() {
    let home = with_settings(json!({
        "permissions": {"allow": ["Edit"], "deny": ["Bash(ls *)"]},
        "tools": {"approvalMode": "yolo"},
    }));
    home.write("work/AGENTS.md", "Use tabs.");
    let model = ScriptedModel::new([shell("touch a"), shell("ls"), text("Done.")]);
    let args = ["--safe-mode", "--telemetry", "--chat-recording", "false", "x", "-o", "json"];
    let result = home.run(&model, &args).result();
    assert_eq!(result["permission_denials"].as_array().unwrap().len(), 2);
    assert!(!model.messages(0)[0].contains("Use tabs."));
    let id = result["session_id"].as_str().unwrap();
    assert!(home.run(&model, &["x", "--resume", id]).stderr.contains("no session"));
}

#[test]
fn requests_go_through_the_proxy() {
    let model = ScriptedModel::new([text("Done.")]);
    let proxy = model.url().trim_end_matches("/v1");
    let args = ["x", "--proxy", proxy, "--openai-base-url", "http://model.invalid/v1"];
    assert_eq!(Ran::of(Home::new().inboard().args(args)).stdout, "Done.\n");
}
