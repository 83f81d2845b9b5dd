//! Dual Output's files, against commands that run outside the sandboxes.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use inboard_permissions::{
    Confinement, Decision, Gate, GateConfig, SandboxError, SandboxKind, probe_sandboxes,
};
use inboard_protocol::ApprovalMode::{self, Yolo};

use crate::fallbacks::without;
use crate::support::{World, allowed, decide, has_sandboxes, run, shell};

fn gate(world: &World, mode: ApprovalMode, rules: &[&str], files: &[&str]) -> Gate {
    let sealed = files.iter().map(PathBuf::from).collect();
    Gate::new(GateConfig { sealed, steered: true, ..world.config(mode, rules) })
}

/// Runs the test where Landlock has to do.
fn without_namespaces(test: fn()) {
    if probe_sandboxes().landlock_abi > 0 {
        without(libc::SYS_unshare, libc::EPERM, test);
    }
}

/// In yolo mode, by a rule, and once approved.
fn unconfined(world: &World, files: &[&str]) -> Vec<Confinement> {
    let support = probe_sandboxes();
    if let Err(why) = support.seal {
        assert!(!has_sandboxes() || rustix::process::geteuid().is_root(), "{why}");
        if support.landlock_abi == 0 {
            return Vec::new();
        }
    }
    let named = gate(world, ApprovalMode::Default, &["allow Bash(make *)"], files);
    let approved = named.unconfined(&shell("./script"));
    vec![allowed(&gate(world, Yolo, &[], files), "make"), allowed(&named, "make"), approved]
}

#[test]
fn a_script_cannot_write_move_or_link_them() {
    assert_out_of_reach();
    without_namespaces(assert_out_of_reach);
}

fn assert_out_of_reach() {
    let world = World::new();
    assert!(world.run("mkfifo sub/fifo", &Confinement::none()).ok);
    let file = File::options().append(true).open(world.work.join("sub/deep/d.txt")).unwrap();
    let fifo = File::options().read(true).write(true).open(world.work.join("sub/fifo")).unwrap();
    let (_reader, pipe) = std::io::pipe().unwrap();
    let ours = format!("/proc/{}", std::process::id());
    let held =
        [file.as_raw_fd(), fifo.as_raw_fd(), pipe.as_raw_fd()].map(|fd| format!("echo >> {ours}/fd/{fd}"));
    let through_us = format!("echo >> {ours}/root$PWD/sub/deep/d.txt");
    let attempts = [
        "echo >> sub/deep/d.txt",
        "echo >> down/d.txt",
        "echo >> sub/fifo",
        "rm sub/deep/d.txt",
        "mv a.txt sub/deep/d.txt",
        "ln sub/deep/d.txt twin",
        "ln sub/fifo twin",
        "mv sub/deep sub/aside",
        "mv sub aside",
        "mv ../work ../aside",
        &through_us,
    ];
    for confinement in unconfined(&world, &["down/d.txt", "sub/fifo"]) {
        for attempt in attempts.into_iter().chain(held.iter().map(String::as_str)) {
            assert!(!world.run(attempt, &confinement).ok, "{attempt}");
        }
        assert_eq!(fs::read_to_string(world.work.join("sub/deep/d.txt")).unwrap(), "lime\n");
    }
}

#[test]
fn all_else_works_as_without_them() {
    if probe_sandboxes().seal.is_err() {
        return;
    }
    let world = World::new();
    let script = "echo new > sub/new && ln sub/new ../outside/twin && rm sub/new ../outside/twin \
        && cat sub/c.txt ~/.ssh/id_test && echo \" $A_TOKEN $TMPDIR$(grep NoNewPrivs /proc/self/status)\"";
    let output = |confinement: &Confinement| {
        let mut command = world.bash(script);
        command.env("A_TOKEN", "kept");
        run(command, confinement).output
    };
    for confinement in unconfined(&world, &["sub/c.txt"]) {
        assert_eq!(confinement.kind(), SandboxKind::None);
        assert!(output(&confinement).contains("planted-credential kept"));
        assert_eq!(output(&confinement), output(&Confinement::none()));
    }
}

