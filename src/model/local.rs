//! The engine in this process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use clap::builder::RangedU64ValueParser;
use inboard_engine::{BadDevice, ChatEngine, Device, Engine, EngineOptions, KvFormat, Language};
use inboard_models::{ChatFormat, Download, Gigabytes, Hub, Model, OpenOptions, Progress};
use inboard_protocol::ChatModel;

use crate::folders::Folders;
use crate::reporter::Reporter;

#[derive(Clone, Default, clap::Args)]
pub struct LocalOptions {
    /// The model: NAME, OWNER/REPO[:QUANT] or PATH
    #[arg(short, long)]
    pub model: Option<String>,
    /// Where to run it: auto, cpu or cuda[:0,1]
    #[arg(long, value_parser = checked_device)]
    pub device: Option<String>,
    /// The context size, in tokens [default: the longest that fits]
    #[arg(long, value_name = "N")]
    pub context: Option<u32>,
    /// Threads for the CPU backend [default: one for each core]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    pub threads: Option<usize>,
    /// Bits for each cached key and value [default: 16, or 8 if that leaves under 64K of context]
    #[arg(long, value_name = "BITS")]
    kv_bits: Option<KvBits>,
    /// Decode one token a step; the text is the same
    #[arg(long)]
    pub no_speculation: bool,
    /// Disk space for what the model has read, so that a restart need not read it again [default: 8]
    #[arg(long, value_name = "GIB")]
    disk_cache: Option<u32>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum KvBits {
    #[value(name = "8")]
    Eight,
    #[value(name = "16")]
    Sixteen,
}

fn checked_device(text: &str) -> Result<String, BadDevice> {
    text.parse::<Device>().map(|_| text.to_ascii_lowercase())
}

pub fn hub(folders: &Folders) -> Hub {
    super::downloads::hub(|name| std::env::var(name).ok(), folders).with_progress(Progress::Stderr)
}

impl LocalOptions {
    /// The flags that were given and that act only when the model is loaded, apart from its place and size.
    pub fn tuning(&self) -> Vec<String> {
        let bits = self.kv_bits.as_ref().and_then(clap::ValueEnum::to_possible_value);
        let flags = [
            self.threads.map(|count| format!("--threads {count}")),
            bits.map(|bits| format!("--kv-bits {}", bits.get_name())),
            self.no_speculation.then(|| "--no-speculation".to_owned()),
            self.disk_cache.map(|gibibytes| format!("--disk-cache {gibibytes}")),
        ];
        flags.into_iter().flatten().collect()
    }

    pub fn engine(&self, folders: &Folders) -> Result<EngineOptions, BadDevice> {
        let usual = EngineOptions::default();
        Ok(EngineOptions {
            device: self.device.as_deref().map_or(Ok(Device::Auto), str::parse)?,
            context: self.context.map(|tokens| tokens as usize),
            threads: self.threads,
            kv: self.kv_bits.map(|bits| match bits {
                KvBits::Eight => KvFormat::Q8,
                KvBits::Sixteen => KvFormat::F16,
            }),
            speculate: !self.no_speculation,
            cache_dir: Some(folders.cache.clone()),
            disk_bytes: self.disk_cache.map_or(usual.disk_bytes, |gibibytes| u64::from(gibibytes) << 30),
            ..usual
        })
    }

    /// Fails where [`Self::open`] would for a wrong name, without fetching or loading anything.
    pub fn check(&self, folders: &Folders) -> anyhow::Result<()> {
        let machine = inboard_engine::machine(&self.engine(folders)?.device)?;
        let Some(model) = &self.model else { return Ok(()) };
        let path = inboard_models::look_up(model, &machine, &hub(folders))?;
        Ok(path.as_deref().map_or(Ok(()), Model::check)?)
    }

    /// Finds, fetches and opens the model, and says which it is and why.
    pub fn open(&self, folders: &Folders, reporter: &Reporter) -> anyhow::Result<Model> {
        self.open_with_path(folders, reporter).map(|(model, _)| model)
    }

    pub fn open_with_path(&self, folders: &Folders, reporter: &Reporter) -> anyhow::Result<(Model, PathBuf)> {
        let device = self.engine(folders)?.device;
        let machine = inboard_engine::machine(&device)?;
        if device == Device::Auto
            && machine.gpu_bytes.is_none()
            && let Some(trouble) = inboard_engine::gpu_trouble()
        {
            reporter.note(&format!("no GPU is used: {trouble}"));
        }
        let hub = hub(folders).with_progress(reporter.progress());
        let mut confirm = |download: &Download| {
            reporter.confirm(format!("Download {} ({})?", download.name, Gigabytes(download.bytes)))
        };
        let found = inboard_models::resolve(self.model.as_deref(), &machine, &hub, &mut confirm)?;
        reporter.note(&format!("loading {}, {}", found.name, found.why));
        let cache_dir = Some(folders.cache.clone());
        let options = OpenOptions {
            cache_dir,
            memory_bytes: machine.memory(),
            progress: reporter.progress(),
            ..OpenOptions::default()
        };
        let model = Model::open(&found.path, &options)?;
        // A path is too long, and too private, for the name that clients see.
        let model = if Path::new(&found.name).exists() { model } else { Model { name: found.name, ..model } };
        Ok((model, found.path))
    }
}

pub fn note_first_use(options: &EngineOptions, reporter: &Reporter) {
    if inboard_engine::is_first_use(options) {
        reporter.note("compiling and testing the kernels for this GPU, which can take a minute or two, once");
    }
}

pub fn load(
    options: &LocalOptions,
    folders: &Folders,
    reporter: &Reporter,
) -> anyhow::Result<Arc<dyn ChatModel>> {
    let Model { name, weights, chat, small } = options.open(folders, reporter)?;
    let engine_options = options.engine(folders)?;
    note_first_use(&engine_options, reporter);
    let (engine, format) = std::thread::scope(|scope| {
        let format = scope.spawn(|| ChatFormat::new(&chat).map(Language::preparing_grammars));
        (Engine::start(weights, engine_options), format.join())
    });
    let (engine, format) = (engine?, format.ok().context("reading the model's tokenizer crashed")??);
    reporter.note(&format!(
        "running on {} with a context of {} tokens",
        engine.device(),
        engine.context_tokens()
    ));
    Ok(Arc::new(ChatEngine::new(engine, format, name, small)))
}
