//! The instructions that users keep in QWEN.md, AGENTS.md and rule files.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use globset::GlobSet;
use inboard_permissions::ReadFilter;

use crate::settings::{Layer, Scope, Settings, SettingsError, Strings};
use crate::{project_root, text_file};

const MAX_IMPORT_DEPTH: usize = 5;

#[derive(Default)]
pub struct ContextFiles {
    /// For the start of the conversation.
    pub text: String,
    pub paths: Vec<PathBuf>,
    pub warnings: Vec<String>,
    root: PathBuf,
    /// Rules that wait until a tool touches a file which they match.
    held: Vec<(GlobSet, String)>,
}

struct Loader<'a> {
    files: ContextFiles,
    home: &'a Path,
    readable: &'a ReadFilter,
    seen: HashSet<PathBuf>,
    room: usize,
}

#[derive(Default, serde::Deserialize)]
struct FrontMatter {
    paths: Option<Strings>,
}

impl ContextFiles {
    /// Keeps at most `room` bytes.
    pub fn load(settings: &Settings, readable: &ReadFilter, room: usize) -> Result<Self, SettingsError> {
        if settings.bare {
            return Ok(Self::default());
        }
        let Settings { folders, cwd, .. } = settings;
        let names_from = |wanted: fn(&Layer) -> bool| {
            let names = settings.get_from("context.fileName", wanted)?;
            Ok::<_, SettingsError>(
                names.map_or_else(|| vec!["QWEN.md".into(), "AGENTS.md".into()], Strings::into_vec),
            )
        };
        let names = names_from(|_| true)?;
        // A project may set the names, and must not reach the user's other files with them.
        let users_names = names_from(|layer| layer.scope != Scope::Project)?;
        let root = project_root(cwd);
        let files = Self { root: root.to_owned(), ..Self::default() };
        let mut loader = Loader { files, home: &folders.home, readable, seen: HashSet::new(), room };

        for folder in [&folders.qwen_home, &folders.config] {
            users_names.iter().for_each(|name| loader.add(&folder.join(name), None));
        }
        let mut down: Vec<_> = cwd.ancestors().take_while(|folder| folder.starts_with(root)).collect();
        down.reverse();
        for name in &names {
            down.iter().for_each(|folder| loader.add(&folder.join(name), Some(root)));
        }
        loader.add(&root.join(".qwen/QWEN.local.md"), Some(root));
        for folder in [&folders.qwen_home, &folders.config] {
            loader.add_rules(&folder.join("rules"), None);
        }
        for folder in [".qwen/rules", ".inboard/rules"] {
            loader.add_rules(&root.join(folder), Some(root));
        }
        Ok(loader.files)
    }

    /// The held rules that this file brings in.
    pub fn rules_for(&self, path: &Path) -> impl Iterator<Item = &str> {
        let path = path.strip_prefix(&self.root).unwrap_or(path);
        self.held.iter().filter(move |(globs, _)| globs.is_match(path)).map(|(_, text)| text.as_str())
    }
}

