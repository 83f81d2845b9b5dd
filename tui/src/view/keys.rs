//! The list of keys.

use super::text::{Row, fit, span};
use super::theme::{ACCENT, MUTED};

const KEY_WIDTH: usize = 10;
const KEY_COLUMN: usize = 38;

const KEYS: [(&str, &str); 18] = [
    ("enter", "send, or steer the turn"),
    ("ctrl+q", "queue for after the turn"),
    ("ctrl+j", "new line"),
    ("esc", "cancel the turn"),
    ("esc esc", "clear, or rewind"),
    ("shift+tab", "next approval mode"),
    ("/", "commands"),
    ("@", "attach a file"),
    ("!", "run a shell command"),
    ("↑ ctrl+r", "history, and search it"),
    ("ctrl+x", "write in your editor"),
    ("ctrl+o", "show all in full"),
    ("ctrl+f", "type into a command"),
    ("ctrl+b", "command to background"),
    ("ctrl+y", "retry, or yank"),
    ("ctrl+l", "clear the screen"),
    ("ctrl+z", "suspend"),
    ("ctrl+c", "twice to quit"),
];

pub fn rows(columns: usize) -> Vec<Row> {
    let height = KEYS.len().div_ceil((columns / KEY_COLUMN).clamp(1, 3));
    let entry = |(key, meaning): &(&str, &str)| {
        [
            span(format!("  {key:KEY_WIDTH$}"), ACCENT),
            span(format!("{meaning:0$}", KEY_COLUMN - KEY_WIDTH - 2), MUTED),
        ]
    };
    let row = |index| KEYS.iter().skip(index).step_by(height).flat_map(entry).collect::<Vec<_>>();
    (0..height).map(|index| fit(&row(index), columns).into()).collect()
}
