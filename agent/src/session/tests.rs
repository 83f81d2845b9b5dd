//! The session against a model whose every word the test supplies, so that order can be tested.

use futures::StreamExt;
use futures::future::BoxFuture;
use inboard_permissions::Action;
use inboard_protocol::*;
use serde_json::{Value, json};

use super::*;
use crate::settings::Policy;
use crate::testing::Home;
use crate::tools::{PreparedCall, Tool, ToolError, ToolOutput, object_spec};

struct Puppet {
    small: bool,
    requests: mpsc::UnboundedSender<Asked>,
}

/// A request that waits for its reply.
struct Asked {
    conversation: Conversation,
    reply: mpsc::UnboundedSender<Result<ChatEvent, ChatError>>,
}

impl ChatModel for Puppet {
    fn info(&self) -> BoxFuture<'_, Result<ModelInfo, ChatError>> {
        Box::pin(async {
            Ok(ModelInfo { small: self.small, context_tokens: 65_536, ..ModelInfo::default() })
        })
    }

    fn chat(&self, request: ChatRequest) -> ChatStream {
        let Input::Chat(conversation) = request.input else { panic!("the agent sends conversations") };
        let (reply, events) = mpsc::unbounded();
        self.requests.unbounded_send(Asked { conversation, reply }).unwrap();
        events.boxed()
    }

    fn tokenize(&self, _: Input) -> BoxFuture<'_, Result<Vec<u32>, ChatError>> {
        Box::pin(async { Err(ChatError::Unsupported("not in this test".into())) })
    }
}

impl Asked {
    fn say(self, event: ChatEvent) -> Self {
        self.reply.unbounded_send(Ok(event)).unwrap();
        self
    }

    fn call(self, id: &str, name: &str, arguments: Value) -> Self {
        self.say(ChatEvent::ToolCall(ToolCall { id: id.into(), name: name.into(), arguments }))
    }

    fn shell(self, id: &str, command: &str) -> Self {
        self.call(id, "run_shell_command", json!({"command": command}))
    }

    fn finish(self) {
        let usage = Usage { prompt_tokens: 100, ..Usage::default() };
        self.say(ChatEvent::Finished(Finish {
            reason: FinishReason::EndOfTurn,
            usage,
            timings: Timings::default(),
            tokens: None,
        }));
    }

    fn answer(self, text: &str) {
        self.say(ChatEvent::Text(text.into())).finish();
    }
}

struct Rig {
    home: Home,
    options: SessionOptions,
    session: SessionHandle,
    requests: mpsc::UnboundedReceiver<Asked>,
}

/// Skips to the next event that fits the pattern.
macro_rules! until {
    ($rig:expr, $pattern:pat => $value:expr) => {
        loop {
            if let $pattern = $rig.event().await.event {
                break $value;
            }
        }
    };
}

impl Rig {
    fn new(home: Home, mode: Option<ApprovalMode>, small: bool) -> Self {
        let (sender, requests) = mpsc::unbounded();
        let model: Arc<dyn ChatModel> = Arc::new(Puppet { small, requests: sender });
        let policy = Policy { mode, ..Policy::default() };
        let options = SessionOptions::new(
            home.settings(),
            &policy,
            Audience::Program,
            Arc::new(move |_| Ok(model.clone())),
        )
        .unwrap();
        let session = start(options.clone(), options.store.create(uuid::Uuid::new_v4()).unwrap());
        Self { home, options, session, requests }
    }

    fn in_mode(mode: ApprovalMode) -> Self {
        Self::new(Home::new(), Some(mode), false)
    }

    fn send(&self, command: SessionCommand) {
        self.session.commands.send(command);
    }

    async fn event(&mut self) -> SessionEvent {
        let next = tokio::time::timeout(std::time::Duration::from_secs(120), self.session.events.next());
        next.await.unwrap().unwrap()
    }

    async fn request(&mut self) -> Asked {
        tokio::time::timeout(std::time::Duration::from_secs(120), self.requests.next())
            .await
            .unwrap()
            .unwrap()
    }

    async fn submit(&mut self, prompt: &str) -> Asked {
        self.send(SessionCommand::Submit(prompt.into()));
        self.request().await
    }

    async fn result(&mut self) -> TurnResult {
        until!(self, Event::TurnFinished(result) => *result)
    }

    async fn command(&mut self, command: &str) -> Result<String, TurnError> {
        self.send(SessionCommand::Submit(command.into()));
        self.result().await.outcome
    }
}

