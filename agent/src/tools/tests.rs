use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::fixture::Fixture;
use super::*;

async fn edited(before: &[u8], old: &str, new: &str) -> Result<Vec<u8>, String> {
    let fixture = Fixture::new(None);
    fixture.write("f", before);
    fixture.ok("read_file", json!({"file_path": "f"})).await;
    let output = fixture.call("edit", json!({"file_path": "f", "old_string": old, "new_string": new})).await;
    let after = fs::read(fixture.path("f")).unwrap();
    if output.is_error {
        assert_eq!(after, before);
        return Err(output.text);
    }
    Ok(after)
}

#[tokio::test]
async fn bytes_outside_an_edit_stay_identical() {
    let cases: [(&[u8], &str, &str, &[u8]); 10] = [
        (b"a\r\nb\r\nc", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc"),
        (b"a\r\nb\r\n", "\nb", "\nc", b"a\r\nc\r\n"),
        (b"a\r\nb\nc\r\n", "b", "1\n2", b"a\r\n1\n2\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"\xef\xbb\xbfa\nb", "a", "x", b"\xef\xbb\xbfx\nb"),
        (b"caf\xe9 cr\xe8me\nprix\n", "prix", "pr\u{e9}", b"caf\xe9 cr\xe8me\npr\xe9\n"),
        (b"\xff\xfea\0\r\0\n\0b\0", "b", "c", b"\xff\xfea\0\r\0\n\0c\0"),
        (b"cost\n", "cost", "$& $$ $1 ${0}", b"$& $$ $1 ${0}\n"),
        (b"k  \na  \nb  \n", "a\nb", "c", b"k  \nc  \n"),
        ("‘k’ “a” ‘z’".as_bytes(), "\"a\"", "b", "‘k’ b ‘z’".as_bytes()),
    ];
    for (before, old, new, after) in cases {
        assert_eq!(edited(before, old, new).await.unwrap(), after, "{old:?} to {new:?}");
    }
}

#[tokio::test]
async fn an_edit_that_would_corrupt_the_file_is_refused() {
    assert!(edited(b"caf\xe9 cr\xe8me\nx", "x", "中").await.unwrap_err().contains("lacks some"));
    assert!(edited(b"\xef\xbb\xbfa \xff b", "a", "c").await.unwrap_err().contains("not valid UTF-8"));
}

#[test]
fn matches_map_back_to_whole_characters_and_line_endings() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut text = |length| -> String {
        (0..length).map(|_| random.choice(["a", " ", "\t", "\n", "\r\n", "“", "\"", "é"]).unwrap()).collect()
    };
    let bare = |text: &str| text.replace('“', "\"").replace([' ', '\t', '\r'], "");
    let mut found = 0;
    for _ in 0..3000 {
        let (file, wanted) = (text(24), text(3));
        for place in matching::find(&file, &wanted) {
            assert_eq!(bare(&file[place.clone()]), bare(&wanted), "{wanted:?} in {file:?}");
            assert!(!file[..place.start].ends_with('\r') && !file[..place.end].ends_with('\r'));
            found += 1;
        }
    }
    assert!(found > 300);
}

#[tokio::test]
async fn a_failed_edit_says_why_and_shows_the_nearest_lines() {
    let filler = "// filler\n".repeat(50);
    let source = format!("{filler}fn total(items: &[u32]) -> u32 {{\n\titems.iter().sum()\n}}\n{filler}");
    let error = edited(source.as_bytes(), "fn totals(items: &[u64]) -> u64 {", "x").await.unwrap_err();
    assert!(
        error.contains("no match") && error.contains("Lines 49-53:") && error.contains("\titems.iter()"),
        "{error}"
    );
    assert!(
        edited(b"x\ny\nx\n", "x", "z").await.unwrap_err().contains("2 matches for old_string, at lines 1, 3")
    );
    assert!(edited(b"x", "", "z").await.unwrap_err().contains("is not empty"));
}

#[tokio::test]
async fn edits_create_files_replace_everywhere_and_follow_one_another() {
    let fixture = Fixture::new(None);
    fixture.ok("edit", json!({"file_path": "new/f", "old_string": "", "new_string": "x\ny\nx\n"})).await;
    let arguments = json!({"file_path": "new/f", "old_string": "x", "new_string": "z", "replace_all": true});
    let preview = fixture.registry.prepare("edit", arguments.clone()).unwrap().preview.unwrap();
    assert_eq!((preview.added, preview.removed, preview.created), (2, 2, false));
    assert_eq!(fixture.ok("edit", arguments).await, "Edited new/f in 2 places. Lines 1-3:\nz\ny\nz");
}

#[tokio::test]
async fn a_file_that_is_unread_or_has_changed_is_not_overwritten() {
    let fixture = Fixture::new(None);
    let arguments = json!({"file_path": "f", "content": "mine"});
    fixture.write("f", "one");
    assert!(fixture.error("write_file", arguments.clone()).await.contains("have not read it"));
    fixture.ok("read_file", json!({"file_path": "f"})).await;
    let awaiting_approval = fixture.registry.prepare("write_file", arguments.clone()).unwrap();
    fixture.write("f", "two");
    assert!(awaiting_approval.run(fixture.context.clone()).await.is_error);
    assert!(fixture.error("write_file", arguments).await.contains("has changed"));
    assert_eq!(fs::read(fixture.path("f")).unwrap(), b"two");
}

#[tokio::test]
async fn a_write_keeps_mode_symlinks_and_line_endings() {
    let fixture = Fixture::new(None);
    fixture.write("real/run.bat", "old\r\n");
    fs::set_permissions(fixture.path("real/run.bat"), Permissions::from_mode(0o751)).unwrap();
    symlink("real/run.bat", fixture.path("link")).unwrap();
    symlink("real/later", fixture.path("dangling")).unwrap();
    fixture.ok("read_file", json!({"file_path": "real/run.bat"})).await;
    for name in ["link", "dangling"] {
        fixture.ok("write_file", json!({"file_path": name, "content": "new\n"})).await;
        assert!(fixture.path(name).is_symlink());
    }
    assert_eq!(fs::read(fixture.path("real/run.bat")).unwrap(), b"new\r\n");
    assert_eq!(fs::metadata(fixture.path("real/run.bat")).unwrap().permissions().mode() & 0o777, 0o751);
    assert_eq!(fixture.ok("list_directory", json!({"path": "real"})).await, "later\nrun.bat");
}

#[tokio::test]
async fn a_wrong_name_gets_the_nearest_one() {
    let fixture = Fixture::new(None);
    fixture.write("source/第1章.md", "x");
    let error = fixture.error("read_file", json!({"file_path": "sorce/第 1 章.md"})).await;
    assert!(error.ends_with("source/第1章.md?"), "{error}");
    let error = fixture.error("write_file", json!({"file_path": "source/第 1 章.md", "content": ""})).await;
    assert!(error.contains("第1章.md exists"), "{error}");
    assert!(fixture.error("readfile", json!({})).await.ends_with("Did you mean read_file?"));
}

#[tokio::test]
async fn bad_arguments_name_the_field() {
    let fixture = Fixture::new(None);
    assert!(fixture.error("read_file", json!({})).await.contains("file_path"));
    assert!(fixture.error("read_file", json!({"file_path": "f", "offset": -1})).await.contains("offset"));
    assert!(fixture.error("grep_search", json!({"pattern": "(", "path": null})).await.contains("pattern"));
    let todos = |status| json!({"todos": [{"id": "1", "content": "Build", "status": status}]});
    assert!(fixture.error("todo_write", todos("later")).await.contains("todos[0].status"));
    assert_eq!(fixture.call("todo_write", todos("completed")).await.display.plain_text(), "[x] Build");
}

#[tokio::test]
async fn long_files_are_read_in_parts() {
    let fixture = Fixture::new(None);
    let read = |name, offset| fixture.ok("read_file", json!({"file_path": name, "offset": offset}));
    fixture.write("lines", (1..=1500).map(|number| format!("{number}\r\n")).collect::<String>());
    let first = read("lines", 0).await;
    assert!(
        first.starts_with("[Lines 1-1000 of 1500. For more, use offset 1000.]\n1\n")
            && first.ends_with("\n1000\n")
    );
    assert_eq!(read("lines", 1499).await, "[Lines 1500-1500 of 1500.]\n1500\n");
    fixture.write("huge", "中".repeat(12 << 20) + "\nend");
    let first = read("huge", 0).await;
    assert!(
        first.contains("is cut after 25000 bytes. For more, use offset 1.]\n中中") && first.len() < 26_000
    );
    assert_eq!(read("huge", 1).await, "[Lines 2-2 of 2.]\nend");
}

#[tokio::test]
async fn what_is_not_a_text_file_is_named_as_such() {
    let fixture = Fixture::new(None);
    fixture.write("binary", b"\x7fELF\0\0");
    fixture.ok("run_shell_command", json!({"command": "mkfifo fifo"})).await;
    for (name, problem) in
        [("binary", "binary file of 6 bytes"), (".", "directory"), ("fifo", "not a regular file")]
    {
        assert!(fixture.error("read_file", json!({"file_path": name})).await.contains(problem));
    }
}

#[tokio::test]
async fn searches_honour_ignore_files_and_read_rules() {
    let mut fixture = Fixture::new(None);
    fixture.context.readable = Arc::new(|path, _| !path.ends_with("denied.txt"));
    fixture.write(".gitignore", "built/\n");
    fixture.write(".qwenignore", "\u{feff}private/\r\n");
    for name in ["a.txt", ".hidden/b.txt", "built/c.txt", "private/d.txt", "denied.txt", ".git/e.txt"] {
        fixture.write(name, "x\nNeedle\r\n");
    }
    symlink("private/d.txt", fixture.path("link")).unwrap();
    let found = fixture.ok("grep_search", json!({"pattern": "needle$"})).await;
    assert_eq!(found, ".hidden/b.txt\n2:Needle\na.txt\n2:Needle");
    assert_eq!(fixture.ok("glob", json!({"pattern": "**/*.txt"})).await.lines().count(), 2);
    for path in ["private", "private/d.txt", "link"] {
        assert!(
            fixture.error("grep_search", json!({"pattern": "e", "path": path})).await.contains(".qwenignore")
        );
        assert!(fixture.error("read_file", json!({"file_path": path})).await.contains(".qwenignore"));
    }
    fixture.ok("read_file", json!({"file_path": "built/c.txt"})).await;
}

#[tokio::test]
async fn searches_are_ordered_and_capped() {
    let fixture = Fixture::new(None);
    for number in 0..120 {
        let name = format!("src/{number:03}.rs");
        fixture.write(&name, "hit\nhit\n");
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(number);
        fs::File::open(fixture.path(&name)).unwrap().set_modified(time).unwrap();
    }
    fixture.write("notes.md", "hit");
    let files = fixture.ok("glob", json!({"pattern": fixture.path("src/*.rs")})).await;
    assert!(
        files.starts_with("src/119.rs\nsrc/118.rs\n")
            && files.ends_with("src/020.rs\n[The newest 100 of 120 files.]")
    );
    assert_eq!(
        fixture.ok("grep_search", json!({"pattern": "hit", "glob": "*.{rs,c}", "limit": 3})).await,
        "src/000.rs\n1:hit\n2:hit\nsrc/001.rs\n1:hit\n[The first 3 of 240 matching lines in 120 files. Narrow the search.]"
    );
    assert_eq!(
        fixture.ok("grep_search", json!({"pattern": "hit", "glob": "!*.rs"})).await,
        "notes.md\n1:hit"
    );
}

#[test]
fn the_gate_sees_where_a_glob_really_looks() {
    let fixture = Fixture::new(None);
    let call =
        fixture.registry.prepare("glob", json!({"pattern": "../other/**/*.pem", "path": "src"})).unwrap();
    assert!(matches!(call.action, Action::Read { path } if path == fixture.path("src/../other")));
}

#[test]
fn the_default_tools_are_described_briefly_and_alike_in_every_folder() {
    let described = || {
        let mut registry = Fixture::new(None).registry;
        registry.retain(|name| !OPT_IN_TOOLS.contains(&name));
        json!(registry.specs()).to_string()
    };
    assert_eq!(described(), described());
    assert!(described().len() < 3000, "{}", described());
}
