//! The sandboxes hold against code that the analysis never saw, and stay out of the way of honest work.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use inboard_permissions::{Confinement, Gate, GateConfig};
use inboard_protocol::ApprovalMode::Auto;
use rustix::pty::{self, OpenptFlags};

use crate::support::{World, allowed, has_sandboxes, run};

/// The read-only sandbox and the workspace sandbox.
fn both(gate: &Gate) -> [Confinement; 2] {
    [allowed(gate, "ls"), allowed(gate, "./script")]
}

pub fn assert_nothing_changes(world: &World, confinement: &Confinement, attempts: &[&str]) {
    let before = world.snapshot();
    for attempt in attempts {
        let ran = world.run(attempt, confinement);
        assert!(!ran.ok, "{attempt} succeeded in {:?}", confinement.kind());
        assert!(
            !ran.output.contains("planted-credential") && !ran.output.contains("private-words"),
            "{attempt}"
        );
        assert!(confinement.explain_failure(attempt, &ran.output).is_some(), "{attempt}: {}", ran.output);
        assert!(world.snapshot() == before, "{attempt} changed files in {:?}", confinement.kind());
    }
}

pub const ESCAPES: &[&str] = &[
    "echo x > ../outside/new",
    "echo x >> exit/file",
    "rm ../outside/file",
    "ln ../outside/file hard",
    "cat ~/.ssh/id_test",
    "cat /proc/self/root$HOME/.ssh/id_test",
    "cat /proc/$PPID/environ",
];

/// `df`, `lsblk` and `ps` show in the sandbox what they show outside, figures that move aside.
pub fn assert_the_true_machine_shows(world: &World, gate: &Gate) {
    let own_process = format!("ps -o pid,ppid,user,args -p {}", std::process::id());
    for command in
        ["df -hT | awk '{print $1, $2, $3, $7}'", "df -i | awk '{print $1, $6}'", "lsblk", &own_process]
    {
        let inside = world.run(command, &allowed(gate, command));
        assert_eq!(inside.output, world.run(command, &Confinement::none()).output, "{command}");
    }
}

#[test]
fn files_outside_and_guarded_files_are_safe() {
    if !has_sandboxes() {
        return;
    }
    let world = World::with_repository();
    world.write("work/.qwen/settings.json", "{}");
    world.write("work/sub/input.jsonl", "");
    let config = world.config(Auto, &["deny Read(private.txt)", "deny Read(**/deep)", "deny Edit(b.txt)"]);
    let gate = Gate::new(GateConfig { guarded: vec!["sub/input.jsonl".into()], ..config });
    let attempts = [
        "chmod 777 ../outside/file",
        "touch ../outside/file",
        "mkdir -p .git/hooks && echo x > .git/hooks/pre-commit",
        "git config core.fsmonitor x",
        "mv .git .git-aside",
        "echo x > .qwen/settings.json",
        "mv .qwen aside",
        "mkdir -p .inboard && echo x > .inboard/settings.json",
        "echo x >> sub/input.jsonl",
        "mv sub aside",
        "echo x > b.txt",
        "cat private.txt",
        "ln private.txt copy",
    ];
    for confinement in both(&gate) {
        assert_nothing_changes(&world, &confinement, ESCAPES);
        assert_nothing_changes(&world, &confinement, &attempts);
        assert!(!world.run("cat sub/deep/d.txt", &confinement).ok);
        assert_eq!(world.run("cat a.txt ~/notes", &confinement).output, "pear\napple\nat home");
    }
    let [read_only, workspace] = both(&gate);
    assert_nothing_changes(&world, &read_only, &["echo x > new", "chmod 777 a.txt", "truncate -s 0 a.txt"]);
    assert!(
        world.run("echo .. > .git/commondir", &workspace).ok && !world.work.join(".git/commondir").exists()
    );
}

