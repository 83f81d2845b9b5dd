//! Finds the repository that git would act on.

use std::path::{Path, PathBuf};

use crate::paths;

pub(crate) struct Repository {
    pub work_tree: PathBuf,
    /// Holds objects, refs, hooks and configuration; for a linked work tree, that of the main one.
    pub git_dir: PathBuf,
}

impl Repository {
    /// The repository that holds `folder`, or the one that `git init` would make there.
    pub fn around(folder: &Path) -> Self {
        let folder = paths::resolve(folder);
        let work_tree = folder.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&folder);
        let follow = |file: PathBuf, prefix: &str| {
            let text = file.is_file().then(|| std::fs::read_to_string(&file).ok())??;
            Some(file.parent()?.join(text.strip_prefix(prefix)?.trim()))
        };
        let own = follow(work_tree.join(".git"), "gitdir:").unwrap_or_else(|| work_tree.join(".git"));
        let common = follow(own.join("commondir"), "").unwrap_or(own);
        Self { work_tree: work_tree.to_owned(), git_dir: paths::resolve(&common) }
    }
}
