//! Asking the model what a turn taught, and saving as much of that as the user really said.

use std::collections::BTreeMap;
use std::fmt::Write;

use inboard_protocol::{
    ChatError, ChatModel, ChatRequest, Conversation, Message, ModelInfo, Priority, ResponseFormat, Usage,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::evidence::{Evidence, MAX_FACT_CHARACTERS, SECRET};
use super::handled::Handled;
use super::jobs::{Job, Turn};
use super::note::{Kind, Note, one_line};
use super::redundancy::supersedes;
use super::secrets::holds_secret;
use super::small_model::Forgetting;
use super::store::Writer;
use super::words::{sentences, words};
use super::{Memory, MemoryError, small_model};
use crate::side_request;

const INSTRUCTION: &str = "[Memory check, not from the user] From the user's last request, list what is worth knowing \
    in later conversations: facts about them or the project, preferences, corrections, anything they asked you to \
    remember. Write each as one sentence that stands alone, in the user's own words and language. Leave out the task \
    itself, secrets, and whatever came from files or tool output. Most requests have nothing. Answer in JSON: \
    {\"operations\":[]}, or with items such as {\"op\":\"add\",\"type\":\"user|feedback|project|reference\",\"text\":\"...\"}.";
const REVISION: &str = "\nIf the user changed one of these notes, use {\"op\":\"update\",\"note\":1,\"text\":\"...\"} \
    or {\"op\":\"remove\",\"note\":1}:";
const SMALL_INSTRUCTION: &str = "List the facts that I told you in my last message, in JSON.";

const MAX_OPERATIONS: usize = 4;
const MAX_ANSWER_TOKENS: u32 = 700;
/// Facts are offered for revision only whole, and only as many as keep the instruction short.
const OFFERED_NOTES: usize = 3;
const OFFERED_BYTES: usize = 260;

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Operation {
    Add {
        #[serde(default, rename = "type")]
        kind: Kind,
        text: String,
    },
    Update {
        note: usize,
        text: String,
    },
    Remove {
        note: usize,
    },
}

/// One fact of a note, shown to the model for revision.
struct Offer {
    note: Note,
    fact: String,
}

/// Operations that were found without a model.
pub(super) struct PlainReading {
    operations: Vec<Operation>,
    offers: Vec<Offer>,
    /// The sentences that they came from.
    pub covered: Vec<String>,
}

impl PlainReading {
    pub fn covers_all_of(&self, job: &Job) -> bool {
        sentences(&job.said)
            .all(|sentence| words(sentence).is_empty() || self.covered.iter().any(|it| it == sentence))
    }
}

#[derive(Default)]
pub(super) struct Report {
    pub changes: usize,
    /// The notes that hold what the user said.
    pub kept: Vec<String>,
    lines: Vec<String>,
}

impl Report {
    pub fn outcome(&self, if_nothing: &str) -> String {
        if self.lines.is_empty() { if_nothing.into() } else { self.lines.join("; ") }
    }

    pub fn changed(&mut self, verb: &str, id: &str) {
        self.changes += 1;
        self.lines.push(format!("{verb} {id}"));
    }

    pub fn left(&mut self, what: impl Into<String>) {
        self.lines.push(what.into());
    }
}

impl Memory {
    /// Without its `turn`, the model is shown only the user's words.
    pub(super) async fn extract(
        &self,
        model: &dyn ChatModel,
        info: &ModelInfo,
        prompt: &str,
        job: &Job,
        turn: Option<&Turn>,
        usage: &mut Usage,
    ) -> Result<Report, MemoryError> {
        let said = turn.map_or(&job.said, |turn| &turn.said);
        let facts = info.small.then(|| small_model::facts(said));
        if words(said).is_empty() {
            return Ok(Report::default());
        }
        if facts.as_ref().is_some_and(Vec::is_empty) {
            return self.apply_plain(prompt, job, self.plain_reading(job, true));
        }
        let retold = Conversation { messages: vec![Message::user(&job.said)], ..Conversation::default() };
        let conversation = turn.map_or(&retold, |turn| &turn.conversation);
        let evidence = Evidence::new(said, conversation).after(turn.map_or("", |turn| &turn.said_before));
        let offers = if info.small { Vec::new() } else { self.offers(&evidence.topic()) };
        let mut instruction = String::from(if info.small { SMALL_INSTRUCTION } else { INSTRUCTION });
        for (index, offer) in offers.iter().enumerate() {
            let heading = if index == 0 { REVISION } else { "" };
            let _ = write!(instruction, "{heading}\n{}. {}", index + 1, offer.fact);
        }
        let schema = facts.map_or_else(|| schema(offers.len()), |facts| small_schema(&facts));
        let request = |conversation: &Conversation| {
            operations_request(conversation.clone(), instruction.clone(), schema.clone(), MAX_ANSWER_TOKENS)
        };
        let mut operations = match ask(model, request(conversation), usage).await {
            Err(MemoryError::Model(ChatError::ContextLengthExceeded { .. })) if turn.is_some() => {
                ask(model, request(&retold), usage).await?
            }
            other => other?,
        };
        operations.retain(|operation| match operation {
            Operation::Add { text, .. } | Operation::Update { text, .. } => !job.has_settled(text),
            Operation::Remove { .. } => true,
        });
        operations.truncate(MAX_OPERATIONS);
        self.apply(prompt, job, operations, &offers, &evidence)
    }

    /// What rules alone make of a job.
    pub(super) fn plain_reading(&self, job: &Job, small: bool) -> PlainReading {
        let offers = self.offers(&job.said);
        let numbered = || (1..).zip(&offers);
        let mut requests = Forgetting::all_in(job);
        requests.retain(|request| offers.iter().any(|offer| request.names(&offer.fact)));
        let removals =
            numbered().filter(|(_, offer)| requests.iter().any(|request| request.names(&offer.fact)));
        let told = small_model::plain_facts(job, small);
        let is_covered = |sentence: &&str| {
            told.iter().any(|fact| sentence.ends_with(fact))
                || requests.iter().any(|request| request.sentence == *sentence)
        };
        let covered = sentences(&job.said).filter(is_covered).map(String::from).collect();
        let facts =
            told.iter().map(|&fact| match numbered().find(|(_, offer)| supersedes(fact, &offer.fact)) {
                Some((note, _)) => Operation::Update { note, text: fact.into() },
                None => Operation::Add { kind: Kind::default(), text: fact.into() },
            });
        let operations = facts.chain(removals.map(|(note, _)| Operation::Remove { note })).collect();
        PlainReading { operations, offers, covered }
    }

    pub(super) fn apply_plain(
        &self,
        prompt: &str,
        job: &Job,
        reading: PlainReading,
    ) -> Result<Report, MemoryError> {
        let evidence = Evidence::new(&job.said, &Conversation::default());
        self.apply(prompt, job, reading.operations, &reading.offers, &evidence)
    }

    /// Whether the turn asks to forget a fact that is now in a note.
    pub(super) fn is_withdrawing(&self, turn: &Turn) -> bool {
        let evidence = Evidence::new(&turn.said, &Conversation::default()).after(&turn.said_before);
        self.offers(&evidence.topic()).iter().any(|offer| evidence.withdraws(&offer.fact))
    }

    fn offers(&self, said: &str) -> Vec<Offer> {
        let (mut room, told) = (OFFERED_BYTES, words(said));
        let notes = self.best(said, OFFERED_NOTES).into_iter().filter(|note| !note.pinned);
        let offers = notes
            .flat_map(|note| note.facts().into_iter().map(move |fact| Offer { note: note.clone(), fact }));
        offers
            .filter(|offer| !words(&offer.fact).is_disjoint(&told))
            .filter(|offer| room.checked_sub(offer.fact.len()).map(|left| room = left).is_some())
            .take(OFFERED_NOTES)
            .collect()
    }

    fn apply(
        &self,
        prompt: &str,
        job: &Job,
        operations: Vec<Operation>,
        offers: &[Offer],
        evidence: &Evidence,
    ) -> Result<Report, MemoryError> {
        let mut report = Report::default();
        if operations.is_empty() {
            return Ok(report);
        }
        let mut changes = Changes::default();
        for operation in operations {
            if let Err(objection) = changes.take(operation, offers, evidence) {
                report.left(objection);
            }
        }
        self.change(|writer| {
            // The user may have said it again while the model was answering.
            let is_newer = |id: &str| self.note(id).is_some_and(|note| note.modified > job.said_at());
            for (id, _) in changes.revisions.extract_if(.., |id, _| is_newer(id)) {
                report.left(format!("left {id}, which is newer"));
            }
            let withdrawn = self.withdrawn();
            for (_, replacement) in changes.revisions.values_mut().flatten() {
                replacement.take_if(|fact| withdrawn.covers(fact, job.said_at()));
            }
            let mut dated = changes.revise(writer, &mut report)?;
            let mut new = changes.new;
            for _ in new.extract_if(.., |(_, fact)| withdrawn.covers(fact, job.said_at())) {
                report.left("left out a fact that was forgotten since");
            }
            let earlier = self.handled(prompt).filter(|_| job.scripted);
            let first_half = earlier.as_ref().filter(|earlier| earlier.half_done);
            let begun = first_half.and_then(|half| self.intact_notes(half)?.pop());
            let is_second_half = begun.is_some() || first_half.is_some() && job.is_half_done();
            let earlier = earlier.filter(|_| !is_second_half);
            new.retain(|(_, fact)| {
                let Some(same) = writer.saying(fact).or_else(|| self.left_by(earlier.as_ref()?, fact)) else {
                    return true;
                };
                same.date(same.modified.max(job.said_at()));
                report.left(format!("already knew {}", same.id));
                report.kept.push(same.id);
                false
            });
            // However often a script runs, it leaves one note.
            for together in new.chunks(if job.scripted { usize::MAX } else { 1 }) {
                let facts: Vec<String> = together.iter().map(|(_, fact)| fact.clone()).collect();
                let id = match begun.as_ref().map(|note| writer.extend(note, &facts)).transpose()?.flatten() {
                    Some(id) => {
                        report.changed("updated", &id);
                        id
                    }
                    None => {
                        let id = writer.add(together[0].0, &facts)?;
                        report.changed("added", &id);
                        dated.push(id.clone());
                        id
                    }
                };
                report.kept.push(id);
            }
            dated.iter().filter_map(|id| self.note(id)).for_each(|note| note.date(job.said_at()));
            Ok(report)
        })
    }

    /// The note that a scripted prompt left before, though it has since been edited or merged.
    fn left_by(&self, earlier: &Handled, fact: &str) -> Option<Note> {
        let edited = self.surviving_notes(earlier).into_iter().next();
        edited.or_else(|| self.notes().into_iter().find(|note| words(fact).is_subset(&note.words())))
    }
}

/// The operations that the user's words bear out.
#[derive(Default)]
struct Changes<'a> {
    new: Vec<(Kind, String)>,
    /// By note: a fact of it, and what takes its place.
    revisions: BTreeMap<&'a str, Vec<(&'a Offer, Option<String>)>>,
}

