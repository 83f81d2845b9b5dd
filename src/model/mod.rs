//! Which model a run talks to: a remote one, the resident's, or its own.

mod downloads;
pub mod local;
mod pausing;
pub mod resident;
mod settings;
mod shared;
mod suitability;

use std::sync::Arc;

use inboard_protocol::ChatModel;
use inboard_server::RemoteModel;

use crate::folders::Folders;
use crate::process::Run;
use local::LocalOptions;
use pausing::Pausing;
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
}

/// Returns at once. `info()` resolves when the model is ready, or with why it cannot be.
pub fn open(
    args: &ModelArgs,
    settings: &ModelSettings,
    folders: &Folders,
    run: &Run,
) -> anyhow::Result<Arc<dyn ChatModel>> {
    Ok(match settings.remote(args)? {
        Some(config) => Arc::new(Pausing::new(RemoteModel::new(config)?, run)),
        None => {
            let seeker = Seeker::new(&args.local, args.standalone, settings, folders, run);
            Arc::new(Pausing::new(SharedModel::new(seeker), run))
        }
    })
}
