//! Which model a run talks to: a remote one, the resident's, or its own.

mod downloads;
pub mod local;
mod pausing;
mod replay;
pub mod resident;
mod settings;
mod shared;
mod suitability;

use std::path::PathBuf;
use std::sync::Arc;

use inboard_protocol::ChatModel;
use inboard_server::RemoteModel;
use inboard_server::lend::Api;
use tokio_util::sync::CancellationToken;

use crate::folders::Folders;
use crate::process::Run;
use local::LocalOptions;
use pausing::Pausing;
use replay::Replaying;
pub use replay::ScriptedReply;
pub use resident::Seeker;
pub use settings::{ModelSettings, OUR_KEY};
pub use shared::SharedModel;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    #[command(flatten)]
    pub local: LocalOptions,
    /// Neither borrow the resident's model nor stay behind
    #[arg(long)]
    pub standalone: bool,
    /// Use the model of an OpenAI-compatible server, such as http://gpu-box:8080/v1
    #[arg(long, value_name = "URL")]
    pub openai_base_url: Option<String>,
    /// That server's key [default: $OPENAI_API_KEY]
    #[arg(long, value_name = "KEY")]
    pub openai_api_key: Option<String>,
    /// What this run serves, and the token with which `inboard stop` closes that.
    #[arg(skip)]
    pub serving: Option<(Api, CancellationToken)>,
    /// For benchmarks: take the replies from this script, while the model does their work
    #[arg(long, value_name = "FILE", hide = true)]
    pub replay: Option<PathBuf>,
}

impl ModelArgs {
    /// What names the same model to another run.
    pub fn flags(&self) -> Vec<String> {
        let LocalOptions { model, device, context, .. } = &self.local;
        let named = [
            ("model", model),
            ("device", device),
            ("context", &context.map(|tokens| tokens.to_string())),
            ("openai-base-url", &self.openai_base_url),
            ("openai-api-key", &self.openai_api_key),
        ];
        let named =
            named.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
        named.chain(self.local.tuning().iter().map(|flag| flag.replace(' ', "="))).collect()
    }
}

/// Returns at once. `info()` resolves when the model is ready, or with why it cannot be.
pub fn open(
    args: &ModelArgs,
    settings: &ModelSettings,
    folders: &Folders,
    run: &Run,
) -> anyhow::Result<Arc<dyn ChatModel>> {
    let model: Arc<dyn ChatModel> = match settings.remote(args)? {
        Some(config) => Arc::new(Pausing::new(RemoteModel::new(config)?, run)),
        None => {
            let mut local = args.local.clone();
            // A replay throws its tokens away, and those of random weights are easy to guess.
            local.no_speculation |= args.replay.is_some();
            let mut seeker = Seeker::new(&local, args.standalone, settings, folders, run);
            if let Some((api, stop_asked)) = args.serving.clone() {
                seeker = seeker.serving(api, stop_asked);
            }
            Arc::new(Pausing::new(SharedModel::new(seeker), run))
        }
    };
    Ok(match &args.replay {
        Some(script) => Arc::new(Replaying::new(model, script)?),
        None => model,
    })
}
