//! Commands drawn from bug reports, with what real bash was measured to write.

use std::path::{Path, PathBuf};

use inboard_permissions::{Confinement, Effect};
use serde::Deserialize;

use crate::support::{World, covers};

#[derive(Deserialize)]
struct Row {
    command: String,
    writes: Vec<String>,
    class: String,
}

#[test]
#[ignore = "needs the shared folder"]
fn shell_effects() {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let cases = std::env::var_os("INBOARD_SHARED").map_or_else(beside, PathBuf::from).join("cases");
    let world = World::empty();
    let fixture =
        world.run(&format!("bash '{}' .", cases.join("fixture.sh").display()), &Confinement::none());
    assert!(fixture.ok, "{}", fixture.output);

    let rows = std::fs::read_to_string(cases.join("shell-effects.jsonl")).unwrap();
    let mut faults = Vec::new();
    for row in rows.lines().map(|line| serde_json::from_str::<Row>(line).unwrap()) {
        let analysis = world.analyze(&row.command);
        let covered = row.writes.iter().all(|path| covers(&analysis, &world.work.join(path)));
        if (analysis.effect() == Effect::ReadOnly) != (row.class == "read_only")
            || (row.class == "writes" && analysis.effect() != Effect::Writes)
            || !(covered || analysis.has_unknown_writes())
        {
            faults.push(format!("{} ({}): {:?}", row.command, row.class, analysis.describe()));
        }
    }
    assert!(rows.lines().count() > 150);
    assert_eq!(faults, Vec::<String>::new());
}
