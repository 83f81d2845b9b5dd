use inboard_protocol::{ApprovalMode, RuleScope};

use super::*;
use crate::testing::Home;

fn rules(settings: &Settings) -> Vec<String> {
    let config = settings.gate_config(&Policy::default(), true).unwrap();
    config.rules.iter().map(|rule| rule.text().to_owned()).collect()
}

#[test]
fn our_files_override_qwen_codes_and_rules_accumulate() {
    let home = Home::new();
    home.write(
        ".qwen/settings.json",
        r#"{"ui": {"a": 1, "b": 1, "c": 1}, "permissions": {"deny": ["Edit"]}}"#,
    );
    home.write("work/.qwen/settings.json", r#"{"ui": {"b": 2, "c": 2}, "permissions": null}"#);
    home.write(".config/inboard/settings.json", r#"{"ui": {"c": 3}, "tools": {"exclude": ["Bash"]}}"#);
    let settings = home.settings();
    assert_eq!(settings.get("ui").unwrap(), Some(serde_json::json!({"a": 1, "b": 2, "c": 3})));
    assert_eq!(rules(&settings), ["Edit", "Bash"]);
    assert!(settings.warnings.is_empty());
}

#[test]
fn files_as_people_save_them_load() {
    let text = "\u{feff}// mine\r\n{\"$version\": 4, /* why */ \"a\": [\"é\",],\r\n}";
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes().to_vec(), utf16] {
        let home = Home::new();
        home.write(".qwen/settings.json", bytes);
        home.write("work/.qwen/settings.json", "// nothing yet\n");
        assert_eq!(home.settings().get("a").unwrap(), Some(vec!["é".to_owned()]));
    }
}

#[test]
fn errors_name_the_file_and_the_place() {
    let home = Home::new();
    let file = home.write("work/.qwen/settings.json", "{\n\"a\": 1,\n\"b\": }");
    let error = home.load(false).err().unwrap().to_string();
    assert!(error.starts_with(&format!("{}:3:", file.display())), "{error}");

    for text in [r#"{"permissions": {"deny": 3}}"#, r#"{"permissions": ["Edit"]}"#] {
        home.write("work/.qwen/settings.json", text);
        let error = home.settings().gate_config(&Policy::default(), true).err().unwrap().to_string();
        assert!(error.starts_with(&format!("{}: `permissions.deny`", file.display())), "{error}");
    }
    home.write("work/.qwen/settings.json", "[".repeat(100_000));
    assert!(home.load(false).is_err());
}

#[test]
fn an_untrusted_project_restricts_but_does_not_grant() {
    let home = Home::new();
    home.write(".qwen/settings.json", r#"{"model": {"maxToolCalls": 5, "maxSessionTurns": 5}}"#);
    home.write(
        "work/.inboard/settings.json",
        r#"{"permissions": {"allow": ["Bash"], "deny": ["Edit"]}, "tools": {"approvalMode": "yolo"},
            "model": {"maxToolCalls": -1, "maxSessionTurns": 2}, "remote": {"baseUrl": "x"}}"#,
    );
    home.write("work/.env", "BASH_ENV=secret-value");
    let settings = home.settings();
    assert_eq!(rules(&settings), ["Edit"]);
    assert_eq!(settings.mode(&Policy::default()).unwrap(), None);
    assert_eq!(settings.limit("model.maxToolCalls").unwrap(), Some(5.0));
    assert_eq!(settings.limit("model.maxSessionTurns").unwrap(), Some(2.0));
    assert!(!settings.env.contains_key("BASH_ENV"));
    assert!(matches!(&settings.warnings[..], [line] if line.contains("permissions.allow")));
    assert!(!settings.grants.to_string().contains("secret-value"));

    trust_store(&settings.folders).trust(&settings.cwd, &settings.grants).unwrap();
    let trusted = home.settings();
    assert_eq!(rules(&trusted), ["Edit", "Bash"]);
    assert_eq!(trusted.mode(&Policy::default()).unwrap(), Some(ApprovalMode::Yolo));
    assert_eq!(trusted.env["BASH_ENV"], "secret-value");
    assert_eq!(trusted.get::<Value>("remote").unwrap(), None);

    home.write("work/.env", "BASH_ENV=other");
    assert!(!home.settings().trusted);
}

#[test]
fn variables_expand_and_those_already_set_win() {
    let home = Home::new();
    home.write(".qwen/.env", "\u{feff}A=file\r\nnot a line\r\nPATH=file\r\n");
    home.write(".qwen/settings.json", r#"{"env": {"A": "json", "B": "json"}, "x": "$A ${B} $UNSET"}"#);
    let settings = home.settings();
    assert_eq!(settings.get("x").unwrap(), Some("file json $UNSET".to_owned()));
    assert_ne!(settings.env["PATH"], "file");
    assert!(settings.warnings[0].contains("skipped 1"));
}

#[test]
fn a_saved_approval_holds_only_in_its_scope() {
    let home = Home::new();
    let settings = home.settings();
    settings.save_approval(RuleScope::Project, "Bash(make *)").unwrap();
    settings.save_approval(RuleScope::User, "Bash(just *)").unwrap();
    settings.save_approval(RuleScope::Session, "Bash(ninja *)").unwrap();
    let mut next = home.settings();
    assert_eq!(rules(&next), ["Bash(just *)", "Bash(make *)"]);
    next.cwd.pop();
    assert_eq!(rules(&next), ["Bash(just *)"]);
}
