//! Running commands: each in a session of its own, on a terminal or on pipes.

mod capture;
mod process;
mod running;
mod terminal;
#[cfg(test)]
mod tests;
mod watchdog;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use inboard_permissions::{SandboxError, SandboxKind};
use inboard_protocol::{Screen, ShellInput, TaskInfo};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::capture::Capture;
pub use self::process::Exit;
use self::process::{Channel, Process};
use self::running::Running;
use self::terminal::Size;
pub(crate) use self::terminal::plain_line;
use self::watchdog::Watchdog;
use crate::tools::{OutputLimits, RunContext};

/// Nothing may wait for a pager or a password.
const ALWAYS: [(&str, &str); 11] = [
    ("QWEN_CODE", "1"),
    ("INBOARD", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("SYSTEMD_PAGER", "cat"),
    ("GH_PAGER", "cat"),
    ("AWS_PAGER", ""),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GCM_INTERACTIVE", "never"),
    ("DEBIAN_FRONTEND", "noninteractive"),
];
/// On pipes nobody can type, so an editor has to return at once.
const ON_PIPES: [(&str, &str); 5] = [
    ("TERM", "dumb"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("EDITOR", "true"),
    ("VISUAL", "true"),
];

#[derive(Debug, Clone, Default)]
pub struct ShellOptions {
    /// All that a command inherits.
    pub environment: Vec<(OsString, OsString)>,
    pub session_id: String,
    pub project_dir: PathBuf,
    /// For long output and logs. Files in it are removed after a week.
    pub output_dir: PathBuf,
    /// The columns and rows of a terminal, or `None` for pipes.
    pub terminal: Option<(u16, u16)>,
    pub limits: OutputLimits,
}

pub struct Request {
    pub command: String,
    pub directory: PathBuf,
    /// Does not apply in the background.
    pub timeout: Duration,
    pub background: bool,
}

pub struct Outcome {
    /// Plain text, short enough for the model.
    pub output: String,
    /// The same in colour, if the command had a terminal.
    pub screen: Option<Screen>,
    pub ending: Ending,
    /// Set if the command, or something that it started, still runs.
    pub task: Option<TaskInfo>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exited(Exit),
    TimedOut,
    Cancelled,
    Backgrounded,
}

#[derive(Debug, thiserror::Error)]
pub enum ShellError {
    #[error("Could not start bash: {0}")]
    Start(#[from] std::io::Error),
    #[error("The command was not run: {0}")]
    Sandbox(#[from] SandboxError),
}

/// The commands of one session.
pub struct Shell {
    options: ShellOptions,
    state: Mutex<State>,
    closing: CancellationToken,
    commands: TaskTracker,
}

#[derive(Default)]
struct State {
    watchdog: Option<Arc<Watchdog>>,
    size: Option<Size>,
    foreground: HashMap<String, mpsc::UnboundedSender<ShellInput>>,
    tasks: Vec<Task>,
}

struct Task {
    info: TaskInfo,
    stop: CancellationToken,
    outcome: watch::Receiver<Option<String>>,
}

impl Shell {
    pub fn new(options: ShellOptions) -> Arc<Self> {
        let size = options.terminal.map(|(columns, rows)| Size::new(columns, rows));
        let state = Mutex::new(State { size, ..State::default() });
        Arc::new(Self { options, state, closing: CancellationToken::new(), commands: TaskTracker::new() })
    }

    pub async fn run(&self, request: &Request, context: &RunContext) -> Result<Outcome, ShellError> {
        let _tracked = self.commands.token();
        let mut running = self.start(request, context)?;
        let ending = if request.background {
            Ending::Backgrounded
        } else {
            let (sender, inputs) = mpsc::unbounded_channel();
            self.state().foreground.insert(context.call_id.clone(), sender);
            let ending = running.foreground(request.timeout, inputs, context, &self.closing).await;
            self.state().foreground.remove(&context.call_id);
            ending
        };
        let (output, screen) = running.output();
        let alive = ending == Ending::Backgrounded || running.is_alive();
        let task = alive.then(|| self.adopt(running, &request.command));
        Ok(Outcome { output, screen, ending, task })
    }

    /// False if that call is not running in the foreground. A new size also holds for later commands.
    pub fn send(&self, call_id: &str, input: ShellInput) -> bool {
        let mut state = self.state();
        if let (ShellInput::Resize { columns, rows }, Some(size)) = (&input, &mut state.size) {
            *size = Size::new(*columns, *rows);
        }
        state.foreground.get(call_id).is_some_and(|sender| sender.send(input).is_ok())
    }

    pub fn tasks(&self) -> Vec<TaskInfo> {
        let current = |task: &Task| TaskInfo { outcome: task.outcome.borrow().clone(), ..task.info.clone() };
        self.state().tasks.iter().map(current).collect()
    }

    /// How the task ended, or `None` if there is no such task.
    pub async fn stop(&self, task_id: &str) -> Option<String> {
        let mut outcome = {
            let state = self.state();
            let task = state.tasks.iter().find(|task| task.info.id == task_id)?;
            task.stop.cancel();
            task.outcome.clone()
        };
        outcome.wait_for(Option::is_some).await.ok()?.clone()
    }

    /// Ends every command, giving each the chance to clean up.
    pub async fn shutdown(&self) {
        self.closing.cancel();
        self.commands.close();
        self.commands.wait().await;
        self.state().watchdog = None;
    }

    fn start(&self, request: &Request, context: &RunContext) -> Result<Running, ShellError> {
        let (watchdog, size) = {
            let mut state = self.state();
            let watchdog = match &state.watchdog {
                Some(watchdog) if watchdog.is_alive() => watchdog.clone(),
                _ => state.watchdog.insert(Arc::new(Watchdog::start(&self.options.environment)?)).clone(),
            };
            // Nobody looks at a background command's screen, and its log reads better without one.
            (watchdog, state.size.filter(|_| !request.background))
        };
        let channel = match size.map(Channel::terminal) {
            Some(Ok(channel)) => channel,
            _ => Channel::pipe()?,
        };
        let mut command = Command::new("bash");
        command.args(["-c", "--", &request.command]).current_dir(&request.directory);
        command.env_clear().envs(self.options.environment.iter().cloned()).envs(ALWAYS);
        command.env("QWEN_CODE_SESSION_ID", &self.options.session_id);
        command.env("QWEN_CODE_PROJECT_DIR", &self.options.project_dir).env("PWD", &request.directory);
        let size = size.filter(|_| channel.is_terminal());
        match size {
            Some(_) => command.env("TERM", "xterm-256color").env_remove("COLUMNS").env_remove("LINES"),
            None => command.envs(ON_PIPES),
        };
        if context.confinement.kind() != SandboxKind::None {
            watchdog.mark(&mut command);
        }
        let process = Process::spawn(command, channel, &context.confinement, watchdog)?;
        Ok(Running::new(process, Capture::new(&self.options.output_dir, self.options.limits), size))
    }

    fn adopt(&self, mut running: Running, command: &str) -> TaskInfo {
        let log = running.start_log();
        let stop = self.closing.child_token();
        let (finished, outcome) = watch::channel(None);
        let mut state = self.state();
        let info = TaskInfo {
            id: format!("bg{}", state.tasks.len() + 1),
            command: command.into(),
            log,
            outcome: None,
        };
        state.tasks.push(Task { info: info.clone(), stop: stop.clone(), outcome });
        self.commands.spawn(async move {
            let outcome = running.background(&stop).await;
            finished.send_replace(Some(outcome));
        });
        info
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}
