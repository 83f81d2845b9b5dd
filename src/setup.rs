//! From flags and settings to a session's options. Every view starts here.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use inboard_agent::session::{Audience, OpenModel, OutputSchema, SessionOptions};
use inboard_agent::settings::{Owner, Settings, SettingsError, Sources};
use inboard_agent::transcript::{Store, Transcript, TranscriptError};
use inboard_engine::Device;
use inboard_protocol::ChatError;
use serde_json::Value;
use uuid::Uuid;

use crate::cli::{RunArgs, SessionArgs};
use crate::folders::Folders;
use crate::model::local::LocalOptions;
use crate::model::{self, ModelArgs, ModelSettings};
use crate::process::Run;

/// For the working directory.
pub fn load_settings(folders: &Folders, trust: bool) -> anyhow::Result<Settings> {
    let cwd = env::current_dir().context("cannot find the working directory")?;
    Ok(load_settings_in(&cwd, folders, trust)?)
}

pub fn load_settings_in(cwd: &Path, folders: &Folders, trust: bool) -> Result<Settings, SettingsError> {
    let env =
        env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    Settings::load(&Sources { folders, cwd, env: &env.collect(), trust })
}

pub fn model_settings(settings: &Settings) -> Result<ModelSettings, SettingsError> {
    Ok(ModelSettings {
        remote: settings.get("remote")?.unwrap_or_default(),
        resident: settings.get("resident")?.unwrap_or_default(),
        generation: settings.get("model.generationConfig")?.unwrap_or_default(),
        env: settings.env.clone(),
    })
}

/// The flags, with the settings beneath them. In Qwen Code's files `model.name` is a server's model,
/// which says nothing about what to download.
pub fn local_options(flags: &LocalOptions, settings: &Settings) -> Result<LocalOptions, SettingsError> {
    let name = settings.get_from("model.name", |layer| layer.owner == Owner::Inboard)?;
    let mut options = flags.clone();
    options.model = options.model.or(name);
    Ok(options)
}

/// What commands, hooks and MCP servers inherit: everything but our own API key.
pub fn child_environment(settings: &Settings) -> Result<Vec<(OsString, OsString)>, SettingsError> {
    let secrets = model_settings(settings)?.secret_variables();
    let text = settings.env.iter().filter(|(name, _)| !secrets.contains(name));
    let not_text = env::vars_os().filter(|(name, value)| name.to_str().and(value.to_str()).is_none());
    Ok(text.map(|(name, value)| (name.into(), value.into())).chain(not_text).collect())
}

pub fn session_options(
    args: &RunArgs,
    mut settings: Settings,
    audience: Audience,
    run: &Run,
) -> anyhow::Result<SessionOptions> {
    if args.session.bare {
        settings.make_bare();
    }
    let model_settings = model_settings(&settings)?;
    let environment = child_environment(&settings)?;
    let model = model_opener(args.model.clone(), model_settings, &settings, run)?;
    let mut options = SessionOptions::new(settings, &args.policy.policy(), audience, model)?;
    options.environment = environment;

    let limits = &mut options.limits;
    limits.requests = args.limits.max_session_turns.map_or(limits.requests, |limit| limit.0);
    limits.tool_calls =
        args.limits.max_tool_calls.map_or(limits.tool_calls, |limit| limit.0.or(Some(u32::MAX)));
    limits.time = args.limits.max_wall_time.map_or(limits.time, |limit| limit.0);
    if args.session.chat_recording || args.session.no_chat_recording {
        let Settings { folders, cwd, .. } = &*options.settings;
        options.store = Store::new(folders, cwd, args.session.chat_recording);
    }
    options.memory.stays_behind = run.stays_behind();
    let run = run.clone();
    options.memory.afterwards = Some(Arc::new(move |work| run.afterwards(work)));
    options.memory.argument = args.prompt().filter(|_| audience == Audience::Nobody);
    options.effort = args.effort.unwrap_or(options.effort);
    options.system_prompt = args.system_prompt.clone().or(options.system_prompt);
    options.append_system_prompt.clone_from(&args.append_system_prompt);
    options.output_schema =
        args.json_schema.as_deref().map(output_schema).transpose().context("--json-schema")?;
    for argument in &args.mcp_config {
        let text =
            if argument.trim_start().starts_with('{') { argument.clone() } else { read_text(argument)? };
        options.mcp.add_json(&text, &options.settings).context("--mcp-config")?;
    }
    options.mcp.allow_only(args.allowed_mcp_server_names.clone()).context("--allowed-mcp-server-names")?;
    Ok(options)
}

