//! Turns signals, received or passed on by the parent, into the state of a [`Run`].

use std::io;

use futures::stream::{self, BoxStream, SelectAll, StreamExt};
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};

use super::{Caller, Mode, Run, sys};

pub const FATAL: [Signal; 4] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];

/// Catches each of `signals` that the caller has not chosen to ignore.
pub fn catch(signals: impl IntoIterator<Item = Signal>) -> io::Result<SelectAll<BoxStream<'static, Signal>>> {
    let heeded = signals.into_iter().filter(|&which| !sys::is_ignored(which));
    heeded
        .map(|which| {
            let mut arrivals = signal(SignalKind::from_raw(which.as_raw()))?;
            Ok(stream::poll_fn(move |context| arrivals.poll_recv(context)).map(move |()| which).boxed())
        })
        .collect()
}

pub fn watch(run: &Run, caller: Option<&Caller>) -> io::Result<()> {
    // In the terminal's group the child gets Ctrl-Z too, and must not stop: others may be borrowing.
    let suspend = (run.mode == Mode::Terminal).then_some(Signal::TSTP);
    tokio::spawn(heed_own(catch(FATAL.into_iter().chain(suspend))?, run.clone()));
    if let Some(caller) = caller {
        tokio::spawn(heed_parent(caller.listen()?, run.clone()));
    }
    Ok(())
}

async fn heed_own(mut signals: SelectAll<BoxStream<'static, Signal>>, run: Run) {
    while let Some(signal) = signals.next().await {
        if run.mode == Mode::Terminal && signal != Signal::TERM {
            continue;
        }
        // `timeout` and systemd send their signal more than once, so only a second Ctrl-C insists.
        if signal == Signal::INT && run.terminated.is_cancelled() {
            sys::act_by_default(signal);
        }
        run.cancel(signal);
        run.terminated.cancel();
    }
}

async fn heed_parent(mut parent: tokio::net::UnixStream, run: Run) {
    while let Some(signal) = parent.read_i32().await.ok().and_then(Signal::from_named_raw) {
        if signal == Signal::TSTP || signal == Signal::CONT {
            run.paused.send_replace(signal == Signal::TSTP);
        } else {
            run.cancel(signal);
        }
    }
    run.paused.send_replace(false);
    if !run.returned.is_cancelled() {
        run.cancel(Signal::KILL);
    }
}
