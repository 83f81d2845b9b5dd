//! Where a run's notes, progress bars and questions go while it gets its model.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::UnboundedSender;
use futures::channel::oneshot;
use inboard_models::Progress;
use inboard_protocol::NoticeLevel;
use inboard_tui::HostEvent;
use indicatif::{ProgressBar, WeakProgressBar};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Default)]
pub enum Reporter {
    #[default]
    Stderr,
    Interface(UnboundedSender<HostEvent>),
}

impl Reporter {
    pub fn note(&self, text: &str) {
        match self {
            Self::Stderr => crate::say(text),
            Self::Interface(events) => {
                let mut letters = text.chars();
                let text = letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect();
                events.unbounded_send(HostEvent::Notice { level: NoticeLevel::Info, text }).ok();
            }
        }
    }

    /// Blocks for the answer, which is no where nobody can be asked.
    pub fn confirm(&self, question: String) -> bool {
        match self {
            Self::Stderr if !io::stdin().is_terminal() || !io::stderr().is_terminal() => false,
            Self::Stderr => {
                eprint!("{question} [y/N] ");
                let line = io::stdin().lines().next();
                line.is_some_and(|line| line.is_ok_and(|line| line.trim().starts_with(['y', 'Y'])))
            }
            Self::Interface(events) => {
                let (answer, answered) = oneshot::channel();
                events.unbounded_send(HostEvent::Confirm { question, answer }).ok();
                futures::executor::block_on(answered).unwrap_or(false)
            }
        }
    }

    pub fn progress(&self) -> Progress {
        let Self::Interface(events) = self.clone() else { return Progress::Stderr };
        Progress::Watched(Arc::new(move |bar: &ProgressBar| {
            let (bar, events) = (bar.downgrade(), events.clone());
            std::thread::Builder::new().name("progress".into()).spawn(move || follow(&bar, &events)).ok();
        }))
    }
}

/// Work that ends before the first look is never shown.
fn follow(bar: &WeakProgressBar, events: &UnboundedSender<HostEvent>) {
    loop {
        std::thread::sleep(PROGRESS_INTERVAL);
        let progress = bar.upgrade().map(|bar| inboard_tui::Progress {
            action: format!("{} {}", bar.prefix(), bar.message()),
            done_bytes: bar.position(),
            total_bytes: bar.length().unwrap_or(0),
            left: bar.eta(),
        });
        let over = progress.is_none();
        if events.unbounded_send(HostEvent::Progress(progress)).is_err() || over {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on_stream;

    use super::*;

    #[test]
    fn the_interface_gets_the_question_and_the_progress() {
        let (sender, events) = futures::channel::mpsc::unbounded();
        let (reporter, mut events) = (Reporter::Interface(sender), block_on_stream(events));
        let Progress::Watched(watch) = reporter.progress() else { panic!("it would draw on stderr") };
        let asking = std::thread::spawn(move || reporter.confirm("Download?".into()));
        let Some(HostEvent::Confirm { answer, .. }) = events.next() else { panic!("nothing was asked") };
        answer.send(true).unwrap();
        assert!(asking.join().unwrap());

        let bar = ProgressBar::hidden().with_position(7);
        watch(&bar);
        assert!(matches!(events.next(), Some(HostEvent::Progress(Some(shown))) if shown.done_bytes == 7));
        drop(bar);
        assert!(events.any(|event| matches!(event, HostEvent::Progress(None))));
    }
}
