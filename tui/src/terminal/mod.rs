//! The real terminal: its modes, its keys and its size.
//!
//! Keys are read here rather than by crossterm, whose reader thread spins for ever once the terminal
//! has hung up. This process may stay behind long after that.

mod keyboard;
mod keys;
mod painter;
mod panics;
mod rewrap;

use std::io::{self, Write};
use std::time::Instant;

use base64::Engine;
use crossterm::cursor::Show;
use crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, KeyboardEnhancementFlags, PopKeyboardEnhancementFlags,
    PushKeyboardEnhancementFlags,
};
use crossterm::queue;
use ratatui::layout::Size;
use rustix::stdio::{stdin, stdout};
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::keyboard::Keyboard;
pub(crate) use self::keys::{Decoder, Key, Keystroke};
use self::painter::Painter;
pub(crate) use self::painter::{Frame, Surface};
pub(crate) use self::rewrap::narrowed_height;
use crate::view::call::OUTPUT_INDENT;

const READ_BYTES: usize = 16 << 10;

/// How the terminal was set before we touched it.
#[derive(Clone)]
pub struct Modes(Termios);

impl Modes {
    pub fn save() -> io::Result<Self> {
        Ok(Self(tcgetattr(stdin())?))
    }

    /// For a process that outlived the one that drew, which was killed outright.
    pub fn repair(&self) {
        if tcgetattr(stdin()).is_ok_and(|now| now.local_modes != self.0.local_modes) {
            // It may have been on the alternate screen. Mode 1047 leaves that, and does nothing otherwise.
            // Either way, only the bottom row is then sure to be below the conversation.
            self.restore(b"\r\n\x1b[J\x1b[?1047l\x1b[999B".into()).ok();
        }
    }

    fn restore(&self, mut out: Vec<u8>) -> io::Result<()> {
        queue!(out, PopKeyboardEnhancementFlags, DisableBracketedPaste, Show)?;
        let written = send(&out);
        tcsetattr(stdin(), OptionalActions::Now, &self.0)?;
        written
    }
}

pub(crate) enum Input {
    Keys(Vec<Keystroke>),
    /// The size has changed, or the screen has to be drawn anew.
    Disturbed,
}

/// Dropping this restores the terminal.
pub struct Terminal {
    modes: Modes,
    /// False while another program has the terminal.
    held: bool,
    keyboard: Keyboard,
    decoder: Decoder,
    resizes: Signal,
    continuations: Signal,
    painter: Painter,
}

impl Terminal {
    /// Takes over standard input and output. It needs a tokio runtime.
    pub fn open(color: bool) -> io::Result<Self> {
        let mut terminal = Self {
            modes: Modes::save()?,
            held: false,
            keyboard: Keyboard::open()?,
            decoder: Decoder::default(),
            resizes: signal(SignalKind::window_change())?,
            continuations: signal(SignalKind::from_raw(rustix::process::Signal::CONT.as_raw()))?,
            painter: Painter::new(size(), color),
        };
        terminal.take()?;
        let mut out = Vec::new();
        terminal.painter.sink(&mut out)?;
        send(&out).map(|()| terminal)
    }

    pub(crate) fn take(&mut self) -> io::Result<()> {
        let mut raw = self.modes.0.clone();
        raw.make_raw();
        raw.output_modes = self.modes.0.output_modes;
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        self.held = true;
        panics::hold();
        self.painter.resize(size());
        let mut out = Vec::new();
        let flags = KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES;
        queue!(out, EnableBracketedPaste, PushKeyboardEnhancementFlags(flags))?;
        send(&out)
    }

    /// After a stop that came from outside, during which a shell has had the terminal and set its own modes.
    fn take_back(&mut self) -> io::Result<()> {
        if is_in_background() || !tcgetattr(stdin())?.local_modes.contains(LocalModes::ICANON) {
            return Ok(());
        }
        let mut out = Vec::new();
        queue!(out, PopKeyboardEnhancementFlags)?;
        self.painter.start_afresh(&mut out)?;
        send(&out)?;
        self.take()
    }

    pub(crate) fn release(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.held) {
            return Ok(());
        }
        let mut out = Vec::new();
        self.painter.erase(&mut out)?;
        let restored = self.modes.restore(out);
        panics::release();
        restored
    }

    pub(crate) fn size(&self) -> Size {
        self.painter.size()
    }

    /// Fails once the terminal has hung up. It can be cancelled without losing a key.
    pub(crate) async fn input(&mut self) -> io::Result<Input> {
        let mut buffer = vec![0; READ_BYTES];
        tokio::select! {
            _ = self.resizes.recv() => Ok(Input::Disturbed),
            _ = self.continuations.recv() => self.take_back().map(|()| Input::Disturbed),
            count = self.keyboard.read(&mut buffer) => match count? {
                0 => Err(io::ErrorKind::UnexpectedEof.into()),
                count => Ok(Input::Keys(self.decoder.feed(&buffer[..count], Instant::now()))),
            },
        }
    }

    /// Asks for the size each time, since the signal that announces a change may still be on its way.
    pub(crate) fn paint(&mut self, frame: impl FnOnce(Size) -> Frame) -> io::Result<()> {
        if is_in_background() {
            return Ok(());
        }
        let size = size();
        if size != self.size() {
            self.painter.resize(size);
        }
        let mut out = Vec::new();
        self.painter.paint(frame(size), &mut out)?;
        send(&out)
    }

    pub(crate) fn clear(&mut self) -> io::Result<()> {
        let mut out = Vec::new();
        self.painter.clear(&mut out)?;
        send(&out)
    }

    /// Through the terminal, so that it also works over ssh.
    pub(crate) fn copy(&mut self, text: &str) -> io::Result<()> {
        send(format!("\x1b]52;c;{}\x07", base64::prelude::BASE64_STANDARD.encode(text)).as_bytes())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.release().ok();
    }
}

/// The columns and rows to give a command's terminal.
pub fn command_size() -> (u16, u16) {
    let Size { width, height } = inner_size(size());
    (width, height)
}

/// What is left for a command's output inside the conversation.
pub(crate) fn inner_size(Size { width, height }: Size) -> Size {
    Size::new(width.saturating_sub(OUTPUT_INDENT as u16).max(2), height.saturating_sub(5).max(2))
}

/// Whether another job of the user's shell has the terminal.
pub fn is_in_background() -> bool {
    tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}

/// A serial line, or a container's terminal in its first moments, reports no size.
fn size() -> Size {
    let known = tcgetwinsize(stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
    known.map_or(Size::new(80, 24), |size| Size::new(size.ws_col, size.ws_row))
}

/// In one write, past the line buffer, so that no half-drawn frame is seen.
fn send(bytes: &[u8]) -> io::Result<()> {
    std::fs::File::from(stdout().try_clone_to_owned()?).write_all(bytes)
}
