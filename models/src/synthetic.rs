//! Seeded random weights with the shapes of real Qwen3.5-family models, for measuring speed.

use std::collections::HashMap;
use std::str::FromStr;

use xxhash_rust::xxh3::xxh3_128;

use crate::assemble::{Source, assemble};
use crate::error::quoted;
use crate::layout::{Family, Layout, MAX_LAYERS, Part, Slot, hybrid_layers, rope_frequencies};
use crate::{AttentionShape, Config, DType, DeltaShape, Fault, HeadOrder, Rope, RopePairs, Tensor, Weights};

#[derive(Debug, Clone, Default)]
pub struct SyntheticOptions {
    /// In place of the real number. Every fourth layer is attention.
    pub layers: Option<usize>,
    pub mix: Mix,
    pub seed: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mix {
    #[default]
    Q4KM,
    Q8_0,
    /// The eight types of unsloth's UD-Q4_K_XL, in about its proportions.
    Dynamic,
}

#[derive(Debug, thiserror::Error)]
pub enum SyntheticError {
    #[error("there is no synthetic model named {}; use tiny, 0.8b, 2b, 4b, 9b or 27b", quoted(.0))]
    Name(String),
    #[error("there is no mix named {}; use Q4_K_M, Q8_0 or dynamic", quoted(.0))]
    Mix(String),
    #[error("a synthetic model has 1 to {MAX_LAYERS} layers")]
    Layers,
}

impl FromStr for Mix {
    type Err = SyntheticError;

    fn from_str(name: &str) -> Result<Self, SyntheticError> {
        match name.to_ascii_lowercase().as_str() {
            "q4_k_m" => Ok(Self::Q4KM),
            "q8_0" => Ok(Self::Q8_0),
            "dynamic" => Ok(Self::Dynamic),
            _ => Err(SyntheticError::Mix(name.to_owned())),
        }
    }
}

/// The matrices are overlapping windows on a few random ones, so a backend that is to be timed must
/// keep its own copy of each.
pub fn synthetic(name: &str, options: &SyntheticOptions) -> Result<Weights, SyntheticError> {
    let layout = layout(name, options.layers)?;
    let fingerprint = xxh3_128(format!("{layout:?} {options:?}").as_bytes());
    let mut source = Random {
        layout: &layout,
        mix: options.mix,
        rng: fastrand::Rng::with_seed(options.seed),
        pools: HashMap::new(),
        taken: 0,
        dealt: 0,
    };
    assemble(&layout, &mut source, fingerprint).map_err(|_| SyntheticError::Layers)
}

fn layout(name: &str, layers: Option<usize>) -> Result<Layout, SyntheticError> {
    let name = name.to_ascii_lowercase();
    let (hidden, feed_forward, real_layers, query_heads, kv_heads, key_heads, value_heads, tied) =
        match name.as_str() {
            "tiny" => (256, 512, 4, 4, 2, 2, 4, false),
            "0.8b" => (1024, 3584, 24, 8, 2, 16, 16, true),
            "2b" => (2048, 6144, 24, 8, 2, 16, 16, true),
            "4b" => (2560, 9216, 32, 16, 4, 16, 32, true),
            "9b" => (4096, 12288, 32, 16, 4, 16, 32, false),
            "27b" => (5120, 17408, 64, 24, 4, 16, 48, false),
            _ => return Err(SyntheticError::Name(name)),
        };
    let (vocabulary, token_rows) = if name == "tiny" { (1000, 1024) } else { (248_077, 248_320) };
    let layers = Some(layers.unwrap_or(real_layers))
        .filter(|layers| *layers <= MAX_LAYERS)
        .ok_or(SyntheticError::Layers)?;
    let config = Config {
        hidden,
        vocabulary,
        context: 262_144,
        norm_epsilon: 1e-6,
        attention: AttentionShape { query_heads, kv_heads, head_size: 256, gated: true },
        rope: Rope { frequencies: rope_frequencies(1e7, 64), pairs: RopePairs::Halves },
        delta: Some(DeltaShape { key_heads, value_heads, order: HeadOrder::Tiled }),
    };
    let recurrent = hybrid_layers(layers, 4);
    Ok(Layout { family: Family::Qwen35, config, recurrent, feed_forward, token_rows, tied, mtp: true })
}

/// Values like a trained model's, in the form that [`Weights`] holds.
pub(crate) fn random_vector(part: Part, len: usize, rng: &mut fastrand::Rng) -> Vec<f32> {
    let (low, high) = match part {
        Part::Decay => (-1.0, -0.02),
        Part::DtBias => (-2.5, 0.5),
        Part::Conv => (-0.8, 0.8),
        _ => (0.7, 1.3),
    };
    (0..len).map(|_| low + (high - low) * rng.f32()).collect()
}

/// How many different matrices of one shape a pool gives.
const WINDOWS: usize = 1024;

struct Random<'a> {
    layout: &'a Layout,
    mix: Mix,
    rng: fastrand::Rng,
    /// By type, columns, whether the product is added to the residual, and whether it is a layer's.
    pools: HashMap<(DType, usize, bool, bool), Tensor>,
    taken: usize,
    /// How many matrices the dynamic mix has given a type.
    dealt: usize,
}

