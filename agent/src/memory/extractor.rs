//! Asking the model what a turn taught, and saving as much of that as the user really said.

use std::fmt::Write;

use inboard_protocol::{
    ChatError, ChatModel, ChatRequest, Conversation, Message, ModelInfo, Priority, ResponseFormat, Usage,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::jobs::Job;
use super::note::{Kind, Note, one_line};
use super::secrets::holds_secret;
use super::store::Writer;
use super::words::{Words, words};
use super::{Memory, MemoryError, small_model};
use crate::{encoding, side_request};

const INSTRUCTION: &str = "[Memory check, not from the user] From the user's last request, list what is worth knowing \
    in later conversations: facts about them or the project, preferences, corrections, anything they asked you to \
    remember. Write each as one sentence that stands alone, in the user's own words and language. Leave out the task \
    itself, secrets, and whatever came from files or tool output. Most requests have nothing. Answer in JSON: \
    {\"operations\":[]}, or with items such as {\"op\":\"add\",\"type\":\"user|feedback|project|reference\",\"text\":\"...\"}.";
const REVISION: &str = "\nIf the user changed one of these notes, use {\"op\":\"update\",\"note\":1,\"text\":\"...\"} \
    or {\"op\":\"remove\",\"note\":1}:";
const SMALL_INSTRUCTION: &str = "List the facts that I told you in my last message, in JSON.";

const MAX_OPERATIONS: usize = 4;
const MAX_TEXT_CHARACTERS: usize = 400;
const MAX_ANSWER_TOKENS: u32 = 700;
/// Notes are offered for revision only whole, and only as many as keep the instruction short.
const OFFERED_NOTES: usize = 3;
const OFFERED_BYTES: usize = 260;
const RETOLD_BYTES: usize = 4000;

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

#[derive(Default)]
pub(super) struct Report {
    pub changes: usize,
    /// The notes that hold what the user said.
    pub kept: Vec<String>,
    lines: Vec<String>,
}

impl Report {
    pub fn outcome(&self) -> String {
        if self.lines.is_empty() { "nothing to save".into() } else { self.lines.join("; ") }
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
    pub(super) async fn extract(
        &self,
        model: &dyn ChatModel,
        info: &ModelInfo,
        job: &Job,
        usage: &mut Usage,
    ) -> Result<Report, MemoryError> {
        let said = &job.said;
        let facts = info.small.then(|| small_model::facts(said));
        if words(said).is_empty() || facts.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Report::default());
        }
        let offered = if info.small { Vec::new() } else { self.offered(said) };
        let mut instruction = String::from(if info.small { SMALL_INSTRUCTION } else { INSTRUCTION });
        for (index, note) in offered.iter().enumerate() {
            let _ = write!(
                instruction,
                "{}\n{}. {}",
                if index == 0 { REVISION } else { "" },
                index + 1,
                note.text()
            );
        }
        let schema = facts.map_or_else(|| schema(offered.len()), |facts| small_schema(&facts));
        let request = |conversation| {
            operations_request(conversation, instruction.clone(), schema.clone(), MAX_ANSWER_TOKENS)
        };
        let operations: Vec<Operation> = match ask(model, request(job.conversation.clone()), usage).await {
            Err(MemoryError::Model(ChatError::ContextLengthExceeded { .. })) => {
                let messages = vec![Message::user(encoding::head(said, RETOLD_BYTES))];
                ask(model, request(Conversation { messages, ..Conversation::default() }), usage).await?
            }
            other => other?,
        };
        let evidence = Evidence::new(said, &job.conversation);
        self.change(|writer| {
            let mut report = Report::default();
            for operation in operations.into_iter().take(MAX_OPERATIONS) {
                apply(writer, operation, &offered, &evidence, &mut report)?;
            }
            Ok(report)
        })
    }

    fn offered(&self, said: &str) -> Vec<Note> {
        let mut room = OFFERED_BYTES;
        let mut notes = self.best(said, OFFERED_NOTES);
        notes.retain(|note| {
            !note.pinned && room.checked_sub(note.text().len()).map(|left| room = left).is_some()
        });
        notes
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
    let text = json!({"type": "string", "maxLength": MAX_TEXT_CHARACTERS});
    let mut forms =
        vec![exactly(json!({"op": {"enum": ["add"]}, "type": {"enum": Kind::NAMES}, "text": text}))];
    if offered > 0 {
        let note = json!({"type": "integer", "minimum": 1, "maximum": offered});
        forms.push(exactly(json!({"op": {"enum": ["update"]}, "note": note, "text": text})));
        forms.push(exactly(json!({"op": {"enum": ["remove"]}, "note": note})));
    }
    exactly(json!({"operations": {"type": "array", "items": {"anyOf": forms}, "maxItems": MAX_OPERATIONS}}))
}

/// Who used which words.
struct Evidence {
    said: String,
    user: Words,
    /// Tool output, attachments and context files: anyone may have written these.
    others: Words,
}

impl Evidence {
    fn new(said: &str, conversation: &Conversation) -> Self {
        let texts = conversation.messages.iter().skip(1).filter_map(|message| match message {
            Message::Tool { content, .. } | Message::User { content } | Message::System { content } => {
                Some(content)
            }
            Message::Assistant(_) => None,
        });
        Self { said: said.into(), user: words(said), others: texts.flat_map(|text| words(text)).collect() }
    }

    /// What to save for a text, or why nothing can be. `old` is the note that it replaces.
    fn vet(&self, text: String, old: Option<&Note>) -> Result<String, &'static str> {
        const NOT_SAID: &str = "refused a note that the user did not say";
        const SECRET: &str = "refused a note that holds a secret";
        let (all, old) = (words(&text), old.map(Note::words).unwrap_or_default());
        let added: Vec<&String> =
            all.iter().filter(|word| !self.user.contains(*word) && !old.contains(*word)).collect();
        let borrowed = added.iter().filter(|word| self.others.contains(**word)).count();
        if holds_secret(&text) {
            return Err(SECRET);
        }
        if all.is_disjoint(&self.user) || 2 * added.len() > all.len() || borrowed > 1 {
            return Err(NOT_SAID);
        }
        if borrowed == 0 {
            return Ok(text);
        }
        // Long output holds nearly any word by chance, yet one word can be "sudo" or "never". So the
        // user's own sentence is saved instead.
        let shared = |sentence: &&str| words(sentence).intersection(&all).count();
        let own = small_model::sentences(&self.said).max_by_key(shared);
        let own = own
            .filter(|own| !own.ends_with('?') && own.chars().count() <= MAX_TEXT_CHARACTERS)
            .ok_or(NOT_SAID)?;
        if holds_secret(own) { Err(SECRET) } else { Ok(one_line(own, usize::MAX)) }
    }
}

