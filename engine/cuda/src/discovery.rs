//! The machine's GPUs, and who else is using them.

use std::process::{Command, Stdio};

use crate::device::available_bytes;
use crate::driver::{self, Absent, Card, Context};
use crate::ptx;

/// The driver, a context of ours and a desktop take less than this between them.
const IDLE_BYTES: u64 = 1 << 30;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gpu {
    pub ordinal: usize,
    pub name: String,
    pub total_bytes: u64,
    /// The card, driver and kernels. A self-test that has passed holds while this stays the same.
    pub identity: String,
    card: Card,
}

impl Gpu {
    /// It opens a context, which takes a good part of a second.
    pub fn free_bytes(&self) -> u64 {
        // A card that is full, or held exclusively, refuses even a context.
        Context::new(&self.card).and_then(|context| available_bytes(&context)).unwrap_or(0)
    }

    /// Such as `python3 (pid 12, 9.1 GB)`. Nobody is named if nearly all of the card is free.
    pub fn other_users(&self, free_bytes: u64) -> Vec<String> {
        other_users(&self.card, free_bytes)
    }
}

/// The GPUs that can run our kernels: at least one, or the reason why not. It opens none of them.
pub fn devices() -> Result<Vec<Gpu>, Absent> {
    let describe = |card: Card| Gpu {
        ordinal: card.ordinal,
        name: card.name.clone(),
        total_bytes: card.total_bytes,
        identity: identity(&card),
        card,
    };
    Ok(driver::cards()?.into_iter().map(describe).collect())
}

pub fn other_users(card: &Card, free_bytes: u64) -> Vec<String> {
    let busy = card.total_bytes.saturating_sub(free_bytes) > IDLE_BYTES;
    if busy { users(&list_processes(), card.uuid, std::process::id()) } else { Vec::new() }
}

pub fn identity(card: &Card) -> String {
    // Drivers of several releases report one CUDA version, and each compiles the PTX in its own way.
    let release = std::fs::read_to_string("/sys/module/nvidia/version").unwrap_or_default();
    let (major, minor) = (card.driver_version / 1000, card.driver_version % 1000 / 10);
    let driver = format!("driver {} for CUDA {major}.{minor}", release.trim()).replace("  ", " ");
    format!("{} (sm_{}), {driver}, PTX {:016x}", card.name, card.capability, ptx::hash(card.capability))
}

/// nvidia-smi comes with the driver. Without it, nobody is named.
fn list_processes() -> String {
    let query =
        ["--query-compute-apps=gpu_uuid,pid,used_memory,process_name", "--format=csv,noheader,nounits"];
    let program = if driver::is_wsl() { "/usr/lib/wsl/lib/nvidia-smi" } else { "nvidia-smi" };
    let output = Command::new(program).args(query).stdin(Stdio::null()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

fn users(listing: &str, uuid: u128, our_pid: u32) -> Vec<String> {
    let user = |line: &str| {
        let [gpu, pid, mebibytes, path] = line.splitn(4, ", ").collect::<Vec<_>>()[..] else { return None };
        let gpu = u128::from_str_radix(&gpu.strip_prefix("GPU-")?.replace('-', ""), 16).ok()?;
        let pid: u32 = pid.parse().ok()?;
        let name = path.rsplit('/').next()?.replace(char::is_control, "");
        // Under WSL2 the amount is `[N/A]`.
        let amount = mebibytes.parse().map(|amount: f64| format!(", {:.1} GB", amount * 1_048_576.0 / 1e9));
        (gpu == uuid && pid != our_pid).then(|| format!("{name} (pid {pid}{})", amount.unwrap_or_default()))
    };
    listing.lines().filter_map(user).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_other_programs_on_the_same_card_are_named() {
        let listing = "GPU-00000000-0000-0000-0000-0000000000ab, 12, 8678, /usr/bin/python3\n\
                       GPU-00000000-0000-0000-0000-0000000000ab, 7, 400, inboard\n\
                       GPU-00000000-0000-0000-0000-0000000000cd, 13, 100, elsewhere\n\
                       GPU-00000000-0000-0000-0000-0000000000ab, 14, [N/A], /opt/a, b\x1b\n\
                       No running processes found\n";
        assert_eq!(users(listing, 0xab, 7), ["python3 (pid 12, 9.1 GB)", "a, b (pid 14)"]);
    }
}
