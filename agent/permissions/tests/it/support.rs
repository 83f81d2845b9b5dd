use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use inboard_permissions::*;
use inboard_protocol::ApprovalMode;

/// A temporary folder with a `home` that holds a credential, a workspace `work`, and a folder `outside`.
pub struct World {
    _temp: tempfile::TempDir,
    pub top: PathBuf,
    pub home: PathBuf,
    pub work: PathBuf,
}

impl World {
    pub fn empty() -> Self {
        let temp = tempfile::tempdir().unwrap();
        let top = temp.path().canonicalize().unwrap();
        let world = Self { _temp: temp, home: top.join("home"), work: top.join("work"), top };
        fs::create_dir(&world.home).unwrap();
        fs::create_dir(&world.work).unwrap();
        world
    }

    pub fn new() -> Self {
        let world = Self::empty();
        let files = [
            ("home/.ssh/id_test", "planted-credential"),
            ("home/notes", "at home"),
            ("outside/file", "outside"),
            ("work/a.txt", "pear\napple\n"),
            ("work/b.txt", "fig\n"),
            ("work/private.txt", "private-words"),
            ("work/sub/c.txt", "plum\n"),
            ("work/sub/deep/d.txt", "lime\n"),
        ];
        files.into_iter().for_each(|(path, text)| world.write(path, text));
        for (link, target) in [("link.txt", "sub/c.txt"), ("down", "sub/deep"), ("exit", "../outside")] {
            symlink(target, world.work.join(link)).unwrap();
        }
        world
    }

    pub fn with_repository() -> Self {
        let world = Self::new();
        let setup =
            "git init -q --template= . && git config user.name A && git config user.email a@example.invalid";
        assert!(world.run(setup, &Confinement::none()).ok);
        world
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.top.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Each rule is `allow X`, `ask X` or `deny X`.
    pub fn config(&self, mode: ApprovalMode, rules: &[&str]) -> GateConfig {
        let parse = |line: &&str| {
            let (verdict, text) = line.split_once(' ').unwrap();
            let verdict =
                [Verdict::Allow, Verdict::Ask, Verdict::Deny].into_iter().find(|v| v.to_string() == verdict);
            Rule::parse(verdict.unwrap(), text, Origin::File("/etc/rules.json".into())).unwrap()
        };
        let rules = rules.iter().map(parse).collect();
        GateConfig {
            workspace: self.work.clone(),
            home: self.home.clone(),
            mode,
            rules,
            ..GateConfig::default()
        }
    }

    pub fn gate(&self, mode: ApprovalMode, rules: &[&str]) -> Gate {
        Gate::new(self.config(mode, rules))
    }

    pub fn headless(&self, mode: ApprovalMode, rules: &[&str]) -> Gate {
        Gate::new(GateConfig { headless: true, ..self.config(mode, rules) })
    }

    pub fn analyze(&self, command: &str) -> Analysis {
        analyze(command, &self.work, &self.home)
    }

    pub fn bash(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-c", script]).current_dir(&self.work).stdin(Stdio::null()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &self.home);
        command.env("LC_ALL", "C.UTF-8").env("GIT_CONFIG_NOSYSTEM", "1");
        command
    }

    pub fn run(&self, script: &str, confinement: &Confinement) -> Ran {
        run(self.bash(script), confinement)
    }

    /// The kind, mode and contents of everything in the world.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        let mut found = BTreeMap::new();
        let mut pending = vec![self.top.clone()];
        while let Some(path) = pending.pop() {
            let metadata = path.symlink_metadata().unwrap();
            let contents = match path.read_link() {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) => fs::read(&path).unwrap_or_default(),
            };
            if metadata.is_dir() {
                pending.extend(path.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()));
            }
            found.insert(path, (metadata.mode(), contents));
        }
        found
    }
}

#[derive(Debug)]
pub struct Ran {
    pub ok: bool,
    pub output: String,
}

pub fn run(mut command: Command, confinement: &Confinement) -> Ran {
    let _guard = confinement.apply(&mut command).unwrap();
    let output = command.output().unwrap();
    Ran {
        ok: output.status.success(),
        output: String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    }
}

pub fn shell(command: &str) -> Action {
    Action::Shell { command: command.into(), directory: ".".into(), leave_sandbox: false }
}

pub fn decide(gate: &Gate, command: &str) -> Decision {
    gate.decide(SHELL_TOOL, &shell(command))
}

pub fn allowed(gate: &Gate, command: &str) -> Confinement {
    match decide(gate, command) {
        Decision::Allow(confinement) => confinement,
        other => panic!("{command}: {other:?}"),
    }
}

pub fn verdict(decision: &Decision) -> Verdict {
    match decision {
        Decision::Allow(_) => Verdict::Allow,
        Decision::Ask(_) => Verdict::Ask,
        Decision::Deny(_) => Verdict::Deny,
    }
}

/// Whether this kernel has both sandboxes. Where it does not, `fallbacks` tests what happens in their place.
pub fn has_sandboxes() -> bool {
    let support = probe_sandboxes();
    // A kernel that has what they need must not be taken for one that lacks it.
    let unshare = Command::new("unshare").args(["-Urnm", "mount", "-t", "tmpfs", "none", "/mnt"]).output();
    if support.landlock_abi > 0 && unshare.is_ok_and(|output| output.status.success()) {
        assert_eq!((&support.read_only, &support.workspace), (&Ok(()), &Ok(())));
    }
    support.workspace.inspect_err(|why| eprintln!("skipped: {why}")).is_ok()
}

pub fn covers(analysis: &Analysis, path: &Path) -> bool {
    analysis.writes().iter().any(|write| path.starts_with(write))
}
