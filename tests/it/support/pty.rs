//! The binary in a real terminal, with an emulator for a screen.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, ExitStatus, MasterPty, PtySize, native_pty_system};
use rustix::process::{Pid, Signal, kill_process};

use super::{PATIENCE, wait_until};

const PAUSE: Duration = Duration::from_millis(100);

struct Seen {
    terminal: avt::Terminal,
    bytes: Vec<u8>,
}

/// It is killed when dropped.
pub struct Pty {
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    seen: Arc<Mutex<Seen>>,
}

impl Pty {
    /// At 80 by 24, and without waiting for anything.
    pub fn spawn(command: &Command) -> Self {
        Self::through_shell("exec \"$@\"", command)
    }

    /// `script` gets the command as `"$@"`.
    pub fn through_shell(script: &str, command: &Command) -> Self {
        let mut builder = CommandBuilder::new("bash");
        builder.args(["-c", script, "bash"]);
        builder.arg(command.get_program());
        builder.args(command.get_args());
        builder.cwd(command.get_current_dir().unwrap());
        builder.env_clear();
        builder.env("TERM", "xterm-256color");
        command.get_envs().for_each(|(name, value)| builder.env(name, value.unwrap()));

        let pair = native_pty_system().openpty(PtySize::default()).unwrap();
        let child = pair.slave.spawn_command(builder).unwrap();
        let terminal = avt::Terminal::with_scrollback(80, 24, None).unwrap();
        let seen = Arc::new(Mutex::new(Seen { terminal, bytes: Vec::new() }));
        let (mut reader, shared) = (pair.master.try_clone_reader().unwrap(), seen.clone());
        std::thread::spawn(move || {
            let (mut buffer, mut fed) = ([0; 4096], 0);
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                let Seen { terminal, bytes } = &mut *shared.lock().unwrap();
                bytes.extend_from_slice(&buffer[..count]);
                let whole = bytes[fed..].utf8_chunks().next().map_or("", |chunk| chunk.valid());
                terminal.feed(whole);
                fed += whole.len();
            }
        });
        Self { child, keyboard: pair.master.take_writer().unwrap(), master: pair.master, seen }
    }

    /// Once the interface is up and has its model.
    pub fn ready(command: &Command) -> Self {
        let pty = Self::spawn(command);
        pty.wait_for("mode · scripted");
        pty
    }

    /// The pause keeps this from being read together with the next keys, as a paste or a sequence.
    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        std::thread::sleep(PAUSE);
    }

    pub fn enter(&mut self, text: &str) {
        self.press(&format!("\x1b[200~{text}\x1b[201~\r"));
    }

    /// With the scrollback.
    pub fn text(&self) -> String {
        let seen = self.seen.lock().unwrap();
        seen.terminal.screen().all_rows().map(|row| row.text().trim_end().to_owned() + "\n").collect()
    }

    /// All that it has written.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().unwrap().bytes).into_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_for_screen(|screen| screen.contains(text));
    }

    #[track_caller]
    pub fn wait_for_screen(&self, condition: impl Fn(&str) -> bool) {
        let started = Instant::now();
        while !condition(&self.text()) {
            assert!(started.elapsed() < PATIENCE, "waited in vain; the terminal shows:\n{}", self.text());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// For that text, and for the turn to end.
    #[track_caller]
    pub fn wait_for_answer(&self, text: &str) {
        self.wait_for_screen(|screen| {
            screen.split_once(text).is_some_and(|(_, after)| after.contains("Ask anything"))
        });
    }

    pub fn resize(&mut self, cols: u16, rows: u16) {
        let mut seen = self.seen.lock().unwrap();
        seen.terminal.resize(cols.into(), rows.into());
        self.master.resize(PtySize { cols, rows, ..PtySize::default() }).unwrap();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.process_id().unwrap() as i32).unwrap()
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    pub fn quit(&mut self) {
        self.enter("/quit");
        assert!(self.wait().success(), "{}", self.text());
    }

    /// Whether a shell could use the terminal as it stands.
    pub fn is_restored(&self) -> bool {
        let modes = format!("{:?}", self.master.get_termios().unwrap().local_flags);
        let terminal = &self.seen.lock().unwrap().terminal;
        let cooked = modes.contains("ICANON") && modes.contains("ISIG");
        cooked && !terminal.bracketed_paste_mode() && terminal.cursor().position().is_some()
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            kill_process(self.pid(), Signal::KILL).ok();
            self.child.wait().ok();
        }
    }
}
