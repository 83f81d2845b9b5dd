//! A confined command's environment: no secrets, and somewhere to write.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

/// Anywhere in a name.
const FRAGMENTS: [&str; 8] =
    ["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY", "COOKIE", "WEBHOOK"];
/// As a whole word of a name, so that `TOKENIZERS_PARALLELISM` and `GIT_AUTHOR_NAME` stay.
const WORDS: [&str; 9] = ["KEY", "KEYS", "TOKEN", "AUTH", "AUTHTOKEN", "PASS", "PAT", "DSN", "JWT"];
/// They lead to other programs, which cannot be reached anyway.
const ADDRESSES: [&str; 3] = ["DBUS_SESSION_BUS_ADDRESS", "WSL_INTEROP", "MYSQL_PWD"];

/// Build tools that stop when their cache in the home folder is read-only, and can fill a new one offline.
const CACHES: [&str; 5] =
    ["GOCACHE", "CCACHE_DIR", "ZIG_GLOBAL_CACHE_DIR", "TRITON_CACHE_DIR", "UV_CACHE_DIR"];
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// Points the build tools that ignore `TMPDIR` at `temp`.
pub(super) fn move_scratch_files(command: &mut Command, temp: &Path) {
    for name in CACHES {
        command.env(name, temp.join(name.to_lowercase()));
    }
    let mut options = value_of(command, JAVA_OPTIONS).unwrap_or_default();
    options.push(format!(" -Djava.io.tmpdir=\"{}\"", temp.display()));
    command.env(JAVA_OPTIONS, options);
}

/// Vim and Neovim stop at an error when they cannot save their history or swap files in the home folder.
pub(super) fn keep_vim_from_home(command: &mut Command) {
    let mut script =
        OsString::from("silent! set viminfofile=NONE\nif has('nvim')\nset directory=$TMPDIR//\nendif\n");
    // With this variable set they do not look for the user's own configuration, so the script does.
    script.push(value_of(command, "VIMINIT").unwrap_or_else(|| include_str!("vimrc.vim").into()));
    command.env("VIMINIT", script);
}

pub(super) fn value_of(command: &Command, variable: &str) -> Option<OsString> {
    command.get_envs().find(|(name, _)| *name == variable)?.1.map(OsStr::to_owned)
}

pub(super) fn remove_secrets(command: &mut Command) {
    let set = command.get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
    let secret: Vec<OsString> = set
        .chain(std::env::vars_os())
        .filter(|(name, value)| looks_secret(name, value))
        .map(|(name, _)| name)
        .collect();
    for name in secret {
        command.env_remove(name);
    }
}

fn looks_secret(name: &OsStr, value: &OsStr) -> bool {
    let (name, value) = (name.to_string_lossy().to_uppercase(), value.to_string_lossy());
    // Names of git settings, which git requires once GIT_CONFIG_COUNT is set.
    if name.starts_with("GIT_CONFIG_KEY_") {
        return false;
    }
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    let has_password = authority
        .and_then(|authority| authority.rsplit_once('@'))
        .is_some_and(|(user, _)| user.contains(':'));
    has_password
        || value.contains("PRIVATE KEY-----")
        || FRAGMENTS.iter().any(|fragment| name.contains(fragment))
        || name.split('_').any(|word| WORDS.contains(&word))
        || ADDRESSES.contains(&name.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_settings() {
        let is_secret = |name: &str, value: &str| looks_secret(name.as_ref(), value.as_ref());
        for name in [
            "OPENAI_API_KEY",
            "HF_TOKEN",
            "AWS_SECRET_ACCESS_KEY",
            "PGPASSWORD",
            "SSH_AUTH_SOCK",
            "npm_config__authToken",
        ] {
            assert!(is_secret(name, "x"), "{name}");
        }
        for name in
            ["PATH", "PWD", "TOKENIZERS_PARALLELISM", "GIT_AUTHOR_NAME", "KEYBOARD", "GIT_CONFIG_KEY_0"]
        {
            assert!(!is_secret(name, "x"), "{name}");
        }
        assert!(is_secret("DATABASE_URL", "postgres://me:hunter2@db/app"));
        assert!(!is_secret("DATABASE_URL", "postgres://db:5432/a@b"));
    }
}
