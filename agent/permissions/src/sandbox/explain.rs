//! Recognises the failures that a sandbox causes, by the messages that programs print for them.

use inboard_protocol::printable;

use super::{Level, Sandbox};

const FILE_SIGNS: [&str; 10] = [
    // Git, on a file that a mount hides.
    "unsupported file type",
    "can only add regular files",
    "read-only file system",
    "permission denied",
    "operation not permitted",
    "device or resource busy",
    "invalid cross-device link",
    "eacces",
    "erofs",
    "no new privileges",
];

const NETWORK_SIGNS: [&str; 12] = [
    "network is unreachable",
    "could not resolve",
    "couldn't resolve",
    "temporary failure in name resolution",
    "temporary failure resolving",
    "name or service not known",
    "connection refused",
    "failed to connect",
    "couldn't connect",
    "cannot connect",
    "eai_again",
    "econnrefused",
];

/// These hardly ever have another cause, so they count even if the command went on to succeed.
const SURE_SIGNS: [&str; 5] =
    ["read-only file system", "network is unreachable", "resolve host", "in name resolution", "eai_again"];

/// What sudo, su and ssh say when root's files seem to be nobody's.
const SEAL_SIGNS: [&str; 5] = [
    "owned by uid 65534",
    "must be owned by uid 0",
    "must be setuid",
    "cannot set groups",
    "bad owner or permissions",
];

pub(super) fn seal_failure(command: &str, output: &str) -> Option<String> {
    let line =
        output.lines().find(|line| SEAL_SIGNS.iter().any(|sign| line.to_lowercase().contains(sign)))?;
    let text = format!(
        "Dual Output probably caused this failure of: {command}\n\
         Cause: {:.300}\n\
         Rule: commands run in a user namespace that keeps its files from them (built in), where nothing can become root.\n\
         To allow it: run sudo as a command of its own, or ask the user to run this one with `!`.",
        line.trim()
    );
    Some(printable(&text).into_owned())
}

pub(super) fn masked_failure(sandbox: &Sandbox, command: &str, output: &str) -> Option<String> {
    let is_sure = |line: &&str| SURE_SIGNS.iter().any(|sign| line.to_lowercase().contains(sign));
    failure(sandbox, command, output.lines().find(is_sure)?)
}

pub(super) fn failure(sandbox: &Sandbox, command: &str, output: &str) -> Option<String> {
    let (line, is_network) = output.lines().find_map(|line| {
        let lower = line.to_lowercase();
        let shows = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
        (shows(&FILE_SIGNS) || shows(&NETWORK_SIGNS)).then(|| (line, shows(&NETWORK_SIGNS)))
    })?;
    let line: String = line.trim().chars().take(300).collect();
    let name = if sandbox.level == Level::ReadOnly { "read-only" } else { "workspace" };
    let limits = if is_network {
        "reaches neither the network nor other programs".to_owned()
    } else {
        let folders: String =
            sandbox.policy.writable.iter().map(|folder| format!("{} and ", folder.display())).collect();
        let guards = if sandbox.level == Level::Workspace {
            ", but not git's hooks and configuration or agent settings"
        } else {
            ""
        };
        format!(
            "writes only in {folders}$TMPDIR{guards}; it cannot read credentials or what a Read rule restricts, \
             or reach other programs"
        )
    };
    Some(
        printable(&format!(
            "The sandbox probably caused this failure of: {command}\n\
         Cause: {line}\n\
         Rule: the {name} sandbox (built in) {limits}.\n\
         To allow it: call again with leave_sandbox set to true, which asks the user. \
         The user can also name the command in an allow rule, Bash(PROGRAM *), or use --approval-mode yolo."
        ))
        .into_owned(),
    )
}
