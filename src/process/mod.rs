//! A run's process: it answers, lets its command return, and stays behind.
//!
//! The command forks at once. The child does everything; the parent only passes signals on and
//! waits for the exit code.

mod caller;
mod parent;
mod signals;
mod sys;

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use rustix::process::{Signal, kill_current_process_group};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::reporter::Reporter;
use caller::Caller;
pub use sys::{adopt, set_variables};

/// How long a cancelled job has to end its children and return.
const CANCEL_GRACE: Duration = Duration::from_secs(3);
/// Lets tasks run their destructors at exit without waiting for one that blocks.
const EXIT_GRACE: Duration = Duration::from_millis(100);
/// A shell sends no signal when it brings a running job to the foreground.
const FOREGROUND_CHECK: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Leaves the caller's process group at once, so that no signal meant for this command can
    /// stop or kill a model that other runs borrow.
    Headless,
    /// Stays in the foreground group until the session ends, because it needs the terminal.
    Terminal,
    /// Does not fork.
    Foreground,
    /// Does not fork, and takes a signal as the ordinary request to finish.
    Service,
}

type Tasks = Arc<Mutex<Vec<BoxFuture<'static, ()>>>>;

/// What a job knows of the process that it runs in.
#[derive(Clone)]
pub struct Run {
    mode: Mode,
    signal: Arc<OnceLock<Signal>>,
    cancelled: CancellationToken,
    terminated: CancellationToken,
    returned: CancellationToken,
    settled: CancellationToken,
    paused: watch::Sender<bool>,
    reporter: Arc<OnceLock<Reporter>>,
    work: Tasks,
    stays: Tasks,
}

impl Run {
    fn new(mode: Mode) -> Self {
        Self {
            mode,
            signal: Arc::default(),
            cancelled: CancellationToken::new(),
            terminated: CancellationToken::new(),
            returned: CancellationToken::new(),
            settled: CancellationToken::new(),
            paused: watch::Sender::new(false),
            reporter: Arc::default(),
            work: Tasks::default(),
            stays: Tasks::default(),
        }
    }

    /// Fires when the command is interrupted or killed. The job must then end its children and return.
    pub fn cancelled(&self) -> CancellationToken {
        self.cancelled.clone()
    }

    /// Fires when this process itself, and not only its command, is told to end.
    pub fn terminated(&self) -> CancellationToken {
        self.terminated.clone()
    }

    /// Fires when the job has returned.
    pub fn returned(&self) -> CancellationToken {
        self.returned.clone()
    }

    /// Fires when the work given to [`afterwards`](Self::afterwards) is done.
    pub fn settled(&self) -> CancellationToken {
        self.settled.clone()
    }

    /// True while the command is stopped, as by Ctrl-Z.
    pub fn paused(&self) -> watch::Receiver<bool> {
        self.paused.subscribe()
    }

    /// Adds work for after the command has returned, when the working directory is `/` and the
    /// standard streams lead nowhere. Without a fork it is dropped, and a stop may cut it short.
    pub fn afterwards(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.work.lock().unwrap_or_else(PoisonError::into_inner).push(Box::pin(work));
    }

    /// Once the job has returned, the process lives exactly as long as `stay` is pending.
    pub fn stay_for(&self, stay: impl Future<Output = ()> + Send + 'static) {
        self.stays.lock().unwrap_or_else(PoisonError::into_inner).push(Box::pin(stay));
    }

    pub fn stays_behind(&self) -> bool {
        matches!(self.mode, Mode::Headless | Mode::Terminal)
    }

    /// Ctrl-Z for a terminal in raw mode: stops the command, and resolves when it is in the
    /// foreground again. The terminal must be restored, and left unread, meanwhile.
    pub async fn suspend(&self) {
        let mut paused = self.paused();
        if sys::is_ignored(Signal::TSTP) || kill_current_process_group(Signal::TSTP).is_err() {
            return;
        }
        while self.stays_behind() && paused.changed().await.is_ok() && *paused.borrow_and_update() {}
        // After `bg`, touching the terminal would stop this process and all who borrow from it.
        while inboard_tui::is_in_background() && !self.cancelled.is_cancelled() {
            tokio::time::sleep(FOREGROUND_CHECK).await;
        }
    }

