//! The objects of the control protocol.

use inboard_protocol::{Answer, Request, RequestKind};
use serde_json::{Value, json};

pub fn success(request_id: &Value, response: Value) -> Value {
    json!({"type": "control_response", "response": {"subtype": "success", "request_id": request_id, "response": response}})
}

pub fn failure(request_id: &Value, error: &str) -> Value {
    json!({"type": "control_response", "response": {"subtype": "error", "request_id": request_id, "error": error}})
}

/// Questions and plans go out this way too, as calls of their tools.
pub fn can_use_tool(request: &Request) -> Value {
    let call = &request.call.call;
    let reason = match &request.kind {
        RequestKind::Approval(approval) => approval.reason.as_str(),
        RequestKind::Questions(_) => {
            "Put the replies in updatedInput.answers, or in a confirmation_response's answers"
        }
        RequestKind::Plan(_) => "Leave plan mode and carry out the plan",
    };
    let suggestion =
        |kind, label, description| json!({"type": kind, "label": label, "description": description});
    json!({
        "type": "control_request",
        "request_id": request.id,
        "request": {
            "subtype": "can_use_tool",
            "tool_name": call.name,
            "tool_use_id": call.id,
            "input": call.arguments,
            "permission_suggestions": [
                suggestion("allow", "Allow", reason),
                suggestion("deny", "Refuse", "The model is told, and carries on"),
            ],
            "blocked_path": null,
        },
    })
}

/// Reads `{behavior, updatedInput, message}`. Whatever is not plainly an approval refuses.
pub fn answer(request: &Request, response: &Value) -> Answer {
    let (allowed, input) = (response["behavior"] == "allow", &response["updatedInput"]);
    match &request.kind {
        RequestKind::Approval(_) if allowed && input.is_object() => Answer::AllowChanged(input.clone()),
        _ => decision(request, allowed, &response["message"], &input["answers"]),
    }
}

/// `answers` is a list, or an object keyed by each question's index or text.
pub fn decision(request: &Request, allowed: bool, message: &Value, answers: &Value) -> Answer {
    match &request.kind {
        _ if !allowed => Answer::Refuse { comment: message.as_str().unwrap_or_default().into() },
        RequestKind::Questions(questions) if !answers.is_null() => {
            let reply = |index: usize, question: &str| {
                let found = answers.get(index).or(answers.get(index.to_string())).or(answers.get(question));
                found.map_or_else(String::new, |reply| {
                    reply.as_str().map_or_else(|| reply.to_string(), str::to_owned)
                })
            };
            Answer::Replies(
                questions.iter().enumerate().map(|(index, asked)| reply(index, &asked.question)).collect(),
            )
        }
        _ => Answer::Allow,
    }
}
