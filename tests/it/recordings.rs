//! Qwen Code's recorded runs, played again: the same objects, in the same order, with the same fields.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Home, Piped, ScriptedModel, shared};

/// Fields of Qwen Code's own machinery, which docs/headless.md lists as absent.
const ABSENT: [&str; 12] = [
    "last",
    "mcpTools",
    "skills",
    "startupContext",
    "unattributed",
    "cachedTokens",
    "autocompactBuffer",
    "thresholds",
    "currentTier",
    "showDetails",
    "builtinTools",
    "memoryFiles",
];
/// Fields whose values must match too.
const EXACT: [&str; 12] = [
    "type",
    "subtype",
    "role",
    "name",
    "is_error",
    "stop_reason",
    "index",
    "tool_use_id",
    "tool_name",
    "num_turns",
    "input_tokens",
    "result",
];

fn assert_shape(ours: &Value, theirs: &Value, path: &str) {
    match (ours, theirs) {
        (Value::Object(ours), Value::Object(theirs)) => {
            for (key, expected) in theirs {
                let path = format!("{path}.{key}");
                match ours.get(key) {
                    Some(value) if EXACT.contains(&&**key) => assert_eq!(value, expected, "{path}"),
                    Some(value) => assert_shape(value, expected, &path),
                    None => assert!(ABSENT.contains(&&**key), "{path} is missing"),
                }
            }
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            if path.ends_with(".content") {
                assert_eq!(ours.len(), theirs.len(), "{path}");
            }
            ours.iter().zip(theirs).for_each(|(ours, theirs)| assert_shape(ours, theirs, path));
        }
        _ => assert_eq!(
            std::mem::discriminant(ours),
            std::mem::discriminant(theirs),
            "{path}: {ours} {theirs}"
        ),
    }
}

fn replay(home: &Home, name: &str) {
    let read = |extension: &str| {
        let path = shared().join(format!("qwen-code/transcripts/{name}.{extension}"));
        fs::read_to_string(path).unwrap().replace("${CWD}", home.path("work").to_str().unwrap())
    };
    let script: Value = serde_json::from_str(&read("script.json")).unwrap();
    let turns = script["turns"].as_array().into_iter().flatten().chain(script.get("default"));
    let model = ScriptedModel::new(turns.cloned());
    let args: Vec<_> =
        script["run"]["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()).collect();
    let mut run = Piped::spawn(home.agent(&model, &args).args(["-m", "qwen3.5-27b"]));
    if !args.contains(&"--input-format") {
        run.close_input();
    }

    let mut recorded: Vec<Value> =
        read("jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    recorded.retain(|object| object["event"]["type"] != "goal_state");
    // Where the words of a reply are split is up to the server.
    let is_delta = |object: &Value| object["event"]["type"] == "content_block_delta";
    recorded.dedup_by(|one, other| is_delta(one) && is_delta(other));
    let mut last = Value::Null;
    for (line, mut theirs) in recorded.into_iter().enumerate() {
        if let Some(sent) = theirs.get_mut("_send") {
            if sent["type"] == "control_response" {
                sent["response"]["request_id"] = last["request_id"].clone();
            }
            run.send(sent);
            continue;
        }
        // Qwen Code's totals include its memory calls, for which its result waits.
        if script["routes"].is_array() && theirs["type"] == "result" {
            theirs["usage"] = json!({});
        }
        let ours =
            std::iter::repeat_with(|| run.next()).find(|ours| !(is_delta(ours) && is_delta(&last))).unwrap();
        assert_shape(&ours, &theirs, &format!("{name}:{line}"));
        if ours.is_array() {
            assert_eq!(ours.as_array().map(Vec::len), theirs.as_array().map(Vec::len));
        }
        last = ours;
    }
    run.close_input();
    assert_eq!(json!(run.wait().code()), script["run"]["exit_code"], "{name}");
}

#[test]
#[ignore = "needs the shared folder"]
fn single_runs_match() {
    let names = [
        "json-tool",
        "json-api-error",
        "stream-tool",
        "stream-partial",
        "stream-denied",
        "stream-api-error",
        "stream-json-schema",
        "stream-max-turns",
        "stream-max-tool-calls",
        "control-permission",
    ];
    names.iter().for_each(|name| replay(&Home::new(), name));
}

#[test]
#[ignore = "needs the shared folder"]
fn a_session_continued_and_forked_matches() {
    let home = Home::new();
    ["session-1-new", "session-2-continue", "session-3-fork"].iter().for_each(|name| replay(&home, name));
}

/// The recording then interrupts a turn, where the order of the objects is a race.
#[test]
#[ignore = "needs the shared folder"]
fn control_responses_match() {
    let (home, model) = (Home::new(), ScriptedModel::new([]));
    let mut run =
        Piped::spawn(&mut home.agent(&model, &["--input-format", "stream-json", "-o", "stream-json"]));
    let recording =
        fs::read_to_string(shared().join("qwen-code/transcripts/control-requests.jsonl")).unwrap();
    let recorded: Vec<Value> =
        recording.lines().take(16).map(|line| serde_json::from_str(line).unwrap()).collect();
    for pair in recorded.chunks(2) {
        run.send(&pair[0]["_send"]);
        assert_shape(&run.next(), &pair[1], &pair[0].to_string());
    }
}
