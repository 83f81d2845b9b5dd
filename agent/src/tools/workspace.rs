//! What the file tools share: how paths are read, what is ignored, and which files the model has seen.

use std::collections::HashMap;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use ignore::gitignore::Gitignore;
use ignore::{DirEntry, WalkBuilder, WalkState};
use xxhash_rust::xxh3::xxh3_128;

use super::{RunContext, ToolError, ToolSettings};

/// These hide files from `read_file` too, unlike `.gitignore`.
const OUR_IGNORE_FILE: &str = ".inboardignore";
const QWEN_IGNORE_FILES: [&str; 3] = [".qwenignore", ".agentignore", ".aiignore"];
const MIN_NAME_SIMILARITY: f64 = 0.6;

pub(super) struct Workspace {
    pub cwd: PathBuf,
    pub settings: ToolSettings,
    home: Option<PathBuf>,
    /// The hash of each file's content when the model last read or wrote it.
    seen: Mutex<HashMap<PathBuf, u128>>,
}

impl Workspace {
    pub fn new(cwd: PathBuf, home: Option<PathBuf>, settings: ToolSettings) -> Self {
        Self { cwd, settings, home, seen: Mutex::default() }
    }

    /// `..` stays in the path, since only the file system knows where it leads after a symlink.
    pub fn resolve(&self, path: &str) -> PathBuf {
        let joined = match (Path::new(path).strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.cwd.join(path),
        };
        joined.components().collect()
    }

    /// Relative where that is possible, which saves tokens.
    pub fn show(&self, path: &Path) -> String {
        match path.strip_prefix(&self.cwd) {
            Ok(relative) if relative.as_os_str().is_empty() => ".".into(),
            Ok(relative) => relative.display().to_string(),
            Err(_) => path.display().to_string(),
        }
    }

    /// Strongest first.
    fn ignore_files(&self) -> Vec<&'static str> {
        let qwens = QWEN_IGNORE_FILES.into_iter().filter(|_| self.settings.respect_qwen_ignore);
        [OUR_IGNORE_FILE].into_iter().chain(qwens).collect()
    }

    /// Fails unless `path` exists and no agent ignore file hides it.
    pub fn check_visible(&self, path: &Path) -> Result<(), ToolError> {
        let is_dir = fs::metadata(path).map_err(|error| ToolError::io(path, error))?.is_dir();
        let (real, names) = (real(path), self.ignore_files());
        let files =
            real.ancestors().skip(1).flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        for file in files.filter(|file| file.is_file()) {
            let rules = Gitignore::new(&file).0;
            let verdict = rules.matched_path_or_any_parents(&real, is_dir);
            if verdict.is_ignore() {
                return Err(ToolError::file(path, format!("is hidden from you by {}.", file.display())));
            }
            if verdict.is_whitelist() {
                break;
            }
        }
        Ok(())
    }

    /// Walks what neither an ignore file nor a permission rule hides, without following symlinks.
    pub fn walker(&self, root: &Path, context: &RunContext) -> Result<WalkBuilder, ToolError> {
        self.check_visible(root)?;
        let (readable, git) = (context.readable.clone(), self.settings.respect_git_ignore);
        let mut builder = WalkBuilder::new(root);
        builder.hidden(false).require_git(false).git_ignore(git).git_global(git).git_exclude(git);
        builder.filter_entry(move |entry| {
            entry.file_name() != ".git" && readable(entry.path(), entry.path_is_symlink())
        });
        for name in self.ignore_files().into_iter().rev() {
            builder.add_custom_ignore_filename(name);
        }
        Ok(builder)
    }

    pub fn mark_seen(&self, path: &Path, content: &[u8]) {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner).insert(real(path), xxh3_128(content));
    }

    /// Fails unless `content` is what the model last saw of the file.
    pub fn check_seen(&self, path: &Path, content: &[u8]) -> Result<(), ToolError> {
        match self.seen.lock().unwrap_or_else(PoisonError::into_inner).get(&real(path)) {
            Some(&hash) if hash == xxh3_128(content) => Ok(()),
            Some(_) => Err(ToolError::file(path, "has changed since you read it. Read it again first.")),
            None => Err(ToolError::file(path, "exists and you have not read it. Use read_file first.")),
        }
    }
}

/// Gives every entry that can be read to one of several threads, each with a visitor of its own.
pub(super) fn visit_in_parallel<V: FnMut(DirEntry) + Send>(
    walker: &WalkBuilder,
    context: &RunContext,
    new_visitor: impl Fn() -> V,
) -> Result<(), ToolError> {
    walker.build_parallel().run(|| {
        let mut visit = new_visitor();
        Box::new(move |entry| {
            if context.cancel.is_cancelled() {
                return WalkState::Quit;
            }
            entry.into_iter().for_each(&mut visit);
            WalkState::Continue
        })
    });
    if context.cancel.is_cancelled() { Err(ToolError::Cancelled) } else { Ok(()) }
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

pub(super) fn nearest_name(name: &str, candidates: impl Iterator<Item = String>) -> Option<String> {
    let folded = without_spaces(name).to_lowercase();
    candidates
        .map(|candidate| {
            let other = without_spaces(&candidate).to_lowercase();
            (strsim::normalized_damerau_levenshtein(&folded, &other), candidate)
        })
        .filter(|(similarity, _)| *similarity >= MIN_NAME_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0).then_with(|| b.1.cmp(&a.1)))
        .map(|(_, candidate)| candidate)
}

/// An existing path that `path` is probably a misspelling of.
pub(super) fn nearest_path(path: &Path) -> Option<PathBuf> {
    let mut nearest = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) if !nearest.join(name).exists() => {
                nearest.push(nearest_name(&name.to_string_lossy(), names_in(&nearest))?);
            }
            _ => nearest.push(component),
        }
    }
    (nearest != path).then_some(nearest)
}

/// An existing file or folder that the first missing part of `path` differs from only in spaces,
/// which models tend to add around CJK text.
pub(super) fn spacing_twin(path: &Path) -> Option<PathBuf> {
    let missing = path.ancestors().take_while(|ancestor| ancestor.symlink_metadata().is_err()).last()?;
    let (folder, name) = (missing.parent()?, without_spaces(&missing.file_name()?.to_string_lossy()));
    names_in(folder).find(|other| without_spaces(other) == name).map(|other| folder.join(other))
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
}

fn without_spaces(name: &str) -> String {
    name.split_whitespace().collect()
}
