//! The permission gate, shell analysis and sandboxes.
