//! Loads a model onto its devices.

use inboard_backend::{Backend, DeviceInfo, Reference};
use inboard_cpu::Cpu;
use inboard_models::{Machine, Weights};

use crate::network::Network;
use crate::plan::{Room, plan};
use crate::{Device, EngineError, EngineOptions};

pub fn host() -> Result<DeviceInfo, EngineError> {
    Ok(Cpu::new(Some(1))?.info()?)
}

pub fn load(weights: &Weights, options: &EngineOptions) -> Result<Network, EngineError> {
    let backend: Box<dyn Backend> = match options.device {
        Device::Reference => Box::new(Reference::new()),
        _ => Box::new(Cpu::new(options.threads)?),
    };
    let DeviceInfo { name, free_bytes, total_bytes, prefill_rows, .. } = backend.info()?;
    let room = Room { name, free_bytes, total_bytes, prefill_rows, shared: true, other_users: Vec::new() };
    let plan = plan(weights, &[room], options, &|tensor| backend.matrix_bytes(tensor))?;
    Ok(Network::load(weights, plan, vec![backend])?)
}

/// The memory that decides which model suits `device`.
pub fn machine(_: &Device) -> Result<Machine, EngineError> {
    Ok(Machine { gpu_bytes: None, ram_bytes: host()?.total_bytes })
}
