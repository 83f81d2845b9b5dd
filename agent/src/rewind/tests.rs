use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::*;

struct Workspace {
    folder: TempDir,
    checkpoints: Checkpoints,
}

/// In memory if it can be. A disk that is mounted with `discard` may take many milliseconds to remove each file.
fn roomy_folder() -> TempDir {
    let has_room = rustix::fs::statvfs("/dev/shm").is_ok_and(|shm| shm.f_bavail * shm.f_frsize > 1 << 30);
    has_room
        .then(|| tempfile::tempdir_in("/dev/shm").ok())
        .flatten()
        .unwrap_or_else(|| tempfile::tempdir().unwrap())
}

impl Workspace {
    fn new(setup: &str) -> Self {
        Self::within(tempfile::tempdir().unwrap(), setup)
    }

    fn within(folder: TempDir, setup: &str) -> Self {
        fs::create_dir(folder.path().join("work")).unwrap();
        let workspace = Self { checkpoints: Self::open(&folder), folder };
        workspace.shell(setup);
        // Longer than a tick of the file system's clock.
        std::thread::sleep(Duration::from_millis(40));
        workspace
    }

    fn open(folder: &TempDir) -> Checkpoints {
        Self::reaching(folder, Reach::Workspace)
    }

    fn reaching(folder: &TempDir, reach: Reach) -> Checkpoints {
        Checkpoints::open(&folder.path().join("store"), &folder.path().join("work"), "session", reach)
            .unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        real_path(self.folder.path()).join("work").join(name)
    }

