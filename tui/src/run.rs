//! The loop: wait for something to happen, then paint.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use inboard_protocol::{ContextUsage, EngineStatus, SessionCommand, SessionCommands, SessionHandle};
use tokio::time::sleep_until;

use crate::Host;
use crate::app::{App, Effect};
use crate::input::chooser::{Choice, Chooser, Chosen, Manner};
use crate::input::completion::list_files;
use crate::input::history::History;
use crate::terminal::{Frame, Input, Surface, Terminal};
use crate::view::call::Detail;
use crate::view::status::TICK;
use crate::view::text::{Margin, Row};
use crate::view::theme::PLAIN;

/// However fast events come. Keys are shown at once.
const FRAME_GAP: Duration = Duration::from_millis(25);
const ENGINE_POLL: Duration = Duration::from_millis(500);

/// The result of something that was started so as not to wait for it.
enum Fetched {
    Files(Vec<String>),
    Context(ContextUsage),
    Engine(EngineStatus),
}

struct Loop<'a> {
    terminal: &'a mut Terminal,
    app: App,
    session: SessionCommands,
    host: Host,
    fetches: FuturesUnordered<BoxFuture<'static, Option<Fetched>>>,
}

/// Shows the session until it has closed, and gives the ID that it had last. Fails if the terminal
/// does, after closing the session all the same.
pub async fn run(
    terminal: &mut Terminal,
    session: SessionHandle,
    mut host: Host,
) -> io::Result<Option<String>> {
    let SessionHandle { commands, mut events } = session;
    let app = App::new(
        commands.clone(),
        host.home.clone(),
        History::load(host.history_file.take()),
        Instant::now(),
    );
    let mut state = Loop { terminal, app, session: commands, host, fetches: FuturesUnordered::new() };
    let shown = state.show(&mut events).await;
    state.session.send(SessionCommand::Close);
    while let Some(event) = events.next().await {
        state.app.session_event(event);
    }
    shown?;
    state.terminal.paint(|size| state.app.last_frame(size))?;
    Ok(state.app.session_id().map(str::to_owned))
}

impl Loop<'_> {
    async fn show(
        &mut self,
        events: &mut (impl StreamExt<Item = inboard_protocol::SessionEvent> + Unpin),
    ) -> io::Result<()> {
        let mut painted = Instant::now();
        let mut polled = painted;
        let mut due = Some(painted);
        loop {
            tokio::select! {
                biased;
                input = self.terminal.input() => {
                    self.app.set_time(Instant::now());
                    if let Input::Keys(strokes) = input? {
                        strokes.iter().for_each(|stroke| self.app.keystroke(stroke));
                    }
                    due = Some(Instant::now());
                }
                () = sleep_until(due.unwrap_or(painted).into()), if due.is_some() => {}
                event = events.next() => {
                    let Some(event) = event else { return Err(io::Error::other("the session ended unexpectedly")) };
                    self.app.set_time(Instant::now());
                    self.app.session_event(event);
                    due = Some(painted + FRAME_GAP);
                }
                Some(event) = self.host.events.next() => {
                    self.app.host_event(event);
                    due = Some(painted + FRAME_GAP);
                }
                Some(fetched) = self.fetches.next() => {
                    match fetched {
                        Some(Fetched::Files(files)) => self.app.composer.set_files(files),
                        Some(Fetched::Context(context)) => self.app.figures.context = context,
                        Some(Fetched::Engine(status)) => self.app.see_engine(&status),
                        None => {}
                    }
                    due = Some(painted + FRAME_GAP);
                }
            }
            for effect in std::mem::take(&mut self.app.effects) {
                if effect == Effect::Quit {
                    return Ok(());
                }
                self.perform(effect).await?;
            }
            let now = Instant::now();
            if due.is_some_and(|due| due <= now) {
                self.app.set_time(now);
                self.terminal.paint(|size| self.app.frame(size))?;
                // From the end of the painting, so that a slow terminal leaves time for events.
                painted = Instant::now();
                due = self.app.is_animated().then(|| painted + TICK);
            }
            if self.app.is_waiting_for_engine() && now - polled >= ENGINE_POLL && self.fetches.is_empty() {
                polled = now;
                let status = self
                    .host
                    .model
                    .clone()
                    .map(|model| async move { model.status().await.map(Fetched::Engine) });
                self.fetches.extend(status.map(FutureExt::boxed));
            }
        }
    }

    async fn perform(&mut self, effect: Effect) -> io::Result<()> {
        match effect {
            Effect::Quit => {}
            Effect::ClearScreen => self.terminal.clear()?,
            Effect::Copy(text) => self.terminal.copy(&text)?,
            Effect::Suspend => {
                self.terminal.release()?;
                (self.host.suspend)().await;
                self.terminal.take()?;
            }
            Effect::Edit(text) => {
                self.terminal.release()?;
                match edit(&self.host.editor, &text).await {
                    Ok(text) => self.app.composer.set(text.trim_end()),
                    Err(error) => self.app.warn(format!(
                        "the editor, {}, failed: {error}; set VISUAL or EDITOR",
                        self.host.editor.display()
                    )),
                }
                self.terminal.take()?;
            }
            Effect::ListFiles(folder) => {
                let listing = tokio::task::spawn_blocking(move || list_files(&folder));
                self.fetches.push(listing.map(|files| files.ok().map(Fetched::Files)).boxed());
            }
            Effect::Inspect => {
                let (reply, status) = oneshot::channel();
                self.session.send(SessionCommand::Inspect(reply));
                self.fetches.push(status.map(|status| Some(Fetched::Context(status.ok()?.context))).boxed());
            }
        }
        Ok(())
    }
}

