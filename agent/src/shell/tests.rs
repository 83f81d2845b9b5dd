use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use inboard_permissions::{Action, Decision, Gate, GateConfig, probe_sandboxes};
use inboard_protocol::{Color, ShellInput, ToolDisplay};
use serde_json::json;
use tokio::sync::watch;

use crate::tools::ToolOutput;
use crate::tools::fixture::Fixture;

const TERMINAL: Option<(u16, u16)> = Some((80, 24));
/// Leaves one process that ignores SIGTERM and one in another group, and writes their ids to `pids`.
const STUBBORN: &str = "(trap '' TERM; exec sleep 600) & a=$!; set -m; sleep 600 & echo $a $! >p; mv p pids";

fn both() -> [Fixture; 2] {
    [Fixture::new(None), Fixture::new(TERMINAL)]
}

async fn run(fixture: &Fixture, command: &str) -> ToolOutput {
    fixture.call("run_shell_command", json!({"command": command})).await
}

async fn eventually(mut condition: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if condition() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("the condition never held");
}

fn all_dead(pids: &Path) -> bool {
    let alive = |pid| fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
    !fs::read_to_string(pids).unwrap().split_whitespace().any(alive)
}

fn watch_progress(fixture: &mut Fixture) -> watch::Receiver<ToolDisplay> {
    let (sender, receiver) = watch::channel(ToolDisplay::Text(String::new()));
    fixture.context.progress = Arc::new(move |display| drop(sender.send_replace(display)));
    receiver
}

/// Runs one test of this file alone in a new process.
fn in_own_process(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &format!("shell::tests::{test}"), "--include-ignored", "--nocapture"]);
    command.env("INBOARD_TEST_CHILD", "1");
    command
}

fn is_own_process() -> bool {
    std::env::var_os("INBOARD_TEST_CHILD").is_some()
}

#[tokio::test]
async fn output_is_what_a_person_would_see() {
    let gbk = r"printf '\xb4\xc5\xc5\xcc\xbf\xd5'; sleep 0.05; printf '\xbc\xe4\xb2\xbb\xd7\xe3\xa3\xac\xc7\xeb\xc9\xbe\xb3\xfd\xce\xc4\xbc\xfe'";
    let cases = [
        ("echo out; echo err >&2; echo out", "out\nerr\nout"),
        ("true", "(no output, exit code 0)"),
        ("cat <<'END'\n$x\tkept \nEND", "$x\tkept "),
        (r"printf '10%%\r50%%\r\e[Kdone\nnext\n'", "done\nnext"),
        (r"printf 'a\nb\n\e[2A\e[2Kc\n\n'", "c\nb"),
        (r"printf '\e[31m+\e[m\tred\n'", "+\tred"),
        (r"printf '\xe4\xb8'; sleep 0.05; printf '\xad'", "中"),
        (gbk, "磁盘空间不足，请删除文件"),
        ("echo $QWEN_CODE $INBOARD $PAGER $QWEN_CODE_SESSION_ID ${HOME-unset}", "1 1 cat session unset"),
        ("echo a | grep b", "Exit Code: 1"),
    ];
    for fixture in both() {
        for (command, expected) in cases {
            assert_eq!(
                fixture.ok("run_shell_command", json!({"command": command})).await,
                expected,
                "{command}"
            );
        }
    }
}

#[tokio::test]
async fn failures_and_binary_output_are_reported() {
    for fixture in both() {
        let failed = run(&fixture, "echo oops; exit 3").await;
        assert_eq!((failed.text.as_str(), failed.is_error), ("oops\nExit Code: 3", true));
        assert_eq!(failed.display.plain_text(), failed.text);
        assert_eq!(run(&fixture, "kill -9 $$").await.text, "Killed by Signal: 9");
        assert!(
            run(&fixture, "head -c 5000 /dev/zero").await.text.starts_with("[Binary output, 5000 bytes.]")
        );
        assert!(run(&fixture, "echo \0").await.is_error);
    }
}

#[tokio::test]
async fn only_the_terminal_path_can_be_prompted_on() {
    let command = "{ true </dev/tty; } 2>/dev/null && echo $TERM || { cat; echo none; }";
    let [pipes, terminal] = both();
    assert_eq!(run(&pipes, command).await.text, "none");
    assert_eq!(run(&terminal, command).await.text, "xterm-256color");
}

