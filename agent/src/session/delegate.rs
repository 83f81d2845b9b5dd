//! A session as another's sub-agent.

use futures::StreamExt;
use inboard_protocol::{Event, SessionCommand, SessionEvent, SessionHandle, TurnError, TurnResult};
use uuid::Uuid;

use super::{Link, SessionOptions};
use crate::tools::RunContext;
use crate::transcript::Transcript;

/// Runs one prompt in a session of its own, on behalf of the parent's call in `context`.
///
/// Its events reach the parent's views under that call's id, its requests go to the parent's user,
/// its tokens count under `options.source`, and cancelling the call cancels it. Narrow
/// `options.gate` first.
pub async fn delegate(
    parent: &Link,
    context: &RunContext,
    mut options: SessionOptions,
    prompt: String,
) -> Result<TurnResult, TurnError> {
    options.parents_recorder = Some(parent.recorder.clone());
    let SessionHandle { commands, mut events } =
        super::start(options, Transcript::unrecorded(Uuid::new_v4()));
    commands.send(SessionCommand::Submit(prompt));
    let mut result = None;
    let mut closing = false;
    loop {
        let next = tokio::select! {
            next = events.next() => next,
            () = context.cancel.cancelled(), if !closing => {
                closing = true;
                commands.send(SessionCommand::Close);
                continue;
            }
        };
        let Some(SessionEvent { parent_tool_use_id, event }) = next else { break };
        match event {
            Event::Asked(request) => {
                let answer = parent.ask(request.call, request.kind, &context.cancel).await;
                commands.send(SessionCommand::Answer { request_id: request.id, answer });
            }
            Event::TurnFinished(finished) => {
                parent.count(|stats| *stats += &finished.stats);
                parent.state().delegated_usage += finished.total_usage;
                result = Some(*finished);
                commands.send(SessionCommand::Close);
            }
            // These describe a session, and the views know only the parent's.
            Event::Info(_)
            | Event::History(_)
            | Event::Queue(_)
            | Event::TurnStarted { .. }
            | Event::Answered { .. } => {}
            event => {
                let parent_tool_use_id = parent_tool_use_id.or_else(|| Some(context.call_id.clone()));
                parent.forward(SessionEvent { parent_tool_use_id, event });
            }
        }
    }
    result.ok_or(TurnError::Cancelled)
}
