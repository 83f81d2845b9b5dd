//! Mangled commands must be analysed to the end. This is the seeded kin of the target in `fuzz/`; nothing is run.

use fastrand::Rng;
use inboard_permissions::Effect;

use crate::against_bash::compose;
use crate::support::{World, covers};

#[rustfmt::skip]
const SPLINTERS: &[&str] = &[
    "$(", "${", "$((", "$[", "((", "))", "(", ")", "{", "}", "[", "]", "[[ ", " ]]", "\"", "'", "`", "\\",
    "\\\n", "\n", "<<", "<<-", "<<E\n", "\nE\n", "<<<", ">&", "<(", "$'", "#", ";;", "&", "|", "~", "..", ",",
    "=", "=(", ":-", "é", "99999999999999999999", " ", "\t", "*", "$", "!", "-", "/",
];

fn survive(seeds: impl Iterator<Item = u64>) {
    let world = World::new();
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let mut command = compose(&mut rng, 1);
        for _ in 0..rng.usize(1..8) {
            let at = command.floor_char_boundary(rng.usize(..=command.len()));
            let splinters: String =
                (0..rng.usize(1..4)).map(|_| SPLINTERS[rng.usize(..SPLINTERS.len())]).collect();
            match rng.u8(..8) {
                0 => command.truncate(at),
                1 => command.insert_str(at, &splinters.repeat(40)),
                _ => command.insert_str(at, &splinters),
            }
        }
        let analysis = world.analyze(&format!("touch marker\n{command}"));
        assert!(!analysis.describe().concat().contains("did not finish"), "seed {seed}: {command:?}");
        let sees_write = covers(&analysis, &world.work.join("marker"));
        assert!(sees_write || analysis.effect() == Effect::Opaque, "seed {seed}: {command:?}");
    }
}

#[test]
fn mangled_commands_neither_panic_nor_hang() {
    // The last makes the tokenizer replay a bracket at the end of the text.
    survive((0..2_000).chain([20_670]));
}

#[test]
#[ignore = "analyses 50,000 commands"]
fn slow_mangled_commands_neither_panic_nor_hang() {
    survive(2_000..52_000);
}
