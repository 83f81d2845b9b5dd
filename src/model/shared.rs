//! This machine's model, whichever process holds it at the moment.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt};
use inboard_protocol::{ChatError, ChatModel, ChatRequest, ChatStream, EngineStatus, Input, ModelInfo};
use inboard_server::lend::{Borrowed, Gone};

use super::resident::{Seeker, Source};

/// A request that seems to kill each resident in turn is not sent round for ever.
const TAKEOVERS: usize = 3;

type Search = Shared<BoxFuture<'static, Result<Source, ChatError>>>;

#[derive(Clone)]
pub struct SharedModel {
    state: Arc<Mutex<State>>,
    context_limit: Option<u32>,
}

struct State {
    seeker: Seeker,
    search: Option<Search>,
}

impl SharedModel {
    /// Starts to seek the model at once.
    pub fn new(seeker: Seeker) -> Self {
        let context_limit = seeker.wish.context;
        let model = Self { state: Arc::new(Mutex::new(State { seeker, search: None })), context_limit };
        drop(model.search());
        model
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn search(&self) -> Search {
        let State { seeker, search } = &mut *self.state();
        let start = || {
            let seeker = seeker.clone();
            let seek = async move {
                seeker.seek().await.map_err(|error| ChatError::Unavailable(format!("{error:#}")))
            };
            let search = seek.boxed().shared();
            // It goes on when whoever asked first loses interest.
            tokio::spawn(search.clone());
            search
        };
        search.get_or_insert_with(start).clone()
    }

    /// Makes the next request seek again, unless another has already done so.
    fn discard(&self, search: &Search, lost: Option<&Borrowed>) {
        let mut state = self.state();
        if state.search.take_if(|current| current.ptr_eq(search)).is_some()
            && let Some(lost) = lost
        {
            state.seeker = state.seeker.succeeding(&lost.wish);
        }
    }

    async fn with_source<T, F>(&self, act: impl Fn(Source) -> F) -> Result<T, ChatError>
    where
        F: Future<Output = Result<Result<T, ChatError>, Gone>>,
    {
        for _ in 0..=TAKEOVERS {
            let search = self.search();
            let source = search.clone().await.inspect_err(|_| self.discard(&search, None))?;
            match (act(source.clone()).await, source) {
                (Ok(outcome), _) => return outcome,
                (Err(Gone), Source::Borrowed(lost)) => self.discard(&search, Some(&lost)),
                (Err(Gone), Source::Own(_)) => break,
            }
        }
        Err(ChatError::Unavailable("each process that took the model over has ended in turn".to_owned()))
    }
}

impl ChatModel for SharedModel {
    fn info(&self) -> BoxFuture<'_, Result<ModelInfo, ChatError>> {
        Box::pin(self.with_source(move |source| async move {
            Ok(match source {
                Source::Own(model) => model.info().await,
                Source::Borrowed(Borrowed { info, .. }) => {
                    let context_tokens = info.context_tokens.min(self.context_limit.unwrap_or(u32::MAX));
                    Ok(ModelInfo { context_tokens, ..info })
                }
            })
        }))
    }

    fn chat(&self, request: ChatRequest) -> ChatStream {
        let this = self.clone();
        let start = async move {
            let act = |source| {
                let request = request.clone();
                async move {
                    match source {
                        Source::Own(model) => Ok(Ok(model.chat(request))),
                        Source::Borrowed(borrowed) => borrowed.chat(request).await.map(Ok),
                    }
                }
            };
            this.with_source(act).await
        };
        start.try_flatten_stream().boxed()
    }

    fn tokenize(&self, input: Input) -> BoxFuture<'_, Result<Vec<u32>, ChatError>> {
        Box::pin(self.with_source(move |source| {
            let input = input.clone();
            async move {
                match source {
                    Source::Own(model) => Ok(model.tokenize(input).await),
                    Source::Borrowed(borrowed) => borrowed.tokenize(input).await,
                }
            }
        }))
    }

    fn status(&self) -> BoxFuture<'_, Option<EngineStatus>> {
        Box::pin(async {
            let source = self.state().search.as_ref()?.peek()?.clone();
            match source.ok()? {
                Source::Own(model) => model.status().await,
                Source::Borrowed(borrowed) => borrowed.status().await,
            }
        })
    }
}
