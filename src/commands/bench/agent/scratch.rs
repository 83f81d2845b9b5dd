//! Folders that take the place of the user's, so that no run meets their memory, transcripts or resident.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::Context;
use inboard_agent::settings::{Environment, Settings, Sources};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::folders::Folders;
use crate::model::local::hub;

const CHECKPOINTS: &str = "checkpoints";
/// Ends the resident if the benchmark is killed before it can.
const IDLE_MINUTES: u32 = 10;

pub struct Scratch {
    _guard: TempDir,
    root: PathBuf,
    folders: Folders,
    environment: Environment,
    /// All but the switch for memory.
    settings: Value,
}

impl Scratch {
    /// `HOME` stays, because the sandboxes find the user's credentials by it in order to hide them.
    pub fn new(user: &Settings) -> anyhow::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let guard = tempfile::Builder::new().prefix("inboard-bench-").permissions(private).tempdir();
        let guard = guard.context("cannot make a scratch folder; set TMPDIR")?;
        let root = guard.path().canonicalize()?;
        let folders = Folders { home: user.folders.home.clone(), ..Folders::under(&root) };
        fs::create_dir_all(&folders.config)?;
        share_cache(&user.folders.cache, &folders.cache)?;

        let base = |folder: &Path| folder.parent().unwrap_or(folder).to_owned();
        let places = [
            ("XDG_CONFIG_HOME", base(&folders.config)),
            ("XDG_DATA_HOME", base(&folders.data)),
            ("XDG_STATE_HOME", base(&folders.state)),
            ("XDG_CACHE_HOME", base(&folders.cache)),
            ("QWEN_HOME", folders.qwen_home.clone()),
            ("INBOARD_RESIDENT_DIR", folders.state.clone()),
            ("HF_HUB_CACHE", hub(&user.folders).folder().to_owned()),
        ];
        let mut environment = user.env.clone();
        environment.remove("QWEN_SYSTEM_MD");
        environment.extend(places.map(|(name, path)| (name.to_owned(), path.display().to_string())));

        // The gate would take the scratch folders for the user's own, and leave the real ones readable.
        let Folders { config, data, state, qwen_home, .. } = &user.folders;
        let hidden = [config, data, state, qwen_home].map(|folder| format!("Read(/{})", folder.display()));
        let carried = |key| user.get::<Value>(key).map(|value| value.unwrap_or_else(|| json!({})));
        let settings = json!({
            "permissions": {"deny": hidden},
            "resident": {"idleMinutes": IDLE_MINUTES},
            "remote": carried("remote")?,
            "model": {"generationConfig": carried("model.generationConfig")?},
        });
        Ok(Self { _guard: guard, root, folders, environment, settings })
    }

    pub fn set_memory(&self, on: bool) -> io::Result<()> {
        let mut settings = self.settings.clone();
        settings["memory"] = json!({"enableManagedAutoMemory": on});
        fs::write(self.folders.config.join("settings.json"), settings.to_string())
    }

    /// What a run in `workspace` finds.
    pub fn settings(&self, workspace: &Path) -> anyhow::Result<Settings> {
        let sources =
            Sources { folders: &self.folders, cwd: workspace, env: &self.environment, trust: false };
        Ok(Settings::load(&sources)?)
    }

    /// A new, empty folder, which lasts as long as the rest.
    pub fn folder(&self, kind: &str) -> io::Result<PathBuf> {
        Ok(tempfile::Builder::new().prefix(&format!("{kind}-")).tempdir_in(&self.root)?.keep())
    }

    pub fn inboard(&self, workspace: &Path) -> io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.current_dir(workspace).env_clear().envs(&self.environment);
        command.stdin(Stdio::null()).kill_on_drop(true);
        Ok(command)
    }

    /// Where the resident runs the model.
    pub async fn device(&self) -> Option<String> {
        let printed = self.inboard(&self.root).ok()?.args(["status", "--json"]).output().await.ok()?;
        let status: Value = serde_json::from_slice(&printed.stdout).ok()?;
        status["model"]["device"].as_str().map(str::to_owned)
    }

    pub async fn stop_resident(&self) -> io::Result<()> {
        self.inboard(&self.root)?.args(["stop", "--force"]).output().await.map(drop)
    }

    /// Leaves no model loaded, and nothing that one has read.
    pub async fn cool(&self) -> io::Result<()> {
        self.stop_resident().await?;
        match fs::remove_dir_all(self.folders.cache.join(CHECKPOINTS)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

/// Quantized weights and a GPU's tuning are not made again. Checkpoints hold conversations, and stay apart.
fn share_cache(users: &Path, ours: &Path) -> io::Result<()> {
    fs::create_dir_all(ours)?;
    let entries = fs::read_dir(users).into_iter().flatten().flatten();
    let mut shared = entries.filter(|entry| entry.file_name() != CHECKPOINTS);
    shared.try_for_each(|entry| symlink(entry.path(), ours.join(entry.file_name())))
}
