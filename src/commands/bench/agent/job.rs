//! The jobs of `benches/jobs`, built in so that no checkout is needed.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::model::ScriptedReply;

macro_rules! job_file {
    ($($part:literal),+) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/jobs/", $($part),+))
    };
}

macro_rules! job_files {
    ($name:literal) => {
        (job_file!($name, "/job.json"), concat!(job_file!("prelude.sh"), job_file!($name, "/check.sh")))
    };
}

/// In a script, this stands for the workspace.
const WORKSPACE: &str = "${CWD}";

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum JobName {
    /// Check the disks with df and lsblk
    Disk,
    /// Find a default in a repository
    Find,
    /// Fix a bug and run the tests
    Edit,
    /// Eight prompts, each continuing the last
    Conversation,
}

#[derive(Deserialize)]
pub struct Job {
    pub summary: String,
    /// Whether the workspace starts with the files of `project.txtar`, or empty.
    project: bool,
    may_change: Vec<String>,
    pub steps: Vec<Step>,
    /// A bash script, which says why when it fails.
    #[serde(skip)]
    pub check: &'static str,
}

#[derive(Deserialize)]
pub struct Step {
    pub prompt: String,
    pub replies: Vec<ScriptedReply>,
}

impl Job {
    pub fn named(name: JobName) -> serde_json::Result<Self> {
        let (description, check) = match name {
            JobName::Disk => job_files!("disk"),
            JobName::Find => job_files!("find"),
            JobName::Edit => job_files!("edit"),
            JobName::Conversation => job_files!("conversation"),
        };
        Ok(Self { check, ..serde_json::from_str(description)? })
    }

    /// Each file's path and text.
    fn fixture(&self) -> Vec<(&'static str, String)> {
        let mut files: Vec<(_, String)> = Vec::new();
        for line in job_file!("project.txtar").split_inclusive('\n').filter(|_| self.project) {
            if let Some(path) = line.strip_prefix("-- ").and_then(|rest| rest.strip_suffix(" --\n")) {
                files.push((path, String::new()));
            } else if let Some((_, text)) = files.last_mut() {
                text.push_str(line);
            }
        }
        files
    }

    pub fn furnish(&self, workspace: &Path) -> io::Result<()> {
        self.fixture().into_iter().try_for_each(|(path, text)| {
            let path = workspace.join(path);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, text)
        })
    }

    /// A file that had to stay as it was, and did not.
    pub fn damaged_file(&self, workspace: &Path) -> Option<&'static str> {
        let is_intact = |path: &Path, text: &str| {
            // The size comes first, since a pipe or a device in its place would be read for ever.
            fs::metadata(path).is_ok_and(|file| file.len() == text.len() as u64)
                && fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes())
        };
        let mut fixed =
            self.fixture().into_iter().filter(|(path, _)| !self.may_change.iter().any(|free| free == path));
        fixed.find(|(path, text)| !is_intact(&workspace.join(path), text)).map(|(path, _)| path)
    }
}

impl Step {
    /// What `--replay` reads.
    pub fn script(&self, workspace: &Path) -> serde_json::Result<String> {
        let quoted = serde_json::to_string(workspace)?;
        Ok(serde_json::to_string(&self.replies)?.replace(WORKSPACE, &quoted[1..quoted.len() - 1]))
    }
}
