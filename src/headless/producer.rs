//! Tells a pipe that a command has yet to write to from one that the caller only left open.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

struct Process {
    id: u32,
    parent: u32,
    group: u32,
}

impl Process {
    /// `None` once it has ended.
    fn read(id: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|state| *state != "Z")?;
        Some(Self { id, parent: fields.next()?.parse().ok()?, group: fields.next()?.parse().ok()? })
    }

    /// `None` if it may not be looked into, as under `sudo`.
    fn writes_to(&self, pipe: &Path) -> Option<bool> {
        // The mode of a link here is that of its descriptor.
        let is_write_end = |link: &Path| {
            fs::read_link(link).is_ok_and(|target| target == pipe)
                && link.symlink_metadata().is_ok_and(|link| link.permissions().mode() & 0o600 == 0o200)
        };
        match fs::read_dir(format!("/proc/{}/fd", self.id)) {
            Ok(links) => Some(links.flatten().any(|link| is_write_end(&link.path()))),
            Err(error) => (error.kind() != ErrorKind::PermissionDenied).then_some(false),
        }
    }

    /// The usual ways of keeping a pipe open.
    fn only_waits(&self) -> bool {
        let line = fs::read(format!("/proc/{}/cmdline", self.id)).unwrap_or_default();
        line.starts_with(b"sleep\0") || line == b"tail\0-f\0/dev/null\0"
    }
}

/// Whether standard input is a pipe that a process other than our callers can still write to.
pub fn is_running() -> bool {
    const STDIN: &str = "/proc/self/fd/0";
    let is_pipe = fs::metadata(STDIN).is_ok_and(|stdin| stdin.file_type().is_fifo());
    let (true, Ok(pipe), Some(us)) = (is_pipe, fs::read_link(STDIN), Process::read(std::process::id()))
    else {
        return false;
    };
    let callers: Vec<u32> =
        std::iter::successors(Some(us.id), |&id| Some(Process::read(id)?.parent)).collect();
    let ids = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = ids.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let (mut writer_seen, mut closed_sibling) = (false, false);
    for process in ids.filter_map(Process::read) {
        match process.writes_to(&pipe) {
            Some(true) if !callers.contains(&process.id) && !process.only_waits() => return true,
            Some(writes) => writer_seen |= writes,
            None => {
                closed_sibling |=
                    process.id != us.id && (process.parent, process.group) == (us.parent, us.group)
            }
        }
    }
    closed_sibling && !writer_seen
}
