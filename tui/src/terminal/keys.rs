//! From the terminal's bytes to keys.

use std::time::{Duration, Instant};

use inboard_protocol::Screen;
use terminput::{Encoding, Event, KeyCode, KeyEvent, KeyModifiers};

const ESC: u8 = 0x1b;
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
const LONGEST_SEQUENCE: usize = 32;
/// Reads this close together belong to one paste.
const BURST_GAP: Duration = Duration::from_millis(30);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Key {
    Char(char),
    Ctrl(char),
    Alt(char),
    Paste(String),
    Enter,
    /// Enter with a modifier, or Ctrl+J.
    NewLine,
    Tab,
    BackTab,
    Esc,
    Backspace,
    /// Backspace with a modifier.
    BackspaceWord,
    Delete,
    Up,
    Down,
    Left,
    Right,
    Home,
    End,
    PageUp,
    PageDown,
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Keystroke {
    pub key: Key,
    /// What a plain xterm sends for it.
    bytes: Vec<u8>,
}

impl Keystroke {
    /// As the program behind that screen expects it.
    pub fn for_command(&self, screen: Option<&Screen>) -> Vec<u8> {
        match (&self.key, &self.bytes[..], screen) {
            (Key::Paste(_), text, Some(Screen { bracketed_paste: true, .. })) => {
                [PASTE_START, text, PASTE_END].concat()
            }
            (
                _,
                &[ESC, b'[', key @ (b'A'..=b'D' | b'H' | b'F')],
                Some(Screen { application_cursor_keys: true, .. }),
            ) => {
                vec![ESC, b'O', key]
            }
            _ => self.bytes.clone(),
        }
    }

    fn paste(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n");
        Self { key: Key::Paste(text), bytes: bytes.into() }
    }
}

#[derive(Default)]
pub struct Decoder {
    /// The start of a key or a paste.
    pending: Vec<u8>,
    last_burst: Option<Instant>,
}

impl Decoder {
    /// `bytes` is all that one read gave.
    pub fn feed(&mut self, bytes: &[u8], now: Instant) -> Vec<Keystroke> {
        let searched = self.pending.len().saturating_sub(PASTE_END.len());
        self.pending.extend_from_slice(bytes);
        let (mut strokes, mut taken) = (Vec::new(), 0);
        while let Some((stroke, length)) =
            first_key(&self.pending[taken..], if taken == 0 { searched } else { 0 })
        {
            strokes.push(stroke);
            taken += length;
        }
        self.pending.drain(..taken);

        // Where the terminal does not mark a paste, nobody types on after Enter within one read.
        let is_text = |stroke: &Keystroke| {
            matches!(stroke.key, Key::Char(_) | Key::Enter | Key::Tab) || stroke.bytes == b"\n"
        };
        let continues = self.last_burst.is_some_and(|last| now - last < BURST_GAP);
        let lines = strokes.iter().rev().skip(1).any(|stroke| stroke.key == Key::Enter)
            && strokes.iter().any(|stroke| matches!(stroke.key, Key::Char(_)));
        if !strokes.is_empty() && strokes.iter().all(is_text) && (lines || continues) {
            self.last_burst = Some(now);
            return vec![Keystroke::paste(
                &strokes.into_iter().flat_map(|stroke| stroke.bytes).collect::<Vec<_>>(),
            )];
        }
        strokes
    }
}

/// With its length, if it is whole. The end of a paste is known not to lie in the first `searched` bytes.
fn first_key(bytes: &[u8], searched: usize) -> Option<(Keystroke, usize)> {
    if bytes.starts_with(PASTE_START) {
        let from = searched.max(PASTE_START.len());
        let end = from + bytes[from..].windows(PASTE_END.len()).position(|window| window == PASTE_END)?;
        return Some((Keystroke::paste(&bytes[PASTE_START.len()..end]), end + PASTE_END.len()));
    }
    // Esc is a key of its own only if no sequence follows from it.
    let shortest = if matches!(bytes, [ESC, next, ..] if *next != ESC) { 2 } else { 1 };
    (shortest..=bytes.len()).find_map(|length| {
        let sequence = &bytes[..length];
        let stroke = match Event::parse_from(sequence) {
            Ok(None) if length < LONGEST_SEQUENCE => return None,
            Ok(Some(Event::Key(key))) => Keystroke { key: simplified(key), bytes: as_xterm(key, sequence) },
            _ => Keystroke { key: Key::Other, bytes: sequence.into() },
        };
        Some((stroke, length))
    })
}

/// We ask for kitty's encoding, which tells Shift+Enter from Enter; commands have not.
fn as_xterm(key: KeyEvent, sequence: &[u8]) -> Vec<u8> {
    if !matches!(sequence, [ESC, b'[', .., b'u']) {
        return sequence.into();
    }
    let mut buffer = [0; LONGEST_SEQUENCE];
    let length = Event::Key(key).encode(&mut buffer, Encoding::Xterm).unwrap_or(0);
    buffer[..length].into()
}

fn simplified(KeyEvent { code, modifiers, .. }: KeyEvent) -> Key {
    let (ctrl, alt) = (modifiers.contains(KeyModifiers::CTRL), modifiers.contains(KeyModifiers::ALT));
    match code {
        KeyCode::Char('j') if ctrl => Key::NewLine,
        KeyCode::Char('h') if ctrl => Key::Backspace,
        // The old encoding cannot tell these from Ctrl+5 and Ctrl+7.
        KeyCode::Char('5') if ctrl => Key::Ctrl(']'),
        KeyCode::Char('7' | '-' | '/') if ctrl => Key::Ctrl('_'),
        KeyCode::Char(letter) if ctrl => Key::Ctrl(letter),
        KeyCode::Char(letter) if alt => Key::Alt(letter),
        KeyCode::Char(letter) => Key::Char(letter),
        KeyCode::Enter if modifiers.is_empty() => Key::Enter,
        KeyCode::Enter => Key::NewLine,
        KeyCode::Tab if modifiers.contains(KeyModifiers::SHIFT) => Key::BackTab,
        KeyCode::Tab => Key::Tab,
        KeyCode::Backspace if ctrl || alt => Key::BackspaceWord,
        KeyCode::Backspace => Key::Backspace,
        KeyCode::Delete if ctrl || alt => Key::Alt('d'),
        KeyCode::Delete => Key::Delete,
        KeyCode::Left if ctrl || alt => Key::Alt('b'),
        KeyCode::Right if ctrl || alt => Key::Alt('f'),
        KeyCode::Left => Key::Left,
        KeyCode::Right => Key::Right,
        KeyCode::Up => Key::Up,
        KeyCode::Down => Key::Down,
        KeyCode::Home => Key::Home,
        KeyCode::End => Key::End,
        KeyCode::PageUp => Key::PageUp,
        KeyCode::PageDown => Key::PageDown,
        KeyCode::Esc => Key::Esc,
        _ => Key::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(reads: &[&[u8]]) -> Vec<Key> {
        let (mut decoder, now) = (Decoder::default(), Instant::now());
        reads.iter().flat_map(|read| decoder.feed(read, now)).map(|stroke| stroke.key).collect()
    }

    #[test]
    fn keys_may_be_split_between_reads() {
        assert_eq!(keys(&[b"\xe6\xbc", b"\xa2\x1b[", b"A"]), [Key::Char('漢'), Key::Up]);
        assert_eq!(
            keys(&[b"\x1b\x1b", b"\x1bb\x1b[13;2u"]),
            [Key::Esc, Key::Esc, Key::Alt('b'), Key::NewLine]
        );
        assert_eq!(
            keys(&[b"\x1b[20", b"0~a\r\n\x1b[A\x1b[2", b"01~\r"]),
            [Key::Paste("a\n\x1b[A".into()), Key::Enter]
        );
    }

    #[test]
    fn an_unmarked_paste_is_not_sent_line_by_line() {
        assert_eq!(keys(&[b"a\rb", b"\r"]), [Key::Paste("a\nb".into()), Key::Paste("\n".into())]);
        assert_eq!(keys(&[b"a\r"]), [Key::Char('a'), Key::Enter]);
    }

    #[test]
    fn commands_get_the_encoding_that_they_asked_for() {
        let sent = |bytes: &[u8], screen: &Screen| {
            Decoder::default().feed(bytes, Instant::now())[0].for_command(Some(screen))
        };
        let (plain, vim) = (
            Screen::default(),
            Screen { application_cursor_keys: true, bracketed_paste: true, ..Screen::default() },
        );
        assert_eq!((sent(b"\x1b[A", &plain), sent(b"\x1b[A", &vim)), (b"\x1b[A".into(), b"\x1bOA".into()));
        assert_eq!(sent(b"\x1b[200~x\x1b[201~", &plain), b"x");
        assert_eq!(sent(b"\x1b[200~x\x1b[201~", &vim), b"\x1b[200~x\x1b[201~");
        assert_eq!((sent(b"\x1b[99;5u", &plain), sent(b"\x1b[27u", &plain)), (vec![3], vec![ESC]));
    }

    #[test]
    fn noise_neither_panics_nor_blocks_later_keys() {
        let alphabet = b"\x1b\x1b\x1b[[[O<M;:?0129~uRm\xff\xe6 ";
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let noise: Vec<u8> = (0..12).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            assert_eq!(keys(&[&noise, PASTE_END, &[b'x'; LONGEST_SEQUENCE]]).last(), Some(&Key::Char('x')));
        }
    }
}
