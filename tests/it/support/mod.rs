//! A home folder, a scripted model, and the binary on pipes.

mod model;
mod pty;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

pub use model::ScriptedModel;
pub use pty::Pty;
use serde_json::{Value, json};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn shared() -> PathBuf {
    std::env::var_os("INBOARD_SHARED")
        .map_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared"), PathBuf::from)
}

pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "waited in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A reply that calls one tool.
pub fn call(name: &str, arguments: Value) -> Value {
    json!({"tool_calls": [{"name": name, "arguments": arguments}]})
}

pub fn shell(command: &str) -> Value {
    call("run_shell_command", json!({"command": command}))
}

pub fn text(text: &str) -> Value {
    json!({"text": text})
}

/// A home folder with a working directory, `work`, inside it. Memory is off unless settings say otherwise.
pub struct Home(tempfile::TempDir);

impl Home {
    pub fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        fs::create_dir(home.path("work")).unwrap();
        home.write(
            "defaults.json",
            r#"{"memory": {"enableManagedAutoMemory": false, "enableManagedAutoDream": false}}"#,
        );
        home
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// The binary, with nothing of the tester's environment but `PATH`, and no way to a model hub.
    pub fn inboard(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_inboard"));
        command.env_clear().current_dir(self.path("work")).stdin(Stdio::null());
        command
            .env("HOME", self.path(""))
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HF_HUB_OFFLINE", "1");
        command.env("QWEN_CODE_SYSTEM_DEFAULTS_PATH", self.path("defaults.json"));
        command.env("QWEN_CODE_SYSTEM_SETTINGS_PATH", self.path("absent.json"));
        command
    }

    pub fn agent(&self, model: &ScriptedModel, args: &[&str]) -> Command {
        let mut command = self.inboard();
        command.args(["--openai-base-url", model.url()]).args(args);
        command
    }

    pub fn run(&self, model: &ScriptedModel, args: &[&str]) -> Ran {
        Ran::of(&mut self.agent(model, args))
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// The objects of either JSON format.
    pub fn objects(&self) -> Vec<Value> {
        let lines = || self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| lines())
    }

    pub fn result(&self) -> Value {
        self.objects()
            .pop()
            .filter(|last| last["type"] == "result")
            .unwrap_or_else(|| panic!("no result: {self:?}"))
    }
}

/// A running binary that speaks JSON lines. It is killed when dropped.
pub struct Piped {
    pub child: Child,
    lines: mpsc::Receiver<String>,
}

impl Piped {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child, lines }
    }

    pub fn send(&mut self, line: impl std::fmt::Display) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    pub fn next(&mut self) -> Value {
        serde_json::from_str(&self.lines.recv_timeout(PATIENCE).expect("another line of output")).unwrap()
    }

    /// Skips to the next object of this type.
    pub fn until(&mut self, kind: &str) -> Value {
        std::iter::repeat_with(|| self.next()).find(|object| object["type"] == kind).unwrap()
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
