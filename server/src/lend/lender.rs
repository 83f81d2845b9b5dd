//! The resident's side of the socket.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::StreamExt;
use inboard_protocol::{ChatError, ChatEvent, ChatModel, ModelInfo};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::frames::{Answer, Ask, Build, FORMAT, Greeting, Link, Session, Wish};
use super::socket::{Claim, Entrance};
use crate::{DRAIN_LIMIT, LOWEST_LOGPROB, new_id};

/// How often an idle resident checks that it can still be found.
const ENTRANCE_CHECK: Duration = Duration::from_secs(2);

pub struct Offer {
    pub build: Build,
    pub wish: Wish,
    /// `None` means never.
    pub idle_limit: Option<Duration>,
}

/// Answers on a thread of its own, so that nothing its process's own run does can stall a borrower.
#[derive(Clone)]
pub struct Lender(Arc<Shared>);

struct Shared {
    offer: Offer,
    instance: String,
    started: Instant,
    model: OnceLock<(Arc<dyn ChatModel>, ModelInfo)>,
    loaded: CancellationToken,
    users: watch::Sender<Users>,
    stop_asked: CancellationToken,
    closing: CancellationToken,
    closed: CancellationToken,
}

#[derive(Default)]
struct Users {
    /// Work that belongs to no session is `None`.
    holds: BTreeMap<u64, Option<Session>>,
    next_key: u64,
}

impl Users {
    fn sessions(&self) -> impl Iterator<Item = &Session> {
        self.holds.values().flatten()
    }
}

/// Keeps the resident from being idle.
pub struct Hold {
    users: watch::Sender<Users>,
    key: u64,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.users.send_modify(|users| drop(users.holds.remove(&self.key)));
    }
}

impl Lender {
    /// Opens the socket at once; borrowers wait until [`lend`](Self::lend) is called. The hold
    /// stands for `first`, the session of this process.
    pub fn start(claim: Claim, offer: Offer, first: Session) -> io::Result<(Self, Hold)> {
        let lender = Self(Arc::new(Shared {
            offer,
            instance: new_id(""),
            started: Instant::now(),
            model: OnceLock::new(),
            loaded: CancellationToken::new(),
            users: watch::Sender::default(),
            stop_asked: CancellationToken::new(),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
        }));
        let hold = lender.hold_as(Some(first));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let Claim { lock, listener, entrance } = claim;
        let listener = {
            let _context = runtime.enter();
            UnixListener::from_std(listener)?
        };
        let this = lender.clone();
        std::thread::Builder::new().name("lender".to_owned()).spawn(move || {
            let _closed = this.0.closed.clone().drop_guard();
            runtime.block_on(this.serve(listener, &entrance));
            // No successor may load its model until ours is gone, which is when this process is.
            if this.0.loaded.is_cancelled() {
                std::mem::forget(lock);
            } else {
                drop(lock);
            }
            runtime.shutdown_background();
        })?;
        Ok((lender, hold))
    }

    pub fn lend(&self, model: Arc<dyn ChatModel>, info: ModelInfo) {
        self.0.model.get_or_init(|| (model, info));
        self.0.loaded.cancel();
    }

    /// For work that a stop or a successor waits for only briefly.
    pub fn hold(&self) -> Hold {
        self.hold_as(None)
    }

    pub fn stop_asked(&self) -> CancellationToken {
        self.0.stop_asked.clone()
    }

    /// Takes no more requests, whoever relies on it. Those in flight may finish.
    pub fn close(&self) {
        self.0.closing.cancel();
    }

    /// Resolves when the process should exit.
    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    fn hold_as(&self, session: Option<Session>) -> Hold {
        let mut key = 0;
        self.0.users.send_modify(|users| {
            key = users.next_key;
            users.next_key += 1;
            users.holds.insert(key, session);
        });
        Hold { users: self.0.users.clone(), key }
    }

