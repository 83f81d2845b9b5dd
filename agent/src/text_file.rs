//! Small files that people write by hand.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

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
    Ok(Some(crate::encoding::decode(&bytes).0.replace("\r\n", "\n")))
}
