//! Tools for a model whose template knows none, in the form that SmolLM2 was trained on.

use serde_json::{Value, json};

use super::python::dumps;
use crate::text::{CALL_CLOSE, CALL_OPEN};

/// The spaces before the line ends were there in training.
const TASK: &str = "You are an expert in composing functions. You are given a question and a set of possible \
    functions. \nBased on the question, you will need to make one or more function/tool calls to achieve the \
    purpose. \n";
const MAX_QUESTION_BYTES: usize = 400;

/// Comes before the conversation's own system text. The model card's sentences that forbid prose are left out.
pub fn instructions(tools: &[Value]) -> String {
    let tools = dumps(&tools).unwrap_or_default();
    format!(
        r#"{TASK}
You have access to the following tools:
<tools>{tools}</tools>

The example format is as follows. Please make sure the parameter type is correct.
<tool_call>[
{{"name": "func_name1", "arguments": {{"argument1": "value1", "argument2": "value2"}}}},
... (more tool calls as required)
]</tool_call>"#
    )
}

/// A reply's text followed by its calls, each given as a name and arguments.
pub fn reply(content: &str, calls: impl Iterator<Item = (String, Value)>) -> String {
    let calls: Vec<_> =
        calls.map(|(name, arguments)| json!({"name": name, "arguments": arguments})).collect();
    let separator = if content.is_empty() { "" } else { "\n" };
    format!("{content}{separator}{CALL_OPEN}{}{CALL_CLOSE}", dumps(&calls).unwrap_or_default())
}

/// The user's turn that carries the results of one reply's calls. SmolLM2 never saw one in training.
/// Unless the question is asked again after the output, it tends to report the wrong figure.
pub fn results(outputs: &[String], question: &str) -> String {
    let outputs: String =
        outputs.iter().map(|output| format!("Output:\n```\n{}\n```\n\n", output.trim_end())).collect();
    let request = "The tool has run. Find the answer in the output above, and say what it refers to.";
    format!("{outputs}Question: {question}\n{request}")
}

/// As much of a user's message as is repeated after each result. After piped input, the question is at its end.
pub fn question(message: &str) -> &str {
    message[message.ceil_char_boundary(message.len().saturating_sub(MAX_QUESTION_BYTES))..].trim()
}
