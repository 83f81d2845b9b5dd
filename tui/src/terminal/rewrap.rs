//! The room that live rows need when a window is narrowed.
//!
//! The terminal rewraps them before we hear of it, and what that pushes off the top can never be erased.

use crate::view::text::{Row, rewrapped};

/// Room is left for a window that is suddenly this narrow, or half as wide if that is less.
const NARROWEST: usize = 30;

/// How many rows these become, after such a narrowing of a window that is `columns` wide.
pub fn narrowed_height<'a>(rows: impl IntoIterator<Item = &'a Row>, columns: usize) -> usize {
    let narrowest = (columns / 2).clamp(1, NARROWEST);
    rows.into_iter().map(|row| rewrapped(row, narrowest).min(columns.div_ceil(narrowest))).sum()
}
