//! Seeded matrices for tests and benchmarks, drawn as blocks so that nothing has to be quantized.

use half::{bf16, f16};
use rayon::prelude::*;

use super::{DType, Tensor};

impl Tensor {
    /// Weights with a mean near zero and a spread near `1 / sqrt(columns)`. Every field of a block varies.
    pub fn random(dtype: DType, rows: usize, columns: usize, seed: u64) -> Self {
        Self::random_with_spread(dtype, rows, columns, (columns as f32).sqrt().recip(), seed)
    }

    pub fn random_with_spread(dtype: DType, rows: usize, columns: usize, spread: f32, seed: u64) -> Self {
        let mut data = vec![0; rows * dtype.row_bytes(columns)];
        match scale_fields(dtype) {
            Some(fields) => {
                data.par_chunks_mut(dtype.block_bytes() << 16).enumerate().for_each(|(index, piece)| {
                    let mut rng = fastrand::Rng::with_seed(seed ^ (index as u64) << 32);
                    fill_blocks(piece, dtype, &fields, spread, &mut rng);
                });
            }
            None => {
                let mut rng = fastrand::Rng::with_seed(seed);
                for weight in data.chunks_exact_mut(dtype.block_bytes()) {
                    let value = (2.0 * rng.f32() - 1.0) * 3f32.sqrt() * spread;
                    match dtype {
                        DType::F16 => weight.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
                        DType::Bf16 => weight.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
                        _ => weight.copy_from_slice(&value.to_le_bytes()),
                    }
                }
            }
        }
        Self::new(dtype, rows, columns, data)
    }
}

/// The f16 fields of a block, which cannot be left to random bits.
struct ScaleFields {
    at: usize,
    /// The multiple of the scale that centres the weights, in the formats where a minimum follows it.
    minimum: Option<f32>,
    /// The weights' spread when the scale is 1.
    unit_spread: f32,
}

fn scale_fields(dtype: DType) -> Option<ScaleFields> {
    let (at, minimum, unit_spread) = match dtype {
        DType::F32 | DType::F16 | DType::Bf16 => return None,
        DType::Q8_0 => (0, None, 73.9),
        DType::Q4_0 => (0, None, 4.64),
        DType::Q4_1 => (0, Some(-7.5), 4.61),
        DType::Q5_0 => (0, None, 9.25),
        DType::Q5_1 => (0, Some(-15.5), 9.23),
        DType::Q2K => (80, Some(1.5), 13.9),
        DType::Q3K => (108, None, 43.4),
        DType::Q4K => (0, Some(7.5), 258.0),
        DType::Q5K => (0, Some(15.5), 527.0),
        DType::Q6K => (208, None, 1366.0),
        DType::Iq4Nl => (0, None, 68.0),
        DType::Iq4Xs => (0, None, 1257.0),
        DType::Iq3S => (0, None, 144.0),
    };
    Some(ScaleFields { at, minimum, unit_spread })
}

fn fill_blocks(data: &mut [u8], dtype: DType, fields: &ScaleFields, spread: f32, rng: &mut fastrand::Rng) {
    rng.fill(data);
    if dtype == DType::Q8_0 {
        // No quantizer writes -128.
        for byte in data.iter_mut() {
            *byte += u8::from(*byte == 0x80);
        }
    }
    let choices: [[[u8; 2]; 2]; 256] = std::array::from_fn(|i| {
        let sign = if i % 2 == 0 { 1.0 } else { -1.0 };
        let scale = sign * spread / fields.unit_spread * (0.8 + 0.4 * rng.f32());
        [scale, scale * fields.minimum.unwrap_or(0.0)].map(|value| f16::from_f32(value).to_le_bytes())
    });
    for block in data.chunks_exact_mut(dtype.block_bytes()) {
        let [scale, minimum] = choices[usize::from(block[fields.at])];
        block[fields.at..][..2].copy_from_slice(&scale);
        if fields.minimum.is_some() {
            block[fields.at + 2..][..2].copy_from_slice(&minimum);
        }
    }
}
