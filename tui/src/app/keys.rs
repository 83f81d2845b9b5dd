//! What each key does.

use std::time::{Duration, Instant};

use inboard_protocol::{SessionCommand, ShellInput, SlashCommand};

use super::dialog::Step;
use super::{App, Effect, PressAgain};
use crate::input::composer::Typed;
use crate::input::pager::Pager;
use crate::terminal::{Key, Keystroke};
use crate::view::entry::{Entry, Tone};

/// A question that appears in mid-sentence gets no keys until the user has paused for this long.
const TYPING_PAUSE: Duration = Duration::from_millis(700);

const OWN_COMMANDS: [(&str, &str); 3] =
    [("copy", "Copy the last answer"), ("help", "List the commands and keys"), ("quit", "Leave Inboard")];

pub fn all_commands(of_session: &[SlashCommand]) -> Vec<SlashCommand> {
    let own = OWN_COMMANDS
        .map(|(name, description)| SlashCommand { name: name.into(), description: description.into() });
    let mut all = [&own, of_session].concat();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all.dedup_by(|a, b| a.name == b.name);
    all
}

impl App {
    pub fn keystroke(&mut self, stroke: &Keystroke) {
        let (key, hint) = (&stroke.key, self.hint.take());
        let pressed_before = self.pressed_at.replace(self.now);
        if let Some(pager) = &mut self.pager {
            if !pager.key(key) {
                self.pager = None;
            }
        } else if self.attached.is_some() {
            self.command_key(stroke);
        } else if *key == Key::Ctrl('o') {
            self.pager = Some(Pager::default());
        } else if *key == Key::Ctrl('z') {
            self.effects.push(Effect::Suspend);
        } else if self.dialog_has_keys() && !matches!(key, Key::Ctrl('l')) {
            self.dialog_key(key, pressed_before);
        } else if self.composer.has_popup()
            && matches!(key, Key::Esc | Key::Ctrl('c'))
            && self.composer.key(key) == Typed::Taken
        {
        } else if !self.shortcut(key, hint) {
            self.compose(key);
        }
    }

    fn dialog_has_keys(&self) -> bool {
        self.dialog_is_heeded(self.typed_at)
    }

    /// Whether there is a question, and the user has had time to notice it since that key.
    fn dialog_is_heeded(&self, last_key: Option<Instant>) -> bool {
        let paused = last_key.is_none_or(|at| self.now - at >= TYPING_PAUSE);
        self.dialogs.front().is_some_and(|dialog| dialog.is_expected() || paused)
    }

    fn dialog_key(&mut self, key: &Key, pressed_before: Option<Instant>) {
        // Enter often follows a digit out of habit, or comes twice, and would allow the next call unread.
        if *key == Key::Enter && !self.dialog_is_heeded(pressed_before) {
            return;
        }
        let Some(chosen) = self.dialogs.front_mut().and_then(|dialog| dialog.chooser.key(key)) else {
            return self.pressed_at = None;
        };
        match self.dialogs.pop_front().map(|dialog| dialog.conclude(chosen)) {
            Some(Step::Next(dialog)) => self.dialogs.push_front(*dialog),
            Some(Step::Done(Some(SessionCommand::Interrupt))) => self.interrupt(),
            Some(Step::Done(Some(command))) => self.session.send(command),
            Some(Step::Done(None)) | None => {}
        }
    }

    /// A full-screen program gets every key but one.
    fn command_key(&mut self, stroke: &Keystroke) {
        let Some(call) = self.attached_call() else { return self.attached = None };
        let input = match (&stroke.key, call.is_full_screen()) {
            (Key::Ctrl(']'), _) | (Key::Ctrl('f'), false) => return self.attached = None,
            (Key::Esc, false) => return self.interrupt(),
            (Key::Ctrl('b'), false) => ShellInput::Background,
            _ => ShellInput::Keys(stroke.for_command(call.screen())),
        };
        self.session.send(SessionCommand::ShellInput { call_id: call.view.call.id.clone(), input });
        self.typed_at = Some(self.now);
    }

