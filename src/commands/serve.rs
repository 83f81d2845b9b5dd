//! `inboard serve`: a resident with a TCP port.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use inboard_protocol::ChatModel;
use inboard_server::http::{ApiConfig, Server};
use inboard_server::lend::Api;
use tokio_util::sync::CancellationToken;

use crate::folders::Folders;
use crate::model::local::LocalOptions;
use crate::model::{ModelArgs, ModelSettings, OUR_KEY, Seeker, SharedModel};
use crate::process::{self, Mode, Run};
use crate::setup;

const DEFAULT_PORT: u16 = 8080;
const STOPPED: &str = "the API is closed, as `inboard stop` asked";

#[derive(clap::Args)]
#[group(id = "serve")]
pub struct Args {
    #[command(flatten)]
    local: LocalOptions,
    /// Load a model of its own, and do not lend it to other runs
    #[arg(long)]
    standalone: bool,
    #[command(flatten)]
    api: ApiArgs,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "API")]
pub struct ApiArgs {
    /// The address to listen on; any but loopback needs a key
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on, 0 for any free one [serve's default: 8080]
    #[arg(long, value_name = "N")]
    pub port: Option<u16>,
    /// The key that clients must send [default: $INBOARD_API_KEY]
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// Read the key from a file, which keeps it out of the process list
    #[arg(long, value_name = "PATH", conflicts_with = "api_key")]
    api_key_file: Option<PathBuf>,
    /// Let web pages from this origin call the API; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// The name that the API gives the model, and that -m also finds; may be repeated
    #[arg(long, value_name = "NAME")]
    served_model_name: Vec<String>,
    /// Replies that may run or wait at once; further requests get 429
    #[arg(long, value_name = "N", default_value_t = ApiConfig::default().max_requests,
          value_parser = clap::value_parser!(u32).range(1..=65_536))]
    max_requests: u32,
}

impl ApiArgs {
    fn key(&self) -> anyhow::Result<Option<String>> {
        let key = match &self.api_key_file {
            Some(path) => Some(
                std::fs::read_to_string(path)
                    .with_context(|| format!("cannot read the key in {}", path.display()))?,
            ),
            None => {
                self.api_key.clone().or_else(|| std::env::var(OUR_KEY).ok().filter(|key| !key.is_empty()))
            }
        };
        let Some(key) = key else { return Ok(None) };
        let key = key.trim_start_matches('\u{feff}').trim();
        ensure!(
            !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()),
            "the API key must be one word of printable ASCII characters"
        );
        Ok(Some(key.to_owned()))
    }

    async fn bind(&self, port: u16) -> anyhow::Result<Server> {
        let config = ApiConfig {
            api_key: self.key()?,
            allowed_origins: self.allow_origin.clone(),
            model_names: self.served_model_name.clone(),
            max_requests: self.max_requests,
            ..ApiConfig::default()
        };
        Ok(Server::bind(&self.host, port, config).await?)
    }
}

/// The API of a terminal session that was given `--port`.
pub struct BesideTerminal {
    server: Server,
    closing: CancellationToken,
}

impl BesideTerminal {
    /// Tells `model` of it, so that the resident comes to know it.
    pub async fn bind(args: &ApiArgs, model: &mut ModelArgs, run: &Run) -> anyhow::Result<Option<Self>> {
        let Some(port) = args.port else { return Ok(None) };
        let (server, closing) = (args.bind(port).await?, run.returned().child_token());
        let api = Api { url: server.url(), model_names: args.served_model_name.clone(), beside_run: true };
        model.serving = Some((api, closing.clone()));
        Ok(Some(Self { server, closing }))
    }

    /// Until the session ends, or `inboard stop` asks.
    pub fn serve(self, model: Arc<dyn ChatModel>, run: &Run) {
        run.note(&format!("serving the API at {}", self.server.url()));
        let session = run.clone();
        let serving = tokio::spawn(async move {
            self.server.serve(model, self.closing).await.ok();
            if !session.returned().is_cancelled() {
                session.note(STOPPED);
            }
        });
        // Replies in flight finish after the command has returned.
        run.afterwards(async { drop(serving.await) });
    }
}

pub fn run(args: &Args, folders: &Folders) -> anyhow::Result<ExitCode> {
    let settings = setup::load_settings(folders, false)?;
    let local = setup::local_options(&args.local, &settings)?;
    let settings = setup::model_settings(&settings)?;
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).try_init().ok();
    Ok(process::run(Mode::Service, async |run| match serve(args, &local, &settings, folders, &run).await {
        Ok(()) => 0,
        Err(error) => {
            run.note(&format!("{error:#}"));
            1
        }
    }))
}

async fn serve(
    args: &Args,
    local: &LocalOptions,
    settings: &ModelSettings,
    folders: &Folders,
    run: &Run,
) -> anyhow::Result<()> {
    let server = args.api.bind(args.api.port.unwrap_or(DEFAULT_PORT)).await?;
    let url = server.url();
    run.note(&format!("listening on {url}"));

    let shutdown = run.cancelled().child_token();
    let api = Api { url: url.clone(), model_names: args.api.served_model_name.clone(), beside_run: false };
    let seeker = Seeker::new(local, args.standalone, settings, folders, run).serving(api, shutdown.clone());
    let model = Arc::new(SharedModel::new(seeker));
    let loading = async {
        if let Some(info) = shutdown.run_until_cancelled(model.info()).await.transpose()? {
            let context = info.context_tokens;
            run.note(&format!(
                "serving {} on {} with a context of {context} tokens at {url}",
                info.name, info.device
            ));
        }
        anyhow::Ok(())
    };
    let serving = async { Ok(server.serve(model.clone(), shutdown.clone()).await?) };
    tokio::try_join!(loading, serving)?;
    if !run.cancelled().is_cancelled() {
        run.note(STOPPED);
    }
    Ok(())
}
