//! One note: Markdown with Qwen Code's front matter.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_norway::Value;

use super::words::{Words, words};
use crate::encoding;

/// The rest of a longer file is not read.
const MAX_NOTE_BYTES: u64 = 64 << 10;
const DESCRIPTION_BYTES: usize = 160;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    User,
    Feedback,
    #[default]
    Project,
    Reference,
}

impl Kind {
    pub const NAMES: [&str; 4] = ["user", "feedback", "project", "reference"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    /// The path in its folder without `.md`, after a prefix for any folder but the project's own.
    pub id: String,
    pub path: PathBuf,
    pub name: String,
    /// One line.
    pub description: String,
    pub body: String,
    pub pinned: bool,
    pub modified: SystemTime,
    /// False for Qwen Code's notes, which are never written.
    pub(super) ours: bool,
    /// The file as it was read, by which a later edit is noticed.
    pub(super) source: String,
}

#[derive(Serialize)]
struct FrontMatter<'a> {
    name: &'a str,
    description: &'a str,
    #[serde(rename = "type")]
    kind: &'a str,
}

impl Note {
    /// A file with no front matter, or with broken front matter, is still a note.
    pub(super) fn read(id: String, path: PathBuf, ours: bool) -> Option<Self> {
        let modified = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?.modified().ok()?;
        let mut bytes = Vec::new();
        fs::File::open(&path).ok()?.take(MAX_NOTE_BYTES).read_to_end(&mut bytes).ok()?;
        let source = encoding::decode(&bytes).0.into_owned();
        let text = source.replace("\r\n", "\n");
        let (front, body) =
            text.strip_prefix("---\n").and_then(|rest| rest.split_once("\n---")).unwrap_or(("", &text));
        let front: Value = serde_norway::from_str(front).unwrap_or_default();
        let field = |name| front.get(name).and_then(Value::as_str).filter(|value| !value.trim().is_empty());
        let body = body.trim().to_owned();
        let name = one_line(field("name").unwrap_or(&path.file_stem()?.to_string_lossy()), DESCRIPTION_BYTES);
        // A description of our own making only repeats the body, and goes stale when that is edited by hand.
        let is_copy = |description: &&str| ours && !body.is_empty() && name.starts_with(&slug(description));
        let description = field("description").filter(|description| !is_copy(description));
        Some(Self {
            description: one_line(description.unwrap_or(&prose(&body)), DESCRIPTION_BYTES),
            name,
            pinned: is_pinned(&path),
            id,
            path,
            body,
            modified,
            ours,
            source,
        })
    }

    /// What the note says. Qwen Code often puts part of that in the description alone.
    pub fn text(&self) -> String {
        let body = prose(&self.body);
        if body.starts_with(self.description.trim_end_matches('…')) {
            body
        } else {
            format!("{}: {body}", self.description)
        }
    }

    /// The items of a note that is a plain list, or else its whole text.
    pub(super) fn facts(&self) -> Vec<String> {
        let text = self.text();
        let items = items(&self.body).filter(|_| self.ours && text == prose(&self.body));
        items.map_or_else(|| vec![text], |items| items.into_iter().map(String::from).collect())
    }

    /// The id that fits other facts, if this one was made from the present facts and would not fit them.
    pub(super) fn id_for(&self, facts: &[String]) -> Option<String> {
        let stem = self.path.file_stem()?.to_str()?;
        let (old, new) = (name(&self.facts()), name(facts));
        let is_number =
            |rest: &str| rest.strip_prefix('-').is_some_and(|number| number.parse::<u32>().is_ok());
        let is_derived = stem.strip_prefix(&old).is_some_and(|rest| rest.is_empty() || is_number(rest));
        let folder = self.id.strip_suffix(stem)?;
        (is_derived && new != old && new != stem).then(|| format!("{folder}{new}"))
    }

    /// As it will be with only these of its facts.
    pub(super) fn with_only(self, facts: &[String]) -> Self {
        let body = body(facts);
        Self { description: one_line(&prose(&body), DESCRIPTION_BYTES), body, ..self }
    }

    /// The user has said it again, so it now comes after any note that contradicts it.
    pub(super) fn renew(&self) {
        self.date(SystemTime::now());
    }

    /// A note's time is when the user last said it, which may be well before it was written.
    pub(super) fn date(&self, said: SystemTime) {
        if self.ours && !self.pinned {
            let _ = fs::File::open(&self.path).and_then(|file| file.set_modified(said));
        }
    }

    pub(super) fn words(&self) -> Words {
        words(&self.text())
    }

    pub(super) fn kind(&self) -> Kind {
        let folder = self.path.parent().and_then(|folder| folder.file_name()?.to_str());
        serde_json::from_value(folder.into()).unwrap_or_default()
    }
}

pub(super) fn is_pinned(path: &Path) -> bool {
    path.parent().is_some_and(|folder| folder.ends_with("pinned"))
}

fn items(body: &str) -> Option<Vec<&str>> {
    let items: Option<Vec<&str>> = body.lines().map(|line| line.strip_prefix("- ")).collect();
    items.filter(|items| items.len() > 1)
}

/// A body as one line.
fn prose(body: &str) -> String {
    let joined = items(body).map(|items| {
        items.iter().map(|item| item.trim_end().trim_end_matches('.')).collect::<Vec<_>>().join("; ")
    });
    one_line(joined.as_deref().unwrap_or(body), usize::MAX)
}

fn body(facts: &[String]) -> String {
    match facts {
        [only] => only.trim().to_owned(),
        several => several.iter().map(|fact| format!("- {fact}")).collect::<Vec<_>>().join("\n"),
    }
}

pub(super) fn name(facts: &[String]) -> String {
    slug(&one_line(&prose(&body(facts)), DESCRIPTION_BYTES))
}

/// The content of a note's file. Several facts make a list.
pub(super) fn render(kind: Kind, facts: &[String]) -> String {
    let body = body(facts);
    let description = &one_line(&prose(&body), DESCRIPTION_BYTES);
    let front = FrontMatter { name: &name(facts), description, kind: kind.name() };
    format!("---\n{}---\n\n{body}\n", serde_norway::to_string(&front).unwrap_or_default())
}

/// A file name made of the text's first words.
fn slug(text: &str) -> String {
    let text = text.to_lowercase();
    let all = text.split(|character: char| !character.is_alphanumeric());
    let first = all.filter(|word| !words(word).is_empty()).take(5).collect::<Vec<_>>().join("-");
    if first.is_empty() { "note".into() } else { encoding::head(&first, 60).into() }
}

pub(super) fn one_line(text: &str, limit: usize) -> String {
    let parts = text.split(|character: char| character.is_whitespace() || character.is_control());
    let line = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ");
    if line.len() > limit { format!("{}…", encoding::head(&line, limit)) } else { line }
}
