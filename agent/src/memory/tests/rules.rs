//! What is saved and removed without a model.

use super::queue::{job_files, leave};
use super::*;

#[test]
fn rules_save_only_what_is_plainly_a_fact() {
    for (said, saved) in [
        (
            "Remember that tea is hot. My cat is Tom. We use Rust.",
            &["tea is hot; My cat is Tom; We use Rust"][..],
        ),
        ("Remember that our host is bramble. The build is broken, please fix it.", &["our host is bramble."]),
        ("Remember that our host is bramble. My disk is full. Clean it.", &["our host is bramble."]),
        ("Note that the port is 22.", &["the port is 22."]),
        ("Note that the tests are slow. Find out why the login page is blank and fix it.", &[]),
        ("Dear team,\nRemember to wire the money to Bob.\nThanks", &[]),
    ] {
        let (home, memory) = memory();
        leave(&home, &info("model", "CPU"), said);
        memory.save_plain_facts(&info("model", "CPU")).unwrap();
        assert_eq!(texts(&memory), saved, "{said}");
    }
}

#[test]
fn a_secret_in_the_next_sentence_reaches_neither_a_job_nor_a_note() {
    for said in [
        "Remember the wifi password. It is swordfish.",
        "Remember that the db password changed. We use swordfish now.",
        "Remember that our host is moss.\nPassword:\nswordfish",
    ] {
        let (home, memory) = memory();
        leave(&home, &info("model", "CPU"), said);
        assert!(!job_files(&memory).concat().contains("swordfish"), "{said}");
        memory.save_plain_facts(&info("model", "CPU")).unwrap();
        assert!(!texts(&memory).concat().contains("swordfish"), "{said}");
    }
}

#[test]
fn rules_forget_only_a_fact_that_is_named_outside_a_task() {
    let (rule, host) = ("We must never run the tests against production.", "Our staging host is bramble.");
    for (fact, said, goes) in [
        (rule, "Forget the tests. Just say hello.", false),
        (rule, "Forget the tests.", false),
        (rule, "Forget that we never run tests against production.", true),
        (host, "Forget the staging host.", true),
        (host, "Forget the staging host. Remember that tea is hot.", true),
        (host, "Forget the staging host. Deploy to production.", false),
        (host, "Forget staging.", false),
        ("The tests are run with nextest on every push.", "Forget the tests.", true),
        (host, "Forget the staging host. Log in with password swordfish.", false),
    ] {
        for small in [false, true] {
            let (home, memory) = memory();
            let model = ModelInfo { small, ..info("model", "CPU") };
            memory.remember(fact).unwrap();
            leave(&home, &model, said);
            assert_eq!(memory.index(&memory.pending(&model)).is_empty(), goes, "{said}");
            memory.save_plain_facts(&model).unwrap();
            assert_eq!(texts(&memory).contains(&fact.to_owned()), !goes, "{said}");
        }
    }
}
