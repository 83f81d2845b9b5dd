//! The `agent` tool: a task done in a conversation of its own.

use std::path::Path;
use std::sync::Arc;

use inboard_permissions::{Action, Origin, Rule, Verdict, split_rules};
use inboard_protocol::{ApprovalMode, ToolKind, ToolSpec, TurnError, TurnResult};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::library::{Fault, one_line, one_word};
use crate::session::{Limits, Link, SessionOptions, delegate};
use crate::settings::Strings;
use crate::tools::{PreparedCall, RunContext, Tool, ToolError, ToolOutput, object_spec, parse_arguments};
use crate::{mcp, text_file};

pub(crate) const TOOL: &str = "agent";
const GENERAL: &str = "general-purpose";
/// These belong to the conversation with the user.
const PARENTS_TOOLS: [&str; 3] = [TOOL, "ask_user_question", "exit_plan_mode"];
const DEFAULT_MAX_REQUESTS: u32 = 200;

const BRIEF: &str = "You are a sub-agent, given one task by another agent. You cannot ask questions or start \
    agents. Your last reply is all that it gets, so put every finding there, with paths.";
const EXPLORE: &str = "Only search and read. Whatever would change anything is refused.";

/// A kind of sub-agent.
#[derive(Clone, Default)]
pub(crate) struct Role {
    pub name: String,
    pub description: String,
    /// False for those that the tool's own description covers.
    pub from_file: bool,
    prompt: String,
    /// `None` is all of the parent's.
    tools: Option<Vec<Rule>>,
    disallowed: Vec<Rule>,
    mode: Option<ApprovalMode>,
    max_requests: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
    tools: Option<Strings>,
    disallowed_tools: Option<Strings>,
    approval_mode: Option<String>,
    max_turns: Option<u32>,
}

impl Role {
    pub fn built_in() -> [Self; 2] {
        let role = |name: &str, description: &str| Self {
            name: name.into(),
            description: description.into(),
            ..Self::default()
        };
        let explorer = role("Explore", "Searches and reads, and changes nothing");
        [
            role(GENERAL, "Does any task"),
            Self { prompt: EXPLORE.into(), mode: Some(ApprovalMode::Plan), ..explorer },
        ]
    }

    pub fn parse(file_name: String, path: &Path, text: &str) -> Result<Self, Fault> {
        let (front, body) = text_file::front_matter::<FrontMatter>(text)?;
        let rules = |lists: Strings| -> Result<Vec<Rule>, _> {
            let rule = |name| Rule::parse(Verdict::Allow, name, Origin::File(path.to_owned()));
            lists.into_vec().iter().flat_map(|list| split_rules(list)).map(rule).collect()
        };
        Ok(Self {
            name: one_word(&front.name.unwrap_or(file_name)),
            description: one_line(&front.description.ok_or("its front matter needs a description")?),
            from_file: true,
            prompt: body.trim().to_owned(),
            tools: front.tools.map(rules).transpose()?.filter(|rules| !rules.is_empty()),
            disallowed: front.disallowed_tools.map(rules).transpose()?.unwrap_or_default(),
            // `bubble` sends questions to the parent's user, which is what always happens here.
            mode: front.approval_mode.filter(|mode| mode != "bubble").map(|mode| mode.parse()).transpose()?,
            max_requests: front.max_turns,
        })
    }

    /// The entries of `tools` that give nothing.
    pub fn partial_tools(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().flatten().filter(|rule| !is_name(rule)).map(Rule::text)
    }

    /// With no lists of its own, it is shown exactly its parent's tools, and so shares the cached prompt.
    pub fn declares(&self, tool: &str) -> bool {
        let reaches = |rule: &Rule| mcp::BRIDGE.contains(&tool) && rule.text().starts_with(mcp::PREFIX);
        let listed = |rules: &Vec<Rule>| {
            rules.iter().any(|rule| is_name(rule) && (rule.covers(tool) || reaches(rule)))
        };
        self.tools.as_ref().is_none_or(listed) && !self.disallowed.iter().any(|rule| rule.covers(tool))
    }

