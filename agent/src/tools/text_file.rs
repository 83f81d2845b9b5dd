//! A file as text, with what is needed to turn that text back into the same bytes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use super::ToolError;
use crate::encoding;

/// Larger files are read in passing, and cannot be edited.
pub(super) const MAX_TEXT_BYTES: u64 = 32 << 20;

/// Opens a regular file, since a device or a FIFO could block for ever. Also gives its size.
pub(super) fn open(path: &Path) -> Result<(File, u64), ToolError> {
    let metadata = path.metadata().map_err(|error| ToolError::io(path, error))?;
    if metadata.is_dir() {
        return Err(ToolError::file(path, "is a directory, not a file."));
    }
    if !metadata.is_file() {
        return Err(ToolError::file(path, "is not a regular file."));
    }
    Ok((File::open(path).map_err(|error| ToolError::io(path, error))?, metadata.len()))
}

pub(super) fn read_bytes(path: &Path) -> Result<Vec<u8>, ToolError> {
    let mut bytes = Vec::new();
    let (file, _) = open(path)?;
    file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes).map_err(|error| ToolError::io(path, error))?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        let limit = MAX_TEXT_BYTES >> 20;
        return Err(ToolError::file(
            path,
            format!("is larger than {limit} MiB. Use a shell command instead."),
        ));
    }
    Ok(bytes)
}

pub(super) fn binary_error(path: &Path, size: u64) -> ToolError {
    ToolError::file(path, format!("is a binary file of {size} bytes. Use a shell command instead."))
}

pub(super) struct TextFile {
    pub bytes: Vec<u8>,
    pub text: String,
    encoding: &'static Encoding,
}

impl TextFile {
    pub fn load(path: &Path) -> Result<Self, ToolError> {
        let bytes = read_bytes(path)?;
        if encoding::is_binary(&bytes) {
            return Err(binary_error(path, bytes.len() as u64));
        }
        let (text, encoding) = encoding::decode(&bytes);
        Ok(Self { text: text.into_owned(), encoding, bytes })
    }

    /// `text` in this file's encoding. Fails if any byte outside the change could differ.
    pub fn encode(&self, path: &Path, text: &str) -> Result<Vec<u8>, ToolError> {
        let name = self.encoding.name();
        if self.to_bytes(&self.text).as_ref() != Some(&self.bytes) {
            let problem =
                format!("is not valid {name}, so saving it would alter other bytes. Use a shell command.");
            return Err(ToolError::file(path, problem));
        }
        self.to_bytes(text).ok_or_else(|| {
            let problem = format!(
                "is in {name}, which lacks some of the new characters. Avoid them, or convert it with iconv."
            );
            ToolError::file(path, problem)
        })
    }

    fn to_bytes(&self, text: &str) -> Option<Vec<u8>> {
        let mark = Encoding::for_bom(&self.bytes).map_or(0, |(_, length)| length);
        let mut bytes = self.bytes[..mark].to_vec();
        // encoding_rs only decodes UTF-16.
        if self.encoding == UTF_16LE {
            bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes));
        } else if self.encoding == UTF_16BE {
            bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes));
        } else {
            let (encoded, _, unmappable) = self.encoding.encode(text);
            if unmappable {
                return None;
            }
            bytes.extend_from_slice(&encoded);
        }
        Some(bytes)
    }
}

pub(super) fn with_crlf(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\n', "\r\n")
}