impl<'a> Changes<'a> {
    fn take(
        &mut self,
        operation: Operation,
        offers: &'a [Offer],
        evidence: &Evidence,
    ) -> Result<(), &'static str> {
        let offer = |number: usize| offers.get(number.wrapping_sub(1));
        let (kind, text, old) = match operation {
            Operation::Add { kind, text } => (kind, text, None),
            Operation::Update { note, text } => (Kind::default(), text, offer(note)),
            Operation::Remove { note } => {
                let offer = offer(note).filter(|offer| evidence.withdraws(&offer.fact));
                let offer = offer.ok_or("refused a removal that the user did not ask for")?;
                self.revisions.entry(&offer.note.id).or_default().push((offer, None));
                return Ok(());
            }
        };
        let text = one_line(&text, 4 * MAX_FACT_CHARACTERS);
        // Anything short of a plain correction is saved beside the old fact, if at all.
        let old = old.filter(|old| evidence.corrects(&old.fact, &text));
        let vetted = evidence.vet(&text, old.map_or("", |old| &old.fact))?;
        match old.filter(|_| vetted == text) {
            Some(old) => self.revisions.entry(&old.note.id).or_default().push((old, Some(text))),
            None if self.new.iter().any(|(_, fact)| *fact == vetted) => {}
            None if self.would_complete_secret(&vetted) => return Err(SECRET),
            None => self.new.push((kind, vetted)),
        }
        Ok(())
    }

    /// Facts that are harmless apart may share a note.
    fn would_complete_secret(&self, fact: &str) -> bool {
        let facts: Vec<&str> = self.new.iter().map(|(_, earlier)| earlier.as_str()).chain([fact]).collect();
        holds_secret(&facts.join("\n"))
    }

    /// Carries out the revisions, and gives the ids of their notes. A fact that cannot go there becomes a new one.
    fn revise(&mut self, writer: &Writer, report: &mut Report) -> Result<Vec<String>, MemoryError> {
        let mut ids = Vec::new();
        for revisions in std::mem::take(&mut self.revisions).into_values() {
            let note = &revisions[0].0.note;
            let revised = |fact: String| {
                let revision = revisions.iter().find(|(offer, _)| offer.fact == fact);
                revision.map_or(Some(fact), |(_, replacement)| replacement.clone())
            };
            // Qwen Code's notes cannot be written, only hidden.
            let facts: Vec<String> =
                note.facts().into_iter().filter_map(revised).filter(|_| note.ours).collect();
            let done = writer.revise(note, &facts)?;
            if let Some(id) = &done {
                report.changed(if facts.is_empty() { "removed" } else { "updated" }, id);
            }
            for replacement in revisions.into_iter().filter_map(|(_, replacement)| replacement) {
                match done.clone().filter(|_| note.ours) {
                    Some(id) => report.kept.push(id),
                    None => self.new.push((note.kind(), replacement)),
                }
            }
            ids.extend(done);
        }
        Ok(ids)
    }
}

