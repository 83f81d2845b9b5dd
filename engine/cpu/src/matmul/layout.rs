//! How quantized weights lie in memory.
//!
//! A *strip* is as many rows as a vector has lanes, and each lane holds four neighbouring columns of its
//! row. So a product needs no sum across lanes, and one broadcast of the input serves the whole strip.
//! A strip is cut into *chunks* of 256 columns, of which the last may be short. A chunk has a [`Header`],
//! and the codes of each *block* of 32 columns. A weight is `scale * code + offset`.

use inboard_models::{DType, IQ4_CODEBOOK};

use super::header::Header;
use crate::simd::Simd;

pub const BLOCK: usize = 32;
pub const CHUNK_BLOCKS: usize = 8;
pub const CHUNK: usize = CHUNK_BLOCKS * BLOCK;
/// Vectors of codes in a block, once it is unpacked to a byte a code.
pub const STEPS: usize = 8;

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

/// The codes of one block of a strip.
#[inline(always)]
pub const fn block_bytes<S: Simd>(bits: usize) -> usize {
    S::LANES * BLOCK * bits / 8
}

/// How many scales a block has. In GGML's types that follows from the width of the codes.
pub const fn block_groups(bits: usize) -> usize {
    if matches!(bits, 2 | 3 | 6) { 2 } else { 1 }
}

/// How eight codes are packed into `$bits` bytes. Calls `$code!(index, (byte, shift, mask)...)` for each:
/// `byte >> shift & mask` are bits of its own.
///
/// A code is read as the xor of its shifted bytes, masked only once. So the bits of earlier codes stray
/// into one that has several pieces, and its own are stored with those already cancelled.
macro_rules! pieces {
    ($bits:expr, $code:ident) => {
        pieces!($bits, $code;
            2: [0 (0 0 3)] [1 (0 2 3)] [2 (0 4 3)] [3 (0 6 3)] [4 (1 0 3)] [5 (1 2 3)] [6 (1 4 3)] [7 (1 6 3)];
            3: [0 (0 0 7)] [1 (0 3 7)] [2 (1 0 7)] [3 (1 3 7)] [4 (2 0 7)] [5 (2 3 7)]
               [6 (0 6 3) (2 4 4)] [7 (1 6 3) (2 5 4)];
            4: [0 (0 0 15)] [1 (0 4 15)] [2 (1 0 15)] [3 (1 4 15)] [4 (2 0 15)] [5 (2 4 15)] [6 (3 0 15)] [7 (3 4 15)];
            5: [0 (0 0 31)] [1 (1 0 31)] [3 (2 0 31)] [4 (3 0 31)] [6 (4 0 31)]
               [2 (0 3 28) (1 6 3)] [5 (2 3 28) (3 6 3)] [7 (4 3 28) (1 4 2) (3 5 1)];
            6: [0 (0 0 63)] [1 (1 0 63)] [2 (2 0 63)] [3 (0 2 48) (1 4 12) (2 6 3)]
               [4 (3 0 63)] [5 (4 0 63)] [6 (5 0 63)] [7 (3 2 48) (4 4 12) (5 6 3)];
            8: [0 (0 0 255)] [1 (1 0 255)] [2 (2 0 255)] [3 (3 0 255)]
               [4 (4 0 255)] [5 (5 0 255)] [6 (6 0 255)] [7 (7 0 255)];
        )
    };
    ($bits:expr, $code:ident; $($width:literal: $([$index:tt $($piece:tt)+])+;)+) => {
        match $bits {
            $($width => { $($code!($index, $($piece)+);)+ })+
            _ => unreachable!("no layout has codes of this width"),
        }
    };
}

/// A byte's mask, for all four bytes of every lane.
#[inline(always)]
fn every_byte<S: Simd>(s: S, mask: u8) -> S::Ints {
    s.splat_int(i32::from_le_bytes([mask; 4]))
}

/// `len` bits of each byte, from the `first` on.
#[inline(always)]
pub fn bit_field<S: Simd>(s: S, bytes: S::Ints, first: usize, len: usize) -> S::Ints {
    s.and(s.shift_right(bytes, first as u32), every_byte(s, u8::MAX >> (8 - len)))
}

/// Packs a block's codes into `bits` vectors.
#[inline(always)]
pub fn pack<S: Simd>(s: S, bits: usize, codes: [S::Ints; STEPS], out: &mut [u8]) {
    let mut words = [s.splat_int(0); STEPS];
    macro_rules! put {
        ($index:tt, $(($byte:tt $shift:tt $mask:tt))+) => {{
            let mut code = codes[$index];
            $(code = s.xor(code, s.shift_right(words[$byte], $shift));)+
            $(words[$byte] = s.or(words[$byte], s.shift_left(s.and(code, every_byte(s, $mask)), $shift));)+
        }};
    }
    pieces!(bits, put);
    for (word, out) in words.into_iter().zip(out.chunks_exact_mut(4 * S::LANES)) {
        s.store_ints(word, out);
    }
}

/// Undoes [`pack`] for one code of every lane.
#[inline(always)]
pub fn unpack<S: Simd, const BITS: usize>(s: S, index: usize, packed: &[u8]) -> S::Ints {
    let mut codes = s.splat_int(0);
    macro_rules! get {
        ($index:tt, $(($byte:tt $shift:tt $mask:tt))+) => {
            if index == $index {
                $(codes = s.xor(codes, s.shift_right(s.load_ints(&packed[4 * S::LANES * $byte..]), $shift));)+
            }
        };
    }
    pieces!(BITS, get);
    bit_field(s, codes, 0, BITS)
}
