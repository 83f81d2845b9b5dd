//! The engine in this process.

use std::sync::Arc;

use inboard_protocol::ChatModel;

use crate::folders::Folders;

#[derive(Clone, Default, clap::Args)]
pub struct LocalOptions {
    /// The model: NAME, OWNER/REPO[:QUANT] or PATH
    #[arg(short, long)]
    pub model: Option<String>,
    /// Where to run it: auto, cpu or cuda[:0,1]
    #[arg(long)]
    pub device: Option<String>,
    /// The context size, in tokens
    #[arg(long, value_name = "N")]
    pub context: Option<u32>,
    /// Threads for the CPU backend
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
}

pub fn load(_: &LocalOptions, _: &Folders) -> anyhow::Result<Arc<dyn ChatModel>> {
    anyhow::bail!("this build has no engine; use --openai-base-url")
}
