//! What the slash commands say, in Markdown that also reads well as it is.

use std::path::PathBuf;

use inboard_permissions::Gate;
use inboard_protocol::{
    ContextUsage, MenuChoice, ModelInfo, PastEntry, SessionInfo, SlashCommand, Stats, TaskInfo, ToolSpec,
};

use crate::settings::Settings;
use crate::transcript::Transcript;

pub fn bullets(items: impl IntoIterator<Item = String>, if_none: &str) -> String {
    let lines: Vec<_> = items.into_iter().map(|item| format!("- {item}")).collect();
    if lines.is_empty() { if_none.into() } else { lines.join("\n") }
}

/// With a fence that nothing in the text can close.
pub fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}

pub fn help(commands: &[SlashCommand]) -> String {
    bullets(commands.iter().map(|command| format!("`/{}`: {}", command.name, command.description)), "")
}

pub fn menu(title: &str, choices: &[MenuChoice]) -> String {
    let line = |MenuChoice { label, detail, command }: &MenuChoice| {
        let label = if command.ends_with(label) { "" } else { label };
        let parts = [&format!("`{command}`"), detail, label];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("  ")
    };
    format!("{title}:\n\n{}", bullets(choices.iter().map(line), ""))
}

pub fn model(model: &ModelInfo) -> String {
    format!("{} on {}, with a context of {} tokens", model.name, model.device, model.context_tokens)
}

pub fn status(info: &SessionInfo, settings: &Settings, transcript: &Transcript) -> String {
    let mut lines = vec![
        format!("Inboard {}", env!("CARGO_PKG_VERSION")),
        format!("Session: {}", info.session_id),
        format!(
            "Folder: `{}`, {}",
            info.cwd.display(),
            if settings.trusted { "trusted" } else { "not trusted" }
        ),
        format!("Model: {}", info.model.as_ref().map_or_else(|| "not loaded yet".into(), model)),
        format!("Approval mode: {}", info.mode),
        format!("Reasoning effort: {}", info.effort),
    ];
    lines.extend(settings.layers().iter().map(|layer| format!("Settings: `{}`", layer.path.display())));
    let saved = transcript.path().filter(|path| path.exists());
    lines.extend(saved.map(|path| format!("Transcript: `{}`", path.display())));
    bullets(lines, "")
}

pub fn context(usage: &ContextUsage, files: &[PathBuf]) -> String {
    let about = if usage.estimated { "About " } else { "" };
    let share = (100 * usage.total).checked_div(usage.window);
    let window = share.map(|share| format!(" of {} ({share}%)", usage.window)).unwrap_or_default();
    let parts = [
        ("System prompt", usage.system_prompt),
        ("Tools", usage.tools),
        ("Folder facts and context files", usage.project),
        ("Messages", usage.messages),
    ];
    let parts = parts.into_iter().map(|(name, tokens)| format!("{name}: about {tokens}"));
    let files = files.iter().map(|path| format!("Context file: `{}`", path.display()));
    format!("{about}{} tokens{window} are in use.\n\n{}", usage.total, bullets(parts.chain(files), ""))
}

pub fn stats(stats: &Stats) -> String {
    if stats.sources.is_empty() {
        return "The model has not been asked anything yet.".into();
    }
    let mut report = String::from(
        "| Source | Requests | Read | Cached | Written | Prefill s | Decode s |\n|---|--:|--:|--:|--:|--:|--:|\n",
    );
    for (name, source) in &stats.sources {
        let (usage, timings) = (source.usage, source.timings);
        report += &format!(
            "| {name} | {} | {} | {} | {} | {:.1} | {:.1} |\n",
            source.requests,
            usage.prompt_tokens.saturating_sub(usage.cached_tokens),
            usage.cached_tokens,
            usage.completion_tokens,
            timings.prefill_ms / 1e3,
            timings.decode_ms / 1e3,
        );
    }
    if !stats.tools.is_empty() {
        report += "\n| Tool | Succeeded | Failed | Seconds |\n|---|--:|--:|--:|\n";
    }
    for (name, tool) in &stats.tools {
        report += &format!(
            "| {name} | {} | {} | {:.1} |\n",
            tool.succeeded,
            tool.failed,
            tool.duration_ms as f64 / 1e3
        );
    }
    report + &format!("\nLines: {} added, {} removed.", stats.lines_added, stats.lines_removed)
}

pub fn tools(specs: &[ToolSpec]) -> String {
    let first_sentence =
        |text: &str| text.split_inclusive(". ").next().unwrap_or_default().trim_end().to_owned();
    let lines = specs.iter().map(|spec| format!("`{}`: {}", spec.name, first_sentence(&spec.description)));
    bullets(lines, "The model has no tools.")
}

pub fn permissions(gate: &Gate) -> String {
    let rules = gate.rules().into_iter().map(|rule| rule.to_string());
    format!("The approval mode is {}.\n\n{}", gate.mode(), bullets(rules, "There are no rules."))
}

pub fn tasks(tasks: &[TaskInfo]) -> String {
    let line = |TaskInfo { id, command, log, outcome }: &TaskInfo| {
        format!("{id}: `{command}`: {} (log: `{}`)", outcome.as_deref().unwrap_or("running"), log.display())
    };
    bullets(tasks.iter().map(line), "There are no background commands.")
}

pub fn conversation(entries: &[PastEntry]) -> String {
    let mut parts = Vec::new();
    for entry in entries {
        match entry {
            PastEntry::Prompt(text) => parts.push(format!("## User\n\n{text}\n\n## Inboard")),
            PastEntry::Reply(reply) => {
                parts.extend(Some(reply.content.clone()).filter(|text| !text.is_empty()));
                for call in &reply.tool_calls {
                    parts.push(format!(
                        "`{}`\n\n{}",
                        call.name,
                        fenced("json", &format!("{:#}", call.arguments))
                    ));
                }
            }
            PastEntry::ToolResult { text, .. } => parts.push(fenced("", text)),
        }
    }
    parts.join("\n\n") + "\n"
}
