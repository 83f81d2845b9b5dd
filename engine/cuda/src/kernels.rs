//! Launches, and the one function that hands them to the driver.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CString;
use std::rc::Rc;

use inboard_backend::Result;

use crate::driver::{Address, Card, Context, Function, Geometry};
use crate::ptx::{self, Entry, Parameter};

/// CUDA 12.3, the first that keeps the overlap of kernels in a captured graph.
const OVERLAP_DRIVER: u32 = 12030;

pub trait Argument: bytemuck::Pod {
    const KIND: Parameter = Parameter::Struct { bytes: size_of::<Self>() };
}

impl Argument for Address {
    const KIND: Parameter = Parameter::Address;
}

impl Argument for u32 {
    const KIND: Parameter = Parameter::Integer;
}

impl Argument for f32 {
    const KIND: Parameter = Parameter::Float;
}

/// Declares a struct that a kernel takes by value. Its twin of the same name is in `kernels/`.
macro_rules! argument {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident $fields:tt) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        $visibility struct $name $fields

        impl $crate::kernels::Argument for $name {}
    };
}
pub(crate) use argument;

#[derive(Debug, Clone)]
pub struct Launch {
    pub kernel: &'static str,
    /// Its shared memory comes on top of what the kernel declares.
    pub geometry: Geometry,
    arguments: Vec<(Parameter, Vec<u8>)>,
    /// Tells apart the uses of one kernel in a profile.
    pub detail: String,
    /// The weights, keys, values and state that it moves.
    pub bytes: u64,
}

impl Launch {
    pub fn new<const N: usize>(kernel: &'static str, grid: [u32; N], threads: u32) -> Self {
        let grid = std::array::from_fn(|axis| grid.get(axis).copied().unwrap_or(1));
        let geometry = Geometry { grid, threads, shared_bytes: 0 };
        Self { kernel, geometry, arguments: Vec::new(), detail: String::new(), bytes: 0 }
    }

    pub fn with<A: Argument>(mut self, argument: A) -> Self {
        self.arguments.push((A::KIND, bytemuck::bytes_of(&argument).to_vec()));
        self
    }

    pub fn sharing(mut self, bytes: u32) -> Self {
        self.geometry.shared_bytes = bytes;
        self
    }

    pub fn moving(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }

    pub fn described(self, detail: String) -> Self {
        Self { detail, ..self }
    }

    fn check(&self, entry: &Entry) -> std::result::Result<(), String> {
        let given = || self.arguments.iter().map(|(kind, _)| kind);
        if given().eq(&entry.parameters) {
            return Ok(());
        }
        Err(format!("{} takes {:?}, not {:?}", entry.name, entry.parameters, given().collect::<Vec<_>>()))
    }
}

pub struct Kernels {
    context: Rc<Context>,
    by_name: HashMap<String, (Entry, Function)>,
    /// Whether a kernel can start while the one before it still runs.
    pub can_overlap: bool,
}

impl Kernels {
    pub fn load(context: &Rc<Context>, card: &Card) -> Result<Self> {
        let damaged = || context.failure("this build's kernels are damaged".into());
        let mut by_name = HashMap::new();
        for text in ptx::modules(card.capability) {
            let text = text.map_err(|_| damaged())?;
            let entries = ptx::entries(&text).ok_or_else(damaged)?;
            let image = CString::new(text).map_err(|_| damaged())?;
            let functions = Function::load(context, &image, entries.iter().map(|entry| entry.name.as_str()))?;
            for (entry, function) in entries.into_iter().zip(functions) {
                function.allow_most_shared_memory(card)?;
                by_name.insert(entry.name.clone(), (entry, function));
            }
        }
        let can_overlap = card.capability >= ptx::OVERLAPPING && card.driver_version >= OVERLAP_DRIVER;
        Ok(Self { context: Rc::clone(context), by_name, can_overlap })
    }

    /// The first launch never overlaps, so a copy before it has ended by the time that any of them starts.
    pub fn enqueue(&self, launches: &[Launch], overlap: bool) -> Result<()> {
        for (index, launch) in launches.iter().enumerate() {
            let missing = || self.context.failure(format!("there is no kernel {}", launch.kernel));
            let (entry, function) = self.by_name.get(launch.kernel).ok_or_else(missing)?;
            launch.check(entry).map_err(|message| self.context.failure(message))?;
            let shared_bytes = launch.geometry.shared_bytes + entry.shared_bytes;
            let arguments: Vec<&[u8]> = launch.arguments.iter().map(|(_, bytes)| &bytes[..]).collect();
            let overlap = overlap && self.can_overlap && index > 0;
            // SAFETY: the arguments have just been checked against the PTX.
            unsafe { function.launch(Geometry { shared_bytes, ..launch.geometry }, &arguments, overlap) }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_of_the_wrong_number_kind_or_size_are_refused() {
        argument! { struct One { word: u32 } }
        argument! { struct Two { words: [u32; 2] } }
        let parameters = vec![Parameter::Integer, Parameter::Struct { bytes: 8 }];
        let entry = Entry { name: "kernel".into(), parameters, shared_bytes: 0 };
        let launch = || Launch::new("kernel", [1], 32);
        assert_eq!(launch().with(1u32).with(Two::default()).check(&entry), Ok(()));
        for wrong in [
            launch().with(1u32),
            launch().with(1f32).with(Two::default()),
            launch().with(1u32).with(One::default()),
            launch().with(1u32).with(Address::default()),
            launch().with(1u32).with(Two::default()).with(1u32),
        ] {
            assert!(wrong.check(&entry).is_err(), "{wrong:?}");
        }
    }
}
