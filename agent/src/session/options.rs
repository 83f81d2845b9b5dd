//! What a session is started with.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use inboard_permissions::{Gate, Rule};
use inboard_protocol::{ApprovalMode, ChatError, ChatModel, Effort, Sampling, Stats};
use serde::Deserialize;

use super::{MemoryOptions, OutputSchema};
use crate::hooks::Hooks;
use crate::library::Library;
use crate::mcp::{Mcp, McpConfig, Visible};
use crate::rewind::{Reach, Recorder};
use crate::settings::{Policy, Settings, SettingsError};
use crate::subagents::Delegation;
use crate::tools::{Tool, ToolSettings};
use crate::transcript::Store;

const DEFAULT_COMPACT_THRESHOLD: f64 = 0.85;

/// Gives the run's model, or another by name. It is not called until a model is needed.
pub type OpenModel = Arc<dyn Fn(Option<&str>) -> Result<Arc<dyn ChatModel>, ChatError> + Send + Sync>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// Nothing can be asked, and commands run on pipes.
    Nobody,
    /// A program answers requests.
    Program,
    /// A person at a terminal of this size, who can also type into commands.
    Person { columns: u16, rows: u16 },
}

/// For each prompt.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    pub requests: Option<u32>,
    pub tool_calls: Option<u32>,
    pub time: Option<Duration>,
}

#[derive(Clone)]
pub struct SessionOptions {
    pub model: OpenModel,
    pub gate: Arc<Gate>,
    pub settings: Arc<Settings>,
    pub store: Store,
    pub audience: Audience,
    /// Whose tokens these are in the statistics.
    pub source: String,
    /// Otherwise a small model starts in `default` mode.
    pub mode_chosen: bool,
    pub effort: Effort,
    pub sampling: Sampling,
    pub max_tokens: Option<u32>,
    pub limits: Limits,
    /// In place of the fixed prompt.
    pub system_prompt: Option<String>,
    pub append_system_prompt: Option<String>,
    pub output_schema: Option<OutputSchema>,
    /// A built-in tool is offered only if each of these lists names it.
    pub core_tools: Vec<Vec<Rule>>,
    pub opt_in_tools: Vec<&'static str>,
    pub extra_tools: Vec<Arc<dyn Tool>>,
    pub tool_settings: ToolSettings,
    /// Whether commands get a terminal when a person is there.
    pub interactive_shell: bool,
    /// All that commands inherit.
    pub environment: Vec<(OsString, OsString)>,
    pub memory: MemoryOptions,
    /// The share of the context at which room is made.
    pub compact_threshold: f64,
    pub mcp: McpConfig,
    pub(crate) hooks: Arc<Hooks>,
    pub(crate) library: Arc<Library>,
    pub(crate) delegation: Option<Delegation>,
    pub(super) parents_recorder: Option<Recorder>,
}

#[derive(Default, Deserialize)]
struct SamplingParams {
    temperature: Option<f32>,
    top_k: Option<u32>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    repetition_penalty: Option<f32>,
    seed: Option<u64>,
    max_tokens: Option<u32>,
}

