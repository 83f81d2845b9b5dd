//! Reads the text files of a model's folder.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::At;
use crate::{Fault, ModelError};

/// The largest real `tokenizer.json` files have about 35 MB.
const MAX_BYTES: u64 = 256 << 20;

/// The file's text without a byte order mark, or `None` if there is no such file.
pub(super) fn read_text(path: &Path) -> Result<Option<String>, ModelError> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        found => found.at(path)?,
    };
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(Fault::Damaged(format!("this is not a text file of at most {} MiB", MAX_BYTES >> 20)))
            .at(path);
    }
    let mut text = fs::read_to_string(path).at(path)?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(Some(text))
}

pub(super) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Fault> {
    serde_json::from_str(text).map_err(invalid)
}

pub(super) fn invalid(error: serde_json::Error) -> Fault {
    Fault::Damaged(error.to_string().chars().take(200).collect())
}

pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, ModelError> {
    read_text(path)?.map(|text| parse(&text).at(path)).transpose()
}
