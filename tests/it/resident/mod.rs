//! The process that stays behind, with a real engine and tiny models.

mod gpu;
mod machine;
mod serve;

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Signal, kill_process_group};

use self::machine::*;
use crate::support::{Ran, wait_until};

/// As `command`, but through another program.
fn through(program: impl AsRef<std::ffi::OsStr>, command: &Command) -> Command {
    let mut other = Command::new(program);
    other.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    other.current_dir(command.get_current_dir().unwrap()).stdin(Stdio::null());
    other
}

#[test]
fn the_first_run_stays_behind_holding_nothing_of_its_callers() {
    let machine = Machine::new();
    let inboard = machine.command(&[]);
    let script = r#"exec 7>lock 8>&1 && flock 7 && echo "$("$0" -m ../alpha -p hi)""#;
    assert_eq!(answer(through("bash", &inboard).args(["-c", script]).arg(inboard.get_program())), "A");

    fs::File::open(machine.0.path("work/lock")).unwrap().try_lock().unwrap();
    let resident = format!("/proc/{}", machine.resident());
    assert_eq!(fs::read_link(format!("{resident}/cwd")).unwrap(), Path::new("/"));
    let command_line = fs::read_to_string(format!("{resident}/cmdline")).unwrap();
    assert_eq!(command_line.trim_end_matches('\0'), inboard.get_program());
    let tcp = ["tcp", "tcp6"]
        .map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default())
        .concat();
    for file in
        fs::read_dir(format!("{resident}/fd")).unwrap().flatten().flat_map(|fd| fs::read_link(fd.path()))
    {
        assert!(!file.starts_with(machine.0.path("work")), "{file:?}");
        let socket = file.to_str().unwrap().strip_prefix("socket:[").map(|inode| inode.trim_end_matches(']'));
        assert!(
            !tcp.lines()
                .any(|line| line.split_whitespace().nth(9).is_some_and(|inode| Some(inode) == socket))
        );
    }
}

#[test]
fn a_cron_job_borrows_from_a_login_shell_and_stop_ends_it() {
    let machine = Machine::new();
    let mut login = machine.command(&["-m", ALPHA, "-p", "hi"]);
    login.env("XDG_RUNTIME_DIR", machine.0.path("run")).env("XDG_STATE_HOME", machine.0.path("state"));
    assert_eq!(answer(&mut login), "A");
    let resident = machine.resident();

    let cron = machine.run(&["-p", "hi"]);
    assert_eq!((cron.stdout.trim(), cron.stderr.contains("loading")), ("A", false), "{cron:?}");
    let status = machine.status();
    assert!(status["pid"] == resident && status["engine"]["usage"]["cached_tokens"] != 0, "{status}");
    let report = machine.run(&["status"]).stdout;
    assert!(
        ["alpha", "Device", "Memory", "Sessions", "hits", "tokens/s"]
            .iter()
            .all(|word| report.contains(word)),
        "{report}"
    );

    assert_eq!(machine.run(&["stop"]).code, Some(0));
    wait_until(|| state(resident) == 'Z');
    assert_eq!((machine.run(&["status"]).code, machine.run(&["stop"]).code), (Some(3), Some(0)));
}

#[test]
fn twenty_runs_at_once_load_one_model_despite_a_stale_socket() {
    let machine = Machine::new();
    machine.ask(&["-m", ALPHA]);
    kill(machine.resident());
    let runs: Vec<Ran> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..20).map(|_| scope.spawn(|| machine.run(&["-m", BETA, "-p", "hi"]))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(runs.iter().all(|run| run.code == Some(0) && run.stdout.trim() == "B"), "{runs:?}");
    assert_eq!(runs.iter().filter(|run| run.stderr.contains("inboard: loading")).count(), 1, "{runs:?}");
}

#[test]
fn another_model_replaces_an_idle_resident_but_never_a_busy_one() {
    let machine = Machine::new();
    let mut session = machine.session(&["-m", ALPHA]);
    let refused = machine.run(&["-m", BETA, "-p", "hi"]);
    assert!(refused.code == Some(1) && refused.stderr.contains("holds another model, alpha"), "{refused:?}");
    assert_eq!(machine.ask(&["-m", BETA, "--standalone"]), "B");
    assert_eq!(prompt(&mut session), "A");

    session.close_input();
    assert!(session.wait().success());
    assert_eq!(machine.ask(&["-m", BETA]), "B");
    assert_eq!(machine.status()["model"]["name"], "beta");
}