#[tokio::test]
async fn reading_starts_while_the_model_writes_and_an_interruption_answers_every_call() {
    let mut rig = Rig::in_mode(ApprovalMode::Yolo);
    let asked = rig.submit("x").await.shell("a", "sleep 600").shell("b", "sleep 601").shell("c", "touch c");
    assert_eq!(until!(rig, Event::ToolStarted { call_id } => call_id), "a");
    assert_eq!(until!(rig, Event::ToolStarted { call_id } => call_id), "b");
    assert_eq!(until!(rig, Event::ToolCall(view) => view.title), "touch c");
    rig.send(SessionCommand::Interrupt);
    assert_eq!(rig.result().await.outcome, Err(TurnError::Cancelled));
    assert!(asked.reply.is_closed() && !rig.home.path("work/c").exists());

    let messages = rig.submit("y").await.conversation.messages;
    let answered = messages.iter().filter_map(|message| match message {
        Message::Tool { call_id, .. } => Some(call_id),
        _ => None,
    });
    assert_eq!(answered.collect::<Vec<_>>(), ["a", "b", "c"]);
}

#[tokio::test]
async fn steering_joins_the_turn_and_a_submission_waits_for_it() {
    let mut rig = Rig::in_mode(ApprovalMode::Default);
    let asked = rig.submit("first").await;
    rig.send(SessionCommand::Submit("later".into()));
    rig.send(SessionCommand::Steer("now".into()));
    while until!(rig, Event::Queue(waiting) => waiting) != ["now", "later"] {}
    asked.answer("One.");
    for (prompt, answer) in [("now", "Two."), ("later", "Three.")] {
        let asked = rig.request().await;
        assert_eq!(asked.conversation.messages.last(), Some(&Message::user(prompt)));
        asked.answer(answer);
        assert_eq!(rig.result().await.outcome.unwrap(), answer);
    }
}

#[tokio::test]
async fn always_holds_in_this_session_and_the_next() {
    let mut rig = Rig::in_mode(ApprovalMode::Default);
    rig.submit("x").await.shell("a", "touch a").shell("b", "touch b").finish();
    let request = until!(rig, Event::Asked(request) => request);
    rig.send(SessionCommand::Answer {
        request_id: request.id,
        answer: Answer::AllowAlways(RuleScope::Project),
    });
    rig.request().await.answer("Done.");
    assert_eq!(rig.result().await.stats.all_tools().automatic, 1);

    let mut rig = Rig::new(rig.home, Some(ApprovalMode::Default), false);
    rig.submit("x").await.shell("c", "touch c").finish();
    rig.request().await;
    assert!(rig.home.path("work/c").exists());
}

#[tokio::test]
async fn an_edit_is_asked_with_its_diff_and_the_first_answer_wins() {
    let mut rig = Rig::in_mode(ApprovalMode::Default);
    rig.submit("x").await.call("a", "write_file", json!({"file_path": "a", "content": "new\n"})).finish();
    let Request { id, kind: RequestKind::Approval(approval), .. } =
        until!(rig, Event::Asked(request) => request)
    else {
        panic!()
    };
    assert!(approval.diff.unwrap().unified.contains("+new"));
    for answer in [Answer::Refuse { comment: "no".into() }, Answer::Allow] {
        rig.send(SessionCommand::Answer { request_id: id.clone(), answer });
    }
    rig.request().await.answer("Fine.");
    assert!(rig.result().await.denials.is_empty() && !rig.home.path("work/a").exists());
}

#[tokio::test]
async fn a_small_model_gets_less_and_starts_in_default_mode_unless_told_otherwise() {
    for (chosen, expected) in [(None, ApprovalMode::Default), (Some(ApprovalMode::Auto), ApprovalMode::Auto)]
    {
        let mut rig = Rig::new(Home::new(), chosen, true);
        let conversation = rig.submit("x").await.conversation;
        assert_eq!(conversation.messages[0], Message::system(crate::prompt::fixed(true)));
        assert_eq!((conversation.tools.len(), rig.options.gate.mode()), (1, expected));
    }
}

#[tokio::test]
async fn a_failed_request_can_be_retried_as_it_was() {
    let mut rig = Rig::in_mode(ApprovalMode::Default);
    let asked = rig.submit("x").await.say(ChatEvent::Text("Hal".into()));
    asked.reply.unbounded_send(Err(ChatError::Overloaded)).unwrap();
    assert_eq!(rig.result().await.outcome, Err(ChatError::Overloaded.into()));
    rig.send(SessionCommand::Retry);
    assert_eq!(rig.request().await.conversation, asked.conversation);
}