impl Random<'_> {
    fn dtype(&mut self, slot: Slot, columns: usize) -> DType {
        match (self.mix, slot.part) {
            (Mix::Q8_0, _) | (Mix::Dynamic, Part::A | Part::B) => DType::Q8_0,
            (Mix::Dynamic, _) if slot.layer == Some(self.layout.mtp_layer()) => DType::Q6K,
            (Mix::Dynamic, _) if slot.layer.is_some() => {
                self.dealt += 1;
                // A stride that shares no factor with 400 visits every card, well spread.
                match self.dealt * 153 % 400 {
                    0..191 => DType::Q5K,
                    191..261 => DType::Iq4Xs,
                    261..329 => DType::Q4K,
                    329..378 => DType::Q6K,
                    378..390 => DType::Q8_0,
                    390..396 => DType::Iq4Nl,
                    396..399 => DType::Q3K,
                    _ => DType::Iq3S,
                }
            }
            _ => self.layout.q4_k_m(slot, columns),
        }
    }
}

impl Source for Random<'_> {
    fn matrix(&mut self, slot: Slot, rows: usize, columns: usize) -> Result<Tensor, Fault> {
        let dtype = self.dtype(slot, columns);
        let adds_to_residual = matches!(slot.part, Part::Down | Part::AttentionOutput | Part::DeltaOutput);
        let pool =
            self.pools.entry((dtype, columns, adds_to_residual, slot.layer.is_some())).or_insert_with(|| {
                let spread = if adds_to_residual { 0.25 } else { 1.0 } / (columns as f32).sqrt();
                let alike = self.layout.matrices().filter(|(other, _, width)| {
                    *width == columns && other.layer.is_some() == slot.layer.is_some()
                });
                let most_rows = alike.map(|(_, rows, _)| rows).fold(rows, usize::max);
                Tensor::random_with_spread(dtype, most_rows + WINDOWS, columns, spread, self.rng.u64(..))
            });
        self.taken += 1;
        let first = self.taken % WINDOWS;
        Ok(pool.select_rows(std::slice::from_ref(&(first..first + rows))))
    }

    fn vector(&mut self, slot: Slot, len: usize) -> Result<Vec<f32>, Fault> {
        Ok(random_vector(slot.part, len, &mut self.rng))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::Size;

    #[test]
    fn the_27b_layout_has_the_real_files_counts() {
        let layout = layout("27B", None).unwrap();
        let parameters = |slot: &Slot| match layout.size(slot.part) {
            Size::Matrix { rows, columns } => rows * columns,
            Size::Vector(len) => len,
        };
        assert_eq!(layout.slots().len(), 866);
        assert_eq!(layout.slots().iter().map(parameters).sum::<usize>(), 27_320_697_856);
        let six_bits =
            layout.matrices().filter(|(slot, _, columns)| layout.q4_k_m(*slot, *columns) == DType::Q6K);
        assert_eq!(six_bits.count(), 67);
    }

    #[test]
    fn the_seed_and_the_mix_decide_the_weights() {
        let make = |mix, seed| synthetic("tiny", &SyntheticOptions { layers: Some(64), mix, seed }).unwrap();
        let (first, again, other) = (make(Mix::Dynamic, 1), make(Mix::Dynamic, 1), make(Mix::Dynamic, 2));
        assert_eq!((first.fingerprint, first.output.bytes()), (again.fingerprint, again.output.bytes()));
        assert!(first.fingerprint != other.fingerprint && first.output.bytes() != other.output.bytes());
        let types = |weights: &Weights| {
            weights.matrices().iter().map(|m| m.dtype).collect::<std::collections::HashSet<_>>().len()
        };
        assert_eq!([types(&first), types(&make(Mix::Q4KM, 1)), types(&make(Mix::Q8_0, 1))], [8, 2, 1]);
    }

    #[test]
    fn impossible_requests_are_refused() {
        assert!(matches!(synthetic("70b", &SyntheticOptions::default()), Err(SyntheticError::Name(_))));
        for layers in [0, usize::MAX] {
            let options = SyntheticOptions { layers: Some(layers), ..SyntheticOptions::default() };
            assert!(matches!(synthetic("tiny", &options), Err(SyntheticError::Layers)));
        }
    }
}
