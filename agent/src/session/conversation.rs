//! What the model reads. The start is fixed for each conversation and whatever changes is
//! appended, so that every prompt extends the one before.

use std::path::Path;

use inboard_protocol::{
    ChatRequest, ContextUsage, Conversation, Effort, Event, Input, Message, Thinking, TurnError,
};
use serde_json::json;

use super::Agent;
use super::turn::Turn;
use crate::prompt::{self, ContextFiles};
use crate::transcript::{Entry, Opening, Record};

const BYTES_PER_TOKEN: u64 = 4;
const MAX_ATTACHMENTS: usize = 20;
/// A small model that has not finished by then is repeating itself.
const SMALL_MODEL_MAX_TOKENS: u32 = 1024;

fn thinking_budget(effort: Effort) -> u32 {
    match effort {
        Effort::Minimal => 512,
        Effort::Low => 2048,
        Effort::Medium => 8192,
        Effort::High => 16_384,
        Effort::Xhigh => 32_768,
        Effort::Max => 65_536,
    }
}

/// Closes the thinking block at once, which leaves the cached prefix as it is.
pub(super) fn skip_thinking(request: &mut ChatRequest) {
    if let Input::Chat(conversation) = &mut request.input {
        conversation.thinking.budget = Some(0);
    }
}

impl Agent {
    fn fixed_prompt(&self) -> &str {
        self.options.system_prompt.as_deref().unwrap_or(prompt::fixed(self.tools.small))
    }

    pub(super) fn window(&self) -> u32 {
        self.link.state().info.model.as_ref().map_or(u32::MAX, |model| model.context_tokens)
    }

    /// The conversation without its entries.
    pub(super) fn frame(&self) -> Conversation {
        let opening = self.transcript.opening();
        let system = [self.fixed_prompt()].into_iter().chain(self.options.append_system_prompt.as_deref());
        let system = system.chain(opening.into_iter().flat_map(Opening::parts));
        let system = system.filter(|text| !text.is_empty()).map(Message::system);
        let effort = self.link.state().info.effort;
        let thinking = Thinking {
            enabled: None,
            effort: opening.map(|opening| opening.effort),
            budget: Some(thinking_budget(effort).min(self.window() / 2)),
        };
        Conversation {
            messages: system.collect(),
            tools: self.tools.offered.specs(),
            thinking,
            append_only: true,
            ..Conversation::default()
        }
    }

    /// The conversation so far. A side request adds its own message to this, and so hits the cache.
    pub(super) fn request(&self) -> ChatRequest {
        let conversation = self.aside().unwrap_or_else(|| {
            let mut conversation = self.frame();
            conversation.messages.extend(self.transcript.messages());
            conversation
        });
        ChatRequest {
            input: Input::Chat(conversation),
            sampling: self.options.sampling.clone(),
            max_tokens: self.options.max_tokens.or(self.tools.small.then_some(SMALL_MODEL_MAX_TOKENS)),
            ..ChatRequest::default()
        }
    }

    pub(super) fn read_context_files(&mut self) -> Result<(), TurnError> {
        // As many bytes as the context has tokens make about a quarter of it.
        let room = self.window() as usize;
        let files =
            ContextFiles::load(&self.options.settings, &self.options.gate.read_filter("read_file"), room);
        self.context_files = files.map_err(|error| TurnError::Failed(error.to_string()))?;
        self.context_files.warnings.iter().for_each(|warning| self.link.warn(warning.clone()));
        Ok(())
    }

    /// What the model should know and has not been told, slowest to change first.
    fn news(&mut self) -> Vec<String> {
        let mut topics = vec![("instructions", self.context_files.text.clone())];
        topics.extend(self.extension_topics());
        if !self.tools.small {
            // A sub-agent's role says what it may do, and it has no plan to put to the user.
            if self.options.delegation.is_none() {
                topics.push(("mode", prompt::mode(self.link.mode(), self.options.attended()).to_owned()));
            }
            topics.push(("date", prompt::date()));
        }
        let effort = self.link.state().info.effort;
        if self
            .transcript
            .opening()
            .is_some_and(|opening| opening.effort != effort || self.transcript.told("effort").is_some())
        {
            topics.push(("effort", format!("Reasoning effort is now {effort}.")));
        }
        let mut news = Vec::new();
        for (topic, text) in topics {
            if self.transcript.told(topic).unwrap_or_default() != text {
                news.push(if text.is_empty() {
                    format!("The earlier {topic} no longer apply.")
                } else {
                    text.clone()
                });
                self.record(Record::Told { topic: topic.into(), text });
            }
        }
        news
    }

