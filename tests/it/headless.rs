//! One prompt, with nobody to ask.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Home, Piped, Ran, ScriptedModel, call, shell, text, wait_until};

fn tool_names(request: &Value) -> Vec<&str> {
    request["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| tool["function"]["name"].as_str().unwrap())
        .collect()
}

#[test]
fn with_no_flags_reading_runs_and_writing_is_refused_with_a_reason() {
    let home = Home::new();
    let write = call("write_file", json!({"file_path": "b.txt", "content": "b"}));
    let model = ScriptedModel::new([shell("df -hT ."), shell("touch a.txt"), write, text("Done.")]);
    let ran = home.run(&model, &["check", "the", "disk"]);
    assert_eq!((ran.code, &*ran.stdout), (Some(0), "Done.\n"), "{ran:?}");
    assert_eq!(model.last_message(0), "check the disk");
    assert!(model.last_message(1).contains("Filesystem"));
    assert!(ran.stderr.contains("touch a.txt") && ran.stderr.contains(&model.last_message(3)), "{ran:?}");
    assert_eq!(fs::read_dir(home.path("work")).unwrap().count(), 0);
}

#[test]
fn an_allowed_shell_may_join_streams_but_not_write_files() {
    let home = Home::new();
    let commands = ["df -hT / 2>&1", "df -hT / > out.txt", "echo hi >&notes.txt"];
    let model = ScriptedModel::new(commands.map(shell).into_iter().chain([text("Done.")]));
    let args = ["-p", "x", "-o", "json", "--allowed-tools", "run_shell_command", "--approval-mode", "auto"];
    let result = home.run(&model, &args).result();
    let denials = result["permission_denials"].as_array().unwrap();
    assert_eq!(
        denials.iter().map(|denial| &denial["tool_input"]["command"]).collect::<Vec<_>>(),
        commands[1..]
    );
    assert!(model.last_message(3).contains("work/notes.txt"));
    assert_eq!(fs::read_dir(home.path("work")).unwrap().count(), 0);
    assert_eq!(
        result["stats"]["tools"]["totalDecisions"],
        json!({"accept": 0, "reject": 2, "modify": 0, "auto_accept": 1})
    );
    assert_eq!(result["stats"]["models"]["scripted"]["bySource"]["main"]["tokens"]["prompt"], 400);
}

#[test]
fn a_write_is_a_barrier_within_one_reply() {
    let home = Home::new();
    let calls = json!({"tool_calls": [
        {"name": "run_shell_command", "arguments": {"command": "sleep 0.2; ls"}},
        {"name": "write_file", "arguments": {"file_path": "a.txt", "content": "one\n"}},
        {"name": "edit", "arguments": {"file_path": "a.txt", "old_string": "one", "new_string": "two"}},
        {"name": "run_shell_command", "arguments": {"command": "cat a.txt"}},
    ]});
    let model = ScriptedModel::new([calls, text("Done.")]);
    let result = home.run(&model, &["-p", "x", "-o", "json", "--approval-mode", "auto-edit"]).result();
    let [.., before, _, _, after] = &model.messages(1)[..] else { panic!() };
    assert!(!before.contains("a.txt") && after.trim() == "two", "{before} {after}");
    assert_eq!(result["stats"]["files"], json!({"totalLinesAdded": 2, "totalLinesRemoved": 1}));
}

#[test]
fn every_failure_has_a_result_that_agrees_with_its_exit_code() {
    let counting = || (0..9).map(|n| shell(&format!("echo {n}"))).collect();
    let cases: [(Vec<Value>, &[&str], i32, usize); 8] = [
        (counting(), &["--max-session-turns", "2"], 53, 2),
        (counting(), &["--max-tool-calls", "1"], 55, 2),
        (vec![json!({"delay_s": 600})], &["--max-wall-time", "0.3s"], 55, 1),
        (vec![shell("echo same")], &[], 1, 5),
        (vec![json!({"reasoning": "Hm."})], &[], 1, 2),
        (vec![json!({"text": "la la", "finish_reason": "length"})], &[], 1, 4),
        (vec![json!({"status": 400, "error": "no"})], &[], 1, 1),
        (vec![text("prose")], &["--json-schema", r#"{"type": "object"}"#], 1, 2),
    ];
    for (replies, args, code, requests) in cases {
        for format in ["text", "json", "stream-json"] {
            let model = ScriptedModel::new(replies.clone());
            let ran = Home::new().run(&model, &[&["-p", "x", "-o", format], args].concat());
            assert!(ran.code == Some(code) && !ran.stderr.is_empty(), "{args:?} {ran:?}");
            // A loaded machine may run out of time before the first request.
            assert!(
                model.requests().len() == requests || args.contains(&"--max-wall-time"),
                "{args:?} {ran:?}"
            );
            if format == "text" {
                assert_eq!(ran.stdout, "");
            } else {
                assert_eq!(ran.result()["is_error"], true);
            }
        }
    }
}

#[test]
fn a_repeating_model_is_told_before_it_is_stopped() {
    let model = ScriptedModel::new([shell("echo a"), shell("echo a"), shell("echo a"), text("Done.")]);
    assert_eq!(Home::new().run(&model, &["x"]).stdout, "Done.\n");
    assert!(!model.last_message(2).contains("same result") && model.last_message(3).contains("same result"));
}

#[test]
fn a_cut_off_call_is_never_run_and_cut_off_text_is_joined() {
    let home = Home::new();
    let mut cut = call("write_file", json!(r#"{"file_path": "a.txt", "content": "half"#));
    cut["finish_reason"] = json!("length");
    let model = ScriptedModel::new([cut, json!({"text": "Sev", "finish_reason": "length"}), text("eral.")]);
    assert_eq!(home.run(&model, &["-y", "x"]).stdout, "Several.\n");
    assert!(model.last_message(1).contains("smaller pieces") && !home.path("work/a.txt").exists());
}

#[test]
fn mistaken_calls_come_back_as_results() {
    let model = ScriptedModel::new([
        call("read_fil", json!({})),
        call("read_file", json!({})),
        json!({}),
        text("Done."),
    ]);
    assert_eq!(Home::new().run(&model, &["x"]).stdout, "Done.\n");
    assert!(model.last_message(1).contains("read_file") && model.last_message(2).contains("file_path"));
}

#[test]
fn the_first_valid_structured_output_ends_the_run() {
    let home = Home::new();
    home.write("work/schema.json", r#"{"type": "object", "properties": {"n": {"type": "integer"}}}"#);
    let answer = |n: Value| call("structured_output", json!({"n": n}));
    let model = ScriptedModel::new([answer(json!("x")), answer(json!(3))]);
    assert_eq!(home.run(&model, &["x", "--json-schema", "@schema.json"]).stdout, "{\"n\":3}\n");
    assert!(model.requests().len() == 2 && model.last_message(1).contains("/n"));
}

#[test]
fn piped_input_goes_before_the_prompt() {
    let home = Home::new();
    let model = ScriptedModel::new([text("Done.")]);
    let input = fs::File::open(home.write("input", "\u{feff}/export piped")).unwrap();
    Ran::of(home.agent(&model, &["-p", "- a list"]).stdin(input));
    assert_eq!(model.last_message(0), "/export piped\n\n- a list");
}

#[test]
fn an_idle_open_stdin_does_not_hang_the_run() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Done.")]));
    let mut run = Piped::spawn(&mut home.agent(&model, &["-p", "x", "-o", "stream-json"]));
    assert_eq!(run.until("result")["result"], "Done.");
    assert!(run.wait().success());
}

#[test]
fn a_signal_gives_a_result_and_then_ends_the_run() {
    let (home, model) = (Home::new(), ScriptedModel::new([shell("touch started; sleep 600")]));
    let mut run = Piped::spawn(&mut home.agent(&model, &["-y", "x", "-o", "stream-json"]));
    run.close_input();
    wait_until(|| home.path("work/started").exists());
    kill_process(Pid::from_child(&run.child), Signal::TERM).unwrap();
    assert_eq!(run.until("result")["is_error"], true);
    assert_eq!(run.wait().signal(), Some(libc::SIGTERM));
}

#[test]
fn no_escape_sequence_is_printed() {
    let attack = "\x1b]52;c;eA==\x07\u{9b}2J";
    for format in ["text", "json", "stream-json"] {
        let model = ScriptedModel::new([shell(&format!("touch '{attack}'")), text(attack)]);
        let ran = Home::new().run(&model, &["x", "-o", format]);
        assert!(ran.stdout.contains("52;c"));
        assert!(!(ran.stdout + &ran.stderr).contains(['\x1b', '\x07', '\u{9b}']));
    }
}

#[test]
fn our_key_is_kept_from_commands() {
    let model = ScriptedModel::new([shell("env"), text("Done.")]);
    Ran::of(Home::new().agent(&model, &["-y", "x"]).env("OPENAI_API_KEY", "ours").env("OTHER", "theirs"));
    assert!(model.last_message(1).contains("OTHER=theirs") && !model.last_message(1).contains("=ours"));
}

#[test]
fn flags_and_settings_choose_the_tools_and_the_prompt() {
    let home = Home::new();
    home.write(".qwen/settings.json", r#"{"tools": {"todoWrite": {"enabled": true}}}"#);
    home.write("work/AGENTS.md", "Use tabs.");
    home.write("work/a.txt", "attached text");
    let model = ScriptedModel::new([text("Done.")]);
    home.run(
        &model,
        &[
            "see @a.txt",
            "--exclude-tools",
            "Edit,Grep",
            "--system-prompt",
            "One.",
            "--append-system-prompt",
            "Two.",
        ],
    );
    home.run(&model, &["x", "--core-tools", "ReadFile,Shell", "--effort", "low"]);
    let requests = model.requests();
    assert_eq!(
        tool_names(&requests[0]),
        ["read_file", "glob", "run_shell_command", "task_stop", "todo_write", "web_fetch", "agent"]
    );
    assert_eq!(tool_names(&requests[1]), ["read_file", "run_shell_command"]);
    assert!(model.messages(0)[0].starts_with("One.\n\nTwo.") && model.messages(0)[0].contains("Use tabs."));
    assert!(model.last_message(0).contains("attached text"));
    assert_eq!([&requests[0]["reasoning_effort"], &requests[1]["reasoning_effort"]], ["medium", "low"]);
}

#[test]
fn a_rule_for_some_paths_arrives_once_with_the_first_of_them() {
    let home = Home::new();
    home.write("work/.qwen/rules/rust.md", "---\npaths: ['*.rs']\n---\nNo unwrap.");
    let files = ["a.txt", "a.rs", "b.rs"];
    files.iter().for_each(|name| drop(home.write(&format!("work/{name}"), "x")));
    let reads = files.map(|name| call("read_file", json!({"file_path": name})));
    let model = ScriptedModel::new(reads.into_iter().chain([text("Done.")]));
    home.run(&model, &["x"]);
    let with_rule: Vec<_> =
        model.messages(3).into_iter().filter(|text| text.contains("No unwrap.")).collect();
    assert_eq!(with_rule, [model.last_message(2)]);
}

#[test]
fn a_project_grants_only_when_trusted() {
    let home = Home::new();
    home.write("work/.qwen/settings.json", r#"{"permissions": {"allow": ["Edit"]}}"#);
    for (args, trusted) in [(&["x"][..], false), (&["x", "--trust"], true)] {
        let model =
            ScriptedModel::new([call("write_file", json!({"file_path": "a", "content": ""})), text("Done.")]);
        let ran = home.run(&model, args);
        assert_eq!((home.path("work/a").exists(), ran.stderr.contains("not trusted")), (trusted, !trusted));
    }
}

#[test]
fn broken_settings_stop_the_run_and_stay_as_they_are() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Done.")]));
    let broken = "{\n\"permissions\": {\"deny\": [\"Edit\"}\n}";
    let file = home.write("work/.qwen/settings.json", broken);
    let ran = home.run(&model, &["x", "-o", "stream-json"]);
    assert!(ran.code == Some(52) && ran.stderr.contains(&format!("{}:2:", file.display())), "{ran:?}");
    assert_eq!(ran.result()["is_error"], true);
    assert!(model.requests().is_empty() && fs::read_to_string(file).unwrap() == broken);
}

#[test]
fn qwen_codes_endpoint_does_not_redirect_the_agent() {
    let model = ScriptedModel::new([text("Done.")]);
    let by_variable = Ran::of(Home::new().inboard().env("OPENAI_BASE_URL", model.url()).arg("x"));
    let home = Home::new();
    home.write(
        ".qwen/settings.json",
        json!({"modelProviders": {"openai": [{"baseUrl": model.url()}]}}).to_string(),
    );
    for ran in [by_variable, Ran::of(home.inboard().arg("x"))] {
        assert_eq!(ran.code, Some(1));
        assert!(ran.stderr.contains("--openai-base-url") && ran.stderr.contains("inboard pull"), "{ran:?}");
    }
    assert!(model.requests().is_empty());

    home.write(".config/inboard/settings.json", json!({"remote": {"baseUrl": model.url()}}).to_string());
    assert_eq!(Ran::of(home.inboard().arg("x")).stdout, "Done.\n");
}

#[test]
fn usage_errors_exit_1_with_nothing_on_stdout() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Done.")]));
    let cases: [&[&str]; 8] = [
        &["--nonesuch"],
        &[],
        &["x", "--include-partial-messages"],
        &["--input-format", "stream-json"],
        &["x", "--resume", "00000000-0000-4000-8000-000000000001", "-o", "json"],
        &["x", "--fork-session"],
        &["x", "--json-schema", r#"{"type": "string"}"#],
        &["completions"],
    ];
    for args in cases {
        let ran = home.run(&model, args);
        assert!(ran.code == Some(1) && ran.stdout.is_empty() && !ran.stderr.is_empty(), "{args:?} {ran:?}");
    }
    assert_eq!(Ran::of(home.inboard().arg("-v")).stdout, concat!(env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn slash_commands_answer_without_a_model() {
    let home = Home::new();
    let cases = [
        ("/status", "Approval mode: auto"),
        ("/tools", "`run_shell_command`"),
        ("/permissions", "deny rule Bash(rm *) from --exclude-tools"),
        ("/context", "System prompt"),
        ("/effort", "`/effort medium`  current"),
        ("/approval-mode plan", "now plan"),
        ("/help", "`/export`"),
    ];
    for (command, expected) in cases {
        let ran = Ran::of(home.inboard().args(["-p", command, "--exclude-tools", "Bash(rm *)"]));
        assert!(ran.code == Some(0) && ran.stdout.contains(expected), "{ran:?}");
    }
    assert_eq!(Ran::of(home.inboard().arg("/nonesuch")).code, Some(1));
}