    pub fn permits(&self, tool: &str) -> bool {
        self.declares(tool) && !PARENTS_TOOLS.contains(&tool)
    }
}

/// A tool is given whole or not at all, and `Bash(git status)` must not give the whole shell.
fn is_name(rule: &Rule) -> bool {
    !rule.text().trim_end_matches("(*)").contains('(')
}

/// What makes a session a sub-agent.
#[derive(Clone)]
pub(crate) struct Delegation {
    pub role: Role,
    pub parent: Arc<Link>,
    /// Of the call that started it.
    pub call_id: String,
}

pub(crate) struct AgentTool {
    pub link: Arc<Link>,
    pub options: SessionOptions,
}

impl Tool for AgentTool {
    fn spec(&self) -> ToolSpec {
        object_spec(
            TOOL,
            "Give a large, separate task to a sub-agent, which sees only the prompt. Several run at once.",
            json!({
                "description": {"type": "string"},
                "prompt": {"type": "string"},
                "subagent_type": {"type": "string", "description": "Explore (read-only) or general-purpose"},
            }),
            &["description", "prompt"],
        )
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            #[serde(default)]
            description: String,
            prompt: String,
            subagent_type: Option<String>,
        }
        let Arguments { description, prompt, subagent_type } = parse_arguments(arguments)?;
        if prompt.trim().is_empty() {
            return Err(ToolError::Arguments("prompt: it is empty".into()));
        }
        let (roles, wanted) = (&self.options.library.roles, subagent_type.as_deref().unwrap_or(GENERAL));
        let Some(role) = roles.values().find(|role| role.name.eq_ignore_ascii_case(wanted)).cloned() else {
            let names = roles.keys().cloned().collect::<Vec<_>>().join(", ");
            return Err(ToolError::Arguments(format!("subagent_type: {wanted} is not one of {names}")));
        };
        let action = Action::Internal { subject: Some(role.name.clone()) };
        let title = format!("{}: {}", role.name, one_line(&description));
        let (link, options) = (self.link.clone(), self.options.clone());
        Ok(PreparedCall::new(ToolKind::Other, action, title, |context| async move {
            match run(link, options, role, prompt, &context).await {
                Ok(TurnResult { outcome: Ok(answer), denials, .. }) => {
                    let refusals = denials.iter().map(|denial| format!("\n\n{}", denial.reason));
                    ToolOutput::text(answer + &refusals.take(3).collect::<String>())
                }
                Ok(TurnResult { outcome: Err(error), .. }) | Err(error) => match error {
                    TurnError::Cancelled => ToolError::Cancelled.into(),
                    TurnError::RequestLimit(limit) => ToolOutput::error(format!(
                        "The sub-agent had no answer after its {limit} turns (maxTurns)."
                    )),
                    error => ToolOutput::error(format!("The sub-agent failed: {error}")),
                },
            }
        }))
    }
}

async fn run(
    parent: Arc<Link>,
    mut options: SessionOptions,
    role: Role,
    prompt: String,
    context: &RunContext,
) -> Result<TurnResult, TurnError> {
    let (model, _) =
        context.cancel.run_until_cancelled(parent.model()).await.ok_or(TurnError::Cancelled)??;
    options.model = Arc::new(move |_| Ok(model.clone()));
    options.gate = Arc::new(options.gate.narrowed(role.mode.unwrap_or(ApprovalMode::Yolo)));
    options.mode_chosen = true;
    options.effort = parent.status().info.effort;
    options.source.clone_from(&role.name);
    options.output_schema = None;
    options.limits =
        Limits { requests: role.max_requests.or(Some(DEFAULT_MAX_REQUESTS)), ..Limits::default() };
    // After the fixed prompt and not in its place, which would cost the cache.
    let additions = [options.append_system_prompt.as_deref().unwrap_or_default(), BRIEF, &role.prompt];
    options.append_system_prompt = Some(additions.join("\n\n").trim().to_owned());
    options.delegation = Some(Delegation { role, parent: parent.clone(), call_id: context.call_id.clone() });
    delegate(&parent, context, options, prompt).await
}
