use std::time::Duration;

use futures::channel::{mpsc, oneshot};
use inboard_protocol::*;
use serde_json::json;

use super::*;
use crate::HostEvent;
use crate::terminal::{Decoder, Surface};
use crate::view::text::plain;

const ESC: &str = "\x1b";
const UP: &str = "\x1b[A";
const DOWN: &str = "\x1b[B";

/// The interface at 60 columns, with a clock that moves only when told to.
struct Rig {
    app: App,
    commands: mpsc::UnboundedReceiver<SessionCommand>,
    size: Size,
    scrollback: String,
}

impl Rig {
    fn new() -> Self {
        let (sender, commands) = mpsc::unbounded();
        let app = App::new(SessionCommands(sender), "/home/ada".into(), History::default(), Instant::now());
        let mut rig = Self { app, commands, size: Size::new(60, 24), scrollback: String::new() };
        rig.event(Event::Info(info("first")));
        rig.screen();
        rig.sent();
        rig
    }

    fn busy() -> Self {
        let mut rig = Self::new();
        rig.event(Event::TurnStarted { prompt: "Fix the build".into() });
        rig
    }

    fn event(&mut self, event: Event) {
        self.app.session_event(SessionEvent { parent_tool_use_id: None, event });
    }

    fn wait(&mut self, milliseconds: u64) {
        self.app.now += Duration::from_millis(milliseconds);
    }

    fn press(&mut self, keys: &[&str]) {
        let strokes = keys.iter().flat_map(|keys| Decoder::default().feed(keys.as_bytes(), Instant::now()));
        strokes.for_each(|stroke| self.app.keystroke(&stroke));
    }

    fn sent(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.commands.try_recv().ok()).map(|command| format!("{command:?}")).collect()
    }

    /// The scrollback, a line of dashes, and the live part.
    fn screen(&mut self) -> String {
        let frame = self.app.frame(self.size);
        assert!(frame.settled.iter().all(|row| row.width() <= self.size.width.into()));
        self.scrollback += &plain(&frame.settled);
        format!("{}---\n{}", self.scrollback, plain(&frame.live))
    }

    fn start(&mut self, view: &CallView) {
        self.event(Event::ToolCall(view.clone()));
        self.event(Event::ToolStarted { call_id: view.call.id.clone() });
    }

    fn finish(&mut self, view: &CallView, display: ToolDisplay, is_error: bool) {
        let call_id = view.call.id.clone();
        self.event(Event::ToolFinished(ToolResult {
            call_id,
            text: String::new(),
            display,
            is_error,
            duration_ms: 0,
        }));
    }

    fn ask(&mut self, call: &CallView, kind: RequestKind) {
        self.event(Event::ToolCall(call.clone()));
        self.event(Event::Asked(Request { id: "r".into(), call: call.clone(), kind }));
    }

    fn end_turn(&mut self, outcome: Result<String, TurnError>) {
        self.event(Event::TurnFinished(Box::new(TurnResult {
            outcome,
            structured: None,
            duration_ms: 0,
            requests: 1,
            denials: Vec::new(),
            stats: Stats::default(),
            total_usage: Usage::default(),
        })));
    }
}

fn info(session_id: &str) -> SessionInfo {
    let command = |name: &str| SlashCommand { name: name.into(), description: format!("About {name}") };
    SessionInfo {
        session_id: session_id.into(),
        cwd: "/home/ada/project".into(),
        model: Some(ModelInfo {
            name: "Qwen3.8-27B".into(),
            device: "RTX 4090".into(),
            context_tokens: 131_072,
            small: false,
        }),
        mode: ApprovalMode::Auto,
        effort: Effort::Medium,
        tools: Vec::new(),
        slash_commands: ["clear", "compress", "context", "help", "resume"].map(command).into(),
        mcp_servers: Vec::new(),
        agents: Vec::new(),
    }
}

fn call(name: &str, kind: ToolKind, title: &str) -> CallView {
    let call = ToolCall { id: format!("{name} {title}"), name: name.into(), arguments: json!({}) };
    CallView { call, kind, title: title.into() }
}

