//! The command line: Qwen Code's flags, and ours.

use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, ValueEnum};
use inboard_agent::settings::Policy;
use inboard_protocol::{ApprovalMode, Effort};
use uuid::Uuid;

use crate::commands::Command;
use crate::commands::serve::ApiArgs;
use crate::dual::DualArgs;
use crate::model::ModelArgs;

#[derive(Parser)]
#[command(name = "inboard", about, args_conflicts_with_subcommands = true, args_override_self = true)]
#[command(disable_help_subcommand = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Print the version
    #[arg(short, long, short_alias = 'V')]
    pub version: bool,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args, Clone)]
pub struct RunArgs {
    /// The prompt for one headless run. Piped input goes before it. With neither, the terminal interface opens
    #[arg(value_name = "PROMPT")]
    words: Vec<String>,
    /// The same, as a flag
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "words")]
    prompt: Option<String>,
    /// Open the terminal interface, and send this prompt first
    #[arg(short = 'i', long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["words", "prompt", "output_format", "input_format"])]
    pub prompt_interactive: Option<String>,
    /// How to print the run [default: text]
    #[arg(short, long, value_name = "FORMAT")]
    pub output_format: Option<OutputFormat>,
    /// With stream-json output, add each token as it comes
    #[arg(long)]
    pub include_partial_messages: bool,
    /// With stream-json, take prompts and control requests as JSON lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub input_format: InputFormat,
    /// End with an answer that fits this JSON Schema
    #[arg(long, value_name = "JSON|@FILE")]
    pub json_schema: Option<String>,
    /// Replace the built-in prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub system_prompt: Option<String>,
    /// Add to the built-in prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub append_system_prompt: Option<String>,
    /// How much the model thinks: minimal, low, medium, high, xhigh or max [default: medium]
    #[arg(long, value_name = "LEVEL")]
    pub effort: Option<Effort>,
    /// More MCP servers, as {"mcpServers": {...}}
    #[arg(long, value_name = "JSON|FILE")]
    pub mcp_config: Vec<String>,
    /// Start only these MCP servers
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub allowed_mcp_server_names: Vec<String>,
    /// Serve an editor over the Agent Client Protocol, on standard input and output
    #[arg(long, alias = "experimental-acp", conflicts_with_all = ["words", "prompt"])]
    pub acp: bool,
    /// Log each step on stderr, or in a file under the terminal interface
    #[arg(short, long)]
    pub debug: bool,
    /// Short for setting HTTP_PROXY and HTTPS_PROXY
    #[arg(long, value_name = "URL", value_parser = proxy)]
    pub proxy: Option<String>,
    #[command(flatten)]
    pub session: SessionArgs,
    #[command(flatten)]
    pub limits: LimitArgs,
    #[command(flatten)]
    pub policy: PolicyArgs,
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub dual: DualArgs,
    #[command(flatten)]
    pub api: ApiArgs,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Sessions")]
pub struct SessionArgs {
    /// Go on with this folder's latest session, if there is one
    #[arg(short = 'c', long = "continue", group = "earlier")]
    pub latest: bool,
    /// Go on with that session; with no ID, pick one
    #[arg(short, long, value_name = "ID", group = "earlier", num_args = 0..=1, default_missing_value = "")]
    pub resume: Option<String>,
    /// With --continue or --resume, keep the history under a new ID
    #[arg(long, requires = "earlier")]
    pub fork_session: bool,
    /// The ID for a new or forked session
    #[arg(long, value_name = "UUID")]
    pub session_id: Option<Uuid>,
    /// Keep no transcript
    #[arg(long, overrides_with = "chat_recording")]
    pub no_chat_recording: bool,
    /// Keep a transcript, whatever the settings say
    #[arg(long)]
    pub chat_recording: bool,
    /// Leave out context files, memory, hooks, MCP servers, skills and the settings' allow rules
    #[arg(long, visible_alias = "safe-mode")]
    pub bare: bool,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Limits for each prompt (-1 lifts one)")]
pub struct LimitArgs {
    /// Exit 53 after this many requests to the model
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = count)]
    pub max_session_turns: Option<Limit<u32>>,
    /// Exit 55 after this many tool calls
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = count)]
    pub max_tool_calls: Option<Limit<u32>>,
    /// Exit 55 after this long: 90, 30s, 5m or 1.5h
    #[arg(long, value_name = "TIME", allow_negative_numbers = true, value_parser = duration)]
    pub max_wall_time: Option<Limit<Duration>>,
}

