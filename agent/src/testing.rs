//! A home folder for unit tests, with a working directory `work` inside it.

use std::fs;
use std::path::PathBuf;

use crate::Folders;
use crate::settings::{Settings, SettingsError, Sources};

pub struct Home(tempfile::TempDir);

impl Home {
    pub fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        home.write("work/.git/HEAD", "ref: refs/heads/main\n");
        home
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn load(&self, trust: bool) -> Result<Settings, SettingsError> {
        let absent = self.path("absent").display().to_string();
        let env = [
            ("PATH", "/usr/bin:/bin"),
            ("QWEN_CODE_SYSTEM_DEFAULTS_PATH", &absent),
            ("QWEN_CODE_SYSTEM_SETTINGS_PATH", &absent),
        ];
        let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        Settings::load(&Sources {
            folders: &Folders::under(&self.path("")),
            cwd: &self.path("work"),
            env: &env,
            trust,
        })
    }

    pub fn settings(&self) -> Settings {
        self.load(false).unwrap()
    }
}
