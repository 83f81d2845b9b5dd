//! The scales and offsets of a chunk's blocks.

use super::geometry::RUNS;
use super::layout::{CHUNK_BLOCKS, bit_field, block_groups};
use crate::simd::{Simd, prefetch_ahead};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Header {
    /// An f16 scale for each block.
    Scales,
    /// An f16 scale and then an f16 offset for each block.
    ScalesAndOffsets,
    /// An f16 unit, and each group's scale as a signed byte's multiple of it.
    Multiples,
    /// Two f16 units, and each group's scale and offset as multiples of them, packed as in the file.
    PairedMultiples,
}

/// Evaluates `$body` with `$header` as a constant. The guards leave out widths that never have that header.
macro_rules! of_header {
    ($layout:expr, $bits:ident, $header:ident => $body:expr) => {
        of_header!($layout, $bits, $header, $body;
            Scales: 4 | 5 | 8, ScalesAndOffsets: 4 | 5, Multiples: 3 | 4 | 6, PairedMultiples: 2 | 4 | 5)
    };
    ($layout:expr, $bits:ident, $header:ident, $body:expr; $($kind:ident: $widths:pat),*) => {
        match $layout.header {
            $(Header::$kind if const { matches!($bits, $widths) } => {
                let $header = Header::$kind;
                $body
            })*
            _ => unreachable!("no layout has this header for this width"),
        }
    };
}
pub(super) use of_header;

impl Header {
    /// For one row.
    #[inline(always)]
    pub fn bytes(self, bits: usize) -> usize {
        let groups = CHUNK_BLOCKS * block_groups(bits);
        match self {
            Self::Scales => 2 * groups,
            Self::ScalesAndOffsets => 4 * groups,
            Self::Multiples => 2 + groups,
            Self::PairedMultiples => 4 + if bits == 2 { 16 } else { 12 },
        }
    }

    #[inline(always)]
    pub fn has_units(self) -> bool {
        matches!(self, Self::Multiples | Self::PairedMultiples)
    }

    /// Two if there are offsets beside the scales.
    #[inline(always)]
    pub fn fields(self) -> usize {
        1 + usize::from(matches!(self, Self::ScalesAndOffsets | Self::PairedMultiples))
    }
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

/// Decodes the header of one strip's chunk. Six-bit codes get no offsets, because their products are
/// centred as integers.
#[derive(Clone, Copy)]
pub struct Reader<'a, S: Simd, const BITS: usize> {
    s: S,
    header: Header,
    bytes: &'a [u8],
    minus_zero: S::Floats,
    /// Where the header has them.
    units: [S::Floats; 2],
    /// Paired ones, of the scales and of the offsets, as a byte for each group.
    multiples: [[S::Ints; 4]; 2],
}

impl<'a, S: Simd, const BITS: usize> Reader<'a, S, BITS> {
    /// `bytes` begins with the header, and `zero` is the layout's.
    #[inline(always)]
    pub fn new(s: S, header: Header, zero: u8, bytes: &'a [u8]) -> Self {
        let bytes = &bytes[..S::LANES * header.bytes(BITS)];
        prefetch_ahead::<RUNS>(bytes, bytes.len());
        let units = [s.load_f16(bytes), s.load_f16(&bytes[2 * S::LANES..])];
        let mut multiples = [[s.splat_int(0); 4]; 2];
        if header == Header::PairedMultiples {
            for (field, multiples) in multiples.iter_mut().enumerate() {
                for (quarter, four) in multiples[..2 * block_groups(BITS)].iter_mut().enumerate() {
                    *four = four_multiples::<S, BITS>(s, &bytes[4 * S::LANES..], field, quarter);
                }
            }
        }
        Self { s, header, bytes, minus_zero: s.splat(-f32::from(zero)), units, multiples }
    }

    #[inline(always)]
    pub fn read(&self, out: &mut Factors<S>) {
        for (block, out) in out.iter_mut().enumerate() {
            out[..block_groups(BITS)].copy_from_slice(&self.block(block)[..block_groups(BITS)]);
        }
    }

    #[inline(always)]
    pub fn block(&self, block: usize) -> [Factor<S>; 2] {
        if const { block_groups(BITS) == 1 } {
            [self.group(block); 2]
        } else {
            [self.group(2 * block), self.group(2 * block + 1)]
        }
    }

    #[inline(always)]
    fn group(&self, group: usize) -> Factor<S> {
        let Self { s, bytes, units, .. } = *self;
        let scale = match self.header {
            Header::Scales => s.load_f16(&bytes[2 * group * S::LANES..]),
            Header::Multiples => s.mul(units[0], s.to_floats(s.load_i8(&bytes[(2 + group) * S::LANES..]))),
            Header::ScalesAndOffsets => {
                let pair = &bytes[4 * group * S::LANES..];
                return Factor { scale: s.load_f16(pair), offset: s.load_f16(&pair[2 * S::LANES..]) };
            }
            Header::PairedMultiples => {
                return Factor {
                    scale: s.mul(units[0], s.to_floats(s.byte(self.multiples[0][group / 4], group % 4))),
                    offset: s.mul(units[1], s.to_floats(s.byte(self.multiples[1][group / 4], group % 4))),
                };
            }
        };
        Factor { scale, offset: if BITS == 6 { s.splat(0.0) } else { s.mul(scale, self.minus_zero) } }
    }
}

/// Four groups' scales, or offsets if `field` is one, from the words that the file packs them in.
#[inline(always)]
fn four_multiples<S: Simd, const BITS: usize>(s: S, packed: &[u8], field: usize, quarter: usize) -> S::Ints {
    let word = s.load_ints(&packed[4 * S::LANES * if BITS == 2 { quarter } else { field }..]);
    if BITS == 2 {
        bit_field(s, word, 4 * field, 4)
    } else if quarter == 0 {
        bit_field(s, word, 0, 6)
    } else {
        let low = bit_field(s, s.load_ints(&packed[8 * S::LANES..]), 4 * field, 4);
        s.or(low, s.and(s.shift_right(word, 2), s.splat_int(0x3030_3030)))
    }
}
