//! The places that the gate treats specially, with symlinks resolved.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::GateConfig;
use crate::paths::{self, is_within, resolve, resolve_entry};
use crate::rule::Anchors;
use crate::shell::{Access, Repository};

/// Under the home folder, unless absolute.
const CREDENTIALS: &str = "
    .ssh .gnupg .aws .azure .kube .oci .config/gcloud .docker/config.json .config/containers/auth.json .netrc
    .git-credentials .config/git/credentials .config/gh .config/glab-cli .config/rclone .config/op .config/sops
    .npmrc .pypirc .cargo/credentials .cargo/credentials.toml .gem/credentials .huggingface/token
    .cache/huggingface/token .cache/huggingface/stored_tokens .kaggle .pgpass .my.cnf .s3cfg .vault-token
    .terraform.d/credentials.tfrc.json .password-store .local/share/keyrings .local/share/kwalletd .Xauthority
    .mozilla .thunderbird .config/google-chrome .config/chromium .config/BraveSoftware .config/microsoft-edge
    .qwen/oauth_creds.json .qwen/mcp-oauth-tokens.json .qwen/.env .qwen/settings.json .claude/.credentials.json
    .codex/auth.json .gemini/oauth_creds.json
    /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssl/private /run/secrets
    /etc/ssh/ssh_host_rsa_key /etc/ssh/ssh_host_ecdsa_key /etc/ssh/ssh_host_ed25519_key";

/// Files whose contents run as the user without anyone looking. Under the home folder, unless absolute.
const STARTUP_FILES: &str = "
    .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .zshrc .zshenv .zprofile .config/fish
    .gitconfig .config/git .config/autostart .config/systemd .qwen /etc/qwen-code";

const PROCESSES: &str = "/proc";
const SETTINGS_FOLDERS: [&str; 2] = [".qwen", ".inboard"];

pub(super) struct Places {
    pub anchors: Anchors,
    /// The workspace, then the extra roots.
    pub roots: Vec<PathBuf>,
    pub sealed: Vec<PathBuf>,
    pub steered: bool,
    readable: Vec<PathBuf>,
    configured_secrets: Vec<PathBuf>,
    configured_guarded: Vec<PathBuf>,
    secrets: OnceLock<Vec<PathBuf>>,
}

impl Places {
    pub fn new(config: &GateConfig) -> Self {
        let workspace = resolve(&config.workspace);
        let absolute = |paths: &[PathBuf]| paths.iter().map(|path| workspace.join(path)).collect::<Vec<_>>();
        let resolved =
            |paths: &[PathBuf]| absolute(paths).iter().map(|path| resolve(path)).collect::<Vec<_>>();
        Self {
            roots: [vec![workspace.clone()], resolved(&config.extra_roots)].concat(),
            sealed: resolved(&config.sealed),
            steered: config.steered,
            readable: resolved(&config.readable),
            configured_secrets: absolute(&config.secrets),
            configured_guarded: absolute(&config.guarded),
            secrets: OnceLock::new(),
            anchors: Anchors {
                project_root: config.project_root.as_deref().map_or_else(|| workspace.clone(), resolve),
                home: resolve(&config.home),
                workspace,
            },
        }
    }

    fn under_home(&self, names: &'static str) -> impl Iterator<Item = PathBuf> {
        names.split_ascii_whitespace().map(|name| self.anchors.home.join(name))
    }

    pub fn in_workspace(&self, path: &Path) -> bool {
        is_within(path, &self.roots)
    }

    pub fn is_readable(&self, path: &Path) -> bool {
        self.in_workspace(path) || is_within(path, &self.readable)
    }

    /// Whether the folder is the home folder or above it: too much to hand to an unknown program.
    pub fn is_too_wide(&self, folder: &Path) -> bool {
        self.anchors.home.starts_with(folder)
    }

    pub fn secrets(&self) -> &[PathBuf] {
        self.secrets.get_or_init(|| {
            both_ends(self.under_home(CREDENTIALS).chain(self.configured_secrets.iter().cloned()))
        })
    }

    pub fn is_secret(&self, path: &Path) -> bool {
        // A process's environment holds our own API key.
        let is_environment = path.starts_with(PROCESSES) && path.ends_with("environ");
        is_environment || is_within(path, self.secrets())
    }

    /// False only if [`Self::is_secret`] holds for no entry of the folder.
    pub fn may_hold_secret(&self, folder: &Path) -> bool {
        folder.starts_with(PROCESSES)
            || self
                .secrets()
                .iter()
                .any(|secret| folder.starts_with(secret) || secret.parent() == Some(folder))
    }

    pub fn encloses_secret(&self, access: &Access) -> bool {
        self.secrets().iter().any(|secret| access.encloses(secret) && secret.exists())
    }

    /// The guarded paths, whether or not they exist. Repositories come and go, so this looks afresh.
    pub fn guarded(&self) -> Vec<PathBuf> {
        let mut guarded: Vec<PathBuf> = self.under_home(STARTUP_FILES).collect();
        guarded.extend(self.configured_guarded.iter().chain(&self.sealed).cloned());
        for root in &self.roots {
            guarded.extend(SETTINGS_FOLDERS.map(|name| root.join(name)));
            let Repository { work_tree, git_dir } = Repository::around(root);
            guarded.extend(
                Some(work_tree.join(".git")).filter(|pointer| pointer.is_file() || pointer.is_symlink()),
            );
            git_settings(&git_dir, &mut guarded);
        }
        // A workspace that the user opened inside such a folder is theirs to edit.
        both_ends(guarded.into_iter())
            .into_iter()
            .filter(|path| !self.anchors.workspace.starts_with(path))
            .collect()
    }

    /// `guarded` is from [`Self::guarded`]. Besides those, any `.git` or settings folder counts, at any depth.
    pub fn is_guarded(&self, path: &Path, guarded: &[PathBuf]) -> bool {
        let inside = self.roots.iter().find_map(|root| path.strip_prefix(root).ok()).unwrap_or(path);
        let is_special = |name: &std::ffi::OsStr| {
            SETTINGS_FOLDERS.iter().chain(&[".git"]).any(|special| name.eq_ignore_ascii_case(special))
        };
        inside.iter().any(is_special) || is_within(path, guarded)
    }
}

/// For a path that is a symlink, both the link and what it leads to.
fn both_ends(paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut ends = Vec::new();
    for entry in paths.map(|path| resolve_entry(&path)) {
        ends.extend(entry.is_symlink().then(|| resolve(&entry)));
        ends.push(entry);
    }
    ends
}

/// What git runs, or takes its configuration from, in a repository and its submodules.
fn git_settings(git_dir: &Path, found: &mut Vec<PathBuf>) {
    if !git_dir.join("HEAD").exists() {
        return;
    }
    found.extend(["hooks", "config"].map(|name| git_dir.join(name)));
    let linked = paths::entries(&git_dir.join("worktrees")).map(|entry| entry.path());
    for folder in linked.chain([git_dir.to_owned()]) {
        found.extend(
            ["commondir", "config.worktree"].map(|name| folder.join(name)).into_iter().filter(|p| p.exists()),
        );
    }
    // A submodule's name may have slashes.
    let mut pending = vec![git_dir.join("modules")];
    while let Some(folder) = pending.pop() {
        for entry in paths::entries(&folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        {
            if entry.path().join("HEAD").exists() {
                git_settings(&entry.path(), found);
            } else {
                pending.push(entry.path());
            }
        }
    }
}
