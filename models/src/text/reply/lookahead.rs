//! Matching at the front of text that may not be complete yet.

/// More white space than this between two tags makes them unrelated. It bounds the text that is read twice.
const MAX_GAP: usize = 256;
const MAX_NAME: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Miss {
    /// The text so far fits, but ends too soon to tell.
    Undecided,
    No,
}

/// What follows a match.
pub type Ahead<'a> = Result<&'a str, Miss>;

pub fn literal<'a>(text: &'a str, expected: &str) -> Ahead<'a> {
    text.strip_prefix(expected).ok_or(if expected.starts_with(text) { Miss::Undecided } else { Miss::No })
}

pub fn gap(text: &str) -> Ahead<'_> {
    let spaces = text.bytes().take(MAX_GAP + 1).take_while(u8::is_ascii_whitespace).count();
    if spaces > MAX_GAP { Err(Miss::No) } else { Ok(&text[spaces..]) }
}

/// Reads `<function=NAME>` and the like, given the part before the name. Returns the name and what follows.
pub fn named_tag<'a>(text: &'a str, opener: &str) -> Result<(&'a str, &'a str), Miss> {
    let rest = literal(text, opener)?;
    match rest.bytes().take(MAX_NAME).position(|byte| matches!(byte, b'>' | b'<' | b'\n')) {
        Some(end) if rest[end..].starts_with('>') && end > 0 => Ok((rest[..end].trim(), &rest[end + 1..])),
        None if rest.len() < MAX_NAME => Err(Miss::Undecided),
        _ => Err(Miss::No),
    }
}

/// The first of two readings that fits.
pub fn either<T>(first: Result<T, Miss>, second: impl FnOnce() -> Result<T, Miss>) -> Result<T, Miss> {
    match first {
        Err(Miss::No) => second(),
        Err(Miss::Undecided) => second().or(Err(Miss::Undecided)),
        found => found,
    }
}
