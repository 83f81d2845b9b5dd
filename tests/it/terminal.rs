//! The terminal interface, in a real terminal.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Home, Pty, Ran, ScriptedModel, call, shell, text, wait_until};

const ESC: &str = "\x1b";

fn child_of(pid: Pid) -> Pid {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", pid.as_raw_pid())).unwrap();
    Pid::from_raw(children.trim().parse().unwrap()).unwrap()
}

#[test]
fn a_conversation_is_printed_once_and_can_be_resumed() {
    let home = Home::new();
    home.write("work/my notes.txt", "the secret is 42");
    let long: String = (1..=40).map(|line| format!("- item {line}.\n")).collect();
    let model = ScriptedModel::new([json!({"reasoning": "Hidden musing.", "text": long + "\nThat is all."})]);
    let mut pty = Pty::ready(&home.agent(&model, &[]));
    pty.press("漢字 @my");
    pty.wait_for("› @my\\ notes.txt");
    pty.press("\t");
    pty.enter("one\rtwo");
    pty.wait_for_answer("That is all.");
    let sent = model.last_message(0);
    assert!(sent.contains("漢字 @my\\ notes.txt one\ntwo") && sent.contains("the secret is 42"), "{sent}");
    for (columns, rows) in [(50, 12), (100, 30), (60, 24)] {
        pty.resize(columns, rows);
        pty.press("x");
    }
    pty.wait_for("┃ xxx");
    let screen = pty.text();
    for once in ["Inboard 0", "item 1.", "item 40.", "mode · scripted", "┃ x"] {
        assert_eq!(screen.matches(once).count(), 1, "{once} in\n{screen}");
    }
    assert!(!screen.contains("Hidden musing."));
    pty.press("\x0f");
    pty.press("g");
    pty.wait_for("Hidden musing.");
    pty.press("q\x15");
    pty.quit();
    pty.wait_for("inboard --resume ");
    wait_until(|| pty.is_restored());

    let mut pty = Pty::spawn(&home.agent(&model, &["--resume"]));
    pty.wait_for("Resume a conversation");
    pty.press("\r");
    pty.wait_for_answer("That is all.");
    pty.press("\x12漢");
    pty.wait_for_screen(|screen| screen.matches("┃ two").count() == 2);
}

#[test]
fn keys_work_and_nothing_is_drawn_while_the_model_is_silent() {
    let home = Home::new();
    // It accepts connections and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", silent.local_addr().unwrap());
    let mut pty = Pty::spawn(home.inboard().args(["--openai-base-url", &url]).env("NO_COLOR", "1"));
    pty.wait_for("model not ready");
    pty.press("hello");
    pty.wait_for("┃ hello");
    wait_until(|| {
        let before = pty.output().len();
        std::thread::sleep(Duration::from_millis(400));
        pty.output().len() == before
    });
    assert!(!pty.output().contains("\x1b[38;"));
}

#[test]
fn always_is_not_asked_again_and_a_refusal_carries_its_comment() {
    let home = Home::new();
    let write = call("write_file", json!({"file_path": "b.txt", "content": "new line\n"}));
    let model = ScriptedModel::new([
        shell("touch a"),
        write,
        text("First done."),
        shell("touch a"),
        text("Second done."),
    ]);
    let mut pty = Pty::spawn(&home.agent(&model, &["--approval-mode", "default", "-i", "go"]));
    pty.wait_for("Run this command?");
    pty.press("2");
    pty.wait_for("Create this file?");
    pty.wait_for("1 + new line");
    pty.press("\x1b[A");
    pty.enter("not that name");
    pty.wait_for_answer("First done.");
    assert!(model.last_message(2).contains("not that name") && !home.path("work/b.txt").exists());
    pty.quit();

    fs::remove_file(home.path("work/a")).unwrap();
    let pty = Pty::spawn(&home.agent(&model, &["--approval-mode", "default", "-i", "again"]));
    pty.wait_for_answer("Second done.");
    assert!(home.path("work/a").exists());
}

