//! Takes commands at all times, and runs turns one after another.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use futures::channel::mpsc::UnboundedReceiver;
use inboard_protocol::{Event, SessionCommand};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::turn::Job;
use super::{Agent, Link, slash};
use crate::mcp::McpConfig;

struct Inbox {
    link: Arc<Link>,
    mcp_filter: McpConfig,
    queue: VecDeque<Job>,
    /// Cancels the running turn.
    running: Option<CancellationToken>,
    shown: Vec<String>,
    closed: bool,
}

/// Ends the events last of all, even after a panic, so that no view waits for ever.
struct Closer(Arc<Link>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.close();
    }
}

pub(super) async fn serve(mut agent: Agent, mut commands: UnboundedReceiver<SessionCommand>) {
    let link = agent.link.clone();
    let _closer = Closer(link.clone());
    // Someone who is about to type should find the model loaded.
    let _warming = agent.options.attended().then(|| {
        let link = link.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(error) = link.model().await {
                link.warn(error.to_string());
            }
        }))
    });

    let owns_servers = agent.options.delegation.is_none();
    let following = owns_servers.then(|| {
        let link = link.clone();
        AbortOnDropHandle::new(tokio::spawn(async move { link.follow_mcp().await }))
    });

    let mcp_filter = agent.options.mcp.clone();
    let mut inbox =
        Inbox { link, mcp_filter, queue: VecDeque::new(), running: None, shown: Vec::new(), closed: false };
    while !inbox.closed {
        let job = inbox.queue.pop_front();
        inbox.show_queue();
        let Some(job) = job else {
            inbox.take(commands.next().await);
            continue;
        };
        let mut turn = pin!(agent.run_turn(job, inbox.running.insert(CancellationToken::new()).clone()));
        loop {
            let open = !inbox.closed;
            // The turn takes steering messages out of the queue as it goes.
            let advance = std::future::poll_fn(|context| {
                let progress = turn.as_mut().poll(context);
                inbox.show_queue();
                progress
            });
            tokio::select! {
                () = advance => break,
                command = commands.next(), if open => {
                    inbox.take(command);
                    inbox.show_queue();
                }
            }
        }
        inbox.running = None;
        let too_late = std::mem::take(&mut inbox.link.state().steering);
        too_late.into_iter().rev().for_each(|text| inbox.queue.push_front(Job::Prompt(text)));
    }
    agent.tools.shell.shutdown().await;
    if owns_servers {
        drop(following);
        tokio::join!(agent.hook_end("prompt_input_exit"), agent.link.mcp.mcp.shutdown());
        agent.hand_over_hooks();
        agent.link.recorder.close().await;
    }
    agent.hand_over_memory_jobs().await;
    // Releases the transcript before anyone learns that the session is over.
    drop(agent);
}

impl Inbox {
    fn take(&mut self, command: Option<SessionCommand>) {
        match command.unwrap_or(SessionCommand::Close) {
            SessionCommand::Steer(text)
                if self.running.is_some() && !slash::is_command(&text, &self.link) =>
            {
                self.link.state().steering.push(text);
            }
            SessionCommand::Submit(text) | SessionCommand::Steer(text) => {
                self.queue.push_back(Job::Prompt(text))
            }
            SessionCommand::Shell(command) => self.queue.push_back(Job::Shell(command)),
            SessionCommand::Retry => self.queue.push_back(Job::Retry),
            SessionCommand::ClearQueue => {
                self.queue.clear();
                self.link.state().steering.clear();
            }
            SessionCommand::Interrupt => self.running.iter().for_each(CancellationToken::cancel),
            SessionCommand::Answer { request_id, answer } => self.link.answer(&request_id, answer),
            SessionCommand::SetMode(mode) => self.link.set_mode(mode),
            SessionCommand::SetEffort(effort) => self.link.update_info(|info| info.effort = effort),
            SessionCommand::SetModel { name, done } => drop(done.send(self.link.set_model(&name))),
            SessionCommand::AddMcpServers(servers) => self.link.add_mcp_servers(servers, &self.mcp_filter),
            SessionCommand::ShellInput { call_id, input } => {
                if let Some(shell) = &self.link.state().shell {
                    shell.send(&call_id, input);
                }
            }
            SessionCommand::Inspect(reply) => drop(reply.send(self.link.status())),
            SessionCommand::Close => {
                self.closed = true;
                self.running.iter().for_each(CancellationToken::cancel);
            }
        }
    }

    fn show_queue(&mut self) {
        let mut waiting = self.link.state().steering.clone();
        waiting.extend(self.queue.iter().map(Job::label));
        if waiting != self.shown {
            self.shown.clone_from(&waiting);
            self.link.emit(Event::Queue(waiting));
        }
    }
}
