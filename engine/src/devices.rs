//! Finds the devices, proves the GPUs, and loads a model onto them.

use std::path::{Path, PathBuf};

use inboard_backend::{Backend, DeviceInfo, Reference, conformance};
use inboard_cpu::Cpu;
use inboard_cuda::{Cuda, Gpu};
use inboard_models::{Machine, Weights};
use xxhash_rust::xxh3::xxh3_64;

use crate::network::Network;
use crate::plan::{Plan, Room, plan};
use crate::{Device, EngineError, EngineOptions};

/// A second GPU slows every step a little, so it joins only when one leaves less context than this.
const CRAMPED_CONTEXT: usize = 32 * 1024;

pub fn host() -> Result<DeviceInfo, EngineError> {
    Ok(Cpu::new(Some(1))?.info()?)
}

/// The memory that decides which model suits `device`.
pub fn machine(device: &Device) -> Result<Machine, EngineError> {
    let gpu_bytes = gpus(device)?.iter().map(|gpu| gpu.total_bytes).reduce(|a, b| a + b);
    Ok(Machine { gpu_bytes, ram_bytes: host()?.total_bytes })
}

/// The GPUs that `device` allows. None means that the model runs on the host.
pub fn gpus(device: &Device) -> Result<Vec<Gpu>, EngineError> {
    let ordinals = match device {
        Device::Cpu | Device::Reference => return Ok(Vec::new()),
        Device::Auto => return Ok(inboard_cuda::devices().unwrap_or_default()),
        Device::Cuda(ordinals) => ordinals,
    };
    let found = inboard_cuda::devices().map_err(|absent| EngineError::NoGpu(absent.to_string()))?;
    if ordinals.is_empty() {
        return Ok(found);
    }
    let named = |&ordinal: &usize| {
        found.iter().find(|gpu| gpu.ordinal == ordinal).cloned().ok_or_else(|| {
            let names: Vec<String> = found.iter().map(label).collect();
            EngineError::NoSuchGpu { ordinal, found: names.join(", ") }
        })
    };
    ordinals.iter().map(named).collect()
}

fn label(gpu: &Gpu) -> String {
    format!("cuda:{} ({})", gpu.ordinal, gpu.name)
}

/// Compares every kernel with the reference, and returns how many cases there were. A pass is
/// remembered for this card, driver and build.
pub fn self_test(gpu: &Gpu, cache_dir: Option<&Path>) -> Result<usize, EngineError> {
    let marker = cache_dir.map(|folder| pass_marker(gpu, folder));
    if let Some(marker) = &marker {
        // An earlier pass must not outlive a failure.
        let _ = std::fs::remove_file(marker);
    }
    let mut backend = Cuda::new(gpu.ordinal, cache_dir)?;
    let cases = conformance::cases();
    for case in &cases {
        case.check(&mut backend)
            .map_err(|mismatch| EngineError::SelfTest { device: label(gpu), mismatch })?;
    }
    if let Some((folder, marker)) = cache_dir.zip(marker)
        && let Err(error) =
            std::fs::create_dir_all(folder).and_then(|()| std::fs::write(marker, &gpu.identity))
    {
        tracing::warn!("the self-test will run again, as its result could not be saved: {error}");
    }
    Ok(cases.len())
}

fn pass_marker(gpu: &Gpu, cache_dir: &Path) -> PathBuf {
    let build = format!("{} {}", gpu.identity, env!("CARGO_PKG_VERSION"));
    cache_dir.join(format!("self-test-{:016x}.passed", xxh3_64(build.as_bytes())))
}

struct Opened {
    backend: Box<dyn Backend>,
    room: Room,
}

impl Opened {
    fn new(backend: impl Backend + 'static, gpu: Option<&Gpu>) -> Result<Self, EngineError> {
        let DeviceInfo { name, free_bytes, total_bytes, prefill_rows, .. } = backend.info()?;
        let other_users = gpu.map(|gpu| gpu.other_users.clone()).unwrap_or_default();
        let room = Room { name, free_bytes, total_bytes, prefill_rows, shared: gpu.is_none(), other_users };
        Ok(Self { backend: Box::new(backend), room })
    }

    fn gpu(gpu: &Gpu, cache_dir: Option<&Path>) -> Result<Self, EngineError> {
        if !cache_dir.is_some_and(|folder| pass_marker(gpu, folder).exists()) {
            self_test(gpu, cache_dir)?;
        }
        Self::new(Cuda::new(gpu.ordinal, cache_dir)?, Some(gpu))
    }
}

pub fn load(weights: &Weights, options: &EngineOptions) -> Result<Network, EngineError> {
    let plan_on = |devices: &[Opened]| {
        let rooms: Vec<Room> = devices.iter().map(|device| device.room.clone()).collect();
        plan(weights, &rooms, options, &|tensor| devices[0].backend.matrix_bytes(tensor))
    };
    let roomy =
        |plan: Plan| options.context.is_some() || plan.context >= CRAMPED_CONTEXT.min(weights.config.context);

    let mut gpus = gpus(&options.device)?;
    let named = matches!(&options.device, Device::Cuda(ordinals) if !ordinals.is_empty());
    if !named {
        gpus.sort_by_key(|gpu| std::cmp::Reverse(gpu.free_bytes));
    }
    let mut devices = Vec::new();
    for gpu in &gpus {
        if !named && !devices.is_empty() && plan_on(&devices).is_ok_and(roomy) {
            break;
        }
        match Opened::gpu(gpu, options.cache_dir.as_deref()) {
            Ok(opened) => devices.push(opened),
            Err(error) if gpu.other_users.is_empty() => return Err(error),
            // With hardly any memory left, even opening the card or testing it fails.
            Err(error) => {
                return Err(EngineError::Held { users: gpu.other_users.join(", "), error: error.into() });
            }
        }
    }
    if options.device == Device::Reference {
        devices.push(Opened::new(Reference::new(), None)?);
    } else if devices.is_empty() {
        devices.push(Opened::new(Cpu::new(options.threads)?, None)?);
    }
    let plan = plan_on(&devices)?;
    Ok(Network::load(weights, plan, devices.into_iter().map(|device| device.backend).collect())?)
}