impl SessionOptions {
    /// As the settings have it. Flags other than the policy's go on top.
    pub fn new(
        settings: Settings,
        policy: &Policy,
        audience: Audience,
        model: OpenModel,
    ) -> Result<Self, SettingsError> {
        let params: SamplingParams =
            settings.get("model.generationConfig.samplingParams")?.unwrap_or_default();
        let max_tokens = || settings.env.get("QWEN_CODE_MAX_OUTPUT_TOKENS")?.parse().ok();
        let mut opt_in_tools = Vec::new();
        for (tool, key) in
            [("list_directory", "tools.listDirectory.enabled"), ("todo_write", "tools.todoWrite.enabled")]
        {
            opt_in_tools.extend((settings.get(key)? == Some(true)).then_some(tool));
        }
        let recording = settings.get("general.chatRecording")?.unwrap_or(true);
        let gate = Arc::new(Gate::new(settings.gate_config(policy, audience == Audience::Nobody)?));
        let threshold = settings.get::<f64>("context.autoCompactThreshold")?.filter(|share| *share > 0.0);
        Ok(Self {
            model,
            memory: MemoryOptions::new(&settings, &gate)?,
            compact_threshold: threshold.unwrap_or(DEFAULT_COMPACT_THRESHOLD),
            mcp: McpConfig::load(&settings)?,
            hooks: Arc::new(Hooks::load(&settings)?),
            library: Arc::new(Library::load(&settings)),
            delegation: None,
            parents_recorder: None,
            gate,
            store: Store::new(&settings.folders, &settings.cwd, recording),
            audience,
            source: Stats::MAIN.to_owned(),
            mode_chosen: settings.mode(policy)?.is_some(),
            effort: settings.parsed("model.reasoningEffort")?.unwrap_or(Effort::Medium),
            sampling: Sampling {
                temperature: params.temperature,
                top_k: params.top_k,
                top_p: params.top_p,
                min_p: params.min_p,
                presence_penalty: params.presence_penalty,
                frequency_penalty: params.frequency_penalty,
                repetition_penalty: params.repetition_penalty,
                seed: params.seed,
                logit_bias: Vec::new(),
            },
            max_tokens: params.max_tokens.or_else(max_tokens),
            limits: Limits {
                requests: settings.limit("model.maxSessionTurns")?.map(|limit| limit as u32),
                tool_calls: settings.limit("model.maxToolCalls")?.map(|limit| limit as u32),
                time: settings
                    .limit("model.maxWallTimeSeconds")?
                    .and_then(|limit| Duration::try_from_secs_f64(limit).ok()),
            },
            system_prompt: replacement_prompt(&settings)?,
            append_system_prompt: None,
            output_schema: None,
            core_tools: settings.core_tools(policy)?,
            opt_in_tools,
            extra_tools: Vec::new(),
            tool_settings: ToolSettings::load(&settings)?,
            interactive_shell: settings.get("tools.shell.enableInteractiveShell")?.unwrap_or(true),
            environment: settings.env.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            settings: Arc::new(settings),
        })
    }

    fn in_repository(&self) -> bool {
        let root = crate::project_root(&self.settings.cwd);
        root.join(".git").exists() && !self.settings.folders.home.starts_with(root)
    }

    /// Whether a turn is worth a scan before any command asks for one. A mere question, or a one-shot run
    /// that may not write, should not cost a copy of the workspace.
    pub(super) fn is_likely_to_write(&self) -> bool {
        let may_write = match self.gate.mode() {
            ApprovalMode::Plan => false,
            ApprovalMode::Yolo => true,
            _ => self.attended(),
        };
        may_write && self.parents_recorder.is_none() && self.in_repository()
    }

    pub(super) fn recorder(&self) -> Recorder {
        let Settings { folders, cwd, .. } = &*self.settings;
        // Nobody should wait for a copy of their home, nor a cron job fill the disk with copies of logs.
        let reach = if folders.home.starts_with(cwd) {
            Reach::EditTools
        } else if self.attended() || self.in_repository() {
            Reach::Workspace
        } else {
            Reach::SmallWorkspace
        };
        self.parents_recorder.clone().unwrap_or_else(|| {
            Recorder::new(folders.project_checkpoints(cwd), cwd.clone(), reach, self.gate.sealed().to_vec())
        })
    }

    /// A sub-agent uses its parent's servers.
    pub(super) fn start_mcp(&self) -> Visible {
        let mcp = match &self.delegation {
            Some(delegation) => delegation.parent.mcp.mcp.clone(),
            None => Arc::new(Mcp::start(&self.mcp, self.settings.cwd.clone(), self.environment.clone())),
        };
        let (gate, role) =
            (self.gate.clone(), self.delegation.as_ref().map(|delegation| delegation.role.clone()));
        let shows =
            move |tool: &str| !gate.hides(tool) && role.as_ref().is_none_or(|role| role.permits(tool));
        Visible { mcp, shows: Arc::new(shows) }
    }

    /// False for the tools that a sub-agent may not call.
    pub(super) fn permits(&self, tool: &str) -> bool {
        self.delegation.as_ref().is_none_or(|delegation| delegation.role.permits(tool))
    }

    pub(super) fn attended(&self) -> bool {
        self.audience != Audience::Nobody
    }
}

/// `QWEN_SYSTEM_MD` names a file, or is a switch for the project's `.qwen/system.md`.
fn replacement_prompt(settings: &Settings) -> Result<Option<String>, SettingsError> {
    let path = match settings.env.get("QWEN_SYSTEM_MD").map_or("", String::as_str) {
        "" | "0" | "false" => return Ok(None),
        "1" | "true" => settings.cwd.join(".qwen/system.md"),
        path => settings.absolute(path.as_ref()),
    };
    let text = crate::text_file::read(&path).and_then(|text| text.ok_or(std::io::ErrorKind::NotFound.into()));
    text.map(Some).map_err(|error| SettingsError::Read { path, error })
}
