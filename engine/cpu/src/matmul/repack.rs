//! Turns a tensor's rows into strips, without changing any weight.
#![allow(unsafe_code)]

use half::f16;
use inboard_models::Tensor;

use super::BAND;
use super::geometry::Geometry;
use super::layout::{BLOCK, CHUNK, Header, Layout, block_groups, multiple_bits, pack};
use crate::memory::Memory;

/// The columns for which `Tensor::unpack_row` gives one scale.
const FILE_GROUP: usize = 16;

/// Writes floating-point rows as strips of `[column][width]` values.
pub fn floats(tensor: &Tensor, width: usize, out: &mut [u8]) {
    fn transpose<const BYTES: usize>(row: &[u8], lane: usize, width: usize, strip: &mut [u8]) {
        for (value, column) in row.as_chunks::<BYTES>().0.iter().zip(strip.chunks_exact_mut(width * BYTES)) {
            column[lane * BYTES..][..BYTES].copy_from_slice(value);
        }
    }
    let strips = out.chunks_exact_mut(width * tensor.dtype.row_bytes(tensor.columns));
    for (strip, first) in strips.zip((0..).step_by(width)) {
        for (lane, row) in (first..tensor.rows.min(first + width)).enumerate() {
            match tensor.dtype.block_bytes() {
                2 => transpose::<2>(tensor.row(row), lane, width, strip),
                _ => transpose::<4>(tensor.row(row), lane, width, strip),
            }
        }
    }
}

/// Writes quantized rows into the bands from `first_band` on. `out` is zero, which is right for rows past
/// the last.
///
/// # Safety
/// Nobody else may use those bands of `out` meanwhile.
pub unsafe fn quantized(
    tensor: &Tensor,
    layout: &Layout,
    geometry: &Geometry,
    first_band: usize,
    lanes: usize,
    out: &Memory<u8>,
) {
    let mut codes = vec![0; tensor.columns];
    let mut scales = vec![0.0; tensor.columns / FILE_GROUP];
    let mut offsets = scales.clone();
    let pack_block = packer(layout.bits);
    let block_bytes = lanes * BLOCK * layout.bits / 8;
    for row in 0..tensor.rows {
        let (band, strip, lane) = (first_band + row / BAND, row % BAND / lanes, row % lanes);
        tensor.unpack_row(row, bytemuck::cast_slice_mut(&mut codes), &mut scales, &mut offsets);
        to_stored_codes(layout, &mut codes);
        let chunks = tensor.row(row).chunks(tensor.dtype.row_bytes(CHUNK)).zip(codes.chunks(CHUNK));
        for (chunk, (file, codes)) in chunks.enumerate() {
            let place = geometry.place(layout, lanes, band, chunk, strip);
            let source = Source {
                file,
                block_bytes: tensor.dtype.block_bytes(),
                factors: [&scales, &offsets].map(|factors| &factors[chunk * CHUNK / FILE_GROUP..]),
            };
            // SAFETY: the place is in one of the caller's bands.
            source.write_header(layout, lane, lanes, unsafe {
                out.part_mut(place.header, lanes * layout.header_bytes)
            });
            for (block, codes) in codes.as_chunks().0.iter().enumerate() {
                // SAFETY: as above.
                pack_block(codes, lane, lanes, unsafe {
                    out.part_mut(place.block(block, block_bytes), block_bytes)
                });
            }
        }
    }
}

fn to_stored_codes(layout: &Layout, codes: &mut [u8]) {
    if layout.zero != 0 {
        codes.iter_mut().for_each(|code| *code = code.wrapping_add(layout.zero));
    }
    if let Some(table) = layout.table {
        for code in codes {
            // Counting vectorises, which a reverse table does not.
            *code = table.iter().map(|entry| u8::from(entry < code)).sum();
        }
    }
}

/// The function that packs a block of one row into its lane.
fn packer(bits: usize) -> fn(&[u8; BLOCK], usize, usize, &mut [u8]) {
    fn of_width<const BITS: usize>(codes: &[u8; BLOCK], lane: usize, lanes: usize, block: &mut [u8]) {
        let words = block.as_chunks_mut().0;
        for (index, word) in pack(BITS, bytemuck::cast(*codes))[..BITS].iter().enumerate() {
            words[index * lanes + lane] = word.to_ne_bytes();
        }
    }
    match bits {
        2 => of_width::<2>,
        3 => of_width::<3>,
        4 => of_width::<4>,
        5 => of_width::<5>,
        6 => of_width::<6>,
        _ => of_width::<8>,
    }
}

/// One row's chunk as the file has it, with its decoded scales and offsets.
struct Source<'a> {
    file: &'a [u8],
    block_bytes: usize,
    factors: [&'a [f32]; 2],
}

impl Source<'_> {
    fn write_header(&self, layout: &Layout, lane: usize, lanes: usize, header: &mut [u8]) {
        let fields = layout.header.fields();
        if matches!(layout.header, Header::Scales | Header::ScalesAndOffsets) {
            let halves = header.as_chunks_mut().0;
            for (index, block) in self.file.chunks_exact(self.block_bytes).enumerate() {
                for field in 0..fields {
                    halves[(index * fields + field) * lanes + lane] =
                        block[layout.unit_at..].as_chunks::<2>().0[field];
                }
            }
            return;
        }
        let (units, multiples) = header.split_at_mut(2 * fields * lanes);
        let per_block = block_groups(layout.bits);
        let mut whole = [[0; CHUNK / FILE_GROUP]; 2];
        for (field, whole) in whole[..fields].iter_mut().enumerate() {
            let unit = f16::from_le_bytes(self.file[layout.unit_at..].as_chunks().0[field]);
            // The file subtracts its minimums.
            let unit = if field == 0 { unit } else { -unit };
            units.as_chunks_mut().0[field * lanes + lane] = unit.to_le_bytes();
            *whole = nearest_multiples(self.factors[field], unit.to_f32());
        }
        let groups = whole[0].into_iter().zip(whole[1]).step_by(2 / per_block);
        if layout.header == Header::Multiples {
            for ((scale, _), vector) in groups.zip(multiples.chunks_exact_mut(lanes)) {
                vector[lane] = scale;
            }
            return;
        }
        let mut pairs = [[0; 2]; BLOCK / 2];
        for (pair, group) in pairs.iter_mut().zip(groups) {
            *pair = group.into();
        }
        let words = pack(multiple_bits(layout.bits), bytemuck::cast(pairs));
        for (word, vector) in words.iter().zip(multiples.as_chunks_mut().0.chunks_exact_mut(lanes)) {
            vector[lane] = word.to_ne_bytes();
        }
    }
}

/// The integers, as bytes, that the file multiplied `unit` by. If it is zero, any will do.
fn nearest_multiples(factors: &[f32], unit: f32) -> [u8; CHUNK / FILE_GROUP] {
    // Adding this leaves the rounded value in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let (factors, inverse) = (&factors[..CHUNK / FILE_GROUP], unit.recip());
    std::array::from_fn(|group| (factors[group] * inverse + ROUNDER).to_bits() as u8)
}
