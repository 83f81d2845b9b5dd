//! Which project folders may grant permissions, and start hooks and MCP servers.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::paths::resolve;

const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Trusted,
    /// Trusted once, but its settings grant something else now.
    Changed,
    Unknown,
    /// The user has said no.
    Refused,
}

impl Trust {
    pub fn is_trusted(self) -> bool {
        self == Self::Trusted
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is not a valid list of trusted folders ({problem}); correct or remove it", path.display())]
    Invalid { path: PathBuf, problem: String },
    #[error("{} was written by a newer Inboard; update this one to change it", path.display())]
    Newer { path: PathBuf },
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    version: u32,
    folders: BTreeMap<PathBuf, Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// The SHA-256 of what was granted; absent once trust is revoked.
    grants: Option<String>,
}

/// Our own record of trust, and Qwen Code's, which is only read.
#[derive(Clone, Debug)]
pub struct TrustStore {
    our_file: PathBuf,
    qwen_file: PathBuf,
}

impl TrustStore {
    pub fn new(our_file: PathBuf, qwen_file: PathBuf) -> Self {
        Self { our_file, qwen_file }
    }

    /// `grants` is everything that the folder's settings would grant or start. Our record decides if it
    /// knows the folder, and Qwen Code's otherwise.
    pub fn status(&self, folder: &Path, grants: &Value) -> Result<Trust, TrustError> {
        let folder = resolve(folder);
        Ok(match read::<Stored>(&self.our_file)?.folders.get(&folder) {
            Some(Entry { grants: Some(hash) }) if *hash == fingerprint(grants) => Trust::Trusted,
            Some(Entry { grants: Some(_) }) => Trust::Changed,
            Some(Entry { grants: None }) => Trust::Refused,
            None => self.qwen_status(&folder)?,
        })
    }

    pub fn trust(&self, folder: &Path, grants: &Value) -> Result<(), TrustError> {
        self.record(folder, Entry { grants: Some(fingerprint(grants)) })
    }

    /// Also overrides any trust that Qwen Code has in the folder.
    pub fn revoke(&self, folder: &Path) -> Result<(), TrustError> {
        self.record(folder, Entry { grants: None })
    }

    /// The entry nearest above the folder decides, and a refusal wins a tie.
    fn qwen_status(&self, folder: &Path) -> Result<Trust, TrustError> {
        let entries: BTreeMap<PathBuf, String> = read(&self.qwen_file)?;
        let verdicts = entries.iter().filter(|(path, _)| path.is_absolute()).filter_map(|(path, level)| {
            let (top, trust) = match level.as_str() {
                "TRUST_FOLDER" => (path.as_path(), Trust::Trusted),
                "TRUST_PARENT" => (path.parent()?, Trust::Trusted),
                _ => (path.as_path(), Trust::Refused),
            };
            Some((resolve(top), trust)).filter(|(top, _)| folder.starts_with(top))
        });
        let nearest =
            verdicts.max_by_key(|(top, trust)| (top.components().count(), *trust == Trust::Refused));
        Ok(nearest.map_or(Trust::Unknown, |(_, trust)| trust))
    }

    fn record(&self, folder: &Path, entry: Entry) -> Result<(), TrustError> {
        let path = resolve(&self.our_file);
        let failed = |source| TrustError::Io { path: path.clone(), source };
        let parent = path.parent().unwrap_or(&path);
        DirBuilder::new().recursive(true).mode(0o700).create(parent).map_err(failed)?;
        // Another session may be recording a folder of its own.
        let _lock = File::open(parent).and_then(|folder| folder.lock().map(|()| folder)).map_err(failed)?;
        let mut stored: Stored = read(&path)?;
        if stored.version > VERSION {
            return Err(TrustError::Newer { path });
        }
        stored.version = VERSION;
        stored.folders.insert(resolve(folder), entry);
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(parent)?;
            serde_json::to_writer_pretty(&mut file, &stored)?;
            writeln!(file)?;
            file.as_file().sync_all()?;
            file.persist(&path).map(drop).map_err(io::Error::from)
        };
        write().map_err(failed)
    }
}

fn read<T: DeserializeOwned + Default>(path: &Path) -> Result<T, TrustError> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(T::default()),
        text => text.map_err(|source| TrustError::Io { path: path.to_owned(), source })?,
    };
    jsonc_parser::parse_to_serde_value::<Option<T>>(text.trim_start_matches('\u{feff}'), &Default::default())
        .map(Option::unwrap_or_default)
        .map_err(|error| TrustError::Invalid { path: path.to_owned(), problem: error.to_string() })
}

fn fingerprint(grants: &Value) -> String {
    let mut grants = grants.clone();
    grants.sort_all_objects();
    Sha256::digest(grants.to_string()).iter().map(|byte| format!("{byte:02x}")).collect()
}
