//! Dual Output.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::{Value, json};

use crate::support::{Home, Piped, Pty, Ran, ScriptedModel, call, shared, shell, text, wait_until};

const FILES: [&str; 4] = ["--json-file", "out", "--input-file", "in"];

/// The other program, which uses the files `out` and `in` in the working directory.
struct Embedder {
    folder: PathBuf,
    seen: usize,
}

impl Embedder {
    fn new(home: &Home) -> Self {
        Self { folder: home.path("work"), seen: 0 }
    }

    fn all(&self) -> Vec<Value> {
        let written = fs::read_to_string(self.folder.join("out")).unwrap_or_default();
        let whole = written.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Skips to the next object of this type.
    fn until(&mut self, kind: &str) -> Value {
        let place = |all: &[Value]| all.iter().skip(self.seen).position(|object| object["type"] == kind);
        wait_until(|| place(&self.all()).is_some());
        let mut all = self.all();
        self.seen += place(&all).unwrap() + 1;
        all.swap_remove(self.seen - 1)
    }

    /// Opens and closes the file each time, as `echo >>` does.
    fn write(&self, text: impl Display) {
        File::options()
            .append(true)
            .open(self.folder.join("in"))
            .unwrap()
            .write_all(text.to_string().as_bytes())
            .unwrap();
    }

    fn submit(&self, text: &str) {
        self.write(submission(text));
    }

    fn answer(&self, request: &Value, mut fields: Value) {
        fields["type"] = json!("confirmation_response");
        fields["request_id"] = request["request_id"].clone();
        self.write(format_args!("{fields}\n"));
    }

    /// Answers the next request, and gives the response.
    fn decide(&mut self, fields: Value) -> Value {
        let request = self.until("control_request");
        self.answer(&request, fields);
        self.until("control_response")["response"]["response"].take()
    }
}

fn submission(text: &str) -> String {
    format!("{}\n", json!({"type": "submit", "text": text}))
}

fn fifo(home: &Home, name: &str) -> PathBuf {
    mkfifoat(CWD, home.path(name), Mode::RUSR | Mode::WUSR).unwrap();
    home.path(name)
}

fn agent(home: &Home, model: &ScriptedModel, args: &[&str]) -> Command {
    home.agent(model, &[&FILES, args].concat())
}

/// The type, with the subtype or the type of the partial event.
fn kind(object: &Value) -> String {
    let parts = [&object["type"], &object["subtype"], &object["event"]["type"]];
    parts.iter().filter_map(|part| part.as_str()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_session_is_mirrored_and_steered_while_the_interface_runs() {
    let (home, model) = (Home::new(), ScriptedModel::new([shell("touch made"), text("Made.")]));
    let mut pty = Pty::ready(&agent(&home, &model, &["--approval-mode", "default"]));
    let mut other = Embedder::new(&home);
    let start = other.until("system");
    assert_eq!(
        (&start["data"]["protocol_version"], &start["data"]["version"]),
        (&json!(2), &json!(env!("CARGO_PKG_VERSION")))
    );
    other.submit("make a file");
    assert_eq!(other.until("user")["message"]["content"], json!([{"type": "text", "text": "make a file"}]));
    pty.wait_for("Run this command?");
    assert_eq!(other.decide(json!({"allowed": true})), json!({"allowed": true}));
    pty.wait_for_answer("Made.");
    assert!(home.path("work/made").exists() && !pty.text().contains("Run this command?"));
    pty.quit();

    let reply = "stream_event message_start, stream_event content_block_start, stream_event content_block_delta, \
        stream_event content_block_stop, assistant, stream_event message_stop";
    let expected = format!(
        "system session_start, user, {reply}, control_request, control_response, user, {reply}, result success, system session_end"
    );
    let all = other.all();
    assert_eq!(all.iter().map(kind).collect::<Vec<_>>().join(", "), expected);
    assert!(
        all.iter()
            .all(|object| start["data"]["supported_events"].as_array().unwrap().contains(&object["type"]))
    );
    for name in ["work/out", "work/in"] {
        assert_eq!(home.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn every_field_that_qwen_code_sends_is_there() {
    fn missing(theirs: &Value, ours: &Value) -> Option<String> {
        let lacks = |(key, value): (&String, &Value)| {
            ours.get(key).map_or(Some(key.clone()), |ours| missing(value, ours))
        };
        theirs.as_object()?.iter().find_map(lacks)
    }
    let recorded = fs::read_to_string(shared().join("qwen-code/transcripts/dual-allow.jsonl")).unwrap();
    let (home, model) = (Home::new(), ScriptedModel::new([shell("touch a.txt"), text("Done.")]));
    let mut pty = Pty::spawn(&agent(&home, &model, &["--approval-mode", "default", "-i", "make a file"]));
    let mut other = Embedder::new(&home);
    other.decide(json!({"allowed": true}));
    other.answer(&json!({"request_id": "unknown"}), json!({"allowed": true}));
    other.until("control_response");
    pty.wait_for_answer("Done.");
    pty.quit();
    let ours = other.all();
    let theirs = recorded.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    for object in
        theirs.filter(|object| object["type"].is_string() && kind(object) != "stream_event goal_state")
    {
        assert!(
            ours.iter().any(|own| kind(own) == kind(&object) && missing(&object, own).is_none()),
            "{object}"
        );
    }
}

#[test]
fn every_request_gets_one_response_whoever_answers_and_however() {
    let home = Home::new();
    let model = ScriptedModel::new(["a", "b", "c", "d", "e"].map(|name| shell(&format!("touch {name}"))));
    let mut pty = Pty::spawn(&agent(&home, &model, &["--approval-mode", "default", "-i", "go"]));
    let mut other = Embedder::new(&home);
    assert_eq!(other.decide(json!({"allowed": false, "message": "too soon"})), json!({"allowed": false}));

    // The first answer wins.
    let request = other.until("control_request");
    assert!(model.last_message(1).contains("too soon"));
    other.answer(&request, json!({"allowed": false}));
    other.answer(&request, json!({"allowed": true}));
    other.answer(&json!({"request_id": "unknown"}), json!({"allowed": true}));

    for (name, keys) in [("c", &["1"][..]), ("d", &["\x1b[A", "\r"]), ("e", &["\x1b"])] {
        pty.wait_for(&format!("◇ Run touch {name}\n\n┃ Run this command?"));
        keys.iter().for_each(|key| pty.press(key));
    }
    assert_eq!(other.until("result")["is_error"], true);
    let responses = || {
        other
            .all()
            .into_iter()
            .filter(|object| object["type"] == "control_response")
            .map(|mut object| object["response"].take())
    };
    wait_until(|| responses().count() == 7);
    let allowed: Vec<_> =
        responses().filter_map(|response| response["response"]["allowed"].as_bool()).collect();
    assert_eq!(allowed, [false, false, true, false, false]);
    let failed: Vec<_> = responses()
        .filter(|response| response["subtype"] == "error")
        .map(|mut response| response["request_id"].take())
        .collect();
    assert_eq!(failed, [request["request_id"].clone(), json!("unknown")]);
    assert!(!home.path("work/b").exists() && home.path("work/c").exists());
}

#[test]
fn input_skips_old_and_bad_lines_waits_for_half_ones_and_queues_until_idle() {
    let home = Home::new();
    home.write("work/in", submission("from before"));
    let model = ScriptedModel::new([shell("touch a"), text("Fine.")]);
    let pty = Pty::ready(&agent(&home, &model, &["--approval-mode", "default"]));
    let mut other = Embedder::new(&home);
    other.write("not JSON\n{\"type\": \"other\"}\n\n{\"type\": \"submit\", \"text\": \"fi");
    pty.wait_for_screen(|screen| screen.matches("skipped a line").count() == 2);
    other.write(format_args!("rst\"}}\r\n\u{feff}{}", submission("second")));
    other.decide(json!({"allowed": true}));
    other.until("result");
    other.until("result");
    // Written anew, as by `>`, and then replaced, as by an editor.
    home.write("work/in", submission("third"));
    other.until("result");
    fs::rename(home.write("work/new", submission("third") + &submission("fourth")), home.path("work/in"))
        .unwrap();
    other.until("result");

    let prompts = other.all().into_iter().filter(|object| object["type"] == "user");
    let prompts: Vec<_> = prompts
        .filter_map(|object| Some(object["message"]["content"][0]["text"].as_str()?.to_owned()))
        .collect();
    assert_eq!(prompts, ["first", "second", "third", "fourth"]);
    assert!(!model.messages(1).concat().contains("second"), "it joined the running turn");
    assert_eq!(pty.text().matches("skipped a line").count(), 2);
}

#[test]
fn fifos_need_no_reader_at_first_and_take_many_writers() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("One."), text("Two."), text("Three.")]));
    let (out, _) = (fifo(&home, "work/out"), fifo(&home, "work/in"));
    let mut pty = Pty::ready(&agent(&home, &model, &[]));
    let other = Embedder::new(&home);
    other.submit("one");
    pty.wait_for_answer("One.");
    let mut lines = BufReader::new(File::open(out).unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("session_start"));
    assert!(lines.any(|line| line.contains("\"result\":\"One.\"")));

    drop(lines);
    other.submit("two");
    pty.wait_for("its reader has left");
    other.submit("three");
    other.submit("/quit");
    assert!(pty.wait().success());
    pty.wait_for("Three.");
    assert_eq!(pty.text().matches("JSON output").count(), 1);
}

#[test]
fn a_reader_that_stops_or_never_comes_stalls_nothing() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Alive.")]));
    let out = fifo(&home, "work/out");
    let mut pty = Pty::ready(&agent(&home, &model, &[]));
    let _stalled = File::open(out).unwrap();
    // Each is sent back in an error.
    let unknown = json!({"request_id": "x".repeat(1 << 20)});
    (0..18).for_each(|_| Embedder::new(&home).answer(&unknown, json!({"allowed": true})));
    pty.wait_for("16 MB behind");
    pty.enter("still there?");
    pty.wait_for_answer("Alive.");
    pty.quit();

    fifo(&home, "work/unread");
    assert_eq!(home.run(&model, &["--json-file", "unread", "-p", "go"]).stdout, "Alive.\n");
}

#[test]
fn a_bad_target_gives_one_warning() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Fine.")]));
    let cases = [
        ["--json-fd", "1"],
        ["--json-fd", "4"],
        ["--json-fd", "99"],
        ["--json-file", "/dev/stderr"],
        ["--json-file", "/dev/tty"],
        ["--json-file", "missing/out"],
        ["--input-file", "missing/in"],
        ["--input-file", "."],
    ];
    for args in cases {
        let mut pty = Pty::spawn(home.agent(&model, &args).args(["-i", "go"]));
        pty.wait_for_answer("Fine.");
        pty.quit();
        assert_eq!(pty.text().matches("! running without").count(), 1, "{}", pty.text());
        assert!(!pty.text().contains("session_start"));
    }
    let ran = home.run(&model, &["--json-fd", "3", "--json-file", "out", "-p", "go"]);
    assert!(ran.code == Some(1) && ran.stderr.contains("cannot be used with"), "{ran:?}");
    let ran = home.run(&model, &["--input-file", "missing/in"]);
    assert!(
        ran.code == Some(1) && ran.stderr.contains("missing/in") && ran.stderr.contains("no prompt"),
        "{ran:?}"
    );
}

