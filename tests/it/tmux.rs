//! The terminal interface in tmux, which rewraps rows in a way of its own.

use std::process::Command;

use crate::support::{Home, ScriptedModel, shell, wait_until};

/// A server of its own, which ends when this is dropped.
struct Tmux<'a>(&'a Home);

impl Tmux<'_> {
    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command
            .env_clear()
            .envs(self.0.inboard().get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
            .current_dir(self.0.path("work"))
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path("tmux"));
        command
    }

    fn run(&self, args: &[&str]) -> String {
        String::from_utf8(self.command().args(args).output().unwrap().stdout).unwrap()
    }

    /// With the scrollback, and with wrapped rows joined.
    fn text(&self) -> String {
        self.run(&["capture-pane", "-p", "-J", "-S", "-"])
    }

    /// Types a key after each change, to know when the interface has drawn itself anew.
    fn narrow_and_widen(&self, key: &str) {
        for (count, columns) in (1..).zip(["20", "120"]) {
            self.run(&["resize-window", "-x", columns]);
            // tmux can take a quarter of a second to tell the pane.
            let terminal = self.run(&["display-message", "-p", "#{pane_tty}"]);
            let size = || Command::new("stty").args(["-F", terminal.trim(), "size"]).output().unwrap().stdout;
            wait_until(|| size().ends_with(format!(" {columns}\n").as_bytes()));
            self.run(&["send-keys", key]);
            wait_until(|| self.text().contains(&key.repeat(count)));
        }
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.run(&["kill-server"]);
    }
}

#[test]
#[ignore = "needs tmux"]
fn narrowing_a_pane_leaves_no_live_row_behind() {
    let (home, model) = (Home::new(), ScriptedModel::new([shell("printf 'out%0100d\\n' 1; sleep 600")]));
    let (tmux, inboard) = (Tmux(&home), home.agent(&model, &["-y"]));
    let mut start = tmux.command();
    start
        .args(["new-session", "-d", "-x", "120", "-y", "30"])
        .arg(inboard.get_program())
        .args(inboard.get_args());
    assert!(start.status().unwrap().success());
    wait_until(|| tmux.text().contains("mode · scripted"));
    tmux.narrow_and_widen("§");
    assert!(!tmux.text().contains("Ask anything"), "{}", tmux.text());

    tmux.run(&["send-keys", "Enter"]);
    wait_until(|| tmux.text().contains("out000"));
    tmux.narrow_and_widen("¶");
    let text = tmux.text();
    for once in ["Inboard 0", "§§", "Run printf", "out000", "Running", "yolo mode"] {
        assert_eq!(text.matches(once).count(), 1, "{once} in\n{text}");
    }
}
