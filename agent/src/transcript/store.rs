//! A folder of transcripts, one JSON record a line.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use uuid::Uuid;

use super::record::VERSION;
use super::{Entry, Record, Transcript, TranscriptError};
use crate::Folders;

/// The sessions of one working directory.
#[derive(Debug, Clone)]
pub struct Store {
    folder: PathBuf,
    cwd: PathBuf,
    /// When off, sessions can still be resumed, but nothing is added.
    recording: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Summary {
    pub id: Uuid,
    pub modified: SystemTime,
}

impl Store {
    pub fn new(folders: &Folders, cwd: &Path, recording: bool) -> Self {
        Self { folder: folders.project_data(cwd).join("chats"), cwd: cwd.to_owned(), recording }
    }

    fn path(&self, id: Uuid) -> PathBuf {
        self.folder.join(format!("{id}.jsonl"))
    }

    /// Newest first.
    pub fn list(&self) -> Vec<Summary> {
        let summary = |file: fs::DirEntry| {
            let id = file.file_name().to_str()?.strip_suffix(".jsonl")?.parse().ok()?;
            Some(Summary { id, modified: file.metadata().ok()?.modified().ok()? })
        };
        let mut all: Vec<_> =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(summary).collect();
        all.sort_by_key(|summary| std::cmp::Reverse(summary.modified));
        all
    }

    /// The start of the first prompt, on one line.
    pub fn title(&self, id: Uuid) -> Option<String> {
        let lines = BufReader::new(File::open(self.path(id)).ok()?).lines().map_while(Result::ok);
        let prompt =
            lines.filter_map(|line| serde_json::from_str(&line).ok()).find_map(|record| match record {
                Record::Entry(Entry::Prompt { typed, content }) => Some(typed.unwrap_or(content)),
                _ => None,
            })?;
        Some(prompt.trim().lines().next()?.chars().take(80).collect())
    }

    /// The file appears with the first record, so a session that says nothing leaves nothing.
    pub fn create(&self, id: Uuid) -> Result<Transcript, TranscriptError> {
        let path = self.path(id);
        if path.exists() {
            return Err(TranscriptError::Exists(id));
        }
        let mut transcript = Transcript::unrecorded(id);
        transcript.writer = self.recording.then(|| Writer::new(path, None, 0, &self.cwd));
        Ok(transcript)
    }

    pub fn resume(&self, id: &str) -> Result<Transcript, TranscriptError> {
        let (id, mut file) = self.open(id, self.recording)?;
        let path = self.path(id);
        let failed = |error| TranscriptError::Io { path: path.clone(), error };
        if self.recording {
            file.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => TranscriptError::InUse(id),
                TryLockError::Error(error) => failed(error),
            })?;
        }
        let Contents { records, length, ends_line } = read(&mut file, &path)?;
        let mut transcript = Transcript::unrecorded(id);
        records.into_iter().for_each(|record| transcript.apply(record));
        if self.recording {
            let mut writer = Writer::new(path, Some(file), length, &self.cwd);
            if !ends_line {
                writer.unsaved.push(b'\n');
            }
            transcript.writer = Some(writer);
        }
        Ok(transcript)
    }

    /// The same history under a new id. The original may be open elsewhere.
    pub fn fork(&self, id: &str, new_id: Uuid) -> Result<Transcript, TranscriptError> {
        let (id, mut file) = self.open(id, false)?;
        let mut transcript = self.create(new_id)?;
        let records = read(&mut file, &self.path(id))?.records;
        for record in records.into_iter().filter(|record| !matches!(record, Record::Header { .. })) {
            if let Some(writer) = &mut transcript.writer {
                writer.hold(&record);
            }
            transcript.apply(record);
        }
        Ok(transcript)
    }

    fn open(&self, id: &str, append: bool) -> Result<(Uuid, File), TranscriptError> {
        let unknown = || TranscriptError::Unknown(id.to_owned());
        let id = id.parse().map_err(|_| unknown())?;
        match OpenOptions::new().read(true).append(append).open(self.path(id)) {
            Ok(file) => Ok((id, file)),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(unknown()),
            Err(error) => Err(TranscriptError::Io { path: self.path(id), error }),
        }
    }
}

struct Contents {
    records: Vec<Record>,
    /// Bytes up to the end of the last whole record.
    length: u64,
    ends_line: bool,
}

fn read(file: &mut File, path: &Path) -> Result<Contents, TranscriptError> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(|error| TranscriptError::Io { path: path.into(), error })?;
    let mut contents = Contents { records: Vec::new(), length: 0, ends_line: true };
    for (index, line) in bytes.split_inclusive(|byte| *byte == b'\n').enumerate() {
        let ends_line = line.ends_with(b"\n");
        match serde_json::from_slice(line) {
            Ok(Record::Header { version, .. }) if version > VERSION => {
                return Err(TranscriptError::TooNew(path.into()));
            }
            Ok(record) => contents.records.push(record),
            // A write that was cut short.
            Err(_) if !ends_line => break,
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(error) => {
                let message = error.to_string();
                return Err(TranscriptError::Damaged { path: path.into(), line: index + 1, message });
            }
        }
        contents.length += line.len() as u64;
        contents.ends_line = ends_line;
    }
    Ok(contents)
}

/// Holds the file's lock for as long as it lives.
pub(super) struct Writer {
    path: PathBuf,
    file: Option<File>,
    /// Whatever lies beyond this is the remains of a failed write.
    length: u64,
    unsaved: Vec<u8>,
}

impl Writer {
    fn new(path: PathBuf, file: Option<File>, length: u64, cwd: &Path) -> Self {
        let mut writer = Self { path, file, length, unsaved: Vec::new() };
        if length == 0 {
            let cwd = cwd.to_string_lossy().into();
            writer.hold(&Record::Header { version: VERSION, cwd, created: jiff::Timestamp::now() });
        }
        writer
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn hold(&mut self, record: &Record) {
        serde_json::to_writer(&mut self.unsaved, record).expect("records are plain data");
        self.unsaved.push(b'\n');
    }

    pub fn append(&mut self, record: &Record) -> Result<(), TranscriptError> {
        self.hold(record);
        self.save().map_err(|error| TranscriptError::Io { path: self.path.clone(), error })
    }

    fn save(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                crate::atomic::create_private_dir(self.path.parent().unwrap_or(&self.path))?;
                let file = OpenOptions::new().append(true).create_new(true).mode(0o600).open(&self.path)?;
                file.try_lock()?;
                self.file.insert(file)
            }
        };
        if file.metadata()?.len() > self.length {
            file.set_len(self.length)?;
        }
        file.write_all(&self.unsaved)?;
        self.length += std::mem::take(&mut self.unsaved).len() as u64;
        Ok(())
    }
}

impl Drop for Writer {
    /// A child between fork and exec shares the descriptor, and would keep the lock with it.
    fn drop(&mut self) {
        if let Some(file) = &self.file {
            file.unlock().ok();
        }
    }
}
