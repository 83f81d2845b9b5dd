use std::fs;
use std::os::unix::fs::PermissionsExt;

use inboard_protocol::AssistantMessage;

use super::*;
use crate::testing::Home;

const SAMPLE: &str = include_str!("sample-v1.jsonl");

fn store(home: &Home) -> Store {
    let settings = home.settings();
    Store::new(&settings.folders, &settings.cwd, true)
}

fn note(text: &str) -> Record {
    Record::Entry(Entry::Note { content: text.into() })
}

/// The id and path of a transcript that holds these bytes.
fn stored(store: &Store, bytes: &[u8]) -> (String, PathBuf) {
    let mut transcript = store.create(Uuid::new_v4()).unwrap();
    transcript.append(note("")).unwrap();
    fs::write(transcript.path().unwrap(), bytes).unwrap();
    (transcript.id().to_string(), transcript.path().unwrap().into())
}

#[test]
fn the_first_format_opens() {
    let home = Home::new();
    let store = store(&home);
    let transcript = store.resume(&stored(&store, SAMPLE.as_bytes()).0).unwrap();
    let messages: Vec<_> = transcript.messages().collect();
    let [summary, prompt, Message::Assistant(reply), first, _, _] = &messages[..] else {
        panic!("{messages:?}")
    };
    assert_eq!((summary, prompt), (&Message::user("A summary."), &Message::user("Check the disks, é")));
    assert_eq!(reply.tokens.as_ref().unwrap().ids, [1, 2, 3]);
    assert_eq!(*first, Message::Tool { call_id: "a".into(), content: "40G".into() });
    assert_eq!(transcript.past()[0], PastEntry::Prompt("/disks".into()));
    assert_eq!(transcript.opening().unwrap().parts(), [transcript.told("date").unwrap(), ""]);
    assert_eq!(transcript.usage().cached_tokens, 60);
}

#[test]
fn a_file_cut_at_any_byte_keeps_its_whole_records_and_can_grow() {
    let home = Home::new();
    let store = store(&home);
    let (id, path) = stored(&store, b"");
    for cut in 0..=SAMPLE.len() {
        fs::write(&path, &SAMPLE.as_bytes()[..cut]).unwrap();
        store.resume(&id).unwrap().append(note("next")).unwrap();
        let whole = SAMPLE.match_indices('\n').rfind(|(at, _)| *at <= cut).map_or(0, |(at, _)| at + 1);
        assert!(fs::read_to_string(&path).unwrap().starts_with(&SAMPLE[..whole]), "cut at {cut}");
        assert_eq!(store.resume(&id).unwrap().messages().last(), Some(Message::user("next")));
    }
}

#[test]
fn results_stand_in_the_order_of_their_calls() {
    let mut ids: Vec<String> = (0..50).map(|number| format!("call_{number}")).collect();
    let call = |id: &String| ToolCall { id: id.clone(), name: "glob".into(), arguments: ().into() };
    let reply = AssistantMessage { tool_calls: ids.iter().map(call).collect(), ..Default::default() };
    let mut transcript = Transcript::unrecorded(Uuid::nil());
    transcript.append(Record::Entry(Entry::Reply(reply))).unwrap();
    let in_order = ids.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    for call_id in ids {
        let result = Entry::ToolResult { call_id, content: String::new(), is_error: false };
        transcript.append(Record::Entry(result)).unwrap();
    }
    assert_eq!(transcript.entries().iter().filter_map(Entry::call_id).collect::<Vec<_>>(), in_order);
}

#[test]
fn calls_without_results_are_found() {
    let home = Home::new();
    let store = store(&home);
    let cut: String = SAMPLE.split_inclusive('\n').take(9).collect();
    let transcript = store.resume(&stored(&store, cut.as_bytes()).0).unwrap();
    assert!(matches!(&transcript.unanswered()[..], [call] if call.id == "a"));
}

#[test]
fn one_owner_writes_a_private_file_and_others_can_only_fork() {
    let home = Home::new();
    let store = store(&home);
    let mut first = store.create(Uuid::new_v4()).unwrap();
    assert!(store.list().is_empty());
    first.append(note("one")).unwrap();
    let (id, path) = (first.id().to_string(), first.path().unwrap());
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(matches!(store.resume(&id), Err(TranscriptError::InUse(_))));
    assert!(matches!(store.create(first.id()), Err(TranscriptError::Exists(_))));

    let fork_id = Uuid::new_v4();
    store.fork(&id, fork_id).unwrap().append(note("two")).unwrap();
    drop(first);
    assert_eq!(store.resume(&fork_id.to_string()).unwrap().entries().len(), 2);
    assert_eq!(store.resume(&id).unwrap().entries().len(), 1);
}

#[test]
fn damage_and_later_formats_are_named() {
    let home = Home::new();
    let store = store(&home);
    let open = |text: String| store.resume(&stored(&store, text.as_bytes()).0).err().unwrap();
    assert!(matches!(open(SAMPLE.replace("\"keep\"", "keep")), TranscriptError::Damaged { line: 5, .. }));
    assert!(matches!(open(SAMPLE.replace("\"version\":1", "\"version\":2")), TranscriptError::TooNew(_)));
    assert!(matches!(store.resume("../x"), Err(TranscriptError::Unknown(_))));
}