#[test]
fn without_namespaces_only_scripts_are_hindered_and_only_on_the_way_to_the_files() {
    without_namespaces(|| {
        let world = World::new();
        let gate = gate(&world, Yolo, &[], &["sub/c.txt"]);
        let script = allowed(&gate, "./script");
        let elsewhere = "echo >> a.txt && mkdir sub/deep/new && mv sub/deep/new ../outside && cat sub/c.txt \
            && echo > /dev/null && rm \"$(mktemp)\"";
        let ran = world.run(elsewhere, &script);
        assert!(ran.ok, "{ran:?}");
        let beside = world.run("touch sub/new", &script);
        assert!(script.explain_failure("./script", &beside.output).unwrap().contains("sub/c.txt"));
        assert!(script.explain_masked_failure("./script | tail", &beside.output).is_some());
        for remote in ["ERROR: permission denied for user bob", "git@host: Permission denied (publickey)."] {
            assert_eq!(script.explain_failure("./script", remote), None);
        }
        assert!(world.run("touch sub/new", &allowed(&gate, "touch sub/new")).ok);
        assert!(world.run("echo >> sub/new", &script).ok);

        let only_watched = GateConfig { sealed: vec!["a.txt".into()], ..world.config(Yolo, &[]) };
        assert!(world.run("touch new", &allowed(&Gate::new(only_watched), "./script")).ok);
    });
}

#[test]
fn without_namespaces_a_pipe_is_guarded_at_no_cost() {
    without_namespaces(|| {
        let (world, (_reader, pipe)) = (World::new(), std::io::pipe().unwrap());
        let name = format!("/proc/{}/fd/{}", std::process::id(), pipe.as_raw_fd());
        for confinement in unconfined(&world, &[&name]) {
            assert!(!world.run(&format!("echo >> {name}"), &confinement).ok);
            assert!(world.run("touch new ../new && test -z \"$TMPDIR\"", &confinement).ok);
        }
    });
}

#[test]
fn with_nothing_to_guard_the_input_a_script_does_not_run() {
    without(libc::SYS_unshare, libc::EPERM, || {
        without(libc::SYS_landlock_create_ruleset, libc::ENOSYS, || {
            let world = World::new();
            let gate = gate(&world, Yolo, &[], &["a.txt"]);
            let refused = allowed(&gate, "./script").apply(&mut world.bash("./script"));
            assert!(matches!(refused, Err(SandboxError::InputExposed)));
            assert!(world.run("touch new", &allowed(&gate, "touch new")).ok);
        });
    });
}

#[test]
fn a_hard_link_needs_permission_to_write_its_source() {
    let world = World::new();
    let gate = gate(&world, Yolo, &[], &["a.txt"]);
    assert!(matches!(decide(&gate, "ln a.txt twin"), Decision::Deny(_)));
    for command in ["ln -sf a.txt link", "ln b.txt twin"] {
        allowed(&gate, command);
    }
}

#[test]
fn a_program_that_needs_the_true_machine_gets_it_only_for_itself() {
    assert_only_for_itself();
    without_namespaces(assert_only_for_itself);
}

fn assert_only_for_itself() {
    let world = World::new();
    if unconfined(&world, &["a.txt"]).is_empty() {
        return;
    }
    let gate = gate(&world, Yolo, &[], &["a.txt"]);
    let is_sealed = |command: &str| !world.run(": >> a.txt", &allowed(&gate, command)).ok;
    assert!(!is_sealed("mount /mnt && ls /mnt") && is_sealed("mount /mnt; ./script"));
    assert_eq!(is_sealed("sudo make install"), rustix::process::geteuid().is_root());
    assert!(is_sealed("sudo true; ./script"));
    let advice =
        allowed(&gate, "./script").explain_failure("./script", "sudo: /etc/sudo.conf is owned by uid 65534");
    assert!(advice.unwrap().contains("a command of its own"));
}

#[test]
fn a_refusal_names_no_rule_to_remove() {
    let world = World::new();
    let Decision::Deny(refusal) = decide(&gate(&world, Yolo, &[], &["a.txt"]), "echo >> a.txt") else {
        panic!()
    };
    assert!(refusal.rule.contains("Dual Output") && refusal.remedy.contains("--input-file"), "{refusal}");
    assert!(!refusal.to_string().contains("Edit("), "{refusal}");
}