    /// False if the key is for the composer.
    fn shortcut(&mut self, key: &Key, hint: Option<PressAgain>) -> bool {
        let (empty, busy) = (self.composer.text().is_empty(), self.turn.is_some());
        let command = self.running_command().map(|call| call.view.call.id.clone());
        match (key, command) {
            (Key::Esc, _) if busy => self.interrupt(),
            (Key::Esc, _) if hint != Some(PressAgain::Escape) => self.hint = Some(PressAgain::Escape),
            (Key::Esc, _) if empty => self.session.send(SessionCommand::Submit("/rewind".into())),
            (Key::Esc | Key::Ctrl('c'), _) if !empty => drop(self.composer.take()),
            (&Key::Ctrl(letter @ ('c' | 'd')), _) if empty => {
                if hint == Some(PressAgain::Quit(letter)) {
                    self.effects.push(Effect::Quit);
                } else if letter == 'c' && busy {
                    self.interrupt();
                }
                self.hint = Some(PressAgain::Quit(letter));
            }
            (Key::Char('?'), _) if empty && !busy && hint.is_none() && !self.composer.has_popup() => {
                self.transcript.push(Entry::Keys);
                self.hint = Some(PressAgain::Mark);
            }
            (Key::BackTab, _) => self.info.iter_mut().for_each(|info| {
                info.mode = info.mode.next();
                self.session.send(SessionCommand::SetMode(info.mode));
            }),
            (Key::Ctrl('b'), Some(call_id)) => {
                self.session.send(SessionCommand::ShellInput { call_id, input: ShellInput::Background });
            }
            (Key::Ctrl('f'), Some(call_id)) => self.attached = Some(call_id),
            (Key::Ctrl('y'), _) if empty && self.can_retry => self.session.send(SessionCommand::Retry),
            (Key::Up, _) if empty && !self.queue.is_empty() => self.take_back_queue(),
            (Key::Ctrl('q'), _) => self.submit(SessionCommand::Submit),
            (Key::Ctrl('l'), _) => self.effects.push(Effect::ClearScreen),
            (Key::Ctrl('x'), _) => self.effects.push(Effect::Edit(self.composer.text().to_owned())),
            _ => return false,
        }
        true
    }

    fn compose(&mut self, key: &Key) {
        self.typed_at = Some(self.now);
        match self.composer.key(key) {
            Typed::Entered => self.submit(SessionCommand::Steer),
            Typed::NeedsFiles => {
                self.effects.extend(self.info.iter().map(|info| Effect::ListFiles(info.cwd.clone())))
            }
            Typed::Taken | Typed::Ignored => {}
        }
    }

    fn interrupt(&mut self) {
        self.turn.iter_mut().for_each(|turn| turn.cancelling = true);
        self.session.send(SessionCommand::Interrupt);
    }

    fn take_back_queue(&mut self) {
        self.session.send(SessionCommand::ClearQueue);
        self.composer.set(&std::mem::take(&mut self.queue).join("\n"));
    }

    fn submit(&mut self, as_prompt: fn(String) -> SessionCommand) {
        let text = self.composer.take();
        self.typed_at = None;
        match text.as_str() {
            "" | "!" => {}
            "/quit" | "/exit" => self.effects.push(Effect::Quit),
            "/help" => self.help(),
            "/copy" if self.last_answer.is_empty() => {
                self.transcript.note(Tone::Quiet, "There is no answer to copy yet.")
            }
            "/copy" => {
                self.effects.push(Effect::Copy(self.last_answer.clone()));
                self.transcript.note(Tone::Quiet, "Gave the last answer to the terminal's clipboard.");
            }
            _ => self.session.send(match text.strip_prefix('!') {
                Some(command) => SessionCommand::Shell(command.trim_start().to_owned()),
                None => as_prompt(text),
            }),
        }
    }

    fn help(&mut self) {
        let cell = |text: &str| text.replace('|', "\\|").replace('\n', " ");
        let row = |command: &SlashCommand| {
            format!("| `/{}` | {} |\n", cell(&command.name), cell(&command.description))
        };
        let commands: String = self.composer.commands.iter().map(row).collect();
        self.transcript.push(Entry::Prompt("/help".into()));
        self.transcript.push(Entry::Markdown(format!("| Command | What it does |\n|---|---|\n{commands}")));
        self.transcript.push(Entry::Keys);
    }
}