fn apply(
    writer: &Writer,
    operation: Operation,
    offered: &[Note],
    evidence: &Evidence,
    report: &mut Report,
) -> Result<(), MemoryError> {
    let free = |number: usize| offered.get(number.wrapping_sub(1)).filter(|note| writer.is_free(note));
    let (kind, text, old) = match operation {
        Operation::Add { kind, text } => (kind, text, None),
        // A note that was edited meanwhile stays as it is, and the news is saved beside it.
        Operation::Update { note, text } => (Kind::default(), text, free(note)),
        Operation::Remove { note } => {
            if let Some(note) = free(note) {
                writer.remove(note)?;
                report.changed("removed", &note.id);
            }
            return Ok(());
        }
    };
    let proposed = one_line(&text, 4 * MAX_TEXT_CHARACTERS);
    let text = match evidence.vet(proposed.clone(), old) {
        Ok(text) => text,
        Err(objection) => {
            report.left(objection);
            return Ok(());
        }
    };
    // The user's sentence may lack details of the old note, so it is saved beside that.
    let old = old.filter(|_| text == proposed);
    if let Some(same) = writer.saying(&text) {
        same.renew();
        report.left(format!("already knew {}", same.id));
        report.kept.push(same.id);
    } else {
        let (verb, id) = match old {
            Some(old) => ("updated", writer.update(old, &text)?),
            None => ("added", writer.add(kind, &text)?),
        };
        report.changed(verb, &id);
        report.kept.push(id);
    }
    Ok(())
}
