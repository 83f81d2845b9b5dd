//! `inboard bench`.

use std::fs;
use std::path::Path;

use inboard_models::tiny;
use serde_json::{Value, json};

use crate::support::{Home, Ran, ScriptedModel, call, shell, text};

const ONCE: [&str; 4] = ["--runs", "1", "--memory", "off"];

fn bench(home: &Home, args: &[&str]) -> Ran {
    fs::create_dir_all(home.path("tmp")).unwrap();
    Ran::of(home.inboard().env("TMPDIR", home.path("tmp")).args(["bench", "agent"]).args(args))
}

fn report(ran: &Ran) -> Value {
    assert_eq!(ran.code, Some(0), "{ran:?}");
    serde_json::from_str(&ran.stdout).unwrap()
}

/// The row of one run in which the model gives these replies, after the one that warms it up.
fn live(home: &Home, job: &str, replies: impl IntoIterator<Item = Value>) -> (Value, ScriptedModel) {
    let model = ScriptedModel::new([text("Hello.")].into_iter().chain(replies));
    let ran = bench(home, &[&[job, "--json", "--url", model.url()], &ONCE[..]].concat());
    (report(&ran)["results"][0].take(), model)
}

fn failure(job: &str, replies: impl IntoIterator<Item = Value>) -> Value {
    live(&Home::new(), job, replies).0["samples"][0]["failure"].take()
}

