//! What can be chosen about an engine.

use std::path::PathBuf;
use std::str::FromStr;

use inboard_backend::KvFormat;

#[derive(Debug, Clone, PartialEq)]
pub struct EngineOptions {
    pub device: Device,
    /// By default the longest that fits.
    pub context: Option<usize>,
    /// By default one for each physical core.
    pub threads: Option<usize>,
    /// By default 16 bits, unless that would leave less than 64K of context.
    pub kv: Option<KvFormat>,
    /// Caps the KV pages of all sequences and the cache together, though never below one context.
    pub kv_tokens: Option<usize>,
    pub speculate: bool,
    /// Host memory for checkpoints. By default an eighth of it, and at most 8 GiB.
    pub checkpoint_bytes: Option<u64>,
    /// Where self-test results and tuning are remembered.
    pub cache_dir: Option<PathBuf>,
    /// How much of `cache_dir` checkpoints may take. Zero keeps none there.
    pub disk_bytes: u64,
}

impl EngineOptions {
    pub(crate) fn checkpoint_folder(&self) -> Option<PathBuf> {
        self.cache_dir.as_ref().filter(|_| self.disk_bytes > 0).map(|cache| cache.join("checkpoints"))
    }
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            device: Device::Auto,
            context: None,
            threads: None,
            kv: None,
            kv_tokens: None,
            speculate: true,
            checkpoint_bytes: None,
            cache_dir: None,
            disk_bytes: 8 << 30,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Device {
    /// The roomiest GPU, all of them if that one is too small, and the CPU if there is none.
    #[default]
    Auto,
    Cpu,
    /// These GPUs. With none named it is like `Auto`, but never the CPU.
    Cuda(Vec<usize>),
    /// Slow and exact, for checking the others.
    Reference,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected auto, cpu, cuda, or distinct GPU numbers as in cuda:0,1")]
pub struct BadDevice;

impl FromStr for Device {
    type Err = BadDevice;

    fn from_str(text: &str) -> Result<Self, BadDevice> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(Vec::new())),
            "reference" => Ok(Self::Reference),
            other => {
                let mut ordinals = Vec::new();
                for number in other.strip_prefix("cuda:").ok_or(BadDevice)?.split(',') {
                    let ordinal = number.trim().parse().ok().filter(|ordinal| !ordinals.contains(ordinal));
                    ordinals.push(ordinal.ok_or(BadDevice)?);
                }
                Ok(Self::Cuda(ordinals))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_parse() {
        assert_eq!("CPU".parse(), Ok(Device::Cpu));
        assert_eq!("cuda:1, 0".parse(), Ok(Device::Cuda(vec![1, 0])));
        for bad in ["gpu", "cuda:", "cuda:0,0", "cuda:-1"] {
            assert_eq!(bad.parse::<Device>(), Err(BadDevice), "{bad}");
        }
    }
}
