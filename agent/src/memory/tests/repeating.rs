//! A prompt that comes again while other jobs wait or run.

use std::time::Duration;

use super::queue::{await_release_of, leave, save_plain_facts};
use super::*;

const MOSS: &str = "Our host is moss.";
const FERN: &str = "Our host is fern.";
const FORGET: &str = "Forget the host.";

/// Gives these answers in turn. The prompts come in other runs while it writes the first.
fn interrupted(home: &TempDir, prompts: &'static [&str], answers: Vec<Value>) -> Model {
    let (other, mut prompts, mut answers) = (reopen(home), prompts.iter(), answers.into_iter());
    Model::new(move |_| {
        for said in &mut prompts {
            // Longer than a tick of the file system's clock.
            std::thread::sleep(Duration::from_millis(15));
            queue(&other, &info("model", "CPU"), said, "");
            let paths: Vec<_> = other.held().drain().map(|(path, _)| path).collect();
            paths.iter().for_each(|path| await_release_of(path));
        }
        json!([answers.next().unwrap()])
    })
}

fn update(text: &str) -> Value {
    json!({"op": "update", "note": 1, "text": text})
}

#[tokio::test]
async fn a_fact_told_again_outlasts_a_running_job_that_undoes_it() {
    for (said, operation) in [(FERN, update(FERN)), (FORGET, json!({"op": "remove", "note": 1}))] {
        let (home, memory) = memory();
        turn(&memory, &Model::answering(json!([add(MOSS)])), MOSS).await;
        turn(&memory, &interrupted(&home, &[MOSS], vec![operation, add(MOSS)]), said).await;
        assert_eq!((texts(&memory), memory.has_jobs()), (vec![MOSS.to_owned()], false), "{said}");
    }
}

#[tokio::test]
async fn a_prompt_that_comes_again_while_its_own_job_runs_still_comes_last() {
    let (home, memory) = memory();
    turn(&memory, &interrupted(&home, &[FERN, MOSS], vec![add(MOSS), update(FERN), update(MOSS)]), MOSS)
        .await;
    assert_eq!((texts(&memory), memory.has_jobs()), (vec![MOSS.to_owned()], false));
}

#[tokio::test]
async fn a_correction_that_comes_again_outlasts_the_old_fact_told_in_between() {
    let (home, memory) = memory();
    turn(&memory, &Model::answering(json!([add(MOSS)])), MOSS).await;
    turn(&memory, &interrupted(&home, &[MOSS, FERN], vec![update(FERN), add(MOSS), update(FERN)]), FERN)
        .await;
    assert_eq!((texts(&memory), memory.has_jobs()), (vec![FERN.to_owned()], false));
}

#[tokio::test]
async fn a_request_to_forget_that_once_found_nothing_follows_a_waiting_fact() {
    let (home, memory) = memory();
    turn(&memory, &Model::answering(json!([])), FORGET).await;
    for said in [MOSS, FORGET] {
        leave(&home, &info("model", "CPU"), said);
    }
    save_plain_facts(&home);
    assert!(memory.notes().is_empty());
}

#[tokio::test]
async fn identical_runs_among_others_add_one_note_and_pile_up_no_jobs() {
    let (_home, memory) = memory();
    for run in 0..20 {
        queue(&memory, &info("model", "CPU"), &format!("Say {run}."), "");
        (0..5).for_each(|_| queue(&memory, &info("model", "CPU"), "Check the disks nightly.", ""));
        assert_eq!(memory.waiting().len(), 2);
        let found = (run % 2 == 0).then(|| add(&format!("Check the disks nightly (v{run}).")));
        memory.work(&Model::answering(found.into_iter().collect()), false).await.unwrap();
    }
    assert_eq!(memory.notes().len(), 1);
}

#[tokio::test]
async fn a_job_that_only_repeats_a_prompt_keeps_no_other_repeat_in_the_queue() {
    let (_home, memory) = memory();
    let tea = "Our tea is green.";
    for said in [MOSS, tea] {
        turn(&memory, &Model::answering(json!([add(said)])), said).await;
    }
    let new = "Say hello.";
    for said in [new, MOSS] {
        queue(&memory, &info("model", "CPU"), said, "");
    }
    fs::remove_file(memory.work.join(format!("jobs/{}.json", fingerprint(new)))).unwrap();
    queue(&memory, &info("model", "CPU"), tea, "");
    assert_eq!(memory.waiting().len(), 1);
}

#[tokio::test]
async fn what_is_forgotten_while_its_job_waits_or_runs_stays_so_until_it_is_said_again() {
    for in_a_note in [false, true] {
        let (home, memory) = memory();
        if in_a_note {
            memory.remember(MOSS).unwrap();
        }
        let other = reopen(&home);
        let forgetting = Model::new(move |_| {
            assert_eq!(other.waiting_facts().contains(&MOSS.to_owned()), !in_a_note);
            assert_eq!(other.forget("moss").unwrap().id.is_some(), in_a_note);
            assert_eq!(other.waiting_facts(), ["We use Rust."]);
            json!([add("The host is moss."), add("We use Rust.")])
        });
        turn(&memory, &forgetting, &format!("{MOSS} We use Rust.")).await;
        assert_eq!(texts(&memory), ["We use Rust."]);

        // Longer than a tick of the file system's clock.
        std::thread::sleep(Duration::from_millis(15));
        turn(&memory, &Model::answering(json!([add(MOSS)])), MOSS).await;
        assert_eq!(texts(&memory), [MOSS, "We use Rust."]);
    }
}
