//! Lets cron and systemd, which lack a login's variables, find the models that a login downloaded.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, symlink};

use inboard_models::Hub;

use crate::folders::Folders;

/// A run whose variables move the Hugging Face cache leaves a link to it, and a run with neither
/// such variables nor a terminal type follows the link.
pub fn hub(variable: impl Fn(&str) -> Option<String>, folders: &Folders) -> Hub {
    let hub = Hub::from_variables(&variable, &folders.cache);
    let usual = Hub::from_variables(|name| variable(name).filter(|_| name == "HOME"), &folders.cache);
    let state = Folders::under(&folders.home).state;
    let link = state.join("models");
    let is_moved = hub.folder() != usual.folder();
    let last = fs::read_link(&link).ok();

    if !is_moved && variable("TERM").is_none() {
        let Some(last) = last.filter(|folder| folder.is_dir()) else { return hub };
        let moved = |name: &str| {
            if name == "HF_HUB_CACHE" { last.to_str().map(str::to_owned) } else { variable(name) }
        };
        return Hub::from_variables(moved, &folders.cache);
    }
    // A home folder that cannot be written costs only this convenience.
    if last.is_some_and(|last| last != hub.folder()) {
        fs::remove_file(&link).ok();
    }
    if let Some(folder) = std::path::absolute(hub.folder()).ok().filter(|_| is_moved) {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(state)
            .and_then(|()| symlink(folder, link))
            .ok();
    }
    hub
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cron_finds_the_cache_that_the_last_login_used() {
        let home = tempfile::tempdir().unwrap();
        let (usual, disk) = (home.path().join(".cache/huggingface/hub"), home.path().join("disk"));
        fs::create_dir_all(disk.join("hub")).unwrap();
        let folder_with = |variables: &[(&str, &str)]| {
            let all = [&[("HOME", home.path().to_str().unwrap())], variables].concat();
            let variable =
                |name: &str| all.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
            hub(variable, &Folders::under(home.path())).folder().to_owned()
        };
        assert_eq!(folder_with(&[]), usual);
        assert_eq!(folder_with(&[("HF_HOME", disk.to_str().unwrap())]), disk.join("hub"));
        assert_eq!(folder_with(&[]), disk.join("hub"));
        assert_eq!(folder_with(&[("TERM", "xterm")]), usual);
        assert_eq!(folder_with(&[]), usual);
    }
}
