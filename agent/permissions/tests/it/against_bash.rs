//! Composes commands at random, runs them in real bash, and checks that the analysis foresaw every change.

use fastrand::Rng;
use inboard_permissions::{Confinement, Effect};

use crate::support::{World, covers};

/// None leads out of the world, even after a `cd`: the only way up is from within a subfolder.
#[rustfmt::skip]
const FILES: &[&str] = &[
    "a.txt", "b.txt", "new", "'n w'", "n\\ x", "sub/c.txt", "link.txt", "down/e", "down/../f", "exit/file",
    "*.txt", "sub/*", "[ab].txt", "{p,q}.md", "\"$v\"", "$v", "\"$PWD/g\"", "~/h", "$(echo i)", "'&1'", "sub",
    "down", "./-i",
];

const FOLDERS: &[&str] = &["sub", "down", "missing", "down/..", "exit", "new", "~", "\"$v\""];

/// `F` stands for a file, `D` for a folder and `C` for a command.
#[rustfmt::skip]
const SIMPLE: &[&str] = &[
    "cat F", "ls F", "wc -l < F", "echo hi", "echo 'a > b' 2>&1", "grep -c pear F >&2", "sort F >/dev/null",
    "false", "sed -n 1p F", "head -1 F 2>&-", "test -f F", "uniq F", "echo hi > F", "echo hi >> F",
    "echo hi >&F", "ls &> F", "ls missing 2>F", ": <> F", "touch F", "mkdir -p F", "rm -f F", "rm -r F",
    "cp F F", "cp -r F F", "mv F F", "ln -s F F", "ln -sfn D F", "sed -i s/p/q/ F", "sed -i.bak 1d F",
    "sed -n 'w out' F", "sort -o F F", "uniq F F", "echo hi | tee F", "chmod 700 F", "gzip F",
    "awk '{ print > \"out\" }' F", "find D -name '*.txt' -delete", "truncate -s 1 F", "cd D", "cd D",
    "pushd D", "v=F", "v=F", "v='j k'", "export v=F", "unset v", "break", "env -C D touch F",
    "timeout 5 touch F", "command cd D", "echo F | xargs touch", "v=m touch F",
];

#[rustfmt::skip]
const COMPOUND: &[&str] = &[
    "C; C", "C; C", "C && C", "C && C", "C || C", "C\nC", "{ C; } | { C; }", "( C )", "{ C; } > F",
    "! { C; }", "if C; then C; else C; fi", "for v in F F; do C; done", "case F in a*) C;; *) C;; esac",
    "echo \"$( C )\"", "while read -r v; do C; done <<< $'r\\ns'", "f() { C; }; f", "{ C; } & wait",
    "cat <( C )", "bash -c Q", "eval Q",
];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

pub fn compose(rng: &mut Rng, depth: u32) -> String {
    let forms = if depth == 0 || rng.u8(..4) == 0 { SIMPLE } else { COMPOUND };
    let form = pick(rng, forms);
    let mut command = String::new();
    for (at, c) in form.char_indices() {
        match c {
            _ if form[..at].ends_with('-') => command.push(c),
            'F' => command.push_str(pick(rng, FILES)),
            'D' => command.push_str(pick(rng, FOLDERS)),
            'C' => command.push_str(&compose(rng, depth - 1)),
            'Q' => command.push_str(&format!("'{}'", compose(rng, depth - 1).replace('\'', r"'\''"))),
            _ => command.push(c),
        }
    }
    command
}

fn compare(seeds: std::ops::Range<u64>) {
    let (mut read_only, mut foreseen) = (0, 0);
    let mut faults = Vec::new();
    for seed in seeds.clone() {
        let command = compose(&mut Rng::with_seed(seed), 3);
        let world = World::new();
        let analysis = world.analyze(&command);
        let before = world.snapshot();
        world.run(&command, &Confinement::none());
        let after = world.snapshot();
        let changed: Vec<_> =
            before.keys().chain(after.keys()).filter(|&path| before.get(path) != after.get(path)).collect();
        read_only += u64::from(analysis.effect() == Effect::ReadOnly);
        if !analysis.has_unknown_writes() {
            let missed: Vec<_> = changed.iter().filter(|path| !covers(&analysis, path)).collect();
            if !missed.is_empty() {
                faults.push(format!(
                    "seed {seed}: {command}
missed {missed:?}
foresaw {:?}",
                    analysis.writes()
                ));
            }
            foreseen += u64::from(!changed.is_empty());
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    // Calling everything unknown would pass the check above.
    let total = seeds.end - seeds.start;
    assert!(read_only > total / 10 && foreseen > total / 5, "{read_only} read-only, {foreseen} foreseen");
}

#[test]
fn no_write_is_missed() {
    compare(0..300);
}

#[test]
#[ignore = "runs bash 5,000 times"]
fn slow_no_write_is_missed() {
    compare(300..5_300);
}