/// `None` inside is no limit, whatever the settings say.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limit<T>(pub Option<T>);

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Permissions")]
pub struct PolicyArgs {
    /// What runs without asking: plan, default, auto-edit, auto or yolo [default: auto]
    #[arg(long, value_name = "MODE")]
    approval_mode: Option<ApprovalMode>,
    /// Short for --approval-mode yolo
    #[arg(short, long, conflicts_with = "approval_mode")]
    yolo: bool,
    /// Allow rules, such as 'Bash(git *),Edit'
    #[arg(long, value_name = "RULES")]
    allowed_tools: Vec<String>,
    /// Deny rules
    #[arg(long, value_name = "RULES")]
    exclude_tools: Vec<String>,
    /// Offer only these built-in tools
    #[arg(long, value_name = "NAMES")]
    core_tools: Vec<String>,
    /// More folders to treat as the workspace
    #[arg(long, visible_alias = "add-dir", value_name = "DIRS", value_delimiter = ',')]
    pub include_directories: Vec<PathBuf>,
    /// Trust this folder's settings for this run
    #[arg(long)]
    pub trust: bool,
    /// Files that no tool may write.
    #[arg(skip)]
    pub guarded: Vec<PathBuf>,
    /// One of them takes input.
    #[arg(skip)]
    pub steered: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OutputFormat {
    #[default]
    Text,
    Json,
    StreamJson,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum InputFormat {
    Text,
    StreamJson,
}

impl Cli {
    /// Also checks what the derived rules cannot express.
    pub fn read() -> Result<Self, clap::Error> {
        let cli = Self::try_parse_from(crate::qwen_flags::translate(Self::command(), std::env::args_os())?)?;
        let RunArgs { session, words, .. } = &cli.run;
        let conflict = |message: String| Err(Self::command().error(ErrorKind::ArgumentConflict, message));
        if session.session_id.is_some()
            && (session.latest || session.resume.is_some())
            && !session.fork_session
        {
            return conflict("--session-id names a new session; add --fork-session, or leave it out".into());
        }
        if let [word] = &words[..]
            && Self::command().find_subcommand(word).is_some()
        {
            return conflict(format!("put `{word}` before its flags, or give it as a prompt with -p"));
        }
        Ok(cli)
    }
}

impl RunArgs {
    /// Even an empty one.
    pub fn has_prompt(&self) -> bool {
        self.prompt.is_some() || !self.words.is_empty()
    }

    pub fn prompt(&self) -> Option<String> {
        Some(self.prompt.clone().unwrap_or_else(|| self.words.join(" ")))
            .filter(|text| !text.trim().is_empty())
    }
}

impl PolicyArgs {
    pub fn policy(&self) -> Policy {
        Policy {
            mode: if self.yolo { Some(ApprovalMode::Yolo) } else { self.approval_mode },
            allowed_tools: self.allowed_tools.clone(),
            exclude_tools: self.exclude_tools.clone(),
            core_tools: self.core_tools.clone(),
            include_directories: self.include_directories.clone(),
            guarded: self.guarded.clone(),
            steered: self.steered,
        }
    }
}

fn proxy(text: &str) -> Result<String, &'static str> {
    // An address that the HTTP client cannot use would be skipped in silence.
    let (scheme, host) = text.split_once("://").unwrap_or(("http", text));
    let usable =
        matches!(scheme, "http" | "https") && !host.is_empty() && !host.contains(char::is_whitespace);
    usable.then(|| text.to_owned()).ok_or("give an http or https address, such as http://proxy:3128")
}

fn count(text: &str) -> Result<Limit<u32>, std::num::ParseIntError> {
    Ok(Limit(if text == "-1" { None } else { Some(text.parse()?) }))
}

fn duration(text: &str) -> Result<Limit<Duration>, &'static str> {
    if text == "-1" {
        return Ok(Limit(None));
    }
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let seconds =
        units.iter().find_map(|(unit, size)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * size));
    let time =
        seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).filter(|time| !time.is_zero());
    time.map(|time| Limit(Some(time))).ok_or("give a time above zero, such as 90, 30s, 5m or 1.5h")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn times_take_qwen_codes_units() {
        for (text, seconds) in [("90", 90), ("30s", 30), ("5m", 300), ("1.5h", 5400)] {
            assert_eq!(duration(text), Ok(Limit(Some(Duration::from_secs(seconds)))));
        }
        assert!(["0", "-5", "5x", "NaN", "1e400", ""].iter().all(|text| duration(text).is_err()));
    }
}
