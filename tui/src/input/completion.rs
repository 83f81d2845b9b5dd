//! Completing `/commands` and `@files`.

use std::path::Path;

use inboard_protocol::SlashCommand;

const MOST_FILES: usize = 100_000;
const MOST_CANDIDATES: usize = 50;

#[derive(Debug, PartialEq, Eq)]
pub struct Candidate {
    /// Replaces the word before the cursor.
    pub text: String,
    pub detail: String,
}

/// Relative paths, without what git ignores. Those of folders end in a slash.
pub fn list_files(folder: &Path) -> Vec<String> {
    let walk = ignore::WalkBuilder::new(folder)
        .hidden(false)
        .filter_entry(|entry| entry.file_name() != ".git")
        .build();
    let name = |entry: ignore::DirEntry| {
        let path = entry.path().strip_prefix(folder).ok()?.to_str().filter(|path| !path.is_empty())?;
        Some(format!("{path}{}", if entry.file_type()?.is_dir() { "/" } else { "" }))
    };
    walk.flatten().filter_map(name).take(MOST_FILES).collect()
}

pub fn commands(query: &str, commands: &[SlashCommand]) -> Vec<Candidate> {
    let query = query.to_lowercase();
    let mut found: Vec<_> =
        commands.iter().filter(|command| command.name.to_lowercase().contains(&query)).collect();
    found.sort_by_key(|command| (command.name != query, !command.name.starts_with(&query), &command.name));
    let candidate = |command: &SlashCommand| Candidate {
        text: format!("/{}", command.name),
        detail: command.description.clone(),
    };
    // Another name for a command, typed in full, must not be completed to a different command.
    let is_alias =
        SlashCommand::meant_by(&query) != query && found.iter().all(|command| command.name != query);
    let alias = is_alias.then(|| Candidate { text: format!("/{query}"), detail: String::new() });
    alias.into_iter().chain(found.into_iter().map(candidate)).collect()
}

pub fn files(query: &str, paths: &[String]) -> Vec<Candidate> {
    let query = query.trim_start_matches("./").to_lowercase();
    let mut found: Vec<_> = paths.iter().filter_map(|path| Some((rank(&query, path)?, path))).collect();
    let order = |&(rank, path): &(u8, &'_ String)| {
        (rank, path.trim_end_matches('/').matches('/').count(), path.starts_with('.'))
    };
    found.sort_by(|a, b| order(a).cmp(&order(b)).then(a.1.cmp(b.1)));
    let candidate = |(_, path): (u8, &String)| Candidate {
        text: format!("@{}", path.replace(' ', "\\ ")),
        detail: String::new(),
    };
    found.into_iter().take(MOST_CANDIDATES).map(candidate).collect()
}

/// Lower is better: the start of the path or name, then any part of it, then its letters in order.
fn rank(query: &str, path: &str) -> Option<u8> {
    let path = path.to_lowercase();
    let name = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let mut letters = path.chars();
    if path.starts_with(query) || name.starts_with(query) {
        Some(0)
    } else if path.contains(query) {
        Some(1)
    } else {
        query.chars().all(|wanted| letters.any(|letter| letter == wanted)).then_some(2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_comes_before_the_commands_that_contain_it() {
        let known = ["new-feature", "reset", "reset-db"]
            .map(|name| SlashCommand { name: name.into(), description: String::new() });
        let found =
            |query| commands(query, &known).into_iter().map(|candidate| candidate.text).collect::<Vec<_>>();
        assert_eq!(found("new"), ["/new", "/new-feature"]);
        assert_eq!(found("reset"), ["/reset", "/reset-db"]);
    }

    #[test]
    fn files_are_found_loosely_and_ignored_ones_are_not() {
        let folder = tempfile::tempdir().unwrap();
        for path in [".git/HEAD", "target/main.o", "src/Main.rs", "src/domain.rs", "my animal notes.txt"] {
            let path = folder.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        std::fs::write(folder.path().join(".gitignore"), "target").unwrap();
        let paths = list_files(folder.path());
        let found =
            |query| files(query, &paths).into_iter().map(|candidate| candidate.text).collect::<Vec<_>>();
        assert_eq!(found("main"), ["@src/Main.rs", "@src/domain.rs", "@my\\ animal\\ notes.txt"]);
        assert_eq!(found("HEAD"), [""; 0]);
    }
}
