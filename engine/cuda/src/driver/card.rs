//! Finds the driver and its cards.

use std::ffi::CStr;
use std::path::Path;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};

use super::{describe, fetch};

/// CUDA 12.1, the first that reads our PTX.
const OLDEST_DRIVER: u32 = 12010;
const OLDEST_CAPABILITY: u32 = 80;
/// Windows mounts its driver here, where a distribution's loader does not always look.
const WSL_DRIVER: &CStr = c"/usr/lib/wsl/lib/libcuda.so.1";

/// Why there is no GPU to use.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Absent {
    #[error("no NVIDIA driver is installed")]
    NoDriver,
    #[error("libcuda.so is the CUDA toolkit's stub, not a driver; take its folder off LD_LIBRARY_PATH")]
    Stub,
    #[error(
        "the NVIDIA driver offers CUDA {}.{}, and 12.1 is needed; install driver 530 or later",
        version / 1000,
        version % 1000 / 10
    )]
    OldDriver { version: u32 },
    #[error("the NVIDIA driver finds no GPU")]
    NoCard,
    #[error("{name} is too old: the kernels need compute capability 8.0 (RTX 30 series, A100) or later")]
    OldCard { name: String },
    #[error("the NVIDIA driver does not start: {0}")]
    Failed(String),
}

impl From<DriverError> for Absent {
    fn from(error: DriverError) -> Self {
        match error.0 {
            CUresult::CUDA_ERROR_STUB_LIBRARY => Self::Stub,
            CUresult::CUDA_ERROR_NO_DEVICE => Self::NoCard,
            _ => Self::Failed(describe(error)),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Card {
    pub(super) handle: sys::CUdevice,
    pub ordinal: usize,
    pub name: String,
    pub uuid: u128,
    /// 86 for sm_86.
    pub capability: u32,
    /// 12040 for CUDA 12.4.
    pub driver_version: u32,
    pub total_bytes: u64,
    pub processors: u32,
    pub shared_bytes_per_processor: u32,
    pub l2_bytes: u64,
}

/// The cards that can run our kernels. There is at least one.
pub fn cards() -> Result<Vec<Card>, Absent> {
    // The driver settles which cards a process sees when it starts, so it is asked once.
    static CARDS: OnceLock<Result<Vec<Card>, Absent>> = OnceLock::new();
    CARDS.get_or_init(find_cards).clone()
}

fn find_cards() -> Result<Vec<Card>, Absent> {
    if !load_library() {
        return Err(Absent::NoDriver);
    }
    // SAFETY: the call only writes the version.
    let version = fetch(0, |version| unsafe { sys::cuDriverGetVersion(version) })? as u32;
    result::init()?;
    if version < OLDEST_DRIVER {
        return Err(Absent::OldDriver { version });
    }
    let all = (0..result::device::get_count()?).map(|ordinal| query(ordinal, version));
    let (usable, old): (Vec<_>, Vec<_>) = all
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .partition(|card| card.capability >= OLDEST_CAPABILITY);
    if usable.is_empty() {
        return Err(old
            .into_iter()
            .next()
            .map_or(Absent::NoCard, |card| Absent::OldCard { name: card.name }));
    }
    Ok(usable)
}

pub fn is_wsl() -> bool {
    Path::new("/dev/dxg").exists()
}

/// cudarc panics on a missing library, so this comes before any other call.
fn load_library() -> bool {
    // SAFETY: loading NVIDIA's driver runs only its own initialisers. Once WSL's is loaded, and it is
    // never closed, cudarc finds it by its soname.
    unsafe {
        sys::is_culib_present()
            || (!libc::dlopen(WSL_DRIVER.as_ptr(), libc::RTLD_LAZY).is_null() && sys::is_culib_present())
    }
}

fn query(ordinal: i32, driver_version: u32) -> Result<Card, DriverError> {
    let handle = result::device::get(ordinal)?;
    // SAFETY: the driver has just given this handle.
    let attribute = |which| unsafe { result::device::get_attribute(handle, which) }.map(|value| value as u32);
    // SAFETY: as above.
    let total_bytes = unsafe { result::device::total_mem(handle) }? as u64;
    Ok(Card {
        handle,
        ordinal: ordinal as usize,
        name: result::device::get_name(handle)?,
        uuid: u128::from_be_bytes(bytemuck::cast(result::device::get_uuid(handle)?.bytes)),
        capability: 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        driver_version,
        total_bytes,
        processors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        shared_bytes_per_processor: attribute(
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
        )?,
        l2_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
    })
}
