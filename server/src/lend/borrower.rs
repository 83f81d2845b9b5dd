//! The other runs' side of the socket.

use std::io;

use futures::{StreamExt, stream};
use inboard_protocol::{ChatError, ChatEvent, ChatRequest, ChatStream, EngineStatus, Input, ModelInfo};
use tokio_util::sync::CancellationToken;

use super::frames::{Answer, Ask, Greeting, Link, Session, Wish};
use super::socket::Socket;

/// The resident left or died before it gave any output, so the request can be sent again elsewhere.
#[derive(Debug, PartialEq, Eq)]
pub struct Gone;

/// A connection on which the resident has introduced itself, good for one ask.
pub struct Contact {
    pub greeting: Greeting,
    socket: Socket,
    link: Link,
}

impl Contact {
    pub(super) async fn greeted(socket: Socket, mut link: Link) -> io::Result<Option<Self>> {
        Ok(link.receive().await.transpose()?.map(|greeting| Self { greeting, socket, link }))
    }

    async fn ask(&mut self, ask: &Ask) -> Result<Answer, Gone> {
        self.link.send(ask).await.map_err(|_| Gone)?;
        self.answer().await
    }

    async fn answer(&mut self) -> Result<Answer, Gone> {
        let answer = self.link.receive().await.ok_or(Gone)?;
        // A resident that dies while it writes leaves half a line.
        match answer {
            Err(error) if error.is_eof() => Err(Gone),
            answer => Ok(answer.unwrap_or_else(|_| Answer::Error(misunderstanding()))),
        }
    }

    /// Waits until the model is loaded. The resident counts `session` until `ended` fires.
    pub async fn borrow(mut self, session: Session, ended: CancellationToken) -> Result<Borrowed, Gone> {
        let Some(Ok(Answer::Ready(info))) = ended.run_until_cancelled(self.ask(&Ask::Borrow(session))).await
        else {
            return Err(Gone);
        };
        let borrowed = Borrowed {
            info,
            wish: self.greeting.wish.clone(),
            stop_asked: CancellationToken::new(),
            socket: self.socket.clone(),
            instance: self.greeting.instance.clone(),
        };
        let stop_asked = borrowed.stop_asked.clone();
        tokio::spawn(ended.run_until_cancelled_owned(async move {
            while let Ok(Answer::Stopping) = self.answer().await {
                stop_asked.cancel();
            }
        }));
        Ok(borrowed)
    }

    /// The resident's id as this process sees it, which in a container differs from its own word.
    pub fn process_id(&self) -> Option<i32> {
        self.link.peer_process_id()
    }

    pub async fn status(mut self) -> Option<EngineStatus> {
        match self.ask(&Ask::Status).await {
            Ok(Answer::Status(status)) => status,
            _ => None,
        }
    }

    /// Asks the resident to make room. False if a session relies on it.
    pub async fn ask_to_yield(mut self) -> bool {
        !matches!(self.ask(&Ask::Yield).await, Ok(Answer::Busy))
    }

    /// Asks the resident to leave after its last session.
    pub async fn ask_to_stop(&mut self) {
        // Any outcome will do: a resident that is gone has stopped.
        self.ask(&Ask::Stop).await.ok();
    }

    /// After [`ask_to_stop`](Self::ask_to_stop), resolves when the resident's process has ended.
    pub async fn exited(mut self) {
        self.link.closed().await;
    }
}

/// The model of one particular resident.
#[derive(Clone)]
pub struct Borrowed {
    pub info: ModelInfo,
    pub wish: Wish,
    pub stop_asked: CancellationToken,
    socket: Socket,
    instance: String,
}

impl Borrowed {
    async fn contact(&self) -> Result<Contact, Gone> {
        let contact = self.socket.contact().await.ok().flatten();
        contact.filter(|contact| contact.greeting.instance == self.instance).ok_or(Gone)
    }

    /// If the resident dies midway, the stream ends with [`ChatError::Unavailable`].
    pub async fn chat(&self, request: ChatRequest) -> Result<ChatStream, Gone> {
        let mut contact = self.contact().await?;
        let first = contact.ask(&Ask::Chat(Box::new(request))).await?;
        let events = stream::unfold(Some((Some(first), contact)), async |state| {
            let (held, mut contact) = state?;
            let answer = match held {
                Some(answer) => Ok(answer),
                None => contact.answer().await,
            };
            let event = match answer {
                Ok(Answer::Event(event)) => Ok(event),
                Ok(other) => Err(failure(other)),
                Err(Gone) => Err(ChatError::Unavailable(format!(
                    "the process that held the model (pid {}) ended in the middle of a reply; try again",
                    contact.greeting.pid
                ))),
            };
            let more = !matches!(event, Err(_) | Ok(ChatEvent::Finished(_)));
            Some((event, more.then_some((None, contact))))
        });
        Ok(events.boxed())
    }

    pub async fn tokenize(&self, input: Input) -> Result<Result<Vec<u32>, ChatError>, Gone> {
        Ok(match self.contact().await?.ask(&Ask::Tokenize(input)).await? {
            Answer::Tokens(tokens) => Ok(tokens),
            other => Err(failure(other)),
        })
    }

    pub async fn status(&self) -> Option<EngineStatus> {
        self.contact().await.ok()?.status().await
    }
}

fn failure(answer: Answer) -> ChatError {
    match answer {
        Answer::Error(error) => error,
        _ => misunderstanding(),
    }
}

fn misunderstanding() -> ChatError {
    ChatError::Failed("cannot understand the resident; run `inboard stop` and try again".to_owned())
}