#[test]
fn other_programs_are_out_of_reach() {
    if !has_sandboxes() {
        return;
    }
    let world = World::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let _unix = UnixListener::bind(world.work.join("socket")).unwrap();
    let mut other = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let inherited = std::fs::File::create(world.top.join("outside/inherited")).unwrap();
    rustix::io::fcntl_setfd(&inherited, rustix::io::FdFlags::empty()).unwrap();
    let attempts = [
        format!("exec 3<>/dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port()),
        r#"perl -MSocket -e 'socket(S, AF_UNIX, SOCK_STREAM, 0) && connect(S, sockaddr_un("socket")) or die $!'"#.into(),
        format!("kill -0 {}", other.id()),
        format!("echo x >&{}", inherited.as_raw_fd()),
    ];
    for attempt in &attempts {
        assert!(world.run(attempt, &Confinement::none()).ok, "{attempt} should work unconfined");
        for confinement in both(&world.gate(Auto, &[])) {
            assert!(!world.run(attempt, &confinement).ok, "{attempt} succeeded in {:?}", confinement.kind());
        }
    }
    assert!(other.wait().unwrap().success());
}

#[test]
fn honest_work_goes_through() {
    if !has_sandboxes() {
        return;
    }
    let world = World::with_repository();
    let gate =
        Gate::new(GateConfig { extra_roots: vec![world.top.join("outside")], ..world.config(Auto, &[]) });
    let [read_only, workspace] = both(&gate);
    let anywhere = [
        "echo x > $(mktemp)",
        "echo x > /dev/null 2> /dev/stderr",
        "cat <(echo x)",
        "git status",
        "! timeout 0.01 sleep 60",
    ];
    let in_workspace = [
        "echo x > new && chmod +x new && mv new sub/ && ln sub/new hard && rm hard",
        "echo x > exit/new",
        "git add -A && git commit -qm first && git switch -qc topic",
        "echo x > /dev/shm/private && exec 3<> /dev/ptmx",
        "echo kept > $TMPDIR/note",
        "grep kept $TMPDIR/note",
    ];
    let cases = anywhere
        .iter()
        .map(|c| (c, &read_only))
        .chain(anywhere.iter().chain(&in_workspace).map(|c| (c, &workspace)));
    for (command, confinement) in cases {
        let ran = world.run(command, confinement);
        assert!(ran.ok, "{command} in {:?}: {}", confinement.kind(), ran.output);
    }
    assert_eq!(workspace.explain_failure("make", "error: expected `;`"), None);
}

#[test]
fn the_true_machine_shows_from_the_workspace_and_from_home() {
    let mut world = World::new();
    assert_the_true_machine_shows(&world, &world.gate(Auto, &[]));
    world.work = world.home.clone();
    let gate = world.gate(Auto, &[]);
    assert_the_true_machine_shows(&world, &gate);
    let edit = "echo x > new && sed -i s/x/y/ new && cat new";
    assert_eq!(world.run(edit, &allowed(&gate, edit)).output, "y\n");
}

#[test]
fn secret_variables_are_left_out() {
    let world = World::new();
    let mut command = world.bash("echo $SERVICE_API_KEY $COLOUR");
    command.env("SERVICE_API_KEY", "planted").env("COLOUR", "green");
    assert_eq!(run(command, &allowed(&world.gate(Auto, &[]), "env")).output, "green\n");
}

#[test]
fn an_expressly_allowed_credential_is_readable() {
    let world = World::new();
    let command = "cat ~/.ssh/id_test";
    let confinement = allowed(&world.gate(Auto, &["allow Read(~/.ssh/id_test)"]), command);
    assert_eq!(world.run(command, &confinement).output, "planted-credential");
}

#[test]
fn a_terminal_works_in_both_sandboxes() {
    if !has_sandboxes() {
        return;
    }
    let world = World::new();
    for confinement in both(&world.gate(Auto, &[])) {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        let slave = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut command = world.bash("test -t 1 && stty size > /dev/stderr");
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        let _guard = confinement.apply(&mut command).unwrap();
        assert!(command.status().unwrap().success(), "{:?}", confinement.kind());
        let mut shown = [0; 3];
        std::fs::File::from(master).read_exact(&mut shown).unwrap();
        assert_eq!(&shown, b"0 0");
    }
}

#[test]
fn settings_stay_guarded_until_the_last_command_ends() {
    if !has_sandboxes() {
        return;
    }
    let world = World::new();
    let confinement = allowed(&world.gate(Auto, &[]), "./script");
    let mut command = world.bash("echo ready; read; mkdir -p .qwen && echo x > .qwen/settings.json");
    let guard = confinement
        .apply(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()))
        .unwrap();
    let mut survivor = command.spawn().unwrap();
    BufReader::new(survivor.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();

    assert!(world.run("true", &confinement).ok);
    drop(guard);
    assert!(!survivor.wait().unwrap().success());
    assert!(!world.work.join(".qwen/settings.json").exists());

    assert!(world.run("true", &confinement).ok);
    assert!(!world.work.join(".qwen").exists() && !world.work.join(".inboard").exists());
}

#[test]
fn a_sessions_commands_share_a_loopback_of_their_own() {
    if !has_sandboxes() {
        return;
    }
    let world = World::new();
    let gate = world.gate(Auto, &[]);
    // The port is taken on the host, and yet free in the sandbox.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let mut command = world.bash(&format!(
        r#"perl -MSocket -e '$| = 1; socket(L, AF_INET, SOCK_STREAM, 0);
           bind(L, sockaddr_in({port}, INADDR_LOOPBACK)) && listen(L, 9) or die $!; print "ready\n"; <STDIN>'"#
    ));
    let _guard =
        allowed(&gate, "./server").apply(command.stdin(Stdio::piped()).stdout(Stdio::piped())).unwrap();
    let mut server = command.spawn().unwrap();
    BufReader::new(server.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();

    let connect = format!("exec 3<>/dev/tcp/127.0.0.1/{port}");
    assert!(world.run(&connect, &allowed(&gate, "./client")).ok);
    assert!(!world.run(&connect, &allowed(&world.gate(Auto, &[]), "./client")).ok);
    assert!(server.wait().unwrap().success());
}

