//! Going on with an earlier conversation.

use std::fs;

use serde_json::json;

use crate::support::{Home, Piped, ScriptedModel, shell, text, wait_until};

const ID: &str = "00000000-0000-4000-8000-000000000001";

#[test]
fn a_later_run_extends_the_earlier_prompt_even_when_the_folder_has_changed() {
    let home = Home::new();
    let model = ScriptedModel::new([shell("echo hi"), text("One."), text("Two."), text("Three.")]);
    home.run(&model, &["first", "--session-id", ID]);
    home.write("work/QWEN.md", "Be brief.");
    let continued = home.run(&model, &["second", "-c", "-o", "json"]).result();
    let forked = home.run(&model, &["third", "-r", ID, "--fork-session", "-o", "json"]).result();
    assert!((1..4).all(|request| model.messages(request).starts_with(&model.messages(request - 1))));
    assert_eq!(model.messages(3).iter().filter(|message| message.contains("Be brief.")).count(), 1);
    assert!(continued["session_id"] == ID && forked["session_id"] != ID);
    assert_eq!(continued["usage"]["input_tokens"], 300);

    assert_eq!(home.run(&model, &["again", "--session-id", ID]).code, Some(1));
    assert!(home.run(&model, &["--resume"]).stdout.contains(ID));
    home.run(&model, &["-r", ID, "-p", "/export out.md"]);
    let exported = fs::read_to_string(home.path("work/out.md")).unwrap();
    assert!(exported.contains("Two.") && !exported.contains("Three."));
}

#[test]
fn continuing_nothing_starts_anew() {
    let model = ScriptedModel::new([text("One.")]);
    assert_eq!(Home::new().run(&model, &["-c", "x"]).stdout, "One.\n");
}

#[test]
fn a_killed_run_resumes_with_every_finished_step() {
    let home = Home::new();
    let model =
        ScriptedModel::new([shell("echo finished"), shell("touch started; sleep 600"), text("Resumed.")]);
    // Without a fork, the signal reaches the process that writes the transcript.
    let mut first = Piped::spawn(&mut home.agent(&model, &["-y", "x", "--standalone", "--session-id", ID]));
    first.close_input();
    wait_until(|| home.path("work/started").exists());
    let meanwhile = home.run(&model, &["-c", "y"]);
    assert!(meanwhile.code == Some(1) && meanwhile.stderr.contains("another process"), "{meanwhile:?}");
    drop(first);

    assert_eq!(home.run(&model, &["-c", "go on"]).stdout, "Resumed.\n");
    let request = &model.requests()[2];
    let roles: Vec<_> =
        request["messages"].as_array().unwrap().iter().map(|message| &message["role"]).collect();
    assert_eq!(json!(roles), json!(["system", "user", "assistant", "tool", "assistant", "tool", "user"]));
    assert_eq!(model.messages(2)[3].trim(), "finished");
}

#[test]
fn a_transcript_that_cannot_be_written_costs_only_a_warning() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Done.")]));
    home.write(".local/share", "a file in the way");
    let ran = home.run(&model, &["x"]);
    assert!(ran.stdout == "Done.\n" && ran.stderr.matches("resumable").count() == 1, "{ran:?}");
}
