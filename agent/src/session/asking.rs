//! The tools that need someone to answer.

use std::sync::Arc;

use inboard_permissions::Action;
use inboard_protocol::{Answer, ApprovalMode, CallView, Question, RequestKind, ToolCall, ToolKind, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Link;
use crate::tools::{PreparedCall, Tool, ToolError, ToolOutput, object_spec, parse_arguments};

pub(crate) fn refusal(what: &str, comment: &str) -> String {
    match comment.trim() {
        "" => format!("The user refused this {what}. Do not try it another way."),
        comment => format!("The user refused this {what}, saying: {comment}"),
    }
}

/// A call that puts a request to the user and makes its result from the answer.
fn asking(
    link: &Arc<Link>,
    spec: ToolSpec,
    arguments: Value,
    title: String,
    kind: RequestKind,
    answered: impl FnOnce(&Link, Answer) -> ToolOutput + Send + Sync + 'static,
) -> PreparedCall {
    let link = link.clone();
    PreparedCall::new(
        ToolKind::Other,
        Action::Internal { subject: None },
        title.clone(),
        |context| async move {
            let call = ToolCall { id: context.call_id, name: spec.name, arguments };
            let answer =
                link.ask(CallView { call, kind: ToolKind::Other, title }, kind, &context.cancel).await;
            answered(&link, answer)
        },
    )
}

pub(super) struct AskUserQuestion(pub Arc<Link>);

impl Tool for AskUserQuestion {
    fn spec(&self) -> ToolSpec {
        let object =
            |properties: Value, required: &[&str]| object_spec("", "", properties, required).parameters;
        let option =
            object(json!({"label": {"type": "string"}, "description": {"type": "string"}}), &["label"]);
        let question = json!({
            "question": {"type": "string"},
            "header": {"type": "string", "description": "One or two words"},
            "options": {"type": "array", "items": option},
            "multiSelect": {"type": "boolean"},
        });
        object_spec(
            "ask_user_question",
            "Ask the user to choose, only when a wrong guess would be costly.",
            json!({"questions": {"type": "array", "items": object(question, &["question", "header", "options"])}}),
            &["questions"],
        )
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            questions: Vec<Question>,
        }
        let Arguments { questions } = parse_arguments(arguments.clone())?;
        let first = questions.first().ok_or_else(|| ToolError::Arguments("questions: it is empty".into()))?;
        let (title, kind) = (first.question.clone(), RequestKind::Questions(questions.clone()));
        Ok(asking(&self.0, self.spec(), arguments, title, kind, move |_, answer| match answer {
            Answer::Replies(replies) => {
                let pairs =
                    questions.iter().zip(replies).map(|(asked, reply)| format!("{} {reply}", asked.question));
                ToolOutput::text(format!("The user answered:\n{}", pairs.collect::<Vec<_>>().join("\n")))
            }
            Answer::Refuse { comment } => ToolOutput::error(refusal("question", &comment)),
            _ => ToolOutput::text("The user gave no answer. Use your own judgement."),
        }))
    }
}

pub(super) struct ExitPlanMode(pub Arc<Link>);

impl Tool for ExitPlanMode {
    fn spec(&self) -> ToolSpec {
        let description = "In plan mode only: show your finished plan, in Markdown, for the user's approval.";
        object_spec("exit_plan_mode", description, json!({"plan": {"type": "string"}}), &["plan"])
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            plan: String,
        }
        let Arguments { plan } = parse_arguments(arguments.clone())?;
        if self.0.mode() != ApprovalMode::Plan {
            return Err(ToolError::Arguments("plan mode is off, so go ahead with the work".into()));
        }
        Ok(asking(&self.0, self.spec(), arguments, "Plan".into(), RequestKind::Plan(plan), |link, answer| {
            let mode = match answer {
                Answer::Refuse { comment } => return ToolOutput::error(refusal("plan", &comment)),
                Answer::AllowInMode(mode) => mode,
                _ => link.state().mode_before_plan,
            };
            link.set_mode(mode);
            ToolOutput::text("The user approved the plan. Carry it out.")
        }))
    }
}
