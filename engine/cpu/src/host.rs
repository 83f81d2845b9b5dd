//! The cores and memory that this process may use.

use std::collections::HashSet;
use std::fs::read_to_string;
use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};

/// Physical cores in our affinity mask, or fewer under a CPU quota. A core's second thread only
/// competes for the same multipliers and memory.
pub fn cores() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    let Ok(mask) = sched_getaffinity(None) else { return allowed };
    let core = |cpu| {
        read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
            .unwrap_or_else(|_| format!("{cpu}"))
    };
    let cores: HashSet<String> = (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).map(core).collect();
    cores.len().clamp(1, allowed)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ram {
    pub total: u64,
    /// Counting file pages that the kernel can drop.
    pub available: u64,
}

/// Where a version of cgroups keeps its memory accounts.
struct Accounts {
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    file_pages: [&'static str; 2],
}

const CGROUP_VERSIONS: [Accounts; 2] = [
    Accounts {
        controller: "",
        limit: "memory.max",
        usage: "memory.current",
        file_pages: ["active_file", "inactive_file"],
    },
    Accounts {
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        file_pages: ["total_active_file", "total_inactive_file"],
    },
];

/// The number after `name` in a file of `name number` lines.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|word| *word == name).and(words.next())?.parse().ok()
    })
}

impl Accounts {
    /// `None` if the group has no limit.
    fn read(&self, group: &Path) -> Option<Ram> {
        let number = |name| read_to_string(group.join(name)).ok()?.trim().parse::<u64>().ok();
        let total = number(self.limit)?;
        let stat = read_to_string(group.join("memory.stat")).unwrap_or_default();
        let droppable = self.file_pages.iter().filter_map(|name| field(&stat, name)).sum();
        let held = number(self.usage).unwrap_or(0).saturating_sub(droppable);
        Some(Ram { total, available: total.saturating_sub(held) })
    }
}

/// The machine's memory, cut down by the limit of our cgroup and of each above it. `root` holds `proc` and `sys`.
pub fn ram(root: &Path) -> Option<Ram> {
    let machine = read_to_string(root.join("proc/meminfo")).ok()?;
    let mut ram = Ram {
        total: field(&machine, "MemTotal:")? << 10,
        available: field(&machine, "MemAvailable:")? << 10,
    };
    let groups = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    for (controller, path) in groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")) {
        for accounts in CGROUP_VERSIONS.iter().filter(|accounts| accounts.controller == controller) {
            let mount = root.join("sys/fs/cgroup").join(controller);
            for limit in Path::new(path).ancestors().filter_map(|group| accounts.read(&mount.join(group))) {
                ram =
                    Ram { total: ram.total.min(limit.total), available: ram.available.min(limit.available) };
            }
        }
    }
    Some(ram)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ram_with(files: &[(&str, &str)]) -> Ram {
        let root = tempfile::tempdir().unwrap();
        let machine = ("proc/meminfo", "MemTotal: 100 kB\nMemFree: 1 kB\nMemAvailable:  60 kB\n");
        for (path, text) in files.iter().chain([&machine]) {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        ram(root.path()).unwrap()
    }

    #[test]
    fn without_a_limit_the_machine_counts() {
        let ram = ram_with(&[("proc/self/cgroup", "0::/\n"), ("sys/fs/cgroup/memory.max", "max\n")]);
        assert_eq!(ram, Ram { total: 102_400, available: 61_440 });
    }

    #[test]
    fn a_parent_group_limits_us_and_its_file_cache_is_free() {
        let ram = ram_with(&[
            ("proc/self/cgroup", "0::/a/b\n"),
            ("sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("sys/fs/cgroup/a/memory.max", "9000\n"),
            ("sys/fs/cgroup/a/memory.current", "8000\n"),
            ("sys/fs/cgroup/a/memory.stat", "anon 5000\ninactive_file 1000\nactive_file 2000\n"),
        ]);
        assert_eq!(ram, Ram { total: 9000, available: 4000 });
    }

    #[test]
    fn a_version_1_container_sees_its_group_at_the_top() {
        let ram = ram_with(&[
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "500\n"),
        ]);
        assert_eq!(ram, Ram { total: 7000, available: 6500 });
    }
}
