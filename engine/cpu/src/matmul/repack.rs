//! Turns a tensor's rows into strips, without changing any weight.

use half::f16;
use inboard_models::Tensor;

use super::layout::{BLOCK, CHUNK, CHUNK_BLOCKS, Header, Layout, STEPS, block_groups, multiple_bits, pack};
use crate::simd::MAX_LANES;

/// The columns for which `Tensor::unpack_row` gives one scale.
const FILE_GROUP: usize = 16;

/// Writes floating-point rows from `first` on as strips of `[column][width]` values.
pub fn floats(tensor: &Tensor, first: usize, width: usize, out: &mut [u8]) {
    fn transpose<const BYTES: usize>(row: &[u8], lane: usize, width: usize, strip: &mut [u8]) {
        for (value, column) in row.as_chunks::<BYTES>().0.iter().zip(strip.chunks_exact_mut(width * BYTES)) {
            column[lane * BYTES..][..BYTES].copy_from_slice(value);
        }
    }
    let strips = out.chunks_exact_mut(width * tensor.dtype.row_bytes(tensor.columns));
    for (strip, first) in strips.zip((first..).step_by(width)) {
        for (lane, row) in (first..tensor.rows.min(first + width)).enumerate() {
            match tensor.dtype.block_bytes() {
                2 => transpose::<2>(tensor.row(row), lane, width, strip),
                _ => transpose::<4>(tensor.row(row), lane, width, strip),
            }
        }
    }
}

/// Writes quantized rows from `first` on as strips. `out` is zero, which is right for rows past the last.
pub fn quantized(tensor: &Tensor, layout: &Layout, first: usize, lanes: usize, out: &mut [u8]) {
    let columns = tensor.columns;
    let chunk_bytes = lanes * layout.row_bytes(CHUNK);
    let mut codes = vec![0; columns];
    let mut scales = vec![0.0; columns / FILE_GROUP];
    let mut offsets = scales.clone();
    let mut multiples = vec![[0; 4 * STEPS * MAX_LANES]; columns.div_ceil(CHUNK)];
    for (strip, first) in
        out.chunks_exact_mut(lanes * layout.row_bytes(columns)).zip((first..).step_by(lanes))
    {
        for (lane, row) in (first..tensor.rows.min(first + lanes)).enumerate() {
            tensor.unpack_row(row, bytemuck::cast_slice_mut(&mut codes), &mut scales, &mut offsets);
            to_stored_codes(layout, &mut codes);
            let file_chunks = tensor.row(row).chunks(tensor.dtype.row_bytes(CHUNK));
            for (index, (chunk, file)) in strip.chunks_mut(chunk_bytes).zip(file_chunks).enumerate() {
                let (header, blocks) = chunk.split_at_mut(lanes * layout.header_bytes());
                let source = Source {
                    file,
                    block_bytes: tensor.dtype.block_bytes(),
                    factors: [&scales, &offsets].map(|factors| &factors[index * CHUNK / FILE_GROUP..]),
                };
                source.write_header(layout, lane, lanes, header, &mut multiples[index]);
                pack_lane(layout.bits, &codes[index * CHUNK..], lane, lanes, blocks);
            }
        }
        if layout.header == Header::PairedMultiples {
            for (chunk, multiples) in strip.chunks_mut(chunk_bytes).zip(&multiples) {
                pack_multiples(
                    layout,
                    multiples,
                    lanes,
                    &mut chunk[4 * lanes..lanes * layout.header_bytes()],
                );
            }
        }
    }
}

fn to_stored_codes(layout: &Layout, codes: &mut [u8]) {
    for code in &mut *codes {
        *code = code.wrapping_add(layout.zero);
    }
    if let Some(table) = layout.table {
        for code in codes {
            // Counting vectorises, which a reverse table does not.
            *code = table.iter().map(|entry| u8::from(entry < code)).sum();
        }
    }
}

fn pack_lane(bits: usize, codes: &[u8], lane: usize, lanes: usize, blocks: &mut [u8]) {
    fn of_width<const BITS: usize>(codes: &[u8], lane: usize, lanes: usize, words: &mut [[u8; 4]]) {
        for (codes, block) in codes.as_chunks::<BLOCK>().0.iter().zip(words.chunks_exact_mut(BITS * lanes)) {
            for (index, word) in pack(BITS, bytemuck::cast(*codes))[..BITS].iter().enumerate() {
                block[index * lanes + lane] = word.to_ne_bytes();
            }
        }
    }
    let packer = match bits {
        2 => of_width::<2>,
        3 => of_width::<3>,
        4 => of_width::<4>,
        5 => of_width::<5>,
        6 => of_width::<6>,
        _ => of_width::<8>,
    };
    packer(codes, lane, lanes, blocks.as_chunks_mut().0);
}

/// Packs a header's `[field][lane]` bytes as though they were the codes of a block.
fn pack_multiples(layout: &Layout, multiples: &[u8], lanes: usize, out: &mut [u8]) {
    let (words, out) = (multiples.as_chunks().0, out.as_chunks_mut().0);
    for lane in 0..lanes {
        let codes = std::array::from_fn(|step| u32::from_ne_bytes(words[step * lanes + lane]));
        for (word, vector) in pack(multiple_bits(layout.bits), codes).iter().zip(out.chunks_exact_mut(lanes))
        {
            vector[lane] = word.to_ne_bytes();
        }
    }
}

/// One row's chunk as the file has it, with its decoded scales and offsets.
struct Source<'a> {
    file: &'a [u8],
    block_bytes: usize,
    factors: [&'a [f32]; 2],
}

impl Source<'_> {
    /// Paired multiples go to `unpacked`, to be packed when the strip is complete.
    fn write_header(
        &self,
        layout: &Layout,
        lane: usize,
        lanes: usize,
        header: &mut [u8],
        unpacked: &mut [u8],
    ) {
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
        let (units, unpaired) = header.split_at_mut(2 * fields * lanes);
        let multiples = if fields == 2 { unpacked } else { unpaired };
        let per_block = block_groups(layout.bits);
        for field in 0..fields {
            let unit = f16::from_le_bytes(self.file[layout.unit_at..].as_chunks().0[field]);
            // The file subtracts its minimums.
            let unit = if field == 0 { unit } else { -unit };
            units.as_chunks_mut().0[field * lanes + lane] = unit.to_le_bytes();
            let whole = nearest_multiples(self.factors[field], unit.to_f32());
            for group in 0..CHUNK_BLOCKS * per_block {
                multiples[(group * fields + field) * lanes + lane] = whole[group * (2 / per_block)];
            }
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
