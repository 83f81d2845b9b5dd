//! The one decoder of GGML's quantized blocks.
//!
//! Each function takes a block's bytes, fills in its integers in groups of 16, and returns each
//! group's scale and offset.

use std::array::from_fn;

use half::f16;

use super::{DType, GROUP, IQ4_CODEBOOK, iq3s_grid};

type Group = [i8; GROUP];
type Factors<const GROUPS: usize> = [(f32, f32); GROUPS];

#[inline]
pub(super) fn blocks(dtype: DType, data: &[u8], quants: &mut [i8], scales: &mut [f32], offsets: &mut [f32]) {
    let out = Unpacked { quants, scales, offsets };
    match dtype {
        DType::Q8_0 => out.fill(data, q8_0),
        DType::Q4_0 => out.fill(data, q4_0),
        DType::Q4_1 => out.fill(data, q4_1),
        DType::Q5_0 => out.fill(data, q5_0),
        DType::Q5_1 => out.fill(data, q5_1),
        DType::Q2K => out.fill(data, q2_k),
        DType::Q3K => out.fill(data, q3_k),
        DType::Q4K => out.fill(data, q4_k),
        DType::Q5K => out.fill(data, q5_k),
        DType::Q6K => out.fill(data, q6_k),
        DType::Iq4Nl => out.fill(data, iq4_nl),
        DType::Iq4Xs => out.fill(data, iq4_xs),
        DType::Iq3S => out.fill(data, iq3_s),
        DType::F32 | DType::F16 | DType::Bf16 => panic!("{dtype:?} has no blocks to unpack"),
    }
}

struct Unpacked<'a> {
    quants: &'a mut [i8],
    scales: &'a mut [f32],
    offsets: &'a mut [f32],
}

impl Unpacked<'_> {
    fn fill<const BYTES: usize, const GROUPS: usize>(
        self,
        data: &[u8],
        decode: impl Fn(&[u8; BYTES], &mut [Group; GROUPS]) -> Factors<GROUPS>,
    ) {
        let quants = self.quants.as_chunks_mut().0.as_chunks_mut().0;
        for (index, block) in data.as_chunks().0.iter().enumerate() {
            for (group, (scale, offset)) in decode(block, &mut quants[index]).into_iter().enumerate() {
                self.scales[index * GROUPS + group] = scale;
                self.offsets[index * GROUPS + group] = offset;
            }
        }
    }
}

#[inline(always)]
fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// The `n`th field of `bits` bits, counted from the low end.
#[inline(always)]
fn field(byte: u8, bits: usize, n: usize) -> i8 {
    (byte >> (bits * n) & ((1 << bits) - 1)) as i8
}

/// That field of the 16 bytes from `at` on, all at once.
#[inline(always)]
fn fields(block: &[u8], at: usize, bits: usize, n: usize) -> u128 {
    let mut bytes = [0; GROUP];
    bytes.copy_from_slice(&block[at..at + GROUP]);
    u128::from_le_bytes(bytes) >> (bits * n) & u128::from_le_bytes([(1 << bits) - 1; GROUP])
}

/// Sixteen unsigned codes, each less `zero`.
#[inline(always)]
fn centred(codes: u128, zero: u8) -> Group {
    // With its top bit set, no byte borrows from its neighbour.
    let tops = u128::from_le_bytes([0x80; GROUP]);
    bytemuck::cast((((codes | tops) - u128::from_le_bytes([zero; GROUP])) ^ tops).to_le_bytes())
}

#[inline(always)]
fn looked_up(codes: u128) -> Group {
    codes.to_le_bytes().map(|code| IQ4_CODEBOOK[usize::from(code & 15)])
}

#[inline]
fn q8_0(block: &[u8; 34], quants: &mut [Group; 2]) -> Factors<2> {
    quants.as_flattened_mut().copy_from_slice(bytemuck::cast_slice(&block[2..]));
    [(half(block, 0), 0.0); 2]
}

#[inline]
fn q4_0(block: &[u8; 18], quants: &mut [Group; 2]) -> Factors<2> {
    *quants = from_fn(|g| centred(fields(block, 2, 4, g), 8));
    [(half(block, 0), 0.0); 2]
}

#[inline]
fn q4_1(block: &[u8; 20], quants: &mut [Group; 2]) -> Factors<2> {
    *quants = from_fn(|g| centred(fields(block, 4, 4, g), 0));
    [(half(block, 0), half(block, 2)); 2]
}

/// Group `g` of 32 fifth bits at `at` and the nibbles that follow them.
#[inline(always)]
fn five_bits(block: &[u8], at: usize, g: usize) -> u128 {
    let high = from_fn(|e| (block[at + 2 * g + e / 8] >> (e % 8) & 1) << 4);
    fields(block, at + 4, 4, g) | u128::from_le_bytes(high)
}

#[inline]
fn q5_0(block: &[u8; 22], quants: &mut [Group; 2]) -> Factors<2> {
    *quants = from_fn(|g| centred(five_bits(block, 2, g), 16));
    [(half(block, 0), 0.0); 2]
}

