//! A model that the test speaks for, and a server around it.

use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use inboard_protocol::*;
use inboard_server::http::{ApiConfig, Server};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub type Events = Vec<Result<ChatEvent, ChatError>>;

/// Every request gets the events of `opening`. If they end unfinished, the test may send more.
pub struct Scripted {
    opening: Events,
    calls: UnboundedSender<Call>,
}

pub struct Call {
    pub request: ChatRequest,
    pub reply: tokio::sync::mpsc::UnboundedSender<ChatEvent>,
}

impl Call {
    pub fn conversation(self) -> Conversation {
        let Input::Chat(conversation) = self.request.input else { panic!("a raw prompt") };
        conversation
    }
}

pub fn scripted(opening: Events) -> (Arc<Scripted>, UnboundedReceiver<Call>) {
    let (calls, received) = mpsc::unbounded();
    (Arc::new(Scripted { opening, calls }), received)
}

pub fn info() -> ModelInfo {
    ModelInfo { name: "qwen".into(), device: "CPU".into(), context_tokens: 4096, small: true }
}

impl ChatModel for Scripted {
    fn info(&self) -> BoxFuture<'_, Result<ModelInfo, ChatError>> {
        Box::pin(async { Ok(info()) })
    }

    fn chat(&self, request: ChatRequest) -> ChatStream {
        let (reply, mut later) = tokio::sync::mpsc::unbounded_channel();
        self.calls.unbounded_send(Call { request, reply }).ok();
        let opening = stream::iter(self.opening.clone());
        if matches!(self.opening.last(), Some(Err(_) | Ok(ChatEvent::Finished(_)))) {
            return opening.boxed();
        }
        opening.chain(stream::poll_fn(move |context| later.poll_recv(context)).map(Ok)).boxed()
    }

    fn tokenize(&self, input: Input) -> BoxFuture<'_, Result<Vec<u32>, ChatError>> {
        let tokens = match input {
            Input::Text(text) => text.bytes().map(u32::from).collect(),
            Input::Chat(conversation) => vec![7; conversation.messages.len() + conversation.tools.len()],
            Input::Tokens(tokens) => tokens,
        };
        Box::pin(async { Ok(tokens) })
    }

    fn status(&self) -> BoxFuture<'_, Option<EngineStatus>> {
        Box::pin(async { Some(EngineStatus { usage: USAGE, pages_total: 64, ..EngineStatus::default() }) })
    }
}

pub const USAGE: Usage = Usage {
    prompt_tokens: 30,
    cached_tokens: 20,
    completion_tokens: 9,
    reasoning_tokens: 2,
    drafted_tokens: 4,
    accepted_drafts: 3,
};

pub fn finished(reason: FinishReason) -> ChatEvent {
    let timings = Timings { queue_ms: 0.0, prefill_ms: 5.0, decode_ms: 8.0 };
    ChatEvent::Finished(Finish { reason, usage: USAGE, timings, tokens: None })
}

pub fn text(text: &str) -> ChatEvent {
    ChatEvent::Text(text.into())
}

pub fn tool_call(id: &str, name: &str) -> ToolCall {
    ToolCall { id: id.into(), name: name.into(), arguments: json!({"path": "a.txt"}) }
}

pub fn accepted(events: impl IntoIterator<Item = ChatEvent>) -> Events {
    [ChatEvent::Accepted].into_iter().chain(events).map(Ok).collect()
}

/// Thinking, text and two calls.
pub fn full_reply() -> Events {
    accepted([
        ChatEvent::Prefill { done: 20, cached: 20, total: 30 },
        ChatEvent::Reasoning("Let me".into()),
        ChatEvent::Reasoning(" look.".into()),
        text("Reading"),
        text(" it.\n"),
        ChatEvent::ToolCallStarted { name: "read".into() },
        ChatEvent::ToolCall(tool_call("c1", "read")),
        ChatEvent::ToolCallStarted { name: "fs__stat".into() },
        ChatEvent::ToolCall(tool_call("c2", "fs__stat")),
        finished(FinishReason::ToolCalls),
    ])
}

