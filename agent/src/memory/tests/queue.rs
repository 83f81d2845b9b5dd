use std::time::Duration;

use super::*;

pub(super) fn job_files(memory: &Memory) -> Vec<String> {
    let files = fs::read_dir(memory.work.join("jobs")).unwrap();
    files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}

/// As a run that has ended leaves it.
pub(super) fn leave(home: &TempDir, info: &ModelInfo, said: &str) {
    queue(&reopen(home), info, said, "");
    // Longer than a tick of the file system's clock.
    std::thread::sleep(Duration::from_millis(15));
    await_release(home);
}

fn await_release(home: &TempDir) {
    for file in fs::read_dir(reopen(home).work.join("jobs")).unwrap() {
        await_release_of(&file.unwrap().path());
    }
}

/// A child that another test has just forked can hold a job's lock for a moment.
pub(super) fn await_release_of(job: &Path) {
    let file = fs::File::open(job).unwrap();
    file.lock().unwrap();
    file.unlock().unwrap();
}

#[tokio::test]
async fn a_job_waits_for_its_own_model_on_its_own_server() {
    let (home, memory) = memory();
    leave(&home, &info("another", "CPU"), "I like ferns.");
    leave(&home, &info("model", "http://elsewhere/v1"), "I like ivy.");
    leave(&home, &info("model", "CUDA"), "I like moss.");
    assert_eq!(memory.pending(&info("model", "http://elsewhere/v1")).facts(), ["I like ivy."]);
    assert!(memory.pending(&info("model", "http://other/v1")).facts().is_empty());
    let model = Model::answering(json!([add("I like moss.")]));
    memory.work(&model, false).await.unwrap();
    assert_eq!((texts(&memory).len(), model.request_count(), memory.waiting().len()), (1, 1, 2));
}

#[tokio::test]
async fn a_job_is_tried_three_times() {
    let (home, memory) = memory();
    let broken = Model::answering(json!("nonsense"));
    leave(&home, &info("model", "CPU"), "I like moss.");
    while memory.has_jobs() {
        memory.work(&broken, false).await.unwrap();
    }
    assert_eq!(broken.request_count(), 3);
    assert!(memory.log()[2].outcome.starts_with("failed 3 times"));
}

#[test]
fn the_queue_is_bounded_and_holds_neither_conversations_nor_secrets() {
    let (_home, memory) = memory();
    for run in 0..60 {
        let said = format!("Task {run}. Use password swordfish. {}", "More. ".repeat(2000));
        queue(&memory, &info("model", "CPU"), &said, "tool output");
    }
    let files = job_files(&memory);
    assert_eq!(files.len(), 50);
    for file in files {
        assert!(file.len() < 4096 && file.contains("Task"));
        assert!(!file.contains("swordfish") && !file.contains("tool output"));
    }
}

#[tokio::test]
async fn a_job_of_the_first_format_is_done_by_the_model_that_it_names() {
    let (_home, memory) = memory();
    let job = json!({
        "version": 1, "queued": jiff::Timestamp::now(), "attempts": 0, "model": "model",
        "said": "I like moss.", "conversation": conversation("I like moss.", ""),
    });
    write_json(&memory.work.join("jobs/0.json"), &job).unwrap();
    assert!(memory.waiting()[0].any_server);
    assert_eq!(memory.pending(&info("model", "http://elsewhere/v1")).facts(), ["I like moss."]);
    assert!(memory.pending(&info("another", "CPU")).facts().is_empty());
    memory.work(&Model::answering(json!([add("I like moss.")])), false).await.unwrap();
    assert_eq!(texts(&memory), ["I like moss."]);
}

