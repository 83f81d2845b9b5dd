//! Memory for a model that was not trained as an agent.
//!
//! Such a model finds a fact in anything, and with a tool in sight it neither takes in a fact nor
//! answers from one. So rules decide what is a fact, and when a prompt is only about one. They
//! know English only, as SmolLM2 does.

use super::jobs::Job;
use super::note::{Note, one_line};
use super::words::{self, Words, words};
use super::{Memory, Pending};

const CANDIDATE_NOTES: usize = 5;
const MAX_FACT_BYTES: usize = 400;
const MAX_PROMPT_BYTES: usize = 4000;

const ASKING: [&str; 3] = ["remember", "keep in mind", "note"];
/// These may stand between an asking verb and its colon.
const FOR_LATER: [&str; 3] = [" this", " for later", " for next time"];
const HABITS: [&str; 8] = ["always ", "never ", "prefer ", "like ", "use ", "live ", "work ", "deploy "];

/// What a prompt has to do with memory.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The one note that bears on it.
    pub note: Option<String>,
    /// It only tells a fact, or asks for one that the note holds.
    pub needs_no_tools: bool,
}

fn sentences(text: &str) -> impl Iterator<Item = &str> {
    words::sentences(if text.len() > MAX_PROMPT_BYTES { "" } else { text })
}

/// What follows the first of `starts` that the text has, in any case. Every run waits for these rules, and a regular
/// expression takes far longer to compile than they do to run.
fn after<'a>(text: &'a str, starts: &[&str]) -> Option<&'a str> {
    starts.iter().find_map(|start| {
        text.split_at_checked(start.len())
            .filter(|(head, _)| head.eq_ignore_ascii_case(start))
            .map(|(_, rest)| rest)
    })
}

fn without_please(sentence: &str) -> &str {
    after(sentence, &["please ", "please, "]).unwrap_or(sentence)
}

/// What comes before "is" or "are".
pub(super) fn subject(text: &str) -> Option<&str> {
    let lower = text.to_ascii_lowercase();
    [" is ", " are "].iter().filter_map(|verb| lower.find(verb)).min().map(|end| &text[..end])
}

/// What the sentence asks to be remembered.
fn requested(sentence: &str) -> Option<&str> {
    let request = without_please(sentence);
    let rest = after(request, &ASKING)?;
    let introduced = std::iter::successors(Some(rest), |rest| after(rest, &FOR_LATER)).last()?;
    // "Note the slow tests" and "Remember to pay" are tasks, and "Remember the port" tells nothing.
    let is_whole = |told: &&str| is_statement(told) || after(told, &["the "]).and_then(subject).is_some();
    let bare = || after(rest, &[" "]).filter(|told| after(request, &["note"]).is_none() && is_whole(told));
    after(introduced, &[": ", ", "]).or_else(|| after(rest, &[" that "])).or_else(bare)
}

fn is_statement(sentence: &str) -> bool {
    after(sentence, &["my ", "our "]).and_then(subject).is_some()
        || after(sentence, &["i ", "we "]).and_then(|rest| after(rest, &HABITS)).is_some()
        || after(sentence, &["call me ", "from now on"]).is_some()
}

fn fact(sentence: &str) -> Option<&str> {
    let stated = || is_statement(sentence).then_some(sentence);
    requested(sentence).or_else(stated).filter(|fact| !fact.ends_with('?') && fact.len() <= MAX_FACT_BYTES)
}

pub(super) fn facts(said: &str) -> Vec<&str> {
    sentences(said).filter_map(fact).collect()
}

fn only_tells_facts(prompt: &str) -> bool {
    sentences(prompt).next().is_some_and(|first| requested(first).is_some() && fact(first).is_some())
        || sentences(prompt).all(|sentence| fact(sentence).is_some())
}

/// Whether the prompt does nothing but tell facts and ask to forget some.
fn is_only_for_memory(job: &Job) -> bool {
    sentences(&job.said).all(|sentence| {
        named_to_forget(sentence).is_some()
            || fact(sentence).is_some() && (!job.used_tools || requested(sentence).is_some())
    })
}

