//! Finding the resident, or becoming it.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use inboard_protocol::{ChatModel, ModelInfo};
use inboard_server::lend::{Api, Borrowed, Claim, Contact, Greeting, Lender, Offer, Session, Socket, Wish};
use tokio_util::sync::CancellationToken;

use super::ModelSettings;
use super::local::{self, LocalOptions};
use super::suitability::{Suitability, judge, lacking, this_build, wish_of};
use crate::folders::Folders;
use crate::process::Run;

const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// A run that has just returned may still count as a session for a moment.
const BUSY_PATIENCE: Duration = Duration::from_secs(1);
/// Longer than a leaving resident takes to finish its requests.
const SUCCESSION_PATIENCE: Duration = Duration::from_secs(90);
const GREETING_PATIENCE: Duration = Duration::from_secs(30);

/// It depends on the home folder alone, because cron has none of a login's XDG variables, and it
/// names the machine and the user, because a home folder can be shared.
pub fn socket(folders: &Folders) -> Socket {
    let host = rustix::system::uname().nodename().to_string_lossy().replace('/', "_");
    let user = rustix::process::geteuid().as_raw();
    let chosen =
        std::env::var_os("INBOARD_RESIDENT_DIR").map(PathBuf::from).filter(|path| path.is_absolute());
    let parent = chosen.unwrap_or_else(|| Folders::under(&folders.home).state);
    Socket::in_folder(parent.join(format!("resident-{user}@{host}")))
}

/// The resident, if one is up.
pub async fn contact(socket: &Socket) -> anyhow::Result<Option<Contact>> {
    let place = socket.folder().display();
    tokio::time::timeout(GREETING_PATIENCE, socket.contact())
        .await
        .map_err(|_| {
            anyhow!("the resident at {place} does not answer; if it is stopped, continue or kill it")
        })?
        .with_context(|| format!("cannot reach the resident at {place}"))
}

/// "2 runs (pid 7, 9)".
pub fn describe_runs<'a>(sessions: impl IntoIterator<Item = &'a Session>) -> String {
    let pids: Vec<_> = sessions.into_iter().map(|session| session.pid.to_string()).collect();
    format!("{} run{} (pid {})", pids.len(), if pids.len() == 1 { "" } else { "s" }, pids.join(", "))
}

#[derive(Clone)]
pub enum Source {
    Own(Arc<dyn ChatModel>),
    Borrowed(Borrowed),
}

/// Gets a run its model.
#[derive(Clone)]
pub struct Seeker {
    options: LocalOptions,
    pub(super) wish: Wish,
    /// `None` neither borrows nor lends.
    socket: Option<Socket>,
    idle_limit: Option<Duration>,
    folders: Folders,
    run: Run,
    session: Session,
    stop_asked: CancellationToken,
    /// Whether the wish has been found to name a model and a device that exist.
    is_checked: bool,
}

enum Refusal {
    Gone,
    /// Its model suited, and it has made way for this process to load that again.
    Renewed,
    Busy(String),
    Final(String),
}

impl Seeker {
    pub fn new(
        options: &LocalOptions,
        standalone: bool,
        settings: &ModelSettings,
        folders: &Folders,
        run: &Run,
    ) -> Self {
        Self {
            options: options.clone(),
            wish: wish_of(options),
            socket: (!standalone).then(|| socket(folders)),
            idle_limit: settings.resident.idle_limit,
            folders: folders.clone(),
            run: run.clone(),
            session: Session { pid: std::process::id(), api: None },
            stop_asked: CancellationToken::new(),
            is_checked: false,
        }
    }

    /// `inboard stop` cancels `stop_asked`.
    pub fn serving(self, api: Api, stop_asked: CancellationToken) -> Self {
        Self { session: Session { api: Some(api), ..self.session }, stop_asked, ..self }
    }

    /// Seeks the model that a lost resident had, so that a conversation goes on with the same one.
    pub(super) fn succeeding(&self, lost: &Wish) -> Self {
        let mut seeker = self.clone();
        seeker.options.model = lost.model.clone().or(seeker.options.model);
        seeker.options.device = seeker.options.device.or(lost.device.clone());
        seeker.options.context = seeker.options.context.or(lost.context);
        seeker.wish = wish_of(&seeker.options);
        seeker
    }

