//! Taking the workspace's files back to how they were before a prompt.
//!
//! A turn that may write is bracketed by two scans, and only their difference is recorded. So
//! changes made by commands are included, and those that the user makes between turns are not.
//! A file is asked about unless a call that is known to write it made the change. Git is not involved.

mod calls;
mod journal;
mod objects;
mod packs;
mod recorder;
mod restoring;
mod scan;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub use self::calls::Writes;
use self::calls::{Author, Calls};
use self::journal::{Change, Journal, Turn};
use self::objects::{Content, Objects};
pub use self::recorder::Recorder;
pub use self::restoring::{Overwrite, Plan};
pub use self::scan::Reach;
use self::scan::{Changed, Scanner};
use crate::atomic;

/// A scan of fewer files is over before anybody notices, so it is done at the last moment.
const SLOW_SCAN_FILES: usize = 2000;
/// The longer ago a scan was, the more of the user's own work a command may have overwritten since.
const SCAN_LIFETIME: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum RewindError {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("the workspace holds more than {0}, so rewinding covers the edit tools but not commands")]
    TooLarge(String),
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> RewindError + '_ {
    move |source| RewindError::Io { path: path.to_owned(), source }
}

struct OpenTurn {
    prompt: usize,
    calls: Calls,
    /// When the scan began that the turn's commands are measured against.
    scanned: Option<SystemTime>,
    /// Files that an edit tool wrote, which may be ignored or outside the workspace.
    tracked: BTreeMap<PathBuf, Option<Content>>,
    /// The same, for files that the scan did not know: a command of this turn may have made them.
    tracked_late: BTreeMap<PathBuf, Option<Content>>,
    /// The gap that this turn noted when it began. It is taken back once all changes are recorded.
    gap: Option<PathBuf>,
    /// Who had last changed a file when a call came to write it, which leaves no trace on the file.
    earlier_authors: BTreeMap<PathBuf, Author>,
}

/// One session's record of file changes. Every method blocks.
pub struct Checkpoints {
    store: PathBuf,
    workspace: PathBuf,
    objects: Objects,
    scanner: Option<Scanner>,
    reach: Reach,
    /// Files that other programs follow or append to. Winding one back would replay what it holds.
    spared: Vec<PathBuf>,
    journal: Journal,
    journal_path: PathBuf,
    open: Option<OpenTurn>,
    /// When a scan began that was made before any command needed it, or why it failed.
    ahead: Option<Result<SystemTime, RewindError>>,
}

impl Checkpoints {
    /// `store` is shared by all sessions in this workspace.
    pub fn open(store: &Path, workspace: &Path, session_id: &str, reach: Reach) -> Result<Self, RewindError> {
        let objects = Objects::open(store)?;
        let journal_path = store.join("sessions").join(format!("{session_id}.json"));
        let journal = Journal::read(&journal_path);
        let (store, workspace) = (real_path(store), real_path(workspace));
        let scanner = Scanner::new(workspace.clone(), store.clone(), reach);
        let (spared, open, ahead) = (Vec::new(), None, None);
        Ok(Self { store, workspace, objects, scanner, reach, spared, journal, journal_path, open, ahead })
    }

    pub fn sparing(self, files: &[PathBuf]) -> Self {
        Self { spared: files.iter().map(|file| real_path(file)).collect(), ..self }
    }

    /// Does the scan that the coming turn's first command would otherwise wait for.
    pub fn look_ahead(&mut self) {
        if self.open.is_none() && self.scanner.is_some() {
            let started = scan::file_system_now();
            self.ahead = Some(self.scan(started).map(|_| started));
        }
    }

    /// Call before each tool call that may write. Only a turn with a command pays for scans.
    pub fn before_write(&mut self, prompt: usize, writes: Writes) -> Result<(), RewindError> {
        if self.open.as_ref().is_some_and(|turn| turn.prompt != prompt) {
            self.finish_turn()?;
        }
        let (writes, gap) = (writes.resolved(), self.gap_path(prompt));
        let mut turn = self.open.take().unwrap_or_else(|| OpenTurn {
            prompt,
            calls: Calls::new(),
            scanned: None,
            tracked: BTreeMap::new(),
            tracked_late: BTreeMap::new(),
            gap: (!gap.exists() && atomic::write_unsynced(&gap, b"").is_ok()).then_some(gap),
            earlier_authors: BTreeMap::new(),
        });
        for path in writes.paths() {
            let is_newer = |scanned| scan::last_change(path).is_some_and(|time| time >= scanned);
            if turn.scanned.is_some_and(is_newer) || turn.tracked.contains_key(path) {
                let earlier = turn.earlier_authors.entry(path.clone()).or_insert(Author::Agent);
                *earlier = turn.calls.author_of(path).max(*earlier);
            }
        }
        let mut result = Ok(());
        if let Writes::File(path) = &writes {
            // What the scan knows, it knows from before any command of this turn.
            let scanner = self.scanner.as_ref().filter(|_| turn.scanned.is_some());
            let known = scanner.and_then(|scanner| scanner.known(path));
            let list =
                if scanner.is_some() && known.is_none() { &mut turn.tracked_late } else { &mut turn.tracked };
            list.entry(path.clone()).or_insert_with(|| known.or_else(|| self.objects.save(path)));
        } else if turn.scanned.is_none() {
            let now = SystemTime::now();
            let scanned = self.scan_for_command(&writes, now);
            turn.scanned = Some(*scanned.as_ref().unwrap_or(&now));
            result = scanned.map(drop);
        }
        turn.calls.begin(writes);
        self.open = Some(turn);
        result
    }

