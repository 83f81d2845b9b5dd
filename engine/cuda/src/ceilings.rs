//! How fast a card moves bytes, which bounds everything else.

use std::time::Instant;

use inboard_backend::Result;

use crate::backend::Cuda;
use crate::device::Device;
use crate::driver::Address;

/// The recurrent state of a 27B model.
const CHECKPOINT_BYTES: usize = 157_000_000;
const REPEATS: usize = 5;

#[derive(Debug, Clone, Copy, serde::Serialize)]
pub struct Ceilings {
    pub read_gb_s: f64,
    /// Counting the bytes read and the bytes written.
    pub copy_gb_s: f64,
    /// Into fresh memory, as a checkpoint is saved.
    pub to_host_gb_s: f64,
    pub from_host_gb_s: f64,
}

impl Cuda {
    pub fn ceilings(&mut self) -> Result<Ceilings> {
        let device = &mut self.device;
        let (read_gb_s, bytes) = (device.bandwidth()? / 1e9, device.uncached_bytes()?);
        let memory = device.allocate_zeroed(bytes)?;
        let measured = time_copies(device, memory, bytes, read_gb_s);
        device.free(memory, bytes).and(measured)
    }
}

fn time_copies(device: &mut Device, memory: Address, bytes: usize, read_gb_s: f64) -> Result<Ceilings> {
    let mut best_rate = |bytes: usize, work: &mut dyn FnMut(&mut Device) -> Result<()>| -> Result<f64> {
        (0..REPEATS).try_fold(0.0f64, |best, _| {
            let started = Instant::now();
            work(device).and_then(|()| device.context.finish())?;
            Ok(best.max(bytes as f64 / started.elapsed().as_secs_f64() / 1e9))
        })
    };
    let (half, crossing) = (bytes / 2, bytes.min(CHECKPOINT_BYTES));
    let copy_gb_s = best_rate(REPEATS * bytes, &mut |device| {
        (0..REPEATS).try_for_each(|_| device.context.copy(memory + half, memory, half))
    })?;
    let mut saved = Vec::new();
    let to_host_gb_s = best_rate(crossing, &mut |device| {
        device.download(&[(memory, crossing)], saved.push_mut(vec![0; crossing]))
    })?;
    let from_host_gb_s = best_rate(crossing, &mut |device| device.upload(memory, &saved[0]))?;
    Ok(Ceilings { read_gb_s, copy_gb_s, to_host_gb_s, from_host_gb_s })
}
