//! What downloading and converting both need in order to write very large files.

use std::fmt;
use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A size as users read it on a model's page: in powers of ten.
#[derive(Debug, Clone, Copy)]
pub struct Gigabytes(pub u64);

impl fmt::Display for Gigabytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = if self.0 < 1_000_000_000 { 2 } else { 1 };
        f.pad(&format!("{:.decimals$} GB", self.0 as f64 / 1e9))
    }
}

/// Fails as a full disk would, but before the work and without filling the disk for other programs.
pub(crate) fn require_space(folder: &Path, bytes: u64) -> io::Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    // Some network file systems report no size at all.
    if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < bytes {
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(())
}

pub(crate) fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Takes an exclusive lock that lasts as long as the returned file, and says so if it has to wait.
pub(crate) fn lock(path: &Path, progress: &ProgressBar) -> io::Result<File> {
    let file = File::options().create(true).append(true).open(path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            progress.set_message("waiting for another process");
            file.lock()?;
            progress.set_message("");
        }
        Err(TryLockError::Error(error)) => return Err(error),
    }
    Ok(file)
}

/// Who is told how far a download or a conversion has come.
#[derive(Clone, Default)]
pub enum Progress {
    #[default]
    Hidden,
    /// A bar on a terminal; elsewhere, one line saying what takes the time.
    Stderr,
    /// Given each bar as its work starts, to show in some other way. The bar is dropped when it ends.
    Watched(Arc<dyn Fn(&ProgressBar) + Send + Sync>),
}

pub(crate) fn progress_bar(progress: &Progress, action: String, bytes: u64) -> ProgressBar {
    match progress {
        Progress::Hidden => ProgressBar::hidden(),
        Progress::Stderr => bar_on_stderr(action, bytes),
        Progress::Watched(watch) => {
            let bar = ProgressBar::hidden().with_prefix(action);
            bar.set_length(bytes);
            watch(&bar);
            bar
        }
    }
}

fn bar_on_stderr(action: String, bytes: u64) -> ProgressBar {
    let layout = "{prefix} {msg}\n{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left";
    let style = ProgressStyle::with_template(layout).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(bytes).with_style(style).with_finish(ProgressFinish::AndClear);
    if bar.is_hidden() {
        // A closed stderr is no reason to stop.
        let _ =
            io::Write::write_all(&mut io::stderr(), format!("{action} ({})\n", Gigabytes(bytes)).as_bytes());
    }
    bar.with_prefix(action)
}