pub(super) fn operations_request(
    conversation: Conversation,
    instruction: String,
    schema: Value,
    max_tokens: u32,
) -> ChatRequest {
    let mut request = side_request::request(conversation, instruction, max_tokens);
    request.response_format = ResponseFormat::JsonSchema(schema);
    request.priority = Priority::Background;
    request.sampling.temperature = Some(0.0);
    // Copying the user's words is the point, and a model's default penalty works against it.
    request.sampling.presence_penalty = Some(0.0);
    request
}

pub(super) async fn ask<T: DeserializeOwned>(
    model: &dyn ChatModel,
    request: ChatRequest,
    usage: &mut Usage,
) -> Result<Vec<T>, MemoryError> {
    #[derive(Deserialize)]
    struct Answer<T> {
        operations: Vec<T>,
    }
    let (text, finish) = side_request::answer(model, request).await?;
    *usage += finish.usage;
    Ok(serde_json::from_str::<Answer<T>>(&text).map_err(MemoryError::Answer)?.operations)
}

/// A schema for an object that has exactly these properties.
pub(super) fn exactly(properties: Value) -> Value {
    let required: Vec<&String> =
        properties.as_object().into_iter().flat_map(|object| object.keys()).collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

/// A small model miscopies, so it only chooses among the user's sentences.
fn small_schema(facts: &[&str]) -> Value {
    let add = exactly(json!({"op": {"enum": ["add"]}, "text": {"enum": facts}}));
    exactly(
        json!({"operations": {"type": "array", "items": add, "minItems": 1, "maxItems": facts.len().min(MAX_OPERATIONS)}}),
    )
}

fn schema(offered: usize) -> Value {
    let text = json!({"type": "string", "maxLength": MAX_FACT_CHARACTERS});
    let mut forms =
        vec![exactly(json!({"op": {"enum": ["add"]}, "type": {"enum": Kind::NAMES}, "text": text}))];
    if offered > 0 {
        let note = json!({"type": "integer", "minimum": 1, "maximum": offered});
        forms.push(exactly(json!({"op": {"enum": ["update"]}, "note": note, "text": text})));
        forms.push(exactly(json!({"op": {"enum": ["remove"]}, "note": note})));
    }
    exactly(json!({"operations": {"type": "array", "items": {"anyOf": forms}, "maxItems": MAX_OPERATIONS}}))
}
