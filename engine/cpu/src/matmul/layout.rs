//! How quantized weights lie in memory.
//!
//! A *strip* is as many rows as a vector has lanes, and each lane holds four neighbouring columns of its
//! row. So a product needs no sum across lanes, and one broadcast of the input serves the whole strip.
//! A strip is cut into *chunks* of 256 columns, of which the last may be short. A chunk has a [`Header`],
//! and the codes of each *block* of 32 columns. A weight is `scale * code + offset`.

use inboard_models::{DType, IQ4_CODEBOOK};

use super::geometry::RUNS;
use crate::simd::{Simd, prefetch_ahead};

pub const BLOCK: usize = 32;
pub const CHUNK_BLOCKS: usize = 8;
pub const CHUNK: usize = CHUNK_BLOCKS * BLOCK;
/// Vectors of codes in a block, once it is unpacked to a byte a code.
pub const STEPS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Header {
    /// An f16 scale for each block.
    Scales,
    /// An f16 scale and then an f16 offset for each block.
    ScalesAndOffsets,
    /// An f16 unit, and each group's scale as a signed byte's multiple of it.
    Multiples,
    /// Two f16 units, and each group's scale and offset as packed multiples of them.
    PairedMultiples,
}

impl Header {
    #[inline(always)]
    fn bytes(self, bits: usize) -> usize {
        let groups = CHUNK_BLOCKS * block_groups(bits);
        match self {
            Self::Scales => 2 * groups,
            Self::ScalesAndOffsets => 4 * groups,
            Self::Multiples => 2 + groups,
            Self::PairedMultiples => 4 + 2 * groups * multiple_bits(bits) / 8,
        }
    }

