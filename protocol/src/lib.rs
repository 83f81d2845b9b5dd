//! The plain types that Inboard's crates share.
