mod choice;
mod downloads;
mod mock;

use inboard_models::{Hub, HubError, Machine, Resolved};

const GPU: Machine = Machine { gpu_bytes: Some(24 << 30), ram_bytes: 64 << 30 };
const CPU: Machine = Machine { gpu_bytes: None, ram_bytes: 64 << 30 };

fn resolve(model: Option<&str>, machine: Machine, hub: &Hub) -> Result<Resolved, HubError> {
    inboard_models::resolve(model, &machine, hub, &mut |download| panic!("asked about {download:?}"))
}
