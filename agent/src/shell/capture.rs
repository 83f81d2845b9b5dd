//! A command's output in bounded memory: its start, its end, and a file for the whole.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::terminal::{self, Size};
use crate::tools::OutputLimits;
use crate::{atomic, encoding};

/// Kept from each end. Far more than the model gets, because progress bars shrink to little.
const KEPT_BYTES: usize = 256 << 10;
/// Longer text is cut to a head and a tail.
const WHOLE_TEXT_BYTES: usize = 30_000;
const HEAD_TEXT_BYTES: usize = 1500;
const TAIL_TEXT_BYTES: usize = 4500;
/// So that `yes` cannot fill the disk.
const MAX_FILE_BYTES: u64 = 2 << 30;
const FILE_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) struct Capture {
    head: Vec<u8>,
    /// The last bytes that came after `head`.
    tail: VecDeque<u8>,
    total: u64,
    limits: OutputLimits,
    path: PathBuf,
    /// `None` until a file is needed.
    file: Option<io::Result<File>>,
}

impl Capture {
    pub fn new(folder: &Path, limits: OutputLimits) -> Self {
        let name = format!("{}.log", &uuid::Uuid::new_v4().simple().to_string()[..10]);
        Self {
            head: Vec::new(),
            tail: VecDeque::new(),
            total: 0,
            limits,
            path: folder.join(name),
            file: None,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        if self.has_gap() {
            self.save();
        }
        if let Some(Ok(file)) = &mut self.file {
            let written = match self.total {
                ..=MAX_FILE_BYTES => file.write_all(bytes),
                _ => Err(io::Error::other(format!("the limit is {} GiB", MAX_FILE_BYTES >> 30))),
            };
            if let Err(error) = written {
                self.file = Some(Err(error));
            }
        }
        let (early, late) = bytes.split_at(bytes.len().min(KEPT_BYTES - self.head.len()));
        self.head.extend_from_slice(early);
        self.tail.extend(late);
        self.tail.drain(..self.tail.len().saturating_sub(KEPT_BYTES));
    }

    /// Puts the output so far, and all that follows, in a file.
    pub fn save(&mut self) -> &Path {
        if self.file.is_none() {
            self.file = Some(self.create_file());
        }
        &self.path
    }

    pub fn is_binary(&self) -> bool {
        encoding::is_binary(&self.head)
    }

    pub fn binary_notice(&self) -> String {
        format!("[Binary output, {} bytes.]", self.total)
    }

    /// The last `limit` bytes or fewer, from the start of a line if there is one.
    pub fn recent(&self, limit: usize) -> String {
        let from_tail = self.tail.len().min(limit);
        let from_head = if self.has_gap() { 0 } else { self.head.len().min(limit - from_tail) };
        let mut bytes = self.head[self.head.len() - from_head..].to_vec();
        bytes.extend(self.tail.range(self.tail.len() - from_tail..));
        let start = if (bytes.len() as u64) < self.total { resume_point(&bytes) } else { 0 };
        encoding::decode(&bytes[start..]).0.into_owned()
    }

    /// What the model reads.
    pub fn text(&mut self, size: Option<Size>) -> String {
        if self.is_binary() {
            return format!("{} {}", self.binary_notice(), self.whereabouts());
        }
        let end = terminal::plain_text(&self.recent(2 * KEPT_BYTES), size);
        let (bytes, lines) =
            (self.limits.bytes.unwrap_or(WHOLE_TEXT_BYTES), self.limits.lines.unwrap_or(usize::MAX));
        if !self.has_gap() && end.len() <= bytes && end.lines().count() <= lines {
            return end;
        }
        let start = terminal::plain_text(&encoding::decode(&self.head).0, size);
        let (head_bytes, tail_bytes) =
            (HEAD_TEXT_BYTES.min(bytes / 4), TAIL_TEXT_BYTES.min(bytes - bytes / 4));
        let head = encoding::head(&start, head_bytes);
        let tail = encoding::tail(&end, tail_bytes);
        let head = head
            .rsplit_once('\n')
            .filter(|(lines, _)| lines.len() > head_bytes / 2)
            .map_or(head, |cut| cut.0);
        let tail =
            tail.split_once('\n').filter(|(_, lines)| lines.len() > tail_bytes / 2).map_or(tail, |cut| cut.1);
        let head = head.split('\n').take(lines / 4).collect::<Vec<_>>().join("\n");
        let tail =
            tail.rmatch_indices('\n').nth(lines - lines / 4 - 1).map_or(tail, |(at, _)| &tail[at + 1..]);
        let omitted = self.total.saturating_sub((head.len() + tail.len()) as u64);
        let whereabouts = self.whereabouts();
        format!("{head}\n[{omitted} of {} bytes left out. {whereabouts}]\n{tail}", self.total)
    }

    pub fn is_over(&self, bytes: usize) -> bool {
        self.total > bytes as u64
    }

    fn has_gap(&self) -> bool {
        self.is_over(2 * KEPT_BYTES)
    }

    pub fn whereabouts(&mut self) -> String {
        let path = self.save().display().to_string();
        match &self.file {
            Some(Err(error)) => format!("Not all of it could be saved in {path}: {error}"),
            _ => format!("Full output: {path}"),
        }
    }

    fn create_file(&self) -> io::Result<File> {
        if let Some(folder) = self.path.parent() {
            atomic::create_private_dir(folder)?;
            remove_old_logs(folder);
        }
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&self.path)?;
        let (older, newer) = self.tail.as_slices();
        [&self.head, older, newer].into_iter().try_for_each(|bytes| file.write_all(bytes))?;
        Ok(file)
    }
}

/// The first place in bytes cut from a stream that is surely not inside a character.
fn resume_point(bytes: &[u8]) -> usize {
    let line_start = memchr::memchr(b'\n', &bytes[..bytes.len() / 2]).map(|end| end + 1);
    line_start.unwrap_or_else(|| bytes.iter().take(3).take_while(|&&byte| byte & 0xC0 == 0x80).count())
}

fn remove_old_logs(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        let path = entry.path();
        if age.is_some_and(|age| age > FILE_LIFETIME) && path.extension().is_some_and(|end| end == "log") {
            let _ = fs::remove_file(path);
        }
    }
}