#[tokio::test]
async fn each_process_does_its_own_job_in_the_order_they_were_queued() {
    let (home, first) = memory();
    let (second, model) = (reopen(&home), Model::answering(json!([])));
    queue(&first, &info("model", "CPU"), "First.", "one");
    std::thread::sleep(Duration::from_millis(30));
    queue(&second, &info("model", "CPU"), "Second.", "two");
    let (later, earlier) = tokio::join!(second.work(&model, false), first.work(&model, false));
    assert_eq!((later.unwrap().len(), earlier.unwrap().len()), (1, 1));
    let requests = json!(*model.requests.lock().unwrap());
    assert!(requests[0].to_string().contains("\"one\"") && requests[1].to_string().contains("\"two\""));
}

#[test]
fn plain_facts_are_saved_without_a_model() {
    let (home, memory) = memory();
    let model = info("model", "CPU");
    for said in ["Our host is fern.", "Fix it. Remember that tea is at five.", "My disk is full. Clean it."] {
        leave(&home, &model, said);
    }
    memory.save_plain_facts(&model).unwrap();
    assert_eq!(texts(&memory), ["Our host is fern.", "tea is at five."]);
    assert_eq!(memory.waiting().len(), 2);
}

const MIXED: &str = "Remember that our host is fern. Indent with tabs.";

/// As the next run does it, in a process of its own.
pub(super) fn save_plain_facts(home: &TempDir) {
    let save = || reopen(home).save_plain_facts(&info("model", "CPU")).unwrap();
    std::thread::scope(|scope| scope.spawn(save).join().unwrap());
    await_release(home);
}

fn reading_mixed() -> Model {
    Model::answering(json!([add("The user's host is called fern."), add("Indent with tabs.")]))
}

#[tokio::test]
async fn what_rules_cannot_read_still_reaches_the_model_and_the_same_note() {
    let (home, memory) = memory();
    let (model, reader) = (info("model", "CPU"), reading_mixed());
    for run in 0..100 {
        queue(&reopen(&home), &model, MIXED, "");
        await_release(&home);
        save_plain_facts(&home);
        if run == 50 {
            assert_eq!((texts(&memory), memory.log().len()), (vec!["our host is fern.".to_owned()], 1));
            assert!(memory.pending(&model).facts().is_empty());
            memory.work(&reader, false).await.unwrap();
        }
    }
    assert_eq!(texts(&memory), ["our host is fern; Indent with tabs"]);
    assert_eq!((reader.request_count(), memory.has_jobs()), (1, false));
}

#[test]
fn a_job_that_is_half_done_keeps_its_place() {
    let (home, memory) = memory();
    let model = info("model", "CPU");
    leave(&home, &model, MIXED);
    leave(&home, &model, "Indent with spaces.");
    let queue =
        || Vec::from_iter(memory.jobs_for(&model).into_iter().map(|(path, job)| (path, job.said_at())));
    let before = queue();
    save_plain_facts(&home);
    assert_eq!(queue(), before);
}

#[tokio::test]
async fn the_second_half_of_a_job_does_not_bring_back_a_forgotten_fact() {
    let (home, memory) = memory();
    let model = info("model", "CPU");
    for said in [MIXED, "Forget the host."] {
        leave(&home, &model, said);
    }
    save_plain_facts(&home);
    memory.work(&reading_mixed(), false).await.unwrap();
    assert_eq!(texts(&memory), ["Indent with tabs."]);
}

#[test]
fn a_forgotten_fact_can_be_told_again_while_its_job_is_half_done() {
    let (home, memory) = memory();
    for _ in 0..2 {
        leave(&home, &info("model", "CPU"), MIXED);
        save_plain_facts(&home);
        memory.forget("fern").unwrap();
    }
}

#[tokio::test]
async fn a_prompt_whose_second_half_was_dropped_is_read_when_it_comes_again() {
    let (home, memory) = memory();
    let model = info("model", "CPU");
    leave(&home, &model, MIXED);
    save_plain_facts(&home);
    fs::remove_file(&memory.jobs_for(&model)[0].0).unwrap();
    turn(&memory, &Model::answering(json!([add("Our host is fern."), add("Indent with tabs.")])), MIXED)
        .await;
    assert_eq!(texts(&memory), ["our host is fern; Indent with tabs"]);
}

