//! Compaction and rewinding, against a model that counts its context as an engine does.

use std::fs;
use std::sync::Mutex;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use inboard_protocol::*;
use serde_json::json;

use super::*;
use crate::settings::Policy;
use crate::testing::Home;

const WINDOW: u32 = 8192;

/// Runs each line of a prompt that starts with `$ ` in a step of its own, then answers. ` & ` parts the calls of one step.
struct Model {
    can_tokenize: bool,
    /// What it tells the agent, which a remote server can get wrong.
    stated_window: u32,
    /// Its answer when it is asked for one.
    summary: Mutex<Result<String, ChatError>>,
    refusals: Mutex<usize>,
    pending: Mutex<Vec<String>>,
    requests: Mutex<Vec<Conversation>>,
}

/// A digit is a token, as in Qwen's vocabulary, and so are four other bytes.
fn tokens(conversation: &Conversation) -> u32 {
    let text = json!([conversation.messages, conversation.tools]).to_string();
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    (digits + (text.len() - digits) / 4) as u32
}

fn last_text(conversation: &Conversation) -> &str {
    match conversation.messages.last() {
        Some(Message::User { content } | Message::Tool { content, .. }) => content,
        _ => "",
    }
}

fn is_summary(conversation: &Conversation) -> bool {
    last_text(conversation).contains("The context is full")
}

impl ChatModel for Model {
    fn info(&self) -> BoxFuture<'_, Result<ModelInfo, ChatError>> {
        async { Ok(ModelInfo { context_tokens: self.stated_window, ..ModelInfo::default() }) }.boxed()
    }

    fn chat(&self, request: ChatRequest) -> ChatStream {
        let Input::Chat(conversation) = request.input else { panic!() };
        let prompt_tokens = tokens(&conversation);
        if prompt_tokens > WINDOW {
            *self.refusals.lock().unwrap() += 1;
            return stream::iter([Err(ChatError::ContextLengthExceeded {
                prompt_tokens,
                context_tokens: WINDOW,
            })])
            .boxed();
        }
        let mut pending = self.pending.lock().unwrap();
        let events = if is_summary(&conversation) {
            match self.summary.lock().unwrap().clone() {
                Ok(summary) => vec![ChatEvent::Text(summary)],
                Err(error) => return stream::iter([Err(error)]).boxed(),
            }
        } else {
            pending.extend(
                last_text(&conversation)
                    .lines()
                    .rev()
                    .filter_map(|line| line.strip_prefix("$ "))
                    .map(String::from),
            );
            let call = |command: &str| {
                let arguments = json!({"command": command});
                ChatEvent::ToolCall(ToolCall {
                    id: String::new(),
                    name: "run_shell_command".into(),
                    arguments,
                })
            };
            match pending.pop() {
                Some(step) => step.split(" & ").map(call).collect(),
                None => vec![ChatEvent::Text("Done, and this answer takes some room too. ".repeat(5))],
            }
        };
        self.requests.lock().unwrap().push(conversation);
        let usage = Usage { prompt_tokens: prompt_tokens.into(), completion_tokens: 80, ..Usage::default() };
        let finish =
            Finish { reason: FinishReason::EndOfTurn, usage, timings: Timings::default(), tokens: None };
        stream::iter(events.into_iter().chain([ChatEvent::Finished(finish)]).map(Ok)).boxed()
    }

    fn tokenize(&self, input: Input) -> BoxFuture<'_, Result<Vec<u32>, ChatError>> {
        let Input::Chat(conversation) = input else { panic!() };
        let ids = self.can_tokenize.then(|| vec![0; tokens(&conversation) as usize]);
        async { ids.ok_or(ChatError::Unsupported("no tokenizer".into())) }.boxed()
    }
}

struct Rig {
    home: Home,
    model: Arc<Model>,
    options: SessionOptions,
    id: uuid::Uuid,
    session: SessionHandle,
}

impl Rig {
    fn new(can_tokenize: bool, stated_window: u32) -> Self {
        Self::with_options(can_tokenize, stated_window, |_| ())
    }

