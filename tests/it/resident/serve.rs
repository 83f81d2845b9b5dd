//! `inboard serve` among the other processes.

use std::process::Stdio;

use rustix::process::{Signal, kill_process};

use super::machine::*;
use crate::support::{Pty, wait_until};

#[test]
fn a_server_replaces_an_idle_resident_and_lends_under_its_served_name() {
    let machine = Machine::new();
    machine.ask(&["-m", BETA]);
    let key = machine.0.write("key", "\u{feff}sesame\r\n");
    let mut server = machine.serve(&[
        "-m",
        ALPHA,
        "--served-model-name",
        "coder",
        "--api-key-file",
        key.to_str().unwrap(),
    ]);
    assert_eq!(machine.resident(), server.child.id());
    assert_eq!(machine.ask(&["-m", "coder"]), "A");
    assert_eq!(answer(machine.command(&["-p", "hi"]).env("OPENAI_BASE_URL", &server.url)), "A");
    assert_eq!(machine.ask(&["--openai-base-url", &server.url, "--openai-api-key", "sesame"]), "A");
    let keyless = machine.run(&["--openai-base-url", &server.url, "-p", "hi"]);
    assert!(keyless.code == Some(1) && keyless.stderr.contains("401"), "{keyless:?}");

    let second = machine.run(&["serve", "--port", "0"]);
    assert!(
        second.code == Some(1) && second.stderr.contains(&format!("already serving at {}", server.url)),
        "{second:?}"
    );
    kill_process(pid(server.child.id()), Signal::TERM).unwrap();
    assert_eq!(server.child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_server_borrows_from_a_busy_resident_and_stop_ends_both() {
    let machine = Machine::new();
    let mut session = machine.session(&["-m", ALPHA]);
    let resident = machine.resident();
    let mut server = machine.serve(&[]);
    assert_eq!(machine.ask(&["--openai-base-url", &server.url]), "A");
    assert_eq!((prompt(&mut session), machine.resident()), ("A".into(), resident));

    session.close_input();
    session.wait();
    assert_eq!(machine.run(&["stop"]).code, Some(0));
    assert_eq!(server.child.wait().unwrap().code(), Some(0));
    assert_eq!(machine.status()["running"], false);
}

#[test]
fn a_stopped_server_closes_its_api_and_waits_for_its_borrowers() {
    let machine = Machine::new();
    let mut server = machine.serve(&["-m", ALPHA]);
    let mut session = machine.session(&[]);
    let mut stop = machine.command(&["stop"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| !machine.status().to_string().contains(&server.url));
    assert_eq!((prompt(&mut session), machine.resident()), ("A".into(), server.child.id()));

    session.close_input();
    assert!(session.wait().success() && stop.wait().unwrap().success());
    assert_eq!(server.child.wait().unwrap().code(), Some(0));
    assert_eq!(machine.status()["running"], false);
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let machine = Machine::new();
    for (args, words) in [
        (["--host", "0.0.0.0"], "--api-key"),
        (["--api-key", " "], "API key"),
        (["-m", "./absent"], "absent"),
    ] {
        let ran = machine.run(&[&["serve", "--port", "0"], &args[..]].concat());
        assert!(ran.code == Some(1) && ran.stderr.contains(words), "{ran:?}");
    }
}

#[test]
fn status_and_stop_know_the_api_of_a_terminal_session() {
    for borrows in [false, true] {
        let machine = Machine::new();
        if borrows {
            machine.ask(&["-m", ALPHA]);
        }
        let mut pty =
            Pty::spawn(&machine.command(&["-m", ALPHA, "--port", "0", "--served-model-name", "coder"]));
        pty.wait_for("mode · alpha");
        let url = machine.status()["sessions"][0]["api"]["url"].as_str().unwrap().to_owned();
        let status = machine.run(&["status"]).stdout;
        assert!(status.contains(&format!("serving {url}")) && status.contains("1 run"), "{status}");
        assert_eq!(machine.ask(&["--openai-base-url", &url]), "A");
        assert_eq!(machine.ask(&["-m", "coder"]), "A");

        let mut stop =
            machine.command(&["stop"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        pty.wait_for("API is closed");
        assert!(!machine.run(&["status"]).stdout.contains(&url));
        pty.quit();
        assert!(stop.wait().unwrap().success());
    }
}