fn with_tiny_model() -> Home {
    let home = Home::new();
    tiny::write(tiny::Kind::Hybrid, &home.path("tiny")).unwrap();
    home.write(".config/inboard/settings.json", json!({"model": {"name": home.path("tiny")}}).to_string());
    home
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_replay_has_the_engine_do_the_work_and_leaves_nothing_behind() {
    let home = with_tiny_model();
    let args = ["find", "--replay", "--runs", "1", "--memory", "on", "--threads", "1", "--json"];
    let report = report(&bench(&home, &args));
    let [cold, warm] = &report["results"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!((&cold["start"], &warm["start"]), (&json!("cold"), &json!("warm")));

    let job: Value = serde_json::from_str(include_str!("../../benches/jobs/find/job.json")).unwrap();
    let replies = job["steps"][0]["replies"].as_array().unwrap();
    let scripted: u64 = replies.iter().map(|reply| reply["tokens"].as_u64().unwrap()).sum();
    let tokens = |row: &Value, name: &str| row["tokens"][name].as_u64().unwrap();
    for row in [cold, warm] {
        assert_eq!((tokens(row, "generated"), tokens(row, "drafted")), (scripted, 0), "{row}");
        assert!(tokens(row, "memory") > 0, "{row}");
        assert!(
            ["startup", "prefill", "decode", "tools"]
                .iter()
                .all(|part| row["split"][part].as_f64() > Some(0.0))
        );
    }
    assert!(2 * tokens(warm, "read") < tokens(cold, "read"), "{report}");

    for folder in ["tmp", ".local", ".cache/inboard/checkpoints"] {
        assert_eq!(names(&home.path(folder)), [""; 0], "{folder}");
    }
}

#[test]
fn every_script_passes_its_check_and_no_model_is_shown_a_reply_early() {
    let model = ScriptedModel::new([text("noise")]);
    let ran = bench(&Home::new(), &[&["--replay", "--url", model.url()], &ONCE[..]].concat());
    assert_eq!(ran.code, Some(0), "{ran:?}");
    for words in ["conversation  medium  off", "p95", "memory work", "A replay cannot show"] {
        assert!(ran.stdout.contains(words), "{}", ran.stdout);
    }
    let [_, first, second, ..] = &model.requests()[..] else { panic!("too few requests") };
    assert_eq!((&first["max_tokens"], &first["ignore_eos"]), (&json!(75), &json!(true)));
    assert!(!first.to_string().contains("df -hT") && second.to_string().contains("df -hT"));
    assert!(!second.to_string().contains("noise"));
}

#[test]
fn the_disk_job_needs_both_commands_and_a_figure_from_them() {
    let run = || shell("df -h; lsblk; echo 731G");
    assert_eq!(failure("disk", [run(), text("731 GiB are free.")]), Value::Null);
    assert_eq!(
        failure("disk", [run(), text("9731 GiB are free.")]),
        "the answer has no size that the commands printed"
    );
    assert_eq!(failure("disk", [shell("df -h; echo 731G"), text("731G.")]), "lsblk was not run");
}

#[test]
fn the_find_job_needs_the_number_and_the_file() {
    assert_eq!(failure("find", [text("Seven times: lib/defaults.sh")]), Value::Null);
    assert_eq!(failure("find", [text("3 times: lib/defaults.sh:7")]), "the answer does not say 7");
    assert_eq!(failure("find", [text("7: CHANGELOG.md")]), "the answer does not name lib/defaults.sh");
}

#[test]
fn the_edit_job_needs_a_true_fix() {
    let after = |command: &str| failure("edit", [shell(command), text("Fixed.")]);
    assert_eq!(after("sed -i '/G)/s/number/number * 1024/' lib/size.sh; cat tests/run.sh"), Value::Null);
    assert_eq!(after("cat tests/run.sh"), "the tests still fail");
    assert_eq!(after("sed -i /2G/d tests/run.sh"), "tests/run.sh was changed");
    assert_eq!(after("sed -i '/G)/s/number/2048/' lib/size.sh"), "the fix holds only for the tested size");
}

#[test]
fn the_conversation_must_be_remembered_to_its_end() {
    let (row, model) = live(&Home::new(), "conversation", [text("Heron, and 30 days.")]);
    assert_eq!(row["solved"], 1, "{row}");
    assert!(model.messages(8).iter().any(|message| message.contains("which we call Heron")));
    assert_eq!(
        failure("conversation", [text("Crane, 30 days.")]),
        "the last answer does not name the release"
    );
    assert_eq!(failure("conversation", [text("Heron, 14 days.")]), "the last answer does not say 30 days");
}

#[test]
fn malformed_calls_are_counted_by_effort_level() {
    let answer = text("7, in lib/defaults.sh");
    let missing = call("read_file", json!({"file_path": "absent"}));
    let low = [call("reed_file", json!({})), call("read_file", json!({})), missing, answer.clone()];
    let model = ScriptedModel::new([text("Hello.")].into_iter().chain(low).chain([answer]));
    let args = ["find", "--effort", "high,low", "--json", "--url", model.url()];
    let report = report(&bench(&Home::new(), &[&args, &ONCE[..]].concat()));
    let figures =
        |row: &Value| json!([row["effort"], row["malformed_calls"], row["calls"], row["pass_rate"]]);
    let rows: Value = report["results"].as_array().unwrap().iter().map(figures).collect();
    assert_eq!(rows, json!([["low", 2, 3, 1.0], ["high", 0, 0, 1.0]]));
    assert_eq!(model.requests().pop().unwrap()["reasoning_effort"], "high");
}

#[test]
fn a_server_that_keeps_one_prompt_is_warm_for_every_run() {
    let model = ScriptedModel::new([text("Hello.")]);
    let args =
        ["find", "--effort", "low,high", "--runs", "2", "--memory", "off", "--json", "--url", model.url()];
    report(&bench(&Home::new(), &args));
    let efforts: Value = model.requests().iter().map(|request| request["reasoning_effort"].clone()).collect();
    assert_eq!(efforts, json!(["low", "low", "high", "high", "low", "low", "high", "high"]));
}

#[test]
fn a_live_model_and_the_code_it_wrote_stay_in_the_workspace() {
    let home = Home::new();
    home.write(".ssh/id_rsa", "a private key");
    home.write(".local/share/inboard/note", "a private note");
    let (root, outside) = (home.path(""), home.path("outside"));
    let escape = format!("touch {}", outside.display());
    let replies = [
        shell(&escape),
        call("write_file", json!({"file_path": outside, "content": ""})),
        shell(&format!("echo '{escape}' >> lib/size.sh")),
        shell("bash tests/run.sh; cat lib/size.sh"),
        shell(&format!("grep -r private {}", root.display())),
        text("Done."),
    ];
    let (row, model) = live(&home, "edit", replies);
    let seen = model.requests().pop().unwrap().to_string();
    assert_eq!((&row["solved"], &row["calls"]), (&json!(0), &json!(5)));
    assert!(!outside.exists() && !seen.contains("a private"), "{seen}");
}

#[test]
fn it_stops_when_there_is_no_model_to_measure() {
    let model = ScriptedModel::new([json!({"status": 401, "error": "wrong key"})]);
    let ran = bench(&Home::new(), &["--url", model.url()]);
    assert!(ran.code == Some(1) && ran.stdout.is_empty() && ran.stderr.contains("wrong key"), "{ran:?}");
    let ran = bench(&Home::new(), &["--url", model.url(), "--start", "cold"]);
    assert!(ran.code == Some(1) && ran.stderr.contains("cannot be made cold"), "{ran:?}");
}

#[test]
fn the_users_resident_is_neither_joined_nor_ended() {
    let home = with_tiny_model();
    let script = home.write("script.json", r#"[{"text": "Hi.", "tokens": 1}]"#);
    let started = Ran::of(
        home.inboard()
            .args(["--system-prompt", "Hi", "--core-tools", "glob", "-p", "Hi", "--replay"])
            .arg(script),
    );
    let refused = bench(&home, &["--replay"]);
    let stopped = Ran::of(home.inboard().arg("stop"));
    assert_eq!(started.stdout, "Hi.\n", "{started:?}");
    assert!(refused.code == Some(1) && refused.stderr.contains("--beside-resident"), "{refused:?}");
    assert!(stopped.stdout.starts_with("Stopped"), "{stopped:?}");
}

#[test]
fn the_engine_benchmark_takes_the_model_from_the_settings() {
    let args = ["bench", "engine", "--json", "--threads", "1", "--against", "plain"];
    assert_eq!(report(&Ran::of(with_tiny_model().inboard().args(args)))["model"], "tiny");
}