    /// In place of stderr, from now on.
    pub fn report_to(&self, reporter: Reporter) {
        self.reporter.set(reporter).ok();
    }

    pub fn reporter(&self) -> Reporter {
        self.reporter.get().cloned().unwrap_or_default()
    }

    pub fn note(&self, text: &str) {
        self.reporter().note(text);
    }

    fn cancel(&self, signal: Signal) {
        self.signal.get_or_init(|| signal);
        self.cancelled.cancel();
        self.paused.send_replace(false);
    }

    async fn perform(&self, job: impl AsyncFnOnce(Run) -> u8) -> u8 {
        let overdue = async {
            self.cancelled.cancelled().await;
            tokio::time::sleep(CANCEL_GRACE).await;
        };
        let code = tokio::select! {
            code = job(self.clone()) => code,
            () = overdue, if self.mode != Mode::Service => 1,
        };
        io::stdout().flush().ok();
        self.returned.cancel();
        self.fatal_signal().map_or(code, sys::exit_code)
    }

    fn fatal_signal(&self) -> Option<Signal> {
        self.signal.get().copied().filter(|_| self.mode != Mode::Service)
    }

    async fn stay_behind(&self, caller: Option<Caller>, code: u8) -> io::Result<()> {
        let take = |tasks: &Tasks| std::mem::take(&mut *tasks.lock().unwrap_or_else(PoisonError::into_inner));
        let (mut work, stays) = (take(&self.work), take(&self.stays));
        match caller {
            Some(caller) if !(work.is_empty() && stays.is_empty()) => caller.release(code)?,
            _ => work.clear(),
        }
        let (terminated, settled) = (self.terminated(), self.settled());
        tokio::spawn(async move {
            let _settled = settled.drop_guard();
            terminated.run_until_cancelled(join_all(work)).await;
        });
        if stays.is_empty() {
            self.settled.cancelled().await;
        }
        join_all(stays).await;
        Ok(())
    }
}

/// Runs `job` on a new runtime and gives its exit code to the caller. No thread may exist yet.
pub fn run(mode: Mode, job: impl AsyncFnOnce(Run) -> u8) -> ExitCode {
    run_and_tidy(mode, || {}, job)
}

/// The same. If it forks, the parent calls `tidy` when the job is over, before it tells of a crash.
pub fn run_and_tidy(mode: Mode, tidy: impl FnOnce(), job: impl AsyncFnOnce(Run) -> u8) -> ExitCode {
    try_run(Run::new(mode), tidy, job).unwrap_or_else(|error| {
        eprintln!("inboard: cannot set up the process: {error}");
        ExitCode::FAILURE
    })
}

fn try_run(run: Run, tidy: impl FnOnce(), job: impl AsyncFnOnce(Run) -> u8) -> io::Result<ExitCode> {
    let mut caller = None;
    if run.stays_behind() {
        let inherited = caller::open_files()?;
        let (to_child, to_parent) = UnixStream::pair()?;
        if let Some(child) = sys::fork()? {
            drop(to_parent);
            return parent::wait(child, to_child, tidy);
        }
        caller = Some(Caller::new(to_parent, inherited));
        if run.mode == Mode::Headless {
            rustix::process::setsid()?;
        }
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let code = runtime.block_on(async {
        signals::watch(&run, caller.as_ref())?;
        let code = run.perform(job).await;
        run.stay_behind(caller, code).await.map(|()| code)
    });
    runtime.shutdown_timeout(EXIT_GRACE);
    match run.fatal_signal() {
        Some(signal) if !run.stays_behind() => Ok(sys::die_by(signal)),
        _ => code.map(ExitCode::from),
    }
}
