//! Text as the set of words that carry its meaning.

use std::collections::BTreeSet;
use std::sync::LazyLock;

pub(super) type Words = BTreeSet<String>;

/// Grammar, and the words that any note may be framed with. Negations are not among them.
const COMMON: &str = "a about all also am an and any are as at be been but by called can could did do does for from \
    had has have he her here his how i if in into is it its just like likes m me my named of on or our please prefer \
    preferred prefers project re remember s she should so some that the their them then there these they this those \
    to us use used user uses using want wants was we were what when where which who why will with would you your";
const MAX_WORD_BYTES: usize = 40;

pub(super) fn words(text: &str) -> Words {
    sequence(text).into_iter().collect()
}

/// Equal for two texts that say the same. Order, symbols and small words all count, since they tell
/// "C++" from "C#" and "from a to b" from "to a from b".
pub(super) fn wording(text: &str) -> Vec<String> {
    let words = text.split_whitespace().map(|word| word.trim_end_matches(['.', ',', ':', ';', '!', '。']));
    words.map(str::to_lowercase).filter(|word| !["the", "my", "our"].contains(&word.as_str())).collect()
}

fn sequence(text: &str) -> Vec<String> {
    static COMMON_SET: LazyLock<BTreeSet<&str>> = LazyLock::new(|| COMMON.split_whitespace().collect());
    let mut words = Vec::new();
    for run in text.to_lowercase().split(|character: char| !character.is_alphanumeric()) {
        let characters: Vec<char> = run.chars().collect();
        for part in characters.chunk_by(|&a, &b| is_unspaced(a) == is_unspaced(b)) {
            if is_unspaced(part[0]) && part.len() > 1 {
                words.extend(part.windows(2).map(String::from_iter));
                continue;
            }
            let word = String::from_iter(part);
            if word.len() <= MAX_WORD_BYTES && !COMMON_SET.contains(word.as_str()) {
                words.push(stem(&word).into());
            }
        }
    }
    words
}

/// Kana and Han, which are written without spaces and so are taken in pairs.
fn is_unspaced(character: char) -> bool {
    matches!(character, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}')
}

/// Just enough for "deploys", "deployed" and "deploying" to meet.
fn stem(word: &str) -> &str {
    let long_enough = |stem: &&str| stem.len() >= 3;
    let stem = ["ing", "ed", "s"].iter().find_map(|ending| word.strip_suffix(ending).filter(long_enough));
    let stem = stem.filter(|_| !word.ends_with("ss")).unwrap_or(word);
    stem.strip_suffix('e').filter(long_enough).unwrap_or(stem)
}