    fn with_options(
        can_tokenize: bool,
        stated_window: u32,
        adjust: impl FnOnce(&mut SessionOptions),
    ) -> Self {
        let home = Home::new();
        home.write(".config/inboard/settings.json", r#"{"memory": {"enableManagedAutoMemory": false}}"#);
        let model = Arc::new(Model {
            can_tokenize,
            stated_window,
            summary: Mutex::new(Ok("We ran commands. ".repeat(40))),
            refusals: Mutex::default(),
            pending: Mutex::default(),
            requests: Mutex::default(),
        });
        let (policy, shared) =
            (Policy { mode: Some(ApprovalMode::Yolo), ..Policy::default() }, model.clone());
        let mut options = SessionOptions::new(
            home.settings(),
            &policy,
            Audience::Program,
            Arc::new(move |_| Ok(shared.clone())),
        )
        .unwrap();
        adjust(&mut options);
        let id = uuid::Uuid::new_v4();
        let session = start(options.clone(), options.store.create(id).unwrap());
        Self { home, model, options, id, session }
    }

    async fn submit(&mut self, prompt: &str) -> Result<String, TurnError> {
        self.session.commands.send(SessionCommand::Submit(prompt.into()));
        loop {
            if let Event::TurnFinished(result) = self.session.events.next().await.unwrap().event {
                return result.outcome;
            }
        }
    }

    async fn restart(&mut self) {
        self.session.commands.send(SessionCommand::Close);
        while self.session.events.next().await.is_some() {}
        self.session = start(self.options.clone(), self.options.store.resume(&self.id.to_string()).unwrap());
    }

    fn requests(&self) -> Vec<Conversation> {
        self.model.requests.lock().unwrap().clone()
    }

    fn last_request(&self) -> String {
        json!(self.requests().last().unwrap().messages).to_string()
    }

    fn summaries(&self) -> usize {
        self.requests().iter().filter(|request| is_summary(request)).count()
    }

    fn file(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.home.path("work").join(name)).ok()
    }
}

fn assert_calls_keep_their_results(conversation: &Conversation) {
    let mut open: Vec<&String> = Vec::new();
    for message in &conversation.messages {
        match message {
            Message::Tool { call_id, .. } => assert_eq!(open.remove(0), call_id),
            other => {
                assert!(open.is_empty());
                if let Message::Assistant(reply) = other {
                    open.extend(reply.tool_calls.iter().map(|call| &call.id));
                }
            }
        }
    }
    assert!(open.is_empty());
}

#[tokio::test]
async fn two_hundred_turns_finish_in_a_small_context() {
    for (can_tokenize, turns) in [(true, 200), (false, 60)] {
        let mut rig = Rig::new(can_tokenize, WINDOW);
        for turn in 0..turns {
            rig.submit(&format!("Turn {turn}\n$ seq {}", 300 - turn * 7 % 300)).await.unwrap();
            assert!(rig.last_request().contains(&format!("Turn {turn}\\n")));
        }
        let requests = rig.requests();
        requests.iter().for_each(assert_calls_keep_their_results);
        let summaries: Vec<_> = requests.windows(2).filter(|pair| is_summary(&pair[1])).collect();
        assert!((1..40).contains(&summaries.len()), "{}", summaries.len());
        for pair in summaries {
            assert!(pair[1].messages.starts_with(&pair[0].messages) && pair[1].tools == pair[0].tools);
        }
        let first = |found: fn(&Conversation) -> bool| requests.iter().position(found).unwrap();
        assert!(
            first(|request| json!(request.messages).to_string().contains("[Old output")) < first(is_summary)
        );
    }
}

#[tokio::test]
async fn one_long_turn_of_huge_results_keeps_its_prompt() {
    for (can_tokenize, stated_window) in [(true, WINDOW), (false, WINDOW), (false, 131_072)] {
        let mut rig = Rig::new(can_tokenize, stated_window);
        let steps: String =
            (0..30).map(|step| format!("\n$ seq {step}00000 {step}03000 | tr -d '\\n'")).collect();
        rig.submit(&format!("The task{steps}")).await.unwrap();
        assert!(rig.last_request().contains("The task") && rig.last_request().contains("2903000"));
        rig.requests().iter().for_each(assert_calls_keep_their_results);
    }
}

