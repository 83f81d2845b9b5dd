//! A session's use of memory: recall before a prompt, and a job after the turn.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use inboard_permissions::{Action, Gate};
use inboard_protocol::{ChatModel, Conversation, Event, Input, MemoryStatus, Message, Stats};
use tokio::task::JoinSet;

use super::{Agent, Audience};
use crate::folders::sha256;
use crate::memory::{Memory, Reading};
use crate::prompt::reminder;
use crate::settings::{Settings, SettingsError};
use crate::transcript::Entry;

const AUTOMATIC: &str = "# Memory\nWhat the user tells you to remember, and other lasting facts, are saved for you after \
    your reply. Do not write them to files.";
const INDEX_HEADING: &str = "Notes from earlier conversations, which may be out of date:";
const SMALL_ASIDE: &str =
    "You are a helpful assistant. You remember what the user tells you. Answer in one short sentence.";
/// A program often sends its next prompt at once, and a remote server cannot put that first.
const PROGRAM_IDLE: Duration = Duration::from_secs(5);

/// Takes work that is to be done once the command has returned.
pub type Afterwards = Arc<dyn Fn(BoxFuture<'static, ()>) + Send + Sync>;

#[derive(Clone)]
pub struct MemoryOptions {
    pub store: Memory,
    /// Why notes are not recalled, if they are not.
    pub no_recall: Option<String>,
    /// Why notes are not saved, if they are not.
    pub no_saving: Option<String>,
    pub dream: bool,
    /// With none, unfinished jobs wait on disk.
    pub afterwards: Option<Afterwards>,
    /// The prompt from the command line. What was piped in before it is data, not the user's own words.
    pub argument: Option<String>,
}

impl MemoryOptions {
    pub fn new(settings: &Settings, gate: &Gate) -> Result<Self, SettingsError> {
        const SWITCH: &str = "memory.enableManagedAutoMemory";
        let store = Memory::configured(settings)?;
        let switched_off = (settings.get(SWITCH)? == Some(false)).then(|| format!("{SWITCH} is false"));
        let switched_off = switched_off.or_else(|| settings.bare.then(|| "this run is bare".to_owned()));
        // A rule written for Qwen Code's folder means the same here.
        let denied = |action: fn(PathBuf) -> Action| {
            let rule = store
                .folders()
                .find_map(|folder| gate.denying_path_rule(&action(folder.join("MEMORY.md"))))?;
            Some(format!("the rule {rule} denies its folder"))
        };
        let no_recall = switched_off.or_else(|| denied(|path| Action::Read { path }));
        Ok(Self {
            no_saving: no_recall.clone().or_else(|| denied(|path| Action::Edit { path })),
            no_recall,
            dream: settings.get("memory.enableManagedAutoDream")?.unwrap_or(true),
            afterwards: None,
            argument: None,
            store,
        })
    }
}

/// What the user has said in the running turn, and the jobs that this session is doing.
#[derive(Default)]
pub(super) struct Remembering {
    said: Vec<String>,
    /// The latest prompt goes to a small model by itself, with no tools.
    aside: bool,
    model: Option<Arc<dyn ChatModel>>,
    workers: JoinSet<()>,
}

impl Remembering {
    pub fn forget_what_was_said(&mut self) {
        self.said.clear();
    }
}

impl Agent {
    fn recalls(&self) -> bool {
        self.options.source == Stats::MAIN && self.options.memory.no_recall.is_none()
    }

    fn saves(&self) -> bool {
        self.options.source == Stats::MAIN && self.options.memory.no_saving.is_none()
    }

    /// For the start of a conversation, where it then stays as it is.
    pub(super) fn memory_opening(&self) -> Option<String> {
        // A small model takes in only what stands next to the question.
        if !self.recalls() || self.tools.small {
            return None;
        }
        let index = self.options.memory.store.index();
        let mut lines = Vec::from_iter(self.saves().then(|| AUTOMATIC.to_owned()));
        lines.extend((!index.is_empty()).then(|| INDEX_HEADING.to_owned()));
        lines.extend(index);
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    /// Takes note of what the user typed. Gives the text to put before it, and the topics that this tells.
    pub(super) fn hear_user(&mut self, typed: &str) -> (String, Vec<String>) {
        if !self.recalls() {
            return Default::default();
        }
        let said = self
            .options
            .memory
            .argument
            .as_deref()
            .filter(|argument| typed.ends_with(argument))
            .unwrap_or(typed);
        self.remembering.said.push(said.trim().to_owned());
        if self.tools.small {
            let Reading { note, needs_no_tools } = self.options.memory.store.read_for_small_model(said);
            self.remembering.aside = needs_no_tools && said == typed && self.options.output_schema.is_none();
            return (
                note.map(|note| format!("Earlier I told you: \"{note}\"\n\n")).unwrap_or_default(),
                Vec::new(),
            );
        }
        let opening = self.transcript.opening().map_or("", |opening| &opening.context);
        let (notes, topics): (Vec<String>, Vec<String>) =
            (self.options.memory.store.recall(said).into_iter())
                .map(|note| (note.clone(), format!("note {}", sha256(note.as_bytes()))))
                .filter(|(note, topic)| {
                    self.transcript.told(topic).is_none() && !opening.lines().any(|line| line == note)
                })
                .unzip();
        if notes.is_empty() {
            return Default::default();
        }
        (format!("{}\n\n", reminder(&format!("{INDEX_HEADING}\n{}", notes.join("\n")))), topics)
    }

    /// What stands in for the conversation while a small model takes in a fact or answers from one.
    pub(super) fn aside(&self) -> Option<Conversation> {
        let entries = self.transcript.entries();
        let start = entries.iter().rposition(Entry::is_prompt).filter(|_| self.remembering.aside)?;
        let system = Message::system(self.options.system_prompt.as_deref().unwrap_or(SMALL_ASIDE));
        let messages =
            [system].into_iter().chain(entries[start..].iter().cloned().map(Entry::into_message)).collect();
        Some(Conversation { messages, append_only: true, ..Conversation::default() })
    }

    pub(super) fn end_aside(&mut self) {
        // The model's last count was of the aside.
        if std::mem::take(&mut self.remembering.aside) {
            self.counted = None;
        }
    }

    /// After a turn. What was said in one that was cut short is dealt with after the next.
    pub(super) fn queue_memory_job(&mut self, model: &Arc<dyn ChatModel>) {
        let said = std::mem::take(&mut self.remembering.said).join("\n");
        let name = self.link.state().info.model.as_ref().map(|info| info.name.clone());
        let (Input::Chat(conversation), Some(name), true) = (self.request().input, name, self.saves()) else {
            return;
        };
        let (store, dream) = (self.options.memory.store.clone(), self.options.memory.dream);
        if let Err(error) = store.enqueue(&name, &said, conversation) {
            self.link.warn(format!("nothing can be remembered: {error}"));
        }
        self.remembering.model = Some(model.clone());
        let delay = match self.options.audience {
            Audience::Nobody => return,
            Audience::Program => PROGRAM_IDLE,
            Audience::Person { .. } => Duration::ZERO,
        };
        let (link, model) = (self.link.clone(), model.clone());
        while self.remembering.workers.try_join_next().is_some() {}
        self.remembering.workers.spawn(async move {
            tokio::time::sleep(delay).await;
            if !store.has_jobs() {
                return;
            }
            link.emit(Event::Memory(MemoryStatus::Working));
            let changes = match store.work(&*model, dream).await {
                Ok(log) => {
                    log.into_iter().filter(|entry| entry.changes > 0).map(|entry| entry.outcome).collect()
                }
                Err(error) => {
                    link.warn(format!("a memory job failed: {error}"));
                    Vec::new()
                }
            };
            link.emit(Event::Memory(MemoryStatus::Idle { changes }));
        });
    }

    /// At the end of the session.
    pub(super) async fn hand_over_memory_jobs(&mut self) {
        self.remembering.workers.shutdown().await;
        let MemoryOptions { store, dream, afterwards, .. } = self.options.memory.clone();
        if let Some((model, afterwards)) = self.remembering.model.take().zip(afterwards)
            && store.has_jobs()
        {
            let work = async move {
                if let Err(error) = store.work(&*model, dream).await {
                    tracing::warn!("a memory job failed: {error}");
                }
            };
            afterwards(work.boxed());
        }
    }
}
