//! The kernels' PTX, which `tools/ptx.py` writes, and what it declares.

use std::io::Read;

use flate2::read::GzDecoder;

/// The first architecture whose kernels wait for the previous one themselves, and so may overlap it.
pub const OVERLAPPING: u32 = 90;

/// The one architecture whose tensor cores take their work from four warps at once.
pub const WARPGROUPS: u32 = 90;

macro_rules! modules {
    ($architecture:literal) => {
        modules!($architecture: attention delta_chunked delta_step rows sample step_matmul weights)
    };
    ($architecture:literal: $($name:ident)*) => {
        &[$(include_bytes!(concat!("../ptx/", stringify!($name), ".", $architecture, ".ptx.gz"))),*]
    };
}

fn compressed(capability: u32) -> Vec<&'static [u8]> {
    let parts: [&[&[u8]]; 2] = match capability {
        WARPGROUPS => [modules!("90"), modules!("90a": warpgroup_matmul)],
        _ if capability >= OVERLAPPING => [modules!("90"), modules!("90": tiled_matmul)],
        _ => [modules!("80"), modules!("80": tiled_matmul)],
    };
    parts.concat()
}

pub fn modules(capability: u32) -> impl Iterator<Item = std::io::Result<String>> {
    compressed(capability).into_iter().map(|bytes| {
        let mut text = String::new();
        GzDecoder::new(bytes).read_to_string(&mut text).map(|_| text)
    })
}

pub fn hash(capability: u32) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&compressed(capability).concat())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parameter {
    Address,
    Integer,
    Float,
    Struct { bytes: usize },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// The dynamic shared memory that its source declares.
    pub shared_bytes: u32,
}

/// Gives nothing if an entry has a kind of parameter that we cannot pass.
pub fn entries(ptx: &str) -> Option<Vec<Entry>> {
    let preamble = ptx.split(".entry ").next()?;
    let entry = |text: &str| {
        let (name, rest) = text.split_once('(')?;
        let parameters = rest.split_once(')')?.0.split(',').map(parameter).collect::<Option<_>>()?;
        let shared_bytes = match preamble.split_once(&format!(" {name}_shared_bytes = ")) {
            Some((_, value)) => value.split_once(';')?.0.parse().ok()?,
            None => 0,
        };
        Some(Entry { name: name.to_owned(), parameters, shared_bytes })
    };
    ptx.split(".entry ").skip(1).map(entry).collect()
}

fn parameter(declaration: &str) -> Option<Parameter> {
    match declaration.split_whitespace().collect::<Vec<_>>()[..] {
        [".param", ".u64", _] => Some(Parameter::Address),
        [".param", ".u32", _] => Some(Parameter::Integer),
        [".param", ".f32", _] => Some(Parameter::Float),
        [".param", ".align", _, ".b8", array] => {
            Some(Parameter::Struct { bytes: array.split_once('[')?.1.strip_suffix(']')?.parse().ok()? })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_entries(capability: u32) -> Vec<Entry> {
        modules(capability).flat_map(|ptx| entries(&ptx.unwrap()).unwrap()).collect()
    }

    #[test]
    fn parameters_and_shared_memory_are_read_from_the_ptx() {
        use Parameter::{Address, Float, Integer, Struct};
        let entries = all_entries(80);
        let entry = |name| entries.iter().find(|entry| entry.name == name).unwrap();
        assert_eq!(
            entry("normalize").parameters,
            [Address, Address, Integer, Address, Float, Address, Integer]
        );
        assert_eq!(entry("embed").parameters, [Address, Address, Struct { bytes: 32 }, Address]);
        assert_eq!((entry("embed").shared_bytes, entry("tiled_matmul_32").shared_bytes), (0, 8192));
        assert_eq!(entries, all_entries(120));
    }

    #[test]
    fn every_kernel_that_may_overlap_the_previous_one_waits_for_it() {
        for ptx in modules(OVERLAPPING).chain(modules(120)) {
            let ptx = ptx.unwrap();
            assert!(ptx.split(".entry ").skip(1).all(|entry| entry.contains("griddepcontrol.wait")));
            // The assembler may move a load that is marked as read-only ahead of the wait.
            assert!(!ptx.contains("ld.global.nc"));
        }
    }
}
