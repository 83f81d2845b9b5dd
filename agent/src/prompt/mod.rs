//! What the model is told before the conversation, and as things change.

mod context_files;
mod facts;

pub(crate) use self::context_files::ContextFiles;
pub(crate) use self::facts::{date, folder, mode};

/// The same bytes in every folder and on every day, so that it is read once and kept.
pub(crate) fn fixed(small_model: bool) -> &'static str {
    if small_model { include_str!("small.md") } else { include_str!("system.md") }.trim_end()
}

pub(crate) fn reminder(text: &str) -> String {
    format!("<system-reminder>\n{text}\n</system-reminder>")
}

/// The words written as `@path`, without the punctuation that a sentence puts after them. A backslash
/// keeps a space within the path.
pub(crate) fn mentions(text: &str) -> impl Iterator<Item = String> {
    let mut escaped = false;
    let ends_word =
        move |c: char| c.is_whitespace() & !(std::mem::replace(&mut escaped, c == '\\') && c == ' ');
    let paths = text.split(ends_word).filter_map(|word| word.strip_prefix('@'));
    paths
        .map(|path| path.trim_end_matches(['.', ',', ';', ':', '!', '?', ')']).replace("\\ ", " "))
        .filter(|path| !path.is_empty())
}