impl Loader<'_> {
    fn add(&mut self, path: &Path, project: Option<&Path>) {
        if let Some(text) = self.read(path, project) {
            let section = self.section(path, &text, project, 0);
            self.push(&section);
        }
    }

    fn push(&mut self, section: &str) {
        if !self.files.text.is_empty() {
            self.files.text.push_str("\n\n");
        }
        self.files.text.push_str(section);
    }

    fn add_rules(&mut self, folder: &Path, project: Option<&Path>) {
        let mut paths: Vec<_> =
            fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md")));
        paths.sort();
        for path in paths {
            let Some(text) = self.read(&path, project) else { continue };
            let (globs, body) = split_rule(&text).unwrap_or_else(|error| {
                self.files
                    .warnings
                    .push(format!("{}: bad front matter ({error}); the rule always applies", path.display()));
                (None, &text)
            });
            let section = self.section(&path, body, project, 0);
            match globs {
                Some(globs) => self.files.held.push((globs, section)),
                None => self.push(&section),
            }
        }
    }

    /// A project's files cannot bring in anything outside it, by a link or an import, nor what a
    /// rule keeps from the model.
    fn read(&mut self, path: &Path, project: Option<&Path>) -> Option<String> {
        let real = path.canonicalize().ok().filter(|real| real.is_file() && !self.seen.contains(real))?;
        if project.is_some_and(|root| !real.starts_with(root) || !self.readable.allows(&real)) {
            self.files
                .warnings
                .push(format!("left out {}: it is outside the project, or may not be read", path.display()));
            return None;
        }
        let read = text_file::read(&real);
        self.seen.insert(real);
        let mut text = read.unwrap_or_else(|error| {
            self.files.warnings.push(format!("left out {}: {error}", path.display()));
            None
        })?;
        if text.len() > self.room {
            text.truncate(text.floor_char_boundary(self.room));
            self.files.warnings.push(format!(
                "cut {} short: context files may fill a quarter of the context",
                path.display()
            ));
        }
        self.room -= text.len();
        (!text.trim().is_empty()).then(|| {
            self.files.paths.push(path.to_owned());
            text
        })
    }

    /// The file under a heading, followed by those that it names with `@path`.
    fn section(&mut self, path: &Path, text: &str, project: Option<&Path>, depth: usize) -> String {
        let mut section = format!("# Instructions from {path:?}\n{}", text.trim());
        let prose = text.split("```").step_by(2).flat_map(|prose| prose.split('`').step_by(2));
        for name in prose.flat_map(crate::prompt::mentions).filter(|_| depth < MAX_IMPORT_DEPTH) {
            let import = name
                .strip_prefix("~/")
                .map_or_else(|| path.with_file_name("").join(&name), |rest| self.home.join(rest));
            if let Some(text) = self.read(&import, project) {
                section = section + "\n\n" + &self.section(&import, &text, project, depth + 1);
            }
        }
        section
    }
}

fn split_rule(text: &str) -> Result<(Option<GlobSet>, &str), Box<dyn std::error::Error>> {
    let (FrontMatter { paths }, body) = text_file::front_matter(text)?;
    Ok((paths.map(Strings::into_globs).transpose()?.flatten(), body))
}

#[cfg(test)]
mod tests {
    use inboard_permissions::Gate;

    use super::*;
    use crate::settings::Policy;
    use crate::testing::Home;

    fn load(settings: &Settings, room: usize) -> ContextFiles {
        let gate = Gate::new(settings.gate_config(&Policy::default(), true).unwrap());
        ContextFiles::load(settings, &gate.read_filter("read_file"), room).unwrap()
    }

    fn bodies(files: &ContextFiles) -> Vec<&str> {
        files.text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
    }

    #[test]
    fn files_come_in_qwen_codes_order_and_path_rules_wait() {
        let home = Home::new();
        let order = [
            ".qwen/QWEN.md",
            "work/QWEN.md",
            "work/sub/QWEN.md",
            "work/AGENTS.md",
            "work/.qwen/QWEN.local.md",
            "work/.qwen/rules/a.md",
        ];
        for name in order.iter().chain(&["work/sub/below/QWEN.md"]) {
            home.write(name, name);
        }
        home.write("work/.qwen/rules/b.md", "\u{feff}---\r\npaths:\r\n  - src/**/*.rs\r\n---\r\nheld");
        let mut settings = home.settings();
        settings.cwd.push("sub");
        let files = load(&settings, 1000);
        assert_eq!(bodies(&files), order);
        assert_eq!(files.rules_for(&home.path("work/README.md")).count(), 0);
        assert!(files.rules_for(&home.path("work/src/a/b.rs")).next().unwrap().ends_with("\nheld"));
    }

    #[test]
    fn imports_are_read_once_and_stay_inside_the_project() {
        let home = Home::new();
        home.write("work/.qwen/settings.json", r#"{"permissions": {"deny": ["Read(./denied.md)"]}}"#);
        home.write("work/QWEN.md", "See @a.md, `@code.md`, @denied.md and @../outside.md.");
        home.write("work/a.md", "imported @QWEN.md");
        for name in ["work/code.md", "work/denied.md", "outside.md"] {
            home.write(name, "private");
        }
        std::os::unix::fs::symlink(home.path("outside.md"), home.path("work/AGENTS.md")).unwrap();
        let files = load(&home.settings(), 1000);
        assert_eq!(bodies(&files)[1..], ["imported @QWEN.md"]);
        assert_eq!(files.warnings.len(), 3);
    }

    #[test]
    fn too_much_text_is_cut_with_a_warning() {
        let home = Home::new();
        home.write("work/QWEN.md", "漢".repeat(100));
        let files = load(&home.settings(), 10);
        assert_eq!((bodies(&files), files.warnings.len()), (vec!["漢漢漢"], 1));
    }
}