#[tokio::test]
async fn endless_thinking_is_cut_and_the_next_request_skips_it() {
    let mut rig = Rig::in_mode(ApprovalMode::Default);
    let _endless = rig.submit("x").await.say(ChatEvent::Reasoning("hm ".repeat(30_000)));
    assert_eq!(rig.request().await.conversation.thinking.budget, Some(0));
}

#[tokio::test]
async fn clear_and_resume_change_the_conversation() {
    let mut rig = Rig::in_mode(ApprovalMode::Plan);
    let id = until!(rig, Event::Info(info) => info.session_id);
    rig.send(SessionCommand::Shell("echo mine > a; cat a".into()));
    assert_eq!(rig.result().await.outcome.unwrap().trim(), "mine");
    rig.submit("first").await.answer("One.");
    rig.result().await;
    assert!(rig.command("/stats").await.unwrap().contains("| main | 1 | 100 |"));

    rig.command("/clear").await.unwrap();
    let asked = rig.submit("second").await;
    assert_eq!(asked.conversation.messages.len(), 4);
    asked.answer("Two.");
    rig.result().await;
    assert!(rig.command("/resume").await.unwrap().contains(&id));
    rig.command(&format!("/resume {id}")).await.unwrap();
    let messages = json!(rig.submit("third").await.conversation.messages).to_string();
    assert!(messages.contains("echo mine") && messages.contains("One.") && !messages.contains("Two."));
}

#[tokio::test]
async fn a_command_keeps_braces_that_name_no_file() {
    let home = Home::new();
    home.write(".qwen/commands/pop.md", "Apply stash@{0}.");
    let mut rig = Rig::new(home, Some(ApprovalMode::Default), false);
    let messages = rig.submit("/pop").await.conversation.messages;
    assert_eq!(messages.last(), Some(&Message::user("Apply stash@{0}.")));
}

#[tokio::test]
async fn the_model_cannot_attach_files_through_a_sub_agents_prompt() {
    let mut rig = Rig::in_mode(ApprovalMode::Default);
    rig.home.write("work/a.txt", "guarded by a hook");
    rig.submit("x").await.call("a", "agent", json!({"prompt": "see @a.txt"})).finish();
    assert_eq!(rig.request().await.conversation.messages.last(), Some(&Message::user("see @a.txt")));
}

/// Hands its call to a sub-agent on behalf of `parent`.
struct Helper {
    parent: Arc<Link>,
    options: SessionOptions,
}

impl Tool for Helper {
    fn spec(&self) -> ToolSpec {
        object_spec("helper", "", json!({}), &[])
    }

    fn prepare(&self, _: Value) -> Result<PreparedCall, ToolError> {
        let (parent, options) = (self.parent.clone(), self.options.clone());
        Ok(PreparedCall::new(ToolKind::Other, Action::Internal { subject: None }, "", |context| async move {
            let result = delegate(&parent, &context, options, "help".into()).await;
            ToolOutput::text(
                result.and_then(|result| result.outcome).unwrap_or_else(|error| error.to_string()),
            )
        }))
    }
}

#[tokio::test]
async fn a_sub_agent_speaks_asks_and_counts_through_its_parent() {
    let mut rig = Rig::in_mode(ApprovalMode::Default);
    let ((commands, inbox), (outbox, events)) = (mpsc::unbounded(), mpsc::unbounded());
    let parent = Arc::new(Link::new(&rig.options, outbox));
    let helper = Helper {
        parent: parent.clone(),
        options: SessionOptions { source: "helper".into(), ..rig.options.clone() },
    };
    let options = SessionOptions { extra_tools: vec![Arc::new(helper)], ..rig.options.clone() };
    tokio::spawn(serve::serve(
        Agent::new(options, parent, Transcript::unrecorded(uuid::Uuid::new_v4())),
        inbox,
    ));
    rig.session = SessionHandle { commands: SessionCommands(commands), events };

    rig.submit("x").await.call("outer", "helper", json!({})).finish();
    rig.request().await.shell("inner", "touch a").finish();
    while rig.event().await.parent_tool_use_id.as_deref() != Some("outer") {}
    let request = until!(rig, Event::Asked(request) => request);
    rig.send(SessionCommand::Answer { request_id: request.id, answer: Answer::Allow });
    let unfinished = rig.request().await;
    rig.send(SessionCommand::Interrupt);
    let stats = rig.result().await.stats;
    assert!(unfinished.reply.is_closed() && rig.home.path("work/a").exists());
    assert_eq!((stats.sources["main"].requests, stats.sources["helper"].requests), (1, 2));
}
