//! Replies, with a script in place of the engine.

mod constraints;
mod engine;
mod replies;
mod trained;

use inboard_models::text::CallSyntax;
use inboard_models::{ChatAssets, ChatFormat};
use inboard_protocol::{
    AssistantMessage, ChatError, ChatEvent, ChatRequest, Conversation, Finish, Input, Message, ToolSpec,
};
use serde_json::{Value, json};

use super::plan::{Plan, Planner};
use crate::{Outcome, Steer};

const SYNTAXES: [CallSyntax; 3] = [CallSyntax::Xml, CallSyntax::Hermes, CallSyntax::JsonList];
const END: &str = "<|im_end|>";

struct Driver {
    planner: Planner,
    format: ChatFormat,
}

#[derive(Debug)]
struct Run {
    prompt: Vec<u32>,
    message: AssistantMessage,
    events: Vec<ChatEvent>,
    finish: Finish,
    /// Every token that was accepted, as text.
    written: String,
    sampled: usize,
    refused: usize,
}

impl Driver {
    fn new(syntax: CallSyntax) -> Self {
        Self::with_assets(&ChatAssets::miniature(syntax))
    }

    fn with_assets(assets: &ChatAssets) -> Self {
        let format = || ChatFormat::new(assets).unwrap();
        Self { planner: Planner::new(format().into(), Default::default(), 4096), format: format() }
    }

    /// The model writes `script`. Once it is refused or overruled, it takes whatever is allowed.
    fn script(&self, request: &ChatRequest, script: &str) -> Run {
        let tokenizer = self.format.tokenizer();
        self.drive(request, 0, |written| {
            let rest = script.as_bytes().strip_prefix(written)?;
            let next_byte = rest.first().map(|&byte| u32::from(byte));
            str::from_utf8(rest).map_or(next_byte, |rest| tokenizer.encode(rest).unwrap().first().copied())
        })
    }

    /// Follows the engine's side of the [`Steer`] contract. `wish` sees the bytes so far; without one, the model is random.
    fn drive(&self, request: &ChatRequest, seed: u64, mut wish: impl FnMut(&[u8]) -> Option<u32>) -> Run {
        let Plan { job, events, .. } = self.planner.plan(request).unwrap();
        let (tokenizer, mut steer) = (self.format.tokenizer(), job.steer);
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut written, mut forced, mut sampled, mut refused) = (Vec::new(), Vec::new().into_iter(), 0, 0);
        let ended = (0..job.max_tokens).any(|_| {
            if forced.len() == 0 {
                forced = steer.forced().into_iter();
            }
            let token = forced.next().unwrap_or_else(|| {
                sampled += 1;
                let token =
                    wish(&written).unwrap_or_else(|| random.u32(..tokenizer.vocabulary_size() as u32 + 3));
                if steer.allows(token) {
                    return token;
                }
                refused += 1;
                let token = draw(&steer.mask(), &mut random);
                assert!(steer.allows(token), "the mask offers {token}, which is refused");
                token
            });
            written.extend(tokenizer.bytes(token));
            steer.accept(token, None).is_break()
        });
        finish(steer, !ended);

        let mut events: Vec<_> = futures::executor::block_on_stream(events).map(Result::unwrap).collect();
        let (message, finish) = gather(&mut events);
        let written = String::from_utf8_lossy(&written).into_owned();
        Run { prompt: job.prompt, message, events, finish, written, sampled, refused }
    }

    /// The field that the request is refused for.
    fn refusal(&self, request: &ChatRequest) -> String {
        match self.planner.plan(request).err() {
            Some(ChatError::InvalidRequest { parameter: Some(parameter), .. }) => parameter,
            other => panic!("expected a refusal, got {other:?}"),
        }
    }
}

/// Takes `Finished` off the end.
fn gather(events: &mut Vec<ChatEvent>) -> (AssistantMessage, Finish) {
    let Some(ChatEvent::Finished(finish)) = events.pop() else { panic!("the last event is not Finished") };
    let mut message = AssistantMessage::default();
    for event in events {
        match event {
            ChatEvent::Reasoning(text) => message.reasoning += text,
            ChatEvent::Text(text) => message.content += text,
            ChatEvent::ToolCall(call) => message.tool_calls.push(call.clone()),
            _ => {}
        }
    }
    (message, finish)
}

fn finish(steer: Box<dyn Steer>, out_of_tokens: bool) {
    steer.finish(Ok(Outcome { out_of_tokens, usage: Default::default(), timings: Default::default() }));
}

fn draw(mask: &[u32], random: &mut fastrand::Rng) -> u32 {
    let allowed: Vec<_> =
        (0..mask.len() as u32 * 32).filter(|id| mask[*id as usize / 32] >> (id % 32) & 1 == 1).collect();
    random.choice(allowed).expect("something is allowed")
}

fn tool(name: &str, parameters: Value) -> ToolSpec {
    ToolSpec { name: name.into(), description: String::new(), parameters }
}

fn shell() -> ToolSpec {
    let properties =
        json!({"timeout": {"type": "integer"}, "command": {"type": "string"}, "quiet": {"type": "boolean"}});
    tool("shell", json!({"type": "object", "properties": properties, "required": ["command"]}))
}

/// Has only a few ways to be called, so that a random model finishes.
fn switch() -> ToolSpec {
    let properties =
        json!({"on": {"type": "boolean"}, "room": {"enum": ["hall", "hall 2"]}, "level": {"enum": [1, 2]}});
    tool("switch", json!({"properties": properties, "required": ["room", "on"]}))
}

/// A question with thinking off.
fn ask(tools: Vec<ToolSpec>) -> ChatRequest {
    let mut conversation = Conversation { messages: vec![Message::user("Hi")], tools, ..Default::default() };
    conversation.thinking.enabled = Some(false);
    ChatRequest { input: Input::Chat(conversation), max_tokens: Some(600), ..Default::default() }
}

fn thinking(mut request: ChatRequest) -> ChatRequest {
    conversation(&mut request).thinking.enabled = Some(true);
    request
}

fn conversation(request: &mut ChatRequest) -> &mut Conversation {
    let Input::Chat(conversation) = &mut request.input else { panic!("the request is raw") };
    conversation
}

/// A call as a well-trained model writes it.
fn call(syntax: CallSyntax, name: &str, arguments: &Value) -> String {
    let fields = arguments.as_object().unwrap().iter();
    let spaced = |value: &Value| value.to_string().replace("\":", "\": ").replace(",\"", ", \"");
    let object = spaced(&json!({"name": name, "arguments": arguments}));
    match syntax {
        CallSyntax::Xml => {
            let text = |value: &Value| value.as_str().map_or_else(|| spaced(value), str::to_owned);
            let parameters: String = fields
                .map(|(key, value)| format!("<parameter={key}>\n{}\n</parameter>\n", text(value)))
                .collect();
            format!("<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>")
        }
        CallSyntax::Hermes => format!("<tool_call>\n{object}\n</tool_call>"),
        CallSyntax::JsonList => format!("<tool_call>[{object}]</tool_call>"),
    }
}