#[test]
fn a_mistyped_model_leaves_the_resident_alone() {
    let machine = Machine::new();
    machine.ask(&["-m", ALPHA]);
    let resident = machine.resident();
    machine.0.write("work/notes/a.txt", "not a model");
    for name in
        ["./absent", "absent.gguf", "~/absent", "qwen3.8-72b", "nobody/nothing", "notes", "notes/a.txt"]
    {
        for command in [&["-p", "hi"][..], &["serve", "--port", "0"]] {
            let ran = Ran::of(machine.command(command).args(["-m", name]).env("HF_HUB_OFFLINE", "1"));
            assert!(ran.code == Some(1) && ran.stderr.contains(name.trim_start_matches('~')), "{ran:?}");
            assert_eq!(machine.resident(), resident, "{name}");
        }
    }
}

#[test]
fn a_flag_for_loading_is_honoured_or_said_not_to_be() {
    let machine = Machine::new();
    let mut session = machine.session(&["-m", BETA]);
    let first = machine.resident();
    let ran = machine.run(&["--disk-cache", "0", "-p", "hi"]);
    assert!(ran.code == Some(0) && ran.stderr.contains("without --disk-cache 0"), "{ran:?}");
    session.close_input();
    session.wait();
    wait_until(|| machine.status()["sessions"].as_array().unwrap().is_empty());

    assert_eq!(machine.ask(&["--disk-cache", "0"]), "B");
    let second = machine.resident();
    assert_ne!(second, first);
    machine.ask(&["--disk-cache", "0"]);
    assert_eq!(machine.resident(), second);
}

#[test]
fn a_newer_binary_borrows_from_a_busy_resident_and_replaces_an_idle_one() {
    let machine = Machine::new();
    let (inboard, newer) = (machine.command(&[]), machine.0.path("newer"));
    // Copied by another process, since a file that this one has open for writing cannot be run.
    assert!(Command::new("cp").arg(inboard.get_program()).arg(&newer).status().unwrap().success());
    let mut session = machine.session(&["-m", ALPHA]);
    let old = machine.resident();
    assert_eq!(answer(through(&newer, &inboard).args(["-p", "hi"])), "A");
    assert_eq!(machine.resident(), old);

    session.close_input();
    session.wait();
    wait_until(|| machine.status()["sessions"] == serde_json::json!([]));
    assert_eq!(answer(through(&newer, &inboard).args(["-p", "hi"])), "A");
    assert_ne!(machine.resident(), old);
}

#[test]
fn a_signal_to_the_holders_command_never_reaches_a_borrower() {
    for signal in [Signal::TERM, Signal::KILL] {
        let machine = Machine::new();
        let mut holder = machine.session(&["-m", ALPHA]);
        let mut borrower = machine.session(&[]);
        let resident = machine.resident();
        kill_process_group(pid(holder.child.id()), Signal::STOP).unwrap();
        assert_eq!(prompt(&mut borrower), "A");

        kill_process_group(pid(holder.child.id()), Signal::CONT).unwrap();
        kill_process_group(pid(holder.child.id()), signal).unwrap();
        assert_eq!(holder.child.wait().unwrap().signal(), Some(signal.as_raw()));
        wait_until(|| machine.status()["sessions"].as_array().unwrap().len() == 1);
        assert_eq!((prompt(&mut borrower), machine.resident()), ("A".into(), resident));
    }
}

#[test]
fn a_borrower_takes_over_the_model_of_a_dead_resident() {
    let machine = Machine::new();
    machine.ask(&["-m", BETA]);
    let mut borrowers = [machine.session(&[]), machine.session(&[])];
    kill(machine.resident());
    assert_eq!(borrowers.each_mut().map(prompt), ["B", "B"]);
    assert_eq!(machine.status()["sessions"].as_array().unwrap().len(), 2);
}

#[test]
fn stop_waits_for_a_run_unless_forced() {
    let machine = Machine::new();
    let mut session = machine.session(&["-m", ALPHA]);
    let mut stop = machine.command(&["stop"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    std::io::Read::read_exact(stop.stderr.as_mut().unwrap(), &mut [0]).unwrap();
    assert_eq!((prompt(&mut session), stop.try_wait().unwrap()), ("A".into(), None));
    session.close_input();
    assert!(session.wait().success() && stop.wait().unwrap().success());

    let mut session = machine.session(&["-m", ALPHA]);
    assert_eq!(machine.run(&["stop", "--force"]).code, Some(0));
    assert_eq!(session.child.wait().unwrap().code(), Some(143));
}

#[test]
fn nothing_stays_after_standalone_a_failed_load_or_the_idle_time() {
    let machine = Machine::new();
    machine.ask(&["-m", ALPHA, "--standalone"]);
    assert_eq!(machine.status()["running"], false);

    assert_eq!(machine.run(&["-m", "./absent", "-p", "hi"]).code, Some(1));
    machine.0.write(".config/inboard/settings.json", r#"{"resident": {"idleMinutes": 0.001}}"#);
    assert_eq!(machine.ask(&["-m", ALPHA]), "A");
    wait_until(|| machine.status()["running"] == false);
}