fn read_text(path: &str) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {path}"))?;
    Ok(inboard_agent::encoding::decode(&bytes).0.into_owned())
}

fn output_schema(argument: &str) -> anyhow::Result<OutputSchema> {
    let text = argument.strip_prefix('@').map_or_else(|| Ok(argument.to_owned()), read_text)?;
    Ok(OutputSchema::new(serde_json::from_str(&text).context("it is not JSON")?)?)
}

pub fn open_transcript(args: &SessionArgs, store: &Store) -> Result<Transcript, TranscriptError> {
    let latest = || store.list().first().map(|session| session.id.to_string());
    let earlier = if args.latest { latest() } else { args.resume.clone().filter(|id| !id.is_empty()) };
    let new_id = args.session_id.unwrap_or_else(Uuid::new_v4);
    match earlier {
        Some(id) if args.fork_session => store.fork(&id, new_id),
        Some(id) => store.resume(&id),
        None => store.create(new_id),
    }
}

/// Puts the settings beneath the flags, and tells whether the model is a remote one.
pub fn complete_model_args(args: &mut ModelArgs, settings: &Settings) -> Result<bool, SettingsError> {
    let remote = args.openai_base_url.is_some() || settings.get::<String>("remote.baseUrl")?.is_some();
    if args.openai_base_url.is_some() {
        let named_by_variable =
            ["OPENAI_MODEL", "QWEN_MODEL"].iter().any(|name| settings.env.contains_key(*name));
        let name = settings.get_from("model.name", |layer| layer.owner == Owner::QwenCode)?;
        args.local.model = args.local.model.take().or(name.filter(|_| !named_by_variable));
        args.local.context = args.local.context.or(settings.get("model.generationConfig.contextWindowSize")?);
    } else if !remote {
        args.local = local_options(&args.local, settings)?;
    }
    Ok(remote)
}

fn model_opener(
    mut args: ModelArgs,
    model_settings: ModelSettings,
    settings: &Settings,
    run: &Run,
) -> Result<OpenModel, SettingsError> {
    let remote = complete_model_args(&mut args, settings)?;
    let endpoint = if remote || args.local.model.is_some() { None } else { qwen_codes_endpoint(settings)? };
    let (folders, run) = (settings.folders.clone(), run.clone());
    Ok(Arc::new(move |other| {
        let can_borrow = || !args.standalone && model::resident::socket(&folders).is_open();
        if let Some(origin) = endpoint.filter(|_| !can_borrow() && !default_model_is_downloaded(&folders)) {
            return Err(ChatError::Unavailable(format!(
                "{origin} names a server, but Inboard sends nothing off this machine unless you tell it to, and no \
                 model has been chosen yet.\n  To use that server: pass --openai-base-url URL, or set \
                 remote.baseUrl in {}.\n  To run a model here: see `inboard models`, then `inboard pull MODEL` or \
                 pass -m MODEL.",
                folders.config.join("settings.json").display()
            )));
        }
        let mut args = args.clone();
        if let Some(name) = other {
            if !remote {
                return Err(ChatError::Unsupported(format!(
                    "a local model cannot change during a session; run `inboard --continue -m {name}`"
                )));
            }
            args.local.model = Some(name.to_owned());
        }
        model::open(&args, &model_settings, &folders, &run)
            .map_err(|error| ChatError::Unavailable(format!("{error:#}")))
    }))
}

/// Where Qwen Code would have found a server.
fn qwen_codes_endpoint(settings: &Settings) -> Result<Option<&'static str>, SettingsError> {
    fn names_url(value: &Value) -> bool {
        match value {
            Value::Object(object) => object.contains_key("baseUrl") || object.values().any(names_url),
            Value::Array(items) => items.iter().any(names_url),
            _ => false,
        }
    }
    if settings.env.get("OPENAI_BASE_URL").is_some_and(|url| !url.is_empty()) {
        return Ok(Some("OPENAI_BASE_URL"));
    }
    for key in ["modelProviders", "security.auth"] {
        if settings.get(key)?.is_some_and(|value| names_url(&value)) {
            return Ok(Some("A provider in Qwen Code's settings"));
        }
    }
    Ok(None)
}

fn default_model_is_downloaded(folders: &Folders) -> bool {
    let hub = model::local::hub(folders);
    let models = inboard_engine::machine(&Device::Auto).map(|machine| inboard_models::list(&machine, &hub));
    models.iter().flatten().any(|model| model.default && model.path.is_some())
}
