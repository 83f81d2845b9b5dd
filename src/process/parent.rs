//! The process that the caller waits for.

use std::io;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use futures::StreamExt;
use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep_until};

use super::{CANCEL_GRACE, signals, sys};

/// A child that is stuck, say on a full pipe, must not make its command immortal.
const PATIENCE: Duration = CANCEL_GRACE.saturating_add(Duration::from_secs(2));

pub fn wait(child: Pid, link: UnixStream, tidy: impl FnOnce()) -> io::Result<ExitCode> {
    link.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(relay(child, link, tidy))
}

async fn relay(child: Pid, link: UnixStream, tidy: impl FnOnce()) -> io::Result<ExitCode> {
    let mut link = tokio::net::UnixStream::from_std(link)?;
    let mut signals = signals::catch(signals::FATAL.into_iter().chain([Signal::TSTP]))?;
    let mut fatal = None;
    let mut deadline = Instant::now();
    let released = loop {
        tokio::select! {
            biased;
            Some(signal) = signals.next() => {
                link.write_i32(signal.as_raw()).await.ok();
                if signal == Signal::TSTP {
                    sys::act_by_default(signal);
                    link.write_i32(Signal::CONT.as_raw()).await.ok();
                } else if fatal.is_none() {
                    (fatal, deadline) = (Some(signal), Instant::now() + PATIENCE);
                }
            }
            code = link.read_u8() => break code.ok(),
            () = sleep_until(deadline), if fatal.is_some() => break Some(1),
        }
    };
    tidy();
    let code = match released {
        Some(code) => code,
        None => outcome_of(child)?,
    };
    Ok(fatal.map_or(code.into(), sys::die_by))
}

/// For a child that had nothing to stay for, or crashed.
fn outcome_of(child: Pid) -> io::Result<u8> {
    let status =
        rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))?.map(|(_, status)| status);
    if let Some(signal) =
        status.and_then(|status| status.terminating_signal()).and_then(Signal::from_named_raw)
    {
        let hint = if signal == Signal::KILL { ", perhaps for lack of memory" } else { "" };
        eprintln!("inboard: the run was ended by signal {}{hint}", signal.as_raw());
        return Ok(sys::exit_code(signal));
    }
    Ok(status.and_then(|status| status.exit_status()).and_then(|code| code.try_into().ok()).unwrap_or(1))
}
