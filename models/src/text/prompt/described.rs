//! Tools for a model whose template knows none, in the form that SmolLM2 was trained on.

use serde_json::{Value, json};

use super::python::dumps;
use crate::text::{CALL_CLOSE, CALL_OPEN};

/// Comes before the conversation's own system text.
pub fn instructions(tools: &[Value]) -> String {
    let tools = dumps(&tools).unwrap_or_default();
    format!(
        r#"You are an expert in composing functions. You are given a question and a set of possible functions. 
Based on the question, you will need to make one or more function/tool calls to achieve the purpose. 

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

/// The user's turn that carries the results of one reply's calls.
pub fn results(outputs: &[String]) -> String {
    let mut text: String = outputs
        .iter()
        .map(|output| format!("<tool_response>\n{}\n</tool_response>\n", output.trim_end()))
        .collect();
    text.push_str("Now answer my question in plain words, using this output.");
    text
}