#[test]
fn plan_mode_ends_with_a_plan_and_questions_are_answered() {
    let home = Home::new();
    let question =
        json!({"question": "Which one?", "header": "Pick", "options": [{"label": "Red"}, {"label": "Blue"}]});
    let replies = [
        call("ask_user_question", json!({"questions": [question]})),
        call("exit_plan_mode", json!({"plan": "Paint it."})),
    ];
    let model = ScriptedModel::new(replies.into_iter().chain([text("Painted.")]));
    let mut pty = Pty::ready(&home.agent(&model, &[]));
    pty.press("\x1b[Z\x1b[Z");
    pty.wait_for("plan mode");
    pty.enter("paint");
    pty.wait_for("2. Blue");
    pty.press("2");
    pty.wait_for("Go ahead with this plan?");
    pty.press("3");
    pty.wait_for_answer("Painted.");
    pty.wait_for("default mode · scripted");
    assert!(model.last_message(1).contains("Which one? Blue"));
}

#[test]
fn typing_steers_and_escape_cancels() {
    let home = Home::new();
    let waiting = shell("echo wait''ing; until [ -e go ]; do sleep 0.05; done");
    let model = ScriptedModel::new([waiting, json!({"delay_s": 600})]);
    let mut pty = Pty::spawn(&home.agent(&model, &["-y", "-i", "start"]));
    pty.wait_for("    waiting");
    pty.enter("change course");
    pty.wait_for("1 waiting");
    home.write("work/go", "");
    wait_until(|| model.requests().len() == 2);
    assert!(model.last_message(1).contains("change course"));
    pty.wait_for_screen(|screen| screen.contains("┃ change course") && !screen.contains("1 waiting"));
    pty.press(ESC);
    pty.wait_for_answer("Cancelled.");
}

#[test]
fn no_escape_from_a_model_or_a_tool_reaches_the_terminal() {
    let home = Home::new();
    let noisy = shell(r"printf '\033]0;title\007\033[3J\033[31mred\033[0m\n'");
    let model = ScriptedModel::new([noisy, text("Look \x1b]52;c;eA==\x07 here.")]);
    let pty = Pty::spawn(&home.agent(&model, &["-y", "-i", "go"]));
    pty.wait_for_answer("Look ␛]52;c;eA==␇ here.");
    let output = pty.output();
    assert!(!output.contains("\x1b]") && !output.contains("\x1b[3J"));
    assert!(output.contains("\x1b[38;5;1mred"), "colours are kept");
}

#[test]
fn a_running_command_takes_keys_and_sizes_and_can_be_backgrounded() {
    let home = Home::new();
    home.write(
        "work/full.sh",
        r"printf '\033[?1049hFULL'; read -r first; stty size > size; printf '\033[?1049l'; echo got $first",
    );
    let model = ScriptedModel::new([
        shell("echo name''?; read -r name; echo hello $name; sleep 600"),
        text("Moved on."),
    ]);
    let mut pty = Pty::spawn(&home.agent(&model, &["-y", "-i", "go"]));
    pty.wait_for("    name?");
    pty.press("\x06");
    pty.press("Ada\r");
    pty.wait_for("hello Ada");
    pty.press("\x02");
    pty.wait_for_answer("Moved on.");
    assert!(model.last_message(1).contains("background"));

    pty.enter("!bash full.sh");
    pty.wait_for("ctrl+] back");
    pty.resize(70, 20);
    pty.wait_for_screen(|screen| screen.lines().nth(19).is_some_and(|line| line.contains("ctrl+] back")));
    pty.press("it\r");
    pty.wait_for_answer("got it");
    assert_eq!(fs::read_to_string(home.path("work/size")).unwrap(), "19 70\n");
    assert_eq!(pty.text().matches("Moved on.").count(), 1);
}

#[test]
fn the_prompt_can_be_written_in_an_editor() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Fine.")]));
    let mut pty = Pty::ready(home.agent(&model, &[]).env("EDITOR", "sed -i s/draft/final/"));
    pty.press("a draft\x18");
    pty.wait_for("┃ a final");
}