    pub(super) async fn seek(mut self) -> anyhow::Result<Source> {
        let Some(socket) = &self.socket.clone() else { return Ok(Source::Own(self.load().await?.0)) };
        let mut since = Instant::now();
        let mut noted = false;
        loop {
            if self.run.returned().is_cancelled() {
                bail!("the resident has left, and background work loads no model");
            }
            if let Some(contact) = contact(socket).await? {
                let resident = contact.greeting.clone();
                match self.approach(contact).await {
                    Ok(borrowed) => {
                        let flags = lacking(&resident.wish, &self.wish).join(" ");
                        if !flags.is_empty() {
                            let pid = resident.pid;
                            self.run.note(&format!(
                                "the resident (pid {pid}) is in use, and runs without {flags}"
                            ));
                        }
                        return Ok(Source::Borrowed(borrowed));
                    }
                    Err(Refusal::Busy(why)) if since.elapsed() > BUSY_PATIENCE => bail!(why),
                    Err(Refusal::Final(why)) => bail!(why),
                    Err(Refusal::Gone) if resident.model.is_none() => since = Instant::now(),
                    Err(Refusal::Renewed) => self = self.succeeding(&resident.wish),
                    Err(_) => {}
                }
            } else if let Some(claim) = socket.claim().with_context(|| {
                format!("cannot use {}; --standalone does without it", socket.folder().display())
            })? {
                return self.reside(claim, socket).await;
            } else if since.elapsed() > BUSY_PATIENCE && !std::mem::replace(&mut noted, true) {
                self.run.note("waiting for the previous resident to finish its work");
            }
            if since.elapsed() > SUCCESSION_PATIENCE {
                bail!(
                    "a process holds {} but lends no model; end it",
                    socket.folder().join("lock").display()
                );
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn approach(&mut self, contact: Contact) -> Result<Borrowed, Refusal> {
        let resident = contact.greeting.clone();
        let serving = self.session.is_server();
        if let Some(api) = resident.server().filter(|_| serving) {
            return Err(Refusal::Busy(format!(
                "Inboard is already serving at {} (pid {}); end it with `inboard stop`, \
                 or add --standalone to load a second model",
                api.url, resident.pid
            )));
        }
        let suitability = judge(&resident, &self.wish, &this_build());
        // A server should own its model, so that its supervisor accounts for it and stops it.
        let replace = resident.sessions.is_empty() && (serving || suitability == Suitability::Outdated);
        let renewal = suitability == Suitability::Outdated && !serving;
        // A mistyped model or device must not cost everybody the warm model.
        if matches!(suitability, Suitability::Unsuitable(_)) && !std::mem::replace(&mut self.is_checked, true)
        {
            let (options, folders) = (self.options.clone(), self.folders.clone());
            let checked = on_plain_thread(move || options.check(&folders)).await;
            // It may have taken a while, so the resident is asked anew.
            return Err(checked.map_or_else(|error| Refusal::Final(format!("{error:#}")), |()| Refusal::Gone));
        }
        let why = match suitability {
            Suitability::Unsuitable(why) => Some(why),
            _ if replace => None,
            Suitability::Suits | Suitability::Outdated => {
                return self.borrow(contact, self.run.returned()).await;
            }
            Suitability::NotYetKnown => {
                let looked = self.run.returned().child_token();
                let _looked = looked.clone().drop_guard();
                return self.borrow(contact, looked).await.and(Err(Refusal::Gone));
            }
        };
        match (contact.ask_to_yield().await, why) {
            (false, Some(why)) => Err(Refusal::Busy(in_use(&resident, &why))),
            (true, _) if renewal => Err(Refusal::Renewed),
            _ => Err(Refusal::Gone),
        }
    }

    async fn borrow(&self, contact: Contact, until: CancellationToken) -> Result<Borrowed, Refusal> {
        let pid = contact.greeting.pid;
        let slow = async {
            tokio::time::sleep(Duration::from_secs(5)).await;
            self.run.note(&format!("waiting for the resident (pid {pid}) to load its model"));
            std::future::pending().await
        };
        let borrowed = tokio::select! {
            borrowed = contact.borrow(self.session.clone(), until) => borrowed.map_err(|_| Refusal::Gone)?,
            never = slow => never,
        };
        self.pass_on_stop(borrowed.stop_asked.clone());
        Ok(borrowed)
    }

    fn pass_on_stop(&self, asked: CancellationToken) {
        let ours = self.stop_asked.clone();
        tokio::spawn(async move {
            asked.cancelled().await;
            ours.cancel();
        });
    }

    async fn reside(&self, claim: Claim, socket: &Socket) -> anyhow::Result<Source> {
        let offer = Offer { build: this_build(), wish: self.wish.clone(), idle_limit: self.idle_limit };
        let (lender, session) = Lender::start(claim, offer, self.session.clone())?;
        self.pass_on_stop(lender.stop_asked());

        let (run, resident, log) = (self.run.clone(), lender.clone(), socket.folder().join("log"));
        self.run.stay_for(async move {
            let work = resident.hold();
            drop(session);
            if !run.stays_behind() {
                // A stop waits for the borrowers, who would otherwise load the model again.
                if !resident.stop_asked().is_cancelled() {
                    resident.close();
                }
            } else if let Ok(log) = File::create(log) {
                rustix::stdio::dup2_stderr(log).ok();
            }
            let attend = async {
                run.settled().cancelled().await;
                drop(work);
                run.terminated().cancelled().await;
                resident.close();
                std::future::pending().await
            };
            tokio::select! {
                () = resident.closed() => {}
                () = attend => {}
            }
        });

        let (model, info) = self.load().await.inspect_err(|_| lender.close())?;
        lender.lend(model.clone(), info);
        Ok(Source::Own(model))
    }

    async fn load(&self) -> anyhow::Result<(Arc<dyn ChatModel>, ModelInfo)> {
        let (options, folders, reporter) = (self.options.clone(), self.folders.clone(), self.run.reporter());
        let model = on_plain_thread(move || local::load(&options, &folders, &reporter)).await?;
        let info = model.info().await?;
        Ok((model, info))
    }
}

/// A cancelled run's exit does not wait for such a thread.
async fn on_plain_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (sender, done) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("loader".to_owned()).spawn(move || sender.send(work()).ok())?;
    done.await.context("loading the model crashed")?
}

fn in_use(resident: &Greeting, why: &str) -> String {
    let (user, remedy) = match resident.server() {
        Some(api) => (format!("serves {}", api.url), "end it with `inboard stop`"),
        None => (format!("is in use by {}", describe_runs(&resident.sessions)), "try again when it is idle"),
    };
    format!(
        "the resident (pid {}) {why}, and {user}; {remedy}, or add --standalone if both models fit in memory",
        resident.pid
    )
}