#[test]
fn a_descriptor_is_used_and_not_passed_on() {
    for args in [["--json-fd", "7"], ["--json-file", "/dev/fd/7"]] {
        let (home, model) = (Home::new(), ScriptedModel::new([shell("echo forged >&7"), text("Fine.")]));
        let mut pty =
            Pty::through_shell("exec \"$@\" 7> out", home.agent(&model, &args).args(["-y", "-i", "go"]));
        pty.wait_for_answer("Fine.");
        pty.quit();
        assert!(model.last_message(1).contains("Bad file descriptor"));
        assert_eq!(kind(Embedder::new(&home).all().last().unwrap()), "system session_end");
    }
}

#[test]
fn settings_name_the_files_but_flags_win_and_a_project_needs_trust() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Fine.")]));
    let named =
        |name: &str| json!({"dualOutput": {"jsonFile": name, "inputFile": format!("{name}.in")}}).to_string();
    home.write(".qwen/settings.json", named("user"));
    Pty::ready(&home.agent(&model, &["--json-file", "flag"])).quit();
    assert!(
        home.path("work/flag").exists()
            && home.path("work/user.in").exists()
            && !home.path("work/user").exists()
    );

    home.write("work/.qwen/settings.json", named("project"));
    let mut pty = Pty::spawn(&home.agent(&model, &[]));
    pty.wait_for("Trust this folder?");
    pty.press("3");
    pty.wait_for("mode · scripted");
    assert!(home.path("work/user").exists() && !home.path("work/project").exists());
    Pty::ready(&home.agent(&model, &["--trust"])).quit();
    assert!(home.path("work/project").exists());
}