    async fn serve(&self, listener: UnixListener, entrance: &Entrance) {
        let accept = async {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => drop(tokio::spawn(self.clone().converse(stream))),
                    // Out of descriptors, which passes as requests end.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                }
            }
        };
        tokio::select! {
            () = accept => {}
            () = self.unwanted(entrance) => self.close(),
            () = self.0.closing.cancelled() => {}
        }
        drop(listener);
        if self.0.loaded.is_cancelled() {
            let mut users = self.0.users.subscribe();
            timeout(DRAIN_LIMIT, users.wait_for(|users| users.holds.values().all(Option::is_some)))
                .await
                .ok();
        }
    }

    /// Resolves once nobody relies on the model and nobody is expected to.
    async fn unwanted(&self, entrance: &Entrance) {
        let mut users = self.0.users.subscribe();
        loop {
            let (no_sessions, idle) = {
                let users = users.borrow_and_update();
                (users.sessions().next().is_none(), users.holds.is_empty())
            };
            if no_sessions && !self.0.loaded.is_cancelled() {
                return;
            }
            let removed = async {
                while !entrance.is_removed() {
                    sleep(ENTRANCE_CHECK).await;
                }
            };
            tokio::select! {
                biased;
                _ = users.changed() => {}
                () = self.0.stop_asked.cancelled(), if no_sessions => return,
                () = sleep(self.0.offer.idle_limit.unwrap_or(Duration::MAX)), if idle => return,
                () = removed, if idle => return,
            }
        }
    }

    fn greeting(&self) -> Greeting {
        let Shared { offer, instance, started, model, users, .. } = &*self.0;
        let mut sessions: Vec<Session> = users.borrow().sessions().cloned().collect();
        for session in &mut sessions {
            session.api.take_if(|api| api.beside_run && self.0.stop_asked.is_cancelled());
        }
        Greeting {
            format: FORMAT,
            instance: instance.clone(),
            pid: std::process::id(),
            build: offer.build.clone(),
            wish: offer.wish.clone(),
            model: model.get().map(|(_, info)| info.clone()),
            sessions,
            uptime_seconds: started.elapsed().as_secs(),
            idle_limit_seconds: offer.idle_limit.map(|limit| limit.as_secs()),
        }
    }

    async fn converse(self, stream: UnixStream) -> io::Result<()> {
        let mut link = Link::new(stream)?;
        link.send(&self.greeting()).await?;
        let ask = match link.receive().await {
            Some(Ok(ask)) => ask,
            Some(Err(error)) => {
                let message = format!("the resident cannot read the request: {error}");
                return link
                    .send(&Answer::Error(ChatError::InvalidRequest { message, parameter: None }))
                    .await;
            }
            None => return Ok(()),
        };
        let model = self.0.model.get().map(|(model, _)| model);
        match (ask, model) {
            (Ask::Yield, _) if self.0.users.borrow().sessions().next().is_some() => {
                link.send(&Answer::Busy).await
            }
            (leave @ (Ask::Yield | Ask::Stop), _) => {
                if matches!(leave, Ask::Yield) {
                    self.close();
                }
                self.0.stop_asked.cancel();
                let sent = link.send(&Answer::Stopping).await;
                link.keep_until_exit();
                sent
            }
            _ if self.0.closing.is_cancelled() => Ok(()),
            (Ask::Borrow(session), _) => self.keep_session(link, session).await,
            (Ask::Status, Some(model)) => link.send(&Answer::Status(model.status().await)).await,
            (Ask::Tokenize(input), Some(model)) => {
                let _hold = self.hold();
                link.send(&model.tokenize(input).await.map_or_else(Answer::Error, Answer::Tokens)).await
            }
            (Ask::Chat(request), Some(model)) => {
                let _hold = self.hold();
                let mut events = model.chat(*request);
                loop {
                    let event = tokio::select! {
                        event = events.next() => event,
                        () = link.closed() => None,
                    };
                    let Some(event) = event else { return Ok(()) };
                    link.send(&event.map(finite).map_or_else(Answer::Error, Answer::Event)).await?;
                }
            }
            (_, None) => Ok(()),
        }
    }

    async fn keep_session(&self, mut link: Link, session: Session) -> io::Result<()> {
        let _hold = self.hold_as(Some(session));
        tokio::select! {
            () = self.0.loaded.cancelled() => {}
            () = link.closed() => return Ok(()),
        }
        link.send(&Answer::Ready(self.greeting().model.unwrap_or_default())).await?;
        if self.0.stop_asked.run_until_cancelled(link.closed()).await.is_none() {
            link.send(&Answer::Stopping).await?;
            link.closed().await;
        }
        Ok(())
    }
}

/// JSON has no infinity.
fn finite(mut event: ChatEvent) -> ChatEvent {
    if let ChatEvent::Logprobs(logprobs) = &mut event {
        for choice in logprobs.top.iter_mut().chain([&mut logprobs.chosen]) {
            choice.logprob = choice.logprob.max(LOWEST_LOGPROB);
        }
    }
    event
}