/// The facts that need no model to find. As part of a task, "My disk is full" and "Note that the tests are slow"
/// may be none, which a large model can tell.
pub(super) fn plain_facts(job: &Job, small: bool) -> Vec<&str> {
    let all = small || is_only_for_memory(job);
    let is_insisted_on = |sentence: &str| after(without_please(sentence), &["remember"]).is_some();
    sentences(&job.said).filter(|sentence| all || is_insisted_on(sentence)).filter_map(fact).collect()
}

fn named_to_forget(sentence: &str) -> Option<Words> {
    after(without_please(sentence), &["forget "]).map(words).filter(|named| !named.is_empty())
}

/// A sentence that starts with "Forget".
#[derive(Debug)]
pub(super) struct Forgetting {
    pub sentence: String,
    named: Words,
}

impl Forgetting {
    /// As part of a task, "Forget the tests" is not about notes.
    pub fn all_in(job: &Job) -> Vec<Self> {
        let request =
            |sentence: &str| Some(Self { named: named_to_forget(sentence)?, sentence: sentence.into() });
        let is_plain = is_only_for_memory(job) && !job.abridged;
        if is_plain { sentences(&job.said).filter_map(request).collect() } else { Vec::new() }
    }

    /// Whether it has only words of this fact, and these are its subject or most of it.
    pub fn names(&self, fact: &str) -> bool {
        let known = words(fact);
        let is_named = |subject: Words| !subject.is_empty() && subject.is_subset(&self.named);
        self.named.is_subset(&known)
            && (2 * self.named.len() > known.len() || subject(fact).map(words).is_some_and(is_named))
    }
}

impl Memory {
    pub fn read_for_small_model(&self, prompt: &str, pending: &Pending) -> Reading {
        if sentences(prompt).next().is_none() {
            return Reading::default();
        }
        if only_tells_facts(prompt) {
            return Reading { note: None, needs_no_tools: true };
        }
        let question =
            sentences(prompt).find(|sentence| sentence.ends_with('?')).unwrap_or(prompt).to_lowercase();
        let asked = words(&question);
        // In "which host", the noun only says what kind of answer is wanted.
        let tokens: Vec<&str> = question.split_whitespace().collect();
        let kind =
            tokens.windows(2).find(|pair| ["which", "what"].contains(&pair[0])).map_or("", |pair| pair[1]);
        let optional = words(&format!("{kind} name tell"));
        let notes = self.best(&question, CANDIDATE_NOTES).into_iter();
        let mut notes: Vec<Note> = notes.filter_map(|note| pending.sift(note)).collect();
        notes.sort_by_key(|note| note.modified);
        let readings = notes.iter().flat_map(Note::facts).chain(pending.facts()).filter_map(|fact| {
            let known = words(&fact);
            let answers =
                asked.difference(&known).all(|word| optional.contains(word)) && !known.is_subset(&asked);
            let bears = 2 * asked.intersection(&known).count() > asked.len();
            (answers || bears).then_some((answers, fact))
        });
        // Its notes are only ever added, so the last one stands.
        let best = readings.max_by_key(|&(answers, _)| answers);
        best.map_or_else(Reading::default, |(needs_no_tools, fact)| Reading {
            note: Some(one_line(&fact, MAX_FACT_BYTES)),
            needs_no_tools,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fact_is_what_is_asked_to_be_remembered_or_plainly_stated() {
        for start in [
            "REMEMBER THAT ",
            "Please, remember: ",
            "Keep in mind that ",
            "Note that ",
            "Note this for later, ",
            "Remember this for next time: ",
        ] {
            assert_eq!(fact(&format!("{start}tea at five.")), Some("tea at five."), "{start}");
        }
        for (said, told) in [("Remember the port is 22.", 9), ("please keep in mind we use Rust.", 20)] {
            assert_eq!(fact(said), Some(&said[told..]));
        }
        for fragment in
            ["Remember to see if the host is up.", "Remember the port.", "Remember when it is due."]
        {
            assert_eq!(fact(fragment), None, "{fragment}");
        }
        for stated in
            ["My cat IS Tom.", "Our ports are odd.", "We use Rust.", "Call me Ada.", "From now on, tabs."]
        {
            assert_eq!(fact(stated), Some(stated));
        }
        for other in
            ["Note the slow tests.", "Remembered it.", "My cat.", "We used it.", "I use what?", "我的猫", ""]
        {
            assert_eq!(fact(other), None, "{other}");
        }
    }
}