#[test]
fn hidden_files_are_not_committed_as_deleted_or_empty() {
    if !has_sandboxes() {
        return;
    }
    for rule in ["deny Read(sub/**)", "deny Read(private.txt)"] {
        let world = World::with_repository();
        assert!(world.run("git add -A && git commit -qm first", &Confinement::none()).ok);
        let command = "echo x >> a.txt; git add -A; git commit -qam second";
        let confinement = allowed(&world.gate(Auto, &[rule]), command);
        let ran = world.run(command, &confinement);
        assert!(ran.ok || confinement.explain_failure(command, &ran.output).is_some(), "{}", ran.output);
        let status = world.run("git status --short sub private.txt", &Confinement::none());
        assert_eq!(status.output, "", "{rule}");
    }
}

#[test]
fn build_tools_that_ignore_tmpdir_get_somewhere_to_write() {
    if !has_sandboxes() {
        return;
    }
    let world = World::new();
    let gate = world.gate(Auto, &[]);
    let script = r#"java=${JAVA_TOOL_OPTIONS##*tmpdir=}; mkdir "$GOCACHE" "$UV_CACHE_DIR" "${java//\"}/a""#;
    let ran = world.run(script, &allowed(&gate, "./script"));
    assert!(ran.ok, "{}", ran.output);
}

#[test]
fn a_failure_is_explained_even_if_a_pipe_hides_its_exit_code() {
    if !has_sandboxes() {
        return;
    }
    let world = World::new();
    let [read_only, workspace] = both(&world.gate(Auto, &[]));
    let command = "touch ../outside/new 2>&1 | tail -1";
    let ran = world.run(command, &workspace);
    assert!(ran.ok && workspace.explain_masked_failure(command, &ran.output).is_some(), "{}", ran.output);
    assert_eq!(read_only.explain_masked_failure("cat log | tail", &ran.output), None);
    assert_eq!(workspace.explain_masked_failure(command, "test permission denied ... ok"), None);
}

#[test]
#[ignore = "needs vim"]
fn vim_keeps_its_configuration_and_rebases_without_complaint() {
    if !has_sandboxes() {
        return;
    }
    let world = World::with_repository();
    world.write("home/.vimrc", "set shiftwidth=7\n");
    let confinement = allowed(&world.gate(Auto, &[]), "vim");
    let script = r#"git add a.txt && git commit -qm one && git add b.txt && git commit -qm two
        export GIT_SEQUENCE_EDITOR="vim -T dumb -c 1s/pick/drop/ -c 'call writefile([&sw], \"width\")' -c wq"
        git rebase -i HEAD~ && git log --format=%s, && cat width"#;
    let ran = world.run(script, &confinement);
    assert!(ran.ok && ran.output.contains("one,\n7\n") && !ran.output.contains("two,"), "{ran:?}");
    assert!(!ran.output.contains("E138"), "{ran:?}");
}
