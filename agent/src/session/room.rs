//! Keeping the conversation inside the context.

use std::time::Instant;

use inboard_protocol::{ChatModel, Event, Finish, NoticeLevel, SourceStats, TurnError};

use super::Agent;
use super::turn::Turn;
use crate::compaction::{self, Compacted, CompactionError, Compactor, Method};
use crate::transcript::Record;

const SOURCE: &str = "compaction";

impl Agent {
    fn compactor<'a>(&self, model: &'a dyn ChatModel) -> Compactor<'a> {
        Compactor {
            model,
            frame: self.frame(),
            window: self.window(),
            threshold: self.options.compact_threshold,
        }
    }

    /// Compacts if the next request would leave too little room. `refused` is the size of a prompt
    /// that the model has just turned down. True if the conversation changed.
    pub(super) async fn make_room(
        &mut self,
        model: &dyn ChatModel,
        refused: Option<(u32, u32)>,
        turn: &Turn,
    ) -> Result<bool, TurnError> {
        if let Some((_, context)) = refused {
            self.heed_refusal(context);
        }
        let (started, mut compactor, entries) =
            (Instant::now(), self.compactor(model), self.transcript.entries());
        let work = async {
            let tokens = match refused {
                // A remote server may give no figures.
                Some((prompt, context)) => {
                    let tokens = if prompt > 0 { prompt.into() } else { self.link.state().context.total };
                    if context == 0 {
                        compactor.window = compactor.window.min(tokens as u32);
                    }
                    tokens
                }
                None => compactor.excess(entries, self.counted).await.ok_or(CompactionError::NoGain)?,
            };
            self.link.emit(Event::Compacting);
            compactor.make_room(entries, tokens).await
        };
        match turn.cancel.run_until_cancelled(work).await.ok_or(TurnError::Cancelled)? {
            Ok(compacted) => {
                let text = self.adopt(compacted, started);
                self.link.emit(Event::Notice { level: NoticeLevel::Info, text });
                self.tell_news();
                Ok(true)
            }
            // The prompt may still fit, and the model says so if it does not.
            Err(CompactionError::NoGain) => Ok(false),
            Err(error) => Err(TurnError::Failed(format!("the conversation could not be compacted: {error}"))),
        }
    }

    /// A remote server may have a smaller context than it said. The rest of the turn then makes room in time.
    fn heed_refusal(&self, context: u32) {
        self.link.update_info(|info| {
            if let Some(model) = info.model.as_mut().filter(|_| context > 0) {
                model.context_tokens = model.context_tokens.min(context);
            }
        });
        self.measure_context();
    }

    pub(super) async fn compress(&mut self, focus: &str, turn: &Turn) -> Result<String, String> {
        let started = Instant::now();
        let model = self.ready_model(turn).await.map_err(|error| error.to_string())?;
        self.link.emit(Event::Compacting);
        let compactor = self.compactor(&*model);
        let work = turn.cancel.run_until_cancelled(compactor.compress(self.transcript.entries(), focus));
        let compacted = work.await.ok_or("cancelled")?.map_err(|error| error.to_string())?;
        Ok(self.adopt(compacted, started))
    }

    /// One result takes about a quarter of the context at most.
    pub(super) fn fit_result(&self, text: &str) -> String {
        compaction::clip(text, self.window() as usize / 4 * 3)
    }

    fn adopt(&mut self, compacted: Compacted, started: Instant) -> String {
        let Compacted { entries, before, after, method, request } = compacted;
        self.counted = Some((after, entries.len()));
        self.record(Record::Replace { keep: 0, entries });
        self.measure_context();
        if method != Method::OutputCut {
            self.start_to_hook = Some("compact");
        }
        if let Some(Finish { usage, timings, .. }) = request {
            let latency_ms = started.elapsed().as_millis() as u64;
            let spent = SourceStats { requests: 1, errors: 0, latency_ms, usage, timings };
            self.link.count(|stats| *stats.sources.entry(SOURCE.into()).or_default() += spent);
            self.record(Record::Usage(usage));
        }
        let what = match method {
            Method::OutputCut => "Made room by cutting tool output",
            Method::Summarised => "Summarised the conversation",
            Method::PromptsKept => {
                "The model gave no summary, so only your prompts were kept of the older part"
            }
        };
        format!("{what}: {before} tokens became {after}.")
    }
}
