//! Holding what the model proposes to what the user said.

use inboard_protocol::{Conversation, Message};

use super::note::one_line;
use super::secrets::{holds_secret, repeats_secret};
use super::small_model;
use super::words::{CHANGE, DELETING, FORGETTING, NEGATION, NOTES, RETRACTING, Words, sentences, words};

pub(super) const MAX_FACT_CHARACTERS: usize = 400;
pub(super) const SECRET: &str = "refused a note that holds a secret";
const MAX_BEFORE_BYTES: usize = 2000;
const SHORT_FACT_WORDS: usize = 3;

/// Who used which words.
pub(super) struct Evidence {
    said: String,
    user: Words,
    /// The user's prompt before, if this one takes something back without naming it: "Forget that."
    before: String,
    /// Tool output, attachments and context files: anyone may have written these.
    others: Words,
}

impl Evidence {
    pub fn new(said: &str, conversation: &Conversation) -> Self {
        let texts = conversation.messages.iter().skip(1).filter_map(|message| match message {
            Message::Tool { content, .. } | Message::User { content } | Message::System { content } => {
                Some(content)
            }
            Message::Assistant(_) => None,
        });
        Self {
            said: said.into(),
            user: words(said),
            before: String::new(),
            others: texts.flat_map(|text| words(text)).collect(),
        }
    }

    pub fn after(mut self, before: &str) -> Self {
        if RETRACTING.is_in(&self.said) || FORGETTING.is_in(&self.said) {
            self.before = crate::encoding::head(before, MAX_BEFORE_BYTES).into();
        }
        self
    }

    /// The text by which to find the notes that the user may mean.
    pub fn topic(&self) -> String {
        format!("{}\n{}", self.said, self.before)
    }

    fn was_just_told(&self, fact: &str) -> bool {
        let known = words(fact);
        2 * known.intersection(&words(&self.before)).count() > known.len()
    }

    /// What to save for a text, or why nothing can be. `old` is the fact that it replaces, if any.
    pub fn vet(&self, text: &str, old: &str) -> Result<String, &'static str> {
        const NOT_SAID: &str = "refused a note that the user did not say";
        let is_secret = |text: &str| holds_secret(text) || repeats_secret(text, &self.said);
        let (all, old) = (words(text), words(old));
        let added: Vec<&String> =
            all.iter().filter(|word| !self.user.contains(*word) && !old.contains(*word)).collect();
        let borrowed = added.iter().filter(|word| self.others.contains(**word)).count();
        if is_secret(text) {
            return Err(SECRET);
        }
        if all.is_disjoint(&self.user) || 2 * added.len() > all.len() || borrowed > 1 {
            return Err(NOT_SAID);
        }
        if borrowed == 0 {
            return Ok(text.into());
        }
        // Long output holds nearly any word by chance, yet one word can be "sudo" or "never". So the
        // user's own sentence is saved instead.
        let shared = |sentence: &&str| words(sentence).intersection(&all).count();
        let own = sentences(&self.said).max_by_key(shared);
        let own = own
            .filter(|own| !own.ends_with('?') && own.chars().count() <= MAX_FACT_CHARACTERS)
            .ok_or(NOT_SAID)?;
        if is_secret(own) { Err(SECRET) } else { Ok(one_line(own, usize::MAX)) }
    }

    /// Whether one of the user's sentences asks to forget this fact, or denies it.
    pub fn withdraws(&self, fact: &str) -> bool {
        let known = NEGATION.without(fact);
        sentences(&self.said).any(|sentence| {
            let is_about_notes = DELETING.is_in(sentence) && NOTES.is_in(sentence);
            let mut subject = NEGATION.without(sentence);
            subject
                .retain(|word| ![FORGETTING, DELETING, NOTES, RETRACTING].iter().any(|cues| cues.has(word)));
            let shared = subject.intersection(&known).count();
            let is_request = is_about_notes || FORGETTING.is_in(sentence) && !is_reminder(sentence);
            let is_denial = NEGATION.is_in(sentence) != NEGATION.is_in(fact) && !sentence.ends_with('?');
            // "Forget the tests" shares a word with many a long note that it is not about.
            let one_will_do = is_about_notes
                || known.len() <= SHORT_FACT_WORDS
                || small_model::subject(fact).is_some_and(|own| words(own) == subject);
            let is_named = shared > 1 || shared == 1 && one_will_do;
            is_request && subject.is_empty() && self.was_just_told(fact)
                || is_named
                    && (is_request && (2 * shared >= subject.len() || 2 * shared > known.len())
                        || is_denial && 3 * shared > 2 * known.len())
        })
    }

    /// Whether one of the user's sentences puts `new` in the place of `old`.
    pub fn corrects(&self, old: &str, new: &str) -> bool {
        let (before, after) = (NEGATION.without(old), NEGATION.without(new));
        let (kept, added, lost) = (&before & &after, &after - &before, &before - &after);
        let reverses = NEGATION.is_in(old) != NEGATION.is_in(new);
        sentences(&self.said).filter(|sentence| !sentence.ends_with('?')).any(|sentence| {
            let told = words(sentence);
            let announced = CHANGE.is_in(sentence) && !told.is_disjoint(&before)
                || RETRACTING.is_in(sentence) && self.was_just_told(old);
            let restated = !kept.is_empty() && kept.is_subset(&told);
            let is_news = 2 * added.intersection(&told).count() > added.len();
            let unmentioned = lost.difference(&told).count();
            (announced || restated)
                && (is_news || added.is_empty() && unmentioned == 0 && (announced || reverses))
                && unmentioned <= kept.len() + if announced { added.len() } else { 0 }
                && (!reverses
                    || NEGATION.is_in(sentence) == NEGATION.is_in(new) && (announced || lost.is_empty()))
        })
    }
}

