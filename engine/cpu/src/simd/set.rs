//! Choosing an instruction set at run time.

use std::fmt;
use std::str::FromStr;

use inboard_backend::{BackendError, Result};

use super::Simd;
use super::portable::Portable;
#[cfg(target_arch = "x86_64")]
use super::{avx2::Avx2, avx512::Avx512, verify::mismatch};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InstructionSet {
    /// With VNNI.
    Avx512,
    Avx2,
    Portable,
}

impl InstructionSet {
    const ALL: [Self; 3] = [Self::Avx512, Self::Avx2, Self::Portable];

    /// The sets that this processor has, the fastest first. The last is always [`Self::Portable`].
    pub fn available() -> Vec<Self> {
        Self::ALL.into_iter().filter(|&set| Isa::detect(set).is_some()).collect()
    }

    const fn key(self) -> &'static str {
        match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Portable => "portable",
        }
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avx512 => "AVX-512 VNNI",
            Self::Avx2 => "AVX2",
            Self::Portable => "portable",
        })
    }
}

impl FromStr for InstructionSet {
    type Err = String;

    fn from_str(name: &str) -> std::result::Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|set| set.key().eq_ignore_ascii_case(name))
            .ok_or_else(|| format!("choose one of {}", Self::ALL.map(Self::key).join(", ")))
    }
}

/// A generic closure.
pub trait WithSimd {
    type Output;

    fn with<S: Simd>(self, simd: S) -> Self::Output;
}

/// A set that can be run here.
#[derive(Debug, Clone, Copy)]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    Portable,
    /// The kernels as AVX-512 runs them, for processors without it.
    #[cfg(test)]
    Avx512Twin,
}

impl Isa {
    fn detect(set: InstructionSet) -> Option<Self> {
        match set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => Avx2::detect().map(Self::Avx2),
            _ => (set == InstructionSet::Portable).then_some(Self::Portable),
        }
    }

    pub fn fastest() -> Self {
        InstructionSet::ALL.into_iter().find_map(Self::detect).unwrap_or(Self::Portable)
    }

    pub fn verified(set: InstructionSet) -> Result<Self> {
        let isa = Self::detect(set)
            .ok_or_else(|| BackendError::Unsupported(format!("this processor does not have {set}")))?;
        let wrong: Option<&str> = match isa {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => mismatch(simd, Portable::<16, false>),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => mismatch(simd, Portable::<8, true>),
            _ => None,
        };
        wrong.map_or(Ok(isa), |operation| {
            Err(BackendError::Device {
                device: format!("CPU ({set})"),
                message: format!(
                    "its `{operation}` gives a wrong result; please report this with the processor's model"
                ),
            })
        })
    }

    pub fn dispatch<W: WithSimd>(self, work: W) -> W::Output {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => work.with(simd),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => work.with(simd),
            Self::Portable => work.with(Portable::<8, false>),
            #[cfg(test)]
            Self::Avx512Twin => work.with(Portable::<16, false>),
        }
    }

    /// Every set that the host has, and the stand-in for AVX-512.
    #[cfg(test)]
    pub fn testable() -> impl Iterator<Item = Self> {
        InstructionSet::available()
            .into_iter()
            .map(|set| Self::verified(set).unwrap())
            .chain([Self::Avx512Twin])
    }
}