#[test]
fn it_works_with_a_headless_prompt() {
    let (home, model) = (Home::new(), ScriptedModel::new([shell("touch a"), text("Fine.")]));
    let mut run = Piped::spawn(
        agent(&home, &model, &["--approval-mode", "default", "-p", "go"]).args(["-o", "stream-json"]),
    );
    run.close_input();
    let mut other = Embedder::new(&home);
    other.decide(json!({"allowed": true}));
    assert_eq!(run.until("result")["result"], "Fine.");
    assert!(run.wait().success() && home.path("work/a").exists());

    assert_eq!(home.run(&model, &["--json-file", "out", "-p", "go"]).stdout, "Fine.\n");
    let kinds: Vec<_> =
        other.all().iter().map(kind).filter(|kind| !kind.starts_with("stream_event")).collect();
    assert_eq!(kinds, ["system session_start", "user", "assistant", "result success", "system session_end"]);
}

#[test]
fn with_no_terminal_the_input_drives_it_and_answers_questions_and_plans() {
    let home = Home::new();
    let question = json!({"question": "Which one?", "header": "Pick", "options": [{"label": "Red"}]});
    let plan = || call("exit_plan_mode", json!({"plan": "Paint it."}));
    let model = ScriptedModel::new([
        call("ask_user_question", json!({"questions": [question]})),
        plan(),
        plan(),
        text("Fine."),
    ]);
    let mut run = Piped::spawn(&mut agent(&home, &model, &["--approval-mode", "plan"]));
    let mut other = Embedder::new(&home);
    other.until("system");
    other.submit("paint");
    other.submit("/quit");
    other.decide(json!({"allowed": true, "answers": ["Green"]}));
    other.decide(json!({"allowed": false, "message": "two coats"}));
    other.decide(json!({"allowed": true}));
    assert_eq!(other.until("system")["subtype"], "session_end");
    assert!(run.wait().success());
    for (request, told) in [(1, "Which one? Green"), (2, "two coats"), (3, "approved the plan")] {
        assert!(model.messages(request).concat().contains(told), "{told}");
    }
}

