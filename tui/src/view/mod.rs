//! From data to rows of styled text. Nothing here keeps state between frames, except a reply that is
//! still being written.

pub mod call;
pub mod diff;
pub mod entry;
mod highlight;
mod keys;
pub mod markdown;
mod pieces;
pub mod status;
mod table;
pub mod text;
pub mod theme;