fn shell(command: &str) -> CallView {
    call("run_shell_command", ToolKind::Execute, command)
}

fn output(lines: impl IntoIterator<Item = impl ToString>, alternate: bool) -> ToolDisplay {
    let lines = lines
        .into_iter()
        .map(|line| vec![Span { text: line.to_string(), style: Style::default() }])
        .collect();
    ToolDisplay::Screen(Screen { lines, alternate, ..Screen::default() })
}

fn diff() -> FileDiff {
    let unified = "@@ -1,2 +1,2 @@\n fn main() {\n-    run()\n+    run();\n".into();
    FileDiff { path: "src/main.rs".into(), unified, added: 1, removed: 1, created: false }
}

fn approval() -> RequestKind {
    RequestKind::Approval(Approval {
        reason: "default mode asks before a command that may change things".into(),
        diff: None,
        effects: vec!["writes out.txt".into(), "runs make".into()],
        rules: vec!["Bash(make *)".into()],
    })
}

#[test]
fn a_turn_in_progress() {
    let mut rig = Rig::busy();
    rig.event(Event::Prefill { done: 1500, cached: 1000, total: 3000 });
    let reading = rig.screen();
    rig.event(Event::Reasoning("The error must be in main.".into()));
    rig.wait(4000);
    let thinking = rig.screen();
    rig.event(Event::Text("I will **build** it first.".into()));
    let build = shell("cargo build");
    rig.start(&build);
    rig.event(Event::ToolCall(call("read_file", ToolKind::Read, "src/main.rs")));
    rig.event(Event::ToolProgress { call_id: build.call.id, display: output(1..=9, false) });
    rig.event(Event::Queue(vec!["and then\ntest it".into()]));
    rig.wait(2000);
    insta::assert_snapshot!([reading, thinking, rig.screen()].join("===\n"));
}

#[test]
fn a_finished_turn() {
    let mut rig = Rig::busy();
    rig.event(Event::Reasoning("Private musings.".into()));
    let todo = |content: &str, status| Todo { id: String::new(), content: content.into(), status };
    let todos = vec![
        todo("Find it", TodoStatus::Completed),
        todo("Fix it", TodoStatus::InProgress),
        todo("Test", TodoStatus::Pending),
    ];
    let calls = [
        (call("read_file", ToolKind::Read, "src/main.rs"), ToolDisplay::Text("a\nb\nc".into()), false),
        (call("grep_search", ToolKind::Search, "run"), ToolDisplay::Text("No matches.".into()), false),
        (shell("cargo build\necho done"), output((1..=30).map(|line| format!("line {line}")), false), true),
        (call("edit", ToolKind::Edit, "src/main.rs"), ToolDisplay::Diff(diff()), false),
        (call("todo_write", ToolKind::Other, "3 items"), ToolDisplay::Todos(todos), false),
    ];
    for (view, display, is_error) in calls {
        rig.start(&view);
        rig.finish(&view, display, is_error);
    }
    rig.event(Event::Text("A semicolon was missing.".into()));
    let usage = Usage {
        prompt_tokens: 12_000,
        cached_tokens: 11_000,
        completion_tokens: 301,
        drafted_tokens: 200,
        accepted_drafts: 150,
        ..Usage::default()
    };
    rig.app.figures.context.window = 131_072;
    rig.event(Event::ReplyFinished {
        reason: FinishReason::EndOfTurn,
        usage,
        timings: Timings { decode_ms: 3000.0, ..Timings::default() },
    });
    rig.end_turn(Ok("A semicolon was missing.".into()));
    let narrow = rig.screen();
    rig.event(Event::Memory(MemoryStatus::Working));
    insta::assert_snapshot!(narrow + &plain(&rig.app.frame(Size::new(120, 24)).live));
    assert!(!rig.app.is_animated());

    rig.press(&["\x0f"]);
    let expanded = plain(&rig.app.frame(Size::new(60, 100)).live);
    assert!(expanded.contains("Private musings.") && expanded.contains("line 15"), "{expanded}");
    rig.press(&["q", "/copy\r"]);
    assert!(rig.app.effects.contains(&Effect::Copy("A semicolon was missing.".into())));
}

