use super::*;

fn number_of(instruction: &str, text: &str) -> usize {
    instruction.lines().find(|line| line.ends_with(text)).unwrap().split('.').next().unwrap().parse().unwrap()
}

async fn tidy(memory: &Memory, model: &Model) -> Vec<LogEntry> {
    queue(memory, &info("another", "CPU"), "keeps the queue from being empty", "");
    memory.work(model, true).await.unwrap()
}

fn memory_of<'a>(notes: impl IntoIterator<Item = &'a str>) -> (TempDir, Memory) {
    let (home, memory) = memory();
    for (number, text) in notes.into_iter().enumerate() {
        let path = memory.folder().join(format!("project/{number:02}.md"));
        crate::atomic::write_unsynced(&path, text.as_bytes()).unwrap();
    }
    (home, memory)
}

fn untidy_memory() -> (TempDir, Memory) {
    let notes = [
        "Port 80.",
        "Unit tests need nextest.",
        "Run tests with nextest.",
        "Logs: syslog.",
        "Logs go to syslog.",
        "Port 90.",
    ];
    let (home, memory) = memory_of(notes.into_iter().chain(["Ant.", "Bee.", "Cat.", "Dog."]));
    write_private(&memory.folder().join("pinned/port.md"), b"Port 22 is pinned.").unwrap();
    (home, memory)
}

#[tokio::test]
async fn the_dreamer_tidies_keeps_hand_edits_and_can_be_undone() {
    let (_home, memory) = untidy_memory();
    let edited = memory.folder().join("project/03.md");
    let model = Model::new(move |instruction| {
        assert!(!instruction.contains("pinned"));
        fs::write(&edited, "Logs: syslog, by hand.").unwrap();
        let number = |text| number_of(instruction, text);
        json!([
            {"op": "drop", "note": number("Port 90."), "replaced_by": number("Port 80.")},
            {"op": "drop", "note": number("Port 80."), "replaced_by": number("Port 90.")},
            {"op": "merge", "notes": [number("need nextest."), number("with nextest.")]},
            {"op": "merge", "notes": [number(": syslog."), number("to syslog.")]},
            {"op": "merge", "notes": [number("Ant."), number("Bee.")]},
        ])
    });
    assert_eq!(tidy(&memory, &model).await[0].changes, 3);
    let rest = [
        "Logs go to syslog.",
        "Logs: syslog, by hand.",
        "Port 22 is pinned.",
        "Port 90.",
        "Unit tests need nextest.",
    ];
    assert_eq!(texts(&memory)[4..], rest);
    assert_eq!(memory.undo().unwrap().len(), 3);
    assert_eq!(
        texts(&memory)[7..],
        ["Port 80.", "Port 90.", "Run tests with nextest.", "Unit tests need nextest."]
    );
    assert!(tidy(&memory, &model).await.is_empty());
}

#[tokio::test]
async fn a_model_that_answers_at_random_loses_no_fact() {
    let facts = [
        "The staging host is bramble.",
        "The production host is fern.",
        "The staging database is postgres.",
        "The API listens on port 80.",
        "The proxy listens on port 90.",
        "I am allergic to nuts.",
        "I am allergic to shellfish.",
        "Sync from fern to moss.",
        "Sync to fern from moss.",
        "Never deploy the API on Fridays.",
        "Deploy the API on Mondays.",
    ];
    for seed in 0..30 {
        let (_home, memory) = memory_of(facts);
        let mut random = fastrand::Rng::with_seed(seed);
        let model = Model::new(move |_| {
            let operation = |index| {
                let one = random.usize(1..=facts.len());
                let other = one + random.usize(0..3);
                match index % 2 {
                    0 => json!({"op": "drop", "note": one, "replaced_by": other}),
                    _ => json!({"op": "merge", "notes": [one, other]}),
                }
            };
            (0..12).map(operation).collect()
        });
        assert_eq!(tidy(&memory, &model).await.len(), 1);
        let left: Vec<String> = memory.notes().iter().flat_map(Note::facts).collect();
        assert!(left.len() == facts.len() && facts.iter().all(|fact| left.iter().any(|kept| kept == fact)));
    }
}

#[tokio::test]
async fn the_dreamer_backs_off_after_a_failure() {
    let (_home, memory) = untidy_memory();
    let broken = Model::answering(json!(7));
    assert!(tidy(&memory, &broken).await[0].outcome.starts_with("failed, and will not be tried for 1h"));
    assert!(tidy(&memory, &broken).await.is_empty());
    assert_eq!((broken.request_count(), memory.notes().len()), (1, 11));
}