    pub(super) fn tell_news(&mut self) {
        let mut news = self.news();
        if self.transcript.opening().is_none() {
            news.extend(self.memory_advice());
            // These differ from run to run, so they come after all that can be read once.
            let folder = (!self.tools.small).then(|| prompt::folder(&self.options.settings.cwd));
            let own: Vec<_> = folder.into_iter().chain(self.memory_index()).collect();
            let effort = self.link.state().info.effort;
            self.record(Record::Opening(Opening::new(&news, &own, effort)));
        } else if !news.is_empty() {
            self.note(&news.join("\n\n"));
        }
    }

    /// `text` is what `typed` stands for, which differs for a command such as `/init`.
    pub(super) async fn add_prompt(&mut self, typed: String, text: String, turn: &Turn) {
        self.tell_news();
        let attachments = self.attachments(&typed, turn).await;
        let (recalled, topics) = self.hear_user(&typed);
        let content = recalled + &text + &self.fit_result(&attachments);
        let typed = Some(typed).filter(|typed| *typed != content);
        self.record(Record::Entry(Entry::Prompt { content, typed }));
        // After the prompt, so that rewinding takes these back with it.
        topics.into_iter().for_each(|topic| self.record(Record::Told { topic, text: String::new() }));
        self.place_file_changes();
    }

    /// Takes in what has happened since the last request.
    pub(super) async fn catch_up(&mut self, turn: &Turn) {
        self.tell_news();
        let steering = std::mem::take(&mut self.link.state().steering);
        for text in steering {
            match self.hook_prompt(&text, text.clone(), turn).await {
                Ok(hooked) => {
                    self.link.emit(Event::Steered(text.clone()));
                    self.add_prompt(text, hooked, turn).await;
                }
                Err(error) => self.link.warn(format!("a message was not sent: {error}")),
            }
        }
    }

    /// The files and folders that a prompt names with `@path`.
    async fn attachments(&self, text: &str, turn: &Turn) -> String {
        let mut attached = String::new();
        // A sub-agent's prompt is the model's, which must not read past hooks or the sub-agent's tool list.
        if self.options.delegation.is_some() {
            return attached;
        }
        let mut seen = Vec::new();
        for name in prompt::mentions(text) {
            let path = self.options.settings.absolute(Path::new(&name));
            if seen.len() == MAX_ATTACHMENTS || seen.contains(&path) || !path.exists() {
                continue;
            }
            let (tool, parameter) =
                if path.is_dir() { ("list_directory", "path") } else { ("read_file", "file_path") };
            match self.run_quietly(tool, json!({parameter: path.to_string_lossy()}), turn).await {
                Ok(content) => attached += &format!("\n\n<file path={name:?}>\n{content}\n</file>"),
                Err(why) => self.link.warn(format!("@{name} is not attached: {why}")),
            }
            seen.push(path);
        }
        attached
    }

    /// Each rule that waits for a matching file is sent once in a conversation.
    pub(super) fn new_rules_for(&mut self, file: &Path) -> Vec<String> {
        let mut rules: Vec<_> = self.context_files.rules_for(file).map(str::to_owned).collect();
        rules.extend(self.skills_for(file));
        rules.retain(|rule| {
            let topic = format!("rule {}", crate::folders::sha256(rule.as_bytes()));
            let new = self.transcript.told(&topic).is_none();
            if new {
                self.record(Record::Told { topic, text: String::new() });
            }
            new
        });
        rules
    }

    pub(super) fn measure_context(&self) {
        let bytes = |entries: &[Entry]| entries.iter().map(Entry::text_bytes).sum::<usize>() as u64;
        let entries = self.transcript.entries();
        let system_prompt =
            self.fixed_prompt().len() + self.options.append_system_prompt.as_ref().map_or(0, String::len);
        let project = self.transcript.opening().map_or(&self.context_files.text, |opening| &opening.context);
        let tools = json!(self.tools.offered.specs()).to_string();
        let parts = [system_prompt as u64, tools.len() as u64, project.len() as u64, bytes(entries)];
        let all_bytes = parts.iter().sum::<u64>().max(1);
        let total = match self.counted {
            Some((tokens, covered)) => {
                tokens + bytes(entries.get(covered..).unwrap_or_default()) / BYTES_PER_TOKEN
            }
            None => all_bytes / BYTES_PER_TOKEN,
        };
        let [system_prompt, tools, project, messages] =
            parts.map(|part| part.saturating_mul(total) / all_bytes);
        let estimated = self.counted.is_none();
        self.link.state().context =
            ContextUsage { total, window: 0, estimated, system_prompt, tools, project, messages };
    }
}