#[test]
fn approvals_show_the_whole_call_once() {
    let mut rig = Rig::busy();
    let (make, edit) = (shell("make > out.txt\x1b[2K"), call("edit", ToolKind::Edit, "src/main.rs"));
    rig.ask(&make, approval());
    let command = rig.screen();
    rig.event(Event::Answered {
        request_id: "r".into(),
        answer: Answer::Refuse { comment: "not now".into() },
    });
    rig.finish(&make, ToolDisplay::Text("The user refused this call".into()), true);
    rig.ask(
        &edit,
        RequestKind::Approval(Approval {
            reason: "default mode asks".into(),
            diff: Some(diff()),
            ..Approval::default()
        }),
    );
    rig.screen();
    rig.event(Event::Answered { request_id: "r".into(), answer: Answer::Allow });
    rig.finish(&edit, ToolDisplay::Diff(diff()), false);
    insta::assert_snapshot!([command, rig.screen()].join("===\n"));
}

#[test]
fn each_answer_to_an_approval_is_sent() {
    let cases: [(&[&str], &str); 5] = [
        (&["\r"], "answer: Allow }"),
        (&["2"], "AllowAlways(Project)"),
        (&[DOWN, DOWN, "\r"], "AllowAlways(User)"),
        (&["4", "use 1 job\r"], "Refuse { comment: \"use 1 job\" }"),
        (&[ESC], "Interrupt"),
    ];
    for (keys, expected) in cases {
        let mut rig = Rig::busy();
        rig.ask(&shell("make"), approval());
        rig.press(keys);
        let sent = rig.sent();
        assert!(sent.len() == 1 && sent[0].contains(expected), "{sent:?}");
    }
}

#[test]
fn a_request_in_mid_sentence_is_not_answered_by_the_sentence() {
    let mut rig = Rig::busy();
    rig.press(&["use "]);
    rig.ask(&shell("make"), approval());
    rig.press(&["1", " job", "\r"]);
    assert_eq!(rig.sent(), ["Steer(\"use 1 job\")"]);
    rig.wait(1000);
    rig.press(&["1"]);
    assert!(rig.sent()[0].contains("Allow"));
}

#[test]
fn keys_meant_for_something_else_allow_nothing() {
    let earlier: [fn(&mut Rig); 3] = [
        |rig| {
            rig.ask(&shell("ls"), approval());
            rig.press(&["1"]);
        },
        |rig| rig.press(&["go on\r"]),
        |rig| {
            let login = shell("login");
            rig.start(&login);
            rig.press(&["\x06", "pass"]);
            rig.finish(&login, output(["timed out"], false), true);
        },
    ];
    for (before, late) in earlier.into_iter().zip(["\r", "\r", "2\r"]) {
        let mut rig = Rig::busy();
        before(&mut rig);
        rig.ask(&shell("make"), approval());
        rig.sent();
        for keys in [late, "\r", "\r"] {
            rig.wait(400);
            rig.press(&[keys]);
        }
        assert!(rig.sent().iter().all(|sent| !sent.contains("Allow")));
        rig.wait(1000);
        rig.press(&["\r"]);
        assert!(rig.sent()[0].contains("Allow"));
    }
}

#[test]
fn a_question_waits_while_keys_go_to_a_command() {
    let mut rig = Rig::busy();
    rig.start(&shell("login"));
    rig.press(&["\x06"]);
    rig.ask(&shell("make"), approval());
    let waiting = rig.screen();
    assert!(waiting.contains("A question waits") && !waiting.contains("Yes, once"), "{waiting}");
    rig.press(&["\x06"]);
    assert!(rig.screen().contains("Yes, once"));
}

