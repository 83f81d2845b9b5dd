//! Brings one file into the cache. hf-hub's own download checks no hash and waits for ever on a stalled
//! connection. The partial file and the lock have the names that `huggingface_hub` uses.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::ProgressBar;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_RANGE, RANGE};
use reqwest::{Client, StatusCode, Url};
use sha2::Digest;
use sha2::digest::DynDigest;

use super::remote::root_cause;
use super::{Hub, HubError};
use crate::storage::lock;

const STALLED_AFTER: Duration = Duration::from_secs(60);
/// Attempts in a row that bring no new byte.
const ATTEMPTS: u32 = 6;

pub(super) struct RemoteFile {
    pub name: String,
    pub url: Url,
    pub size: u64,
    pub checksum: Checksum,
}

/// In hexadecimal: the SHA-256 of a large file, or the Git object id of a small one.
pub(super) struct Checksum(String);

impl Checksum {
    pub fn from_etag(etag: &str) -> Option<Self> {
        let digits = etag.trim_start_matches("W/").trim_matches('"');
        let valid = [40, 64].contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        valid.then(|| Self(digits.to_ascii_lowercase()))
    }
}

/// The hash and the length of the bytes so far.
struct Received<'a> {
    file: &'a RemoteFile,
    hasher: Box<dyn DynDigest>,
    len: u64,
    progress: &'a ProgressBar,
}

impl<'a> Received<'a> {
    fn new(file: &'a RemoteFile, progress: &'a ProgressBar) -> Self {
        let hasher: Box<dyn DynDigest> = match file.checksum.0.len() {
            64 => Box::new(sha2::Sha256::new()),
            _ => Box::new(sha1::Sha1::new_with_prefix(format!("blob {}\0", file.size))),
        };
        Self { file, hasher, len: 0, progress }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.len += bytes.len() as u64;
        self.progress.inc(bytes.len() as u64);
    }

    fn add_file(&mut self, file: &File) -> io::Result<()> {
        let mut reader = BufReader::with_capacity(1 << 20, file);
        while let bytes @ [_, ..] = reader.fill_buf()? {
            let len = bytes.len();
            self.add(bytes);
            reader.consume(len);
        }
        self.progress.reset_eta();
        Ok(())
    }

    fn restart(&mut self) {
        self.progress.dec(self.len);
        *self = Self::new(self.file, self.progress);
    }

    fn is_intact(&mut self) -> bool {
        let digits: String = self.hasher.finalize_reset().iter().map(|byte| format!("{byte:02x}")).collect();
        self.len == self.file.size && digits == self.file.checksum.0
    }
}

enum Stop {
    Disk(io::Error),
    /// Worth another attempt.
    Network(String),
    Refused(StatusCode),
    Corrupt,
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Disk(error)
    }
}

pub(super) struct Transfer<'a> {
    file: &'a RemoteFile,
    folder: &'a Path,
    blob: PathBuf,
    partial: PathBuf,
    lock: PathBuf,
    pointer: PathBuf,
}

impl<'a> Transfer<'a> {
    pub fn new(hub: &'a Hub, repo: &str, commit: &str, file: &'a RemoteFile) -> Self {
        let cache = hub.cache.model(repo.to_owned());
        let blob = cache.blob_path(&file.checksum.0);
        let locks = hub.folder().join(".locks").join(hf_hub::Repo::model(repo.to_owned()).folder_name());
        Self {
            file,
            folder: hub.folder(),
            partial: blob.with_extension("incomplete"),
            blob,
            lock: locks.join(format!("{}.lock", file.checksum.0)),
            pointer: cache.pointer_path(commit).join(&file.name),
        }
    }

    pub fn missing_bytes(&self) -> u64 {
        let present = fs::metadata(&self.blob).or_else(|_| fs::metadata(&self.partial));
        self.file.size.saturating_sub(present.map_or(0, |metadata| metadata.len()))
    }

    /// The file appears in its snapshot only once it is whole and verified.
    pub async fn run(&self, client: &Client, progress: &ProgressBar) -> Result<(), HubError> {
        let file = self.file.name.clone();
        self.bring(client, Received::new(self.file, progress)).await.map_err(|stop| match stop {
            Stop::Disk(error) => HubError::writing(self.folder, self.missing_bytes(), error),
            Stop::Network(reason) => HubError::Interrupted { file, reason },
            Stop::Refused(status) => HubError::Interrupted { file, reason: format!("status {status}") },
            Stop::Corrupt => HubError::Corrupt { file },
        })
    }

