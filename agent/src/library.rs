//! The skills, commands and sub-agents that a user or a trusted project keeps in files.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use serde_json::{Map, Value};

use crate::commands::CustomCommand;
use crate::settings::{Settings, same_file};
use crate::skills::Skill;
use crate::subagents::Role;
use crate::{Folders, text_file};

const MAX_DEPTH: usize = 6;

/// Why a file is left out.
pub(crate) type Fault = Box<dyn Error>;

#[derive(Clone, Copy)]
enum Kind {
    Skills,
    Commands,
    Agents,
}

impl Kind {
    const ALL: [Self; 3] = [Self::Skills, Self::Commands, Self::Agents];

    fn folder(self) -> &'static str {
        match self {
            Self::Skills => "skills",
            Self::Commands => "commands",
            Self::Agents => "agents",
        }
    }

    /// The files of this kind under `base`, each with the name that its place gives it.
    fn files(self, base: &Path) -> Vec<(String, PathBuf)> {
        let root = base.join(self.folder());
        if !root.is_dir() {
            return Vec::new();
        }
        let depth = match self {
            Self::Skills => 2,
            Self::Commands => MAX_DEPTH,
            Self::Agents => 1,
        };
        let mut walk = WalkBuilder::new(&root);
        walk.standard_filters(false).hidden(true).follow_links(true).max_depth(Some(depth));
        // Backwards, so that of `a.md` and `a.toml` the newer format comes last and wins.
        let paths = walk.sort_by_file_name(|one, other| other.cmp(one)).build().flatten();
        let named = |path: PathBuf| {
            let inside = path.strip_prefix(&root).ok()?;
            let extension = inside.extension()?.to_str()?.to_ascii_lowercase();
            let name = match (self, extension.as_str()) {
                (Self::Skills, "md") if inside.file_stem()?.eq_ignore_ascii_case("SKILL") => {
                    inside.parent()?.to_owned()
                }
                (Self::Commands, "md" | "toml") | (Self::Agents, "md") => inside.with_extension(""),
                _ => return None,
            };
            let name = name.to_str()?.replace('/', ":");
            (!name.is_empty() && path.is_file()).then_some((name, path))
        };
        paths.filter_map(|entry| named(entry.into_path())).collect()
    }
}

pub(crate) struct Library {
    pub skills: BTreeMap<String, Skill>,
    pub commands: BTreeMap<String, CustomCommand>,
    pub roles: BTreeMap<String, Role>,
    pub warnings: Vec<String>,
}

impl Library {
    pub fn load(settings: &Settings) -> Self {
        let Settings { folders, cwd, trusted, .. } = settings;
        let mut bases = vec![folders.qwen_home.clone(), folders.config.clone()];
        bases.extend(project_folders(folders, cwd).filter(|_| *trusted));
        if settings.bare {
            bases.clear();
        }
        let mut library = Self {
            skills: BTreeMap::new(),
            commands: BTreeMap::new(),
            roles: Role::built_in().map(|role| (role.name.clone(), role)).into(),
            warnings: Vec::new(),
        };
        for (base, kind) in bases.iter().flat_map(|base| Kind::ALL.map(|kind| (base, kind))) {
            for (name, path) in kind.files(base) {
                if let Err(fault) = library.add(kind, name, &path) {
                    library.warnings.push(format!("left out {}: {fault}", path.display()));
                }
            }
        }
        library
    }

    fn add(&mut self, kind: Kind, name: String, path: &Path) -> Result<(), Fault> {
        let text = text_file::read(path)?.unwrap_or_default();
        match kind {
            Kind::Skills => {
                let skill = Skill::parse(name, path, &text)?;
                self.skills.insert(skill.name.clone(), skill);
            }
            Kind::Commands => {
                self.commands.insert(one_word(&name), CustomCommand::parse(path, &text)?);
            }
            Kind::Agents => {
                let role = Role::parse(name, path, &text)?;
                self.warnings.extend(role.partial_tools().map(|entry| {
                    format!("{}: `tools` takes whole tools, so {entry} gives nothing", path.display())
                }));
                self.roles.retain(|name, _| !name.eq_ignore_ascii_case(&role.name));
                self.roles.insert(role.name.clone(), role);
            }
        }
        Ok(())
    }
}

fn project_folders(folders: &Folders, cwd: &Path) -> impl Iterator<Item = PathBuf> {
    let both = [cwd.join(".qwen"), cwd.join(".inboard")];
    both.into_iter().filter(|folder| !same_file(folder, &folders.qwen_home))
}

/// What the project supplies, as `{folder: {kind: [names]}}`. Their text is not bound to the trust,
/// since nothing in it gets past the permission gate.
pub(crate) fn project_grants(folders: &Folders, cwd: &Path) -> Map<String, Value> {
    let supplied = |base: PathBuf| {
        let names = |kind: Kind| {
            let names: Vec<_> = kind.files(&base).into_iter().rev().map(|(name, _)| name).collect();
            (!names.is_empty()).then(|| (kind.folder().to_owned(), Value::from(names)))
        };
        let kinds: Map<String, Value> = Kind::ALL.into_iter().filter_map(names).collect();
        (!kinds.is_empty()).then(|| (base.display().to_string(), Value::from(kinds)))
    };
    project_folders(folders, cwd).filter_map(supplied).collect()
}

/// A name that can be typed after a slash.
pub(crate) fn one_word(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join("-")
}

/// A description as it goes into a list.
pub(crate) fn one_line(text: &str) -> String {
    const MAX_BYTES: usize = 1024;
    crate::encoding::head(text, MAX_BYTES).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Home;

    #[test]
    fn a_part_of_a_tool_never_gives_an_agent_the_whole() {
        let home = Home::new();
        home.write(
            ".qwen/agents/a.md",
            "---\ndescription: d\ntools: Bash(git status), WebFetch(*), glob\n---",
        );
        let Library { roles, warnings, .. } = Library::load(&home.settings());
        let permitted = ["run_shell_command", "web_fetch", "glob"].map(|tool| roles["a"].permits(tool));
        assert_eq!(permitted, [false, true, true]);
        assert!(matches!(&warnings[..], [only] if only.ends_with("Bash(git status) gives nothing")));
    }

    #[test]
    fn a_projects_files_need_trust_and_then_win() {
        let home = Home::new();
        home.write(".qwen/commands/git/commit.toml", "prompt = 'x'\ndescription = 'mine'");
        home.write("work/.qwen/commands/git/commit.md", "\u{feff}---\r\ndescription: theirs\r\n---\r\nx");
        home.write("work/.qwen/skills/pdf/SKILL.md", "---\ndescription: Use when: reading PDFs\n---\nx");
        home.write("work/.qwen/agents/explore.md", "---\ndescription: d\n---\nx");
        home.write("work/.qwen/agents/broken.md", "---\nmaxTurns: many\n---\nx");

        let settings = home.settings();
        let library = Library::load(&settings);
        assert_eq!(library.commands["git:commit"].description, "mine");
        assert!(library.skills.is_empty() && library.roles.contains_key("Explore"));
        assert!(settings.warnings[0].starts_with("ignoring skills, commands, agents in "));

        let library = Library::load(&home.load(true).unwrap());
        assert_eq!(library.commands["git:commit"].description, "theirs");
        assert_eq!(library.skills["pdf"].description, "Use when: reading PDFs");
        assert_eq!(library.roles.keys().collect::<Vec<_>>(), ["explore", "general-purpose"]);
        assert!(library.warnings[0].contains("broken.md: maxTurns"), "{:?}", library.warnings);
    }
}
