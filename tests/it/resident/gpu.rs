//! What a user sees of a GPU that is absent, wrong, small or failing, on the emulator.

use std::process::Command;

use serde_json::json;

use super::machine::*;
use crate::support::{Piped, Ran};

fn emulated(machine: &Machine, settings: &[(&str, &str)], args: &[&str]) -> Command {
    let built =
        Ran::of(&mut Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/engine/cuda/emulator/build")));
    assert_eq!(built.code, Some(0), "{built:?}");
    let mut command = machine.command(args);
    command.env("LD_LIBRARY_PATH", built.stdout.trim());
    command.envs(settings.iter().map(|(name, value)| (format!("INBOARD_EMULATOR_{name}"), value)));
    command
}

#[track_caller]
fn assert_fails(command: &mut Command, words: &[&str]) -> Ran {
    let ran = Ran::of(command);
    let said = |word: &&str| ran.stderr.contains(word) || ran.stdout.contains(word);
    assert!(ran.code == Some(1) && words.iter().all(said) && !said(&"panicked"), "{ran:?}");
    ran
}

#[test]
fn without_a_gpu_the_cpu_runs_unless_one_was_asked_for() {
    let machine = Machine::new();
    let hidden = |args: &[&str]| {
        let mut command = machine.command(args);
        command.env("CUDA_VISIBLE_DEVICES", "");
        command
    };
    let ran = Ran::of(&mut hidden(&["--standalone", "-m", ALPHA, "-p", "hi"]));
    assert!(ran.stdout == "A\n" && ran.stderr.contains("running on CPU"), "{ran:?}");
    assert_fails(
        &mut hidden(&["--standalone", "-m", ALPHA, "--device", "cuda", "-p", "hi"]),
        &["--device cpu"],
    );
    let doctor = Ran::of(&mut hidden(&["doctor"]));
    assert!(doctor.code == Some(0) && doctor.stdout.contains("models run on the CPU"), "{doctor:?}");
}

#[test]
#[ignore = "builds the CUDA emulator"]
fn a_wrong_kernel_is_named_and_writes_no_text() {
    let machine = Machine::new();
    let wrong = |args| emulated(&machine, &[("WRONG_KERNEL", "step_matmul")], args);
    assert_fails(&mut wrong(&["doctor"]), &["FAILED", "kernel `Step project"]);
    let ran =
        assert_fails(&mut wrong(&["-m", ALPHA, "-p", "hi"]), &["self-test failed", "kernel `Step project"]);
    assert_eq!(ran.stdout, "");
}

/// One test, so that the self-test runs once.
#[test]
#[ignore = "builds the CUDA emulator"]
fn gpus_answer_split_refuse_and_recover() {
    let machine = Machine::new();
    let on = |memory, args: &[&str]| {
        let args = [&["--standalone", "-m", ALPHA, "-p", "hi"], args].concat();
        emulated(&machine, &[("MEMORY", memory)], &args)
    };
    let one = Ran::of(&mut on("1024,2048", &[]));
    assert!(
        one.stdout == "A\n" && one.stderr.contains("running on cuda:1") && !one.stderr.contains("cuda:0"),
        "{one:?}"
    );
    assert!(one.stderr.contains("compiling and testing the kernels"), "{one:?}");
    // A context takes a real driver a good part of a second.
    let again = Ran::of(on("1024", &[]).env("INBOARD_EMULATOR_CONTEXTS", "logged"));
    assert!(
        again.stderr.matches("a context on").count() == 1 && !again.stderr.contains("compiling"),
        "{again:?}"
    );
    let both = Ran::of(&mut on("1024,2048", &["--device", "cuda:0,1"]));
    assert!(both.stdout == "A\n" && both.stderr.contains(" + cuda:1"), "{both:?}");
    // Neither card alone has room for the whole context.
    let joined = Ran::of(&mut on("18,16", &["--context", "32768", "--kv-bits", "16"]));
    assert!(joined.stdout == "A\n" && joined.stderr.contains(" + cuda:1"), "{joined:?}");
    assert_fails(&mut on("18", &["--context", "32768", "--kv-bits", "16"]), &["does not fit", "would fit"]);
    assert_fails(&mut on("1024", &["--device", "cuda:3"]), &["no usable cuda:3", "cuda:0"]);

    let trigger = machine.0.path("fail");
    let args = ["-m", ALPHA, "--input-format", "stream-json", "-o", "stream-json"];
    let mut session =
        Piped::spawn(&mut emulated(&machine, &[("FAIL_FILE", trigger.to_str().unwrap())], &args));
    assert_eq!(prompt(&mut session), "A");
    machine.0.write("fail", "");
    session.send(json!({"type": "user", "message": {"role": "user", "content": "hi"}}));
    let failed = session.until("result");
    assert!(
        failed["error"]["message"].as_str().is_some_and(|message| message.contains("cuda:0")),
        "{failed}"
    );
    assert_eq!(prompt(&mut session), "A");
}
