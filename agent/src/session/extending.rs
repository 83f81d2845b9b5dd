//! A session's use of MCP servers, skills, custom commands and kinds of sub-agent.

use std::path::Path;
use std::time::Duration;

use inboard_protocol::{McpServerStatus, SlashCommand};
use serde_json::{Value, json};

use super::turn::Turn;
use super::{Agent, Link, slash};
use crate::commands::Piece;
use crate::library::Library;
use crate::mcp::{self, Status};
use crate::skills::{self, Skill};
use crate::subagents;

/// How long the first prompt waits for servers, so that the model hears of their tools with it.
const MCP_HEAD_START: Duration = Duration::from_secs(3);

/// The built-in commands, and the user's, which replace those of the same name.
pub(super) fn slash_commands(library: &Library) -> Vec<SlashCommand> {
    let skills =
        library.skills.values().filter(|skill| skill.for_user).map(|skill| (&skill.name, &skill.description));
    let own = skills.chain(library.commands.iter().map(|(name, command)| (name, &command.description)));
    let mut all = slash::list();
    for (name, description) in own {
        all.retain(|command| command.name != *name);
        all.push(SlashCommand { name: name.clone(), description: description.clone() });
    }
    all
}

impl Link {
    /// Brings the session's description up to date with its servers.
    pub(super) fn show_mcp(&self) {
        let servers = self.mcp.report();
        let status = |status: &Status| match status {
            Status::Starting => "connecting",
            Status::Connected => "connected",
            Status::Failed(_) => "disconnected",
        };
        self.update_info(|info| {
            info.tools.retain(|name| !name.starts_with(mcp::PREFIX));
            info.tools.extend(servers.iter().flat_map(|server| &server.tools).map(|tool| tool.name.clone()));
            let each = servers
                .iter()
                .map(|it| McpServerStatus { name: it.name.clone(), status: status(&it.status).into() });
            info.mcp_servers = each.collect();
        });
    }

    pub(super) async fn follow_mcp(&self) {
        loop {
            self.mcp.mcp.changed().await;
            self.show_mcp();
            for server in self.mcp.report().iter().filter(|server| matches!(server.status, Status::Failed(_)))
            {
                self.warn(format!("the MCP server {} {}", server.name, server.summary()));
            }
        }
    }

    pub(super) fn add_mcp_servers(&self, servers: Value, filter: &mcp::McpConfig) {
        match mcp::parse(servers) {
            Ok(servers) => self.mcp.mcp.add(servers, filter),
            Err(error) => self.warn(format!("mcpServers: {error}")),
        }
        self.show_mcp();
    }
}

impl Agent {
    fn offers(&self, tool: &str) -> bool {
        self.tools.offered.names().iter().any(|name| name == tool) && self.options.permits(tool)
    }

    pub(super) async fn give_mcp_a_moment(&self, turn: &Turn) {
        let waiting =
            tokio::time::timeout_at((self.started + MCP_HEAD_START).into(), self.link.mcp.mcp.settled());
        if self.options.delegation.is_none() {
            turn.cancel.run_until_cancelled(waiting).await;
        }
        self.link.show_mcp();
    }

    fn models_skills(&self) -> impl Iterator<Item = &Skill> {
        let offered = self.offers(skills::TOOL);
        self.options.library.skills.values().filter(move |skill| offered && skill.for_model)
    }

    /// Topics for the model's news.
    pub(super) fn extension_topics(&self) -> [(&'static str, String); 3] {
        let list = |heading: &str, lines: Vec<String>| {
            if lines.is_empty() { String::new() } else { format!("# {heading}\n{}", lines.join("\n")) }
        };
        let skills = self.models_skills().filter(|skill| skill.paths.is_none()).map(Skill::listing);
        let roles =
            self.options.library.roles.values().filter(|role| role.from_file && self.offers(subagents::TOOL));
        let roles = roles.map(|role| format!("- {}: {}", role.name, role.description));
        let bridged = mcp::BRIDGE.iter().any(|tool| self.offers(tool));
        [
            ("skills", list("Skills", skills.collect())),
            ("agent types", list("More values for subagent_type", roles.collect())),
            ("MCP tools", if bridged { mcp::briefing(&self.link.mcp.report()) } else { String::new() }),
        ]
    }

    /// The skills that wait for a file such as this.
    pub(super) fn skills_for(&self, file: &Path) -> Vec<String> {
        let file = file.strip_prefix(&self.options.settings.cwd).unwrap_or(file);
        let woken = self
            .models_skills()
            .filter(|skill| skill.paths.as_ref().is_some_and(|globs| globs.is_match(file)));
        woken.map(|skill| format!("A skill applies to this file:\n{}", skill.listing())).collect()
    }

    /// The prompt that one of the user's commands or skills stands for, if `typed` names one.
    pub(super) async fn expand(&self, typed: &str, turn: &mut Turn) -> Result<Option<String>, String> {
        let Some((name, arguments)) = slash::split(typed) else { return Ok(None) };
        let library = &self.options.library;
        let Some(command) = library.commands.get(name) else {
            let skill = library.skills.get(name).filter(|skill| skill.for_user);
            return skill.map(|skill| skill.instructions(arguments)).transpose();
        };
        let mut prompt = String::new();
        let failed = |why| format!("/{name} was not sent. {why}");
        for piece in command.with_arguments(arguments, &self.options.settings.cwd).map_err(failed)? {
            prompt += &match piece {
                Piece::Text(text) => text,
                Piece::Shell(command) => {
                    let output = self.run_gated("run_shell_command", json!({"command": command}), turn).await;
                    self.fit_result(output.map_err(failed)?.text.trim_end())
                }
                // Prose has these too, such as git's `stash@{0}`.
                Piece::File(path) if !self.options.settings.absolute(path.as_ref()).exists() => {
                    self.link
                        .warn(format!("/{name}: there is no file {path}, so @{{{path}}} is sent as text"));
                    format!("@{{{path}}}")
                }
                Piece::File(path) => {
                    let path = self.options.settings.absolute(path.as_ref());
                    let (tool, key) =
                        if path.is_dir() { ("list_directory", "path") } else { ("read_file", "file_path") };
                    let output = self.run_gated(tool, json!({key: path.to_string_lossy()}), turn).await;
                    let text = output
                        .and_then(|output| if output.is_error { Err(output.text) } else { Ok(output.text) });
                    self.fit_result(&text.map_err(failed)?)
                }
            };
        }
        Ok(Some(prompt))
    }

    pub(super) async fn mcp_report(&self, turn: &Turn) -> String {
        turn.cancel.run_until_cancelled(self.link.mcp.mcp.settled()).await;
        self.link.show_mcp();
        let servers = self.link.mcp.report().into_iter().map(|server| {
            let tools: String = server.tools.iter().map(|tool| format!("\n  - `{}`", tool.name)).collect();
            format!("`{}`: {}{tools}", server.name, server.summary())
        });
        slash::bullets(servers, "There are no MCP servers. `inboard mcp add` adds one.")
    }

    pub(super) fn skills_report(&self) -> String {
        let skills = self.options.library.skills.values();
        let lines = skills
            .map(|skill| format!("`{}`: {} (`{}`)", skill.name, skill.description, skill.file.display()));
        slash::bullets(lines, "There are no skills.")
    }

    pub(super) fn agents_report(&self) -> String {
        slash::bullets(
            self.options.library.roles.values().map(|role| format!("`{}`: {}", role.name, role.description)),
            "",
        )
    }
}
