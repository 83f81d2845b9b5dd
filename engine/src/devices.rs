//! Loads a model onto its devices.

use inboard_backend::{Backend, DeviceInfo, Reference};
use inboard_models::{Machine, Weights};

use crate::network::Network;
use crate::plan::{Room, plan};
use crate::{EngineError, EngineOptions};

pub fn host() -> Result<DeviceInfo, EngineError> {
    Ok(Reference::new().info()?)
}

pub fn load(weights: &Weights, options: &EngineOptions) -> Result<Network, EngineError> {
    let backend = Reference::new();
    let DeviceInfo { name, free_bytes, total_bytes, prefill_rows, .. } = backend.info()?;
    let room = Room { name, free_bytes, total_bytes, prefill_rows, shared: true, other_users: Vec::new() };
    let plan = plan(weights, &[room], options, &|tensor| backend.matrix_bytes(tensor))?;
    Ok(Network::load(weights, plan, vec![Box::new(backend)])?)
}

/// The memory that decides which model suits `device`.
pub fn machine(_: &crate::Device) -> Result<Machine, EngineError> {
    Ok(Machine { gpu_bytes: None, ram_bytes: host()?.total_bytes })
}
