//! Which variant of a kernel is fastest on this card, kept on disk from one run to the next.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variant {
    pub warps: u32,
    /// In a step, the blocks that share a panel's columns or a head's keys. In prefill, the most rows in a tile.
    pub size: u32,
}

type Choices = BTreeMap<String, Variant>;

#[derive(Debug, Default)]
pub struct Tuning {
    /// Without a file nothing is swept, since the choices would differ from run to run.
    file: Option<PathBuf>,
    by_shape: Choices,
}

impl Tuning {
    pub fn open(cache_dir: &Path, identity: &str) -> Self {
        let file = cache_dir.join(format!("cuda-tuning-{:016x}.json", xxh3_64(identity.as_bytes())));
        Self { by_shape: read(&file), file: Some(file) }
    }

    /// The first of `variants`, unless a sweep has chosen another.
    pub fn variant(&self, shape: &str, variants: &[Variant]) -> Variant {
        self.by_shape.get(shape).copied().filter(|chosen| variants.contains(chosen)).unwrap_or(variants[0])
    }

    pub fn lacks(&self, shape: &str) -> bool {
        self.file.is_some() && !self.by_shape.contains_key(shape)
    }

    /// A choice that another process has made in the meantime stands, so that all runs give the same bits.
    pub fn record(&mut self, choices: impl IntoIterator<Item = (String, Variant)>) {
        self.by_shape.extend(choices);
        if let Some(file) = &self.file
            && let Err(error) = merge(file, &mut self.by_shape)
        {
            tracing::warn!(%error, file = %file.display(), "the choice of GPU kernels is not kept");
        }
    }

    /// The order of a sum, and so its last bits, depends on the variant.
    pub fn fingerprint(&self, shapes: impl Iterator<Item = impl AsRef<str>>) -> u64 {
        let choices: Vec<_> = shapes.map(|shape| self.by_shape.get(shape.as_ref())).collect();
        xxh3_64(format!("{choices:?}").as_bytes())
    }
}

/// A missing or damaged file only costs another sweep.
fn read(file: &Path) -> Choices {
    std::fs::read(file).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
}

fn merge(file: &Path, choices: &mut Choices) -> std::io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    std::fs::create_dir_all(folder)?;
    let lock = File::create(file.with_extension("lock"))?;
    lock.lock()?;
    choices.extend(read(file));
    let temporary = tempfile::NamedTempFile::new_in(folder)?;
    std::fs::write(&temporary, serde_json::to_vec_pretty(choices)?)?;
    temporary.persist(file).map(drop).map_err(|error| error.error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_choice_for_a_shape_stands_for_everyone() {
        let folder = tempfile::tempdir().unwrap();
        let open = |identity| Tuning::open(folder.path(), identity);
        let choice = |shape: &str, warps| (shape.to_owned(), Variant { warps, size: 1 });
        let (mut first, mut second) = (open("card"), open("card"));
        first.record([choice("a", 2)]);
        second.record([choice("a", 4), choice("b", 8)]);
        assert_eq!(second.by_shape, Choices::from([choice("a", 2), choice("b", 8)]));
        assert_eq!(open("card").by_shape, second.by_shape);
        assert!(open("other card").lacks("a"));

        std::fs::write(first.file.unwrap(), "{").unwrap();
        assert!(open("card").lacks("a"));
    }
}
