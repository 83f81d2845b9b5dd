//! The `.env` files that Qwen Code would load.

use std::path::{Path, PathBuf};

use super::Environment;
use super::layer::same_file;
use crate::{Folders, text_file};

pub(super) struct Dotenv {
    pub path: PathBuf,
    pub variables: Environment,
    skipped: usize,
}

impl Dotenv {
    fn read(path: PathBuf) -> Option<Self> {
        // Most of these files belong to other programs, so one that is unreadable stops nothing.
        let text = text_file::read(&path).ok()??;
        let (good, bad): (Vec<_>, Vec<_>) = dotenvy::from_read_iter(text.as_bytes()).partition(Result::is_ok);
        Some(Self { path, variables: good.into_iter().flatten().collect(), skipped: bad.len() })
    }

    /// Quotes no line, since any of them may hold a secret.
    pub fn warning(&self) -> Option<String> {
        let (skipped, path) = (self.skipped, self.path.display());
        (skipped > 0).then(|| {
            format!("skipped {skipped} line(s) of {path} that are not NAME=VALUE; quote values with spaces")
        })
    }
}

/// The nearest one from `cwd` upwards, short of the home folder.
pub(super) fn of_project(folders: &Folders, cwd: &Path) -> Option<Dotenv> {
    cwd.ancestors()
        .take_while(|folder| !same_file(folder, &folders.home))
        .flat_map(|folder| [folder.join(".qwen/.env"), folder.join(".env")])
        .find_map(Dotenv::read)
}

pub(super) fn of_user(folders: &Folders) -> Option<Dotenv> {
    [&folders.config, &folders.qwen_home, &folders.home]
        .iter()
        .find_map(|folder| Dotenv::read(folder.join(".env")))
}
