//! `inboard permissions check` and `inboard trust`.

use serde_json::{Value, json};

use crate::support::{Home, Ran};

fn check(home: &Home, args: &[&str]) -> (Value, String) {
    let ran = Ran::of(home.inboard().args(["permissions", "check", "--json"]).args(args));
    assert_eq!(ran.code, Some(0), "{ran:?}");
    (serde_json::from_str(&ran.stdout).unwrap(), ran.stderr)
}

#[test]
fn check_reports_the_decision_and_runs_nothing() {
    let home = Home::new();
    let notes = home.path("work/notes.txt");
    let cases: [(&[&str], Value); 6] = [
        (&["--", "df -hT / 2>&1"], json!(["allow", "read_only", [], false])),
        (&["--", "echo", "a > b"], json!(["allow", "read_only", [], false])),
        (&["--", "echo hi >&notes.txt"], json!(["allow", "writes", [notes], false])),
        (
            &["-p", "--allowed-tools", "Bash", "--", "df > notes.txt"],
            json!(["deny", "writes", [notes], false]),
        ),
        (&["--approval-mode", "default", "--", "make", "-j2"], json!(["ask", "opaque", [], true])),
        (&["--exclude-tools", "Bash(make *)", "--", "make"], json!(["deny", "opaque", [], true])),
    ];
    for (args, expected) in cases {
        let (report, _) = check(&home, args);
        assert_eq!(
            json!(["decision", "effect", "writes", "unknown_writes"].map(|key| &report[key])),
            expected
        );
    }
    assert_eq!(home.path("work").read_dir().unwrap().count(), 0);
}

#[test]
fn trust_lets_a_project_grant_until_its_grants_change_or_it_is_revoked() {
    let home = Home::new();
    let grant = |rule: &str| {
        home.write("work/.qwen/settings.json", json!({"permissions": {"allow": [rule]}}).to_string())
    };
    let trust = |args: &[&str]| Ran::of(home.inboard().arg("trust").args(args));
    let is_granted = || {
        let (report, warnings) = check(&home, &["-p", "--", "make"]);
        let granted = report["decision"] == "allow";
        assert_eq!(warnings.contains("inboard trust"), !granted, "{warnings}");
        assert_eq!(report["reason"].as_str().unwrap().contains(".qwen/settings.json"), granted, "{report}");
        granted
    };
    grant("Bash(make)");
    assert!(!is_granted());
    assert!(trust(&[]).stdout.contains(r#"permissions.allow: ["Bash(make)"]"#));
    assert!(is_granted());
    grant("Bash(m*)");
    assert!(!is_granted());
    trust(&["../work"]);
    assert!(is_granted());
    trust(&["--revoke"]);
    assert!(!is_granted());
    assert!(trust(&["missing"]).stderr.contains("cannot find missing"));
}