fn is_reminder(sentence: &str) -> bool {
    let sentence = sentence.to_lowercase();
    ["t forget", "never forget", "别忘", "不要忘"].iter().any(|phrase| sentence.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "The staging host is bramble.";
    const FRIDAYS: &str = "Never deploy on Fridays.";

    fn said(text: &str) -> Evidence {
        Evidence::new(text, &Conversation::default())
    }

    #[test]
    fn only_the_user_withdraws_a_fact() {
        for (prompt, fact, expected) in [
            ("Forget the staging host.", HOST, true),
            ("Can you forget about bramble?", HOST, true),
            ("Delete the note about staging.", HOST, true),
            ("We no longer use bramble. Fix the tests.", HOST, true),
            ("The staging host isn't bramble.", HOST, true),
            ("Vergiss bramble.", HOST, true),
            ("忘记我的编辑器", "用户的编辑器是 Helix", true),
            ("Read the log of the staging host.", HOST, false),
            ("Remove the staging folder.", HOST, false),
            ("Don't forget the staging host.", HOST, false),
            ("The staging host is not responding.", HOST, false),
            ("Forget the failed tests and look at the staging logs.", HOST, false),
            ("Remember: never deploy on Fridays.", FRIDAYS, false),
            ("Deploy the app.", FRIDAYS, false),
            ("Forget the tests. Just say hello.", "We must never run the tests against production.", false),
        ] {
            assert_eq!(said(prompt).withdraws(fact), expected, "{prompt}");
        }
    }

    #[test]
    fn only_the_user_corrects_a_fact() {
        for (prompt, old, new, expected) in [
            ("Our staging host is fern.", HOST, "The staging host is fern.", true),
            ("Staging has moved to fern.", HOST, "The staging host is fern.", true),
            ("We use pnpm instead of npm.", "We use npm.", "We use pnpm.", true),
            ("We can deploy on Fridays now.", FRIDAYS, "We can deploy on Fridays.", true),
            ("Check the staging logs.", HOST, "The staging host is logs.", false),
            ("Is the staging host fern?", HOST, "The staging host is fern.", false),
            ("Check the staging host.", HOST, "The staging host.", false),
            ("Deploy the app.", FRIDAYS, "Deploy on Fridays.", false),
            ("Deploy the app.", FRIDAYS, "Deploy the app.", false),
        ] {
            assert_eq!(said(prompt).corrects(old, new), expected, "{prompt} {new}");
        }
    }
}
