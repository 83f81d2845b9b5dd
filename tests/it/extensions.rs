//! Skills, custom commands, and what `doctor` says of a setup.

use serde_json::json;

use crate::support::{Home, Ran, ScriptedModel, call, text};

#[test]
fn a_command_takes_arguments_files_and_output() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Done.")]));
    home.write("work/rules.md", "Be brief.");
    home.write(".qwen/commands/git/say.md", "Say {{args}} as !{echo \"{{args}}\"}. @{rules.md}");
    let arguments = "it's $(touch x) !{touch x}";
    let ran = home.run(&model, &["-p", &format!("/git:say {arguments}")]);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    assert_eq!(model.last_message(0).trim(), format!("Say {arguments} as {arguments}. Be brief."));
    assert!(!home.path("work/x").exists());
}

#[test]
fn a_commands_shell_passes_the_gate() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Done.")]));
    home.write(".qwen/commands/make.toml", "prompt = '!{touch {{args}}}'");
    let ran = home.run(&model, &["-p", "/make a b"]);
    assert!(ran.stderr.contains("/make was not sent") && model.requests().is_empty(), "{ran:?}");
    home.run(&model, &["-p", "/make a b", "--allowed-tools", "Bash(touch *)"]);
    assert!(home.path("work/a b").exists());
}

#[test]
fn a_skill_is_listed_and_loaded_only_on_use() {
    let home = Home::new();
    let skill = |name: &str, more: &str| {
        home.write(
            &format!(".qwen/skills/{name}/SKILL.md"),
            format!("---\ndescription: About {name}\n{more}\n---\nBody of {name}"),
        );
    };
    skill("pdf", "");
    skill("deploy", "disable-model-invocation: true");
    skill("rust", "paths: ['*.rs']");
    let notes = home.write(".qwen/skills/pdf/notes.txt", "The notes");
    let model = ScriptedModel::new([
        call("skill", json!({"skill": "pdf"})),
        call("read_file", json!({"file_path": notes})),
        call("skill", json!({"skill": "deploy"})),
        call("read_file", json!({"file_path": home.write("work/a.rs", "fn")})),
        text("Done."),
    ]);
    home.run(&model, &["-p", "go", "--approval-mode", "default"]);
    let opening = model.messages(0).concat();
    assert!(opening.contains("- pdf: About pdf"));
    assert!(["Body of", "About deploy", "About rust"].iter().all(|text| !opening.contains(text)));
    assert!(model.last_message(1).ends_with("Body of pdf"));
    assert_eq!(model.last_message(2).trim(), "The notes");
    assert!(model.last_message(3).contains("not among the listed skills"));
    assert!(model.last_message(4).contains("- rust: About rust"));

    home.run(&model, &["-p", "/deploy today"]);
    assert!(model.last_message(5).ends_with("Body of deploy\n\ntoday"));
}

#[test]
fn doctor_says_which_settings_have_an_effect_and_which_are_wrong() {
    let home = Home::new();
    let doctor = |settings: &str| {
        home.write(".qwen/settings.json", settings);
        Ran::of(home.inboard().arg("doctor")).stdout
    };
    let report = doctor(r#"{"tools": {"approvalMode": "plan"}, "ui": {"theme": "dark"}}"#);
    assert!(
        report.contains("picked up: tools.approvalMode\n") && report.contains("no effect: ui.theme\n"),
        "{report}"
    );
    assert!(doctor(r#"{"mcpServers": {"a": {"args": 1}}}"#).contains("Settings  FAILED"));
}
