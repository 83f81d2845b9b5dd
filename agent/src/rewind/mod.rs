//! Taking the workspace's files back to how they were before a prompt.
//!
//! A turn that may write is bracketed by two scans, and only their difference is recorded. So
//! changes made by commands are included, and those that the user makes between turns are not.
//! A file last changed in a turn, but while none of its calls ran, is asked about. Git is not involved.

mod journal;
mod objects;
mod recorder;
mod scan;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use self::journal::{Change, Journal, Turn};
use self::objects::{Content, Objects};
pub use self::recorder::Recorder;
pub use self::scan::Reach;
use self::scan::{Changed, Scanner};
use crate::atomic;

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
    started: SystemTime,
    scanned: bool,
    /// Files that an edit tool wrote, which may be ignored or outside the workspace.
    tracked: BTreeMap<PathBuf, Option<Content>>,
    /// The same, for files that the scan did not know: a command of this turn may have made them.
    tracked_late: BTreeMap<PathBuf, Option<Content>>,
    /// The gap that this turn noted when it began. It is taken back once all changes are recorded.
    gap: Option<PathBuf>,
    running: usize,
    /// When no call that may write was running.
    pauses: Vec<Range<SystemTime>>,
    paused_since: Option<SystemTime>,
}

impl OpenTurn {
    fn end_pause(&mut self, now: SystemTime) {
        self.pauses.extend(self.paused_since.take().map(|since| since..now));
    }
}

/// What rewinding would do.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Files that would be restored or removed.
    pub files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    /// Those among them that somebody else has changed too: ask before going on.
    pub conflicts: Vec<PathBuf>,
    /// Changed files of which no copy was kept. They stay as they are.
    pub unsaved: Vec<PathBuf>,
    /// Prompts whose turns may have changed more than was recorded.
    pub gaps: Vec<usize>,
}

/// One session's record of file changes. Every method blocks.
pub struct Checkpoints {
    objects: Objects,
    scanner: Option<Scanner>,
    reach: Reach,
    journal: Journal,
    journal_path: PathBuf,
    open: Option<OpenTurn>,
}

impl Checkpoints {
    /// `store` is shared by all sessions in this workspace.
    pub fn open(store: &Path, workspace: &Path, session_id: &str, reach: Reach) -> Result<Self, RewindError> {
        let objects = Objects::open(store)?;
        let journal_path = store.join("sessions").join(format!("{session_id}.json"));
        let journal = Journal::read(&journal_path);
        let scanner = Scanner::new(real_path(workspace), real_path(store), reach);
        Ok(Self { objects, scanner, reach, journal, journal_path, open: None })
    }

    /// Call before each tool call that may write, with its file if it names one. Only a turn
    /// with a call that names none pays for scans.
    pub fn before_write(&mut self, prompt: usize, file: Option<&Path>) -> Result<(), RewindError> {
        if self.open.as_ref().is_some_and(|turn| turn.prompt != prompt) {
            self.finish_turn()?;
        }
        let gap = self.gap_path(prompt);
        let turn = self.open.get_or_insert_with(|| OpenTurn {
            prompt,
            started: scan::file_system_now(),
            scanned: false,
            tracked: BTreeMap::new(),
            tracked_late: BTreeMap::new(),
            gap: (!gap.exists() && atomic::write_unsynced(&gap, b"").is_ok()).then_some(gap),
            running: 0,
            pauses: Vec::new(),
            paused_since: None,
        });
        turn.running += 1;
        turn.end_pause(scan::file_system_now());
        let Some(path) = file.map(real_path) else {
            let (first, started) = (!std::mem::replace(&mut turn.scanned, true), turn.started);
            return if first { self.scan(started).map(drop) } else { Ok(()) };
        };
        // What the scan knows, it knows from before any command of this turn.
        let scanner = self.scanner.as_ref().filter(|_| turn.scanned);
        let known = scanner.and_then(|scanner| scanner.known(&path));
        let list =
            if scanner.is_some() && known.is_none() { &mut turn.tracked_late } else { &mut turn.tracked };
        list.entry(path).or_insert_with_key(|path| known.or_else(|| self.objects.save(path)));
        Ok(())
    }

