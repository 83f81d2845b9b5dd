//! Finds the devices, proves the GPUs, and loads a model onto them.

use std::path::{Path, PathBuf};

use inboard_backend::{Backend, DeviceInfo, Reference, conformance};
use inboard_cpu::Cpu;
use inboard_cuda::{Absent, Ceilings, Cuda, Gpu};
use inboard_models::{Machine, Weights};
use xxhash_rust::xxh3::xxh3_64;

use crate::network::Network;
use crate::plan::{Room, plan};
use crate::{Device, EngineError, EngineOptions};

/// A second GPU slows every step a little, so it joins only when one leaves less context than this.
const CRAMPED_CONTEXT: usize = 32 * 1024;

pub fn host() -> Result<DeviceInfo, EngineError> {
    Ok(Cpu::new(None)?.info()?)
}

/// The memory that decides which model suits `device`.
pub fn machine(device: &Device) -> Result<Machine, EngineError> {
    let gpu_bytes = gpus(device)?.iter().map(|gpu| gpu.total_bytes).reduce(|a, b| a + b);
    Ok(Machine { gpu_bytes, ram_bytes: inboard_cpu::ram()?.total })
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

/// Why [`Device::Auto`] finds no GPU on a machine that seems to have one.
pub fn gpu_trouble() -> Option<Absent> {
    inboard_cuda::devices().err().filter(|absent| !matches!(absent, Absent::NoDriver | Absent::NoCard))
}

/// Of the first GPU that `device` allows.
pub fn ceilings(device: &Device) -> Result<(String, Ceilings), EngineError> {
    let gpus = gpus(device)?;
    let gpu = gpus.first().ok_or(EngineError::NeedsGpu)?;
    Ok((label(gpu), Cuda::new(gpu.ordinal, None)?.ceilings()?))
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
    let mut backend = Cuda::new(gpu.ordinal, None)?;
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

/// Whether a load will first have the kernels compiled and tested, which can take a minute or two.
pub fn is_first_use(options: &EngineOptions) -> bool {
    let gpus = gpus(&options.device).unwrap_or_default();
    !gpus.is_empty() && !gpus.iter().any(|gpu| has_passed(gpu, options.cache_dir.as_deref()))
}

fn has_passed(gpu: &Gpu, cache_dir: Option<&Path>) -> bool {
    cache_dir.is_some_and(|folder| pass_marker(gpu, folder).exists())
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
    fn new(backend: impl Backend + 'static) -> Result<Self, EngineError> {
        let DeviceInfo { name, free_bytes, total_bytes, prefill_rows, .. } = backend.info()?;
        let room = Room { name, free_bytes, total_bytes, prefill_rows, gpu: None, other_users: Vec::new() };
        Ok(Self { backend: Box::new(backend), room })
    }

    fn gpu(gpu: &Gpu, cache_dir: Option<&Path>) -> Result<Self, EngineError> {
        if !has_passed(gpu, cache_dir) {
            self_test(gpu, cache_dir)?;
        }
        let cuda = Cuda::new(gpu.ordinal, cache_dir)?;
        let other_users = cuda.other_users()?;
        let Self { backend, room } = Self::new(cuda)?;
        Ok(Self { backend, room: Room { gpu: Some(gpu.ordinal), other_users, ..room } })
    }
}

pub fn load(weights: &Weights, options: &EngineOptions) -> Result<Network, EngineError> {
    let plan_on = |devices: &[Opened]| {
        let rooms: Vec<Room> = devices.iter().map(|device| device.room.clone()).collect();
        plan(weights, &rooms, options, &|tensor| devices[0].backend.matrix_bytes(tensor))
    };
    let open = |gpu: &Gpu| {
        // With hardly any memory left, even opening the card or testing it fails.
        Opened::gpu(gpu, options.cache_dir.as_deref()).map_err(|error| {
            let users = gpu.other_users(gpu.free_bytes()).join(", ");
            if users.is_empty() { error } else { EngineError::Held { users, error: error.into() } }
        })
    };

    let mut gpus = gpus(&options.device)?;
    let mut devices = if matches!(&options.device, Device::Cuda(ordinals) if !ordinals.is_empty()) {
        gpus.iter().map(open).collect::<Result<Vec<_>, _>>()?
    } else {
        if gpus.len() > 1 {
            gpus.sort_by_cached_key(|gpu| std::cmp::Reverse(gpu.free_bytes()));
        }
        let enough = options.context.unwrap_or(CRAMPED_CONTEXT.min(weights.config.context));
        gather(gpus.iter().map(open), enough, |devices| plan_on(devices).ok().map(|plan| plan.context))?
    };
    if options.device == Device::Reference {
        devices.push(Opened::new(Reference::new())?);
    } else if devices.is_empty() {
        devices.push(Opened::new(Cpu::new(options.threads)?)?);
    }
    let plan = plan_on(&devices)?;
    Ok(Network::load(weights, plan, devices.into_iter().map(|device| device.backend).collect())?)
}

/// Opens cards in turn until they hold `enough` context. Once the model fits, a further card that
/// fails or adds nothing is passed over.
fn gather<T>(
    mut cards: impl Iterator<Item = Result<T, EngineError>>,
    enough: usize,
    context_on: impl Fn(&[T]) -> Option<usize>,
) -> Result<Vec<T>, EngineError> {
    let (mut taken, mut context) = (Vec::new(), None);
    while context < Some(enough)
        && let Some(card) = cards.next()
    {
        match card {
            Ok(card) => {
                taken.push(card);
                match context_on(&taken) {
                    with_it if context.is_some() && with_it <= context => drop(taken.pop()),
                    with_it => context = with_it,
                }
            }
            Err(error) if context.is_none() => return Err(error),
            Err(error) => tracing::warn!("a further GPU is left out: {error}"),
        }
    }
    Ok(taken)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn further_cards_join_only_while_they_help() {
        // Weights take 10, every card needs 3 for itself, and a card of 0 does not open.
        let gathered = |cards: &[usize]| {
            let open =
                |&card: &usize| if card > 0 { Ok(card) } else { Err(EngineError::NoGpu(String::new())) };
            let context_on = |cards: &[usize]| cards.iter().sum::<usize>().checked_sub(10 + 3 * cards.len());
            gather(cards.iter().map(open), 5, context_on).ok()
        };
        assert_eq!(gathered(&[20, 20]), Some(vec![20]));
        assert_eq!(gathered(&[12, 12, 12]), Some(vec![12, 12]));
        assert_eq!(gathered(&[14, 0, 4, 1]), Some(vec![14, 4]));
        assert_eq!(gathered(&[12, 0]), None);
    }
}