#[tokio::test]
async fn a_context_that_a_refusal_tells_of_holds_for_the_rest_of_the_turn() {
    let mut rig = Rig::new(true, 131_072);
    let steps: String = (0..12).map(|step| format!("\n$ seq {step}000 {step}400")).collect();
    rig.submit(&format!("The task{steps}")).await.unwrap();
    assert_eq!(*rig.model.refusals.lock().unwrap(), 1);
}

#[tokio::test]
async fn without_a_tokenizer_output_full_of_digits_still_leaves_room_for_a_reply() {
    let mut rig = Rig::new(false, WINDOW);
    rig.submit("Count\n$ seq 100000 103000 | tr -d '\\n'").await.unwrap();
    assert!(rig.requests().iter().all(|request| tokens(request) <= WINDOW / 4 * 3));
}

#[tokio::test]
async fn a_step_of_many_calls_is_not_made_twice() {
    for (can_tokenize, calls) in [(true, 24), (false, 24), (true, 120)] {
        let mut rig = Rig::new(can_tokenize, WINDOW);
        let step = Vec::from_iter((1..=calls).map(|call| format!("seq {call}000 {call}200"))).join(" & ");
        rig.model.pending.lock().unwrap().push(step);
        rig.submit("The task").await.unwrap();
        let last = rig.requests().pop().unwrap();
        assert!(rig.last_request().contains("The task") && last_text(&last) != "The task");
        assert_eq!(rig.last_request().contains("24200"), calls == 24);
        rig.requests().iter().for_each(assert_calls_keep_their_results);
    }
}

#[tokio::test]
async fn one_huge_result_after_little_else_is_cut_without_a_summary() {
    let mut rig = Rig::new(true, WINDOW);
    rig.submit("First").await.unwrap();
    rig.submit("Second\n$ seq 100000 103000 | tr -d '\\n'").await.unwrap();
    let request = rig.last_request();
    assert!(request.contains("First") && request.contains("102999103000") && rig.summaries() == 0);
}

#[tokio::test]
async fn the_model_sees_its_results_however_little_room_a_prompt_or_the_threshold_leaves() {
    for (can_tokenize, padding, threshold) in [(true, 4800, 0.85), (false, 4800, 0.85), (true, 0, 0.01)] {
        let mut rig =
            Rig::with_options(can_tokenize, WINDOW, |options| options.compact_threshold = threshold);
        let prompt = format!("{}\n$ expr 1111 + 1\n$ expr 2222 + 1", "7".repeat(padding));
        rig.submit(&prompt).await.unwrap();
        assert!(padding == 0 || tokens(&rig.requests()[0]) > WINDOW / 4 * 3);
        let request = rig.last_request();
        assert!(request.contains("1112") && request.contains("2223") && rig.requests().len() == 3);
    }
}

#[tokio::test]
async fn a_model_that_writes_no_summary_does_not_end_the_conversation() {
    let mut rig = Rig::new(true, WINDOW);
    *rig.model.summary.lock().unwrap() = Ok(String::new());
    rig.submit("Answer in French.").await.unwrap();
    for turn in 0..40 {
        rig.submit(&format!("Turn {turn} {}", "7".repeat(300))).await.unwrap();
    }
    let request = rig.last_request();
    assert!(rig.summaries() > 1 && request.contains("Answer in French."));
    assert_eq!(request.matches("dropped to make room").count(), 1);
    assert!(rig.submit("/compress").await.unwrap_err().to_string().contains("no summary"));
}

#[tokio::test]
async fn a_summary_is_cut_only_if_it_is_far_longer_than_was_asked_for() {
    for (words, is_cut) in [(400, false), (20_000, true)] {
        let mut rig = Rig::new(true, WINDOW);
        *rig.model.summary.lock().unwrap() = Ok("word ".repeat(words));
        for turn in 0..30 {
            rig.submit(&format!("Turn {turn} {}", "7".repeat(300))).await.unwrap();
        }
        assert!(rig.summaries() > 0);
        assert_eq!(rig.last_request().contains("bytes left out"), is_cut);
    }
}