#[test]
fn what_a_waiting_job_forgets_or_corrects_is_no_longer_recalled() {
    let (home, memory) = memory();
    let model = info("model", "CPU");
    for note in ["My cat is Tom.", "- My editor is Helix.\n- My shell is fish.", "My host is moss."] {
        memory.remember(note).unwrap();
    }
    write_private(&memory.folder().join("pinned/rule.md"), b"Feed the cat.").unwrap();
    std::thread::sleep(Duration::from_millis(15));
    let prompts = ["My dog is Rex.", "Forget my cat. Forget my dog.", "Forget my shell.", "My host is fern."];
    prompts.into_iter().for_each(|said| leave(&home, &model, said));
    let pending = memory.pending(&model);
    assert_eq!(pending.facts(), ["My host is fern."]);
    assert_eq!(memory.index(&pending), ["- Feed the cat.", "- My editor is Helix."]);
    assert!(memory.recall("Tom", &pending).is_empty());
    assert_eq!(memory.read_for_small_model("What is my shell?", &pending).note, None);

    memory.remember("My cat is Tom.").unwrap();
    assert_eq!(memory.recall("Tom", &pending), ["- My cat is Tom."]);
}

#[test]
fn plain_corrections_and_requests_to_forget_need_no_model() {
    let (home, memory) = memory();
    let (model, database) = (info("model", "CPU"), "Our staging database is postgres.");
    memory.remember(database).unwrap();
    for said in ["Our staging host is bramble.", "Our staging host is fern."] {
        leave(&home, &model, said);
    }
    memory.save_plain_facts(&model).unwrap();
    assert_eq!(texts(&memory), [database, "Our staging host is fern."]);
    leave(&home, &model, "Please forget the staging host.");
    memory.save_plain_facts(&model).unwrap();
    assert_eq!((texts(&memory), memory.has_jobs()), (vec![database.to_owned()], false));
}

#[test]
fn a_full_queue_keeps_a_job_that_is_half_done() {
    let (home, memory) = memory();
    let model = info("model", "CPU");
    leave(&home, &model, MIXED);
    save_plain_facts(&home);
    (0..60).for_each(|run| queue(&memory, &model, &format!("Task {run}."), ""));
    let files = job_files(&memory);
    assert!(files.len() == 50 && files.concat().contains("Indent with tabs."));
}

#[test]
fn a_task_is_no_plain_fact() {
    let (_home, memory) = memory();
    let model = info("model", "CPU");
    for said in ["My tests are failing, fix them.", "Note the slow tests in a file."] {
        queue(&memory, &model, said, "tool output");
    }
    assert_eq!(memory.pending(&model).facts(), [""; 0]);
}

#[tokio::test]
async fn a_job_gives_way_while_a_turn_uses_its_server() {
    let (home, memory) = memory();
    let model = info("model", "CPU");
    queue(&memory, &model, "I like moss.", "");
    let _elsewhere = reopen(&home).mark_turn(&info("model", "http://elsewhere/v1")).unwrap();
    let turn = reopen(&home).mark_turn(&model).unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(700), memory.await_lull(&model)).await.is_err());
    drop(turn);
    tokio::time::timeout(Duration::from_secs(120), memory.await_lull(&model)).await.unwrap();
}

#[tokio::test]
async fn a_late_job_does_not_undo_what_was_said_after_it() {
    let (home, memory) = memory();
    let model = info("model", "CPU");
    leave(&home, &model, "Staging has moved to bramble, so check its host.");
    leave(&home, &model, "Our staging host is fern.");
    std::thread::scope(|scope| scope.spawn(|| memory.save_plain_facts(&model).unwrap()).join().unwrap());
    let update = json!([{"op": "update", "note": 1, "text": "Our staging host is bramble."}]);
    let log = memory.work(&Model::answering(update), false).await.unwrap();
    assert!(log[0].outcome.ends_with("which is newer"), "{}", log[0].outcome);
    assert_eq!(texts(&memory), ["Our staging host is fern."]);
}