#[tokio::test]
async fn a_timeout_is_told_from_a_cancel() {
    for fixture in both() {
        let text = fixture.error("run_shell_command", json!({"command": "sleep 600", "timeout": 50})).await;
        assert!(text.starts_with("Timed out after 0.05 s"), "{text}");
        let command = format!("echo started; {STUBBORN}; wait");
        let (output, ()) = tokio::join!(run(&fixture, &command), async {
            eventually(|| fixture.path("pids").exists()).await;
            fixture.context.cancel.cancel();
        });
        assert!(
            output.text.starts_with("started\n") && output.text.ends_with("Cancelled by the user."),
            "{output:?}"
        );
        assert!(all_dead(&fixture.path("pids")));
    }
}

#[tokio::test]
async fn what_a_command_leaves_running_becomes_a_task_and_ends_with_the_session() {
    for fixture in both() {
        let command =
            format!("{{ until [ -e go ]; do sleep 0.02; done; echo late; }} & {STUBBORN}; echo early");
        let text = run(&fixture, &command).await.text;
        assert!(text.starts_with("early\nWhat it started is still running as task bg1"), "{text}");
        fixture.write("go", "");
        eventually(|| fs::read_to_string(&fixture.shell.tasks()[0].log).unwrap().contains("late")).await;
        assert!(!all_dead(&fixture.path("pids")));
        fixture.shell.shutdown().await;
        assert!(all_dead(&fixture.path("pids")));
    }
}

#[tokio::test]
async fn background_tasks_log_finish_and_stop() {
    let fixture = Fixture::new(TERMINAL);
    for command in ["echo up; sleep 600", "exit 4"] {
        fixture.ok("run_shell_command", json!({"command": command, "is_background": true})).await;
    }
    eventually(|| fs::read(&fixture.shell.tasks()[0].log).unwrap() == b"up\n").await;
    eventually(|| fixture.shell.tasks()[1].outcome.as_deref() == Some("Exit Code: 4")).await;
    assert!(fixture.error("task_stop", json!({"task_id": "x"})).await.ends_with("Running tasks: bg1."));
    assert_eq!(fixture.ok("task_stop", json!({"task_id": "bg1"})).await, "Task bg1 has ended. Stopped.");
}