    /// Call when such a tool call has ended.
    pub fn after_write(&mut self) {
        if let Some(turn) = &mut self.open {
            turn.running = turn.running.saturating_sub(1);
            if turn.running == 0 {
                turn.paused_since.get_or_insert_with(SystemTime::now);
            }
        }
    }

    pub fn finish_turn(&mut self) -> Result<(), RewindError> {
        let Some(mut turn) = self.open.take() else { return Ok(()) };
        let (scanned, result) = match turn.scanned.then(|| self.scan(turn.started)) {
            Some(Ok(changed)) => (changed, Ok(())),
            Some(Err(error)) => (BTreeMap::new(), Err(error)),
            None => (BTreeMap::new(), Ok(())),
        };
        turn.end_pause(SystemTime::now());
        let in_pause = |path: &Path| {
            scan::last_change(path).is_some_and(|time| turn.pauses.iter().any(|pause| pause.contains(&time)))
        };
        // Of several records of one file, the last here is the oldest.
        let before: BTreeMap<_, _> =
            turn.tracked_late.into_iter().chain(scanned).chain(turn.tracked).collect();
        let changes: Vec<Change> = (before.into_iter())
            .map(|(path, before)| Change {
                after: objects::identify(&path),
                in_pause: in_pause(&path),
                path: path.into(),
                before,
            })
            .filter(|change| change.before != change.after)
            .collect();
        if !changes.is_empty() {
            self.journal.turns.push(Turn { prompt: turn.prompt, started: turn.started, changes });
            self.journal.write(&self.journal_path)?;
        }
        if let Some(gap) = turn.gap.filter(|_| !turn.scanned || self.scanner.is_some()) {
            fs::remove_file(&gap).map_err(at(&gap))?;
        }
        result
    }

    /// What undoing the turns of these prompts would do.
    pub fn plan(&self, prompts: &[usize]) -> Plan {
        let gaps = prompts.iter().copied().filter(|&prompt| self.gap_path(prompt).exists()).collect();
        let mut plan = Plan { gaps, ..Plan::default() };
        for (path, undo) in self.journal.undoing(prompts) {
            let now = objects::identify(&path);
            if now == undo.before {
                continue;
            }
            // A file too large to copy may be all that is left of one that was moved or packed.
            let lost = |content| !self.objects.has(content);
            if undo.before.as_ref().map_or(matches!(now, Some(Content::Unsaved(_))), lost) {
                plan.unsaved.push(path);
                continue;
            }
            if undo.interleaved || now != undo.after {
                plan.conflicts.push(path.clone());
            }
            if undo.is_of_folder() { &mut plan.folders } else { &mut plan.files }.push(path);
        }
        plan
    }

    /// Undoes the turns of these prompts. Conflicting files are left alone unless `overwrite` is set.
    /// Gives the plan as it was carried out.
    pub fn rewind(&mut self, prompts: &[usize], overwrite: bool) -> Result<Plan, RewindError> {
        let mut plan = self.plan(prompts);
        if !overwrite {
            for paths in [&mut plan.files, &mut plan.folders] {
                paths.retain(|path| plan.conflicts.binary_search(path).is_err());
            }
        }
        let mut undoing = self.journal.undoing(prompts);
        undoing.retain(|path, _| {
            [&plan.files, &plan.folders].iter().any(|paths| paths.binary_search(path).is_ok())
        });
        // Removals come first and from the deepest, since a file may stand where a folder has to go.
        for (path, undo) in undoing.iter().rev().filter(|(_, undo)| undo.before.is_none()) {
            match objects::identify(path) {
                // One that still holds something, such as ignored files, stays.
                Some(Content::Folder) => drop(fs::remove_dir(path)),
                Some(_) => fs::remove_file(path).map_err(at(path))?,
                None => {}
            }
            // An edit tool makes folders that no scan has seen.
            for folder in path.ancestors().skip(1) {
                if !scan::was_born_since(folder, undo.started) || fs::remove_dir(folder).is_err() {
                    break;
                }
            }
        }
        for (path, content) in undoing.iter().filter_map(|(path, undo)| Some((path, undo.before.as_ref()?))) {
            self.objects.restore(path, content).map_err(at(path))?;
        }
        self.journal.turns.retain(|turn| !prompts.contains(&turn.prompt));
        self.journal.write(&self.journal_path)?;
        Ok(plan)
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