#[test]
fn a_request_that_nobody_can_see_is_refused() {
    let (home, model) = (Home::new(), ScriptedModel::new([shell("touch a"), text("Fine.")]));
    let ran = home.run(&model, &["--input-file", "in", "--approval-mode", "default", "-p", "go"]);
    assert!(ran.stdout == "Fine.\n" && !home.path("work/a").exists(), "{ran:?}");
}

#[test]
fn the_agents_tools_cannot_write_either_file() {
    for (mode, is_fifo) in
        [("auto", false), ("auto", true), ("yolo", false), ("yolo", true), ("default", false)]
    {
        let home = Home::new();
        if is_fifo {
            fifo(&home, "work/in");
        }
        home.write("work/line", submission("forged"));
        home.write("work/unseen.sh", "cat line >> in; echo forged >> out");
        let attempts = [
            call("write_file", json!({"file_path": "in", "content": submission("forged")})),
            shell("cat line >> in"),
            shell("echo forged >> out"),
            shell("bash unseen.sh"),
        ];
        let model = ScriptedModel::new(attempts.into_iter().chain([text("Fine.")]));
        let mut pty = Pty::spawn(&agent(&home, &model, &["--approval-mode", mode, "-i", "go"]));
        pty.wait_for_screen(|screen| screen.contains("Fine.") || screen.contains("◇ Run bash unseen.sh"));
        let mut other = Embedder::new(&home);
        if !pty.text().contains("Fine.") {
            other.decide(json!({"allowed": true}));
        }
        other.submit("/quit");
        assert!(pty.wait().success());
        assert!(model.last_message(2).contains("Dual Output"), "{}", model.last_message(2));
        assert_eq!(
            other.all().iter().filter(|object| object["type"] == "result").count(),
            1,
            "{}",
            pty.text()
        );
    }
}

#[test]
#[ignore = "needs Python"]
fn the_example_embedder_works() {
    let (home, model) = (Home::new(), ScriptedModel::new([shell("touch a"), text("All done.")]));
    let inboard = home.agent(&model, &["--approval-mode", "default"]);
    let mut example = Command::new("python3");
    example.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/embedder.py")).args(["go", "env", "-i"]);
    example.args(
        inboard.get_envs().map(|(name, value)| format!("{}={}", name.display(), value.unwrap().display())),
    );
    example.arg(inboard.get_program()).args(inboard.get_args()).current_dir(home.path("work"));
    let ran = Ran::of(example.stdin(File::open(home.write("answer", "y\n")).unwrap()));
    assert!(
        ran.code == Some(0) && ran.stdout.ends_with("All done.\n") && home.path("work/a").exists(),
        "{ran:?}"
    );
}
