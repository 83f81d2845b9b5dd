//! What hooks ask for, by their exit codes and their output.

use serde_json::Value;

use super::{HookEvent, Ran};

const BLOCKING_EXIT: i32 = 2;
const SHOWN_ERROR_BYTES: usize = 300;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) enum Permission {
    /// The gate alone decides.
    #[default]
    Unsaid,
    Allow,
    /// With the reason.
    Ask(String),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Outcome {
    /// With the reason.
    pub blocked: Option<String>,
    /// `continue: false`, which ends the turn. It also counts as blocking.
    pub halted: bool,
    pub permission: Permission,
    pub updated_input: Option<Value>,
    /// For the model.
    pub context: Vec<String>,
    /// For the user.
    pub messages: Vec<String>,
}

impl Outcome {
    /// Takes in one hook's result. The error tells how it failed, which blocks nothing.
    pub(super) fn add(&mut self, event: HookEvent, Ran { code, stdout, stderr }: &Ran) -> Result<(), String> {
        let said = crate::encoding::tail(stderr, SHOWN_ERROR_BYTES);
        match *code {
            Some(0) if stdout.starts_with('{') => {
                let json =
                    serde_json::from_str(stdout).map_err(|error| format!("printed bad JSON: {error}"))?;
                self.add_json(event, &json);
            }
            Some(0) if stdout.is_empty() => {}
            Some(0) if matches!(event, HookEvent::SessionStart | HookEvent::UserPromptSubmit) => {
                self.context.push(stdout.clone());
            }
            Some(0) => self.messages.push(stdout.clone()),
            Some(BLOCKING_EXIT) => self.blocked = Some(reason(Some(stderr))),
            Some(code) => return Err(format!("exited with {code}. {said}").trim_end().into()),
            None => return Err("was killed by a signal".into()),
        }
        Ok(())
    }

    fn add_json(&mut self, event: HookEvent, json: &Value) {
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let specific = &json["hookSpecificOutput"];
        self.context.extend(text(&specific["additionalContext"]));
        self.messages.extend(text(&json["systemMessage"]));
        if event == HookEvent::PreToolUse && specific["updatedInput"].is_object() {
            self.updated_input = Some(specific["updatedInput"].clone());
            // What an earlier hook allowed is not what would run now.
            if self.permission == Permission::Allow {
                self.permission = Permission::Unsaid;
            }
        }
        let why = reason(specific["permissionDecisionReason"].as_str().or(json["reason"].as_str()));
        let says = |word: &str| specific["permissionDecision"] == word || json["decision"] == word;
        if json["continue"] == false {
            self.halted = true;
            self.blocked = text(&json["stopReason"]).or(Some(why));
        } else if says("deny") || says("block") {
            self.blocked = Some(why);
        } else if says("ask") {
            self.permission = Permission::Ask(why);
        } else if specific["permissionDecision"] == "allow" && self.permission == Permission::Unsaid {
            self.permission = Permission::Allow;
        }
    }
}

fn reason(given: Option<&str>) -> String {
    given.filter(|text| !text.is_empty()).unwrap_or("it gave no reason").to_owned()
}
