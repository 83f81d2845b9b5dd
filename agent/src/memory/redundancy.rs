//! Whether one note makes another needless. The model only points at notes; these rules decide.

use super::words::{CHANGE, NEGATION, is_among, is_common, stem};

/// Verbs that two wordings of one fact often differ in.
const LIGHT_VERBS: &str = "go goes need needs run runs live lives";

/// The words that carry a text's meaning, in order and with their symbols: "C++" is not "C#".
fn terms(text: &str) -> Vec<String> {
    let text = text.to_lowercase();
    let bare = text.split_whitespace().map(|word| word.trim_end_matches(['.', ',', ':', ';', '!', '。']));
    let is_empty =
        |word: &str| is_common(word) && !is_among(word, "from he she") || is_among(word, LIGHT_VERBS);
    bare.filter(|word| !word.is_empty() && !is_empty(word)).map(|word| stem(word).to_owned()).collect()
}

/// Whether `whole` says all that `part` does.
pub(super) fn contains(whole: &str, part: &str) -> bool {
    let (mut rest, part_terms) = (terms(whole).into_iter(), terms(part));
    // One word, as in "We use Rust", can turn up in a note about anything.
    let is_specific = part_terms.len() > 1 || terms(whole) == part_terms;
    is_specific
        && NEGATION.is_in(whole) == NEGATION.is_in(part)
        && part_terms.iter().all(|term| rest.any(|other| other == *term))
}

/// Whether two texts are about the same thing.
pub(super) fn are_alike(one: &str, other: &str) -> bool {
    let (one, other) = (terms(one), terms(other));
    2 * one.iter().filter(|term| other.contains(term)).count() > one.len().max(other.len())
}

/// Whether `new` gives another value for what `old` is about, or expressly takes `old` back.
pub(super) fn supersedes(new: &str, old: &str) -> bool {
    let (before, mut after) = (terms(old), terms(new));
    let Some((value, subject)) = before.split_last() else { return false };
    let announced = CHANGE.is_in(new) && !CHANGE.is_in(old);
    if announced && before.iter().all(|term| after.contains(term)) && after.len() <= before.len() + 3 {
        return true;
    }
    after.retain(|term| !CHANGE.has(term));
    // "The host is fern" leaves no room for a second host, as "allergic to nuts" does for a second allergy.
    let names_one = |text: &str| {
        let text = text.to_lowercase();
        let words: Vec<&str> =
            text.split_whitespace().filter(|word| !is_among(word, "called named")).collect();
        matches!(words[..], ["the" | "my" | "our", .., "is", _])
    };
    let is_number = |term: &String| term.starts_with(|character: char| character.is_ascii_digit());
    let is_single =
        names_one(old) && names_one(new) || is_number(value) && after.last().is_some_and(is_number);
    !subject.is_empty()
        && after.starts_with(subject)
        && after.len() == before.len()
        && (announced || is_single)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_goes_only_if_it_is_repeated_or_replaced() {
        for (old, new, needless) in [
            ("Tests need nextest.", "Run the tests with nextest.", true),
            ("The staging host is bramble.", "Our staging host is fern.", true),
            ("The API listens on port 80.", "The API listens on port 90.", true),
            ("Indent with tabs.", "Indent with spaces now.", true),
            ("We use npm.", "We use pnpm instead of npm.", true),
            ("The staging host is bramble.", "The production host is fern.", false),
            ("The staging host is bramble.", "The staging database is postgres.", false),
            ("The API listens on port 80.", "The proxy listens on port 90.", false),
            ("I am allergic to nuts.", "I am allergic to shellfish.", false),
            ("Never touch prod.", "Never touch backups.", false),
            ("Deploy on Fridays.", "Never deploy on Fridays after lunch.", false),
            ("Sync from fern to moss.", "Sync to fern from moss.", false),
            ("Write the app in C#.", "Write the app in C++.", false),
            ("We use Rust.", "The Rust meetup is on Monday.", false),
        ] {
            assert_eq!(contains(new, old) || supersedes(new, old), needless, "{old} {new}");
        }
    }
}
