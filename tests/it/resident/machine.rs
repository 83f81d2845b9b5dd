//! A home folder with models in it, whose resident is stopped when the test ends.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use inboard_models::tiny;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Home, Piped, Ran, wait_until};

/// Each model answers everything with its own letter.
pub const MODELS: [(&str, u8); 2] = [("../alpha", b'A'), ("../beta", b'B')];
pub const ALPHA: &str = MODELS[0].0;
pub const BETA: &str = MODELS[1].0;

pub struct Machine(pub Home);

impl Machine {
    pub fn new() -> Self {
        let home = Home::new();
        for (path, letter) in MODELS {
            write_parrot(&home.path("work").join(path), letter);
        }
        Self(home)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.0.inboard();
        command.args(args).process_group(0);
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    /// The answer of a run that must succeed.
    pub fn ask(&self, args: &[&str]) -> String {
        answer(self.command(args).args(["-p", "hi"]))
    }

    /// A run that has had one answer, and waits for more prompts.
    pub fn session(&self, args: &[&str]) -> Piped {
        let mut session =
            Piped::spawn(self.command(args).args(["--input-format", "stream-json", "-o", "stream-json"]));
        prompt(&mut session);
        session
    }

    pub fn serve(&self, args: &[&str]) -> Serving {
        let mut child =
            self.command(&["serve", "--port", "0"]).args(args).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let ready = lines.find(|line| line.starts_with("inboard: serving"));
        std::thread::spawn(move || lines.count());
        let url = ready.as_ref().and_then(|line| line.rsplit(' ').next()).unwrap_or_default().to_owned();
        Serving { child, url }
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.run(&["status", "--json"]).stdout).unwrap()
    }

    pub fn resident(&self) -> u32 {
        serde_json::from_value(self.status()["pid"].take()).expect("a resident")
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.command(&["stop", "--force"]).output().ok();
    }
}

pub struct Serving {
    pub child: Child,
    pub url: String,
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub fn answer(command: &mut Command) -> String {
    let ran = Ran::of(command);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.stdout.trim().to_owned()
}

pub fn prompt(session: &mut Piped) -> Value {
    session.send(json!({"type": "user", "message": {"role": "user", "content": "hi"}}));
    let mut result = session.until("result");
    assert_eq!(result["is_error"], false, "{result}");
    result["result"].take()
}

pub fn pid(id: u32) -> Pid {
    Pid::from_raw(id.cast_signed()).unwrap()
}

/// The letter that `ps` shows, with Z also for a process that is gone.
pub fn state(id: u32) -> char {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").and_then(|(_, rest)| rest.chars().next()).unwrap_or('Z')
}

pub fn kill(id: u32) {
    kill_process(pid(id), Signal::KILL).unwrap();
    wait_until(|| state(id) == 'Z');
}

/// A tiny Llama whose layers add nothing, so that the last token alone picks the next: `letter`
/// follows any token, and the end of the turn follows `letter`.
fn write_parrot(folder: &Path, letter: u8) {
    tiny::write(tiny::Kind::Llama, folder).unwrap();
    let generation: Value =
        serde_json::from_slice(&fs::read(folder.join("generation_config.json")).unwrap()).unwrap();
    let number = |value: &Value| value.as_u64().unwrap() as usize;
    let (letter, end) = (usize::from(letter), number(&generation["eos_token_id"][1]));

    let path = folder.join("model.safetensors");
    let mut file = fs::read(&path).unwrap();
    let header_end = 8 + usize::from_le_bytes(file[..8].try_into().unwrap());
    let (header, data) = file.split_at_mut(header_end);
    let tensors: serde_json::Map<_, _> = serde_json::from_slice(&header[8..]).unwrap();
    for (name, tensor) in tensors.iter().filter(|(_, tensor)| tensor["shape"].is_array()) {
        let columns = number(tensor["shape"].as_array().unwrap().last().unwrap());
        let bytes = &mut data[number(&tensor["data_offsets"][0])..number(&tensor["data_offsets"][1])];
        for (index, bf16) in bytes.chunks_exact_mut(2).enumerate() {
            let (row, column) = (index / columns, index % columns);
            let set = match name.as_str() {
                "model.embed_tokens.weight" => column == usize::from(row == letter),
                "lm_head.weight" => [(letter, 0), (end, 1)].contains(&(row, column)),
                other => other.contains("norm"),
            };
            bf16.copy_from_slice(&if set { 4_f32 } else { 0. }.to_le_bytes()[2..]);
        }
    }
    fs::write(path, file).unwrap();
}