#[test]
fn a_folders_grants_wait_for_trust() {
    let home = Home::new();
    home.write("work/.qwen/settings.json", r#"{"tools": {"approvalMode": "yolo"}}"#);
    let model = ScriptedModel::new([text("Fine.")]);
    for (key, mode) in [("\r", "auto mode"), ("1", "yolo mode")] {
        let mut pty = Pty::spawn(&home.agent(&model, &[]));
        pty.wait_for("Trust this folder?");
        assert!(pty.text().contains("tools.approvalMode: \"yolo\""));
        pty.press(key);
        pty.wait_for(mode);
    }
    Pty::spawn(&home.agent(&model, &[])).wait_for("yolo mode");
}

#[test]
fn the_terminal_is_restored_after_a_signal() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Fine.")]));
    // The last is what the kernel does to the process that holds the model when memory runs out.
    for (args, depth, signal) in
        [(&[][..], 1, Signal::TERM), (&["--standalone"], 1, Signal::HUP), (&[], 2, Signal::KILL)]
    {
        let mut pty = Pty::through_shell("\"$@\"; echo status $?; read -r", &home.agent(&model, args));
        pty.wait_for("mode · scripted");
        pty.press("\x0f");
        pty.wait_for("q back");
        assert!(!pty.is_restored());
        kill_process((0..depth).fold(pty.pid(), |pid, _| child_of(pid)), signal).unwrap();
        pty.wait_for(&format!("status {}", 128 + signal.as_raw()));
        assert!(pty.is_restored() && !pty.text().contains("q back"), "{}", pty.text());
        assert_eq!(pty.text().contains("\ninboard: the run was ended by signal"), signal == Signal::KILL);
    }
}

#[test]
fn ctrl_z_gives_the_terminal_back_until_fg() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Fine.")]));
    let mut pty =
        Pty::through_shell("set -m; \"$@\"; echo in the shell; read -r; fg", &home.agent(&model, &[]));
    pty.wait_for("mode · scripted");
    pty.press("kept\x1a");
    pty.wait_for("in the shell");
    assert!(pty.is_restored());
    pty.press("\r");
    pty.wait_for("┃ kept");
    pty.press("\x15");
    pty.quit();
}

#[test]
fn the_terminal_is_taken_back_after_a_stop_from_outside() {
    let (home, model) = (Home::new(), ScriptedModel::new([text("Fine.")]));
    let script =
        "set -m; \"$@\"; stty sane; echo in the shell; read -r; sleep 0.3; echo slept; read -r; read -r; fg";
    let mut pty = Pty::through_shell(script, &home.agent(&model, &[]));
    pty.wait_for("mode · scripted");
    let command = child_of(pty.pid());
    kill_process(command, Signal::TSTP).unwrap();
    pty.wait_for("in the shell");
    // The second line lies unread while the shell sleeps. Reaching for it would stop the process that draws.
    pty.press("\r\r");
    pty.wait_for("slept");
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", child_of(command).as_raw_nonzero())).unwrap();
    assert!(!status.contains("(stopped)"), "{status}");
    pty.press("\r");
    pty.wait_for_answer("slept");
    pty.press("typed");
    pty.wait_for("┃ typed");
}

#[tokio::test]
async fn the_api_is_served_beside_the_interface() {
    let home = Home::new();
    let model = tokio::task::spawn_blocking(|| ScriptedModel::new([text("Fine.")])).await.unwrap();
    let pty = Pty::ready(&home.agent(&model, &["--port", "0"]));
    pty.wait_for("Serving the API at ");
    let screen = pty.text();
    let url = screen.lines().find_map(|line| line.split_once("API at ")).unwrap().1.trim_end_matches("/v1");
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let listed = client.get(format!("{url}/v1/models")).send().await.unwrap().text().await.unwrap();
    assert!(listed.contains("scripted"), "{listed}");
    tokio::task::spawn_blocking(|| drop(model)).await.unwrap();
}

#[test]
fn without_a_terminal_the_flags_for_one_are_refused() {
    let home = Home::new();
    for (args, advice) in [(["-i", "hi"], "use -p"), (["--port", "0"], "inboard serve")] {
        let ran = Ran::of(home.inboard().args(args));
        assert!(ran.code == Some(1) && ran.stderr.contains(advice), "{ran:?}");
    }
}