    /// Gives the time of the scan, which is the one made ahead if that will do.
    fn scan_for_command(&mut self, writes: &Writes, now: SystemTime) -> Result<SystemTime, RewindError> {
        let is_slow = self.scanner.as_ref().is_some_and(|scanner| scanner.len() > SLOW_SCAN_FILES);
        let will_do = |ahead: &SystemTime| {
            let is_covered = |path: &PathBuf| !path.is_dir() && scan::last_change(path) < Some(*ahead);
            is_slow
                && ahead.elapsed().is_ok_and(|age| age < SCAN_LIFETIME)
                && writes.paths().iter().all(is_covered)
        };
        match self.ahead.take().transpose()?.filter(will_do) {
            Some(ahead) => Ok(ahead),
            None => self.scan(now).map(|_| now),
        }
    }

    /// Call when such a tool call has ended.
    pub fn after_write(&mut self, writes: Writes) {
        if let Some(turn) = &mut self.open {
            turn.calls.end(&writes.resolved());
        }
    }

    pub fn finish_turn(&mut self) -> Result<(), RewindError> {
        let Some(turn) = self.open.take() else { return Ok(()) };
        // It is from before this turn's changes.
        self.ahead.take_if(|ahead| ahead.is_ok());
        let started = turn.calls.started;
        let (mut scanned, result) = match turn.scanned.map(|_| self.scan(started)) {
            Some(Ok(changed)) => (changed, Ok(())),
            Some(Err(error)) => (BTreeMap::new(), Err(error)),
            None => (BTreeMap::new(), Ok(())),
        };
        // What changed between a scan ahead and the first call is no part of the turn.
        let meanwhile = turn.scanned.unwrap_or(started)..started;
        scanned.retain(|path, _| !scan::last_change(path).is_some_and(|time| meanwhile.contains(&time)));
        // Of several records of one file, the last here is the oldest.
        let before: BTreeMap<_, _> =
            turn.tracked_late.into_iter().chain(scanned).chain(turn.tracked).collect();
        let changes: Vec<Change> = (before.into_iter())
            .filter(|(path, _)| !self.spared.contains(path))
            .map(|(path, before)| {
                // In this order, an edit that comes in between cannot pass for the agent's.
                let after = objects::identify(&path);
                let earlier = turn.earlier_authors.get(&path).copied().unwrap_or(Author::Agent);
                let author = turn.calls.author_of(&path).max(earlier);
                Change::new(path, before, after, author)
            })
            .filter(|change| change.before != change.after)
            .collect();
        if !changes.is_empty() {
            self.journal.turns.push(Turn { prompt: turn.prompt, started, changes });
            self.journal.write(&self.journal_path)?;
        }
        if let Some(gap) = turn.gap.filter(|_| turn.scanned.is_none() || self.scanner.is_some()) {
            fs::remove_file(&gap).map_err(at(&gap))?;
        }
        result
    }

    /// How many files a prompt's turn changed.
    pub fn changed_files(&self, prompt: usize) -> usize {
        self.journal.undoing(&[prompt]).values().filter(|undo| !undo.is_of_folder()).count()
    }

    /// An empty file, which outlives a process that is killed in the middle of a turn.
    fn gap_path(&self, prompt: usize) -> PathBuf {
        self.journal_path.with_extension(format!("{prompt}.gap"))
    }

    /// The earlier content of each file that differs from the last scan. A failure ends all scanning.
    fn scan(&mut self, started: SystemTime) -> Result<Changed, RewindError> {
        let Some(mut scanner) = self.scanner.take() else { return Ok(BTreeMap::new()) };
        let changed = match scanner.scan(&self.objects, started) {
            // Cron would mail this warning after every run. Rewinding tells of the gap.
            Err(RewindError::TooLarge(_)) if self.reach == Reach::SmallWorkspace => {
                return Ok(BTreeMap::new());
            }
            changed => changed?,
        };
        self.scanner = Some(scanner);
        Ok(changed)
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own == extension)
}

/// Resolves symlinks in as much of the path as exists.
fn real_path(path: &Path) -> PathBuf {
    let resolve = |known: &Path| {
        Some(
            known
                .canonicalize()
                .ok()?
                .components()
                .chain(path.strip_prefix(known).ok()?.components())
                .collect(),
        )
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned())
}