    async fn bring(&self, client: &Client, mut received: Received<'_>) -> Result<(), Stop> {
        for folder in [&self.blob, &self.lock, &self.pointer].into_iter().filter_map(|path| path.parent()) {
            fs::create_dir_all(folder)?;
        }
        let _lock = lock(&self.lock, received.progress)?;
        if let Ok(blob) = File::open(&self.blob) {
            received.add_file(&blob)?;
            if received.is_intact() {
                return Ok(self.link()?);
            }
            received.restart();
            fs::remove_file(&self.blob)?;
        }

        let mut partial = File::options().read(true).append(true).create(true).open(&self.partial)?;
        received.add_file(&partial)?;
        let mut resumed = received.len > 0;
        loop {
            self.complete(client, &mut partial, &mut received).await?;
            if received.is_intact() {
                partial.sync_all()?;
                fs::rename(&self.partial, &self.blob)?;
                return Ok(self.link()?);
            }
            partial.set_len(0)?;
            received.restart();
            // The fault may lie in what an earlier run left, so one clean try is due.
            if !std::mem::take(&mut resumed) {
                return Err(Stop::Corrupt);
            }
        }
    }

    async fn complete(
        &self,
        client: &Client,
        partial: &mut File,
        received: &mut Received<'_>,
    ) -> Result<(), Stop> {
        let (mut furthest, mut failures) = (received.len, 0);
        while received.len < self.file.size {
            let reason = match self.append(client, partial, received).await {
                Ok(()) => break,
                Err(Stop::Network(reason)) => reason,
                Err(stop) => return Err(stop),
            };
            failures = if received.len > furthest { 0 } else { failures + 1 };
            furthest = furthest.max(received.len);
            if failures == ATTEMPTS {
                return Err(Stop::Network(reason));
            }
            tokio::time::sleep(Duration::from_millis(200) * ((1 << failures) - 1)).await;
        }
        Ok(())
    }

    /// Asks for the rest of the file and writes what comes.
    async fn append(
        &self,
        client: &Client,
        partial: &mut File,
        received: &mut Received<'_>,
    ) -> Result<(), Stop> {
        let mut request = client.get(self.file.url.clone()).header(ACCEPT_ENCODING, "identity");
        if received.len > 0 {
            request = request.header(RANGE, format!("bytes={}-", received.len));
        }
        let mut response = unless_stalled(request.send()).await?;
        let range = response.headers().get(CONTENT_RANGE).and_then(|range| range.to_str().ok());
        let continues = range.is_some_and(|range| range.starts_with(&format!("bytes {}-", received.len)));
        match response.status() {
            StatusCode::PARTIAL_CONTENT if continues => {}
            // A server may ignore the range and send everything.
            StatusCode::OK => {
                partial.set_len(0)?;
                received.restart();
            }
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                return Err(Stop::Network(format!("status {status}")));
            }
            status => return Err(Stop::Refused(status)),
        }
        while received.len < self.file.size {
            let chunk = unless_stalled(response.chunk())
                .await?
                .ok_or_else(|| Stop::Network("the file ended early".into()))?;
            partial.write_all(&chunk)?;
            received.add(&chunk);
        }
        Ok(())
    }

    fn link(&self) -> io::Result<()> {
        // From snapshots/COMMIT/NAME up to the repository's folder.
        let up = "../".repeat(Path::new(&self.file.name).components().count() + 1);
        let target = PathBuf::from(format!("{up}blobs/{}", self.file.checksum.0));
        match fs::read_link(&self.pointer) {
            Ok(existing) if existing == target => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            _ => fs::remove_file(&self.pointer)?,
        }
        std::os::unix::fs::symlink(target, &self.pointer)
    }
}

async fn unless_stalled<T>(step: impl Future<Output = reqwest::Result<T>>) -> Result<T, Stop> {
    match tokio::time::timeout(STALLED_AFTER, step).await {
        Ok(result) => result.map_err(|error| Stop::Network(root_cause(&error))),
        Err(_) => Err(Stop::Network(format!("nothing came for {} seconds", STALLED_AFTER.as_secs()))),
    }
}
