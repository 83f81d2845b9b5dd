//! The slash commands that need no screen.

mod memory;
mod reports;
mod rewind;

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use inboard_protocol::{ApprovalMode, Effort, Event, MenuChoice, SlashCommand};
use serde_json::json;
use uuid::Uuid;

pub(super) use self::reports::bullets;
use super::turn::Turn;
use super::{Agent, Link};

const COMMANDS: &[(&str, &str)] = &[
    ("agents", "List the kinds of sub-agent"),
    ("approval-mode", "Show or set what runs without asking"),
    ("clear", "Start a new conversation"),
    ("compress", "Replace the conversation with a summary"),
    ("context", "Show what fills the context"),
    ("diff", "Show the uncommitted changes"),
    ("effort", "Show or set how much the model thinks"),
    ("export", "Save the conversation as Markdown or JSON"),
    ("forget", "Remove a note from memory"),
    ("help", "List the commands"),
    ("init", "Write instructions for this project"),
    ("mcp", "List the MCP servers and their tools"),
    ("memory", "List the notes in memory"),
    ("model", "Show the model, or change it on a remote server"),
    ("permissions", "List the permission rules and where they come from"),
    ("plan", "Enter or leave plan mode, or plan a task"),
    ("remember", "Save a note to memory"),
    ("resume", "Go back to an earlier conversation"),
    ("rewind", "Take the files and the conversation back to an earlier prompt"),
    ("skills", "List the skills, or use one"),
    ("stats", "Show where tokens and time went"),
    ("status", "Show the session, model and settings in use"),
    ("tasks", "List background commands, or `stop` one"),
    ("tools", "List the model's tools"),
];
const LISTED_SESSIONS: usize = 30;

const INIT: &str = "Study this project: its README, its build files and a few of its sources. Then write the \
    instructions that a coding agent needs here: what the project is, how to build, test and lint it, its layout, \
    and the conventions that the code does not make obvious. Keep to 60 lines, and state only what you have seen. \
    Improve QWEN.md or AGENTS.md if one exists; otherwise create AGENTS.md.";

pub(super) enum Outcome {
    Done(String),
    /// The model is to be given this.
    Prompt(String),
}

pub(super) fn list() -> Vec<SlashCommand> {
    COMMANDS
        .iter()
        .map(|&(name, description)| SlashCommand { name: name.into(), description: description.into() })
        .collect()
}

/// The word after a leading slash, and the rest.
pub(super) fn split(text: &str) -> Option<(&str, &str)> {
    let text = text.trim().strip_prefix('/')?;
    let (word, argument) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    Some((word, argument.trim()))
}

/// The command's own name, and its argument. Any other text is a prompt: it may start with a path,
/// or be a piped file whose first line only looks like a command.
fn parse(text: &str) -> Option<(&'static str, &str)> {
    let (word, argument) = split(text)?;
    let &(name, _) = COMMANDS.iter().find(|(name, _)| *name == SlashCommand::meant_by(word))?;
    (!text.contains('\n') || matches!(name, "plan" | "init")).then_some((name, argument))
}

pub(super) fn is_command(text: &str, link: &Link) -> bool {
    let listed = |(word, _)| link.state().info.slash_commands.iter().any(|command| command.name == word);
    parse(text).is_some() || split(text).is_some_and(listed)
}

