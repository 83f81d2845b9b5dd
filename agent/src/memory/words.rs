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

/// Words by which a sentence shows what it does. In text without spaces they are found anywhere.
pub(super) struct Cues(&'static str);

pub(super) const NEGATION: Cues = Cues(
    "no not never t don doesn isn aren cannot without avoid stop stopped nicht nie kein keine pas jamais nunca não \
     не 不 别",
);
pub(super) const FORGETTING: Cues = Cues(
    "forget unlearn longer anymore outdated obsolete vergiss vergessen oublie oubliez olvida esqueça dimentica \
     vergeet zapomnij забудь забудьте 忘记 忘掉 不再 忘れ 잊어",
);
pub(super) const DELETING: Cues = Cues("delete remove drop erase 删");
pub(super) const NOTES: Cues = Cues("note notes memory memories 记忆");
/// These take back what was said just before.
pub(super) const RETRACTING: Cues = Cues("no sorry oops wait meant wrong actually correction said told 不对");
pub(super) const CHANGE: Cues = Cues(
    "now instead longer anymore moved changed switched renamed replaced actually correction jetzt statt \
     maintenant désormais ahora agora теперь 现在 改为 改成 改用 换成",
);

impl Cues {
    pub fn is_in(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        let mut parts = text.split(|character: char| !character.is_alphanumeric());
        parts.any(|word| is_among(word, self.0))
            || self.0.split(' ').any(|cue| cue.starts_with(is_unspaced) && text.contains(cue))
    }

    /// Whether a word as [`words`] gives it is one of these.
    pub fn has(&self, word: &str) -> bool {
        self.0.split(' ').any(|cue| stem(cue) == word)
    }

    /// The other words of a text.
    pub fn without(&self, text: &str) -> Words {
        sequence(text).into_iter().filter(|word| !self.has(word)).collect()
    }
}

pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

pub(super) fn is_common(word: &str) -> bool {
    static COMMON_SET: LazyLock<BTreeSet<&str>> = LazyLock::new(|| COMMON.split_whitespace().collect());
    COMMON_SET.contains(word)
}

pub(super) fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.split_inclusive(['?', '\n', '。']).flat_map(|part| part.split_inclusive(". "));
    parts.map(str::trim).filter(|sentence| !sentence.is_empty())
}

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
    let mut words = Vec::new();
    for run in text.to_lowercase().split(|character: char| !character.is_alphanumeric()) {
        let characters: Vec<char> = run.chars().collect();
        for part in characters.chunk_by(|&a, &b| is_unspaced(a) == is_unspaced(b)) {
            if is_unspaced(part[0]) && part.len() > 1 {
                words.extend(part.windows(2).map(String::from_iter));
                continue;
            }
            let word = String::from_iter(part);
            if word.len() <= MAX_WORD_BYTES && !is_common(&word) {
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
pub(super) fn stem(word: &str) -> &str {
    let long_enough = |stem: &&str| stem.len() >= 3;
    let stem = ["ing", "ed", "s"].iter().find_map(|ending| word.strip_suffix(ending).filter(long_enough));
    let stem = stem.filter(|_| !word.ends_with("ss")).unwrap_or(word);
    stem.strip_suffix('e').filter(long_enough).unwrap_or(stem)
}
