//! The models that have short names, and which of them a machine can run.

use std::fmt;

use super::reference::Reference;
use crate::{Gigabytes, memory_needed};

/// Total memory, not what is free: another program's use must not change which model runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Machine {
    /// `None` when the model will run on the CPU.
    pub gpu_bytes: Option<u64>,
    pub ram_bytes: u64,
}

impl Machine {
    /// Of the device that will run the model.
    pub fn memory(&self) -> u64 {
        self.gpu_bytes.unwrap_or(self.ram_bytes)
    }

    pub(super) fn fits(&self, weight_bytes: u64) -> bool {
        memory_needed(weight_bytes) <= self.memory()
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} of {}",
            Gigabytes(self.memory()),
            if self.gpu_bytes.is_some() { "GPU memory" } else { "RAM" }
        )
    }
}

/// When an entry may be chosen without being named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// On a GPU; elsewhere it is too slow to be worth a download.
    Flagship,
    /// Only if it is already downloaded.
    Superseded,
    Smaller,
    /// When no Qwen model can be had, whether or not it fits.
    LastResort,
    /// Only if it is already downloaded and nothing else can be had.
    Toy,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub name: &'static str,
    pub role: Role,
    repo: &'static str,
    quantization: Option<&'static str>,
    revision: Option<&'static str>,
    pub download_bytes: u64,
    /// At four bits.
    pub weight_bytes: u64,
    /// Other repositories with the same model. They are used if downloaded, and never fetched.
    pub copies: &'static [&'static str],
}

const fn gguf(
    name: &'static str,
    role: Role,
    repo: &'static str,
    megabytes: u64,
    copies: &'static [&'static str],
) -> Entry {
    let bytes = megabytes * 1_000_000;
    Entry {
        name,
        role,
        repo,
        quantization: Some("Q4_K_M"),
        revision: None,
        download_bytes: bytes,
        weight_bytes: bytes,
        copies,
    }
}

const fn bf16(name: &'static str, role: Role, repo: &'static str, megabytes: u64) -> Entry {
    Entry {
        quantization: None,
        weight_bytes: megabytes * 1_000_000 / 3,
        ..gguf(name, role, repo, megabytes, &[])
    }
}

/// Best first. Where a publisher offers files with and without the MTP head, these have it.
pub(super) static CATALOG: [Entry; 10] = [
    Entry {
        quantization: Some("UD-Q4_K_M"),
        // Its files have been replaced under the same names, with other tensor types.
        revision: Some("4ca720788d1e01f1bff70c033e0d0028fd02e502"),
        ..gguf(
            "qwen3.8-27b",
            Role::Flagship,
            "unsloth/Qwen3.8-27B-GGUF",
            16_464,
            &[
                "lmstudio-community/Qwen3.8-27B-GGUF",
                "bartowski/Qwen3.8-27B-GGUF",
                "ggml-org/Qwen3.8-27B-GGUF",
                "Qwen/Qwen3.8-27B",
                "Qwen/Qwen3.8-27B-FP8",
            ],
        )
    },
    gguf(
        "qwen3.6-27b",
        Role::Superseded,
        "unsloth/Qwen3.6-27B-MTP-GGUF",
        17_100,
        &[
            "unsloth/Qwen3.6-27B-GGUF",
            "bartowski/Qwen_Qwen3.6-27B-GGUF",
            "Qwen/Qwen3.6-27B",
            "Qwen/Qwen3.6-27B-FP8",
        ],
    ),
    gguf(
        "qwen3.5-27b",
        Role::Superseded,
        "unsloth/Qwen3.5-27B-GGUF",
        16_700,
        &["bartowski/Qwen_Qwen3.5-27B-GGUF", "Qwen/Qwen3.5-27B", "Qwen/Qwen3.5-27B-FP8"],
    ),
    gguf(
        "qwen3.5-9b",
        Role::Smaller,
        "unsloth/Qwen3.5-9B-MTP-GGUF",
        5_900,
        &["unsloth/Qwen3.5-9B-GGUF", "Qwen/Qwen3.5-9B"],
    ),
    gguf(
        "qwen3.5-4b",
        Role::Smaller,
        "unsloth/Qwen3.5-4B-MTP-GGUF",
        2_800,
        &["unsloth/Qwen3.5-4B-GGUF", "Qwen/Qwen3.5-4B"],
    ),
    gguf(
        "qwen3.5-2b",
        Role::Smaller,
        "unsloth/Qwen3.5-2B-MTP-GGUF",
        1_300,
        &["unsloth/Qwen3.5-2B-GGUF", "Qwen/Qwen3.5-2B"],
    ),
    gguf("qwen3.5-0.8b", Role::Smaller, "unsloth/Qwen3.5-0.8B-GGUF", 530, &["Qwen/Qwen3.5-0.8B"]),
    bf16("smollm2-1.7b", Role::LastResort, "HuggingFaceTB/SmolLM2-1.7B-Instruct", 3_425),
    bf16("smollm2-360m", Role::Toy, "HuggingFaceTB/SmolLM2-360M-Instruct", 726),
    bf16("smollm2-135m", Role::Toy, "HuggingFaceTB/SmolLM2-135M-Instruct", 271),
];

impl Entry {
    /// By its short name, or by its repository's without the owner.
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = name.to_ascii_lowercase();
        CATALOG.iter().find(|entry| entry.name == name.strip_suffix("-instruct").unwrap_or(&name))
    }

    pub fn source(&self) -> Reference<'static> {
        Reference { repo: self.repo, quantization: self.quantization, revision: self.revision }
    }

    pub fn is_qwen(&self) -> bool {
        matches!(self.role, Role::Flagship | Role::Superseded | Role::Smaller)
    }

    /// Whether it may be downloaded for this machine without being named.
    pub fn is_default_for(&self, machine: &Machine) -> bool {
        match self.role {
            Role::Flagship => machine.gpu_bytes.is_some() && machine.fits(self.weight_bytes),
            Role::Smaller => machine.fits(self.weight_bytes),
            Role::LastResort => true,
            Role::Superseded | Role::Toy => false,
        }
    }
}

pub(super) fn names() -> String {
    CATALOG.each_ref().map(|entry| entry.name).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_machine_gets_the_best_model_that_fits() {
        const MIB: u64 = 1 << 20;
        for (gpu, ram, expected) in [
            (Some(81_559), 8_000, "qwen3.8-27b"),
            // The least that a card sold as 24 GB reports.
            (Some(22_731), 8_000, "qwen3.8-27b"),
            (Some(20_475), 64_000, "qwen3.5-9b"),
            (Some(12_288), 64_000, "qwen3.5-9b"),
            (Some(8_192), 64_000, "qwen3.5-4b"),
            (Some(4_096), 64_000, "qwen3.5-2b"),
            (None, 256_000, "qwen3.5-9b"),
            (None, 7_800, "qwen3.5-4b"),
            (None, 2_500, "qwen3.5-0.8b"),
            (None, 1_900, "smollm2-1.7b"),
        ] {
            let machine = Machine { gpu_bytes: gpu.map(|size| size * MIB), ram_bytes: ram * MIB };
            assert_eq!(
                CATALOG.iter().find(|entry| entry.is_default_for(&machine)).unwrap().name,
                expected,
                "{machine}"
            );
        }
    }
}
