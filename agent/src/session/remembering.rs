//! A session's use of memory: recall before a prompt, and a job after the turn.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use inboard_permissions::{Action, Gate};
use inboard_protocol::{ChatModel, Conversation, Event, Input, MemoryStatus, Message, ModelInfo, Stats};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::task::AbortOnDropHandle;

use super::{Agent, Audience};
use crate::folders::sha256;
use crate::memory::{Memory, Pending, Reading, Turn};
use crate::prompt::reminder;
use crate::settings::{Settings, SettingsError};
use crate::transcript::Entry;

const AUTOMATIC: &str = "What the user tells you to remember, and other lasting facts, are saved for you after \
    your reply. Do not write them to files.";
const INDEX_HEADING: &str = "Notes from earlier conversations, which may be out of date:";
const SMALL_ASIDE: &str =
    "You are a helpful assistant. You remember what the user tells you. Answer in one short sentence.";
/// A program often sends its next prompt at once, and a remote server cannot put that first.
const PROGRAM_IDLE: Duration = Duration::from_secs(5);
/// Calls that end sooner leave the model too little time for a job.
const LONG_CALLS: Duration = Duration::from_secs(1);
const UNSAVED_FACTS: usize = 5;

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
    /// False if the process ends with its command, and so drops what is given to `afterwards`.
    pub stays_behind: bool,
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
            stays_behind: true,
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
    saving_plain_facts: Option<JoinHandle<()>>,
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

    fn model_info(&self) -> Option<ModelInfo> {
        self.link.state().info.model.clone()
    }

    fn pending_jobs(&self) -> Pending {
        self.model_info().map(|info| self.options.memory.store.pending(&info)).unwrap_or_default()
    }

    /// Nothing of this run will be left to do a job afterwards.
    fn leaves_jobs(&self) -> bool {
        self.saves() && !self.options.attended() && !self.options.memory.stays_behind
    }

    /// Looks for notes that were edited by hand, on a thread that neither a turn nor the exit waits for.
    pub(super) fn refresh_notes(&self) {
        if self.recalls() {
            let store = self.options.memory.store.clone();
            let _ = std::thread::Builder::new().spawn(move || store.refresh_older_notes());
        }
    }

    /// Once the prompt is in. Other runs' jobs give way for as long as the file is open.
    pub(super) fn begin_remembered_turn(&mut self, model: &Arc<dyn ChatModel>) -> Option<File> {
        let (store, info) = (self.options.memory.store.clone(), self.model_info().filter(|_| self.saves())?);
        self.remembering.model = Some(model.clone());
        let mark = store.mark_turn(&info);
        if self.leaves_jobs() {
            self.remembering.saving_plain_facts = Some(tokio::task::spawn_blocking(move || {
                if let Err(error) = store.save_plain_facts(&info) {
                    tracing::warn!("a memory job failed: {error}");
                }
            }));
        }
        mark
    }

    /// While tools run the model is idle, which is the only chance that such a run can give to earlier jobs.
    pub(super) fn work_during_calls(&self) -> Option<AbortOnDropHandle<()>> {
        let model = self.remembering.model.clone().filter(|_| self.leaves_jobs())?;
        let MemoryOptions { store, dream, .. } = self.options.memory.clone();
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(LONG_CALLS).await;
            work_quietly(&store, &*model, dream).await;
        })))
    }

    pub(super) fn memory_advice(&self) -> Option<String> {
        (self.saves() && !self.tools.small).then(|| AUTOMATIC.to_owned())
    }

    /// For the start of a conversation, where it then stays as it is.
    pub(super) fn memory_index(&self) -> Option<String> {
        // A small model takes in only what stands next to the question.
        if !self.recalls() || self.tools.small {
            return None;
        }
        let index = self.options.memory.store.index(&self.pending_jobs());
        (!index.is_empty()).then(|| format!("{INDEX_HEADING}\n{}", index.join("\n")))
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
        let store = &self.options.memory.store;
        let pending = self.pending_jobs();
        if self.tools.small {
            let Reading { note, needs_no_tools } = store.read_for_small_model(said, &pending);
            self.remembering.aside = needs_no_tools && said == typed && self.options.output_schema.is_none();
            return (
                note.map(|note| format!("Earlier I told you: \"{note}\"\n\n")).unwrap_or_default(),
                Vec::new(),
            );
        }
        let opening = self.transcript.opening().map_or("", |opening| &opening.context);
        let entries = self.transcript.entries();
        let is_in_sight = |fact: &str| {
            entries
                .iter()
                .any(|entry| matches!(entry, Entry::Prompt { content, .. } if content.contains(fact)))
        };
        let unsaved = pending.facts().into_iter().rev().take(UNSAVED_FACTS).filter(|fact| !is_in_sight(fact));
        let unsaved = unsaved.map(|fact| format!("- {fact}"));
        let (notes, topics): (Vec<String>, Vec<String>) =
            (store.recall(said, &pending).into_iter().chain(unsaved))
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
        let (Input::Chat(conversation), Some(info), true) =
            (self.request().input, self.model_info(), self.saves())
        else {
            return;
        };
        let (store, dream) = (self.options.memory.store.clone(), self.options.memory.dream);
        let scripted = !matches!(self.options.audience, Audience::Person { .. });
        let mut prompts = self.transcript.entries().iter().rev().filter_map(|entry| match entry {
            Entry::Prompt { content, typed } => Some(typed.as_ref().unwrap_or(content)),
            _ => None,
        });
        let said_before = prompts.nth(1).cloned().unwrap_or_default();
        if let Err(error) = store.enqueue(&info, Turn { said, said_before, conversation, scripted }) {
            self.link.warn(format!("nothing can be remembered: {error}"));
        }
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
        if let Some(saving) = self.remembering.saving_plain_facts.take() {
            saving.await.ok();
        }
        let MemoryOptions { store, dream, afterwards, .. } = self.options.memory.clone();
        if let Some(((model, info), afterwards)) =
            self.remembering.model.take().zip(self.model_info()).zip(afterwards)
            && store.has_jobs()
        {
            let work = async move {
                store.await_lull(&info).await;
                work_quietly(&store, &*model, dream).await;
            };
            afterwards(work.boxed());
        }
    }
}

async fn work_quietly(store: &Memory, model: &dyn ChatModel, dream: bool) {
    if let Err(error) = store.work(model, dream).await {
        tracing::warn!("a memory job failed: {error}");
    }
}
