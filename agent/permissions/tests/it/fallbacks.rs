//! Kernels that lack a sandbox, imitated by a seccomp filter on one thread of the test and its children.

use inboard_permissions::{Decision, SandboxKind, Verdict, probe_sandboxes};
use inboard_protocol::ApprovalMode::Auto;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::sandbox::{ESCAPES, assert_nothing_changes, assert_the_true_machine_shows};
use crate::support::{World, allowed, decide, verdict};

pub fn without(system_call: i64, errno: i32, test: fn()) {
    let refuse = SeccompAction::Errno(errno as u32);
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new([(system_call, vec![])].into(), SeccompAction::Allow, refuse, architecture);
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    std::thread::spawn(move || seccompiler::apply_filter(&program).map(|()| test())).join().unwrap().unwrap();
}

fn assert_auto_asks_but_known_commands_run(world: &World, missing: &str) {
    let gate = world.gate(Auto, &[]);
    assert!(probe_sandboxes().to_string().contains(missing));
    let Decision::Ask(question) = decide(&gate, "make") else {
        panic!("an opaque command ran without a sandbox")
    };
    assert!(question.reason.contains(missing), "{}", question.reason);
    assert_eq!(verdict(&decide(&world.headless(Auto, &["allow Bash"]), "make")), Verdict::Deny);
    assert_the_true_machine_shows(world, &gate);
    let edit = "sed -i s/fig/date/ b.txt && cat b.txt";
    assert_eq!(world.run(edit, &allowed(&gate, edit)).output, "date\n");
}

#[test]
fn without_namespaces() {
    without(libc::SYS_unshare, libc::EPERM, || {
        if probe_sandboxes().landlock_abi == 0 {
            return;
        }
        let world = World::new();
        assert_auto_asks_but_known_commands_run(&world, "user namespaces");
        for command in ["ls", "touch x"] {
            assert_nothing_changes(&world, &allowed(&world.gate(Auto, &[]), command), ESCAPES);
        }
    });
}

#[test]
fn without_landlock() {
    without(libc::SYS_landlock_create_ruleset, libc::ENOSYS, || {
        let world = World::new();
        assert_auto_asks_but_known_commands_run(&world, "Landlock");
        let gate = world.gate(Auto, &["deny Read(private.txt)"]);
        assert_eq!(allowed(&gate, "grep -r plum sub").kind(), SandboxKind::None);
        for search in ["grep -r key ~", "rg words"] {
            assert_eq!(verdict(&decide(&gate, search)), Verdict::Ask, "{search}");
        }
    });
}
