//! What is said over the socket.

use std::io;

use futures::{SinkExt, StreamExt};
use inboard_protocol::{ChatError, ChatEvent, ChatRequest, EngineStatus, Input, ModelInfo};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LinesCodec};

/// Raised whenever a request or an event changes its JSON. Greetings, `Stop` and `Yield` must stay
/// readable by every release, so that any binary can retire any resident.
pub const FORMAT: u32 = 1;
const MAX_FRAME_BYTES: usize = 128 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Greeting {
    pub format: u32,
    /// Tells this resident from any that later takes its place.
    pub instance: String,
    pub pid: u32,
    pub build: Build,
    pub wish: Wish,
    /// `None` while the model loads.
    pub model: Option<ModelInfo>,
    pub sessions: Vec<Session>,
    pub uptime_seconds: u64,
    /// `None` means that it never leaves for being idle.
    pub idle_limit_seconds: Option<u64>,
}

impl Greeting {
    pub fn apis(&self) -> impl Iterator<Item = &Api> {
        self.sessions.iter().filter_map(|session| session.api.as_ref())
    }

    /// That of `inboard serve`.
    pub fn server(&self) -> Option<&Api> {
        self.apis().find(|api| !api.beside_run)
    }

    /// The sessions that a stop waits for.
    pub fn runs(&self) -> Vec<&Session> {
        self.sessions.iter().filter(|session| !session.is_server()).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Build {
    pub version: String,
    /// The executable's modification time, in seconds.
    pub modified: i64,
}

/// What the user asked to have loaded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wish {
    pub model: Option<String>,
    pub device: Option<String>,
    pub context: Option<u32>,
    /// Flags that change how the model is run, each with its value.
    pub tuning: Vec<String>,
}

/// A run, or a server, that relies on the model.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    pub pid: u32,
    pub api: Option<Api>,
}

impl Session {
    pub fn is_server(&self) -> bool {
        self.api.as_ref().is_some_and(|api| !api.beside_run)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Api {
    pub url: String,
    pub model_names: Vec<String>,
    /// A terminal session serves it, and goes on when it is closed.
    pub beside_run: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Borrow(Session),
    Chat(Box<ChatRequest>),
    Tokenize(Input),
    Status,
    /// Leave now, unless a session relies on you.
    Yield,
    /// Close the API, and leave when the last session has ended.
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Ready(ModelInfo),
    Event(ChatEvent),
    Tokens(Vec<u32>),
    Status(Option<EngineStatus>),
    Error(ChatError),
    Busy,
    Stopping,
}

pub struct Link(Framed<UnixStream, LinesCodec>);

impl Link {
    /// Refuses a peer that is another user, whatever the modes of the files say.
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        if stream.peer_cred()?.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the other end is another user"));
        }
        Ok(Self(Framed::new(stream, LinesCodec::new_with_max_length(MAX_FRAME_BYTES))))
    }

    pub async fn send(&mut self, frame: &impl Serialize) -> io::Result<()> {
        self.0.send(serde_json::to_string(frame)?).await.map_err(io::Error::other)
    }

    /// `None` when the other end has gone.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<serde_json::Result<T>> {
        Some(serde_json::from_str(&self.0.next().await?.ok()?))
    }

    pub fn peer_process_id(&self) -> Option<i32> {
        self.0.get_ref().peer_cred().ok()?.pid()
    }

    pub async fn closed(&mut self) {
        while let Some(Ok(_)) = self.0.next().await {}
    }

    /// Leaves the connection open until this process is gone, and its memory with it.
    pub fn keep_until_exit(self) {
        std::mem::forget(self.0.into_inner().into_std());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_release_can_still_be_greeted_and_retired() {
        let greeting = r#"{"format":1,"pid":7,"build":{"version":"0.1.0","modified":5},"sessions":[{"pid":8}],
            "model":{"name":"q","device":"CPU","context_tokens":9,"small":false},"from_a_later_release":1}"#;
        let greeting: Greeting = serde_json::from_str(greeting).unwrap();
        assert_eq!((greeting.pid, greeting.sessions[0].pid, greeting.build.modified), (7, 8, 5));
        let said = serde_json::to_string(&(Ask::Yield, Ask::Stop, Answer::Busy, Answer::Stopping)).unwrap();
        assert_eq!(said, r#"["yield","stop","busy","stopping"]"#);
    }
}