fn choices<T: ToString + PartialEq>(
    command: &str,
    all: impl IntoIterator<Item = T>,
    current: T,
) -> Vec<MenuChoice> {
    let choice = |value: T| MenuChoice {
        command: format!("/{command} {}", value.to_string()),
        label: value.to_string(),
        detail: if value == current { "current" } else { "" }.into(),
    };
    all.into_iter().map(choice).collect()
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

impl Agent {
    pub(super) async fn slash(&mut self, typed: &str, turn: &mut Turn) -> Result<Outcome, String> {
        // A sub-agent's prompt comes from the model, and commands are the user's.
        if self.options.delegation.is_some() {
            return Ok(Outcome::Prompt(typed.to_owned()));
        } else if let Some(prompt) = self.expand(typed, turn).await? {
            return Ok(Outcome::Prompt(prompt));
        }
        let Some((name, argument)) = parse(typed) else {
            let lone_word = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_:".contains(c));
            let word = typed.trim();
            if word.strip_prefix('/').is_some_and(lone_word) && !Path::new(word).exists() {
                return Err(format!("there is no command {word}; /help lists them"));
            }
            return Ok(Outcome::Prompt(typed.to_owned()));
        };
        let report = match (name, argument) {
            ("init", _) => return Ok(Outcome::Prompt(format!("{INIT} {argument}").trim_end().to_owned())),
            ("approval-mode", "") => {
                return Ok(self.menu("Approval mode", choices(name, ApprovalMode::ALL, self.link.mode())));
            }
            ("effort", "") => {
                let current = self.link.state().info.effort;
                return Ok(self.menu("Reasoning effort", choices(name, Effort::ALL, current)));
            }
            ("rewind", _) => return self.rewind(argument).await,
            ("forget", "") => return self.forget_menu(),
            ("forget", query) => self.forget(query)?,
            ("remember", fact) => self.remember(fact)?,
            ("memory", _) => self.memory_report(),
            ("compress", focus) => self.compress(focus, turn).await?,
            ("resume", "") => return self.sessions_menu(),
            ("approval-mode", mode) => self.change_mode(mode.parse().map_err(text)?),
            ("plan", "" | "exit") if self.link.mode() == ApprovalMode::Plan => {
                let before = self.link.state().mode_before_plan;
                self.change_mode(before)
            }
            ("plan", "exit") => "Plan mode is already off.".into(),
            ("plan", "") => self.change_mode(ApprovalMode::Plan),
            ("plan", task) => {
                self.link.set_mode(ApprovalMode::Plan);
                return Ok(Outcome::Prompt(task.to_owned()));
            }
            ("effort", level) => {
                let effort = level.parse().map_err(text)?;
                self.link.update_info(|info| info.effort = effort);
                format!("Reasoning effort is now {effort}.")
            }
            ("clear", _) => {
                self.switch_to(self.options.store.create(Uuid::new_v4()).map_err(text)?).await;
                "Started a new conversation.".into()
            }
            ("resume", id) => {
                if id != self.transcript.id().to_string() {
                    self.switch_to(self.options.store.resume(id).map_err(text)?).await;
                }
                format!("Resumed {id}.")
            }
            ("model", name) => self.model_report(name, turn).await?,
            ("diff", _) => self.diff(turn).await?,
            ("export", target) => self.export(target)?,
            ("tasks", _) => {
                if let Some(id) = argument.strip_prefix("stop").map(str::trim) {
                    self.tools.shell.stop(id).await.ok_or_else(|| format!("there is no task `{id}`"))?;
                }
                reports::tasks(&self.tools.shell.tasks())
            }
            ("context", _) => {
                self.read_context_files().map_err(text)?;
                self.measure_context();
                reports::context(&self.link.status().context, &self.context_files.paths)
            }
            ("permissions", _) => reports::permissions(&self.options.gate),
            ("stats", _) => reports::stats(&self.link.status().stats),
            ("status", _) => {
                reports::status(&self.link.status().info, &self.options.settings, &self.transcript)
            }
            ("agents", _) => self.agents_report(),
            ("mcp", _) => self.mcp_report(turn).await,
            ("skills", "") => self.skills_report(),
            ("skills", name) => {
                let prompt = self.expand(&format!("/{name}"), turn).await?;
                return prompt.map(Outcome::Prompt).ok_or_else(|| format!("there is no skill {name}"));
            }
            ("tools", _) => reports::tools(&self.tools.offered.specs()),
            _ => reports::help(&self.link.status().info.slash_commands),
        };
        self.link.emit(Event::Report(report.clone()));
        Ok(Outcome::Done(report))
    }

    fn menu(&self, title: &str, choices: Vec<MenuChoice>) -> Outcome {
        let report = reports::menu(title, &choices);
        self.link.emit(Event::Menu { title: title.into(), choices });
        Outcome::Done(report)
    }

    fn change_mode(&self, mode: ApprovalMode) -> String {
        self.link.set_mode(mode);
        format!("The approval mode is now {}.", self.link.mode())
    }

    fn sessions_menu(&self) -> Result<Outcome, String> {
        let store = &self.options.store;
        let others = store.list().into_iter().filter(|session| session.id != self.transcript.id());
        let choices: Vec<_> = others
            .filter_map(|session| {
                let modified = jiff::ZonedDateTime::try_from(session.modified).ok()?;
                Some(MenuChoice {
                    label: store.title(session.id)?,
                    detail: modified.strftime("%F %H:%M").to_string(),
                    command: format!("/resume {}", session.id),
                })
            })
            .take(LISTED_SESSIONS)
            .collect();
        if choices.is_empty() {
            return Err("this folder has no earlier conversation".into());
        }
        Ok(self.menu("Resume a conversation", choices))
    }

    async fn model_report(&self, name: &str, turn: &Turn) -> Result<String, String> {
        if !name.is_empty() {
            self.link.set_model(name).map_err(text)?;
        }
        let ready = turn.cancel.run_until_cancelled(self.link.model()).await.ok_or("cancelled")?;
        Ok(reports::model(&ready.map_err(text)?.1))
    }

    /// Through the gate and its sandbox, because a repository's configuration can make git run programs.
    async fn diff(&self, turn: &Turn) -> Result<String, String> {
        let run = async |command: &str| {
            self.run_quietly("run_shell_command", json!({"command": command}), turn).await
        };
        let status = run("git status --short --branch").await.map_err(|error| {
            if error.contains("not a git repository") {
                "this folder is not in a git repository".into()
            } else {
                error
            }
        })?;
        if status.lines().count() <= 1 {
            return Ok("Nothing has changed since the last commit.".into());
        }
        let mut report = reports::fenced("", &status);
        if let Ok(diff) = run("git diff --no-ext-diff --no-color HEAD").await
            && diff.starts_with("diff ")
        {
            report = format!("{report}\n\n{}", reports::fenced("diff", &diff));
        }
        Ok(report)
    }

    /// `target` is a file, or a format for a file named after the session.
    fn export(&self, target: &str) -> Result<String, String> {
        let name = match target {
            "" | "md" => format!("inboard-{}.md", self.transcript.id()),
            "json" | "jsonl" => format!("inboard-{}.{target}", self.transcript.id()),
            "html" => return Err("the formats are md, json and jsonl".into()),
            file => file.to_owned(),
        };
        let path = self.options.settings.absolute(Path::new(&name));
        let content = match path.extension().and_then(|extension| extension.to_str()) {
            Some("json") => format!("{:#}\n", json!(self.transcript.entries())),
            Some("jsonl") => {
                self.transcript.entries().iter().map(|entry| format!("{}\n", json!(entry))).collect()
            }
            _ => reports::conversation(&self.transcript.past()),
        };
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        let written = file.and_then(|mut file| file.write_all(content.as_bytes()));
        written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        Ok(format!("Saved the conversation to `{}`.", path.display()))
    }
}