    fn shell(&self, script: &str) -> String {
        let output = Command::new("bash").args(["-ec", script]).current_dir(self.path("")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    fn writes(&self, script: &str) -> Writes {
        Writes::of_command(
            &inboard_permissions::analyze(script, &self.path(""), &self.path("")),
            &self.path(""),
        )
    }

    /// The agent's command, and what the user does while it runs.
    fn command(&mut self, prompt: usize, script: &str, meanwhile: &str) {
        let writes = self.writes(script);
        self.checkpoints.before_write(prompt, writes.clone()).unwrap();
        self.shell(&format!("{meanwhile}\n{script}"));
        self.checkpoints.after_write(writes);
    }

    fn turn(&mut self, prompt: usize, script: &str) {
        self.command(prompt, script, "");
        self.checkpoints.finish_turn().unwrap();
    }

    fn edit(&mut self, prompt: usize, name: &str, content: &str) {
        self.checkpoints.before_write(prompt, Writes::File(self.path(name))).unwrap();
        fs::write(self.path(name), content).unwrap();
        self.checkpoints.after_write(Writes::File(self.path(name)));
    }

    fn state(&self) -> String {
        self.shell("find . -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort")
    }
}

#[test]
fn a_spared_file_is_neither_recorded_nor_wound_back() {
    for (while_recording, while_rewinding) in [(true, false), (false, true)] {
        let mut workspace = Workspace::new("echo old >input; echo a >a");
        let open = |workspace: &Workspace, spares: bool| {
            let spared = Vec::from_iter(spares.then(|| workspace.path("input")));
            Workspace::open(&workspace.folder).sparing(&spared)
        };
        workspace.checkpoints = open(&workspace, while_recording);
        workspace.command(1, "echo A >a", "echo new >>input");
        workspace.checkpoints.finish_turn().unwrap();
        let plan = open(&workspace, while_rewinding).rewind(&[1], Overwrite::All).unwrap();
        assert_eq!(plan.files, [workspace.path("a")]);
        assert_eq!(workspace.shell("cat a input"), "a\nold\nnew\n");
    }
}

#[test]
fn every_kind_of_change_is_undone_turn_by_turn_in_a_later_process() {
    let mut workspace = Workspace::new(
        r"mkdir d e empty gone .git; echo a >a; printf 'b\r\n' >b; echo c >d/c; echo f >e/f; ln -s a link; echo i >.git/index; echo x >$'\xff'",
    );
    let start = workspace.state();
    workspace.turn(
        1,
        r"echo A >a; chmod +x b; rm -r d gone $'\xff'; echo file >d; mkdir -p new/deep; touch new/deep/n empty/n",
    );
    let middle = workspace.state();
    workspace
        .turn(2, "echo B >a; rm link b; echo l >link; mkdir b; touch b/inner; mv e moved; ln -s moved e");
    workspace.checkpoints = Workspace::open(&workspace.folder);
    assert_eq!(
        workspace.checkpoints.rewind(&[2], Overwrite::Doubtful).unwrap().conflicts,
        [] as [PathBuf; 0]
    );
    assert_eq!(workspace.state(), middle);
    workspace.checkpoints.rewind(&[1], Overwrite::Doubtful).unwrap();
    assert_eq!(workspace.state(), start);
}

#[test]
fn what_the_user_changed_is_kept_or_asked_about() {
    for (overwrite, expected) in
        [(Overwrite::Doubtful, "0\nuser\nuser\nagent\nuser\n"), (Overwrite::All, "0\n0\n0\nuser\n")]
    {
        let mut workspace = Workspace::new("for f in agent after between user; do echo 0 >$f; done");
        workspace.turn(1, "for f in agent after between; do echo agent >$f; done");
        workspace.shell("echo user >between; echo user >user");
        workspace.turn(2, "echo agent >>between");
        workspace.shell("echo user >after");
        let both = [1, 2];
        assert_eq!(
            workspace.checkpoints.plan(&both).conflicts,
            [workspace.path("after"), workspace.path("between")]
        );
        workspace.checkpoints.rewind(&both, overwrite).unwrap();
        assert_eq!(workspace.shell("cat agent after between user"), expected);
    }
}

#[test]
fn what_the_user_changes_during_a_turn_is_asked_about() {
    let mut workspace = Workspace::new("for f in agent edited early gone during user; do echo 0 >$f; done");
    workspace.edit(1, "edited", "agent");
    workspace.command(1, "echo agent >agent", "echo user >during");
    workspace.shell("sleep 0.05; echo user | tee user new early; rm gone; sleep 0.05");
    workspace.command(1, "echo agent >made; echo agent >>early", "");
    workspace.shell("sleep 0.05; echo user >edited");
    workspace.checkpoints.finish_turn().unwrap();
    let plan = workspace.checkpoints.rewind(&[1], Overwrite::Doubtful).unwrap();
    let kept = ["during", "early", "edited", "gone", "new", "user"];
    assert_eq!(plan.conflicts, kept.map(|name| workspace.path(name)));
    assert_eq!(workspace.shell("cat *"), "0\nuser\nuser\nagent\nuser\nuser\nuser\n");
}

#[test]
fn what_changes_while_an_unknown_program_runs_is_asked_about_and_stays_recoverable() {
    for (overwrite, expected) in
        [(Overwrite::Nothing, "0\nagent\nuser\n"), (Overwrite::Doubtful, "0\n0\n0\n")]
    {
        let mut workspace =
            Workspace::new("for f in log tool user; do echo 0 >$f; done; echo 'echo agent >tool' >.run");
        workspace.command(1, "sh .run >log", "echo user >user");
        workspace.checkpoints.finish_turn().unwrap();
        assert_eq!(
            workspace.checkpoints.plan(&[1]).doubtful,
            ["tool", "user"].map(|name| workspace.path(name))
        );
        let copies = workspace.checkpoints.rewind(&[1], overwrite).unwrap().copies.unwrap();
        assert_eq!(workspace.shell("cat *"), expected);
        let copy = fs::read_to_string(copies.join("workspace/user")).ok();
        assert_eq!(copy.as_deref(), (overwrite == Overwrite::Doubtful).then_some("user\n"));
    }
}

#[test]
fn a_kept_file_in_the_way_stops_nothing_else() {
    let mut workspace = Workspace::new("mkdir d; echo 0 >d/f; echo 0 >z");
    workspace.turn(1, "rm -r d z");
    workspace.shell("echo user >d");
    workspace.checkpoints.rewind(&[1], Overwrite::Nothing).unwrap();
    assert_eq!(workspace.shell("cat d z"), "user\n0\n");
}

#[test]
fn a_large_workspace_is_scanned_ahead_and_packed() {
    let mut workspace = Workspace::within(roomy_folder(), "for f in {1..2100}; do echo $f >$f; done");
    workspace.checkpoints.look_ahead();
    workspace.shell("sleep 0.05; echo user | tee 1 new; sleep 0.05");
    workspace.command(1, "echo agent >2; rm 3", "");
    assert!(workspace.checkpoints.open.as_ref().is_some_and(|turn| turn.scanned < Some(turn.calls.started)));
    workspace.checkpoints.finish_turn().unwrap();
    // The scan ahead does not have the edit that this command overwrites.
    workspace.checkpoints.look_ahead();
    workspace.shell("sleep 0.05; echo user >4; sleep 0.05");
    workspace.turn(2, "echo agent >4");
    assert!(entries(&workspace.folder.path().join("store/objects")).count() < 10);

    workspace.checkpoints = Workspace::open(&workspace.folder);
    assert_eq!(workspace.checkpoints.rewind(&[1, 2], Overwrite::Nothing).unwrap().files.len(), 3);
    assert_eq!(workspace.shell("cat 1 2 3 4 new"), "user\n2\n3\nuser\nuser\n");
}

#[test]
fn a_pack_that_was_never_finished_is_removed_by_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let begin = || packs::Packs::new(folder.path().to_owned()).begin().unwrap();
    let left = folder.path().join("left.pack");
    fs::write(&left, "bytes").unwrap();
    let mut busy = begin();
    busy.add(1, &vec![1; 2 << 20]).unwrap();
    begin().finish().unwrap();
    busy.finish().unwrap();
    assert!(!left.exists() && packs::Packs::new(folder.path().to_owned()).read(1).is_some());
}

#[test]
fn sweeping_packs_keeps_only_what_is_needed() {
    let folder = tempfile::tempdir().unwrap();
    let packs = || packs::Packs::new(folder.path().to_owned());
    let mut packer = packs().begin().unwrap();
    (0..10).for_each(|number| packer.add(number.into(), &[number; 100]).unwrap());
    packer.finish().unwrap();
    packs().sweep(&[3, 7].into()).unwrap();
    assert_eq!([2, 3, 7].map(|hash| packs().read(hash)), [None, Some(vec![3; 100]), Some(vec![7; 100])]);
    assert_eq!(entries(folder.path()).count(), 2);
}

#[test]
fn turns_that_were_not_wholly_recorded_are_named() {
    let mut workspace = Workspace::new("true");
    workspace.checkpoints = Workspace::reaching(&workspace.folder, Reach::SmallWorkspace);
    workspace.turn(1, "echo 1 >a");
    workspace.turn(2, "truncate -s 9M log");
    workspace.edit(3, "a", "killed before the turn ends");
    workspace.checkpoints = Workspace::reaching(&workspace.folder, Reach::EditTools);
    workspace.edit(3, "b", "retried");
    workspace.edit(4, "b", "recorded");
    workspace.turn(5, "echo 5 >a");
    assert_eq!(workspace.checkpoints.changed_files(1), 1);
    assert_eq!(workspace.checkpoints.plan(&[1, 2, 3, 4, 5]).gaps, [2, 3, 5]);
}

#[test]
fn edits_and_commands_in_one_turn_go_back_to_its_start() {
    let mut workspace = Workspace::new("echo .env >.gitignore; echo 0 >.env; echo 0 >first; echo 0 >second");
    let start = workspace.state();
    workspace.edit(1, "first", "edited");
    workspace.command(1, "echo command | tee first second made", "");
    for name in ["first", "second", "made", ".env"] {
        workspace.edit(1, name, "edited again");
    }
    workspace.checkpoints.finish_turn().unwrap();
    assert_eq!(workspace.checkpoints.changed_files(1), 4);
    workspace.checkpoints.rewind(&[1], Overwrite::Doubtful).unwrap();
    assert_eq!(workspace.state(), start);
}

#[test]
fn a_change_to_the_ignore_rules_removes_no_file() {
    let mut workspace = Workspace::new("echo .env >.gitignore; echo secret >.env; echo a >a");
    let start = workspace.state();
    workspace.turn(1, "echo a >.gitignore");
    assert_eq!(
        workspace.checkpoints.rewind(&[1], Overwrite::All).unwrap().files,
        [workspace.path(".gitignore")]
    );
    assert_eq!(workspace.state(), start);
}

#[test]
fn a_file_too_large_to_copy_is_named_and_left() {
    let mut workspace = Workspace::new("truncate -s 40M big other");
    workspace.turn(1, "echo small >big; mv other moved");
    assert_eq!(
        workspace.checkpoints.rewind(&[1], Overwrite::All).unwrap().unsaved,
        ["big", "moved", "other"].map(|name| workspace.path(name))
    );
    assert_eq!(workspace.shell("cat big; ls"), "small\nbig\nmoved\n");
}

#[test]
fn the_sweep_keeps_what_a_journal_needs() {
    let mut workspace = Workspace::new("echo old >a; echo untouched >b");
    workspace.turn(1, "echo new >a");
    let Workspace { folder, checkpoints } = workspace;
    drop(checkpoints);
    // A child that another test has just forked can hold the lock for a moment.
    while fs::read_dir(folder.path().join("store/objects")).unwrap().count() > 1 {
        let _ = fs::remove_file(folder.path().join("store/swept"));
        Workspace::open(&folder);
    }
    let mut workspace = Workspace { checkpoints: Workspace::open(&folder), folder };
    workspace.checkpoints.rewind(&[1], Overwrite::Doubtful).unwrap();
    assert_eq!(workspace.shell("cat a"), "old\n");
}

#[test]
#[ignore = "slow; prints timings"]
fn slow_a_turn_in_a_hundred_thousand_files() {
    let mut workspace = Workspace::within(
        roomy_folder(),
        "for d in {1..1000}; do mkdir $d; for f in {1..100}; do echo $d $f >$d/$f; done; done; sleep 3",
    );
    for prompt in 1..=3 {
        let started = Instant::now();
        workspace.checkpoints.look_ahead();
        let ahead = started.elapsed();
        workspace.command(prompt, "echo changed >>7/7", "");
        let command = started.elapsed() - ahead;
        workspace.checkpoints.finish_turn().unwrap();
        let after = started.elapsed() - ahead - command;
        println!("turn {prompt}: {ahead:?} ahead, {command:?} for the command, {after:?} afterwards");
        assert_eq!(workspace.checkpoints.changed_files(prompt), 1);
    }
}