#[inline]
fn q5_1(block: &[u8; 24], quants: &mut [Group; 2]) -> Factors<2> {
    *quants = from_fn(|g| centred(five_bits(block, 4, g), 0));
    [(half(block, 0), half(block, 2)); 2]
}

#[inline]
fn iq4_nl(block: &[u8; 18], quants: &mut [Group; 2]) -> Factors<2> {
    *quants = from_fn(|g| looked_up(fields(block, 2, 4, g)));
    [(half(block, 0), 0.0); 2]
}

/// Group `g` of 256 two-bit codes at `at`.
#[inline(always)]
fn two_bits(block: &[u8], at: usize, g: usize) -> u128 {
    fields(block, at + 32 * (g / 8) + 16 * (g % 2), 2, g / 2 % 4)
}

/// Group `g` of 256 single bits at `at`.
#[inline(always)]
fn one_bit(block: &[u8], at: usize, g: usize) -> u128 {
    fields(block, at + 16 * (g % 2), 1, g / 2)
}

/// Group `g` of Q4_K's or Q5_K's nibbles at `at`.
#[inline(always)]
fn nibbles(block: &[u8], at: usize, g: usize) -> u128 {
    fields(block, at + 32 * (g / 4) + 16 * (g % 2), 4, g / 2 % 2)
}

#[inline]
fn q2_k(block: &[u8; 84], quants: &mut [Group; 16]) -> Factors<16> {
    *quants = from_fn(|g| centred(two_bits(block, 16, g), 0));
    let (d, min) = (half(block, 80), half(block, 82));
    from_fn(|g| (d * f32::from(block[g] & 15), -min * f32::from(block[g] >> 4)))
}

#[inline]
fn q3_k(block: &[u8; 110], quants: &mut [Group; 16]) -> Factors<16> {
    *quants = from_fn(|g| centred(two_bits(block, 32, g) | one_bit(block, 0, g) << 2, 4));
    let d = half(block, 108);
    from_fn(|g| {
        let scale = field(block[96 + g % 8], 4, g / 8) + 16 * field(block[104 + g % 4], 2, g / 4);
        (d * f32::from(scale - 32), 0.0)
    })
}

/// The six-bit scales and minimums with which Q4_K and Q5_K begin.
#[inline(always)]
fn six_bit_factors(block: &[u8]) -> Factors<16> {
    let (d, min, s) = (half(block, 0), half(block, 2), &block[4..16]);
    from_fn(|g| {
        let j = g / 2;
        let (scale, low) = if j < 4 {
            (s[j] & 63, s[j + 4] & 63)
        } else {
            (s[j + 4] & 15 | s[j - 4] >> 6 << 4, s[j + 4] >> 4 | s[j] >> 6 << 4)
        };
        (d * f32::from(scale), -min * f32::from(low))
    })
}

#[inline]
fn q4_k(block: &[u8; 144], quants: &mut [Group; 16]) -> Factors<16> {
    *quants = from_fn(|g| centred(nibbles(block, 16, g), 0));
    six_bit_factors(block)
}

#[inline]
fn q5_k(block: &[u8; 176], quants: &mut [Group; 16]) -> Factors<16> {
    *quants = from_fn(|g| centred(nibbles(block, 48, g) | one_bit(block, 16, g) << 4, 0));
    six_bit_factors(block)
}

#[inline]
fn q6_k(block: &[u8; 210], quants: &mut [Group; 16]) -> Factors<16> {
    *quants = from_fn(|g| {
        let low = fields(block, 64 * (g / 8) + 16 * (g % 4), 4, g / 4 % 2);
        centred(low | two_bits(block, 128, g) << 4, 32)
    });
    let d = half(block, 208);
    from_fn(|g| (d * f32::from(block[192 + g].cast_signed()), 0.0))
}

#[inline]
fn iq4_xs(block: &[u8; 136], quants: &mut [Group; 16]) -> Factors<16> {
    *quants = from_fn(|g| looked_up(fields(block, 8 + 16 * (g / 2), 4, g % 2)));
    let d = half(block, 0);
    from_fn(|g| {
        let j = g / 2;
        let scale = field(block[4 + j / 2], 4, j % 2) + 16 * field(block[2 + j / 4], 2, j % 4);
        (d * f32::from(scale - 32), 0.0)
    })
}

#[inline]
fn iq3_s(block: &[u8; 110], quants: &mut [Group; 16]) -> Factors<16> {
    for (n, four) in quants.as_flattened_mut().as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let magnitudes =
            iq3s_grid(usize::from(block[2 + n]) | usize::from(block[66 + n / 8] >> (n % 8) & 1) << 8);
        let signs = block[74 + n / 2] >> (4 * (n % 2));
        *four = from_fn(|i| magnitudes[i] * (1 - 2 * field(signs, 1, i)));
    }
    let d = half(block, 0);
    from_fn(|g| (d * f32::from(1 + 2 * field(block[106 + g / 4], 4, g / 2 % 2)), 0.0))
}
