//! The built-in tools in an empty folder, for tests.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use inboard_permissions::Confinement;
use serde_json::Value;
use tempfile::TempDir;

use super::{Registry, RunContext, ToolOptions, ToolOutput};
use crate::shell::{Shell, ShellOptions};

pub struct Fixture {
    pub registry: Registry,
    pub shell: Arc<Shell>,
    pub context: RunContext,
    folder: TempDir,
}

impl Fixture {
    pub fn new(terminal: Option<(u16, u16)>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let cwd = folder.path().join("work");
        fs::create_dir(&cwd).unwrap();
        let shell = Shell::new(ShellOptions {
            environment: std::env::vars_os().filter(|(name, _)| name == "PATH").collect(),
            session_id: "session".into(),
            project_dir: cwd.clone(),
            output_dir: folder.path().join("output"),
            terminal,
            limits: Default::default(),
        });
        let registry = Registry::builtin(ToolOptions {
            cwd,
            home: None,
            small_model: false,
            shell: shell.clone(),
            settings: Default::default(),
        });
        let context = RunContext {
            call_id: "call".into(),
            cancel: Default::default(),
            confinement: Confinement::none(),
            readable: Arc::new(|_, _| true),
            progress: Arc::new(|_| {}),
        };
        Self { registry, shell, context, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("work").join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> ToolOutput {
        match self.registry.prepare(tool, arguments) {
            Ok(call) => call.run(self.context.clone()).await,
            Err(error) => error.into(),
        }
    }

    pub async fn ok(&self, tool: &str, arguments: Value) -> String {
        let output = self.call(tool, arguments).await;
        assert!(!output.is_error, "{}", output.text);
        output.text
    }

    pub async fn error(&self, tool: &str, arguments: Value) -> String {
        let output = self.call(tool, arguments).await;
        assert!(output.is_error, "{}", output.text);
        output.text
    }
}