async fn edit(editor: &OsStr, text: &str) -> io::Result<String> {
    let mut file = tempfile::Builder::new().prefix("inboard-prompt-").suffix(".md").tempfile()?;
    file.write_all(text.as_bytes())?;
    // As git does it, so that the setting may hold arguments.
    let mut script = editor.to_owned();
    script.push(" \"$1\"");
    let mut command = tokio::process::Command::new("sh");
    let status = command.arg("-c").arg(script).arg("sh").arg(file.path()).kill_on_drop(true).status().await?;
    if !status.success() {
        return Err(io::Error::other(status.to_string()));
    }
    let saved = std::fs::read(file.path())?;
    Ok(String::from_utf8_lossy(&saved).trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// A question that has to be settled before a session can start.
pub struct Question {
    /// Printed above it.
    pub background: String,
    pub title: String,
    /// Each label with its explanation. The last is selected at first, and should be the safe one.
    pub choices: Vec<(String, String)>,
}

/// A line that has to be broken keeps its indent.
fn outline(text: &str, columns: usize) -> Vec<Row> {
    let rows = |line: &str| {
        let words = line.trim_start_matches(' ');
        Margin::indent(2 + line.len() - words.len()).prose(words, PLAIN, columns)
    };
    text.split('\n').flat_map(rows).collect()
}

/// The index of the choice, or `None` if the user cancelled.
pub async fn ask(terminal: &mut Terminal, question: Question) -> io::Result<Option<usize>> {
    let Question { background, title, choices } = question;
    let mut background = Some(background);
    let last = choices.len().saturating_sub(1);
    let choices = choices.into_iter().map(|(label, detail)| Choice::new(label, detail)).collect();
    let mut chooser = Chooser::new(title, Vec::new(), choices, Manner::One).starting_at(last);
    loop {
        terminal.paint(|size| {
            let drawn = chooser.draw(size.width.into(), size.height.into(), Detail::Full);
            let printed = background.take().map(|text| outline(&format!("\n{text}"), size.width.into()));
            Frame {
                settled: printed.unwrap_or_default(),
                live: drawn.rows,
                cursor: None,
                surface: Surface::Moving,
            }
        })?;
        // Several keys at once were typed ahead, for the prompt, by someone who had not seen this.
        if let Input::Keys(strokes) = terminal.input().await?
            && let [stroke] = &strokes[..]
            && let Some(chosen) = chooser.key(&stroke.key)
        {
            return Ok(if let Chosen::These { indices, .. } = chosen {
                indices.first().copied()
            } else {
                None
            });
        }
    }
}
