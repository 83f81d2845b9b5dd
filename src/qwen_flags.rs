//! Qwen Code's rarer flags, and its ways of spelling a switch, turned into our own.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Command};

/// A run gives the same result without these.
const IDLE_SWITCHES: [&str; 7] = [
    "telemetry",
    "telemetry-log-prompts",
    "screen-reader",
    "openai-logging",
    "experimental-lsp",
    "checkpointing",
    "insecure",
];
/// The same, for those that take a value.
const IDLE_OPTIONS: [&str; 9] = [
    "auth-type",
    "channel",
    "telemetry-target",
    "telemetry-otlp-endpoint",
    "telemetry-otlp-protocol",
    "telemetry-outfile",
    "openai-logging-dir",
    "fallback-model",
    "max-subagent-depth",
];

/// A flag that a run cannot safely go without.
struct Missing {
    spellings: &'static [&'static str],
    /// The value with which it asks for nothing.
    off: Option<&'static str>,
    advice: &'static str,
}

const MISSING: [Missing; 5] = [
    Missing {
        spellings: &["-s", "--sandbox", "--sandbox-image"],
        off: Some("false"),
        advice: "Inboard starts no container; outside yolo mode, the kernel confines each command that runs unasked",
    },
    Missing {
        spellings: &["--worktree"],
        off: None,
        advice: "run `git worktree add DIR`, and start Inboard there",
    },
    Missing {
        spellings: &["--output-style"],
        off: Some("default"),
        advice: "describe the style with --append-system-prompt",
    },
    Missing {
        spellings: &["-e", "--extensions", "-l", "--list-extensions"],
        off: Some("none"),
        advice: "Qwen Code's extensions are not loaded; give their servers with --mcp-config",
    },
    Missing {
        spellings: &["--disabled-slash-commands"],
        off: None,
        advice: "restrict a run with --exclude-tools or --approval-mode",
    },
];

/// `words` starts with the program's name.
pub fn translate(
    mut command: Command,
    words: impl IntoIterator<Item = OsString>,
) -> Result<Vec<OsString>, clap::Error> {
    let mut words = words.into_iter().peekable();
    let mut ours = Vec::from_iter(words.next());
    if words.peek().is_some_and(|word| command.find_subcommand(word).is_some()) {
        return Ok(ours.into_iter().chain(words).collect());
    }
    while let Some(word) = words.next_if(|word| word != "--") {
        let text = word.to_str().unwrap_or_default();
        let (flag, attached) = text.split_once('=').map_or((text, None), |(flag, value)| (flag, Some(value)));
        let name = flag.strip_prefix("--").unwrap_or_default();
        let positive = name.strip_prefix("no-").unwrap_or(name);
        let switch = find(&command, &format!("--{positive}"))
            .filter(|arg| matches!(arg.get_action(), ArgAction::SetTrue));
        // The value after `=`, or else the next word if it is one of these.
        let mut value = |among: &[&str]| {
            let next = || words.next_if(|next| among.iter().any(|one| next == one))?.into_string().ok();
            attached.map(str::to_owned).or_else(next)
        };

        if let Some(missing) = MISSING.iter().find(|missing| missing.spellings.contains(&flag)) {
            if missing.off.is_none() || value(missing.off.as_slice()).as_deref() != missing.off {
                let message = format!("{flag} is not supported: {}", missing.advice);
                return Err(command.error(ErrorKind::UnknownArgument, message));
            }
        } else if IDLE_OPTIONS.contains(&name) {
            words.next_if(|next| attached.is_none() && !next.as_encoded_bytes().starts_with(b"-"));
        } else if IDLE_SWITCHES.contains(&positive) || name == "no-sandbox" {
            value(&["true", "false"]);
        } else if let Some(switch) = switch {
            let on = match value(&["true", "false"]).as_deref() {
                None | Some("true") => name == positive,
                Some("false") => name != positive,
                // Left for clap to refuse.
                Some(_) => return Ok(ours.into_iter().chain([word.clone()]).collect()),
            };
            let opposite = format!("--no-{positive}");
            if on {
                ours.push(format!("--{positive}").into());
            } else if find(&command, &opposite).is_some() {
                ours.push(opposite.into());
            } else {
                ours.retain(|earlier| earlier.to_str().is_none_or(|earlier| !spells(switch, earlier)));
            }
        } else {
            let takes_any_text = find(&command, text).is_some_and(Arg::is_allow_hyphen_values_set);
            ours.push(word);
            ours.extend(words.next_if(|_| takes_any_text));
        }
    }
    Ok(ours.into_iter().chain(words).collect())
}

fn find<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| spells(arg, word))
}

fn spells(arg: &Arg, word: &str) -> bool {
    match word.strip_prefix("--") {
        Some(name) => arg.get_long_and_visible_aliases().is_some_and(|names| names.contains(&name)),
        None => arg.get_short().is_some_and(|short| word == format!("-{short}")),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    fn translated(line: &str) -> Result<String, String> {
        let words = ["inboard"].into_iter().chain(line.split(' ')).map(OsString::from);
        let ours = translate(Cli::command(), words).map_err(|error| error.to_string())?;
        Ok(ours[1..].iter().map(|word| word.to_str().unwrap()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn qwen_codes_spellings_become_ours() {
        for (theirs, ours) in [
            ("--telemetry hi --telemetry-target local --channel=SDK there", "hi there"),
            ("--no-telemetry --screen-reader false --no-sandbox --sandbox=false -e none hi", "hi"),
            ("--yolo=true --safe-mode true hi", "--yolo --safe-mode hi"),
            ("-y --yolo=false --no-debug hi", "hi"),
            ("--chat-recording false hi", "--no-chat-recording hi"),
            ("--no-chat-recording --no-speculation", "--no-chat-recording --no-speculation"),
            ("--yolo=maybe", "--yolo=maybe"),
            ("-p --sandbox -- --telemetry", "-p --sandbox -- --telemetry"),
            ("permissions check ls -l", "permissions check ls -l"),
        ] {
            assert_eq!(translated(theirs).as_deref(), Ok(ours));
        }
    }

    #[test]
    fn a_flag_that_protects_or_changes_the_result_is_refused() {
        for line in ["-s -y hi", "--sandbox=true", "--worktree", "-e mine", "--output-style=terse"] {
            assert!(translated(line).unwrap_err().contains("is not supported: "), "{line}");
        }
    }
}
