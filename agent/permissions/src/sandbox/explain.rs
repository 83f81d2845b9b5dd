//! Recognises the failures that a sandbox causes, by the messages that programs print for them.

use inboard_protocol::printable;

use super::{Level, Sandbox, fence};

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

/// What sudo, su and ssh say when root's files seem to be nobody's, or setuid does nothing.
const SEAL_SIGNS: [&str; 6] = [
    "no new privileges",
    "owned by uid 65534",
    "must be owned by uid 0",
    "must be setuid",
    "cannot set groups",
    "bad owner or permissions",
];

pub(super) fn seal_failure(command: &str, output: &str) -> Option<String> {
    let rule = "commands are kept from its files (built in), in a way that lets nothing become root";
    let remedy = "run sudo as a command of its own, or ask the user to run this one with `!`";
    Some(dual_output_failure(command, line_with(&SEAL_SIGNS, output)?, rule, remedy))
}

pub(super) fn fence_failure(sandbox: &Sandbox, command: &str, output: &str) -> Option<String> {
    let files = fence::named(&sandbox.policy.guarded);
    let Some(line) = output.lines().find(|line| !files.is_empty() && is_fence_error(line)) else {
        return seal_failure(command, output);
    };
    let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    let rule = format!(
        "without user namespaces, a script cannot write {}, nor make or remove anything directly in a folder \
         that leads there (built in)",
        files.join(" or ")
    );
    let remedy = "use $TMPDIR, or first make the file or folder with touch or mkdir, as a command of its own. \
                  The user can lift the limit by putting Dual Output's files in $XDG_RUNTIME_DIR";
    Some(dual_output_failure(command, line, &rule, remedy))
}

/// The system's own words. With more after them they are a server's: "permission denied for user bob".
fn is_fence_error(line: &str) -> bool {
    let line = line.to_lowercase();
    let goes_on = |rest: &str| {
        rest.trim_start().starts_with(|next: char| next.is_alphabetic() || "(,".contains(next))
            && !rest.starts_with(" (os error")
    };
    line.split_once("permission denied").is_some_and(|(_, rest)| !goes_on(rest))
        || ["eacces", "invalid cross-device link"].iter().any(|sign| line.contains(sign))
}

fn line_with<'a>(signs: &[&str], output: &'a str) -> Option<&'a str> {
    output.lines().find(|line| signs.iter().any(|sign| line.to_lowercase().contains(sign)))
}

fn dual_output_failure(command: &str, line: &str, rule: &str, remedy: &str) -> String {
    let text = format!(
        "Dual Output probably caused this failure of: {command}\nCause: {:.300}\nRule: {rule}.\nTo allow it: {remedy}.",
        line.trim()
    );
    printable(&text).into_owned()
}

pub(super) fn masked_failure(sandbox: &Sandbox, command: &str, output: &str) -> Option<String> {
    failure(sandbox, command, line_with(&SURE_SIGNS, output)?)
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