#[tokio::test]
async fn a_request_for_a_summary_that_fails_loses_nothing() {
    let mut rig = Rig::new(true, WINDOW);
    *rig.model.summary.lock().unwrap() = Err(ChatError::Overloaded);
    let mut turn = 0;
    while rig.submit(&format!("Turn {turn} {}\n$ seq 100", "7".repeat(300))).await.is_ok() {
        assert!(rig.last_request().contains("Turn 0 ") && turn < 40);
        turn += 1;
    }
    *rig.model.summary.lock().unwrap() = Ok("We counted.".into());
    rig.submit("Again").await.unwrap();
    assert!(
        json!(rig.requests().into_iter().find(is_summary).unwrap().messages).to_string().contains("Turn 0 ")
    );
    assert!(rig.last_request().contains("We counted."));
}

#[tokio::test]
async fn a_prompt_too_long_for_the_context_does_not_end_the_conversation() {
    let mut rig = Rig::new(true, WINDOW);
    rig.submit("First\n$ seq 400").await.unwrap();
    let refused = rig.submit(&"7".repeat(20_000)).await;
    assert!(matches!(refused, Err(TurnError::Model(ChatError::ContextLengthExceeded { .. }))), "{refused:?}");
    assert_eq!(rig.summaries(), 0);
    rig.submit("Shorter, then.").await.unwrap();
    assert!(json!(rig.requests().into_iter().find(is_summary).unwrap().messages).to_string().contains("399"));
}

#[tokio::test]
async fn compressing_must_gain_room_and_can_be_wound_back() {
    let mut rig = Rig::new(true, WINDOW);
    rig.submit("First").await.unwrap();
    assert!(rig.submit("/compress").await.unwrap_err().to_string().contains("free nothing"));
    rig.submit("Second\n$ seq 400").await.unwrap();
    rig.submit("/approval-mode plan").await.unwrap();
    rig.submit("Third").await.unwrap();
    assert!(rig.submit("/compress keep the numbers").await.unwrap().starts_with("Summarised"));
    assert!(rig.last_request().contains("keep the numbers"));
    rig.restart().await;
    rig.submit("Fourth").await.unwrap();
    let request = rig.last_request();
    assert!(request.contains("We ran commands") && !request.contains("Second"));
    assert!(
        request.contains(json!(crate::prompt::mode(ApprovalMode::Plan, true)).to_string().trim_matches('"'))
    );
    rig.submit("/rewind 3").await.unwrap();
    rig.submit("Fifth").await.unwrap();
    let request = rig.last_request();
    assert!(request.contains("Second") && !request.contains("Third") && !request.contains("We ran commands"));
}

#[tokio::test]
async fn what_a_script_may_have_written_goes_back_only_after_asking() {
    let mut rig = Rig::new(true, WINDOW);
    rig.home.write("work/script", "echo made >a");
    rig.submit("First\n$ sh script").await.unwrap();
    assert!(rig.submit("/rewind 1").await.unwrap().contains("they or you changed a"));
    assert!(rig.file("a").is_some());
    assert!(rig.submit("/rewind 1 commands").await.unwrap().contains("What was overwritten is kept in"));
    assert_eq!(rig.file("a"), None);
}

#[tokio::test]
async fn files_and_conversation_go_back_together_after_asking() {
    let mut rig = Rig::new(true, WINDOW);
    rig.submit("First\n$ echo 1 >a").await.unwrap();
    rig.submit("Second\n$ echo 2 >a; echo 2 >b").await.unwrap();
    rig.restart().await;
    rig.home.write("work/b", "mine");
    assert!(rig.submit("/rewind").await.unwrap().contains("changed 2 files"));
    assert!(rig.submit("/rewind 2").await.unwrap().contains("You have since changed b"));
    assert_eq!(rig.file("a").unwrap(), "2\n");
    rig.submit("/rewind 2 keep").await.unwrap();
    assert_eq!((rig.file("a").unwrap(), rig.file("b").unwrap()), ("1\n".into(), "mine".into()));
    rig.restart().await;
    rig.submit("Third").await.unwrap();
    assert!(rig.last_request().contains("First") && !rig.last_request().contains("Second"));
    rig.submit("/rewind 1").await.unwrap();
    assert_eq!(rig.file("a"), None);
}
