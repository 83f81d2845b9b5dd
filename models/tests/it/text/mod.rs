//! The tokenizer, prompts and the reply parser.

mod goldens;
mod growth;
mod prompts;
mod replies;

use std::process::Command;
use std::sync::LazyLock;

use inboard_models::text::{CallSyntax, Prompt, ReplyMemory};
use inboard_models::{ChatAssets, ChatFormat};
use inboard_protocol::{AssistantMessage, Conversation, Message, ToolCall, ToolSpec};
use serde_json::{Value, json};

use crate::oracle;

const SYNTAXES: [CallSyntax; 3] = [CallSyntax::Xml, CallSyntax::Hermes, CallSyntax::JsonList];
const REAL_TEMPLATES: [&str; 6] =
    ["qwen3.5", "qwen3.5-small", "qwen3.6", "qwen3.6-2026-11", "qwen3.8", "qwen3.8-2026-11"];

/// Qwen3.8's template with the real vocabulary.
static QWEN: LazyLock<ChatFormat> = LazyLock::new(|| {
    ChatFormat::new(&ChatAssets { tokenizer_json: real_tokenizer(), ..real_assets("qwen3.8") }).unwrap()
});

fn real_tokenizer() -> Vec<u8> {
    let packed = oracle().join("real/tokenizer.json.xz");
    Command::new("xz").arg("-dc").arg(packed).output().expect("xz runs").stdout
}

fn read_shared(path: &str) -> String {
    std::fs::read_to_string(oracle().join("../..").join(path)).unwrap()
}

fn rows(path: &str) -> Vec<Value> {
    read_shared(path).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A real template with the oracle's cut-down vocabulary.
fn real_assets(template: &str) -> ChatAssets {
    ChatAssets {
        tokenizer_json: read_shared("model/oracle/tiny-dense/tokenizer.json").into_bytes(),
        template: Some(read_shared(&format!("model/oracle/real/templates/{template}.jinja"))),
        ..ChatAssets::default()
    }
}

fn miniature(syntax: CallSyntax) -> ChatFormat {
    ChatFormat::new(&ChatAssets::miniature(syntax)).unwrap()
}

fn prompt(format: &ChatFormat, conversation: &Conversation) -> Prompt {
    format.prompt(conversation, &ReplyMemory::default(), usize::MAX).unwrap()
}

fn prompt_text(format: &ChatFormat, conversation: &Conversation) -> String {
    format.tokenizer().decode(&prompt(format, conversation).tokens)
}

fn conversation(messages: Vec<Message>) -> Conversation {
    Conversation { messages, ..Conversation::default() }
}

fn shell_tool() -> ToolSpec {
    let properties = json!({"command": {"type": "string"}, "timeout": {"type": "number"}});
    ToolSpec {
        name: "shell".into(),
        description: "Runs.".into(),
        parameters: json!({"properties": properties}),
    }
}

fn calling(arguments: Value) -> AssistantMessage {
    let call = ToolCall { id: "call_1".into(), name: "shell".into(), arguments };
    AssistantMessage { tool_calls: vec![call], ..AssistantMessage::default() }
}

fn result(content: &str) -> Message {
    Message::Tool { call_id: "call_1".into(), content: content.into() }
}

fn tools_of(row: &Value) -> Vec<ToolSpec> {
    let tools = row["tools"].as_array().into_iter().flatten();
    tools.map(|tool| serde_json::from_value(tool["function"].clone()).unwrap()).collect()
}
