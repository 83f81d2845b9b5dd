//! The specifier of a file rule: a glob. Matching a folder matches everything in it.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use globset::{Glob, GlobBuilder, GlobMatcher};

use crate::paths;

/// The folders that patterns are relative to.
pub(crate) struct Anchors {
    pub workspace: PathBuf,
    pub project_root: PathBuf,
    pub home: PathBuf,
}

#[derive(Debug)]
pub(crate) struct PathPattern {
    /// The part before the first wildcard, with symlinks resolved.
    pub base: PathBuf,
    spelled_base: PathBuf,
    /// The remainder, compiled on first use.
    wildcards: Option<(Glob, OnceLock<GlobMatcher>)>,
}

fn glob(text: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(text).literal_separator(true).backslash_escape(true).build()
}

impl PathPattern {
    pub fn check(text: &str) -> Result<(), String> {
        const MAX_BYTES: usize = 4096;
        if text.len() > MAX_BYTES {
            return Err(format!("it is longer than {MAX_BYTES} bytes"));
        }
        glob(text).map(drop).map_err(|error| error.kind().to_string())
    }

    /// `//x` is absolute, `~/x` is under the home folder, `/x` under the project root, and `x` under the workspace.
    pub fn new(text: &str, anchors: &Anchors) -> Self {
        let anchored = [("//", Path::new("/")), ("~/", &anchors.home), ("/", &anchors.project_root)];
        let (anchor, rest) = (anchored.into_iter())
            .find_map(|(prefix, anchor)| Some((anchor, text.strip_prefix(prefix)?)))
            .unwrap_or(if text == "~" { (&anchors.home, "") } else { (&anchors.workspace, text) });
        let mut components: Vec<&str> = rest.split('/').filter(|component| !component.is_empty()).collect();
        components.pop_if(|last| *last == "**");
        let plain =
            components.iter().take_while(|component| !component.contains(['*', '?', '[', '{', '\\'])).count();
        let base = anchor.join(components[..plain].join("/"));
        let wildcards =
            (plain < components.len()).then(|| glob(&components[plain..].join("/")).ok()).flatten();
        Self {
            base: paths::resolve(&base),
            spelled_base: paths::normalize(&base),
            wildcards: wildcards.map(|glob| (glob, OnceLock::new())),
        }
    }

    /// The specifier that matches exactly `path`, and what is in it.
    pub fn specifier_for(path: &Path) -> Option<String> {
        Some(format!("/{}", globset::escape(&path.to_str()?.replace('\\', "\\\\"))))
    }

    pub fn is_literal(&self) -> bool {
        self.wildcards.is_none()
    }

    pub fn matches(&self, path: &Path) -> bool {
        [&self.base, &self.spelled_base].into_iter().filter_map(|base| path.strip_prefix(base).ok()).any(
            |rest| {
                let Some((glob, matcher)) = &self.wildcards else { return true };
                let matcher = matcher.get_or_init(|| glob.compile_matcher());
                rest.ancestors().any(|folder| !folder.as_os_str().is_empty() && matcher.is_match(folder))
            },
        )
    }

    /// Whether matches may lie at any depth.
    pub fn is_deep(&self) -> bool {
        self.wildcards.as_ref().is_some_and(|(glob, _)| glob.glob().contains("**"))
    }

    /// The topmost matches that exist at or below `folder`.
    pub fn existing_under(&self, folder: &Path) -> Vec<PathBuf> {
        let start = match () {
            () if self.base.starts_with(folder) => self.base.as_path(),
            () if folder.starts_with(&self.base) => folder,
            () => return Vec::new(),
        };
        if self.matches(start) {
            return start.exists().then(|| start.to_owned()).into_iter().collect();
        }
        let levels = match &self.wildcards {
            Some((glob, _)) if !self.is_deep() => glob.glob().split('/').count(),
            _ => usize::MAX,
        };
        let mut found = Vec::new();
        let mut pending = vec![(start.to_owned(), levels)];
        while let Some((folder, levels)) = pending.pop() {
            for entry in paths::entries(&folder) {
                if self.matches(&entry.path()) {
                    found.push(entry.path());
                } else if levels > 1 && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push((entry.path(), levels - 1));
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_prefix_has_its_anchor() {
        let anchors =
            Anchors { workspace: "/no/p/w[1]".into(), project_root: "/no/p".into(), home: "/no/home".into() };
        let matches = |text: &str, path: &str| PathPattern::new(text, &anchors).matches(Path::new(path));
        assert!(matches("//no/x", "/no/x") && matches("~/x", "/no/home/x") && matches("/x", "/no/p/x"));
        assert!(
            matches("./x", "/no/p/w[1]/x")
                && matches("x", "/no/p/w[1]/x/inside")
                && matches("../x", "/no/p/x")
        );
        assert!(matches("*.pem", "/no/p/w[1]/a.pem") && !matches("*.pem", "/no/p/w[1]/keys/a.pem"));
        assert!(matches("**/*.pem", "/no/p/w[1]/a.pem") && matches("**/*.pem", "/no/p/w[1]/keys/a.pem"));
        assert!(matches("**/keys/**", "/no/p/w[1]/a/keys/b") && !matches("x", "/no/p/w[1]/xy"));

        let odd = "/no/[id]/a*b\\c{d}";
        let specifier = PathPattern::specifier_for(Path::new(odd)).unwrap();
        assert!(matches(&specifier, odd) && !matches(&specifier, "/no/[id]/axb\\c{d}"));
    }
}
