//! No text may panic or stall the analysis, or hide a write that comes before it. Nothing is run.
//!
//! From `agent/permissions`: `cargo +nightly fuzz run analyze -- -timeout=5`
#![no_main]

use std::path::Path;

use inboard_permissions::{Effect, analyze};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let nowhere = Path::new("/nonexistent");
    let analysis = analyze(&format!("touch marker\n{text}"), nowhere, nowhere);
    assert!(analysis.writes().iter().all(|path| path.is_absolute()));
    assert!(analysis.effect() == Effect::Opaque || analysis.writes().contains(&*nowhere.join("marker")));
});