#[test]
fn questions_and_plans() {
    let mut rig = Rig::busy();
    let options = |labels: [&str; 2]| {
        labels.map(|label| QuestionOption { label: label.into(), description: "why not".into() }).into()
    };
    let question = |text: &str, options, multi_select| Question {
        question: text.into(),
        header: "Setup".into(),
        options,
        multi_select,
    };
    let questions = vec![
        question("Which database?", options(["SQLite", "Postgres"]), false),
        question("Which checks?", options(["Lint", "Test"]), true),
    ];
    rig.ask(&call("ask_user_question", ToolKind::Other, ""), RequestKind::Questions(questions));
    rig.press(&["2", "1", "2", "3", "Fuzz"]);
    let asking = rig.screen();
    rig.press(&["\r"]);
    assert!(rig.sent()[0].contains(r#"Replies(["Postgres", "Lint, Test, Fuzz"])"#));

    let mut rig = Rig::busy();
    rig.ask(&call("exit_plan_mode", ToolKind::Other, "Plan"), RequestKind::Plan("1. Read\n2. Fix".into()));
    insta::assert_snapshot!([asking, rig.screen()].join("===\n"));
    rig.press(&["2"]);
    assert!(rig.sent()[0].contains("AllowInMode(Auto)"));
}

#[test]
fn completion_pickers_and_the_key_list() {
    let mut rig = Rig::new();
    rig.press(&["?"]);
    let keys = rig.screen();
    rig.scrollback.clear();
    rig.press(&["/co"]);
    let commands = rig.screen();
    rig.press(&[DOWN, "\r"]);
    assert_eq!(rig.sent(), ["Steer(\"/context\")"]);

    rig.press(&["read @mai"]);
    assert_eq!(rig.app.effects.last(), Some(&Effect::ListFiles("/home/ada/project".into())));
    rig.app.composer.set_files(vec!["src/".into(), "src/main.rs".into()]);
    rig.press(&["\t", "now\r"]);
    assert_eq!(rig.sent(), ["Steer(\"read @src/main.rs now\")"]);

    let choice = |label: &str, id| MenuChoice {
        label: label.into(),
        detail: "2027-01-02 10:00".into(),
        command: format!("/resume {id}"),
    };
    let choices = vec![
        choice("Fix the build", 1),
        choice(&"Check the disks ".repeat(5), 2),
        choice("Check the tests", 3),
    ];
    rig.event(Event::Menu { title: "Resume a conversation".into(), choices });
    rig.press(&["check", DOWN]);
    insta::assert_snapshot!([keys, commands, rig.screen()].join("===\n"));
    rig.press(&["\r"]);
    assert_eq!(rig.sent(), ["Submit(\"/resume 3\")"]);
}

#[test]
fn history_is_recalled_and_searched() {
    let mut rig = Rig::new();
    rig.press(&["first\r", "second\r", "draft", UP, UP]);
    assert_eq!(rig.app.composer.text(), "first");
    rig.press(&[DOWN, DOWN]);
    assert_eq!(rig.app.composer.text(), "draft");
    rig.press(&["\x12", "S", "\x12", "\r"]);
    assert_eq!(rig.app.composer.text(), "first");
}

#[test]
fn keys_become_commands() {
    let cases: [(&[&str], &str); 7] = [
        (&["a", "\n", "b\\", "\r", "c\r"], "Steer(\"a\\nb\\nc\")"),
        (&["later", "\x11"], "Submit(\"later\")"),
        (&["! ls\r"], "Shell(\"ls\")"),
        (&["\x1b[Z"], "SetMode(Yolo)"),
        (&["draft", ESC], "Interrupt"),
        (&["\x03"], "Interrupt"),
        (&["\x1b[200~a\rb\x1b[201~", "\r"], "Steer(\"a\\nb\")"),
    ];
    for (keys, expected) in cases {
        let mut rig = Rig::busy();
        rig.press(keys);
        assert_eq!(rig.sent(), [expected]);
    }
    let mut rig = Rig::busy();
    rig.end_turn(Err(TurnError::Model(ChatError::Overloaded)));
    rig.press(&["\x19", "draft", ESC, ESC, ESC, ESC, "\x04", "x", "\x03", "\x03"]);
    assert_eq!(rig.sent(), ["Retry", "Submit(\"/rewind\")"]);
    assert!(!rig.app.effects.contains(&Effect::Quit));
    rig.press(&["\x03"]);
    assert!(rig.app.effects.contains(&Effect::Quit));
}

#[test]
fn a_full_screen_command_gets_the_screen_and_every_key() {
    let mut rig = Rig::busy();
    let vim = shell("vim");
    rig.start(&vim);
    rig.event(Event::ToolProgress { call_id: vim.call.id.clone(), display: output(["~"], true) });
    assert!(rig.screen().contains("ctrl+f opens it"));
    rig.press(&["\x06", ESC, "\x06"]);
    assert_eq!(rig.app.frame(rig.size).surface, Surface::Whole);
    rig.press(&["\x1d", "\x02"]);
    let inputs: Vec<_> = rig
        .sent()
        .into_iter()
        .filter_map(|sent| Some(sent.split_once("vim\", input: ")?.1.to_owned()))
        .collect();
    assert_eq!(inputs, ["Keys([27]) }", "Keys([6]) }", "Resize { columns: 60, rows: 23 } }", "Background }"]);
}

#[test]
fn the_user_can_type_while_a_model_downloads() {
    let mut rig = Rig::new();
    rig.event(Event::Info(SessionInfo { model: None, ..info("first") }));
    let (answer, mut answered) = oneshot::channel();
    rig.app.host_event(HostEvent::Confirm { question: "Download Qwen3.8-27B (16.8 GB)?".into(), answer });
    let asking = rig.screen();
    rig.press(&["1", "hello"]);
    assert_eq!(answered.try_recv(), Ok(Some(true)));
    let (action, left) = ("Downloading Qwen3.8-27B".into(), Duration::from_secs(130));
    rig.app.host_event(HostEvent::Progress(Some(Progress {
        action,
        done_bytes: 4_200_000_000,
        total_bytes: 16_800_000_000,
        left,
    })));
    insta::assert_snapshot!([asking, rig.screen()].join("===\n"));
}

#[test]
fn a_resumed_conversation_is_printed_and_a_rewound_one_is_not() {
    let mut rig = Rig::new();
    let past =
        || Event::History((0..40).map(|number| PastEntry::Prompt(format!("prompt {number}."))).collect());
    rig.event(past());
    rig.screen();
    rig.event(past());
    rig.event(Event::Rewound { prompt: "again".into() });
    let screen = rig.screen();
    assert_eq!((screen.matches("prompt 39.").count(), screen.matches("prompt 0.").count()), (1, 0));
    assert_eq!(rig.app.composer.text(), "again");
}

#[test]
fn nothing_live_would_outgrow_a_narrowed_window() {
    fn wide(number: usize) -> String {
        format!("item{number} {}", "wide ".repeat(40))
    }
    fn run(rig: &mut Rig) {
        let make = shell(&wide(0));
        rig.start(&make);
        rig.event(Event::ToolProgress { call_id: make.call.id, display: output((1..19).map(wide), false) });
    }
    type Scene = fn(&mut Rig);
    let scenes: [(Scene, &str); 8] = [
        (run, "item18"),
        (
            |rig| {
                run(rig);
                rig.press(&["\x06"]);
            },
            "item18",
        ),
        (|rig| (0..30).for_each(|number| rig.start(&shell(&wide(number)))), "item29"),
        (|rig| rig.press(&[&(0..20).map(wide).collect::<String>(), "end"]), "end"),
        (
            |rig| {
                let todo =
                    |number| Todo { id: String::new(), content: wide(number), status: TodoStatus::Pending };
                rig.app.todos = (0..9).map(todo).collect();
                rig.event(Event::Queue((10..15).map(wide).collect()));
            },
            "5 waiting",
        ),
        (
            |rig| {
                let choice =
                    |number| MenuChoice { label: wide(number), detail: "today".into(), command: "/".into() };
                rig.event(Event::Menu { title: "Resume".into(), choices: (0..20).map(choice).collect() });
            },
            "item9",
        ),
        (
            |rig| {
                let approval = Approval { effects: (0..8).map(wide).collect(), ..Approval::default() };
                rig.ask(&shell("make"), RequestKind::Approval(approval));
            },
            "item0",
        ),
        (
            |rig| {
                let options = (1..5)
                    .map(|number| QuestionOption { label: "An option".into(), description: wide(number) });
                let question = Question {
                    question: wide(0),
                    header: String::new(),
                    options: options.collect(),
                    multi_select: false,
                };
                rig.ask(
                    &call("ask_user_question", ToolKind::Other, ""),
                    RequestKind::Questions(vec![question]),
                );
            },
            "item0",
        ),
    ];
    for (columns, rows, narrowed) in [(40, 24, 20), (80, 24, 30), (120, 30, 30), (240, 50, 30)] {
        for (index, (scene, seen)) in scenes.into_iter().enumerate() {
            let mut rig = Rig::busy();
            rig.size = Size::new(columns, rows);
            scene(&mut rig);
            rig.screen();
            let (screen, frame) = (rig.screen(), rig.app.frame(rig.size));
            let rewrapped =
                frame.live.iter().map(|row| row.width().min(columns.into()).div_ceil(narrowed).max(1));
            let is_safe = frame.surface == Surface::Whole || rewrapped.sum::<usize>() <= rows.into();
            assert!(is_safe && screen.matches(seen).count() == 1, "scene {index} at {columns}:\n{screen}");
            assert!(
                frame.surface != Surface::Whole || rig.app.requests.is_empty(),
                "it hides what is asked about"
            );
        }
    }
}

#[test]
fn a_table_being_written_and_the_key_list_would_fit_a_narrowed_window() {
    let mut rig = Rig::new();
    rig.size = Size::new(150, 24);
    let fits = |rig: &mut Rig| {
        rig.app.frame(rig.size).live.iter().map(|row| row.width().div_ceil(30).max(1)).sum::<usize>() <= 24
    };
    rig.press(&["?"]);
    assert!(fits(&mut rig));
    rig.event(Event::TurnStarted { prompt: "List them".into() });
    rig.event(Event::Text("| a | b |\n|-|-|\n".into()));
    let mut heights = Vec::new();
    for number in 0..30 {
        for text in [format!("| row{number} |"), format!(" {} |\n", "wide ".repeat(28))] {
            rig.event(Event::Text(text));
            assert!(rig.screen().contains(&format!("row{number}")) && fits(&mut rig));
            heights.push(rig.app.frame(rig.size).live.len());
        }
    }
    assert!(heights[2..].is_sorted(), "{heights:?}");
    rig.press(&["?"]);
    assert_eq!(rig.app.composer.text(), "?", "a list would have to wait for the reply");
    rig.end_turn(Ok(String::new()));
    assert_eq!(rig.screen().matches("row").count(), 30);
}

#[test]
fn every_view_survives_any_size() {
    for (columns, rows) in [(1, 1), (2, 2), (7, 3), (20, 5), (500, 200)] {
        let mut rig = Rig::busy();
        rig.event(Event::Text("| 漢 | b |\n|-|-|\n| 1 | 2 |\n\n- > `x`\n".into()));
        rig.start(&shell("make"));
        for keys in ["?", "/", "\x12", "\x0f", "q"] {
            rig.press(&[keys]);
            assert!(!rig.app.frame(Size::new(columns, rows)).live.is_empty());
        }
        rig.ask(&shell("make"), approval());
        rig.event(Event::Menu { title: "Empty".into(), choices: Vec::new() });
        rig.wait(1000);
        for keys in ["4", "\r", "\r", DOWN] {
            rig.press(&[keys]);
            assert!(!rig.app.frame(Size::new(columns, rows)).live.is_empty());
        }
    }
}
