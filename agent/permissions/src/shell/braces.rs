//! Brace expansion: `src/{a,b}.py`, `{1..3}`.

use brush_parser::word::{self, BraceExpressionMember as Member, BraceExpressionOrText as Piece};

use super::syntax;

const MAX_WORDS: usize = 1024;
const MAX_BYTES: usize = 1024;

/// The words that `word` stands for, still quoted; `None` if they are too many or unclear.
pub(super) fn expand(word: &str) -> Option<Vec<String>> {
    if !word.contains('{') || !(word.contains(',') || word.contains("..")) {
        return Some(vec![word.to_owned()]);
    }
    if (0..word.len()).any(|at| word.get(at..).is_some_and(syntax::starts_with_long_number)) {
        return None;
    }
    let Some(pieces) = word::parse_brace_expansions(word, &syntax::options()).ok()? else {
        return Some(vec![word.to_owned()]);
    };
    // The parser ends a group at its first `}`, and drops the zeros of `{01..10}`.
    let has_group = pieces.iter().any(|piece| matches!(piece, Piece::Expr(_)));
    let padded = ["{0", "{-0", "..0", "..-0"]
        .iter()
        .flat_map(|start| word.split(start).skip(1))
        .any(|rest| word.contains("..") && rest.starts_with(|c: char| c.is_ascii_digit()));
    let words = product(&pieces).filter(|_| !(has_group && padded))?;
    let stray_brace = |word: &String| word.contains(['{', '}']) && !word.contains(['$', '\'', '"', '\\']);
    (!words.iter().any(stray_brace)).then_some(words)
}

fn product(pieces: &[Piece]) -> Option<Vec<String>> {
    let mut words = vec![String::new()];
    for piece in pieces {
        let members = match piece {
            Piece::Text(text) => {
                words.iter_mut().for_each(|word| word.push_str(text));
                continue;
            }
            Piece::Expr(members) => members,
        };
        let mut endings = Vec::new();
        for member in members {
            endings.extend(alternatives(member)?);
            if words.len() * endings.len() > MAX_WORDS {
                return None;
            }
        }
        if words.iter().any(|word| word.len() > MAX_BYTES) {
            return None;
        }
        words = words.iter().flat_map(|word| endings.iter().map(move |end| format!("{word}{end}"))).collect();
    }
    Some(words)
}

fn alternatives(member: &Member) -> Option<Vec<String>> {
    match *member {
        Member::Child(ref pieces) => product(pieces),
        Member::NumberSequence { start, end, increment } => {
            Some(sequence(start, end, increment).map(|number| number.to_string()).collect())
        }
        // Between `Z` and `a` lie a backslash and a backquote.
        Member::CharSequence { start, end, increment } => sequence(start as i64, end as i64, increment)
            .map(|code| Some(code as u8 as char).filter(char::is_ascii_alphabetic).map(String::from))
            .collect(),
    }
}

fn sequence(start: i64, end: i64, increment: i64) -> impl Iterator<Item = i64> {
    let step = increment.abs().max(1);
    (0..=(end - start).abs() / step)
        .take(MAX_WORDS + 1)
        .map(move |n| start + n * step * (end - start).signum())
}
