//! Memory for a model that was not trained as an agent.
//!
//! Such a model finds a fact in anything, and with a tool in sight it neither takes in a fact nor
//! answers from one. So rules decide what is a fact, and when a prompt is only about one. They
//! know English only, as SmolLM2 does.

use std::sync::LazyLock;

use regex::Regex;

use super::Memory;
use super::jobs::Job;
use super::note::{Note, one_line};
use super::words::{self, words};

const CANDIDATE_NOTES: usize = 5;
const MAX_FACT_BYTES: usize = 400;
const MAX_PROMPT_BYTES: usize = 4000;

static REQUEST: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r"(?i)^(please,? )?((remember|note|keep in mind)(( this| for later| for next time)*[:,]| that)|remember|keep in mind) ",
    )
    .ok()
});
static STATEMENT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let owned = r"(my|our) .+ (is|are) ";
    let habit = r"(i|we) (always|never|prefer|like|use|live|work|deploy) ";
    Regex::new(&format!("(?i)^({owned}|{habit}|call me |from now on)")).ok()
});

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

/// What the sentence asks to be remembered.
fn requested(sentence: &str) -> Option<&str> {
    Some(&sentence[REQUEST.as_ref()?.find(sentence)?.end()..])
}

fn fact(sentence: &str) -> Option<&str> {
    let stated = || STATEMENT.as_ref()?.is_match(sentence).then_some(sentence);
    requested(sentence).or_else(stated).filter(|fact| !fact.ends_with('?') && fact.len() <= MAX_FACT_BYTES)
}

pub(super) fn facts(said: &str) -> Vec<&str> {
    sentences(said).filter_map(fact).collect()
}

fn only_tells_facts(prompt: &str) -> bool {
    sentences(prompt).next().is_some_and(|first| requested(first).is_some() && fact(first).is_some())
        || sentences(prompt).all(|sentence| fact(sentence).is_some())
}

/// The facts that need no model to find. As part of a task, "My disk is full" is none, which a large model can tell.
pub(super) fn plain_facts(job: &Job, small: bool) -> Vec<&str> {
    let all = small || !job.used_tools && only_tells_facts(&job.said);
    // As the second sentence of "Remember that tea is at five. The port is 22."
    let goes_on = |sentence: &&str| {
        let states = sentence.contains(" is ") || sentence.contains(" are ");
        !small && states && !sentence.ends_with('?') && sentence.len() <= MAX_FACT_BYTES
    };
    let told = sentences(&job.said).filter(|sentence| all || requested(sentence).is_some());
    told.filter_map(|sentence| fact(sentence).or(Some(sentence).filter(goes_on))).collect()
}

/// Whether a sentence is "Forget ...", and goes on with nothing but words of this fact.
pub(super) fn plainly_forgets(said: &str, fact: &str) -> bool {
    sentences(said).map(str::to_lowercase).any(|sentence| {
        let request = sentence.trim_start_matches("please").trim_start_matches([',', ' ']);
        let named = request.strip_prefix("forget ").map(words).unwrap_or_default();
        !named.is_empty() && named.is_subset(&words(fact))
    })
}

impl Memory {
    /// `unsaved` are facts newer than any note, oldest first.
    pub fn read_for_small_model(&self, prompt: &str, unsaved: Vec<String>) -> Reading {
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
        let mut notes = self.best(&question, CANDIDATE_NOTES);
        notes.sort_by_key(|note| note.modified);
        let readings = notes.iter().flat_map(Note::facts).chain(unsaved).filter_map(|fact| {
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
