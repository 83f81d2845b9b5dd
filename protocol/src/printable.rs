//! Untrusted text on its way to a terminal.

use std::borrow::Cow;

/// Shows control characters, other than newline and tab, as symbols, so that the text can neither
/// drive the terminal nor hide any part of itself.
pub fn printable(text: &str) -> Cow<'_, str> {
    const CONTROL_PICTURES: u32 = 0x2400;
    let is_unsafe = |c: char| c.is_control() && c != '\n' && c != '\t';
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let symbol = |c: char| char::from_u32(CONTROL_PICTURES + u32::from(c)).filter(|_| c < ' ');
    let shown = |c: char| if is_unsafe(c) { symbol(c).unwrap_or(char::REPLACEMENT_CHARACTER) } else { c };
    text.replace("\r\n", "\n").chars().map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn control_characters_become_symbols() {
        assert_eq!(printable("a\x1b]52;c;x\x07\u{9b}2J\rb\r\n\t漢"), "a␛]52;c;x␇\u{fffd}2J␍b\n\t漢");
    }
}