    /// Two if there are offsets beside the scales.
    pub fn fields(self) -> usize {
        1 + usize::from(matches!(self, Self::ScalesAndOffsets | Self::PairedMultiples))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Layout {
    /// Stored for each weight.
    pub bits: usize,
    /// The codes that the stored bits stand for, in rising order, if they are not the codes themselves.
    pub table: Option<[u8; 16]>,
    /// The code of a weight of zero, when the header holds no offsets.
    pub zero: u8,
    pub header: Header,
    /// For one row.
    pub header_bytes: usize,
    /// Where the f16 scale or unit is in one of the file's blocks. That of the offsets follows it.
    pub unit_at: usize,
}

impl Layout {
    /// `None` for floating-point types.
    pub fn of(dtype: DType) -> Option<Self> {
        use Header::*;
        let iq4 = Some(IQ4_CODEBOOK.map(|value| value.cast_unsigned() ^ 0x80));
        let odd = Some(std::array::from_fn(|i| 2 * i as u8));
        let (bits, table, zero, header, unit_at) = match dtype {
            DType::F32 | DType::F16 | DType::Bf16 => return None,
            DType::Q8_0 => (8, None, 128, Scales, 0),
            DType::Q4_0 => (4, None, 8, Scales, 0),
            DType::Q4_1 => (4, None, 0, ScalesAndOffsets, 0),
            DType::Q5_0 => (5, None, 16, Scales, 0),
            DType::Q5_1 => (5, None, 0, ScalesAndOffsets, 0),
            DType::Q2K => (2, None, 0, PairedMultiples, 80),
            DType::Q3K => (3, None, 4, Multiples, 108),
            DType::Q4K => (4, None, 0, PairedMultiples, 0),
            DType::Q5K => (5, None, 0, PairedMultiples, 0),
            DType::Q6K => (6, None, 32, Multiples, 208),
            DType::Iq4Nl => (4, iq4, 128, Scales, 0),
            DType::Iq4Xs => (4, iq4, 128, Multiples, 0),
            DType::Iq3S => (4, odd, 15, Multiples, 0),
        };
        Some(Self { bits, table, zero, header, header_bytes: header.bytes(bits), unit_at })
    }

    /// The width of the codes that are multiplied.
    pub fn code_bits(&self) -> usize {
        if self.table.is_some() { 8 } else { self.bits }
    }
}

/// How many scales a block has. In GGML's types that follows from the width of the codes.
pub const fn block_groups(bits: usize) -> usize {
    if matches!(bits, 2 | 3 | 6) { 2 } else { 1 }
}

/// The width of the fields of [`Header::PairedMultiples`].
pub const fn multiple_bits(bits: usize) -> usize {
    if bits == 2 { 4 } else { 6 }
}

/// Calls `$piece!(code, byte, shift, mask)` for each run of bits when eight codes are packed into
/// `$bits` bytes: `byte >> shift & mask` belongs to that code. Most codes come out with one mask.
macro_rules! pieces {
    ($bits:expr, $piece:ident) => {
        pieces!($bits, $piece;
            2: (0 0 0 3) (1 0 2 3) (2 0 4 3) (3 0 6 3) (4 1 0 3) (5 1 2 3) (6 1 4 3) (7 1 6 3);
            3: (0 0 0 7) (1 0 3 7) (2 1 0 7) (3 1 3 7) (4 2 0 7) (5 2 3 7)
               (6 0 6 3) (6 2 4 4) (7 1 6 3) (7 2 5 4);
            4: (0 0 0 15) (1 0 4 15) (2 1 0 15) (3 1 4 15) (4 2 0 15) (5 2 4 15) (6 3 0 15) (7 3 4 15);
            5: (0 0 0 31) (1 1 0 31) (2 0 3 28) (2 1 6 3) (3 2 0 31) (4 3 0 31) (5 2 3 28) (5 3 6 3)
               (6 4 0 31) (7 4 3 28) (7 1 4 2) (7 3 5 1);
            6: (0 0 0 63) (1 1 0 63) (2 2 0 63) (3 0 2 48) (3 1 4 12) (3 2 6 3)
               (4 3 0 63) (5 4 0 63) (6 5 0 63) (7 3 2 48) (7 4 4 12) (7 5 6 3);
            8: (0 0 0 255) (1 1 0 255) (2 2 0 255) (3 3 0 255) (4 4 0 255) (5 5 0 255) (6 6 0 255) (7 7 0 255);
        )
    };
    ($bits:expr, $piece:ident; $($width:literal: $(($code:tt $byte:tt $shift:tt $mask:tt))+;)+) => {
        match $bits {
            $($width => { $($piece!($code, $byte, $shift, $mask);)+ })+
            _ => unreachable!("no layout has codes of this width"),
        }
    };
}

/// A byte's mask, for all four bytes of a lane.
const fn every_byte(mask: u8) -> u32 {
    u32::from_le_bytes([mask; 4])
}

/// Packs one lane's codes into its first `bits` words.
#[inline(always)]
pub fn pack(bits: usize, codes: [u32; STEPS]) -> [u32; STEPS] {
    let mut words = [0; STEPS];
    macro_rules! put {
        ($code:tt, $byte:tt, $shift:tt, $mask:tt) => {
            words[$byte] |= (codes[$code] & every_byte($mask)) << $shift
        };
    }
    pieces!(bits, put);
    words
}

/// Undoes [`pack`] for one code of every lane.
#[inline(always)]
pub fn unpack<S: Simd, const BITS: usize>(s: S, index: usize, packed: &[u8]) -> S::Ints {
    let mut codes = s.splat_int(0);
    macro_rules! get {
        ($code:tt, $byte:tt, $shift:tt, $mask:tt) => {
            if index == $code {
                let word = s.shift_right(s.load_ints(&packed[4 * S::LANES * $byte..]), $shift);
                codes = s.or(codes, s.and(word, s.splat_int(every_byte($mask).cast_signed())));
            }
        };
    }
    pieces!(BITS, get);
    codes
}

/// The scale and offset of one group of each row in a strip.
#[derive(Clone, Copy)]
pub struct Factor<S: Simd> {
    pub scale: S::Floats,
    pub offset: S::Floats,
}

/// Those of a chunk's blocks.
pub type Factors<S> = [[Factor<S>; 2]; CHUNK_BLOCKS];

#[inline(always)]
pub fn zero_factors<S: Simd>(s: S) -> Factors<S> {
    [[Factor { scale: s.splat(0.0), offset: s.splat(0.0) }; 2]; CHUNK_BLOCKS]
}

/// Decodes the header that `bytes` begins with. Six-bit codes get no offsets, because
/// their products are centred as integers.
#[inline(always)]
pub fn read_header<S: Simd, const BITS: usize>(s: S, layout: &Layout, bytes: &[u8], out: &mut Factors<S>) {
    #[inline(always)]
    fn take(bytes: &[u8], len: usize) -> &[u8] {
        prefetch_ahead::<RUNS>(bytes, len);
        &bytes[..len]
    }
    let (lanes, per_block) = (S::LANES, block_groups(BITS));
    let groups = CHUNK_BLOCKS * per_block;
    let minus_zero = s.splat(-f32::from(layout.zero));
    // The guards leave out code for widths that never have that header.
    match layout.header {
        Header::Scales if const { block_groups(BITS) == 1 } => {
            let header = take(bytes, lanes * Header::Scales.bytes(BITS));
            for (scales, [factor, _]) in header.chunks_exact(2 * lanes).zip(out) {
                factor.scale = s.load_f16(scales);
                factor.offset = s.mul(factor.scale, minus_zero);
            }
        }
        Header::ScalesAndOffsets if const { matches!(BITS, 4 | 5) } => {
            let header = take(bytes, lanes * Header::ScalesAndOffsets.bytes(BITS));
            for (pair, [factor, _]) in header.chunks_exact(4 * lanes).zip(out) {
                *factor = Factor { scale: s.load_f16(pair), offset: s.load_f16(&pair[2 * lanes..]) };
            }
        }
        Header::Multiples if const { matches!(BITS, 3 | 4 | 6) } => {
            let header = take(bytes, lanes * Header::Multiples.bytes(BITS));
            let unit = s.load_f16(header);
            for group in 0..groups {
                let factor = &mut out[group / per_block][group % per_block];
                factor.scale = s.mul(unit, s.to_floats(s.load_i8(&header[(2 + group) * lanes..])));
                if BITS != 6 {
                    factor.offset = s.mul(factor.scale, minus_zero);
                }
            }
        }
        Header::PairedMultiples if const { matches!(BITS, 2 | 4 | 5) } => {
            let header = take(bytes, lanes * Header::PairedMultiples.bytes(BITS));
            let units = [s.load_f16(header), s.load_f16(&header[2 * lanes..])];
            let (packed, byte) = (&header[4 * lanes..], s.splat_int(0xff));
            macro_rules! pairs {
                ($bits:literal: $($index:literal)*) => {$(
                    let fields = unpack::<S, $bits>(s, $index, packed);
                    for (group, pair) in [(2 * $index, fields), (2 * $index + 1, s.shift_right(fields, 16))] {
                        out[group / per_block][group % per_block] = Factor {
                            scale: s.mul(units[0], s.to_floats(s.and(pair, byte))),
                            offset: s.mul(units[1], s.to_floats(s.and(s.shift_right(pair, 8), byte))),
                        };
                    }
                )*};
            }
            if const { multiple_bits(BITS) == 4 } {
                pairs!(4: 0 1 2 3 4 5 6 7);
            } else {
                pairs!(6: 0 1 2 3);
            }
        }
        _ => unreachable!("no layout has this header for this width"),
    }
}