pub struct Api {
    pub root: String,
    pub client: reqwest::Client,
    pub calls: UnboundedReceiver<Call>,
    pub shutdown: CancellationToken,
    pub serving: JoinHandle<std::io::Result<()>>,
}

impl Api {
    pub async fn new(opening: Events) -> Self {
        // On a loaded machine a keep-alive would otherwise turn up among the frames.
        Self::with(opening, ApiConfig { keep_alive: Duration::from_secs(3600), ..ApiConfig::default() }).await
    }

    pub async fn with(opening: Events, config: ApiConfig) -> Self {
        let (model, calls) = scripted(opening);
        let server = Server::bind("127.0.0.1", 0, config).await.unwrap();
        let root = server.url().trim_end_matches("/v1").to_owned();
        let shutdown = CancellationToken::new();
        let serving = tokio::spawn(server.serve(model, shutdown.clone()));
        let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
        Self { root, client, calls, shutdown, serving }
    }

    pub fn get(&self, path: &str) -> reqwest::RequestBuilder {
        self.client.get(format!("{}{path}", self.root))
    }

    pub fn post(&self, path: &str, body: &Value) -> reqwest::RequestBuilder {
        self.client.post(format!("{}{path}", self.root)).json(body)
    }

    pub async fn json(&self, path: &str, body: &Value) -> Value {
        let (status, answer) = answer(self.post(path, body)).await;
        assert_eq!(status, 200, "{answer}");
        answer
    }

    /// The data of each event. Where an event has a name, it must be its data's type.
    pub async fn stream(&self, path: &str, body: &Value) -> Vec<Value> {
        let response = self.post(path, &with(body, json!({"stream": true}))).send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let text = response.text().await.unwrap();
        let frames = text.split("\n\n").filter_map(|frame| {
            let field = |name| frame.lines().find_map(|line| line.strip_prefix(name));
            let data = field("data: ")?;
            let data: Value = serde_json::from_str(data).unwrap_or_else(|_| data.into());
            assert_eq!(field("event: "), data["type"].as_str());
            Some(data)
        });
        frames.collect()
    }

    pub async fn call(&mut self) -> Call {
        self.calls.next().await.unwrap()
    }

    /// Each of `cases`, laid over `body`, must get a 400 that holds its words.
    pub async fn assert_refused(&self, path: &str, body: &Value, cases: &[(Value, &str)]) {
        for (change, words) in cases {
            let (status, answer) = answer(self.post(path, &with(body, change.clone()))).await;
            assert_eq!(
                (status, answer["error"]["type"].as_str()),
                (400, Some("invalid_request_error")),
                "{change}"
            );
            assert!(answer["error"]["message"].as_str().unwrap().contains(words), "{change}: {answer}");
        }
    }
}

pub async fn answer(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

pub fn with(body: &Value, change: Value) -> Value {
    let (mut body, Value::Object(change)) = (body.clone(), change) else { panic!("not an object") };
    body.as_object_mut().unwrap().extend(change);
    body
}

pub const CHAT: &str = "/v1/chat/completions";

pub fn hello() -> Value {
    json!({"model": "any", "messages": [{"role": "user", "content": "Hello"}]})
}

pub fn kinds(frames: &[Value]) -> Vec<&str> {
    frames.iter().map(|frame| frame["type"].as_str().unwrap().trim_start_matches("response.")).collect()
}

/// The conversation in which `full_reply` was answered, as each API's test replays it.
pub fn replayed() -> Vec<Message> {
    let reply = AssistantMessage {
        reasoning: "Let me look.".into(),
        content: "Reading it.\n".into(),
        tool_calls: vec![tool_call("c1", "read"), tool_call("c2", "fs__stat")],
        tokens: None,
    };
    let result = Message::Tool { call_id: "c1".into(), content: "alpha".into() };
    vec![Message::system("Be brief."), Message::user("Hello"), Message::Assistant(reply), result]
}
