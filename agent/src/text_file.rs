//! Small files that people write by hand.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

const MAX_BYTES: u64 = 4 << 20;

/// `None` when there is no such file.
pub fn read(path: &Path) -> io::Result<Option<String>> {
    match fs::metadata(path) {
        // Opening a FIFO would wait for ever.
        Ok(metadata) if !metadata.is_file() => return Ok(None),
        Ok(_) => {}
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        Err(error) => return Err(error),
    }
    let mut bytes = Vec::new();
    if fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::new(ErrorKind::FileTooLarge, "it is larger than the limit of 4 MB"));
    }
    Ok(Some(crate::encoding::decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n")))
}

/// The YAML between a Markdown file's two opening `---` lines, and the text after them.
pub fn front_matter<T: DeserializeOwned + Default>(text: &str) -> Result<(T, &str), serde_norway::Error> {
    let Some((front, body)) = text.trim_start().strip_prefix("---").and_then(|rest| rest.split_once("\n---"))
    else {
        return Ok((T::default(), text));
    };
    let is_yaml = |text: &str| serde_norway::from_str::<serde_norway::Value>(text).is_ok();
    // People write `description: Use when: ...`, which is not YAML until the value is quoted.
    let quoted = |line: &str| match line.split_once(": ") {
        Some((key, value)) if !key.contains(' ') && !is_yaml(line) => {
            format!("{key}: {}", serde_json::Value::from(value.trim()))
        }
        _ => line.to_owned(),
    };
    let front =
        if is_yaml(front) { front.into() } else { front.lines().map(quoted).collect::<Vec<_>>().join("\n") };
    Ok((serde_norway::from_str::<Option<T>>(&front)?.unwrap_or_default(), body))
}
