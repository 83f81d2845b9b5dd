//! Dual Output: another program watches a session through one file and steers it through another.
//!
//! It stands between the session and its view, so it works the same under every view. Neither file
//! is ever read or written on the view's thread.

mod bridge;
mod input;
mod mirror;
mod target;

use std::io;
use std::path::PathBuf;

use inboard_agent::settings::{Settings, SettingsError};
use inboard_permissions::probe_sandboxes;
use inboard_protocol::SessionHandle;
use tokio_util::sync::CancellationToken;

use self::input::Input;
use self::target::Target;
use crate::cli::PolicyArgs;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Dual Output")]
pub struct DualArgs {
    /// Mirror the session as JSON lines to this descriptor, 3 or above
    #[arg(long, value_name = "N", conflicts_with = "json_file", allow_negative_numbers = true)]
    json_fd: Option<i32>,
    /// Mirror it to a file, a FIFO or /dev/fd/N
    #[arg(long, value_name = "PATH")]
    json_file: Option<PathBuf>,
    /// Take prompts and answers as JSON lines from a file or a FIFO
    #[arg(long, value_name = "PATH")]
    pub input_file: Option<PathBuf>,
}

impl DualArgs {
    /// Only for the terminal interface: a script's run must not take over the files of an open session.
    pub fn or_settings(&self, settings: &Settings) -> Result<Self, SettingsError> {
        let path = |key| {
            let path = settings.get::<PathBuf>(key)?.filter(|path| !path.as_os_str().is_empty());
            Ok::<_, SettingsError>(path.map(|path| settings.absolute(&path)))
        };
        Ok(Self {
            json_fd: self.json_fd,
            json_file: self.json_file.clone().or(path("dualOutput.jsonFile")?),
            input_file: self.input_file.clone().or(path("dualOutput.inputFile")?),
        })
    }
}

/// What the view around it is like.
#[derive(Clone, Copy)]
pub struct Manner {
    /// Somebody else can answer requests too.
    pub watched: bool,
    /// The view submits a first prompt.
    pub starts_busy: bool,
    /// Otherwise it waits for `/quit`.
    pub ends_when_idle: bool,
}

pub struct Dual {
    output: Option<Target>,
    input: Option<Input>,
    /// The session shows these once it has started.
    warnings: Vec<String>,
}

impl Dual {
    /// Neither fails nor waits: what cannot be used is left out, with a warning.
    pub fn open(args: &DualArgs) -> Self {
        let mut warnings = Vec::new();
        let mut warn = |what: &str, name: &dyn std::fmt::Display, error: &io::Error| {
            warnings.push(format!("running without the JSON {what}, {name}: {error}"));
        };
        let output = match (args.json_fd, &args.json_file) {
            (Some(fd), _) => Target::descriptor(fd)
                .inspect_err(|error| warn("output", &format_args!("descriptor {fd}"), error))
                .ok(),
            (None, Some(path)) => {
                Target::path(path).inspect_err(|error| warn("output", &path.display(), error)).ok()
            }
            (None, None) => None,
        };
        let input = args.input_file.as_ref().and_then(|path| {
            Input::open(path, output.as_ref()).inspect_err(|error| warn("input", &path.display(), error)).ok()
        });
        let mut dual = Self { output, input, warnings };
        dual.warnings.extend(dual.hindrance());
        dual
    }

    /// Told at the start, rather than by a build or a checkout that fails halfway.
    fn hindrance(&self) -> Option<String> {
        let cwd = std::env::current_dir().ok().filter(|_| self.has_input())?;
        let file = self.files().into_iter().find(|file| file.starts_with(&cwd))?;
        probe_sandboxes().seal.is_err().then(|| {
            format!(
                "without user namespaces, guarding {} keeps scripts and git from making, replacing or removing \
                 files in the folders that lead to it; put Dual Output's files elsewhere, such as in $XDG_RUNTIME_DIR",
                file.display()
            )
        })
    }

    pub fn has_input(&self) -> bool {
        self.input.is_some()
    }

    /// No tool may write the files, or the model could approve its own calls.
    pub fn guard(&self, policy: &mut PolicyArgs) {
        (policy.guarded, policy.steered) = (self.files(), self.has_input());
    }

    fn files(&self) -> Vec<PathBuf> {
        let (output, input) = (self.output.iter().flat_map(Target::file), self.input.iter().map(Input::file));
        output.chain(input).collect()
    }

    /// The session as the view is to see it, and a token that fires when the view should end.
    pub fn attach(self, session: SessionHandle, manner: Manner) -> (SessionHandle, CancellationToken) {
        let quit = CancellationToken::new();
        if self.output.is_none() && self.input.is_none() && self.warnings.is_empty() {
            return (session, quit);
        }
        (bridge::start(self, session, manner, quit.clone()), quit)
    }
}
