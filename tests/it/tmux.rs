//! The terminal interface in tmux, which rewraps rows in a way of its own.

use std::process::Command;

use serde_json::json;

use crate::support::{Home, ScriptedModel, call, shell, text, wait_until};

/// A server of its own, which ends when this is dropped.
struct Tmux<'a>(&'a Home);

impl<'a> Tmux<'a> {
    /// At 120 by 30, once the interface is up.
    fn start(home: &'a Home, inboard: &Command) -> Self {
        let tmux = Self(home);
        let mut start = tmux.command();
        start.args(["new-session", "-d", "-x", "120", "-y", "30"]);
        assert!(start.arg(inboard.get_program()).args(inboard.get_args()).status().unwrap().success());
        tmux.wait_for("mode · scripted");
        tmux
    }

    fn wait_for(&self, text: &str) {
        wait_until(|| self.text().contains(text));
    }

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
    fn narrow_and_widen(&self, narrowest: &str, key: &str) {
        for (count, columns) in (1..).zip([narrowest, "120"]) {
            self.run(&["resize-window", "-x", columns]);
            // tmux can take a quarter of a second to tell the pane.
            let terminal = self.run(&["display-message", "-p", "#{pane_tty}"]);
            let size = || Command::new("stty").args(["-F", terminal.trim(), "size"]).output().unwrap().stdout;
            wait_until(|| size().ends_with(format!(" {columns}\n").as_bytes()));
            self.run(&["send-keys", key]);
            self.wait_for(&key.repeat(count));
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
    let tmux = Tmux::start(&home, &home.agent(&model, &["-y"]));
    tmux.narrow_and_widen("20", "§");
    assert!(!tmux.text().contains("Ask anything"), "{}", tmux.text());

    tmux.run(&["send-keys", "Enter"]);
    tmux.wait_for("out000");
    tmux.narrow_and_widen("20", "¶");
    let text = tmux.text();
    for once in ["Inboard 0", "§§", "Run printf", "out000", "Running", "yolo mode"] {
        assert_eq!(text.matches(once).count(), 1, "{once} in\n{text}");
    }
}

#[test]
#[ignore = "needs tmux"]
fn a_tall_question_or_a_command_being_typed_into_leaves_none_either() {
    let (home, wide) = (Home::new(), "wide ".repeat(40));
    let options = ["Red", "Green", "Blue", "Grey"].map(|label| json!({"label": label, "description": wide}));
    let question = json!({"question": format!("Which one? {wide}"), "header": "Pick", "options": options});
    let model =
        ScriptedModel::new([call("ask_user_question", json!({"questions": [question]})), text("Fine.")]);
    let tmux = Tmux::start(&home, &home.agent(&model, &[]));
    let send = |keys: &str| drop(tmux.run(&["send-keys", keys]));

    send("!printf 'out%0100d\\n' {1..20}; read -r");
    tmux.wait_for("read -r");
    send("Enter");
    tmux.wait_for("00020");
    tmux.narrow_and_widen("20", "§");
    send("Enter");
    tmux.wait_for("Ask anything");
    assert_eq!(tmux.text().matches("out000").count(), 20, "{}", tmux.text());

    send("go");
    tmux.wait_for("┃ go");
    send("Enter");
    tmux.wait_for("Other");
    send("5");
    tmux.wait_for("Other:");
    tmux.narrow_and_widen("30", "¶");
    for once in ["Which one?", "Red", "Other"] {
        assert_eq!(tmux.text().matches(once).count(), 1, "{once} in\n{}", tmux.text());
    }
}