#[tokio::test]
async fn nothing_outlives_a_killed_process() {
    if is_own_process() {
        let arguments =
            json!({"command": format!("{STUBBORN}; wait"), "directory": std::env::current_dir().unwrap()});
        Fixture::new(TERMINAL).call("run_shell_command", arguments).await;
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = in_own_process("nothing_outlives_a_killed_process");
    let mut child =
        command.current_dir(&folder).env("TMPDIR", folder.path()).stdout(Stdio::null()).spawn().unwrap();
    let pids = folder.path().join("pids");
    eventually(|| pids.exists()).await;
    assert!(!all_dead(&pids));
    child.kill().unwrap();
    child.wait().unwrap();
    eventually(|| all_dead(&pids)).await;
}

#[tokio::test]
async fn a_person_can_watch_resize_type_and_move_to_the_background() {
    let mut fixture = Fixture::new(TERMINAL);
    let mut progress = watch_progress(&mut fixture);
    let command = r"printf '\e[32m名\e[m? '; read name; echo hi $name $(stty size); sleep 600";
    let (output, ()) = tokio::join!(run(&fixture, command), async {
        let shown = progress.wait_for(|display| display.plain_text() == "名?").await.unwrap().clone();
        let ToolDisplay::Screen(screen) = shown else { panic!("{shown:?}") };
        assert_eq!(
            (screen.lines[0][0].style.foreground, screen.cursor),
            (Some(Color::Indexed(2)), Some((4, 0)))
        );
        assert!(fixture.shell.send("call", ShellInput::Resize { columns: 100, rows: 30 }));
        assert!(fixture.shell.send("call", ShellInput::Keys(b"Ada\r".to_vec())));
        progress.wait_for(|display| display.plain_text().contains("hi Ada 30 100")).await.unwrap();
        assert!(fixture.shell.send("call", ShellInput::Background));
    });
    assert!(output.text.starts_with("名? Ada\nhi Ada 30 100\nThe user moved"), "{}", output.text);
    assert_eq!(fixture.shell.tasks()[0].outcome, None);
    assert!(!fixture.shell.send("call", ShellInput::Background));
}

#[tokio::test]
async fn output_on_pipes_streams_live() {
    let mut fixture = Fixture::new(None);
    let mut progress = watch_progress(&mut fixture);
    tokio::join!(run(&fixture, "echo first; sleep 600"), async {
        progress.wait_for(|display| display.plain_text() == "first").await.unwrap();
        fixture.context.cancel.cancel();
    });
}

async fn quick_commands_lose_nothing(count: usize) {
    for fixture in both() {
        for number in 0..count {
            let command = if number % 4 == 3 { format!("echo {number} &") } else { format!("echo {number}") };
            let text = run(&fixture, &command).await.text;
            // On a busy machine, the child can be slow enough to become a task.
            if let Some(task) = fixture.shell.tasks().last().filter(|_| text.contains("as task")) {
                eventually(|| fs::read_to_string(&task.log).unwrap().trim() == number.to_string()).await;
            } else {
                assert_eq!(text, number.to_string());
            }
        }
    }
}

#[tokio::test]
async fn a_hundred_quick_commands_lose_nothing() {
    quick_commands_lose_nothing(100).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn slow_ten_thousand_quick_commands_lose_nothing() {
    quick_commands_lose_nothing(10_000).await;
}

async fn flood_takes_little_memory(test: &str, bytes: u64) {
    if !is_own_process() {
        assert!(in_own_process(test).status().unwrap().success());
        return;
    }
    for fixture in both() {
        let command = format!("echo first; yes $(printf %0999d 7) | head -c {bytes}; echo; echo last");
        let text = fixture.ok("run_shell_command", json!({"command": command, "timeout": 600_000})).await;
        assert!(text.starts_with("first\n000") && text.ends_with("\nlast") && text.len() < 7000, "{text}");
        let path = text.split_once("Full output: ").unwrap().1.split_once(']').unwrap().0;
        assert!(fs::metadata(path).unwrap().len() >= bytes + 12);
    }
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak: u64 =
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    println!("peak memory: {peak} kB");
    assert!(peak < 50_000);
}

#[tokio::test]
async fn sixty_megabytes_of_output_take_little_memory() {
    flood_takes_little_memory("sixty_megabytes_of_output_take_little_memory", 60_000_000).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn slow_a_gigabyte_of_output_takes_little_memory() {
    flood_takes_little_memory("slow_a_gigabyte_of_output_takes_little_memory", 1 << 30).await;
}

#[tokio::test]
async fn the_file_of_a_long_output_holds_every_byte() {
    for last in [20_000, 200_000] {
        let fixture = Fixture::new(None);
        let text = run(&fixture, &format!("seq {last}")).await.text;
        let path = text.split_once("Full output: ").unwrap().1.split_once(']').unwrap().0;
        assert!(
            fs::read_to_string(path).unwrap()
                == (1..=last).map(|number| format!("{number}\n")).collect::<String>()
        );
        assert!(text.starts_with("1\n2\n") && text.ends_with(&format!("\n{last}")));
    }
}

#[tokio::test]
async fn a_sandboxed_command_runs_on_either_path_and_cannot_outlive_the_session() {
    if probe_sandboxes().read_only.is_err() {
        return;
    }
    for mut fixture in both() {
        let workspace = fixture.path("");
        let gate = Gate::new(GateConfig {
            workspace: workspace.clone(),
            home: fixture.path("../home"),
            ..GateConfig::default()
        });
        let action = Action::Shell { command: "ls".into(), directory: workspace, leave_sandbox: false };
        let Decision::Allow(confinement) = gate.decide("run_shell_command", &action) else { panic!() };
        fixture.context.confinement = confinement;
        let refused = run(&fixture, "touch made").await.text;
        assert!(refused.contains("leave_sandbox") && !fixture.path("made").exists(), "{refused}");
        let detached =
            run(&fixture, "setsid -f bash -c 'echo $$; exec sleep 600 &>/dev/null' | cat").await.text;
        fixture.write("pids", detached.lines().next().unwrap());
        assert!(!all_dead(&fixture.path("pids")), "{detached}");
        fixture.shell.shutdown().await;
        eventually(|| all_dead(&fixture.path("pids"))).await;
    }
}

#[tokio::test]
async fn a_screen_says_when_its_start_is_left_out_and_where_that_is() {
    let fixture = Fixture::new(TERMINAL);
    let shown = async |command| {
        let ToolDisplay::Screen(screen) = run(&fixture, command).await.display else { panic!("{command}") };
        screen.lines.iter().map(|line| line.iter().map(|span| &*span.text).collect()).collect::<Vec<String>>()
    };
    assert_eq!(shown("seq 400").await[0], "1");
    for command in ["seq 700", "seq 3; printf '%0300d\\r' $(seq 300)"] {
        let first = shown(command).await.swap_remove(0);
        let path = first.strip_prefix("[The start is left out. Full output: ").unwrap().trim_end_matches(']');
        assert!(fs::read_to_string(path).unwrap().starts_with("1\r\n2\r\n"));
    }
    assert_eq!(shown(r"printf '\033[?1049h'; seq 30000; printf '\033[?1049ldone'").await[1..], ["done"]);
}
