use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::*;

struct Workspace {
    folder: TempDir,
    checkpoints: Checkpoints,
}

impl Workspace {
    fn new(setup: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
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

    fn turn(&mut self, prompt: usize, script: &str) {
        self.checkpoints.before_write(prompt, None).unwrap();
        self.shell(script);
        self.checkpoints.after_write();
        self.checkpoints.finish_turn().unwrap();
    }

    fn edit(&mut self, prompt: usize, name: &str, content: &str) {
        self.checkpoints.before_write(prompt, Some(&self.path(name))).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn state(&self) -> String {
        self.shell("find . -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort")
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
    assert_eq!(workspace.checkpoints.rewind(&[2], false).unwrap().conflicts, [] as [PathBuf; 0]);
    assert_eq!(workspace.state(), middle);
    workspace.checkpoints.rewind(&[1], false).unwrap();
    assert_eq!(workspace.state(), start);
}

#[test]
fn what_the_user_changed_is_kept_or_asked_about() {
    for (overwrite, expected) in [(false, "0\nuser\nuser\nagent\nuser\n"), (true, "0\n0\n0\nuser\n")] {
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
fn what_the_user_changes_between_the_calls_of_a_turn_is_asked_about() {
    let mut workspace = Workspace::new("for f in agent edited user; do echo 0 >$f; done");
    workspace.checkpoints.before_write(1, None).unwrap();
    workspace.edit(1, "edited", "agent");
    workspace.checkpoints.after_write();
    workspace.shell("sleep 0.05; echo agent >agent");
    workspace.checkpoints.after_write();
    workspace.shell("sleep 0.05; echo user | tee user new; sleep 0.05");
    workspace.checkpoints.before_write(1, None).unwrap();
    workspace.shell("echo agent >made");
    workspace.checkpoints.after_write();
    workspace.shell("sleep 0.05; echo user >edited");
    workspace.checkpoints.finish_turn().unwrap();
    let plan = workspace.checkpoints.rewind(&[1], false).unwrap();
    assert_eq!(plan.conflicts, ["edited", "new", "user"].map(|name| workspace.path(name)));
    assert_eq!(workspace.shell("cat *"), "0\nuser\nuser\nuser\n");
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
    workspace.checkpoints.before_write(1, None).unwrap();
    workspace.shell("echo command | tee first second made");
    for name in ["first", "second", "made", ".env"] {
        workspace.edit(1, name, "edited again");
    }
    workspace.checkpoints.finish_turn().unwrap();
    assert_eq!(workspace.checkpoints.changed_files(1), 4);
    workspace.checkpoints.rewind(&[1], false).unwrap();
    assert_eq!(workspace.state(), start);
}

#[test]
fn a_change_to_the_ignore_rules_removes_no_file() {
    let mut workspace = Workspace::new("echo .env >.gitignore; echo secret >.env; echo a >a");
    let start = workspace.state();
    workspace.turn(1, "echo a >.gitignore");
    assert_eq!(workspace.checkpoints.rewind(&[1], true).unwrap().files, [workspace.path(".gitignore")]);
    assert_eq!(workspace.state(), start);
}

#[test]
fn a_file_too_large_to_copy_is_named_and_left() {
    let mut workspace = Workspace::new("truncate -s 40M big other");
    workspace.turn(1, "echo small >big; mv other moved");
    assert_eq!(
        workspace.checkpoints.rewind(&[1], true).unwrap().unsaved,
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
    workspace.checkpoints.rewind(&[1], false).unwrap();
    assert_eq!(workspace.shell("cat a"), "old\n");
}

#[test]
#[ignore = "slow; prints timings"]
fn slow_a_turn_in_a_hundred_thousand_files() {
    let mut workspace = Workspace::new(
        "for d in {1..1000}; do mkdir $d; for f in {1..100}; do echo $d $f >$d/$f; done; done; sleep 3",
    );
    for prompt in 1..=3 {
        let started = Instant::now();
        workspace.turn(prompt, "echo changed >>7/7");
        println!("turn {prompt}: {:?}", started.elapsed());
        assert_eq!(workspace.checkpoints.changed_files(prompt), 1);
    }
}
