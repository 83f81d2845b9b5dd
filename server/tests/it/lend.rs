//! The socket, with both of its ends in this process.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::UnboundedReceiver;
use inboard_protocol::*;
use inboard_server::lend::*;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::support::*;

struct Resident {
    _home: TempDir,
    socket: Socket,
    lender: Lender,
    own_session: Option<Hold>,
    calls: UnboundedReceiver<Call>,
}

fn resident(opening: Events, idle_limit: Option<Duration>) -> Resident {
    let home = tempfile::tempdir().unwrap();
    let socket = Socket::in_folder(home.path().join("longer-than-an-address-".repeat(6)));
    let offer = Offer { build: Build::default(), wish: Wish::default(), idle_limit };
    let (lender, hold) = Lender::start(socket.claim().unwrap().unwrap(), offer, Session::default()).unwrap();
    let (model, calls) = scripted(opening);
    lender.lend(model, info());
    Resident { _home: home, socket, lender, own_session: Some(hold), calls }
}

impl Resident {
    async fn contact(&self) -> Contact {
        self.socket.contact().await.unwrap().unwrap()
    }

    async fn borrow(&self) -> (Borrowed, CancellationToken) {
        let ended = CancellationToken::new();
        (self.contact().await.borrow(Session { pid: 7, api: None }, ended.clone()).await.unwrap(), ended)
    }
}

#[tokio::test]
async fn a_borrowed_model_behaves_as_the_model_does() {
    let mut resident = resident(full_reply(), None);
    let (borrowed, _) = resident.borrow().await;
    let input = Input::Chat(Conversation { messages: replayed(), ..Conversation::default() });
    let request = ChatRequest { input, max_tokens: Some(3), ..ChatRequest::default() };
    assert_eq!(borrowed.chat(request.clone()).await.unwrap().collect::<Events>().await, full_reply());
    assert_eq!(resident.calls.next().await.unwrap().request, request);
    assert_eq!(borrowed.tokenize(Input::Text("A".into())).await, Ok(Ok(vec![65])));
    assert_eq!((borrowed.status().await.unwrap().pages_total, borrowed.info), (64, info()));
}

#[tokio::test]
async fn dropping_one_reply_cancels_only_that_one() {
    let mut resident = resident(accepted([]), None);
    let (borrowed, _) = resident.borrow().await;
    let dropped = borrowed.chat(ChatRequest::default()).await.unwrap();
    let kept = borrowed.chat(ChatRequest::default()).await.unwrap();
    drop(dropped);
    resident.calls.next().await.unwrap().reply.closed().await;
    resident.calls.next().await.unwrap().reply.send(finished(FinishReason::EndOfTurn)).unwrap();
    assert_eq!(kept.collect::<Events>().await, accepted([finished(FinishReason::EndOfTurn)]));
}

#[tokio::test]
async fn there_is_one_claim_and_only_its_owner_can_reach_it() {
    let resident = resident(full_reply(), None);
    assert!(resident.socket.claim().unwrap().is_none());
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let folder = resident.socket.folder();
    assert_eq!((mode(folder), mode(&folder.join("socket"))), (0o700, 0o600));
}

#[tokio::test]
async fn it_yields_only_when_no_session_relies_on_it() {
    let mut resident = resident(full_reply(), None);
    let (borrowed, ended) = resident.borrow().await;
    resident.own_session = None;
    assert!(!resident.contact().await.ask_to_yield().await);
    ended.cancel();
    while !resident.contact().await.ask_to_yield().await {}
    resident.lender.closed().await;
    assert!(borrowed.chat(ChatRequest::default()).await.is_err());
}

#[tokio::test]
async fn a_stop_waits_for_sessions_and_then_for_replies() {
    let mut resident = resident(accepted([]), None);
    let (borrowed, ended) = resident.borrow().await;
    resident.own_session = None;
    resident.contact().await.ask_to_stop().await;
    borrowed.stop_asked.cancelled().await;
    let reply = borrowed.chat(ChatRequest::default()).await.unwrap();
    ended.cancel();
    while resident.socket.contact().await.unwrap().is_some() {}
    resident.calls.next().await.unwrap().reply.send(finished(FinishReason::EndOfTurn)).unwrap();
    assert_eq!(reply.collect::<Events>().await, accepted([finished(FinishReason::EndOfTurn)]));
    resident.lender.closed().await;
}

#[tokio::test]
async fn it_leaves_when_idle_or_when_it_can_no_longer_be_found() {
    let mut impatient = resident(full_reply(), Some(Duration::ZERO));
    assert_eq!(impatient.contact().await.greeting.sessions.len(), 1);
    impatient.own_session = None;
    impatient.lender.closed().await;

    let mut lost = resident(full_reply(), None);
    std::fs::remove_dir_all(lost.socket.folder()).unwrap();
    lost.own_session = None;
    lost.lender.closed().await;
}
